// The inner loops of a matrix product. Highway compiles this file once for each instruction set.

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/highway_targets.h"
#include "backends/cpu/kernels/matmul.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/matmul_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Tiles {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag tag{};
  static constexpr std::int64_t lanes = hn::MaxLanes(tag);
  /// Six rows of sums, a row of the right side and one factor fill 32 or 16 registers.
  static constexpr int most_vectors = HWY_ARCH_X86 && HWY_MAX_BYTES < 64 ? 2 : 4;
  static constexpr std::int64_t panel_columns = most_vectors * lanes;
  static constexpr std::int64_t line = 64 / sizeof(T);

  struct Tile {
    T* result;
    std::int64_t result_stride;
    const T* lhs;
    std::int64_t lhs_row, lhs_step;
    const T* panel;
    std::int64_t panel_step, vector_gap;
    std::int64_t depth, last_lanes;
    bool adds;
    /// Memory to fetch meanwhile: a place at each step unless `ahead_step` is 0, and one for each vector if they have
    /// an `ahead_gap`.
    const T* ahead;
    std::int64_t ahead_step, ahead_gap;
  };

  template <int Rows, int Vectors, int Streams>
  static void multiply_tile(const Tile& tile) {
    Vector sums[Rows][Vectors];
    HWY_UNROLL(6)
    for (auto& row : sums) {
      HWY_UNROLL(4)
      for (Vector& sum : row) sum = hn::Zero(tag);
    }
    const T* lhs = tile.lhs;
    const T* panel = tile.panel;
    const T* ahead = tile.ahead;
    for (std::int64_t k = tile.depth; k > 0;
         --k, lhs += tile.lhs_step, panel += tile.panel_step, ahead += tile.ahead_step) {
      HWY_UNROLL(4)
      for (int v = 0; v < Streams; ++v) __builtin_prefetch(ahead + v * tile.ahead_gap, 0, 2);
      Vector right[Vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) right[v] = hn::LoadU(tag, panel + v * tile.vector_gap);
      HWY_UNROLL(6)
      for (int r = 0; r < Rows; ++r) {
        const Vector left = hn::Set(tag, lhs[r * tile.lhs_row]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
    if (tile.last_lanes == lanes) {
      store_tile<true>(sums, tile);
    } else {
      store_tile<false>(sums, tile);
    }
  }

  template <bool Whole, int Rows, int Vectors>
  static HWY_INLINE void store_tile(Vector (&sums)[Rows][Vectors], const Tile& tile) {
    if (tile.adds) {
      HWY_UNROLL(6)
      for (int r = 0; r < Rows; ++r) {
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) {
          const T* earlier = tile.result + r * tile.result_stride + v * lanes;
          sums[r][v] = hn::Add(sums[r][v], Whole || v + 1 < Vectors ? hn::LoadU(tag, earlier)
                                                                    : hn::LoadN(tag, earlier, tile.last_lanes));
        }
      }
    }
    // Copies, since a store could change the tile as far as the compiler knows.
    T* place = tile.result;
    const std::int64_t stride = tile.result_stride;
    const std::int64_t last_lanes = tile.last_lanes;
    HWY_UNROLL(6)
    for (int r = 0; r < Rows; ++r, place += stride) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        Whole || v + 1 < Vectors ? hn::StoreU(sums[r][v], tag, place + v * lanes)
                                 : hn::StoreN(sums[r][v], tag, place + v * lanes, last_lanes);
      }
    }
  }

  template <int... Index>
  static constexpr auto tile_table(std::integer_sequence<int, Index...> /*indices*/) {
    return std::array{&multiply_tile < Index / 3 / most_vectors + 1, Index / 3 % most_vectors + 1,
                      Index % 3 < 2 ? Index % 3 : Index / 3 % most_vectors + 1 > ...};
  }

  static void run_tile(const Tile& tile, std::int64_t rows, std::int64_t vectors) {
    static constexpr auto tiles = tile_table(std::make_integer_sequence<int, 3 * tile_rows * most_vectors>());
    tiles[((rows - 1) * most_vectors + vectors - 1) * 3 + (tile.ahead_step == 0  ? 0
                                                           : tile.ahead_gap == 0 ? 1
                                                                                 : 2)](tile);
  }

  /// Copies [depth, columns] of the right side to rows of `width`, padded with zeros.
  static void pack_panel(T* panel, std::int64_t width, const T* rhs, const Matrices& layout, std::int64_t depth,
                         std::int64_t columns) {
    if (layout.column_stride == 1) {
      for (std::int64_t k = 0; k < depth; ++k, rhs += layout.row_stride, panel += width) {
        std::int64_t j = 0;
        for (; j + lanes <= columns; j += lanes) hn::StoreU(hn::LoadU(tag, rhs + j), tag, panel + j);
        if (j < columns) hn::StoreU(hn::LoadN(tag, rhs + j, columns - j), tag, panel + j);
      }
      return;
    }
    for (std::int64_t j = 0; j < columns; j += lanes) {
      for (std::int64_t k = 0; k < depth; k += lanes) {
        const T* corner = rhs + j * layout.column_stride + k;
        Vector square[lanes];
        if (j + lanes <= columns && k + lanes <= depth) {
          HWY_UNROLL(16)
          for (int i = 0; i < lanes; ++i) square[i] = hn::LoadU(tag, corner + i * layout.column_stride);
        } else {
          HWY_UNROLL(16)
          for (int i = 0; i < lanes; ++i) {
            square[i] = j + i < columns ? hn::LoadN(tag, corner + i * layout.column_stride, depth - k) : hn::Zero(tag);
          }
        }
        transpose_square(tag, square);
        // The panel has room for a whole number of squares.
        HWY_UNROLL(16)
        for (int i = 0; i < lanes; ++i) hn::StoreU(square[i], tag, panel + (k + i) * width + j);
      }
    }
  }

  /// Has the tile fetch the line at `offset` of each of `depth` runs of memory. Where those touch, it takes its share
  /// of them in order instead, which memory serves faster.
  static void fetch_ahead(Tile& tile, const T* runs, std::int64_t length, std::int64_t distance, std::int64_t offset) {
    tile.ahead = runs + offset * (length == distance ? tile.depth : 1);
    tile.ahead_step = length == distance ? line : distance;
  }

  /// For a part of at most `block_rows` by `block_depth`.
  static void multiply_block(const MatmulPart<T>& block, bool adds, bool has_deeper) {
    const Matrices& right = block.rhs_layout;
    Tile tile{.result_stride = block.result_stride,
              .lhs_row = block.lhs_layout.row_stride,
              .lhs_step = block.lhs_layout.column_stride,
              .vector_gap = lanes,
              .depth = block.depth,
              .adds = adds};
    // A transposed left side is read a line here and a line there, which the core would not foresee.
    std::int64_t lhs_fetched = has_deeper && tile.lhs_step != 1 ? 0 : block.rows;
    for (std::int64_t column = 0; column < block.columns; column += panel_columns) {
      const std::int64_t columns = std::min(panel_columns, block.columns - column);
      const std::int64_t vectors = (columns + lanes - 1) / lanes;
      const T* source = block.rhs + column * right.column_stride;
      tile.last_lanes = columns - (vectors - 1) * lanes;
      // Rows that are a multiple of 1 KiB apart fall into a few cache sets.
      const bool crowds_cache = right.row_stride * sizeof(T) % 1024 == 0;
      const bool in_place = right.column_stride == 1 && tile.last_lanes == lanes &&
                            (block.rows <= (crowds_cache ? 2 * tile_rows : 64) || right.row_stride == columns);
      tile.panel = in_place ? source : block.scratch;
      tile.panel_step = in_place ? right.row_stride : vectors * lanes;
      if (!in_place) pack_panel(block.scratch, tile.panel_step, source, right, block.depth, columns);

      // The first tiles fetch the next panel, and the others what comes next of the left side.
      const bool is_last = column + panel_columns >= block.columns;
      const T* next =
          is_last ? block.rhs + block.depth * right.row_stride : source + panel_columns * right.column_stride;
      const bool fetches = (!is_last || has_deeper) && (right.column_stride == 1 || right.column_stride == block.depth);
      for (std::int64_t row = 0, fetched = 0; row < block.rows; row += tile_rows, fetched += line) {
        if (fetches && fetched < panel_columns) {
          fetch_ahead(tile, next, columns, right.column_stride == 1 ? right.row_stride : columns, fetched);
        } else if (lhs_fetched < block.rows) {
          fetch_ahead(tile, block.lhs + block.depth * tile.lhs_step, block.rows, tile.lhs_step, lhs_fetched);
          lhs_fetched += line;
        } else if (column == 0 && tile.lhs_row == block.depth) {
          tile.ahead = block.lhs + (row + 2 * tile_rows) * tile.lhs_row, tile.ahead_step = tile_rows;
        } else {
          tile.ahead = tile.panel, tile.ahead_step = 0;
        }
        tile.result = block.result + row * block.result_stride + column;
        tile.lhs = block.lhs + row * tile.lhs_row;
        run_tile(tile, std::min(tile_rows, block.rows - row), vectors);
      }
    }
  }

  static void multiply(const MatmulPart<T>& part) {
    const auto evenly = [](std::int64_t extent, std::int64_t most, std::int64_t grain) {
      const std::int64_t blocks = (extent + most - 1) / most;
      return ((extent + blocks - 1) / blocks + grain - 1) / grain * grain;
    };
    const std::int64_t rows = evenly(part.rows, block_rows, tile_rows);
    const std::int64_t depth = evenly(part.depth, block_depth(part.rows, part.lhs_layout, sizeof(T)), 16);
    for (std::int64_t row = 0; row < part.rows; row += rows) {
      for (std::int64_t k = 0; k < part.depth; k += depth) {
        MatmulPart<T> block = part;
        block.result += row * part.result_stride;
        block.lhs += row * part.lhs_layout.row_stride + k * part.lhs_layout.column_stride;
        block.rhs += k * part.rhs_layout.row_stride;
        block.rows = std::min(rows, part.rows - row);
        block.depth = std::min(depth, part.depth - k);
        multiply_block(block, part.adds || k > 0, k + depth < part.depth);
      }
    }
  }
};

void multiply_panel(const PackedMatmul& p) {
  using Floats = Tiles<float>;
  const std::int64_t vectors = (p.columns + Floats::lanes - 1) / Floats::lanes;
  // Tiles of equal height, since a last one of a row or two would keep few sums in flight.
  const std::int64_t tiles = (p.rows + tile_rows - 1) / tile_rows;
  const std::int64_t height = p.rows / tiles;
  // The first tiles each fetch a vector of the next panel. If they are too few, each fetches a share of all.
  const bool shares = tiles < vectors;
  const std::int64_t pace = shares ? (p.panel_step + tiles - 1) / tiles : p.panel_step;
  Floats::Tile tile{.result_stride = p.result_stride,
                    .lhs_row = p.lhs_stride,
                    .lhs_step = p.lhs_step,
                    .panel = p.panel,
                    .panel_step = p.panel_step,
                    .vector_gap = p.vector_gap,
                    .depth = p.depth,
                    .last_lanes = p.columns - (vectors - 1) * Floats::lanes,
                    .adds = p.adds,
                    .ahead_gap = shares ? p.vector_gap : 0};
  const std::int64_t taller = p.rows % tiles;
  for (std::int64_t index = 0; index < p.count; ++index, tile.panel += p.panel_distance) {
    const float* next = index + 1 < p.count ? tile.panel + p.panel_distance : p.next_panel;
    for (std::int64_t i = 0, row = 0; i < tiles; row += height + (i++ < taller ? 1 : 0)) {
      tile.ahead_step = p.next_panel != nullptr && i < vectors ? pace : 0;
      if (tile.ahead_step != 0) tile.ahead = next + i * (shares ? p.depth * pace : p.vector_gap);
      tile.result = p.result + index * p.result_distance + row * p.result_stride;
      tile.lhs = p.lhs + index * p.lhs_distance + row * p.lhs_stride;
      Floats::run_tile(tile, height + (i < taller ? 1 : 0), vectors);
    }
  }
}

bool finds_nan(const float* first, std::int64_t row_stride, std::int64_t rows, std::int64_t columns) {
  using Floats = Tiles<float>;
  auto found = hn::MaskFalse(Floats::tag);
  for (std::int64_t column = 0; column < columns; column += Floats::lanes) {
    for (std::int64_t row = 0; row < rows; ++row)
      found = hn::Or(found, hn::IsNaN(hn::LoadN(Floats::tag, first + row * row_stride + column, columns - column)));
  }
  return !hn::AllFalse(Floats::tag, found);
}

TileWidth width_for_floats() { return {Tiles<float>::lanes, Tiles<float>::most_vectors}; }
void multiply_floats(const MatmulPart<float>& part) { Tiles<float>::multiply(part); }
void multiply_doubles(const MatmulPart<double>& part) { Tiles<double>::multiply(part); }

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {
namespace {

HWY_EXPORT(multiply_panel);
HWY_EXPORT(finds_nan);
HWY_EXPORT(width_for_floats);
HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);

}  // namespace

void multiply_packed(const PackedMatmul& matmul) { HWY_DYNAMIC_DISPATCH(multiply_panel)(matmul); }

bool has_nan(const float* first, std::int64_t row_stride, std::int64_t rows, std::int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(finds_nan)(first, row_stride, rows, columns);
}

TileWidth tile_width() { return HWY_DYNAMIC_DISPATCH(width_for_floats)(); }

void multiply_part(const MatmulPart<float>& part) { HWY_DYNAMIC_DISPATCH(multiply_floats)(part); }
void multiply_part(const MatmulPart<double>& part) { HWY_DYNAMIC_DISPATCH(multiply_doubles)(part); }

}  // namespace plait::cpu
#endif
