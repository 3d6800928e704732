// The primitives that only copy elements: views, padding, concatenation and slices at run-time starts.

#include <cstring>
#include <vector>

#include "backends/cpu/kernels/routine.h"
#include "backends/cpu/kernels/view.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Op;

View dense(const Shape& shape) { return {0, row_major_strides(shape)}; }

void fill(const Type& type, void* to, const void* element) {
  copy_view({type.size()}, size_of(type.dtype), to, {0, {1}}, element, {0, {0}});
}

Routine pad(const ir::Operation& operation, const Type& operand, const Type& result) {
  const Dims& low = operation.dims(Attr::low);
  // Filling only the borders takes several calls, which pays for all but small results.
  const bool fills_all = operation.dims(Attr::interior) != Dims::filled(result.rank(), 0) || result.size() < 16384;
  View inside = dense(result.shape);
  for (int axis = 0; axis < result.rank(); ++axis) {
    inside.offset += low[axis] * inside.strides[axis];
    inside.strides[axis] *= operation.dims(Attr::interior)[axis] + 1;
  }
  return {[=](void* const* buffers, std::byte*) {
    if (fills_all) fill(result, buffers[0], buffers[2]);
    for (int axis = 0; !fills_all && axis < result.rank(); ++axis) {
      const std::int64_t end = low[axis] + operand.shape[axis];
      for (const auto& [first, count] : {std::pair{std::int64_t{0}, low[axis]}, {end, result.shape[axis] - end}}) {
        if (count == 0) continue;
        copy_view(result.shape.with(axis, count), size_of(result.dtype), buffers[0],
                  {first * inside.strides[axis], inside.strides}, buffers[2], {0, Dims::filled(result.rank(), 0)});
      }
    }
    copy_view(operand.shape, size_of(result.dtype), buffers[0], inside, buffers[1], dense(operand.shape));
  }};
}

Routine concatenate(std::int64_t axis, ir::OperandTypes operands, const Type& result) {
  const std::int64_t rows = result.shape.slice(0, axis).product();
  std::vector<std::int64_t> widths;
  for (const Type* operand : operands) widths.push_back(operand->size() / rows);
  return {[=, size = size_of(result.dtype), total = result.size() / rows](void* const* buffers, std::byte*) {
    std::int64_t column = 0;
    for (std::size_t i = 0; i < widths.size(); column += widths[i++]) {
      if (rows == 1) {
        copy_bytes(static_cast<std::byte*>(buffers[0]) + column * size, buffers[i + 1], widths[i] * size);
      } else {
        copy_view({rows, widths[i]}, size, buffers[0], {column, {total, 1}}, buffers[i + 1], {0, {widths[i], 1}});
      }
    }
  }};
}

/// The part of `whole` that starts at the clamped integer in `start`.
View window_at(const Type& whole, const Type& part, std::int64_t axis, DType start_dtype, const void* start) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, start, size_of(start_dtype));
  const auto last = static_cast<double>(whole.shape[axis] - part.shape[axis]);
  View view = dense(whole.shape);
  view.offset = static_cast<std::int64_t>(std::clamp(Scalar::from_bits(bits, start_dtype).as<double>(), 0.0, last)) *
                view.strides[axis];
  return view;
}

}  // namespace

Routine movement_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result) {
  const std::size_t size = size_of(result.dtype);
  switch (operation.op) {
    case Op::constant:
      return {[=, bits = operation.integer(Attr::bits)](void* const* buffers, std::byte*) {
        fill(result, buffers[0], &bits);
      }};
    case Op::pad: return pad(operation, *operands[0], result);
    case Op::concatenate: return concatenate(operation.integer(Attr::axis), operands, result);
    case Op::dynamic_slice:
      return {[=, whole = *operands[0], start = operands[1]->dtype, axis = operation.integer(Attr::axis)](
                  void* const* buffers, std::byte*) {
        copy_view(result.shape, size, buffers[0], dense(result.shape), buffers[1],
                  window_at(whole, result, axis, start, buffers[2]));
      }};
    case Op::dynamic_update:
      return {[=, part = *operands[1], start = operands[2]->dtype, axis = operation.integer(Attr::axis)](
                  void* const* buffers, std::byte*) {
        const View place = window_at(result, part, axis, start, buffers[3]);
        copy_bytes(buffers[0], buffers[1], result.bytes());
        copy_view(part.shape, size, buffers[0], place, buffers[2], dense(part.shape));
      }};
    default:
      return {[=, view = view_of(operation, operands[0]->shape)](void* const* buffers, std::byte*) {
        copy_view(result.shape, size, buffers[0], dense(result.shape), buffers[1], view);
      }};
  }
}

}  // namespace plait::cpu
