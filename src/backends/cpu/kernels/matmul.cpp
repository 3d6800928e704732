// How threads share a product.

#include "backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/memory/block.h"
#include "base/thread_pool.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

enum class Axis : std::uint8_t { batch, rows, depth, columns };

struct Sharing {
  Axis axis;
  std::int64_t extent, grain;
  int tasks = 1;

  std::int64_t blocks() const { return (extent + grain - 1) / grain; }
  std::int64_t bound(int task) const { return std::min(blocks() * task / tasks * grain, extent); }
};

/// Cuts the axis that leaves each thread the least to read.
Sharing share(const Matmul& p, std::size_t element_size) {
  const std::int64_t tile_columns =
      tile_width().lanes * tile_width().vectors * 4 / static_cast<std::int64_t>(element_size);
  Sharing sharing{Axis::rows, p.rows, tile_rows};
  if (p.batch >= 2 * detail::pool_size() || p.batch % detail::pool_size() == 0) {
    sharing = {Axis::batch, p.batch, 1};
  } else if (p.batch == 1 && p.depth >= 8 * std::max(p.rows, p.columns)) {
    sharing = {Axis::depth, p.depth, 16};
  } else if (p.columns > p.rows && p.columns >= 2 * tile_columns) {
    sharing = {Axis::columns, p.columns, tile_columns};
  }
  // Thin products wait for memory rather than arithmetic.
  const auto padded = [](std::int64_t size, std::int64_t least) { return static_cast<double>(std::max(size, least)); };
  const double cycles =
      padded(p.batch * p.depth, 1) * padded(p.rows, 4) * padded(p.columns, 16) * padded(element_size, 4) / 96;
  sharing.tasks = detail::task_count(sharing.blocks(), cycles / static_cast<double>(sharing.blocks()));
  // More tasks than threads would pack the same panels again, or add more partial results.
  if (sharing.axis == Axis::depth || (sharing.axis == Axis::rows && p.rows < block_rows * sharing.tasks)) {
    sharing.tasks = std::min(sharing.tasks, detail::pool_size());
  }
  return sharing;
}

template <class T>
void run_task(const Matmul& p, const Sharing& sharing, int task, T* result, void* const* buffers, T* scratch,
              Epilogue epilogue) {
  const std::int64_t begin = sharing.bound(task);
  const std::int64_t length = sharing.bound(task + 1) - begin;
  MatmulPart<T> part{result,
                     p.columns,
                     static_cast<const T*>(buffers[1]),
                     static_cast<const T*>(buffers[2]),
                     p.lhs,
                     p.rhs,
                     p.rows,
                     p.depth,
                     p.columns,
                     scratch};
  const auto move_on = [&](std::int64_t steps, std::int64_t in_result, std::int64_t in_lhs, std::int64_t in_rhs) {
    part.result += steps * in_result;
    part.lhs += steps * in_lhs;
    part.rhs += steps * in_rhs;
  };
  const auto next_matrices = [&](std::int64_t steps) {
    move_on(steps, p.rows * p.columns, p.lhs.batch_stride, p.rhs.batch_stride);
  };
  std::int64_t matrices = p.batch;
  switch (sharing.axis) {
    case Axis::batch: next_matrices(begin), matrices = length; break;
    case Axis::rows: move_on(begin, p.columns, p.lhs.row_stride, 0), part.rows = length; break;
    case Axis::depth: move_on(begin, 0, p.lhs.column_stride, p.rhs.row_stride), part.depth = length; break;
    case Axis::columns: move_on(begin, 1, 0, p.rhs.column_stride), part.columns = length; break;
  }
  const auto multiply = [&] {
    if (sharing.axis == Axis::depth && sharing.tasks > 1) return multiply_part(part);
    const std::int64_t blocks = (part.rows + block_rows - 1) / block_rows;
    const std::int64_t height = ((part.rows + blocks - 1) / blocks + tile_rows - 1) / tile_rows * tile_rows;
    for (std::int64_t row = 0; row < part.rows; row += height) {
      MatmulPart<T> block = part;
      block.result += row * p.columns;
      block.lhs += row * p.lhs.row_stride;
      block.rows = std::min(height, part.rows - row);
      multiply_part(block);
      const auto [first_row, first_column] = std::div(block.result - result, p.columns);
      epilogue({first_row, first_row + block.rows, first_column, first_column + block.columns});
    }
  };
  for (multiply(); --matrices > 0; multiply()) next_matrices(1);
}

template <class T>
Routine make(const Matmul& product) {
  const Sharing sharing = share(product, sizeof(T));
  const std::int64_t size = product.rows * product.columns;
  const int partials = sharing.axis == Axis::depth ? sharing.tasks - 1 : 0;
  const std::size_t each = panel_bytes(std::min(product.depth, block_depth(product.rows, product.lhs, sizeof(T))));
  const auto add = partials > 0 ? std::optional(RowCombiner(ir::Op::add, dtype_of<T>)) : std::nullopt;
  const auto run = [=](void* const* buffers, std::byte* scratch, Epilogue epilogue) {
    T* result = static_cast<T*>(buffers[0]);
    T* partial = reinterpret_cast<T*>(scratch + sharing.tasks * each);
    detail::run_tasks(sharing.tasks, [&](int task) {
      run_task(product, sharing, task, partials > 0 && task > 0 ? partial + (task - 1) * size : result, buffers,
               reinterpret_cast<T*>(scratch + task * each), epilogue);
    });
    if (!add) return;
    for (int i = 0; i < partials; ++i) (*add)(result, result, partial + i * size, size);
    epilogue({0, product.rows, 0, product.columns});
  };
  return Routine::in_blocks(product.columns, sharing.axis == Axis::columns ? sharing.grain : 64, run,
                            sharing.tasks * each + partials * size * sizeof(T),
                            detail::text("tiles, in ", sharing.tasks, sharing.tasks == 1 ? " task" : " tasks"));
}

}  // namespace

Routine tiled_matmul(const Matmul& product, DType dtype) {
  return dtype == f32 ? make<float>(product) : make<double>(product);
}

}  // namespace plait::cpu
