#include "transforms/recheck_schedule.h"

#include <algorithm>

namespace plait::detail {
namespace {

constexpr int rechecks_in_a_row = 4;
/// Half of the 1%. The rest is for the caches that a recheck leaves cold, and for counting.
constexpr std::int64_t call_time_per_recheck_time = 200;
constexpr std::int64_t strides_in_an_interval = 16;

}  // namespace

bool RecheckSchedule::claim() {
  wants_time_.store(true, std::memory_order_relaxed);
  if (calls_.load(std::memory_order_relaxed) < interval_.load(std::memory_order_relaxed)) return false;
  if (is_claimed_.exchange(true)) return false;
  calls_ = 0;
  return true;
}

void RecheckSchedule::failed() {
  has_failed_ = true;
  is_claimed_ = false;
}

void RecheckSchedule::passed(Clock::duration taken) {
  has_failed_ = false;
  is_claimed_ = false;
  if (++rechecks_ < rechecks_in_a_row) return;
  const std::int64_t affordable = call_time_per_recheck_time * taken.count() / call_time_ + 1;
  interval_ = std::min(2 * interval_, affordable);
  stride_ = interval_ / strides_in_an_interval + 1;
}

void RecheckSchedule::Timer::start(RecheckSchedule& schedule) {
  schedule.wants_time_.store(false, std::memory_order_relaxed);
  schedule_ = &schedule;
  started_ = Clock::now();
}

void RecheckSchedule::Timer::stop() {
  const Clock::rep taken = std::max<Clock::rep>((Clock::now() - started_).count(), 1);
  if (taken < schedule_->call_time_) schedule_->call_time_ = taken;
}

}  // namespace plait::detail
