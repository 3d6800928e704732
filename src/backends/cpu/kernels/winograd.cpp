// Winograd's F(4x4, 3x3) takes 36 multiplications for 16 outputs, where a direct convolution takes 144. Each tile of
// 6 by 6 input pixels is transformed, each of its 36 points is one matrix product over all tiles and channels, and the
// products are transformed back.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>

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
void transform_block(const ConvShape& shape, void* const* buffers, std::int64_t first, std::span<TileRepair> tiles,
                     const PointRows& layout, float* points) {
  float* zeros = points + layout.size();
  std::fill_n(zeros, layout.width, 0.0F);
  for (std::int64_t i = 0; i < std::ssize(tiles); ++i)
    tiles[i] = inputs_to_points(shape, static_cast<const float*>(buffers[1]), first + i, zeros, layout.row(points, i));
}

/// Calls `transform(i)` on each tile of a block, and runs the epilogue on each band of them while that is in the
/// first-level cache.
void finish_tiles(const ConvShape& shape, const Partition::Block& block, std::int64_t panel, const auto& transform,
                  Epilogue epilogue) {
  const std::int64_t height = shape.output[1], width = shape.output[2];
  const std::int64_t across = (width + 3) / 4, down = (height + 3) / 4;
  const std::int64_t column = panel * shape.panel, end_column = column + shape.columns(panel);
  for (std::int64_t tile = block.first, count = 0; tile < block.first + block.rows; tile += count) {
    const auto [band, first] = std::div(tile, across);
    const auto [image, top] = std::div(band, down);
    count = std::min(across - first, block.first + block.rows - tile);
    for (std::int64_t i = 0; i < count; ++i) transform(tile - block.first + i);
    const std::int64_t lines = std::min<std::int64_t>(4, height - 4 * top);
    const std::int64_t pixel = (image * height + 4 * top) * width + 4 * first;
    const std::int64_t length = count == across ? lines * width : std::min(4 * count, width - 4 * first);
    for (std::int64_t y = 0; y < (count == across ? 1 : lines); ++y)
      epilogue({pixel + y * width, pixel + y * width + length, column, end_column});
  }
}

double cycles_of(const ConvShape& shape) {
  return static_cast<double>(36 * shape.tiles() * shape.inputs_in_group() * shape.outputs()) / 16;
}

}  // namespace

// In cycles on a core that does two vector FMAs in each, and gets about a third of a vector from its shared cache.
bool winograd_is_faster(ConvShape shape, bool is_prepared) {
  if (!shape.suits_winograd()) return false;
  // Large batches gain more than one image loses, unless the transformed filter alone fills a shared cache.
  if (is_prepared) shape.output[0] = shape.inputs_in_group() * shape.outputs() < 512 * 512 ? 4 : 1;
  const auto vectors = [](std::int64_t channels) {
    return std::ceil(static_cast<double>(channels) / static_cast<double>(tile_width().lanes));
  };
  const double weights = static_cast<double>(shape.inputs_in_group()) * vectors(shape.outputs());
  // Filters that outgrow the caches come from memory, at a third of that speed again.
  const double fetch = shape.inputs_in_group() * shape.outputs() > 192 * 192 ? 9 : 3;
  const auto tiles = static_cast<double>(shape.tiles());
  const double direct = 9 * weights * std::max(static_cast<double>(shape.pixels()) / 2, fetch);
  const double transforms = 110 * tiles * (vectors(shape.inputs()) + vectors(shape.outputs()));
  return 36 * weights * (std::max(tiles / 2, fetch) + (is_prepared ? 0 : 10)) + transforms < 0.9 * direct;
}

Routine winograd_routine(const ConvShape& shape) {
  // Each block reads all of the weights, and its own points should stay in the second-level cache.
  constexpr std::int64_t most_tiles = 36;
  const Partition partition(shape, shape.tiles(), most_tiles, cycles_of(shape));
  const PointRows in(partition.rows_in_block(), (shape.inputs() + line - 1) / line * line);
  const PointRows out(partition.rows_in_block(), shape.panel);
  const std::int64_t lanes = tile_width().lanes, point = shape.inputs_in_group() * lanes;
  const auto run_task = [=](int task, void* const* buffers, float* products, Epilogue epilogue) {
    std::array<TileRepair, most_tiles> repairs;
    float* inputs = products + out.size();
    if (partition.is_by_panels()) {
      // Other cores have just written most of the input. Asking for all of it at once overlaps the waits.
      const std::int64_t size = std::min<std::int64_t>(shape.input.product(), 8192);
      for (std::int64_t i = 0; i < size; i += line) __builtin_prefetch(static_cast<const float*>(buffers[1]) + i);
    }
    partition.for_each_block(task, [&](const Partition::Block& block) {
      transform_block(shape, buffers, block.first, std::span(repairs).first(block.rows), in, inputs);
      for (std::int64_t panel = block.first_panel; panel < block.end_panel; ++panel) {
        const std::int64_t panel_floats = 36 * shape.inputs_in_group() * shape.panel;
        const float* strips = static_cast<const float*>(buffers[2]) + panel * panel_floats;
        multiply_packed({.result = products,
                         .result_stride = shape.panel,
                         .lhs = inputs + shape.first_input(panel),
                         .lhs_stride = in.width,
                         .panel = strips,
                         .panel_step = lanes,
                         .vector_gap = 36 * point,
                         .rows = block.rows,
                         .depth = shape.inputs_in_group(),
                         .columns = (shape.columns(panel) + lanes - 1) / lanes * lanes,
                         .next_panel = strips + panel_floats,
                         .count = 36,
                         .lhs_distance = in.stride,
                         .panel_distance = point,
                         .result_distance = out.stride});
        const auto transform = [&](std::int64_t i) {
          outputs_from_points(shape, buffers, block.first + i, repairs[i], panel, out.row(products, i));
        };
        finish_tiles(shape, block, panel, transform, epilogue);
      }
    });
  };
  return partition.routine(shape, "Winograd", out.size() + in.size() + in.width, run_task);
}

Routine winograd_filter_routine(const ConvShape& shape) {
  return {[=](void* const* buffers, std::byte*) {
            detail::parallel_for(
                shape.panels() * shape.inputs(), 8.0 * shape.panel, [&](std::int64_t begin, std::int64_t end) {
                  for (std::int64_t i = begin; i < end; ++i) {
                    filter_to_points(shape, static_cast<const float*>(buffers[1]),
                                     {i % shape.inputs(), i / shape.inputs()}, static_cast<float*>(buffers[0]));
                  }
                });
          },
          0, "Winograd's filter"};
}

Routine winograd_filter_grad_routine(const ConvShape& shape) {
  // The tiles are the depth of these products, and each block adds to the whole filter.
  constexpr std::int64_t most_tiles = 64;
  constexpr std::int64_t inputs_at_once = 48;
  const Partition partition(shape, shape.tiles(), most_tiles, cycles_of(shape));
  const PointRows in(partition.rows_in_block(), odd_lines(shape.inputs()));
  const PointRows out(partition.rows_in_block(), shape.panel);
  const PointRows sums(inputs_at_once, shape.panel);
  const std::int64_t lanes = tile_width().lanes;
  const auto add_block = [=](const Partition::Block& block, void* const* buffers, float* filter, float* products) {
    float* outputs = products + sums.size();
    float* inputs = outputs + out.size();
    std::array<TileRepair, most_tiles> ignored;  // Each tap's sum takes in an outlier anyway.
    transform_block(shape, buffers, block.first, std::span(ignored).first(block.rows), in, inputs);
    for (std::int64_t panel = block.first_panel; panel < block.end_panel; ++panel) {
      for (std::int64_t i = 0; i < block.rows; ++i)
        output_grads_to_points(shape, static_cast<const float*>(buffers[2]), block.first + i, panel,
                               out.row(outputs, i));
      for (std::int64_t input = 0; input < shape.inputs(); input += inputs_at_once) {
        const std::int64_t rows = std::min(inputs_at_once, shape.inputs() - input);
        multiply_packed({.result = products,
                         .result_stride = shape.panel,
                         .lhs = inputs + input,
                         .lhs_stride = 1,
                         .panel = outputs,
                         .panel_step = shape.panel,
                         .vector_gap = lanes,
                         .rows = rows,
                         .depth = block.rows,
                         .columns = shape.columns(panel),
                         .count = 36,
                         .lhs_distance = in.stride,
                         .panel_distance = out.stride,
                         .result_distance = sums.stride,
                         .lhs_step = in.width});
        for (std::int64_t i = 0; i < rows; ++i) {
          if (!filter_grad_from_points(shape, filter, {input + i, panel}, !block.is_first, sums.row(products, i)))
            *static_cast<std::atomic<bool>*>(buffers[3]) = false;
        }
      }
    }
  };
  const Routine quick =
      partition.summing_routine(shape, "Winograd", sums.size() + out.size() + in.size() + in.width, add_block);
  // The transforms spread an infinity or NaN over all taps, and may overflow where the sums do not.
  ConvShape plain = shape;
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
