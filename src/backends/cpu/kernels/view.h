#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/thread_pool.h"
#include "ir/operation.h"

// Strided access to dense arrays.
namespace plait::cpu {

/// Element (i, j, ...) is element `offset + i * strides[0] + j * strides[1] + ...` of an array.
struct View {
  std::int64_t offset = 0;
  Dims strides;
};

/// An array of shape `from` as it is seen when broadcast to `to`.
View broadcast_view(const Shape& from, const Shape& to);
/// The operand of a primitive of `Family::view`, as its result sees it.
View view_of(const ir::Operation& operation, const Shape& operand);
/// The same for an operand that is itself a view. A reshape may not be one.
std::optional<View> view_of(const ir::Operation& operation, const Shape& operand, const View& from);

/// Drops axes of size 1, and merges neighbours that all of `views` walk as one.
void coalesce(Shape& shape, std::span<View> views);

/// Views of one shape, walked as planes of rows of columns.
class Planes {
 public:
  /// Coalesces the views, and gives them at least two axes.
  Planes(Shape shape, std::span<View> views);

  /// The same, with a new last axis of size 1.
  static Planes of_one_column(const Shape& shape, std::span<View> views);

  std::int64_t rows() const { return shape_[shape_.size() - 2]; }
  std::int64_t columns() const { return shape_.back(); }
  static std::int64_t row_stride(const View& view) { return view.strides[view.strides.size() - 2]; }

  /// Some rows and columns of one plane. `first_column` is a multiple of `column_grain`.
  struct Tile {
    std::int64_t plane, first_row, rows, first_column, end_column;
  };
  static constexpr std::int64_t column_grain = 256;

  /// Where column 0 of the tile's first row is in `view`.
  std::int64_t start(const View& view, const Tile& tile) const;

  /// Covers everything with tiles, in parallel if that pays.
  void for_each_tile(double cycles_per_element, detail::FunctionRef<void(const Tile&)> visit) const;

 private:
  Shape shape_;
};

/// Copies the elements of `shape` from one view to another.
void copy_view(const Shape& shape, std::size_t element_size, void* to, View to_view, const void* from, View from_view);

/// `memcpy`, in parallel if that pays. Copying memory onto itself does nothing.
void copy_bytes(void* to, const void* from, std::size_t bytes);

}  // namespace plait::cpu
