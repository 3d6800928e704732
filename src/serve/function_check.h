#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "plait/serve/batcher.h"
#include "plait/transforms/recording.h"

namespace plait::detail {

/// Refuses an evaluator's function if it reads the trainer's model in place of the published copy, or mixes rows.
///
/// It judges recordings of batches until it has both answers. One row says nothing about mixing, and neither do weights
/// that give every row the same output, so that may take more than one.
class FunctionCheck {
 public:
  /// Whether this batch should be recorded. Throws once the function has been refused.
  bool wants(const Tensors& batch, const Weights& weights) const;

  /// Throws if the recording of `batch` shows a mistake.
  void judge(const Recording& recording, const Tensors& batch, const Weights& weights);
  /// Throws if these are taken from a model that the function has been seen to capture.
  void judge(const Weights& published) const;

 private:
  [[noreturn]] void refuse(std::string reason);
  void check_variables(const Recording& recording, const Weights& weights);
  void check_rows(const Recording& recording, const Tensors& batch, std::int64_t version);

  mutable std::mutex mutex_;
  std::optional<std::string> refusal_;
  std::set<std::uint64_t> variables_read_;
  bool variables_checked_ = false, rows_checked_ = false;
  /// What has been tried in vain: made-up rows, and real ones up to this version.
  bool tried_made_up_rows_ = false;
  std::int64_t tried_version_ = -1;
};

}  // namespace plait::detail
