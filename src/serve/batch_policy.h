#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "plait/serve/options.h"

namespace plait::detail {

inline bool is_cpu(Device device) { return device.platform() == Device().platform(); }

/// Decides when a batch starts, where, and how large it is, and keeps the books on those that ran. It has no lock and
/// reads no clock.
///
/// A caller that has just been answered is likely to ask again. Starting on the first one back would split a crowd
/// into tiny batches, so a batch waits for its share of the whole crowd: those waiting, running and expected back.
class BatchPolicy {
 public:
  using Time = serve::Clock::time_point;

  /// What is in the queue.
  struct Backlog {
    std::int64_t requests = 0, rows = 0;
    Time oldest;
  };
  /// The requests that run together, and their rows before and after padding.
  struct Plan {
    std::size_t device = 0;
    std::int64_t requests = 0, rows = 0, size = 0;
    Time start;
  };

  /// `options.batch_sizes` must rise to `options.max_batch`.
  BatchPolicy(const serve::Options& options, Time now);

  /// How many batches may run at once.
  int lanes() const { return lanes_; }

  /// A caller has come to wait for an answer.
  void note_caller(Time now);
  /// When the next batch should start if nothing else happens: `Time::max()` if only an event can start one.
  Time due(const Backlog& backlog, bool draining) const;
  /// The next batch, as the first requests of the queue, whose rows `rows_of(index)` gives.
  template <class RowsOf>
  Plan plan(const Backlog& backlog, Time now, const RowsOf& rows_of) const {
    const std::size_t device = freest_device();
    const std::int64_t most = std::min(backlog.requests, share(backlog));
    const auto first_within = [&](std::int64_t limit) {
      Plan batch{device, 1, rows_of(0), 0, now};
      while (batch.requests < most && batch.rows + rows_of(batch.requests) <= limit) {
        batch.rows += rows_of(batch.requests++);
      }
      batch.size = bucket(batch.rows);
      return batch;
    };
    return first_within(worthwhile_rows(device, first_within(max_batch_).rows));
  }

  void begin(const Plan& plan);
  /// Of its requests, `callers` have a thread that waits for them alone. Only those are expected back: whoever holds
  /// a future may be waiting for others that are still in the queue.
  void end(const Plan& plan, std::int64_t callers, Time now);
  void note_latency(serve::Clock::duration latency);

  /// All but the counts of requests.
  serve::Statistics statistics(Time now) const;
  void reset_statistics(Time now);

 private:
  struct DeviceState {
    bool is_cpu = false;
    int lanes = 0, running = 0;
    /// When it last ended a batch, and its idle time before that.
    Time rested;
    serve::Clock::duration idle{};
  };
  /// Counts of latencies in nanoseconds, in eight bins for each power of two.
  using Histogram = std::array<std::int64_t, 64 * 8>;

  /// The size that so many rows are padded to.
  std::int64_t bucket(std::int64_t rows) const;
  std::size_t freest_device() const;
  std::int64_t share(const Backlog& backlog) const;
  std::int64_t worthwhile_rows(std::size_t device, std::int64_t rows) const;
  double percentile(double share) const;

  std::int64_t max_waiting_, max_batch_;
  std::vector<std::int64_t> buckets_;
  std::optional<serve::Clock::duration> max_wait_;
  std::vector<DeviceState> devices_;
  int lanes_ = 0;
  /// Requests in running batches, and answered ones whose callers are awaited until `patience_`.
  std::int64_t running_ = 0, expected_ = 0;
  Time patience_;

  Time counted_since_;
  std::int64_t batches_ = 0, rows_ = 0, padding_ = 0;
  Histogram latencies_{};
};

}  // namespace plait::detail
