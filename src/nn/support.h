#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "plait/nn/precision.h"

// Checks and small steps that the parts of the training kit share. Checks throw in the name of `op`.
namespace plait::nn {

void check_positive(std::string_view op, std::initializer_list<std::int64_t> sizes);
/// `value` must lie from `low` to `high`, which NaN does not.
void check_within(std::string_view op, std::string_view name, double value, double low, double high);
/// The last axis of `x` must have `channels` entries.
void check_channels(std::string_view op, const Tensor& x, std::int64_t channels);
/// `labels` must be integers, one for each vector of `logits`.
void check_labels(std::string_view op, const Tensor& logits, const Tensor& labels, const Tensor& weights);

constexpr bool is_half(DType dtype) { return accumulator_of(dtype) != dtype; }

/// `x` as floats of 32 bits at least.
Tensor widened(const Tensor& x);
/// `formula(x)`, which for a 16-bit float is computed in `f32` and rounded once.
Tensor in_full_precision(const Tensor& x, detail::FunctionRef<Tensor(const Tensor&)> formula);

/// `weights`, whose shape must be the first axes of `shape`, with axes of size 1 added so that it broadcasts to it.
Tensor along_first_axes(std::string_view op, const Tensor& weights, const Shape& shape);

/// Each value times its weight, and each value's weight. A value of weight 0 gives 0 even if it is NaN.
struct Weighted {
  Tensor values, weights;
};
Weighted weigh(std::string_view op, const Tensor& values, const Tensor& weights);

/// `x + bias`, if there is one.
Tensor plus_bias(const Tensor& x, const Variable& bias, const Precision& precision = {});

}  // namespace plait::nn
