#include "plait/nn/layers.h"

#include <utility>

#include "nn/support.h"
#include "plait/ops/ops.h"

namespace plait::nn {
namespace {

Variable make_weight(std::string_view op, const Shape& shape, const random::Generator& generator,
                     const WeightOptions& weights) {
  if (!is_floating(weights.dtype)) fail(op, ": weights must be floating, but the dtype is ", weights.dtype);
  const Tensor initial = weights.initializer(generator, shape);
  if (initial.shape() != shape)
    fail(op, ": the initializer must give the shape ", shape, ", but gave ", initial.type());
  return Variable(astype(initial, weights.dtype));
}

Variable make_bias(std::int64_t outputs, const WeightOptions& weights) {
  return weights.bias ? Variable(zeros({outputs}, weights.dtype)) : Variable();
}

/// [window..., grouped / groups, other].
Shape filter_shape(std::string_view op, int rank, const Spatial& window, std::int64_t grouped, std::int64_t other,
                   std::int64_t groups) {
  const Dims sizes = window.values.size() == 1 ? Dims::filled(rank, window.values[0]) : window.values;
  if (sizes.size() != rank) fail(op, ": the window needs one size or ", rank, ", but is ", sizes);
  for (const std::int64_t size : sizes) check_positive(op, {grouped, other, size, groups});
  if (grouped % groups != 0 || other % groups != 0) {
    fail(op, ": ", groups, " groups must divide both numbers of channels, which are ", grouped, " and ", other);
  }
  return sizes + Shape{grouped / groups, other};
}

}  // namespace

Dense::Dense(std::int64_t inputs, std::int64_t outputs, const random::Generator& generator,
             const WeightOptions& weights) {
  check_positive("Dense", {inputs, outputs});
  weight = make_weight("Dense", {inputs, outputs}, generator, weights);
  bias = make_bias(outputs, weights);
}

Tensor Dense::operator()(const Tensor& x) const {
  check_channels("Dense", x, weight.shape()[0]);
  return plus_bias(matmul(precision(x), precision(weight.value())), bias, precision);
}

template <int Rank>
Conv<Rank>::Conv(std::int64_t inputs, std::int64_t outputs, const Spatial& window, const random::Generator& generator,
                 const ConvOptions& movement, const WeightOptions& weights)
    : options(movement) {
  weight = make_weight("Conv", filter_shape("Conv", Rank, window, inputs, outputs, options.groups), generator, weights);
  bias = make_bias(outputs, weights);
}

template <int Rank>
Tensor Conv<Rank>::operator()(const Tensor& x) const {
  settings_watch.read();
  return plus_bias(conv(precision(x), precision(weight.value()), options), bias, precision);
}

template struct Conv<1>;
template struct Conv<2>;
template struct Conv<3>;

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(std::int64_t inputs, std::int64_t outputs, const Spatial& window,
                                   const random::Generator& generator, const ConvOptions& movement,
                                   const WeightOptions& weights)
    : options(movement) {
  const Shape shape = filter_shape("ConvTranspose", Rank, window, outputs, inputs, options.groups);
  weight = make_weight("ConvTranspose", shape, generator, weights);
  bias = make_bias(outputs, weights);
}

template <int Rank>
Tensor ConvTranspose<Rank>::operator()(const Tensor& x, const Spatial& output_padding) const {
  settings_watch.read();
  return plus_bias(conv_transpose(precision(x), precision(weight.value()), options, output_padding), bias, precision);
}

template struct ConvTranspose<1>;
template struct ConvTranspose<2>;
template struct ConvTranspose<3>;

Embedding::Embedding(std::int64_t count, std::int64_t features, const random::Generator& generator, DType dtype) {
  check_positive("Embedding", {count, features});
  weight = Variable(random::normal(generator, {count, features}, dtype));
}

Tensor Embedding::operator()(const Tensor& ids, OutOfRange outside) const {
  if (!is_integer(ids.dtype())) fail("Embedding: ids must be integers, but are ", ids.type());
  return detail::gather_as("Embedding", weight.value(), {ids}, 0, outside);
}

Dropout::Dropout(double probability, random::Generator source) : rate(probability), generator(std::move(source)) {
  check_within("Dropout", "the rate", rate, 0, 1);
}

Tensor Dropout::operator()(const Tensor& x, Mode mode) const {
  if (mode != train) return x;
  settings_watch.read();
  check_within("Dropout", "the rate", rate, 0, 1);
  if (rate == 0) return x;
  const double kept = 1 - rate;
  const Tensor scaled = in_full_precision(x, [&](const Tensor& wide) { return wide * (kept > 0 ? 1 / kept : 0); });
  return where(random::bernoulli(generator, x.shape(), kept), scaled, 0);
}

}  // namespace plait::nn
