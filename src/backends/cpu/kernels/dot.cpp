// A `dot` as a stack of matrix products.

#include <algorithm>
#include <array>
#include <optional>

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/kernels/onednn.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/block.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

/// The one stride with which `axes` can be walked as a single axis, if there is one. Any stride suits one element.
std::optional<std::int64_t> merged_stride(const Shape& shape, const Dims& axes, std::int64_t if_single) {
  Shape sizes = shape.at(axes);
  View view{0, row_major_strides(shape).at(axes)};
  coalesce(sizes, {&view, 1});
  if (sizes.size() > 1) return std::nullopt;
  return sizes.empty() ? if_single : view.strides[0];
}

/// An operand as [batch, rows, columns]: where it lies if it can be, else as a copy.
struct Operand {
  Operand(const Type& given, const Dims& batch, const Dims& rows, const Dims& columns) : type(given) {
    const std::int64_t height = type.shape.at(rows).product();
    const std::int64_t width = type.shape.at(columns).product();
    const auto by_batch = merged_stride(type.shape, batch, height * width);
    const auto by_column = merged_stride(type.shape, columns, 1);
    const auto by_row = merged_stride(type.shape, rows, by_column == 1 ? width : 1);
    matrices = {height * width, width, 1};
    if (by_batch && by_row && by_column && (by_row == 1 || by_column == 1)) {
      matrices = {*by_batch, *by_row, *by_column};
    } else {
      copied_order = batch + rows + columns;
    }
  }

  std::size_t copy_bytes() const { return copied_order ? round_to_line(type.bytes()) : 0; }

  void* prepare(void* data, std::byte* scratch) const {
    if (!copied_order) return data;
    const Shape shape = type.shape.at(*copied_order);
    copy_view(shape, size_of(type.dtype), scratch, {0, row_major_strides(shape)}, data,
              {0, row_major_strides(type.shape).at(*copied_order)});
    return scratch;
  }

  Type type;
  Matrices matrices{};
  std::optional<Dims> copied_order;
};

template <class T>
void multiply_rows(const Matmul& p, T* result, const T* lhs, const T* rhs, std::int64_t begin, std::int64_t end) {
  for (std::int64_t line = begin; line < end; ++line) {
    T* sums = result + line * p.columns;
    const T* row = lhs + line / p.rows * p.lhs.batch_stride + line % p.rows * p.lhs.row_stride;
    std::fill_n(sums, p.columns, 0);
    for (std::int64_t k = 0; k < p.depth; ++k) {
      const auto factor = static_cast<Wrapping<T>>(+row[k * p.lhs.column_stride]);
      const T* other = rhs + line / p.rows * p.rhs.batch_stride + k * p.rhs.row_stride;

      for (std::int64_t j = 0; j < p.columns; ++j) sums[j] += factor * other[j * p.rhs.column_stride];
    }
  }
}

/// For integers.
Routine plain_matmul(const Matmul& product, DType dtype) {
  return with_element_type(dtype, [&]<class T>(std::type_identity<T>) {
    return Routine{[=](void* const* buffers, std::byte*) {
      const auto cycles = static_cast<double>(product.depth * product.columns);
      detail::parallel_for(product.batch * product.rows, cycles, [&](std::int64_t begin, std::int64_t end) {
        multiply_rows(product, static_cast<T*>(buffers[0]), static_cast<const T*>(buffers[1]),
                      static_cast<const T*>(buffers[2]), begin, end);
      });
    }};
  });
}

bool is_vector(const Matmul& p) { return p.rows == 1 || p.columns == 1; }

Routine float_kernel(const Matmul& p, DType dtype) {
  const bool is_small = p.rows * p.depth * p.columns <= 1 << 14;
  const bool is_huge = std::min({p.rows, p.depth, p.columns}) > 1024 && p.lhs.column_stride == 1;
  return dtype == f32 && !is_small && (is_vector(p) || is_huge) ? onednn_matmul(p, dtype) : tiled_matmul(p, dtype);
}

/// A kernel adds its terms to one total, which rounds them away once it is large. So a deep product is a stack of
/// products of slices of the depth, whose results are added in pairs.
Routine deep_matmul(const Matmul& p, DType dtype) {
  // The slices' results take at most a sixteenth of the memory that the operands do.
  const std::int64_t slice = std::min(p.depth, std::max<std::int64_t>(2048, 16 * std::min(p.rows, p.columns)));
  const std::int64_t whole = p.depth / slice;
  const std::int64_t slices = (p.depth + slice - 1) / slice;
  const auto stack_of = [&](std::int64_t count, std::int64_t depth) {
    Matmul stack{count, p.rows, depth, p.columns, p.lhs, p.rhs};
    stack.lhs.batch_stride = slice * p.lhs.column_stride;
    stack.rhs.batch_stride = slice * p.rhs.row_stride;
    return tiled_matmul(stack, dtype);
  };
  const Routine first = stack_of(whole, slice);
  const Routine rest = slices > whole ? stack_of(1, p.depth % slice) : Routine();
  const std::int64_t size = p.rows * p.columns;
  const std::size_t partial_bytes = round_to_line(slices * size * size_of(dtype));
  return {[=, add = RowCombiner(ir::Op::add, dtype)](void* const* buffers, std::byte* partial) {
            const auto at = [&](void* start, std::int64_t offset) -> void* {
              return static_cast<std::byte*>(start) + offset * size_of(dtype);
            };
            for (std::int64_t i = 0; i < p.batch; ++i) {
              const auto run_from = [&](const Routine& stack, std::int64_t index) {
                const std::array places = {at(partial, index * size),
                                           at(buffers[1], i * p.lhs.batch_stride + index * slice * p.lhs.column_stride),
                                           at(buffers[2], i * p.rhs.batch_stride + index * slice * p.rhs.row_stride)};
                stack.run(places.data(), partial + partial_bytes);
              };
              run_from(first, 0);
              if (slices > whole) run_from(rest, whole);
              detail::parallel_for(size, 0.3 * static_cast<double>(slices), [&](std::int64_t begin, std::int64_t end) {
                for (std::int64_t left = slices; left > 1; left -= left / 2) {
                  for (std::int64_t j = 0; j < left / 2; ++j) {
                    void* sums = at(partial, j * size + begin);
                    add(left == 2 ? at(buffers[0], i * size + begin) : sums, sums, at(sums, (left - left / 2) * size),
                        end - begin);
                  }
                }
              });
            }
          },
          partial_bytes + std::max(first.scratch_bytes, rest.scratch_bytes),
          detail::text(slices, " slices of the depth, by ", first.note)};
}

Routine choose_kernel(const Matmul& p, DType dtype) {
  if (is_integer(dtype)) return plain_matmul(p, dtype);
  if (dtype == bf16) return onednn_matmul(p, dtype);
  // Kernels for matrices sum blocks of the depth first, and those for vectors do not.
  return p.depth > (is_vector(p) ? 1 << 14 : 1 << 16) ? deep_matmul(p, dtype) : float_kernel(p, dtype);
}

}  // namespace

Routine dot_routine(const ir::Operation& operation, ir::OperandTypes operands) {
  const auto axes = ir::DotAxes::of(operation);
  const Type& left = *operands[0];
  const Type& right = *operands[1];
  const Operand lhs(left, axes.lhs_batch, axes.lhs_free(left.rank()), axes.lhs_contract);
  const Operand rhs(right, axes.rhs_batch, axes.rhs_contract, axes.rhs_free(right.rank()));
  const Matmul product{left.shape.at(axes.lhs_batch).product(),
                       left.shape.at(axes.lhs_free(left.rank())).product(),
                       left.shape.at(axes.lhs_contract).product(),
                       right.shape.at(axes.rhs_free(right.rank())).product(),
                       lhs.matrices,
                       rhs.matrices};
  Routine multiply = choose_kernel(product, left.dtype);
  const std::size_t copies = lhs.copy_bytes() + rhs.copy_bytes();
  if (copies == 0) return multiply;
  return multiply.after(copies, [=](void* const* buffers, std::byte* scratch) {
    return std::array{buffers[0], lhs.prepare(buffers[1], scratch),
                      rhs.prepare(buffers[2], scratch + lhs.copy_bytes())};
  });
}

}  // namespace plait::cpu
