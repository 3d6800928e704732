#include "backends/remote/connection.h"

#include <pthread.h>

#include <algorithm>

#include "plait/base/stack.h"

namespace plait::remote {
namespace {

/// The worker stops a call at its deadline and says so. This much later, it is taken for lost.
constexpr auto grace = std::chrono::seconds(1);
/// Small uploads and releases travel with the next request, until they are about this many bytes.
constexpr std::size_t most_deferred = std::size_t{256} << 10;
constexpr std::size_t bytes_in_a_handle = 256;

/// A forked child has its parent's sockets but not gRPC's threads, so it must leave every connection alone.
bool is_forked_child = false;

void check_not_forked(const std::string& name) {
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  if (is_forked_child)
    fail(name, ": a process that was forked after connect cannot use workers; connect after the fork");
}

std::shared_ptr<Stream> dial_if_safe(const std::string& name, const Address& address, const ConnectOptions& options) {
  if (!address.is_loopback() && (options.token.empty() || options.trusted_certificates.empty())) {
    fail("connect: ", name, " is not a loopback address, so it needs TLS and a token; ",
         "set PLAIT_TLS_CA and PLAIT_TOKEN, or pass ConnectOptions");
  }
  if (options.deadline.count() <= 0 || options.stall_timeout.count() <= 0) {
    fail("connect: the deadline and the stall timeout must be positive, but are ", options.deadline.count(), " and ",
         options.stall_timeout.count(), " ms");
  }
  check_not_forked(name);
  return detail::on_large_stack([&] { return dial(address, options.trusted_certificates, options.stall_timeout); });
}

}  // namespace

Connection::Connection(const Address& address, const ConnectOptions& options)
    : name_(detail::text(scheme, address)),
      channel_(
          Channel::open(dial_if_safe(name_, address, options), name_, std::min(options.stall_timeout, longest_wait))) {
  channel_->write(Fields().number(protocol_version).text(options.token).number(options.deadline.count()).bytes());
  channel_->flush();
  check_version(*channel_, "client", "worker");
  offer_.platform = read_text(*channel_, longest_name);
  offer_.devices.resize(read_number(*channel_, 1 << 16));
  for (std::string& device : offer_.devices) device = read_text(*channel_, longest_name);
  offer_.shares_memory = read_number(*channel_, 1) != 0;
  if (offer_.devices.empty()) break_off(*channel_, "the worker offers no device");
  channel_->set_patience(std::min(options.deadline, longest_wait) + grace);
}

bool Connection::is_open() const { return !is_forked_child && !channel_->is_closed(); }

bool Connection::has_failed(Id id) const {
  if (!any_failed_.load(std::memory_order_acquire) || !is_open()) return false;
  const std::scoped_lock lock(failed_mutex_);
  return failed_.contains(id);
}

void Connection::note_failed(const std::vector<Id>& ids) {
  const std::scoped_lock lock(failed_mutex_);
  failed_.insert(ids.begin(), ids.end());
  for (const Release& release : recent_releases_) failed_.erase(release.id);
  any_failed_.store(!failed_.empty(), std::memory_order_release);
}

void Connection::forget_failed(Id id) {
  // A question is counted before it is written, and an answer after its failures are noted.
  const std::uint32_t answered = answers_.load(), asked = questions_.load();
  if (asked == answered && !any_failed_.load(std::memory_order_acquire)) return;
  const std::scoped_lock lock(failed_mutex_);
  if (asked != answered) recent_releases_.push_back({id, asked});
  while (!recent_releases_.empty() && static_cast<std::int32_t>(answered - recent_releases_.front().asked) >= 0) {
    recent_releases_.pop_front();
  }
  failed_.erase(id);
  any_failed_.store(!failed_.empty(), std::memory_order_release);
}

void Connection::cancel() {
  if (is_open()) channel_->cancel_written();
}

void Connection::close() {
  if (is_open()) channel_->close("the connection was closed by disconnect");
}

template <class Work>
void Connection::advise_if_closed(const Work& work) try {
  check_not_forked(name_);
  work();
} catch (const Closed& closed) {
  fail(closed.what(), ". The tensors of this connection are gone; connect again for new devices");
}

void Connection::post(const Fields& request, Piece body) {
  advise_if_closed([&] { channel_->wait_for_room(); });
  channel_->write(request.bytes(), std::move(body));
  deferred_bytes_.store(0, std::memory_order_relaxed);
  channel_->flush();
}

void Connection::defer(const Fields& request, Piece body) {
  const std::size_t deferred = deferred_bytes_ += request.bytes().size() + body.bytes.size();
  if (deferred > most_deferred) return post(request, std::move(body));
  advise_if_closed([&] { channel_->throw_if_closed(); });
  channel_->write(request.bytes(), std::move(body));
}

void Connection::release(Id id, std::size_t bytes) noexcept try {
  if (!is_open()) return;
  channel_->write(Fields(Request::release).number(id).bytes());
  forget_failed(id);
  const std::size_t deferred = deferred_bytes_ += bytes + bytes_in_a_handle;
  if (deferred <= most_deferred) return;
  deferred_bytes_.store(0, std::memory_order_relaxed);
  channel_->flush();
} catch (const std::bad_alloc&) {
  channel_->close("out of memory");  // Part of a request may have been written.
}

void Connection::ask(const Fields& request, detail::FunctionRef<void(Channel&)> read_answer) {
  check_not_forked(name_);
  std::unique_lock asking(asking_);
  const std::uint32_t ticket = questions_++;
  try {
    channel_->write(request.bytes());
    asking.unlock();
    deferred_bytes_.store(0, std::memory_order_relaxed);
    channel_->flush();
  } catch (const std::bad_alloc&) {
    channel_->close("out of memory");  // Later callers wait for this ticket, so it must still be taken.
  }

  for (std::uint32_t seen = answers_.load(); seen != ticket; seen = answers_.load()) answers_.wait(seen);
  const auto pass_turn = [](std::atomic<std::uint32_t>* answers) {
    answers->fetch_add(1);
    answers->notify_all();
  };
  const std::unique_ptr<std::atomic<std::uint32_t>, decltype(pass_turn)> our_turn(&answers_);
  advise_if_closed([&] {
    channel_->throw_if_closed();
    if (const std::string failure = read_text(*channel_, 1 << 16); !failure.empty()) {
      note_failed(read_list(*channel_, most_failed_ids));
      fail(name_, ": ", failure);
    }
    read_answer(*channel_);
  });
}

}  // namespace plait::remote
