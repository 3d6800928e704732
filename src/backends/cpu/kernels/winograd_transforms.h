#pragma once

#include "backends/cpu/kernels/conv_shape.h"

// Between squares of pixels or taps and their values at Winograd's 36 points.
namespace plait::cpu {

namespace winograd {

// The points are 0, a, -a, b, -b and infinity. They round less than the usual 1 and 2, and their squares are exact.
inline constexpr double a = 0.70710678118654752;
inline constexpr double b = 1 / a;
// One over the product of a point's distances to the others. The filter takes these, so that the data need not.
inline constexpr double weight_a = 1 / (2 * a * a * (a * a - b * b));
inline constexpr double weight_b = 1 / (2 * b * b * (b * b - a * a));

}  // namespace winograd

/// 36 rows of channels, each padded to whole vectors.
struct Points {
  float* first;
  std::int64_t stride;
};

/// The part of a filter [3, 3, inputs, outputs] that joins one input to one panel of outputs.
struct FilterRow {
  std::int64_t input, panel;
};

/// The transforms mix all pixels of a tile, so the rounding error of a huge one lands on outputs whose windows do not
/// hold it. This says how to keep it from them.
struct TileRepair {
  /// Whether the tile must be computed by the definition of a convolution.
  bool is_direct = false;
  /// A bit for each output whose window holds only zeros.
  std::uint16_t zeros = 0;
};

void filter_to_points(const ConvShape& shape, const float* filter, FilterRow row, float* packed);
/// `zeros` is a pixel of padding.
TileRepair inputs_to_points(const ConvShape& shape, const float* input, std::int64_t tile, const float* zeros,
                            Points points);
/// The transforms also spread an infinity or NaN, and may overflow where the convolution does not, so outputs that are
/// not finite are computed directly too.
void outputs_from_points(const ConvShape& shape, void* const* buffers, std::int64_t tile, TileRepair repair,
                         std::int64_t panel, Points points);

// The transposes of the last and the first, which make the filter's gradient.
void output_grads_to_points(const ConvShape& shape, const float* output, std::int64_t tile, std::int64_t panel,
                            Points points);
/// Returns whether all that it stored is finite.
bool filter_grad_from_points(const ConvShape& shape, float* filter, FilterRow row, bool adds, Points points);

}  // namespace plait::cpu
