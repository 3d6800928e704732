// A convolution in which each channel has its own filter. Vectors run along the channels. Near a border the loops over
// the taps are shorter, so padding is neither copied nor masked.

#include <algorithm>

#include "backends/cpu/kernels/conv_shape.h"
#include "backends/cpu/kernels/highway_targets.h"
#include "base/thread_pool.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> tag;
using Vector = hn::Vec<decltype(tag)>;
constexpr std::int64_t lanes = hn::MaxLanes(tag);

/// The taps along one axis that fall inside the image, and where the first of them does.
struct Taps {
  Taps(const ConvShape& shape, int axis, std::int64_t output) {
    const std::int64_t corner = output * shape.conv.strides[axis] - shape.conv.low[axis];
    const std::int64_t gap = shape.conv.dilations[axis], size = shape.input[axis + 1];
    std::int64_t end = shape.window[axis];
    while (first < end && corner + first * gap < 0) ++first;
    while (first < end && corner + (end - 1) * gap >= size) --end;
    count = end - first;
    input = count > 0 ? corner + first * gap : 0;
  }

  std::int64_t first = 0, count, input;
};

/// Neighbouring output pixels that all have the same taps.
template <int Pixels>
HWY_INLINE void convolve_pixels(const ConvShape& shape, const Taps& down, const Taps& across, const float* image,
                                const float* filter, float* output) {
  const std::int64_t channels = shape.outputs(), pixel_step = shape.conv.strides[1] * channels;
  const std::int64_t row_gap = shape.conv.dilations[0] * shape.input[2] * channels,
                     tap_gap = shape.conv.dilations[1] * channels;
  const std::int64_t filter_row = shape.window[1] * channels;
  image += (down.input * shape.input[2] + across.input) * channels;
  filter += down.first * filter_row + across.first * channels;
  for (std::int64_t next = 0; next < channels; next += lanes) {
    const std::int64_t channel = std::min(next, channels - lanes);  // The last vector may overlap the one before.
    Vector sums[Pixels];
    HWY_UNROLL(8)
    for (Vector& sum : sums) sum = hn::Zero(tag);
    for (std::int64_t y = 0; y < down.count; ++y) {
      const float* inputs = image + y * row_gap + channel;
      const float* weights = filter + y * filter_row + channel;
      for (std::int64_t x = across.count; x > 0; --x, inputs += tap_gap, weights += channels) {
        const Vector weight = hn::LoadU(tag, weights);
        HWY_UNROLL(8)
        for (int i = 0; i < Pixels; ++i) sums[i] = hn::MulAdd(hn::LoadU(tag, inputs + i * pixel_step), weight, sums[i]);
      }
    }
    HWY_UNROLL(8)
    for (int i = 0; i < Pixels; ++i) hn::StoreU(sums[i], tag, output + i * channels + channel);
  }
}

/// The output pixels from `first` to `end` of one line, which counts through all images.
void convolve_line(const ConvShape& shape, void* const* buffers, std::int64_t line, std::int64_t first,
                   std::int64_t end) {
  const Taps down(shape, 0, line % shape.output[1]);
  const float* image =
      static_cast<const float*>(buffers[1]) + line / shape.output[1] * shape.input[1] * shape.input[2] * shape.inputs();
  const auto* filter = static_cast<const float*>(buffers[2]);
  for (std::int64_t x = first; x < end;) {
    float* output = static_cast<float*>(buffers[0]) + (line * shape.output[2] + x) * shape.outputs();
    const Taps across(shape, 1, x);
    const auto are_whole = [&](std::int64_t pixels) {
      return x + pixels <= end && across.count == shape.window[1] &&
             Taps(shape, 1, x + pixels - 1).count == across.count;
    };
    if (are_whole(6)) {
      convolve_pixels<6>(shape, down, across, image, filter, output), x += 6;
    } else if (are_whole(3)) {
      convolve_pixels<3>(shape, down, across, image, filter, output), x += 3;
    } else {
      convolve_pixels<1>(shape, down, across, image, filter, output), x += 1;
    }
  }
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {
namespace {

HWY_EXPORT(convolve_line);

/// A signal is an image of one line.
ConvShape as_image(const ConvShape& shape) {
  if (shape.window.size() == 2) return shape;
  const auto with_height = [](const Shape& signal) { return Shape{signal[0], 1, signal[1], signal[2]}; };
  const ir::Convolution& conv = shape.conv;
  return {with_height(shape.input),
          with_height(shape.output),
          Dims{1} + shape.window,
          {Dims{1} + conv.strides, Dims{0} + conv.low, Dims{0} + conv.high, Dims{1} + conv.dilations, conv.groups}};
}

}  // namespace

Routine depthwise_routine(const ConvShape& shape) {
  const auto run = [image = as_image(shape)](void* const* buffers, std::byte*, Epilogue epilogue) {
    const std::int64_t width = image.output[2], channels = image.outputs();
    // The epilogue finds a block in the first-level cache.
    const std::int64_t block = std::max<std::int64_t>(4096 / channels / 6, 2) * 6;
    const double cycles = static_cast<double>(channels * (image.window.product() + 6)) / 16;
    detail::parallel_for(image.pixels(), cycles, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t pixel = begin, count = 0; pixel < end; pixel += count) {
        count = std::min({block, width - pixel % width, end - pixel});
        HWY_DYNAMIC_DISPATCH(convolve_line)(image, buffers, pixel / width, pixel % width, pixel % width + count);
        epilogue({pixel, pixel + count, 0, channels});
      }
    });
  };
  return Routine::in_blocks(shape.outputs(), 64, run, 0, "depthwise");
}

}  // namespace plait::cpu
#endif
