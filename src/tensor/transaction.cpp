#include "tensor/transaction.h"

#include <algorithm>

namespace plait::detail {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local const std::string* running_callback = nullptr;

}  // namespace

void CommitLock::lock_shared(Bias bias) {
  const std::uint32_t mark = bias == Bias::to_readers ? biased : 0;
  for (std::uint32_t seen = state_.load(std::memory_order_relaxed);;) {
    if ((seen & committing) != 0) {
      state_.wait(seen, std::memory_order_relaxed);
      seen = state_.load(std::memory_order_relaxed);
    } else if (state_.compare_exchange_weak(seen, (seen + 1) | mark, std::memory_order_acquire,
                                            std::memory_order_relaxed)) {
      return;
    }
  }
}

void CommitLock::unlock_shared() {
  if ((state_.fetch_sub(1, std::memory_order_release) & ~biased) == committing + 1) state_.notify_all();
}

bool CommitLock::lock() {
  // Sequentially consistent, so that a reader on a shard too new for the commit to visit sees this.
  std::uint32_t seen = state_.fetch_or(committing) | committing;
  for (; (seen & ~biased) != committing; seen = state_.load(std::memory_order_acquire))
    state_.wait(seen, std::memory_order_relaxed);
  return (seen & biased) != 0;
}

void CommitLock::unlock() {
  state_.store(0);
  state_.notify_all();
}

Transaction::NoWrites::NoWrites(const std::string& callback) : outer_(std::exchange(running_callback, &callback)) {}
Transaction::NoWrites::~NoWrites() { running_callback = outer_; }

Transaction::Transaction(std::span<const Use> uses, FunctionRef<void()> while_reading) : uses_(uses), read_(uses) {
  lock_written();
  read_.read_locked(while_reading);
}

Transaction::Transaction(std::span<const Use> uses, std::size_t first_parameter)
    : uses_(uses), first_parameter_(first_parameter), read_(uses) {
  lock_written();
  read_.borrow();
}

// A written variable cannot change while its write lock is held, so only the others need a snapshot.
void Transaction::lock_written() {
  for (const Use& use : uses_) {
    if (use.written) written_.push_back(use.variable);
  }
  if (written_.empty()) return;
  if (running_callback != nullptr) {
    fail(*running_callback, ": a host callback cannot assign to a variable; return the value, and assign that");
  }
  std::ranges::sort(written_, {}, &Cell::id);
  for (VariableState* variable : written_) variable->write_mutex.lock();
}

Transaction::~Transaction() {
  drop_stale_copies();  // Of a call that failed.
  for (VariableState* variable : written_) {
    if (committing_) variable->lock.unlock();
    variable->write_mutex.unlock();
  }
}

void Transaction::begin_commit() {
  if (std::exchange(committing_, true)) return;
  bool may_be_borrowed = false;
  for (VariableState* variable : written_) {
    may_be_borrowed |= variable->lock.lock();
    variable->agreed_by.store(0, std::memory_order_relaxed);
  }
  if (may_be_borrowed) ReadSet::count_all_borrowed();
}

bool Transaction::may_overwrite(std::size_t parameter) const {
  runtime::Buffer& old = value(parameter - first_parameter_);
  if (!old.has_one_owner()) return false;
  donated_.push_back(&old);
  return true;
}

void Transaction::suspend_commit(OldContents old_contents) {
  std::vector<Ref<runtime::Buffer>> copies;
  copies.reserve(written_.size());
  for (VariableState* variable : written_) copies.push_back(old_contents(*variable->value));
  drop_stale_copies();
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (!copies[i]) continue;
    copies[i]->keep_copies();
    std::swap(written_[i]->value, copies[i]);  // The run's results keep what it writes to.
  }
  for (VariableState* variable : written_) variable->lock.unlock();
  committing_ = false;
}

void Transaction::drop_stale_copies() {
  for (runtime::Buffer*& old : donated_) {
    if (old != nullptr) std::exchange(old, nullptr)->drop_copies();
  }
}

void Transaction::commit(std::span<Ref<runtime::Buffer>> values) {
  begin_commit();
  drop_stale_copies();
  auto next = values.begin();
  for (const Use& use : uses_) {
    if (!use.written) continue;
    (*next)->keep_copies();
    std::swap(use.variable->value, *next++);
  }
}

void Transaction::add_copies(std::span<Ref<runtime::Buffer>> values) {
  auto next = values.begin();
  for (const Use& use : uses_) {
    if (!use.written) continue;
    Ref<runtime::Buffer>& copy = *next++;
    runtime::Buffer& first = *use.variable->value;
    const runtime::Backend& backend = copy->device().backend();
    if (&backend == &first.device().backend() && backend.shares_memory()) continue;
    if (copy->references() == 1 && first.copy_on(copy->device()) == nullptr) first.add_copy(std::move(copy));
  }
}

std::uint64_t Reservation::draw(GeneratorState& stream, std::uint64_t count) {
  if (std::ranges::none_of(uses_, &Transaction::Use::written)) return stream.reserve(count);
  const std::scoped_lock lock(stream.uncommitted_mutex);
  const GeneratorState::Draws draws{stream.draws.fetch_add(count), count};
  held_.push_back({&stream, draws});
  if (count > 0) stream.uncommitted.push_back(draws);
  return stream.key_of(draws.first);
}

void Reservation::settle() {
  for (auto& [stream, draws] : held_) {
    if (draws.count == 0) continue;
    const std::scoped_lock lock(stream->uncommitted_mutex);
    std::erase(stream->uncommitted, std::exchange(draws, {}));
  }
}

random::Generator::State GeneratorState::committed_state() {
  const std::scoped_lock lock(uncommitted_mutex);
  std::uint64_t end = draws;
  // They are in the order in which they were drawn.
  for (auto last = uncommitted.rbegin(); last != uncommitted.rend() && last->first + last->count == end; ++last) {
    end = last->first;
  }
  return {seed, end};
}

}  // namespace plait::detail
