#include "backends/cpu/kernels/partition.h"

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/memory/block.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

/// Whether so many bands of the rows, each in so many groups of panels, had better be fewer bands in more groups.
bool has_thin_bands(const ConvShape& shape, std::int64_t rows, std::int64_t bands, std::int64_t groups) {
  const std::int64_t each = rows / bands, outputs = shape.outputs() / groups;
  // Each band of a gradient sums into a filter of its own, and those should not outweigh the data.
  const std::int64_t filter = shape.window.product() * shape.inputs() * outputs;
  if (shape.is_filter_grad && (bands - 1) * filter > shape.input.product() + shape.output.product()) return true;
  if (shape.conv.groups > 1) return each < (shape.winograd ? 2 : 24);
  // Each group repeats Winograd's input transform, so it takes fewer rows to pay, and filters that are too large to
  // stay in each core's cache.
  if (shape.winograd && !shape.is_filter_grad) return each < 20 && shape.inputs() * outputs >= 48 * 48;
  return 2 * each < outputs;
}

/// How many ways the threads share the weights out: a divisor of their number, and at most `most`.
int panel_groups(const ConvShape& shape, std::int64_t rows, int threads, std::int64_t most) {
  int groups = 1;
  for (int more = 2; more <= std::min<std::int64_t>(threads, most); ++more) {
    if (threads % more == 0 && has_thin_bands(shape, rows, threads / groups, groups)) groups = more;
  }
  return groups;
}

}  // namespace

// Narrow panels are slower, and wide ones may be mostly padding.
std::int64_t choose_panel(ConvShape shape) {
  const int threads =
      panel_groups(shape, shape.winograd ? shape.tiles() : shape.pixels(), detail::pool_size(), shape.outputs());
  const auto cost = [&](std::int64_t vectors) {
    shape.panel = vectors * tile_width().lanes;
    return (shape.panels() + threads - 1) / threads * (8 * vectors + (vectors == 1 ? 5 : 1));
  };
  std::int64_t best = 1;
  for (std::int64_t vectors = 2; vectors <= tile_width().vectors; ++vectors) {
    const bool spans_groups =
        shape.conv.groups > 1 && shape.outputs() / shape.conv.groups % (vectors * tile_width().lanes) != 0;
    if (!spans_groups && cost(vectors) <= cost(best)) best = vectors;
  }
  return best * tile_width().lanes;
}

Partition::Partition(const ConvShape& shape, std::int64_t rows, std::int64_t most_rows, double cycles)
    : rows_(rows), panels_(shape.panels()) {
  const int threads =
      std::min(detail::pool_size(), detail::task_count(rows * panels_, cycles / static_cast<double>(rows * panels_)));
  panel_groups_ = panel_groups(shape, rows, threads, panels_);
  bands_ = static_cast<int>(std::min<std::int64_t>(threads / panel_groups_, rows));
  blocks_ = (rows + bands_ * most_rows - 1) / (bands_ * most_rows) * bands_;
}

Routine Partition::summing_routine(const ConvShape& shape, std::string_view method, std::int64_t scratch_floats,
                                   const AddBlock& add_block) const {
  const std::int64_t size = shape.window.product() * shape.inputs() * shape.outputs();
  const std::size_t stride = scratch_stride(scratch_floats);
  const std::size_t filter_bytes = round_to_line(size * sizeof(float));
  return {
      [=, *this, add = RowCombiner(ir::Op::add, f32)](void* const* buffers, std::byte* scratch) {
        const auto filter_of = [&](int band) {
          return static_cast<float*>(band == 0 ? buffers[0] : scratch + tasks() * stride + (band - 1) * filter_bytes);
        };
        detail::run_tasks(tasks(), [&](int task) {
          for_each_block(task, [&](const Block& block) {
            add_block(block, buffers, filter_of(task / panel_groups_),
                      reinterpret_cast<float*>(scratch + task * stride));
          });
        });
        detail::parallel_for(size, 0.3 * (bands_ - 1), [&](std::int64_t begin, std::int64_t end) {
          for (int band = 1; band < bands_; ++band)
            add(filter_of(0) + begin, filter_of(0) + begin, filter_of(band) + begin, end - begin);
        });
      },
      tasks() * stride + (bands_ - 1) * filter_bytes, note(shape, method)};
}

// It is the same for most layers, so that each task's scratch memory stays in one cache.
std::size_t Partition::scratch_stride(std::int64_t floats) const {
  const std::size_t unit = tasks() == 1 ? cache_line : 1 << 20;
  return (floats * sizeof(float) + unit - 1) / unit * unit;
}

std::string Partition::note(const ConvShape& shape, std::string_view method) const {
  return detail::text(method, ", ", shape.input, " to ", shape.output, " in ", tasks(), " tasks");
}

}  // namespace plait::cpu
