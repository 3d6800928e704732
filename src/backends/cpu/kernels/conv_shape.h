#pragma once

#include <algorithm>

#include "backends/cpu/kernels/matmul.h"

// Plait's own kernels for convolutions of `f32`, and for matmuls whose right side is packed once.
namespace plait::cpu {

/// Rounds up to an odd number of cache lines, so that rows which are that far apart fall into different sets.
constexpr std::int64_t odd_lines(std::int64_t floats) { return (floats + 15) / 16 * 16 | 16; }

/// The routines' buffers are the output, the input and the filter.
struct ConvShape {
  /// [batch, space..., channels]. A matmul has no spatial axes.
  Shape input, output;
  Shape window;
  ir::Convolution conv;
  /// The output channels that a tile computes at once: a few vectors. No packed layout depends on it.
  std::int64_t panel = 0;
  bool winograd = false, is_filter_grad = false;
  /// How many of the convolution's own groups are in each of `conv.groups`, with weights of 0 between them.
  std::int64_t merged_groups = 1;

  std::int64_t inputs() const { return input.back(); }
  std::int64_t outputs() const { return output.back(); }
  std::int64_t inputs_in_group() const { return inputs() / conv.groups; }
  /// The first of the inputs that a panel reads. No panel spans two groups.
  std::int64_t first_input(std::int64_t index) const {
    return index * panel * conv.groups / outputs() * inputs_in_group();
  }
  /// Which of the merged groups an output is in.
  std::int64_t merged_group(std::int64_t output_channel) const {
    return output_channel * conv.groups * merged_groups / outputs() % merged_groups;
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
};

// A packed filter has one strip for each vector of output channels, with zeros after the last channel.

/// For a filter of shape [strips, window * inputs in a group, lanes].
Routine direct_routine(const ConvShape& shape);

/// `is_prepared` says that the filter is transformed once, for all batch sizes, so the answer ignores the batch.
bool winograd_is_faster(ConvShape shape, bool is_prepared);
/// F(4x4, 3x3), for a filter of shape [strips, 36, inputs in a group, lanes].
Routine winograd_routine(const ConvShape& shape);
/// Makes that from a plain filter.
Routine winograd_filter_routine(const ConvShape& shape);

/// For a plain filter of shape [window..., 1, channels], with one or two spatial axes and at least a vector of
/// channels.
Routine depthwise_routine(const ConvShape& shape);

// `conv_filter_grad` in each of the two ways. Nothing is packed for these, and they have no epilogue.
Routine direct_filter_grad_routine(const ConvShape& shape);
Routine winograd_filter_grad_routine(const ConvShape& shape);

/// The width of panel that wastes the least.
std::int64_t choose_panel(ConvShape shape);

}  // namespace plait::cpu
