#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <unordered_set>
#include <utility>

namespace plait::detail {

/// When a cached trace is traced again, to see whether a C++ value that it captured has changed: on calls 2 to 5, then
/// at intervals that double until the rechecks take under 1% of the time of the calls between them.
///
/// Threads count warm calls by themselves, and come here only once in a stride.
class RecheckSchedule {
 public:
  using Clock = std::chrono::steady_clock;

  /// How many calls a thread may make before it reports them.
  std::int64_t stride() const { return stride_.load(std::memory_order_relaxed); }
  /// Whether the last recheck failed. Every call then rechecks, so that none runs a trace that is known to be stale.
  bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }

  /// Counts calls that are over.
  void count(std::int64_t calls) { calls_.fetch_add(calls, std::memory_order_relaxed); }
  /// Whether the caller must recheck now, and then say how that went. The others go on meanwhile.
  bool claim();
  void passed(Clock::duration taken);
  void failed();

  /// Lives as long as a call, and times one in each stride.
  class Timer {
   public:
    explicit Timer(RecheckSchedule& schedule) {
      if (schedule.wants_time_.load(std::memory_order_relaxed)) [[unlikely]] {
        start(schedule);
      }
    }
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() {
      if (schedule_ != nullptr) [[unlikely]] {
        stop();
      }
    }

   private:
    void start(RecheckSchedule& schedule);
    void stop();

    RecheckSchedule* schedule_ = nullptr;
    Clock::time_point started_;
  };

 private:
  // Warm calls read these three, and seldom write them.
  std::atomic<std::int64_t> stride_ = 1;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> wants_time_ = true;

  alignas(64) std::atomic<std::int64_t> calls_ = 0;
  std::atomic<std::int64_t> interval_ = 1;
  std::atomic<bool> is_claimed_ = false;
  std::atomic<std::int64_t> rechecks_ = 0;
  /// The quickest call that was timed, since the others may have compiled or waited.
  std::atomic<Clock::rep> call_time_ = Clock::duration::max().count();
};

/// While one lives, each cached callee that this thread meets is rechecked once, since a new trace or a file would
/// inherit its mistake and a recheck would miss it.
class CalleeRechecks {
 public:
  CalleeRechecks() : outer_(std::exchange(current, current != nullptr ? current : this)) {}
  CalleeRechecks(const CalleeRechecks&) = delete;
  CalleeRechecks& operator=(const CalleeRechecks&) = delete;
  ~CalleeRechecks() { current = outer_; }

  /// Whether this is the first meeting.
  bool meet(const std::shared_ptr<const void>& callee) { return met_.insert(callee).second; }

  /// The outermost, or null.
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local CalleeRechecks* current = nullptr;

 private:
  CalleeRechecks* outer_;
  std::unordered_set<std::shared_ptr<const void>> met_;
};

}  // namespace plait::detail
