// Convolution and pooling.

#include <algorithm>

#include "onnx/operators.h"
#include "plait/ops/ops.h"

namespace plait::onnx {
namespace {

/// The most elements of a window that is pooled one element at a time.
constexpr std::int64_t max_taps = 4096;

/// An attribute with `count` entries, each `otherwise` if it is absent. The upper limit keeps sizes from overflowing.
Dims checked_list(const Call& call, const char* attribute, int count, std::int64_t least, std::int64_t otherwise) {
  const Dims list = call.get(attribute, Ints(count, otherwise));
  const auto allowed = [&](std::int64_t entry) { return entry >= least && entry <= INT32_MAX; };
  if (list.size() != count || !std::ranges::all_of(list, allowed)) {
    fail(attribute, " must have ", count, " entries from ", least, " to 2^31 - 1, but is ", list);
  }
  return list;
}

/// A list for the spatial axes, as one for [batch, space..., channels].
Dims framed(const Dims& spatial) { return Dims{0} + spatial + Dims{0}; }

Dims space_of(const Value& x) { return x.shape().at(channels_last(x.rank())).slice(1, x.rank() - 1); }

Padding padding_of(const Dims& low, const Dims& high) {
  Padding padding;
  padding.low = low;
  padding.high = high;
  return padding;
}

/// How a window of a given size moves over the spatial axes, as a node's attributes say.
struct Window {
  Window(const Call& call, const Dims& sizes)
      : rank(sizes.size()),
        size(sizes),
        strides(checked_list(call, "strides", rank, 1, 1)),
        dilations(checked_list(call, "dilations", rank, 1, 1)),
        rule(call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    const Dims pads = rule == "NOTSET" ? checked_list(call, "pads", 2 * rank, 0, 0) : Dims::filled(2 * rank, 0);
    low = pads.slice(0, rank);
    high = pads.slice(rank, 2 * rank);
  }

  /// The same, with the padding that "auto_pad" asks for around `space`.
  Window(const Call& call, const Dims& sizes, const Dims& space) : Window(call, sizes) {
    if (space.size() != rank) fail("a window of ", size, " does not fit spatial axes of ", space);
    for (int i = 0; i < rank && is_same(); ++i) {
      const std::int64_t steps = (space[i] + strides[i] - 1) / strides[i] - 1;
      share(i, std::max<std::int64_t>(steps * strides[i] + reach(i) - space[i], 0));
    }
  }

  bool is_same() const { return rule.starts_with("SAME"); }
  std::int64_t reach(int axis) const { return (size[axis] - 1) * dilations[axis] + 1; }

  /// Shares out the padding of one axis. Less than none goes to the end.
  void share(int axis, std::int64_t total) {
    low[axis] = total < 0 ? 0 : rule == "SAME_UPPER" ? total / 2 : total - total / 2;
    high[axis] = total - low[axis];
  }

  /// How many steps fit into `space`, where `ceil` adds one that overhangs, unless it would start in the padding.
  Dims counts(const Dims& space, bool ceil) const {
    Dims result;
    for (int i = 0; i < rank; ++i) {
      const std::int64_t room = low[i] + space[i] + high[i] - reach(i) + (ceil ? strides[i] - 1 : 0);
      if (room < 0) fail("a window of ", size, " does not fit in ", space, " with padding ", low, " and ", high);
      const std::int64_t steps = room / strides[i];
      result.push_back(ceil && steps > 0 && steps * strides[i] >= low[i] + space[i] ? steps : steps + 1);
    }
    return result;
  }

  /// The elements under each step of the window, along a new last axis. `x` is [batch, space..., channels].
  Tensor taps(const Tensor& x, const Dims& counts, const Tensor& fill) const {
    check_shape("the window", size);
    if (size.product() > max_taps) fail("this form takes windows of up to ", max_taps, " elements, not ", size);
    const Tensor padded = pad_or_crop(x, framed(low), framed(overhang(x.shape().slice(1, 1 + rank), counts)), fill);
    const Dims places = row_major_strides(size);
    Tensors all;
    for (std::int64_t tap = 0; tap < size.product(); ++tap) {
      std::vector<Index> indices{slice()};
      for (int i = 0; i < rank; ++i) {
        const std::int64_t start = tap / places[i] % size[i] * dilations[i];
        indices.emplace_back(slice(start, start + (counts[i] - 1) * strides[i] + 1, strides[i]));
      }
      all.push_back(subscript(padded, indices));
    }
    return stack(all, -1);
  }

  /// The padding at the end of `space`, grown until the last step fits.
  Dims overhang(const Dims& space, const Dims& counts) const {
    Dims result;
    for (int i = 0; i < rank; ++i) {
      result.push_back(std::max(high[i], (counts[i] - 1) * strides[i] + reach(i) - low[i] - space[i]));
    }
    return result;
  }

  int rank;
  Dims size, strides, dilations;
  std::string_view rule;
  Dims low, high;
};

Value plus_bias(const Call& call, const Value& y) {
  return call.has(2) ? y.with(y.stored() + along_axis(call[2], y, 1)) : y;
}

Outputs convolve_transposed(const Call& call) {
  const Value& x = call.value(0);
  const Dims layout = channels_last(x.rank());
  const Tensor filter = call.value(1).in_layout(filter_layout(x.rank()));
  Window window(call, space_of(call.value(1)));
  const Value whole(conv_transpose(x.in_layout(layout), filter,
                                   {window.strides, Padding::valid, window.dilations, call.integer("group")}),
                    layout);

  const Dims extra = checked_list(call, "output_padding", window.rank, 0, 0);
  const Dims wanted = checked_list(call, "output_shape", window.rank, 0, 0);
  Dims low, high;
  for (int i = 0; i < window.rank; ++i) {
    if (call.has("output_shape") || window.is_same()) {
      const std::int64_t size = call.has("output_shape") ? wanted[i] : space_of(x)[i] * window.strides[i];
      window.share(i, space_of(whole)[i] + extra[i] - size);
    }
    low.push_back(-window.low[i]);
    high.push_back(extra[i] - window.high[i]);
  }
  return plus_bias(call, whole.with(pad_or_crop(whole.stored(), framed(low), framed(high), zeros({}, x.dtype()))));
}

/// What the pooling ops share.
struct Pooling {
  explicit Pooling(const Call& call)
      : layout(channels_last(call.value(0).rank())),
        x(call.value(0).in_layout(layout)),
        space(space_of(call.value(0))),
        window(call, checked_list(call, "kernel_shape", space.size(), 1, 0), space),
        counts(window.counts(space, call.flag("ceil_mode"))),
        high(window.overhang(space, counts)) {}

  /// Whether Plait's own pooling takes this window.
  bool is_plain() const {
    for (int i = 0; i < window.rank; ++i) {
      if (window.dilations[i] > 1 || std::max(window.low[i], high[i]) >= window.size[i]) return false;
    }
    return true;
  }
  PoolOptions options() const { return {window.strides, padding_of(window.low, high)}; }
  Tensor taps(const Tensor& values, Scalar fill) const {
    return window.taps(values, counts, full({}, fill, values.dtype()));
  }
  Tensor totals(const Tensor& values) const { return sum(taps(values, 0), -1); }
  Value result(const Tensor& y) const { return {y, layout}; }

  Dims layout;
  Tensor x;
  Dims space;
  Window window;
  Dims counts, high;
};

Outputs pool_largest(const Call& call) {
  const Pooling pool(call);
  if (pool.is_plain() && !call.wants(1)) return pool.result(max_pool(pool.x, pool.window.size, pool.options()));
  const Tensor taps = pool.taps(pool.x, Scalar::lowest(pool.x.dtype()));
  if (!call.wants(1)) return pool.result(max(taps, -1));

  // Each element's position in the whole input, where "storage_order" reverses the spatial axes.
  Dims order = Dims::range(0, pool.x.rank());
  if (call.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Value numbers(reshape(arange(pool.x.size(), i64), call.value(0).shape().at(order)), order);
  const Tensor places = pool.taps(numbers.in_layout(pool.layout), -1);
  const Tensor winner = argmax(taps == max(taps, -1, keepdims) && places >= 0, -1, keepdims);
  return Values{pool.result(max(taps, -1)),
                pool.result(squeeze(take_along_axis(places, winner, -1, OutOfRange::zero), -1))};
}

Outputs pool_average(const Call& call) {
  Pooling pool(call);
  if (call.flag("count_include_pad")) {
    // The padding becomes data, which counts. What the last window overhangs still does not.
    Window& window = pool.window;
    pool.x = pad_or_crop(pool.x, framed(window.low), framed(window.high), zeros({}, pool.x.dtype()));
    for (int i = 0; i < window.rank; ++i) pool.high[i] -= window.high[i];
    window.low = window.high = Dims::filled(window.rank, 0);
  }
  if (pool.is_plain()) return pool.result(avg_pool(pool.x, pool.window.size, pool.options()));
  const Shape one_image = pool.x.shape().with(0, 1).with(pool.x.rank() - 1, 1);
  return pool.result(pool.totals(pool.x) / pool.totals(ones(one_image, pool.x.dtype())));
}

Outputs pool_norm(const Call& call) {
  const Pooling pool(call);
  return pool.result(vector_norm(pool.taps(pool.x, 0), -1, KeepDims::no, call.integer("p")));
}

Outputs unpool(const Call& call) {
  const Value& x = call.value(0);
  const Dims space = space_of(x);
  const Window window(call, checked_list(call, "kernel_shape", space.size(), 1, 0));
  Shape shape = x.shape().slice(0, 2);
  for (int i = 0; i < window.rank; ++i) {
    shape.push_back((space[i] - 1) * window.strides[i] + window.size[i] - window.low[i] - window.high[i]);
  }
  if (call.has(2) && Shape(call.host_ints(2)) != shape) {
    fail("an output_shape other than ", shape,
         " is not supported, since runtimes differ on what the indices then mean");
  }
  return reshape(scatter(flatten(zeros(shape, x.dtype())), {call[1]}, call[0]), shape);
}

Outputs columns_to_image(const Call& call) {
  const Tensor columns = call[0];
  const Dims space = call.host_ints(1);
  const Dims block = call.host_ints(2);
  check_shape("image_shape and block_shape", space + block);
  const Window window(call, block, space);
  const Tensor numbers = reshape(arange(space.product(), i64), Dims{1} + space + Dims{1});
  const Tensor places = window.taps(numbers, window.counts(space, false), full({}, -1, i64));
  const Tensor updates = reshape(columns, {columns.shape(0), -1, block.product(), columns.shape(2)});
  const Shape planes = updates.shape().slice(0, 2);
  const Tensor image =
      scatter(zeros(planes + Dims{space.product()}, columns.dtype()),
              {matrix_transpose(reshape(places, {-1, block.product()}))}, updates, 2, Combine::add, OutOfRange::drop);
  return reshape(image, planes + space);
}

}  // namespace

Value convolve(const Call& call, const Value& x, const Value& filter) {
  const Dims layout = channels_last(x.rank());
  const Window window(call, space_of(filter), space_of(x));
  const ConvOptions options{window.strides, padding_of(window.low, window.high), window.dilations,
                            call.integer("group")};
  return {conv(x.in_layout(layout), filter.in_layout(filter_layout(x.rank())), options), layout};
}

Operators window_operators() {
  return {
      {"AveragePool", pool_average},
      {"Col2Im", columns_to_image, {1, 2}},
      {"Conv",
       [](const Call& call) -> Outputs { return plus_bias(call, convolve(call, call.value(0), call.value(1))); }},
      {"ConvTranspose", convolve_transposed},
      {"LpPool", pool_norm},
      {"MaxPool", pool_largest},
      {"MaxUnpool", unpool, {2}},
  };
}

}  // namespace plait::onnx
