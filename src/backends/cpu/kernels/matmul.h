#pragma once

#include <cstdint>

#include "backends/cpu/kernels/routine.h"

namespace plait::cpu {

/// A stack of matrices in memory. One of the two matrix strides is 1.
struct Matrices {
  std::int64_t batch_stride, row_stride, column_stride;
};

/// The dense result [batch, rows, columns] of [batch, rows, depth] times [batch, depth, columns].
struct Matmul {
  std::int64_t batch, rows, depth, columns;
  Matrices lhs, rhs;
};

/// Plait's own kernel, for `f32` and `f64`. It needs no preparation and copies little, so it beats oneDNN where a
/// product is small, has a short side or is transposed, and keeps up with it elsewhere.
Routine tiled_matmul(const Matmul& product, DType dtype);

/// One thread's part of a product, in `product_tiles.cpp`.
template <class T>
struct MatmulPart {
  T* result;
  std::int64_t result_stride;
  const T* lhs;
  const T* rhs;
  Matrices lhs_layout, rhs_layout;
  std::int64_t rows, depth, columns;
  T* scratch;
  /// Whether the result already holds part of the sum.
  bool adds = false;
};
void multiply_part(const MatmulPart<float>& part);
void multiply_part(const MatmulPart<double>& part);

/// Rows times a panel of the right side that needs no copy. Step k of the panel's vector v is at
/// `panel + k * panel_step + v * vector_gap`.
struct PackedMatmul {
  float* result;
  std::int64_t result_stride;
  const float* lhs;
  std::int64_t lhs_stride;
  const float* panel;
  std::int64_t panel_step, vector_gap, rows, depth, columns;
  /// The panel that will be used after this call's last, to fetch meanwhile, or null if all are in a cache.
  const float* next_panel = nullptr;
  /// Whether the result already holds part of the sum.
  bool adds = false;
  /// So many matmuls in a row, whose parts are these distances apart.
  std::int64_t count = 1, lhs_distance = 0, panel_distance = 0, result_distance = 0;
  /// The distance between a row's factors.
  std::int64_t lhs_step = 1;
};
void multiply_packed(const PackedMatmul& matmul);

/// Whether any of `rows` by `columns` floats is NaN.
bool has_nan(const float* first, std::int64_t row_stride, std::int64_t rows, std::int64_t columns);

/// The floats in one vector, and the most vectors across a panel.
struct TileWidth {
  std::int64_t lanes, vectors;
};
TileWidth tile_width();

// A part is cut into blocks whose left side stays in the second-level cache. Each panel of the right side is packed
// and then met by all of the block's tiles, whose sums stay in registers.
inline constexpr std::int64_t block_rows = 528, tile_rows = 6, widest_tile_bytes = 256;

/// With few rows, packing is a large share of the work, and a panel that fits the first-level cache makes it cheaper.
/// A transposed left side shares the second-level cache with its next block.
constexpr std::int64_t block_depth(std::int64_t rows, const Matrices& lhs, std::size_t element_size) {
  return rows <= 64 || element_size == 8 || lhs.column_stride != 1 ? 128 : 256;
}
/// A part's scratch memory.
constexpr std::size_t panel_bytes(std::int64_t depth) { return (depth + 15) / 16 * 16 * widest_tile_bytes; }

}  // namespace plait::cpu
