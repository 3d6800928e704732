// A convolution as one matmul, whose rows are its windows, copied side by side a block at a time.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "backends/cpu/kernels/partition.h"

namespace plait::cpu {
namespace {

/// Copies windows to rows. A window is a list of runs: taps that are side by side both in the image and in the row.
class WindowCopier {
 public:
  explicit WindowCopier(const ConvShape& shape)
      : layer_(shape), strides_(row_major_strides(shape.input)), last_(shape.window.size() - 1) {
    if (last_ < 0) return;
    taps_in_run_ = shape.conv.dilations[last_] == 1 ? shape.window[last_] : 1;
    const Dims tap_strides = row_major_strides(shape.window);
    for (std::int64_t tap = 0; tap < shape.window.product(); tap += taps_in_run_) {
      std::array<std::int64_t, 3>& start = runs_.emplace_back();
      for (int axis = 0; axis <= last_; ++axis)
        start[axis] = tap / tap_strides[axis] % shape.window[axis] * shape.conv.dilations[axis] - shape.conv.low[axis];
    }
  }

  void operator()(const float* input, std::int64_t first, std::int64_t count, float* rows,
                  std::int64_t row_stride) const {
    const std::int64_t width = layer_.output[last_ + 1];
    for (std::int64_t pixel = first, end = 0; pixel < first + count; pixel = end) {
      end = std::min(first + count, (pixel / width + 1) * width);
      copy_line(input, pixel / width, pixel % width, end - pixel, rows + (pixel - first) * row_stride, row_stride);
    }
  }

 private:
  /// Calling `memcpy` takes longer than copying the few channels of a picture.
  static void copy(const float* from, std::int64_t count, float* to) {
    if (count < 4 || count > 32) return void(std::copy_n(from, count, to));
    for (std::int64_t i = 0; i + 4 < count; i += 4) std::memcpy(to + i, from + i, 4 * sizeof(float));
    std::memcpy(to + count - 4, from + count - 4, 4 * sizeof(float));
  }

  /// For pixels that differ only along the last axis.
  void copy_line(const float* input, std::int64_t line, std::int64_t first, std::int64_t count, float* rows,
                 std::int64_t row_stride) const {
    std::array<std::int64_t, 3> corner{};
    for (int axis = last_ - 1; axis >= 0; line /= layer_.output[axis-- + 1])
      corner[axis] = line % layer_.output[axis + 1] * layer_.conv.strides[axis];
    const std::int64_t channels = layer_.inputs();
    const std::int64_t step = layer_.conv.strides[last_];
    for (const std::array<std::int64_t, 3>& start : runs_) {
      std::int64_t offset = line * strides_[0];
      std::int64_t width = layer_.input[last_ + 1];
      for (int axis = 0; axis < last_; ++axis) {
        const std::int64_t at = corner[axis] + start[axis];
        if (at < 0 || at >= layer_.input[axis + 1]) width = 0;
        offset += at * strides_[axis + 1];
      }
      for (std::int64_t i = 0, x = first * step + start[last_]; i < count; ++i, x += step) {
        const std::int64_t begin = std::max<std::int64_t>(x, 0);
        const std::int64_t taps = std::min(x + taps_in_run_, width) - begin;
        float* run = rows + i * row_stride;
        if (taps < taps_in_run_) std::fill_n(run, taps_in_run_ * channels, 0.0F);
        if (taps > 0) copy(input + offset + begin * channels, taps * channels, run + (begin - x) * channels);
      }
      rows += taps_in_run_ * channels;
    }
  }

  ConvShape layer_;
  Dims strides_;
  int last_;
  std::int64_t taps_in_run_ = 1;
  /// Where each starts, from the window's corner in the padded image.
  std::vector<std::array<std::int64_t, 3>> runs_;
};

/// The weights of 0 between merged groups make NaN of another group's infinity or NaN. This computes such outputs of
/// one panel again, from their own group's part of the block's `windows`.
void separate_groups(const ConvShape& shape, void* const* buffers, const Partition::Block& block, std::int64_t panel,
                     const float* windows) {
  const std::int64_t column = panel * shape.panel;
  float* result = static_cast<float*>(buffers[0]) + block.first * shape.outputs() + column;
  if (!has_nan(result, shape.outputs(), block.rows, shape.columns(panel))) return;
  const std::int64_t lanes = tile_width().lanes;
  const std::int64_t taps = shape.window.product();
  const std::int64_t inputs = shape.inputs_in_group();
  const std::int64_t own_inputs = inputs / shape.merged_groups;
  for (std::int64_t j = 0; j < shape.columns(panel); ++j) {
    const std::int64_t first = shape.merged_group(column + j) * own_inputs;
    const float* weights =
        static_cast<const float*>(buffers[2]) + ((column + j) / lanes * taps * inputs + first) * lanes + j % lanes;
    for (std::int64_t row = 0; row < block.rows; ++row) {
      const std::int64_t at = row * shape.outputs() + j;
      if (!std::isnan(result[at])) continue;
      const float* window = windows + row * taps * shape.inputs() + shape.first_input(panel) + first;
      float sum = 0;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        for (std::int64_t i = 0; i < own_inputs; ++i)
          sum += window[tap * shape.inputs() + i] * weights[(tap * inputs + i) * lanes];
      }
      result[at] = sum;
    }
  }
}

double cycles_of(const ConvShape& shape, std::int64_t depth) {
  return static_cast<double>(std::max<std::int64_t>(shape.pixels(), 4) * depth * shape.panels() * shape.panel) / 24;
}

}  // namespace

Routine direct_routine(const ConvShape& shape) {
  const std::int64_t row_size = shape.window.product() * shape.inputs();
  const std::int64_t depth = row_size / shape.conv.groups;
  const std::int64_t outputs = shape.outputs();
  const bool copies = !shape.is_pointwise();
  // A block of rows takes about a quarter of a second-level cache, but enough of them to pay for reading the weights.
  const Partition partition(shape, shape.pixels(), std::clamp<std::int64_t>((1 << 16) / row_size, 66, 240),
                            cycles_of(shape, depth));
  // A group's inputs are side by side only within a tap.
  const std::int64_t step = shape.conv.groups > 1 ? shape.inputs_in_group() : (depth + depth / 384) / (depth / 384 + 1);

  const WindowCopier copy_windows(shape);
  const std::int64_t lanes = tile_width().lanes;
  const auto run_task = [=](int task, void* const* buffers, float* windows, Epilogue epilogue) {
    partition.for_each_block(task, [&](const Partition::Block& block) {
      const auto* input = static_cast<const float*>(buffers[1]);
      if (copies) copy_windows(input, block.first, block.rows, windows, row_size);
      const float* rows = copies ? windows : input + block.first * row_size;
      for (std::int64_t panel = block.first_panel; panel < block.end_panel; ++panel) {
        const std::int64_t column = panel * shape.panel;
        const float* strips = static_cast<const float*>(buffers[2]) + column * depth;
        for (std::int64_t k = 0; k < depth; k += step) {
          multiply_packed({.result = static_cast<float*>(buffers[0]) + block.first * outputs + column,
                           .result_stride = outputs,
                           .lhs = rows + k * shape.conv.groups + shape.first_input(panel),
                           .lhs_stride = row_size,
                           .panel = strips + k * lanes,
                           .panel_step = lanes,
                           .vector_gap = depth * lanes,
                           .rows = block.rows,
                           .depth = std::min(step, depth - k),
                           .columns = shape.columns(panel),
                           .next_panel = strips + (k + step < depth ? (k + step) * lanes : shape.panel * depth),
                           .adds = k > 0});
        }
        if (shape.merged_groups > 1) separate_groups(shape, buffers, block, panel, rows);
        epilogue({block.first, block.first + block.rows, column, column + shape.columns(panel)});
      }
    });
  };
  return partition.routine(shape, "direct", copies ? partition.rows_in_block() * row_size : 0, run_task);
}

Routine direct_filter_grad_routine(const ConvShape& shape) {
  const std::int64_t depth = shape.window.product() * shape.inputs();
  const std::int64_t outputs = shape.outputs();
  // The product reads down the windows, so they lie in different cache sets.
  const Matrices transposed{0, 1, odd_lines(depth)};
  const std::int64_t most_rows = block_depth(depth, transposed, sizeof(float));
  const std::int64_t panel_floats = panel_bytes(most_rows) / sizeof(float);
  const Partition partition(shape, shape.pixels(), most_rows, cycles_of(shape, depth));
  const WindowCopier copy_windows(shape);
  const auto add_block = [=](const Partition::Block& block, void* const* buffers, float* filter, float* scratch) {
    float* windows = scratch + panel_floats;
    copy_windows(static_cast<const float*>(buffers[1]), block.first, block.rows, windows, transposed.column_stride);
    const std::int64_t column = block.first_panel * shape.panel;
    multiply_part({.result = filter + column,
                   .result_stride = outputs,
                   .lhs = windows,
                   .rhs = static_cast<const float*>(buffers[2]) + block.first * outputs + column,
                   .lhs_layout = transposed,
                   .rhs_layout = {0, outputs, 1},
                   .rows = depth,
                   .depth = block.rows,
                   .columns = std::min(block.end_panel * shape.panel, outputs) - column,
                   .scratch = scratch,
                   .adds = !block.is_first});
  };
  return partition.summing_routine(shape, "direct", panel_floats + partition.rows_in_block() * transposed.column_stride,
                                   add_block);
}

}  // namespace plait::cpu
