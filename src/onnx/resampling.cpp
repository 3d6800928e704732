// Operators that read between the elements of a tensor.

#include <algorithm>
#include <cmath>

#include "onnx/operators.h"
#include "plait/ops/ops.h"
#include "plait/transforms/eagerly.h"

namespace plait::onnx {
namespace {

/// The longest axis that `Resize` makes, since the places that it reads are listed on the host.
constexpr double max_resized_length = 1 << 20;

/// The weights of an element at a distance from the place that is read. `a` shapes the cubic one.
Tensor linear_weight(const Tensor& distance) { return maximum(1 - abs(distance), 0); }
Tensor cubic_weight(const Tensor& distance, double a) {
  const Tensor d = abs(distance);
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0));
}

/// How `Resize` changes one axis. The scale is kept as a fraction, so that whole places come out exactly.
struct Stretch {
  int axis;
  double before;
  double numerator, denominator;
  double after = 0;
  /// The part of the axis that is read, from 0 to 1.
  double start = 0, end = 1;

  double scale() const { return numerator / denominator; }
};

std::vector<Stretch> stretches_of(const Call& call) {
  const Shape shape = call.value(0).shape();
  const Dims axes = call.has("axes") ? resolve_axes(call.get<Ints>("axes"), shape) : Dims::range(0, shape.size());
  const auto list = [&](std::size_t input) {
    return call.has(input) ? call.host(input).to_vector<double>() : Floats();
  };
  const bool is_old = call.node.opset < 11;
  const Floats region = is_old ? Floats() : list(1), scales = list(is_old ? 1 : 2), sizes = list(3);
  if (std::ssize(sizes.empty() ? scales : sizes) != axes.size() ||
      (!region.empty() && std::ssize(region) != 2 * axes.size())) {
    fail("scales or sizes must have an entry for each of ", axes.size(), " axes, and roi two");
  }

  std::vector<Stretch> stretches;
  for (int i = 0; i < axes.size(); ++i) {
    const auto before = static_cast<double>(shape[axes[i]]);
    Stretch each{static_cast<int>(axes[i]), before, sizes.empty() ? scales[i] : sizes[i], sizes.empty() ? 1 : before};
    each.after = sizes.empty() ? std::floor(static_cast<float>(before * scales[i])) : sizes[i];
    if (!region.empty()) std::tie(each.start, each.end) = std::pair(region[i], region[i + axes.size()]);
    stretches.push_back(each);
  }
  const std::string_view policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (!sizes.empty() && policy != "stretch") {
    const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
    const Stretch& common = policy == "not_larger" ? least : most;
    for (Stretch& each : stretches) {
      each.numerator = common.numerator;
      each.denominator = common.denominator;
      each.after = std::floor(each.before * common.scale() + 0.5);
    }
  }
  return stretches;
}

/// The place in the input of each element of the output.
Tensor source_places(std::string_view rule, const Stretch& s) {
  Tensor x = arange(s.after, f64);
  const auto unscaled = [&](const Tensor& place) { return place * s.denominator / s.numerator; };
  const double exact = s.before * s.scale();
  if (rule == "asymmetric") return unscaled(x);
  if (rule == "tf_half_pixel_for_nn") return unscaled(x + 0.5);
  if (rule == "tf_crop_and_resize") {
    const Tensor share = s.after > 1 ? x / (s.after - 1) : x + 0.5;
    return (s.start + share * (s.end - s.start)) * (s.before - 1);
  }
  if (s.after == 1 && (rule == "align_corners" || rule == "pytorch_half_pixel")) return x;
  if (rule == "align_corners") {
    if (s.denominator == 1 && std::abs(exact - s.after) > 1e-6 * exact) {
      fail("align_corners with a scale that gives ", exact, " elements is not supported, since runtimes differ on it; ",
           "export the sizes");
    }
    return x * (s.before - 1) / (s.after - 1);
  }
  return unscaled(x + 0.5) - 0.5 + (rule == "half_pixel_symmetric" ? s.before / 2 * (1 - s.after / exact) : 0);
}

/// The elements that each output reads, as [taps, outputs], and their weights unless there is just one.
struct Taps {
  Tensor indices, weights;
};

Tensor nearest_places(const Call& call, const Stretch& s, const Tensor& places) {
  const std::string_view rounding =
      call.node.opset < 11 ? (s.scale() < 1 ? "ceil" : "floor")
                           : call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (rounding == "floor") return floor(places);
  if (rounding == "ceil") return ceil(places);
  return rounding == "round_prefer_floor" ? ceil(places - 0.5) : floor(places + 0.5);
}

Taps taps_of(const Call& call, const Stretch& s, const Tensor& places) {
  const auto inside = [&](const Tensor& indices) { return astype(clip(indices, 0, s.before - 1), i32); };
  const std::string_view mode = call.choice("mode", {"nearest", "linear", "cubic"});
  if (mode == "nearest") return {inside(nearest_places(call, s, places))};

  // Smoothing widens the filter by as much as the axis shrinks.
  const double narrowing = call.flag("antialias") ? std::min(s.scale(), 1.0) : 1;
  const double radius = std::ceil((mode == "cubic" ? 2 : 1) / narrowing);
  const Tensor indices = floor(places) + expand_dims(arange(1 - radius, 1 + radius, f64), 1);
  const Tensor distances = (indices - places) * narrowing;
  Tensor weights = mode == "cubic" ? cubic_weight(distances, call.number("cubic_coeff_a")) : linear_weight(distances);
  if (call.flag("exclude_outside")) weights = where(indices >= 0 && indices < s.before, weights, 0);
  return {inside(indices), weights / sum(weights, 0)};
}

Outputs resize(const Call& call) {
  const std::string_view rule =
      call.node.opset < 11 ? "asymmetric"
                           : call.choice("coordinate_transformation_mode",
                                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                          "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const bool crops = rule == "tf_crop_and_resize";
  const Value& x = call.value(0);
  const DType working = is_floating(x.dtype()) ? accumulator_of(x.dtype()) : f64;
  Tensor y = x.stored();
  Tensor within;
  for (const Stretch& s : stretches_of(call)) {
    if (s.numerator == s.denominator && !(crops && (s.start != 0 || s.end != 1))) continue;
    if (!(s.before >= 1 && s.after >= 1 && s.after <= max_resized_length)) {
      fail("axis ", s.axis, " of ", x.type(), " must get from 1 to 2^20 elements, but would get ", s.after);
    }
    const int axis = x.stored_axis(s.axis);
    const Dims trailing = Dims::filled(x.rank() - 1 - axis, 1);
    Taps taps;
    eagerly([&] {
      const Tensor places = source_places(rule, s);
      taps = taps_of(call, s, places);
      if (taps.weights.defined())
        taps.weights = reshape(astype(taps.weights, working), taps.weights.shape() + trailing);
      if (!crops) return;
      const Tensor inside = along_axis(places >= 0 && places <= s.before - 1, x, s.axis);
      within = within.defined() ? within && inside : inside;
    });
    y = gather(y, {taps.indices}, axis, OutOfRange::zero);
    if (taps.weights.defined()) y = sum(astype(y, working) * taps.weights, axis);
  }
  if (within.defined()) y = where(within, y, astype(full({}, call.number("extrapolation_value")), y.dtype()));
  return x.with(astype(is_floating(x.dtype()) ? y : round(y), x.dtype()));
}

/// The elements that `GridSample` reads along an axis of `size`, for places from -1 to 1.
std::vector<Taps> grid_taps(const Call& call, const Tensor& grid, std::int64_t size) {
  const bool corners = call.flag("align_corners");
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const auto element = [&](const Tensor& place) {
    Tensor index = astype(place, i32);
    if (padding == "zeros") return index;
    if (padding == "border" || size == 1) return clip(index, 0, size - 1);
    const std::int64_t period = corners ? 2 * size - 2 : 2 * size;
    return minimum(index % period, 2 * size - (corners ? 2 : 1) - index % period);
  };
  const Tensor places = corners ? (grid + 1) / 2 * (size - 1) : ((grid + 1) * size - 1) / 2;
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode == "nearest") return {{element(round(places)), ones({}, grid.dtype())}};
  const int radius = mode.ends_with("cubic") ? 2 : 1;
  std::vector<Taps> taps;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const Tensor place = floor(places) + offset;
    taps.push_back({element(place), radius == 2 ? cubic_weight(place - places, -0.75) : linear_weight(place - places)});
  }
  return taps;
}

Outputs sample_grid(const Call& call) {
  const Dims layout = channels_last(call.value(0).rank());
  const Tensor x = call.value(0).in_layout(layout);
  const Tensor grid = astype(call[1], accumulator_of(call.value(1).dtype()));
  const int rank = x.rank() - 2;
  if (rank > 3 || grid.rank() != x.rank() || grid.shape(-1) != rank) {
    fail("the grid must be [batch, 1 to 3 spatial axes, a place along each], but is ", grid.type(), " for ",
         call.value(0).type());
  }
  // Each term of the sum reads one tap of each axis.
  struct Term {
    Tensors indices;
    Tensor weight;
  };
  std::vector<Term> terms{
      {{reshape(arange(x.shape(0)), Dims{x.shape(0)} + Dims::filled(rank, 1))}, ones({}, grid.dtype())}};
  for (int axis = 1; axis <= rank; ++axis) {
    std::vector<Term> longer;
    for (const Taps& tap : grid_taps(call, grid[{ellipsis, rank - axis}], x.shape(axis))) {
      for (const Term& term : terms) {
        longer.push_back({term.indices, term.weight * tap.weights});
        longer.back().indices.push_back(tap.indices);
      }
    }
    terms = std::move(longer);
  }
  Tensor y = zeros({}, grid.dtype());
  for (const Term& term : terms) y += gather(x, term.indices, 0, OutOfRange::zero) * expand_dims(term.weight, -1);
  return Value(astype(y, x.dtype()), layout);
}

}  // namespace

Operators resampling_operators() {
  return {
      {"AffineGrid", by_function, {1}},
      {"GridSample", sample_grid},
      {"Resize", resize, {1, 2, 3}},
      {"Upsample", resize, {1}},
  };
}

}  // namespace plait::onnx
