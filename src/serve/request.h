#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "serve/batch.h"
#include "serve/event_count.h"

namespace plait::detail {

/// A caller that waits keeps its request on its stack. One with a callback belongs to whoever will answer it.
struct Request {
  using Reason = serve::Dropped::Reason;

  explicit Request(const serve::RequestOptions& given) : options(given) {}

  std::optional<Reason> reason_to_drop(serve::Clock::time_point now) const {
    if (options.stop.stop_requested()) return Reason::cancelled;
    if (now >= options.deadline) return Reason::deadline;
    return std::nullopt;
  }

  const serve::RequestOptions options;
  HostRows input;
  serve::Clock::time_point submitted;
  Batcher::Callback callback;
  /// Whether the callback is the user's, which may take any time, rather than one that fulfils a future.
  bool runs_user_code = false;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;

  /// The answer is either there without a batch, or in some rows of an outcome.
  std::optional<Answer> immediate;
  std::shared_ptr<const Outcome> outcome;
  std::int64_t first_row = 0;
  EventCount* event = nullptr;
  std::atomic<bool> answered = false;
};

}  // namespace plait::detail
