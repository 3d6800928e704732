#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_set>

#include "backends/remote/protocol.h"
#include "plait/base/function_ref.h"
#include "plait/runtime/remote.h"

namespace plait::remote {

/// A client's side of the protocol, for any number of threads. It has no thread of its own: answers come in the order
/// of their questions, and each caller reads its own.
class Connection {
 public:
  /// Greets the worker, or throws.
  Connection(const Address& address, const ConnectOptions& options);

  /// What the worker said of itself.
  struct Offer {
    std::string platform;
    /// What each is, for people.
    std::vector<std::string> devices;
    bool shares_memory = false;
  };
  const Offer& offer() const { return offer_; }
  bool is_open() const;

  /// The first of `count` unused ids.
  Id new_ids(std::size_t count = 1) { return next_id_.fetch_add(count, std::memory_order_relaxed); }

  /// Sends a request that has no answer. It waits only while the worker is far behind.
  void post(const Fields& request, Piece body = {});
  /// The same for one that can wait for the next to be sent.
  void defer(const Fields& request, Piece body = {});
  /// Sends a request and has `read_answer` read what follows an empty failure.
  void ask(const Fields& request, detail::FunctionRef<void(Channel&)> read_answer);
  /// Releases an id that holds about `bytes`.
  void release(Id id, std::size_t bytes) noexcept;

  /// Whether the worker has said that it holds a failure under this id. It says so when it reports any.
  bool has_failed(Id id) const;

  void cancel();
  void close();

 private:
  template <class Work>
  void advise_if_closed(const Work& work);
  void note_failed(const std::vector<Id>& ids);
  void forget_failed(Id id);

  const std::string name_;
  const std::shared_ptr<Channel> channel_;
  Offer offer_;
  std::atomic<Id> next_id_ = 0;
  std::atomic<std::size_t> deferred_bytes_ = 0;
  std::mutex asking_;
  std::atomic<std::uint32_t> questions_ = 0, answers_ = 0;
  mutable std::mutex failed_mutex_;
  std::unordered_set<Id> failed_;
  /// Ids that were released when `asked` questions had been written. The answers to those may still list them.
  struct Release {
    Id id;
    std::uint32_t asked;
  };
  std::deque<Release> recent_releases_;
  /// Lets warm calls skip the lock.
  std::atomic<bool> any_failed_ = false;
};

}  // namespace plait::remote
