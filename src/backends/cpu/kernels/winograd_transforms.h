#pragma once

#include "backends/cpu/kernels/conv_shape.h"

// Between squares of pixels or taps and their values at Winograd's 36 points.
namespace plait::cpu {

/// 36 rows of channels, each padded to whole vectors.
struct Points {
  float* first;
  std::int64_t stride;
};

/// The part of a filter [3, 3, inputs, outputs] that joins one input to one panel of outputs.
struct FilterRow {
  std::int64_t input, panel;
};

void filter_to_points(const Layer& layer, const float* filter, FilterRow row, Points points);
/// `zeros` is a pixel of padding.
void inputs_to_points(const Layer& layer, const float* input, std::int64_t tile, const float* zeros, Points points);
/// Applies the layer's epilogue too. The transforms spread an infinity or NaN over the whole tile, and may overflow
/// where the convolution does not, so outputs that are not finite are computed again directly.
void outputs_from_points(const Layer& layer, void* const* buffers, std::int64_t tile, std::int64_t panel,
                         Points points);

// The transposes of the last and the first, which make the filter's gradient.
void output_grads_to_points(const Layer& layer, const float* output, std::int64_t tile, std::int64_t panel,
                            Points points);
/// Returns whether all that it stored is finite.
bool filter_grad_from_points(const Layer& layer, float* filter, FilterRow row, bool adds, Points points);

}  // namespace plait::cpu
