// How a request gets into the queue, and from there into a batch or out by its deadline.

#include "serve/dispatcher.h"

#include <algorithm>

namespace plait::detail {
namespace {

using serve::Clock;

/// More would wake many for nothing when a batch ends inside a group.
constexpr int callers_for_each_event = 32;

/// It may return early. A far time would overflow where the standard library converts it to the system's clock.
void sleep_until(std::condition_variable& event, std::unique_lock<std::mutex>& lock, Clock::time_point time) {
  if (time == Clock::time_point::max()) return event.wait(lock);
  event.wait_until(lock, std::min(time, Clock::now() + std::chrono::hours(1)));
}

}  // namespace

Dispatcher::Dispatcher(ServedFunction function, const Rows& example, Weights weights, const serve::Options& options)
    : runner(std::move(function), example, std::move(weights), options),
      cache_(options.cache_size),
      policy_(runner.options, Clock::now()) {}

void Dispatcher::start() try {
  // One for each batch, one so that the next batch starts while callbacks run, and one that `work` keeps from them.
  for (int i = 0; i < policy_.lanes() + 2; ++i) threads_.start([self = shared_from_this()] { self->work(); });
  threads_.start([self = shared_from_this()] { self->drop_overdue(); });
} catch (...) {
  close();
  throw;
}

void Dispatcher::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  wake_everyone();
  threads_.join();
}

void Dispatcher::refuse_in_callback(std::string_view action) const {
  if (Inside::of(&threads_)) fail("Evaluator: its own function or callback cannot ", action, ": that would never end");
}

Answer Dispatcher::evaluate(const Rows& input, const serve::RequestOptions& options) {
  refuse_in_callback("wait for a result");
  Request request(options);
  Lock lock(mutex_, std::defer_lock);
  if (std::optional<Answer> answer = admit(request, input, lock)) return *std::move(answer);

  // Running the batch here saves two wake-ups. Others' callbacks stay off this thread, which may hold locks, and
  // the function stays out of any trace that it is making.
  if (callbacks_waiting_ == 0 && current_watch == nullptr && next_start() <= request.submitted) {
    const Clock::time_point now = Clock::now();
    const BatchPolicy::Plan plan = next_plan(now);
    if (plan.requests == std::ssize(queue_) && now < next_sweep_) {
      const Inside working(&threads_);
      run(plan, lock, &request);
    }
  }
  if (lock.owns_lock()) dispatch_and_unlock(lock);
  request.event->wait_for(request.answered);
  return collect(request);
}

void Dispatcher::submit(std::unique_ptr<Request> request, const Rows& input) {
  Lock lock(mutex_, std::defer_lock);
  request->immediate = admit(*request, input, lock);
  if (request->immediate) return answer_immediately(std::move(request));
  std::ignore = request.release();
  dispatch_and_unlock(lock);
}

serve::Statistics Dispatcher::statistics() {
  const std::scoped_lock lock(mutex_);
  serve::Statistics result = policy_.statistics(Clock::now());
  result.computed = computed_;
  result.cached = cached_;
  result.failed = failed_;
  result.failed_callbacks = failed_callbacks_;
  return result;
}

void Dispatcher::reset_statistics() {
  const std::scoped_lock lock(mutex_);
  policy_.reset_statistics(Clock::now());
  computed_ = cached_ = failed_ = failed_callbacks_ = 0;
}

/// Queues the request and leaves `lock` held, or else returns its answer.
std::optional<Answer> Dispatcher::admit(Request& request, const Rows& input, Lock& lock) try {
  const std::int64_t rows = request.input.count = runner.layout.count(input), most = runner.options.max_batch;
  if (rows < 1 || rows > most) {
    fail("Evaluator: a request must have from 1 to max_batch, ", most, ", rows, but has ", rows);
  }
  if (request.options.key && !closed_ && !request.options.stop.stop_requested()) {
    if (std::optional<Answer> answer = cache_.find(*request.options.key, runner.version(), rows)) {
      ++cached_;
      return answer;
    }
  }
  for (const Tensor* x : input.tensors) request.input.columns.push_back(host_data(*x));
  if (request.options.stop.stop_possible()) request.on_stop.emplace(request.options.stop, [this] { note_stop(); });
  request.submitted = Clock::now();
  lock.lock();
  wait_for_room(request, lock);
  enqueue(request);
  return std::nullopt;
} catch (...) {
  if (lock.owns_lock()) lock.unlock();
  ++failed_;
  return Answer{.error = std::current_exception()};
}

void Dispatcher::wait_for_room(const Request& request, Lock& lock) {
  for (Clock::time_point now = request.submitted;; now = Clock::now()) {
    if (closed_) throw serve::Dropped(Request::Reason::shut_down);
    if (const auto reason = request.reason_to_drop(now)) throw serve::Dropped(*reason);
    // A callback is never held back, since its thread may be the one that would make room.
    if (rows_waiting_ + rows_answered_ < runner.options.max_waiting || Inside::of(&threads_)) return;
    sleep_until(room_, lock, request.options.deadline);
  }
}

void Dispatcher::enqueue(Request& request) {
  queue_.push_back(&request);
  rows_waiting_ += request.input.count;
  if (request.callback) {
    ++callbacks_waiting_;
  } else {
    if (callers_on_event_++ % callers_for_each_event == 0) event_ = &EventCount::next();
    request.event = event_;
    policy_.note_caller(request.submitted);
  }
  if (request.options.deadline < next_sweep_) sweep_at(request.options.deadline);
}

void Dispatcher::note_dequeued(const Requests& requests) {
  for (const Request* request : requests) {
    rows_waiting_ -= request->input.count;
    if (request->callback) --callbacks_waiting_;
  }
  callers_on_event_ = 0;
  room_.notify_all();
}

BatchPolicy::Backlog Dispatcher::backlog() const {
  return {std::ssize(queue_), rows_waiting_, queue_.empty() ? never : queue_.front()->submitted};
}

BatchPolicy::Plan Dispatcher::next_plan(Clock::time_point now) const {
  return policy_.plan(backlog(), now, [&](std::int64_t i) { return queue_[i]->input.count; });
}

/// Wakes a worker, unless one will look at the queue by the time that the next batch is due.
void Dispatcher::dispatch_and_unlock(Lock& lock) {
  if (finished()) wake_everyone();
  const bool needed = next_start() < next_look_;
  if (needed) next_look_ = Clock::time_point::min();
  lock.unlock();
  if (needed) work_.notify_one();
}

void Dispatcher::wake_everyone() {
  for (std::condition_variable* sleepers : {&work_, &room_, &sweep_}) sleepers->notify_all();
}

void Dispatcher::work() {
  Lock lock(mutex_);
  while (!finished()) {
    const Clock::time_point start = next_start(), now = Clock::now();
    next_look_ = never;
    if (!callbacks_.empty() && calling_back_ <= policy_.lanes()) {
      run_callbacks(lock);
    } else if (now < start) {
      next_look_ = start;
      sleep_until(work_, lock, start);
    } else if (next_sweep_ <= now) {
      sweep(now, lock);  // What is overdue must not start, even if the thread that drops it is late.
    } else {
      run(next_plan(now), lock);
      lock.lock();
    }
  }
}

/// Gives each request its outcome. If a check fails, each half is run again, so that a bad request fails no other.
void Dispatcher::compute(std::span<Request* const> requests, std::int64_t size, std::size_t device) noexcept try {
  InlineVector<const HostRows*, 64> parts;
  for (const Request* request : requests) parts.push_back(&request->input);
  const auto outcome = std::make_shared<const Outcome>(runner.run(parts, size, device));
  if (outcome->failed_a_check && requests.size() > 1) {
    for (const auto half : {requests.first(requests.size() / 2), requests.subspan(requests.size() / 2)}) {
      std::int64_t rows = 0;
      for (const Request* request : half) rows += request->input.count;
      compute(half, *std::ranges::lower_bound(runner.options.batch_sizes, rows), device);
    }
    return;
  }
  for (std::int64_t next_row = 0; Request* request : requests) {
    request->outcome = outcome;
    request->first_row = std::exchange(next_row, next_row + request->input.count);
  }
} catch (const std::bad_alloc&) {
  for (Request* request : requests) request->immediate = {.error = std::current_exception()};
}

/// Runs a batch and answers its requests. It releases `lock`.
void Dispatcher::run(const BatchPolicy::Plan& plan, Lock& lock, const Request* own) {
  const Requests requests(queue_.begin(), queue_.begin() + plan.requests);
  queue_.erase(queue_.begin(), queue_.begin() + plan.requests);
  note_dequeued(requests);
  policy_.begin(plan);
  ++batches_running_;
  dispatch_and_unlock(lock);

  compute(requests, plan.size, plan.device);

  lock.lock();
  const Clock::time_point now = Clock::now();
  policy_.end(plan, std::ranges::count_if(requests, [](const Request* each) { return !each->callback; }), now);
  for (const Request* request : requests) policy_.note_latency(now - request->submitted);
  for (const Request* request : requests) ++(request->outcome && !request->outcome->error ? computed_ : failed_);
  --batches_running_;
  answer_and_unlock(requests, lock, own);
}

void Dispatcher::note_stop() {
  const std::scoped_lock lock(mutex_);
  sweep_at(Clock::time_point());
  room_.notify_all();
}

void Dispatcher::sweep_at(Clock::time_point time) {
  next_sweep_ = time;
  sweep_.notify_one();
}

/// Has a thread of its own, so that deadlines and cancellations are met while every device is busy.
void Dispatcher::drop_overdue() {
  Lock lock(mutex_);
  while (!finished()) {
    const Clock::time_point now = Clock::now();
    if (now < next_sweep_) {
      sleep_until(sweep_, lock, next_sweep_);
    } else {
      sweep(now, lock);
      if (!callbacks_.empty()) work_.notify_one();
    }
  }
}

void Dispatcher::sweep(Clock::time_point now, Lock& lock) {
  Requests dropped;
  next_sweep_ = never;
  std::erase_if(queue_, [&](Request* request) {
    const auto reason = request->reason_to_drop(now);
    if (reason) {
      request->immediate = Answer{.error = std::make_exception_ptr(serve::Dropped(*reason))};
      dropped.push_back(request);
    } else {
      next_sweep_ = std::min(next_sweep_, request->options.deadline);
    }
    return reason.has_value();
  });
  note_dequeued(dropped);
  failed_ += std::ssize(dropped);
  answer_and_unlock(dropped, lock);
  lock.lock();
}

}  // namespace plait::detail
