#include "backends/cpu/kernels/view.h"

#include <array>
#include <cstring>

#include "backends/cpu/kernels/transpose.h"

namespace plait::cpu {
namespace {

using ir::Attr;

struct Strides {
  std::int64_t row, column;
};

/// The step is a constant for the common ones, so that the compiler can use vectors.
template <class T>
void copy_row(T* __restrict to, const T* __restrict from, auto step, std::int64_t count) {
  if constexpr (sizeof(T) == 4) {
    if (step == -1) return reverse_words(to, from, count);
  }
  for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * step];
}

template <std::int64_t Step>
constexpr std::integral_constant<std::int64_t, Step> fixed;

template <class T>
void copy_elements(T* to, Strides to_step, const T* from, Strides from_step, std::int64_t rows, std::int64_t columns) {
  // A row as short as a pixel is a move or two, if its length is a constant.
  const auto copy_pixels = [=](auto length) {
    for (std::int64_t row = 0; row < rows; ++row)
      std::memcpy(to + row * to_step.row, from + row * from_step.row, length * sizeof(T));
  };
  if (to_step.column == 1 && from_step.column == 1) {
    if (columns == 2) return copy_pixels(fixed<2>);
    if (columns == 3) return copy_pixels(fixed<3>);
    if (columns == 4) return copy_pixels(fixed<4>);
  }
  for (std::int64_t row = 0; row < rows; ++row, to += to_step.row, from += from_step.row) {
    if (to_step.column != 1 || columns <= 8) {
      for (std::int64_t i = 0; i < columns; ++i) to[i * to_step.column] = from[i * from_step.column];
      continue;
    }
    switch (from_step.column) {
      case -1: copy_row(to, from, fixed<-1>, columns); break;
      case 0: copy_row(to, from, fixed<0>, columns); break;
      case 1: copy_row(to, from, fixed<1>, columns); break;
      case 2: copy_row(to, from, fixed<2>, columns); break;
      default: copy_row(to, from, from_step.column, columns);
    }
  }
}

/// For a source that is contiguous down its columns: squares of one cache line a side use all that they fetch.
template <class T>
void copy_transposed(T* to, Strides to_step, const T* from, Strides from_step, std::int64_t rows,
                     std::int64_t columns) {
  if constexpr (sizeof(T) == 4) return transpose_words(to, to_step.row, from, from_step.column, rows, columns);
  constexpr std::int64_t side = 16;
  for (std::int64_t row = 0; row < rows; row += side) {
    for (std::int64_t column = 0; column < columns; column += side) {
      T* corner = to + row * to_step.row + column;
      const T* source = from + row + column * from_step.column;
      copy_elements(corner, to_step, source, from_step, std::min(side, rows - row), std::min(side, columns - column));
    }
  }
}

template <class T>
void copy_as(Shape shape, void* to, const void* from, std::array<View, 2> views) {
  coalesce(shape, views);
  // Where the source is contiguous along another axis than the last, that axis becomes the rows.
  const int last = shape.size() - 1;
  const std::int64_t along = std::ranges::find(views[1].strides, 1) - views[1].strides.begin();
  const bool transposes = along < last && views[0].strides[last] == 1 && views[1].strides[last] > 1;
  if (transposes) {
    for (Dims* dims : {&shape, &views[0].strides, &views[1].strides}) std::swap((*dims)[along], (*dims)[last - 1]);
  }
  const Planes planes(shape, views);
  const Strides to_step = {Planes::row_stride(views[0]), views[0].strides.back()};
  const Strides from_step = {Planes::row_stride(views[1]), views[1].strides.back()};
  const bool in_runs = to_step.column == 1 && (from_step.column == 0 || from_step.column == 1);
  planes.for_each_tile(in_runs ? 0.05 * sizeof(T) : 1, [&](const Planes::Tile& tile) {
    (transposes && from_step.row == 1
         ? copy_transposed<T>
         : copy_elements<T>)(static_cast<T*>(to) + planes.start(views[0], tile) + tile.first_column * to_step.column,
                             to_step,
                             static_cast<const T*>(from) + planes.start(views[1], tile) +
                                 tile.first_column * from_step.column,
                             from_step, tile.rows, tile.end_column - tile.first_column);
  });
}

View stretched(View view, const Shape& from, const Shape& to) {
  view.strides = Dims::filled(to.size() - from.size(), 0) + view.strides;
  for (int i = 1; i <= from.size(); ++i) {
    if (from[from.size() - i] == 1) view.strides[to.size() - i] = 0;
  }
  return view;
}

/// Each new axis must lie within one that the view walks evenly.
std::optional<View> reshaped(View view, Shape from, const Shape& to) {
  coalesce(from, {&view, 1});
  Dims strides = Dims::filled(to.size(), 1);
  for (int axis = to.size() - 1, source = from.size() - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    if (source < 0 || from[source] % to[axis] != 0) return std::nullopt;
    strides[axis] = view.strides[source];
    view.strides[source] *= to[axis];
    from[source] /= to[axis];
    if (from[source] == 1) --source;
  }
  return View{view.offset, strides};
}

}  // namespace

View broadcast_view(const Shape& from, const Shape& to) { return stretched({0, row_major_strides(from)}, from, to); }

View view_of(const ir::Operation& operation, const Shape& operand) {
  if (operation.op == ir::Op::reshape) return {0, row_major_strides(operation.dims(Attr::shape))};
  return view_of(operation, operand, {0, row_major_strides(operand)}).value_or(View());
}

std::optional<View> view_of(const ir::Operation& operation, const Shape& operand, const View& from) {
  View view = from;
  switch (operation.op) {
    case ir::Op::broadcast: return stretched(view, operand, operation.dims(Attr::shape));
    case ir::Op::transpose: return View{view.offset, view.strides.at(operation.dims(Attr::axes))};
    case ir::Op::slice:
      for (int axis = 0; axis < operand.size(); ++axis) {
        view.offset += operation.dims(Attr::starts)[axis] * view.strides[axis];
        view.strides[axis] *= std::min(operation.dims(Attr::strides)[axis], operand[axis]);
      }
      return view;
    case ir::Op::reverse:
      for (const std::int64_t axis : operation.dims(Attr::axes)) {
        view.offset += (operand[axis] - 1) * view.strides[axis];
        view.strides[axis] = -view.strides[axis];
      }
      return view;
    case ir::Op::reshape: return reshaped(view, operand, operation.dims(Attr::shape));
    default: return std::nullopt;
  }
}

void coalesce(Shape& shape, std::span<View> views) {
  int kept = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const View& view) { return view.strides[kept - 1] == view.strides[axis] * shape[axis]; };
    if (kept > 0 && std::ranges::all_of(views, continues)) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (View& view : views) view.strides[kept - 1] = view.strides[axis];
  }
  shape.truncate(kept);
  for (View& view : views) view.strides.truncate(kept);
}

Planes::Planes(Shape shape, std::span<View> views) : shape_(shape) {
  coalesce(shape_, views);
  while (shape_.size() < 2) {
    shape_ = Shape{1} + shape_;
    for (View& view : views) view.strides = Dims{1} + view.strides;
  }
}

Planes Planes::of_one_column(const Shape& shape, std::span<View> views) {
  Planes planes(shape, views);
  planes.shape_.push_back(1);
  for (View& view : views) view.strides.push_back(1);
  return planes;
}

std::int64_t Planes::start(const View& view, const Tile& tile) const {
  std::int64_t offset = view.offset + tile.first_row * row_stride(view);
  std::int64_t plane = tile.plane;
  for (int axis = shape_.size() - 3; axis >= 0; --axis) {
    offset += plane % shape_[axis] * view.strides[axis];
    plane /= shape_[axis];
  }
  return offset;
}

void Planes::for_each_tile(double cycles_per_element, detail::FunctionRef<void(const Tile&)> visit) const {
  if (shape_.product() == 0) return;
  const std::int64_t all_rows = shape_.product() / columns();
  const auto cover = [&](std::int64_t row, std::int64_t end_row, std::int64_t column, std::int64_t end_column) {
    while (row < end_row) {
      const Tile tile{row / rows(), row % rows(), std::min(end_row - row, rows() - row % rows()), column, end_column};
      visit(tile);
      row += tile.rows;
    }
  };
  const std::int64_t column_blocks = (columns() + column_grain - 1) / column_grain;
  if (all_rows >= std::min<std::int64_t>(column_blocks, 8 * detail::pool_size())) {
    detail::parallel_for(all_rows, 4 + cycles_per_element * static_cast<double>(columns()),
                         [&](std::int64_t begin, std::int64_t end) { cover(begin, end, 0, columns()); });
  } else {
    detail::parallel_for(column_blocks, cycles_per_element * static_cast<double>(all_rows * column_grain),
                         [&](std::int64_t begin, std::int64_t end) {
                           cover(0, all_rows, begin * column_grain, std::min(end * column_grain, columns()));
                         });
  }
}

void copy_view(const Shape& shape, std::size_t element_size, void* to, View to_view, const void* from, View from_view) {
  const std::array views = {to_view, from_view};
  switch (element_size) {
    case 1: return copy_as<std::uint8_t>(shape, to, from, views);
    case 2: return copy_as<std::uint16_t>(shape, to, from, views);
    case 4: return copy_as<std::uint32_t>(shape, to, from, views);
    default: return copy_as<std::uint64_t>(shape, to, from, views);
  }
}

void copy_bytes(void* to, const void* from, std::size_t bytes) {
  if (to == from || bytes == 0) return;
  detail::parallel_for(static_cast<std::int64_t>(bytes), 0.05, [&](std::int64_t begin, std::int64_t end) {
    std::memcpy(static_cast<std::byte*>(to) + begin, static_cast<const std::byte*>(from) + begin, end - begin);
  });
}

}  // namespace plait::cpu
