// Winograd's F(4x4, 3x3) takes 36 multiplications for 16 outputs, where a direct convolution takes 144. Each tile of
// 6 by 6 input pixels is transformed, each of its 36 points is one matrix product over all tiles and channels, and the
// products are transformed back.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "backends/cpu/kernels/partition.h"
#include "backends/cpu/kernels/winograd_transforms.h"
#include "backends/cpu/memory/block.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t line = cache_line / sizeof(float);

/// [36, rows, width] in a task's scratch memory.
struct PointRows {
  PointRows(std::int64_t rows, std::int64_t row_width) : width(row_width), stride(odd_lines(rows * width)) {}

  std::int64_t size() const { return 36 * stride; }
  Points row(float* start, std::int64_t index) const { return {start + index * width, stride}; }

  std::int64_t width, stride;
};

/// Transforms a block of tiles. A pixel of padding follows their points.
void transform_block(const Layer& layer, void* const* buffers, std::int64_t first, std::int64_t tiles,
                     const PointRows& layout, float* points) {
  float* zeros = points + layout.size();
  std::fill_n(zeros, layout.width, 0.0F);
  for (std::int64_t i = 0; i < tiles; ++i)
    inputs_to_points(layer, static_cast<const float*>(buffers[1]), first + i, zeros, layout.row(points, i));
}

double cycles_of(const Layer& layer) {
  return static_cast<double>(36 * layer.tiles() * layer.inputs_in_group() * layer.outputs()) / 16;
}

}  // namespace

// In cycles on a core that does two vector FMAs in each, and gets about a third of a vector from its shared cache.
bool winograd_is_faster(const Layer& layer, bool is_prepared) {
  if (!layer.suits_winograd()) return false;
  const auto vectors = [](std::int64_t channels) {
    return std::ceil(static_cast<double>(channels) / static_cast<double>(tile_width().lanes));
  };
  const double weights = static_cast<double>(layer.inputs_in_group()) * vectors(layer.outputs());
  // Filters that outgrow the caches come from memory, at a third of that speed again.
  const double fetch = layer.inputs_in_group() * layer.outputs() > 192 * 192 ? 9 : 3;
  const auto tiles = static_cast<double>(layer.tiles());
  const double direct = 9 * weights * std::max(static_cast<double>(layer.pixels()) / 2, fetch);
  const double transforms = 110 * tiles * (vectors(layer.inputs()) + vectors(layer.outputs()));
  return 36 * weights * (std::max(tiles / 2, fetch) + (is_prepared ? 0 : 10)) + transforms < 0.9 * direct;
}

Routine winograd_routine(const Layer& layer) {
  // Each block reads all of the weights, and its own points should stay in the second-level cache.
  constexpr std::int64_t most_tiles = 36;
  const Partition partition(layer, layer.tiles(), most_tiles, cycles_of(layer));
  const PointRows in(partition.rows_in_block(), (layer.inputs() + line - 1) / line * line);
  const PointRows out(partition.rows_in_block(), layer.panel);
  const auto run_task = [=](int task, void* const* buffers, float* products) {
    float* inputs = products + out.size();
    if (partition.is_by_panels()) {
      // Other cores have just written most of the input. Asking for all of it at once overlaps the waits.
      const std::int64_t size = std::min<std::int64_t>(layer.input.product(), 8192);
      for (std::int64_t i = 0; i < size; i += line) __builtin_prefetch(static_cast<const float*>(buffers[1]) + i);
    }
    partition.for_each_block(task, [&](const Partition::Block& block) {
      transform_block(layer, buffers, block.first, block.rows, in, inputs);
      for (std::int64_t panel = block.first_panel; panel < block.end_panel; ++panel) {
        multiply_packed(
            {.result = products,
             .result_stride = layer.panel,
             .lhs = inputs + layer.first_input(panel),
             .lhs_stride = in.width,
             .panel = static_cast<const float*>(buffers[2]) + panel * 36 * layer.inputs_in_group() * layer.panel,
             .panel_width = layer.panel,
             .rows = block.rows,
             .depth = layer.inputs_in_group(),
             .columns = layer.panel,
             .count = 36,
             .lhs_distance = in.stride,
             .result_distance = out.stride});
        for (std::int64_t i = 0; i < block.rows; ++i)
          outputs_from_points(layer, buffers, block.first + i, panel, out.row(products, i));
      }
    });
  };
  return partition.routine(layer, "Winograd", out.size() + in.size() + in.width, run_task);
}

Routine winograd_filter_routine(const Layer& layer) {
  return {[=](void* const* buffers, std::byte*) {
            const std::int64_t point = layer.inputs() * layer.panel;
            detail::parallel_for(
                layer.panels() * layer.inputs(), 8.0 * layer.panel, [&](std::int64_t begin, std::int64_t end) {
                  for (std::int64_t i = begin; i < end; ++i) {
                    const FilterRow row{i % layer.inputs(), i / layer.inputs()};
                    float* first = static_cast<float*>(buffers[0]) + row.panel * 36 * point + row.input * layer.panel;
                    filter_to_points(layer, static_cast<const float*>(buffers[1]), row, {first, point});
                  }
                });
          },
          0, "Winograd's filter"};
}

Routine winograd_filter_grad_routine(const Layer& layer) {
  // The tiles are the depth of these products, and each block adds to the whole filter.
  constexpr std::int64_t most_tiles = 64;
  constexpr std::int64_t inputs_at_once = 48;
  const Partition partition(layer, layer.tiles(), most_tiles, cycles_of(layer));
  const PointRows in(partition.rows_in_block(), odd_lines(layer.inputs()));
  const PointRows out(partition.rows_in_block(), layer.panel);
  const PointRows sums(inputs_at_once, layer.panel);
  const auto add_block = [=](const Partition::Block& block, void* const* buffers, float* filter, float* products) {
    float* outputs = products + sums.size();
    float* inputs = outputs + out.size();
    transform_block(layer, buffers, block.first, block.rows, in, inputs);
    for (std::int64_t panel = block.first_panel; panel < block.end_panel; ++panel) {
      for (std::int64_t i = 0; i < block.rows; ++i)
        output_grads_to_points(layer, static_cast<const float*>(buffers[2]), block.first + i, panel,
                               out.row(outputs, i));
      for (std::int64_t input = 0; input < layer.inputs(); input += inputs_at_once) {
        const std::int64_t rows = std::min(inputs_at_once, layer.inputs() - input);
        multiply_packed({.result = products,
                         .result_stride = layer.panel,
                         .lhs = inputs + input,
                         .lhs_stride = 1,
                         .panel = outputs,
                         .panel_width = layer.panel,
                         .rows = rows,
                         .depth = block.rows,
                         .columns = layer.columns(panel),
                         .count = 36,
                         .lhs_distance = in.stride,
                         .result_distance = sums.stride,
                         .lhs_step = in.width,
                         .panel_gap = out.stride - block.rows * layer.panel});
        for (std::int64_t i = 0; i < rows; ++i) {
          if (!filter_grad_from_points(layer, filter, {input + i, panel}, !block.is_first, sums.row(products, i)))
            *static_cast<std::atomic<bool>*>(buffers[3]) = false;
        }
      }
    }
  };
  const Routine quick =
      partition.summing_routine(layer, "Winograd", sums.size() + out.size() + in.size() + in.width, add_block);
  // The transforms spread an infinity or NaN over all taps, and may overflow where the sums do not.
  Layer plain = layer;
  plain.winograd = false;
  plain.panel = choose_panel(plain);
  const Routine direct = direct_filter_grad_routine(plain);
  return {[=](void* const* buffers, std::byte* scratch) {
            std::atomic<bool> is_finite = true;
            quick.run(std::array<void*, 4>{buffers[0], buffers[1], buffers[2], &is_finite}.data(), scratch);
            if (!is_finite) direct.run(buffers, scratch);
          },
          std::max(quick.scratch_bytes, direct.scratch_bytes), quick.note};
}

}  // namespace plait::cpu
