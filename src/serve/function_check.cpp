#include "serve/function_check.h"

#include <algorithm>

#include "serve/row_probe.h"

namespace plait::detail {
namespace {

constexpr const char* advice = ", so it would not serve the published weights. Make it use its first argument";

std::string live_capture(const std::string& path) {
  return text("the function captures the live variable \"", path, "\" of the model", advice);
}

}  // namespace

bool FunctionCheck::wants(const Tensors& batch, const Weights& weights) const {
  std::unique_lock lock(mutex_);
  if (refusal_) fail("Evaluator: ", *refusal_);
  if (!variables_checked_) return true;
  if (rows_checked_ || batch[0].shape(0) < 2 || weights.version <= tried_version_) return false;
  if (!tried_made_up_rows_) return true;
  lock.unlock();
  return has_different_rows(batch);
}

void FunctionCheck::judge(const Recording& recording, const Tensors& batch, const Weights& weights) {
  check_variables(recording, weights);
  if (batch[0].shape(0) >= 2) check_rows(recording, batch, weights.version);
}

void FunctionCheck::judge(const Weights& published) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, path] : published.originals) {
    if (variables_read_.contains(id)) fail("publish: ", live_capture(path));
  }
}

void FunctionCheck::refuse(std::string reason) {
  const std::scoped_lock lock(mutex_);
  refusal_ = std::move(reason);
  fail("Evaluator: ", *refusal_);
}

void FunctionCheck::check_variables(const Recording& recording, const Weights& weights) {
  for (const Variable& variable : recording.variables) {
    const auto original = weights.originals.find(variable.id());
    if (original == weights.originals.end()) continue;
    refuse(live_capture(original->second));
  }
  const auto is_published = [&](const Variable& variable) { return weights.copies.contains(variable.id()); };
  if (!weights.copies.empty() && std::ranges::none_of(recording.variables, is_published) &&
      std::ranges::any_of(recording.variables, &Variable::trainable)) {
    refuse(text("the function captures another model, and reads no variable of the one that it is given", advice));
  }
  const std::scoped_lock lock(mutex_);
  variables_checked_ = true;
  for (const Variable& variable : recording.variables) variables_read_.insert(variable.id());
}

void FunctionCheck::check_rows(const Recording& recording, const Tensors& batch, std::int64_t version) {
  Mixing mixing = probe_with_made_up_rows(recording, batch);
  const bool uses_own_rows = mixing == Mixing::unknown && has_different_rows(batch);
  if (uses_own_rows) mixing = probe_with_own_rows(recording, batch);
  if (mixing == Mixing::present) {
    refuse(
        "the function mixes rows: a row of its output changes with other rows of the batch, which belong to other "
        "requests. Look for a reduction, softmax or reshape over axis 0, or batch norm in training mode");
  }
  const std::scoped_lock lock(mutex_);
  rows_checked_ = rows_checked_ || mixing == Mixing::absent;
  tried_made_up_rows_ = true;
  if (uses_own_rows) tried_version_ = version;
}

}  // namespace plait::detail
