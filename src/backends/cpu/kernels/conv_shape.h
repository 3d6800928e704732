#pragma once

#include <algorithm>

#include "backends/cpu/kernels/matmul.h"

// A convolution or dense layer of `f32` on weights that are packed for the tile kernel, with what follows it.
namespace plait::cpu {

/// Rounds up to an odd number of cache lines, so that rows which are that far apart fall into different sets.
constexpr std::int64_t odd_lines(std::int64_t floats) { return (floats + 15) / 16 * 16 | 16; }

/// Its buffers are the output, the input, the packed weights, the vectors, and the residual if any. The vectors are the
/// bias, and then the scale and the shift if it has those, each padded to whole panels.
struct Layer {
  /// [batch, space..., channels]. A dense layer has no spatial axes.
  Shape input, output;
  Shape window;
  ir::Convolution conv;
  /// The output channels in one panel of weights.
  std::int64_t panel = 0;
  bool winograd = false, has_scale = false, has_residual = false, has_relu = false, is_filter_grad = false;
  float ceiling = Epilogue().ceiling;
  /// How many of the convolution's own groups are in each of `conv.groups`, with weights of 0 between them.
  std::int64_t joined_groups = 1;

  std::int64_t inputs() const { return input.back(); }
  std::int64_t outputs() const { return output.back(); }
  std::int64_t inputs_in_group() const { return inputs() / conv.groups; }
  /// The first of the inputs that a panel reads. No panel spans two groups.
  std::int64_t first_input(std::int64_t index) const {
    return index * panel * conv.groups / outputs() * inputs_in_group();
  }
  /// Which of the joined groups an output is in.
  std::int64_t joined_group(std::int64_t output_channel) const {
    return output_channel * conv.groups * joined_groups / outputs() % joined_groups;
  }
  std::int64_t panels() const { return (outputs() + panel - 1) / panel; }
  /// The outputs in one panel. The last may have fewer.
  std::int64_t columns(std::int64_t index) const { return std::min(panel, outputs() - index * panel); }
  std::int64_t pixels() const { return output.product() / outputs(); }
  /// Winograd's tiles of 4 by 4 pixels.
  std::int64_t tiles() const { return output[0] * ((output[1] + 3) / 4) * ((output[2] + 3) / 4); }

  /// Whether each pixel of the input is the window of one pixel of the output.
  bool is_pointwise() const {
    return window.product() == 1 && conv.strides.product() == 1 && input.with(input.size() - 1, outputs()) == output;
  }
  bool suits_winograd() const {
    return window == Shape{3, 3} && conv.strides == Dims{1, 1} && conv.dilations == Dims{1, 1} &&
           std::min(inputs_in_group(), outputs()) >= 8;
  }

  Epilogue epilogue(void* const* buffers) const {
    const auto* bias = static_cast<const float*>(buffers[3]);
    const std::int64_t length = panels() * panel;
    return {bias,
            has_scale ? bias + length : nullptr,
            has_scale ? bias + 2 * length : nullptr,
            has_residual ? static_cast<const float*>(buffers[4]) : nullptr,
            has_relu,
            ceiling};
  }
};

/// For weights of shape [panels, window * inputs in a group, panel].
Routine direct_routine(const Layer& layer);

/// `is_prepared` says that the filter need not be transformed in each call.
bool winograd_is_faster(const Layer& layer, bool is_prepared);
/// F(4x4, 3x3), for weights of shape [panels, 36, inputs in a group, panel].
Routine winograd_routine(const Layer& layer);
/// Makes those weights from a plain filter.
Routine winograd_filter_routine(const Layer& layer);

// `conv_filter_grad` in each of the two ways. Nothing is packed for these, and they have no epilogue.
Routine direct_filter_grad_routine(const Layer& layer);
Routine winograd_filter_grad_routine(const Layer& layer);

/// The width of panel that wastes the least.
std::int64_t choose_panel(Layer layer);

}  // namespace plait::cpu
