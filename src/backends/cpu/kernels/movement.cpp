// The primitives that only copy elements: views, padding, concatenation and slices at run-time starts.

#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/routine.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/undo_log.h"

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

/// The part of an array that starts at a run-time position along one axis, as runs of bytes that are evenly spaced.
class Slab {
 public:
  Slab(const Type& whole, const Type& part, std::int64_t axis, DType start_dtype)
      : start_dtype_(start_dtype),
        element_(size_of(whole.dtype)),
        runs_(whole.shape.slice(0, axis).product()),
        length_(part.size() / runs_),
        stride_(whole.size() / runs_),
        step_(length_ / part.shape[axis]),
        last_start_(whole.shape[axis] - part.shape[axis]) {}

  void read(void* part, const void* whole, const void* start) const {
    copy(part, length_, static_cast<const std::byte*>(whole) + offset(start), stride_);
  }

  void write(void* whole, const void* part, const void* start) const {
    std::byte* const first = static_cast<std::byte*>(whole) + offset(start);
    if (UndoLog::Array* array = UndoLog::find(whole)) {
      for (std::int64_t run = 0; run < runs_; ++run) array->save(first + run * stride_ * element_, length_ * element_);
    }
    copy(first, stride_, part, length_);
  }

 private:
  /// In bytes. The start is clamped.
  std::int64_t offset(const void* start) const {
    return with_element_type(start_dtype_, [&]<class T>(std::type_identity<T>) {
      const auto position = static_cast<double>(*static_cast<const T*>(start));
      return static_cast<std::int64_t>(std::clamp(position, 0.0, static_cast<double>(last_start_))) * step_ * element_;
    });
  }

  void copy(void* to, std::int64_t to_stride, const void* from, std::int64_t from_stride) const {
    if (runs_ == 1) return copy_bytes(to, from, length_ * element_);
    copy_view({runs_, length_}, element_, to, {0, {to_stride, 1}}, from, {0, {from_stride, 1}});
  }

  DType start_dtype_;
  /// The bytes in an element. The others count elements.
  std::int64_t element_, runs_, length_, stride_, step_, last_start_;
};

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
      return {[slab = Slab(*operands[0], result, operation.integer(Attr::axis), operands[1]->dtype)](
                  void* const* buffers, std::byte*) { slab.read(buffers[0], buffers[1], buffers[2]); }};
    case Op::dynamic_update:
      return {[slab = Slab(result, *operands[1], operation.integer(Attr::axis), operands[2]->dtype),
               bytes = result.bytes()](void* const* buffers, std::byte*) {
        copy_bytes(buffers[0], buffers[1], bytes);
        slab.write(buffers[0], buffers[2], buffers[3]);
      }};
    default:
      return {[=, view = view_of(operation, operands[0]->shape)](void* const* buffers, std::byte*) {
        copy_view(result.shape, size, buffers[0], dense(result.shape), buffers[1], view);
      }};
  }
}

}  // namespace plait::cpu
