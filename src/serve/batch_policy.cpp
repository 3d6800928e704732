#include "serve/batch_policy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

namespace plait::detail {
namespace {

using namespace std::chrono_literals;
using serve::Clock;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

/// How long the callers of a batch are awaited: a part of the time that it took, and a wake-up for each.
Clock::duration patience_after(Clock::duration taken, std::int64_t callers) {
  return std::min<Clock::duration>(taken / 4, 2ms) + callers * 20us;
}

}  // namespace

BatchPolicy::BatchPolicy(const serve::Options& options, Time now)
    : max_waiting_(options.max_waiting),
      max_batch_(options.max_batch),
      buckets_(options.batch_sizes),
      max_wait_(options.max_wait),
      counted_since_(now) {
  for (const Device device : options.devices) {
    devices_.push_back({is_cpu(device), options.batches_in_flight.value_or(is_cpu(device) ? 1 : 2), 0, now});
    lanes_ += devices_.back().lanes;
  }
}

std::int64_t BatchPolicy::bucket(std::int64_t rows) const { return *std::ranges::lower_bound(buckets_, rows); }

void BatchPolicy::note_caller(Time now) { expected_ = now < patience_ ? std::max<std::int64_t>(expected_ - 1, 0) : 0; }

BatchPolicy::Time BatchPolicy::due(const Backlog& backlog, bool draining) const {
  const DeviceState& device = devices_[freest_device()];
  if (backlog.requests == 0 || device.running == device.lanes) return Time::max();
  if (draining || backlog.rows >= std::min(max_batch_, max_waiting_)) return backlog.oldest;
  if (max_wait_) return backlog.oldest + std::min(*max_wait_, Time::max() - backlog.oldest);
  if (backlog.requests >= share(backlog)) return backlog.oldest;
  if (device.running > 0) return Time::max();
  return expected_ > 0 ? patience_ : backlog.oldest;
}

std::size_t BatchPolicy::freest_device() const {
  const auto load = [](const DeviceState& d) { return std::tuple(d.running == d.lanes, d.running, d.rested); };
  return std::ranges::min_element(devices_, {}, load) - devices_.begin();
}

std::int64_t BatchPolicy::share(const Backlog& backlog) const {
  if (max_wait_) return backlog.requests;
  return (backlog.requests + running_ + expected_ + lanes() - 1) / lanes();
}

// On the CPU a row of padding costs as much as a real one, so 40 rows run as 32 and 8 rather than as 64.
std::int64_t BatchPolicy::worthwhile_rows(std::size_t device, std::int64_t rows) const {
  const auto size = std::ranges::lower_bound(buckets_, rows);
  const bool wasteful = devices_[device].is_cpu && *size - rows > std::max<std::int64_t>(*size / 16, 1);
  return wasteful && size != buckets_.begin() ? *(size - 1) : rows;
}

void BatchPolicy::begin(const Plan& plan) {
  DeviceState& device = devices_[plan.device];
  if (device.running++ == 0) device.idle += std::max(plan.start - device.rested, Clock::duration());
  running_ += plan.requests;
}

void BatchPolicy::end(const Plan& plan, std::int64_t callers, Time now) {
  DeviceState& device = devices_[plan.device];
  --device.running;
  device.rested = now;
  running_ -= plan.requests;
  expected_ = (now < patience_ ? expected_ : 0) + callers;
  patience_ = now + patience_after(now - plan.start, callers);
  ++batches_;
  rows_ += plan.rows;
  padding_ += plan.size - plan.rows;
}

void BatchPolicy::note_latency(Clock::duration latency) {
  const std::uint64_t nanoseconds = std::max<std::int64_t>(latency / 1ns, 8);
  const int shift = std::bit_width(nanoseconds) - 4;
  ++latencies_[shift * 8 + (nanoseconds >> shift) - 8];
}

double BatchPolicy::percentile(double share) const {
  double left = share * std::accumulate(latencies_.begin(), latencies_.end(), 0.0);
  for (int bin = 0; left > 0 && bin < std::ssize(latencies_); ++bin) {
    left -= latencies_[bin];
    if (left <= 0) return std::ldexp(8.5 + bin % 8, bin / 8) * 1e-9;
  }
  return 0;
}

serve::Statistics BatchPolicy::statistics(Time now) const {
  serve::Statistics result{.seconds = seconds(now - counted_since_),
                           .batches = batches_,
                           .rows = rows_,
                           .padding = padding_,
                           .fill = batches_ == 0 ? 0 : static_cast<double>(rows_) / batches_ / max_batch_,
                           .latency_p50 = percentile(0.5),
                           .latency_p90 = percentile(0.9),
                           .latency_p99 = percentile(0.99)};
  for (const DeviceState& device : devices_) {
    result.idle_seconds.push_back(seconds(device.idle) + (device.running == 0 ? seconds(now - device.rested) : 0));
  }
  return result;
}

void BatchPolicy::reset_statistics(Time now) {
  counted_since_ = now;
  batches_ = rows_ = padding_ = 0;
  latencies_ = {};
  for (DeviceState& device : devices_) {
    device.rested = now;
    device.idle = {};
  }
}

}  // namespace plait::detail
