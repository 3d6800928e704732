#include "plait/ops/convolution.h"

#include <algorithm>

#include "ops/composite.h"
#include "ops/scaling.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"

namespace plait {

namespace {

using detail::emit;

/// The sizes between the first axis and the last.
Dims space_of(std::string_view op, const Tensor& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    fail(op, ": the input must be [batch, 1 to 3 spatial axes, channels], but is ", x.type());
  }
  return x.shape().slice(1, x.rank() - 1);
}

/// `given` with one entry for each of `count` axes. The upper limit keeps all arithmetic on sizes from overflowing.
Dims for_each_axis(std::string_view op, std::string_view what, const Dims& given, int count, std::int64_t least) {
  if (given.size() != 1 && given.size() != count) {
    fail(op, ": ", what, " needs one entry, or one for each of ", count, " spatial axes, but is ", given);
  }
  for (const std::int64_t value : given) {
    if (value < least || value > INT32_MAX) {
      fail(op, ": ", what, " must be from ", least, " to 2^31 - 1, but is ", given);
    }
  }
  return given.size() == count ? given : Dims::filled(count, given[0]);
}

/// A window of size `reach` over the spatial axes. `space` matters only to `Padding::same`.
ir::Window slide(std::string_view op, const Dims& space, const Dims& reach, const Dims& strides,
                 const Padding& padding) {
  const int count = space.size();
  ir::Window window{reach, strides, Dims::filled(count, 0), Dims::filled(count, 0)};
  if (padding.rule == Padding::same) {
    for (int i = 0; i < count; ++i) {
      const std::int64_t steps = (space[i] + strides[i] - 1) / strides[i] - 1;
      const std::int64_t total = std::max<std::int64_t>(steps * strides[i] + reach[i] - space[i], 0);
      window.low[i] = total / 2;
      window.high[i] = total - total / 2;
    }
  } else if (!padding.low.empty()) {
    window.low = for_each_axis(op, "padding", padding.low, count, 0);
    window.high = for_each_axis(op, "padding", padding.high, count, 0);
  }
  return window;
}

void check_room(std::string_view op, const Dims& space, const ir::Window& window) {
  for (int i = 0; i < space.size(); ++i) {
    if (window.low[i] + space[i] + window.high[i] < window.window[i]) {
      fail(op, ": a window of ", window.window, " does not fit in spatial axes of ", space, " with padding ",
           window.low, " and ", window.high);
    }
  }
}

/// What a convolution and its transpose check alike.
struct Filtering {
  Filtering(std::string_view op, const Tensor& x, const Tensor& filter, const ConvOptions& options)
      : space(space_of(op, x)),
        strides(for_each_axis(op, "strides", options.strides.values, space.size(), 1)),
        dilations(for_each_axis(op, "dilations", options.dilations.values, space.size(), 1)),
        dtype(detail::promote(op, x, filter)) {
    if (filter.rank() != x.rank()) {
      fail(op, ": the filter must have the rank of the input ", x.shape(), ", but is ", filter.shape());
    }
    if (options.groups < 1 || filter.shape().back() % options.groups != 0) {
      fail(op, ": the last axis of the filter ", filter.shape(), " does not divide into ", options.groups, " groups");
    }
    reach = for_each_axis(op, "the filter's size", filter.shape().slice(0, space.size()), space.size(), 1);
    for (int i = 0; i < space.size(); ++i) reach[i] = (reach[i] - 1) * dilations[i] + 1;
  }

  Dims space, strides, dilations, reach;
  DType dtype;
};

/// The window of a pooling op, over all axes of `x`.
ir::Window pooling(std::string_view op, const Tensor& x, const Spatial& size, const PoolOptions& options) {
  const Dims space = space_of(op, x);
  const Dims reach = for_each_axis(op, "the window", size.values, space.size(), 1);
  const Dims& given = options.strides.values.empty() ? reach : options.strides.values;
  const ir::Window window =
      slide(op, space, reach, for_each_axis(op, "strides", given, space.size(), 1), options.padding);
  check_room(op, space, window);
  for (int i = 0; i < space.size(); ++i) {
    if (std::max(window.low[i], window.high[i]) >= reach[i]) {
      fail(op, ": the padding ", window.low, " and ", window.high, " must be smaller than the window ", reach);
    }
  }
  const auto framed = [](const Dims& spatial, std::int64_t rest) { return Dims{rest} + spatial + Dims{rest}; };
  return {framed(reach, 1), framed(window.strides, 1), framed(window.low, 0), framed(window.high, 0)};
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& filter, const ConvOptions& options) {
  const Filtering call("conv", x, filter, options);
  if (x.shape().back() % options.groups != 0 || x.shape().back() / options.groups != filter.shape(-2)) {
    fail("conv: the input ", x.shape(), " has ", x.shape().back(), " channels, but the filter ", filter.shape(),
         " takes ", filter.shape(-2), " in each of ", options.groups, " groups; channels go last");
  }
  const ir::Window window = slide("conv", call.space, call.reach, call.strides, options.padding);
  check_room("conv", call.space, window);
  const Tensor operands[] = {astype(x, call.dtype), astype(filter, call.dtype)};
  return emit(ir::conv({call.strides, window.low, window.high, call.dilations, options.groups}), operands);
}

Tensor conv_transpose(const Tensor& x, const Tensor& filter, const ConvOptions& options,
                      const Spatial& output_padding) {
  constexpr std::string_view op = "conv_transpose";
  const Filtering call(op, x, filter, options);
  if (x.shape().back() != filter.shape().back()) {
    fail(op, ": the input ", x.shape(), " and the filter ", filter.shape(), " must agree in their last axis");
  }
  const bool same = options.padding.rule == Padding::same;
  const Dims extra = for_each_axis(op, "output_padding", output_padding.values, call.space.size(), 0);
  Dims grown = for_each_axis(op, "the input's size", call.space, call.space.size(), 1);
  for (int i = 0; i < grown.size(); ++i) grown[i] *= call.strides[i];
  const ir::Window window = slide(op, grown, call.reach, call.strides, options.padding);
  for (int i = 0; i < grown.size(); ++i) {
    if (extra[i] >= (same ? 1 : call.strides[i])) {
      fail(op, ": output_padding ", extra, " must be less than the strides ", call.strides,
           ", and 0 with Padding::same");
    }
    if (!same) grown[i] += call.reach[i] - call.strides[i] - window.low[i] - window.high[i] + extra[i];
    if (grown[i] < 1) fail(op, ": the padding ", window.low, " and ", window.high, " leaves nothing of ", x.shape());
  }
  const Shape shape = Dims{x.shape()[0]} + grown + Dims{filter.shape(-2) * options.groups};
  const Tensor operands[] = {astype(x, call.dtype), astype(filter, call.dtype)};
  return emit(ir::conv_input_grad({call.strides, window.low, window.high, call.dilations, options.groups}, shape),
              operands);
}

Tensor max_pool(const Tensor& x, const Spatial& window, const PoolOptions& options) {
  return emit(ir::reduce_window(ir::Op::max, pooling("max_pool", x, window, options)), {x});
}

Tensor avg_pool(const Tensor& x, const Spatial& window, const PoolOptions& options) {
  const ir::Window moving = pooling("avg_pool", x, window, options);
  const auto totals = [&](const Tensor& v) { return emit(ir::reduce_window(ir::Op::add, moving), {v}); };
  const Dims unpadded = Dims::filled(x.rank(), 0);
  return detail::composite(
      "avg_pool", x, {moving.window, moving.strides, moving.low, moving.high}, [&](const Tensor& v) {
        const DType working = detail::working_dtype(v.dtype());
        const Tensor counts = moving.low == unpadded && moving.high == unpadded
                                  ? full({}, moving.window.product(), working)
                                  : totals(ones(v.shape().with(0, 1).with(v.rank() - 1, 1), working));
        const auto size = static_cast<double>(moving.window.product());
        return astype(detail::average(totals, astype(v, working), counts, size), detail::floating_of(v.dtype()));
      });
}

}  // namespace plait
