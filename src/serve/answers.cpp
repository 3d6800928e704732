// How an answer reaches its caller, its future or its callback.

#include "serve/dispatcher.h"

namespace plait::detail {
namespace {

/// A callback that submits again even when it is told of the shutdown would never let that end. This is far more than
/// callbacks need to wind their work up.
constexpr std::int64_t max_late_requests = 100'000;

}  // namespace

/// Callers that wait go first, and cut out their own rows. The caller of `own` is this thread, so it is awake.
void Dispatcher::answer_and_unlock(const Requests& requests, Lock& lock, const Request* own) {
  OwnedRequests with_callbacks, with_futures;
  InlineVector<Request*, 64> awaited;
  for (Request* request : requests) {
    if (!request->callback) {
      awaited.push_back(request);
    } else {
      (request->runs_user_code ? with_callbacks : with_futures).emplace_back(request);
    }
  }
  if (!with_callbacks.empty()) post(std::move(with_callbacks));
  dispatch_and_unlock(lock);

  InlineVector<EventCount*> events;
  for (Request* request : awaited) {
    if (request != own && (events.empty() || *(events.end() - 1) != request->event)) events.push_back(request->event);
    request->answered = true;  // From here on the request may be gone.
  }
  for (EventCount* event : events) event->notify_all();
  for (const auto& request : with_futures) call_back(*request);
}

/// A callback's own request is posted, since a chain of them would otherwise recur until the stack ends.
void Dispatcher::answer_immediately(std::unique_ptr<Request> request) {
  if (request->runs_user_code && Inside::of(&callbacks_)) {
    OwnedRequests one;
    one.push_back(std::move(request));
    const std::scoped_lock lock(mutex_);
    if (closed_ && ++late_requests_ > max_late_requests) throw serve::Dropped(Request::Reason::shut_down);
    post(std::move(one));
    return work_.notify_one();
  }
  call_back(*request);
  if (!request->runs_user_code || !closed_) return;
  // The workers may have ended, and then what the callback posted is left to this thread.
  for (Lock lock(mutex_); !callbacks_.empty();) run_callbacks(lock);
}

void Dispatcher::post(OwnedRequests requests) {
  for (const auto& request : requests) rows_answered_ += request->input.count;
  callbacks_.push_back(std::move(requests));
}

void Dispatcher::run_callbacks(Lock& lock) {
  OwnedRequests requests = std::move(callbacks_.front());
  callbacks_.pop_front();
  for (const auto& request : requests) rows_answered_ -= request->input.count;
  ++calling_back_;
  room_.notify_all();
  if (!callbacks_.empty()) work_.notify_one();
  dispatch_and_unlock(lock);
  for (const auto& request : requests) call_back(*request);
  requests.clear();  // A callback may hold the evaluator, whose destructor takes the lock.
  lock.lock();
  --calling_back_;
}

void Dispatcher::call_back(const Request& request) try {
  const Inside calling(&callbacks_);
  request.callback(collect(request));
} catch (...) {
  ++failed_callbacks_;
}

Answer Dispatcher::collect(const Request& request) try {
  if (request.immediate) return *request.immediate;
  const Outcome& outcome = *request.outcome;
  if (outcome.error) return {.error = outcome.error};
  Answer answer{outcome.output->rows(request.first_row, request.input.count), outcome.version};
  if (request.options.key) cache_.keep(*request.options.key, request.input.count, answer);
  return answer;
} catch (...) {
  return {.error = std::current_exception()};
}

}  // namespace plait::detail
