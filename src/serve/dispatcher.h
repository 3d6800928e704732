#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "plait/base/background.h"
#include "serve/batch_policy.h"
#include "serve/request.h"
#include "serve/result_cache.h"
#include "serve/runner.h"

namespace plait::detail {

/// An evaluator's queue and threads. A request waits in `queue_` until `BatchPolicy` starts its batch, which a worker
/// or a lone caller then gives to `Runner`. Waiting callers and futures are answered at once, and users' callbacks
/// through a second queue, which never takes the last worker: so a callback may be slow, submit more, or await a
/// future.
///
/// The threads and the calls in progress share its ownership, so the evaluator may be destroyed by any of them.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  Dispatcher(ServedFunction function, const Rows& example, Weights weights, const serve::Options& options);

  void start();
  /// Refuses new requests. Returns when the others are answered, unless this thread is one that must answer them.
  void close();
  /// Throws on a thread that others wait for, which therefore cannot do `action`.
  void refuse_in_callback(std::string_view action) const;
  bool is_inherited() const { return threads_.is_inherited(); }

  Answer evaluate(const Rows& input, const serve::RequestOptions& options);
  void submit(std::unique_ptr<Request> request, const Rows& input);

  serve::Statistics statistics();
  void reset_statistics();

  Runner runner;

 private:
  using Clock = serve::Clock;
  using Lock = std::unique_lock<std::mutex>;
  using Requests = std::vector<Request*>;
  using OwnedRequests = std::vector<std::unique_ptr<Request>>;
  static constexpr Clock::time_point never = Clock::time_point::max();

  // dispatcher.cpp
  std::optional<Answer> admit(Request& request, const Rows& input, Lock& lock);
  void wait_for_room(const Request& request, Lock& lock);
  void enqueue(Request& request);
  void note_dequeued(const Requests& requests);

  BatchPolicy::Backlog backlog() const;
  Clock::time_point next_start() const { return policy_.due(backlog(), closed_); }
  BatchPolicy::Plan next_plan(Clock::time_point now) const;
  bool finished() const { return closed_ && queue_.empty() && batches_running_ == 0 && callbacks_.empty(); }
  void dispatch_and_unlock(Lock& lock);
  void wake_everyone();

  void work();
  void compute(std::span<Request* const> requests, std::int64_t size, std::size_t device) noexcept;
  void run(const BatchPolicy::Plan& plan, Lock& lock, const Request* own = nullptr);

  void note_stop();
  void sweep_at(Clock::time_point time);
  void drop_overdue();
  void sweep(Clock::time_point now, Lock& lock);

  // answers.cpp
  void answer_and_unlock(const Requests& requests, Lock& lock, const Request* own = nullptr);
  void answer_immediately(std::unique_ptr<Request> request);
  void post(OwnedRequests requests);
  void run_callbacks(Lock& lock);
  void call_back(const Request& request);
  Answer collect(const Request& request);

  ResultCache cache_;
  std::atomic<std::int64_t> computed_ = 0, cached_ = 0, failed_ = 0, failed_callbacks_ = 0;
  std::atomic<bool> closed_ = false;

  // `mutex_` guards this group, and writes to `closed_`.
  std::mutex mutex_;
  BatchPolicy policy_;
  std::deque<Request*> queue_;
  std::int64_t rows_waiting_ = 0, callbacks_waiting_ = 0, batches_running_ = 0;
  /// Answered requests whose callbacks have yet to run, their rows, and the threads that are running others.
  std::deque<OwnedRequests> callbacks_;
  std::int64_t rows_answered_ = 0, calling_back_ = 0;
  /// How many requests callbacks have submitted since `closed_`.
  std::int64_t late_requests_ = 0;
  EventCount* event_ = nullptr;
  std::uint64_t callers_on_event_ = 0;
  /// By when a worker will look at the queue, and when the next request may have to be dropped.
  Clock::time_point next_look_ = never, next_sweep_ = never;
  std::condition_variable work_, room_, sweep_;

  ThreadGroup threads_;
};

}  // namespace plait::detail
