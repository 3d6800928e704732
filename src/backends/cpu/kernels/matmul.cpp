// How threads share a matmul. Its tasks form a grid over the batch, the depth, the rows and the columns. Each prime
// factor of the number of threads in turn cuts the axis that leaves a task the least to read, so on 64 threads
// [256, 16384] times [16384, 1024] is 8 parts of the depth by 2 of the rows by 4 of the columns. Parts of the depth
// give partial results, which the threads then add up.

#include "backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/memory/block.h"
#include "base/thread_pool.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

/// How one axis is cut: into `parts`, each of whole grains.
struct Split {
  std::int64_t extent, grain;
  std::int64_t parts = 1;

  std::int64_t grains() const { return (extent + grain - 1) / grain; }
  std::int64_t length() const { return (extent + parts - 1) / parts; }
  std::int64_t bound(std::int64_t part) const { return std::min(grains() * part / parts * grain, extent); }
  void cut(std::int64_t ways) { parts = std::min(parts * ways, grains()); }
};

struct Grid {
  Split batch, depth, rows, columns;

  int tasks() const { return static_cast<int>(batch.parts * depth.parts * rows.parts * columns.parts); }

  Split& best_to_cut(int ways) {
    const auto has_room = [&](const Split& axis) { return axis.grains() >= axis.parts * ways; };
    if (batch.extent % (batch.parts * ways) == 0 || batch.extent >= 4 * batch.parts * ways) return batch;
    if (batch.extent == 1 && depth.length() >= 4 * ways * std::max(rows.length(), columns.length())) return depth;
    if (columns.length() > rows.length() && columns.length() >= ways * columns.grain) return columns;
    return has_room(rows) ? rows : has_room(columns) ? columns : has_room(batch) ? batch : rows;
  }
};

Grid choose_grid(const Matmul& p, std::size_t element_size) {
  const std::int64_t tile_columns =
      tile_width().lanes * tile_width().vectors * 4 / static_cast<std::int64_t>(element_size);
  Grid grid{{p.batch, 1}, {p.depth, 16}, {p.rows, tile_rows}, {p.columns, tile_columns}};
  // Thin matmuls wait for memory rather than arithmetic.
  const auto padded = [](std::int64_t size, std::int64_t least) { return static_cast<double>(std::max(size, least)); };
  const int tasks =
      detail::task_count(p.batch * p.depth * p.rows,
                         padded(p.rows, 4) / padded(p.rows, 1) * padded(p.columns, 16) * padded(element_size, 4) / 96);
  const int threads = std::min(tasks, detail::pool_size());
  Split* last = &grid.rows;
  // The largest factors come first, while the axes are long.
  for (int left = threads; left > 1;) {
    int factor = left;
    for (int small = 2; small * small <= factor;) factor % small == 0 ? factor /= small : ++small;
    (last = &grid.best_to_cut(factor))->cut(factor);
    left /= factor;
  }
  // Further tasks can be stolen, but are not worth packing the same panels again or more partial results.
  const int each = tasks / threads;
  if (last != &grid.depth && (last != &grid.rows || last->length() >= block_rows * each)) last->cut(each);
  return grid;
}

/// The first part of the depth goes to the result, and the others to `partials`.
template <class T>
void run_task(const Matmul& p, const Grid& grid, std::int64_t task, void* const* buffers, T* partials, T* scratch,
              Epilogue epilogue) {
  const auto next_range = [&](const Split& axis) {
    const std::int64_t part = std::exchange(task, task / axis.parts) % axis.parts;
    return std::pair(axis.bound(part), axis.bound(part + 1));
  };
  const auto [column, end_column] = next_range(grid.columns);
  const auto [first_row, end_row] = next_range(grid.rows);
  const auto [first_matrix, end_matrix] = next_range(grid.batch);
  T* sums = task == 0 ? static_cast<T*>(buffers[0]) : partials + (task - 1) * p.rows * p.columns;
  const auto [k, end_k] = next_range(grid.depth);

  const std::int64_t blocks = (end_row - first_row + block_rows - 1) / block_rows;
  const std::int64_t height = ((end_row - first_row + blocks - 1) / blocks + tile_rows - 1) / tile_rows * tile_rows;
  for (std::int64_t matrix = first_matrix; matrix < end_matrix; ++matrix) {
    const auto at = [&](const void* first, const Matrices& layout, std::int64_t i, std::int64_t j) {
      return static_cast<const T*>(first) + matrix * layout.batch_stride + i * layout.row_stride +
             j * layout.column_stride;
    };
    for (std::int64_t row = first_row; row < end_row; row += height) {
      const std::int64_t line = matrix * p.rows + row, rows = std::min(height, end_row - row);
      multiply_part(MatmulPart<T>{sums + line * p.columns + column, p.columns, at(buffers[1], p.lhs, row, k),
                                  at(buffers[2], p.rhs, k, column), p.lhs, p.rhs, rows, end_k - k, end_column - column,
                                  scratch});
      if (grid.depth.parts == 1) epilogue({line, line + rows, column, end_column});
    }
  }
}

template <class T>
Routine make(const Matmul& p) {
  const Grid grid = choose_grid(p, sizeof(T));
  const std::int64_t size = p.rows * p.columns, partial_count = grid.depth.parts - 1;
  const std::size_t each = panel_bytes(std::min(p.depth, block_depth(p.rows, p.lhs, sizeof(T))));
  const auto add = partial_count > 0 ? std::optional(RowCombiner(ir::Op::add, dtype_of<T>)) : std::nullopt;
  const auto run = [=](void* const* buffers, std::byte* scratch, Epilogue epilogue) {
    T* partials = reinterpret_cast<T*>(scratch + grid.tasks() * each);
    detail::run_tasks(grid.tasks(), [&](int task) {
      run_task(p, grid, task, buffers, partials, reinterpret_cast<T*>(scratch + task * each), epilogue);
    });
    if (!add) return;
    const double cycles = 0.3 * static_cast<double>(partial_count * p.columns);
    detail::parallel_for(p.rows, cycles, [&](std::int64_t begin, std::int64_t end) {
      T* sums = static_cast<T*>(buffers[0]) + begin * p.columns;
      for (std::int64_t i = 0; i < partial_count; ++i)
        (*add)(sums, sums, partials + i * size + begin * p.columns, (end - begin) * p.columns);
      epilogue({begin, end, 0, p.columns});
    });
  };
  return Routine::in_blocks(p.columns, grid.columns.parts > 1 ? grid.columns.grain : 64, run,
                            grid.tasks() * each + partial_count * size * sizeof(T),
                            detail::text("tiles, in ", grid.tasks(), grid.tasks() == 1 ? " task" : " tasks"));
}

}  // namespace

Routine tiled_matmul(const Matmul& product, DType dtype) {
  return dtype == f32 ? make<float>(product) : make<double>(product);
}

}  // namespace plait::cpu
