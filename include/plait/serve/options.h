#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "plait/base/error.h"
#include "plait/runtime/device.h"

// What an `Evaluator` is told, and what it reports.
namespace plait::serve {

/// The clock of deadlines and waits.
using Clock = std::chrono::steady_clock;

/// How an evaluator forms and runs batches.
struct Options {
  /// The most rows in a batch, and so in a request. Batches are padded to a power of two, or to this.
  std::int64_t max_batch = 256;
  /// Other sizes to pad to, for a function that takes only some. The largest then replaces `max_batch`.
  std::vector<std::int64_t> batch_sizes;
  /// How long a request waits for a batch to fill while a device is free. Unless this is given, a batch waits only
  /// for the callers that have just been answered, and briefly, so a lone caller never waits.
  std::optional<Clock::duration> max_wait;
  /// Each batch runs on one of these.
  std::vector<Device> devices = {Device()};
  /// How many batches a device works on at once, so that one is filled and sent while another is computed. Unless
  /// given, 2 for an accelerator and 1 for the CPU, where one batch already uses every core.
  std::optional<int> batches_in_flight;
  /// While this many rows are waiting, new requests are held back in the call that submits them.
  std::int64_t max_waiting = 8192;
  /// How many results are kept for requests that have a `key`.
  std::int64_t cache_size = 0;
  /// Whether a function that captures the live model, or mixes rows, is refused.
  bool check_function = true;
};

/// What one request may ask for. The deadline and the stop token count until the request's batch starts.
struct RequestOptions {
  /// A hash of the input. A request is answered from the cache if the present weights have answered this key.
  std::optional<std::uint64_t> key;
  /// A request that has not started by this time, or when a stop is asked for, fails with `Dropped`.
  Clock::time_point deadline = Clock::time_point::max();
  std::stop_token stop;
};

/// The error of a request that never ran.
class Dropped : public Error {
 public:
  /// Its deadline passed, its stop token fired, or the evaluator was shut down.
  enum class Reason : std::uint8_t { deadline, cancelled, shut_down };

  explicit Dropped(Reason reason);
  /// Why it never ran.
  Reason reason() const { return reason_; }

 private:
  Reason reason_;
};

/// What an evaluator has done since it was made, or since `reset_statistics`.
struct Statistics {
  /// The time that the figures cover.
  double seconds = 0;
  /// Requests that a batch answered, that the cache answered, and that got an error.
  std::int64_t computed = 0, cached = 0, failed = 0;
  /// Callbacks that threw. Their exceptions go no further.
  std::int64_t failed_callbacks = 0;
  /// The batches that ran, the rows of requests in them, and the rows that only filled them up.
  std::int64_t batches = 0, rows = 0, padding = 0;
  /// The mean rows in a batch, as a share of `max_batch`.
  double fill = 0;
  /// Percentiles, within 7%, of the seconds from submitting a request to the end of its batch.
  double latency_p50 = 0, latency_p90 = 0, latency_p99 = 0;
  /// For each device, the seconds in which it had no batch.
  std::vector<double> idle_seconds;
};

}  // namespace plait::serve
