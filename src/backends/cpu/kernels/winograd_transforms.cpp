// Winograd's transforms. Vectors run along the channels, so they are plain scalar formulas.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "backends/cpu/kernels/highway_targets.h"
#include "backends/cpu/kernels/winograd_transforms.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> tag;
using Vector = hn::Vec<decltype(tag)>;
constexpr std::int64_t lanes = hn::MaxLanes(tag);

using namespace winograd;

/// `factor * x + y`.
HWY_INLINE Vector add_scaled(double factor, Vector x, Vector y) {
  return hn::MulAdd(hn::Set(tag, static_cast<float>(factor)), x, y);
}
HWY_INLINE Vector scaled(double factor, Vector x) { return hn::Mul(hn::Set(tag, static_cast<float>(factor)), x); }

/// For each point, the coefficients are those of the polynomial that vanishes at all the other finite ones.
HWY_INLINE void to_points(Vector (&d)[6]) {
  const Vector even_a = add_scaled(-b * b, d[2], d[4]);
  const Vector odd_a = add_scaled(-b * b, d[1], d[3]);
  const Vector even_b = add_scaled(-a * a, d[2], d[4]);
  const Vector odd_b = add_scaled(-a * a, d[1], d[3]);
  d[0] = add_scaled(-(a * a + b * b), d[2], hn::Add(d[0], d[4]));
  d[5] = add_scaled(-(a * a + b * b), d[3], hn::Add(d[1], d[5]));
  d[1] = add_scaled(a, odd_a, even_a);
  d[2] = add_scaled(-a, odd_a, even_a);
  d[3] = add_scaled(b, odd_b, even_b);
  d[4] = add_scaled(-b, odd_b, even_b);
}

/// Output i is the sum of each product times its point to the power i. They replace the first four products.
HWY_INLINE void from_points(Vector (&m)[6]) {
  const Vector even_a = hn::Add(m[1], m[2]);
  const Vector odd_a = hn::Sub(m[1], m[2]);
  const Vector even_b = hn::Add(m[3], m[4]);
  const Vector odd_b = hn::Sub(m[3], m[4]);
  m[0] = hn::Add(hn::Add(m[0], even_a), even_b);
  m[1] = add_scaled(a, odd_a, scaled(b, odd_b));
  m[2] = add_scaled(a * a, even_a, scaled(b * b, even_b));
  m[3] = add_scaled(a * a * a, odd_a, add_scaled(b * b * b, odd_b, m[5]));
}

/// The transpose of `from_points`: the polynomial of the first four, at each point.
HWY_INLINE void cubic_at_points(Vector (&y)[6]) {
  const Vector even_a = add_scaled(a * a, y[2], y[0]);
  const Vector odd_a = add_scaled(a * a, y[3], y[1]);
  const Vector even_b = add_scaled(b * b, y[2], y[0]);
  const Vector odd_b = add_scaled(b * b, y[3], y[1]);
  y[5] = y[3];
  y[1] = add_scaled(a, odd_a, even_a);
  y[2] = add_scaled(-a, odd_a, even_a);
  y[3] = add_scaled(b, odd_b, even_b);
  y[4] = add_scaled(-b, odd_b, even_b);
}

/// The polynomial of the first three, at each point and times its weight.
HWY_INLINE void taps_at_points(Vector (&g)[6]) {
  const Vector even_a = add_scaled(a * a * weight_a, g[2], scaled(weight_a, g[0]));
  const Vector even_b = add_scaled(b * b * weight_b, g[2], scaled(weight_b, g[0]));
  const Vector odd = g[1];
  g[5] = g[2];
  g[1] = add_scaled(a * weight_a, odd, even_a);
  g[2] = add_scaled(-a * weight_a, odd, even_a);
  g[3] = add_scaled(b * weight_b, odd, even_b);
  g[4] = add_scaled(-b * weight_b, odd, even_b);
}

/// Its transpose.
HWY_INLINE void taps_from_points(Vector (&m)[6]) {
  const Vector even_a = hn::Add(m[1], m[2]);
  const Vector even_b = hn::Add(m[3], m[4]);
  m[0] = add_scaled(weight_a, even_a, add_scaled(weight_b, even_b, m[0]));
  m[1] = add_scaled(a * weight_a, hn::Sub(m[1], m[2]), scaled(b * weight_b, hn::Sub(m[3], m[4])));
  m[2] = add_scaled(a * a * weight_a, even_a, add_scaled(b * b * weight_b, even_b, m[5]));
}

/// Takes a square of side `From` to one of side `To`, down its columns and then along its rows.
template <int From, int To, auto Transform, class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  Vector half[To][6];
  HWY_UNROLL(6)
  for (int x = 0; x < From; ++x) {
    Vector column[6];
    HWY_UNROLL(6)
    for (int y = 0; y < From; ++y) column[y] = load(y, x);
    Transform(column);
    HWY_UNROLL(6)
    for (int y = 0; y < To; ++y) half[y][x] = column[y];
  }
  HWY_UNROLL(6)
  for (int y = 0; y < To; ++y) {
    Transform(half[y]);
    HWY_UNROLL(6)
    for (int x = 0; x < To; ++x) store(y, x, half[y][x]);
  }
}

template <int From, auto Transform, class Load>
HWY_INLINE void square_to_points(const Load& load, Points points, std::int64_t channel) {
  float* next = points.first + channel;
  transform_square<From, 6, Transform>(load, [&](int /*y*/, int /*x*/, Vector value) HWY_ATTR {
    hn::StoreU(value, tag, next);
    next += points.stride;
  });
}

template <int To, auto Transform, class Store>
HWY_INLINE void square_from_points(Points points, std::int64_t channel, const Store& store) {
  transform_square<6, To, Transform>(
      [&](int y, int x) HWY_ATTR { return hn::LoadU(tag, points.first + (6 * y + x) * points.stride + channel); },
      store);
}

/// The channels in one vector. The last of a row may have fewer than it has lanes.
template <bool Whole>
struct Channels {
  std::int64_t first, count;

  HWY_INLINE Vector load(const float* row) const {
    return Whole ? hn::LoadU(tag, row + first) : hn::LoadN(tag, row + first, count);
  }
  HWY_INLINE void store(Vector value, float* row) const {
    Whole ? hn::StoreU(value, tag, row + first) : hn::StoreN(value, tag, row + first, count);
  }
};

HWY_INLINE void for_each_vector(std::int64_t count, const auto& visit) {
  std::int64_t first = 0;
  for (; first + lanes <= count; first += lanes) visit(Channels<true>{first, lanes});
  if (first < count) visit(Channels<false>{first, count - first});
}

/// Where a tile's first output pixel is.
struct Corner {
  Corner(const ConvShape& shape, std::int64_t tile) {
    const std::int64_t across = (shape.output[2] + 3) / 4;
    const std::int64_t down = (shape.output[1] + 3) / 4;
    image = tile / (across * down);
    y = tile / across % down * 4;
    x = tile % across * 4;
  }
  std::int64_t image, y, x;
};

/// The 6 by 6 input pixels of a tile, with `padding` for those outside the image.
HWY_INLINE std::array<const float*, 36> pixels_of(const ConvShape& shape, const float* input, const Corner& corner,
                                                  const float* padding) {
  const std::int64_t height = shape.input[1];
  const std::int64_t width = shape.input[2];
  const std::int64_t channels = shape.inputs();
  std::array<const float*, 36> pixels;
  for (int row = 0; row < 6; ++row) {
    const std::int64_t y = corner.y + row - shape.conv.low[0];
    for (int column = 0; column < 6; ++column) {
      const std::int64_t x = corner.x + column - shape.conv.low[1];
      const bool inside = y >= 0 && y < height && x >= 0 && x < width;
      pixels[6 * row + column] = inside ? input + ((corner.image * height + y) * width + x) * channels : padding;
    }
  }
  return pixels;
}

/// A tile is computed directly if a pixel is this many times larger than all in some output's window.
constexpr float outlier_ratio = 1024;

HWY_NOINLINE TileRepair find_repair(const ConvShape& shape, const Corner& corner,
                                    const std::array<const float*, 36>& pixels) {
  std::array<float, 36> sizes;
  for (int i = 0; i < 36; ++i) {
    Vector largest = hn::Zero(tag);
    for_each_vector(shape.inputs(),
                    [&](auto some) HWY_ATTR { largest = hn::Max(largest, hn::Abs(some.load(pixels[i]))); });
    sizes[i] = hn::ReduceMax(tag, largest);
  }
  const float least = std::ranges::max(sizes) / outlier_ratio;
  TileRepair repair;
  for (int y = 0; y < std::min<std::int64_t>(4, shape.output[1] - corner.y); ++y) {
    for (int x = 0; x < std::min<std::int64_t>(4, shape.output[2] - corner.x); ++x) {
      float size = 0;
      for (int tap = 0; tap < 9; ++tap) size = std::max(size, sizes[6 * (y + tap / 3) + x + tap % 3]);
      if (size == 0) repair.zeros |= 1 << (4 * y + x);
      if (size != 0 && size < least) repair.is_direct = true;
    }
  }
  return repair;
}

TileRepair transform_inputs(const ConvShape& shape, const float* input, std::int64_t tile, const float* zeros,
                            Points points) {
  const Corner corner(shape, tile);
  const std::array<const float*, 36> pixels = pixels_of(shape, input, corner, zeros);
  // Every window holds one of the four middle pixels, or the nearest that exist. If none of those is small beside the
  // whole tile, there is no outlier.
  const auto middle = [&](int axis, std::int64_t start, int which) {
    return std::clamp<std::int64_t>(shape.input[axis + 1] - 1 + shape.conv.low[axis] - start, 0, 2 + which);
  };
  Vector squares = hn::Zero(tag);
  for_each_vector(shape.inputs(), [&](auto some) HWY_ATTR __attribute__((always_inline)) {
    float* next = points.first + some.first;
    const auto store = [&](int y, int x, Vector value) HWY_ATTR __attribute__((always_inline)) {
      // Each pixel has a part in one of these nine points.
      if (y % 5 < 2 && x % 5 < 2) squares = hn::MulAdd(value, value, squares);
      hn::StoreU(value, tag, std::exchange(next, next + points.stride));
    };
    transform_square<6, 6, to_points>([&](int y, int x) HWY_ATTR { return some.load(pixels[6 * y + x]); }, store);
  });
  const float least = hn::ReduceSum(tag, squares) * (1 / (outlier_ratio * outlier_ratio));
  const auto is_large = [&](const float* pixel) HWY_ATTR {
    for (std::int64_t first = 0; first < shape.inputs(); first += lanes) {
      const Vector value = hn::LoadN(tag, pixel + first, shape.inputs() - first);
      if (!hn::AllFalse(tag, hn::Gt(hn::Mul(value, value), hn::Set(tag, least)))) return true;
    }
    return false;
  };
  bool is_even = std::isnormal(least);
  for (int i = 0; i < 4 && is_even; ++i)
    is_even = is_large(pixels[6 * middle(0, corner.y, i / 2) + middle(1, corner.x, i % 2)]);
  return is_even ? TileRepair() : find_repair(shape, corner, pixels);
}

/// A panel's channels of the output pixels of a tile, which may stick out of the image.
struct OutputTile {
  OutputTile(const ConvShape& shape, const Corner& corner, std::int64_t panel)
      : pixel_stride(shape.outputs()),
        row_stride(shape.output[2] * pixel_stride),
        pixel((corner.image * shape.output[1] + corner.y) * row_stride + corner.x * pixel_stride),
        channel(panel * shape.panel),
        channels(shape.columns(panel)),
        rows(shape.output[1] - corner.y),
        columns(shape.output[2] - corner.x) {}

  bool has(int y, int x) const { return y < rows && x < columns; }
  std::int64_t offset(int y, int x) const { return y * row_stride + x * pixel_stride; }

  std::int64_t pixel_stride, row_stride, pixel, channel, channels, rows, columns;
};

/// Notices an infinity or NaN among many vectors, for one operation each.
class FiniteCheck {
 public:
  HWY_INLINE void add(Vector x) { zeros_ = hn::MulAdd(x, hn::Zero(tag), zeros_); }
  HWY_INLINE bool passes() const { return hn::AllFalse(tag, hn::IsNaN(zeros_)); }

 private:
  Vector zeros_ = hn::Zero(tag);
};

/// Undoes `taps_at_points`.
HWY_INLINE void taps_of_points(Vector (&g)[6]) {
  g[1] = scaled(1 / (2 * a * weight_a), hn::Sub(g[1], g[2]));
  g[2] = g[5];
}

/// A tile's 16 outputs in one vector of channels from `first` in the panel, by the definition of a convolution.
HWY_NOINLINE void convolve_directly(const ConvShape& shape, void* const* buffers, const Corner& corner,
                                    std::int64_t panel, std::int64_t first, Vector (&sums)[16]) {
  const auto pixels = pixels_of(shape, static_cast<const float*>(buffers[1]), corner, nullptr);
  const std::int64_t inputs = shape.inputs_in_group();
  float* filter = static_cast<float*>(buffers[2]) + (panel * shape.panel + first) * 36 * inputs;
  float groups[lanes];
  for (int i = 0; i < lanes; ++i) groups[i] = static_cast<float>(shape.merged_group(panel * shape.panel + first + i));
  for (Vector& sum : sums) sum = hn::Zero(tag);
  for (std::int64_t input = 0; input < inputs; ++input) {
    Vector taps[9];
    square_from_points<3, taps_of_points>({filter + input * lanes, inputs * lanes}, 0,
                                          [&](int y, int x, Vector tap) HWY_ATTR { taps[3 * y + x] = tap; });
    const std::int64_t group = input * shape.merged_groups / inputs;
    const auto in_group = hn::Eq(hn::LoadU(tag, groups), hn::Set(tag, static_cast<float>(group)));
    const std::int64_t channel = shape.first_input(panel) + input;
    for (int tap = 0; tap < 9; ++tap) {
      HWY_UNROLL(16)
      for (int i = 0; i < 16; ++i) {
        const float* pixel = pixels[6 * (i / 4 + tap / 3) + i % 4 + tap % 3];
        if (pixel != nullptr)
          sums[i] = hn::MulAdd(hn::IfThenElseZero(in_group, hn::Set(tag, pixel[channel])), taps[tap], sums[i]);
      }
    }
  }
}

void transform_outputs(const ConvShape& shape, void* const* buffers, std::int64_t tile, TileRepair repair,
                       std::int64_t panel, Points points) {
  const Corner corner(shape, tile);
  const OutputTile place(shape, corner, panel);
  float* output = static_cast<float*>(buffers[0]) + place.pixel + place.channel;
  for_each_vector(place.channels, [&](auto some) HWY_ATTR __attribute__((always_inline)) {
    const auto store = [&](int y, int x, Vector value) HWY_ATTR __attribute__((always_inline)) {
      if (place.has(y, x)) some.store(value, output + place.offset(y, x));
    };
    FiniteCheck check;
    square_from_points<4, from_points>(points, some.first, [&](int y, int x, Vector value) HWY_ATTR {
      check.add(value);
      store(y, x, value);
    });
    if (check.passes() && !repair.is_direct) {
      for (unsigned left = repair.zeros; left != 0; left &= left - 1)
        store(std::countr_zero(left) / 4, std::countr_zero(left) % 4, hn::Zero(tag));
      return;
    }
    Vector sums[16];
    convolve_directly(shape, buffers, corner, panel, some.first, sums);
    for (int i = 0; i < 16; ++i) store(i / 4, i % 4, sums[i]);
  });
}

void transform_output_grads(const ConvShape& shape, const float* output, std::int64_t tile, std::int64_t panel,
                            Points points) {
  const OutputTile place(shape, Corner(shape, tile), panel);
  output += place.pixel + place.channel;
  for_each_vector(place.channels, [&](auto some) HWY_ATTR __attribute__((always_inline)) {
    square_to_points<4, cubic_at_points>(
        [&](int y, int x) HWY_ATTR { return place.has(y, x) ? some.load(output + place.offset(y, x)) : hn::Zero(tag); },
        points, some.first);
  });
}

void transform_filter(const ConvShape& shape, const float* filter, FilterRow row, float* packed) {
  const std::int64_t tap_stride = shape.inputs() * shape.outputs();
  filter += row.input * shape.outputs() + row.panel * shape.panel;
  for_each_vector(shape.columns(row.panel), [&](auto some) HWY_ATTR __attribute__((always_inline)) {
    float* strip = packed + (row.panel * shape.panel + some.first) * 36 * shape.inputs();
    square_to_points<3, taps_at_points>([&](int y, int x)
                                            HWY_ATTR { return some.load(filter + (3 * y + x) * tap_stride); },
                                        {strip + row.input * lanes, shape.inputs() * lanes}, 0);
  });
}

bool transform_filter_grad(const ConvShape& shape, float* filter, FilterRow row, bool adds, Points points) {
  const std::int64_t tap_stride = shape.inputs() * shape.outputs();
  const std::int64_t channels = shape.columns(row.panel);
  filter += row.input * shape.outputs() + row.panel * shape.panel;
  FiniteCheck check;
  for_each_vector(channels, [&](auto some) HWY_ATTR __attribute__((always_inline)) {
    square_from_points<3, taps_from_points>(points, some.first, [&](int y, int x, Vector value) HWY_ATTR {
      float* tap = filter + (3 * y + x) * tap_stride;
      check.add(value);
      some.store(adds ? hn::Add(value, some.load(tap)) : value, tap);
    });
  });
  return check.passes();
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {
namespace {

HWY_EXPORT(transform_filter);
HWY_EXPORT(transform_inputs);
HWY_EXPORT(transform_outputs);
HWY_EXPORT(transform_output_grads);
HWY_EXPORT(transform_filter_grad);

}  // namespace

void filter_to_points(const ConvShape& shape, const float* filter, FilterRow row, float* packed) {
  HWY_DYNAMIC_DISPATCH(transform_filter)(shape, filter, row, packed);
}

TileRepair inputs_to_points(const ConvShape& shape, const float* input, std::int64_t tile, const float* zeros,
                            Points points) {
  return HWY_DYNAMIC_DISPATCH(transform_inputs)(shape, input, tile, zeros, points);
}

void outputs_from_points(const ConvShape& shape, void* const* buffers, std::int64_t tile, TileRepair repair,
                         std::int64_t panel, Points points) {
  HWY_DYNAMIC_DISPATCH(transform_outputs)(shape, buffers, tile, repair, panel, points);
}

void output_grads_to_points(const ConvShape& shape, const float* output, std::int64_t tile, std::int64_t panel,
                            Points points) {
  HWY_DYNAMIC_DISPATCH(transform_output_grads)(shape, output, tile, panel, points);
}

bool filter_grad_from_points(const ConvShape& shape, float* filter, FilterRow row, bool adds, Points points) {
  return HWY_DYNAMIC_DISPATCH(transform_filter_grad)(shape, filter, row, adds, points);
}

}  // namespace plait::cpu
#endif
