#include "tensor/read_set.h"

#include <pthread.h>

#include <algorithm>

#include "base/immortal.h"

namespace plait::detail {
namespace {

struct Shards : Sharded<Borrowers> {
  Shards() {
    // A child of `fork` reuses the stacks of the threads that it lacks, so no list may lead into one.
    const auto in_child = [] {
      immortal<Shards>().unlock_all();
      ReadSet::count_all_borrowed();
    };
    pthread_atfork([] { immortal<Shards>().lock_all(); }, [] { immortal<Shards>().unlock_all(); }, in_child);
  }
};

/// Making them allocates, which must not fail while a call holds write locks.
[[maybe_unused]] const Shards& made_at_load = immortal<Shards>();

}  // namespace

ReadSet::~ReadSet() {
  if (shard_ != nullptr) {
    const std::scoped_lock lock(shard_->lock);
    if (!is_counted_) {
      ReadSet** link = &shard_->first;
      while (*link != this) link = &(*link)->next_;
      *link = next_;
    }
  }
  for (std::size_t i = 0; is_counted_ && i < uses_.size(); ++i) {
    if (!uses_[i].written) values_[i]->release();
  }
}

void ReadSet::read_locked(FunctionRef<void()> while_reading, Bias bias) {
  std::size_t count = 0;
  for (const VariableUse& use : uses_) {
    if (!use.written) lock_order_[count++] = use.variable;
  }
  const std::span variables(lock_order_.data(), count);
  std::ranges::sort(variables, {}, &Cell::id);
  for (VariableState* variable : variables) variable->lock.lock_shared(bias);
  for (std::size_t i = 0; i < uses_.size(); ++i) values_[i] = uses_[i].variable->value.get();
  count_references();
  while_reading();
  for (VariableState* variable : variables) variable->lock.unlock_shared();
}

void ReadSet::borrow() {
  if (!std::ranges::all_of(uses_, &VariableUse::written) && !try_to_borrow()) read_locked([] {}, Bias::to_readers);
}

bool ReadSet::try_to_borrow() {
  auto& shard = immortal<Shards>().own();
  // A commit that begins meanwhile waits for this lock before it changes anything.
  const std::scoped_lock lock(shard.lock);
  for (std::size_t i = 0; i < uses_.size(); ++i) {
    if (uses_[i].written) continue;
    if (!uses_[i].variable->lock.allows_borrowing()) return false;
    values_[i] = uses_[i].variable->value.get();
  }
  shard_ = &shard;
  next_ = std::exchange(shard.first, this);
  return true;
}

void ReadSet::count_references() {
  for (std::size_t i = 0; i < uses_.size(); ++i) {
    if (!uses_[i].written) values_[i]->retain();
  }
  is_counted_ = true;
}

void ReadSet::count_all_borrowed() {
  immortal<Shards>().for_each([](Borrowers& shard) {
    for (; shard.first != nullptr; shard.first = shard.first->next_) shard.first->count_references();
  });
}

}  // namespace plait::detail
