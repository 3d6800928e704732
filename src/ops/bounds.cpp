#include "ops/bounds.h"

#include <algorithm>
#include <limits>

#include "ops/axes.h"
#include "ops/composite.h"
#include "plait/ops/effects.h"
#include "plait/ops/elementwise.h"
#include "tensor/trace.h"

namespace plait::detail {
namespace {

/// The number, or the nearest that `dtype` holds.
Tensor limit(std::int64_t number, DType dtype) {
  return scalar(Scalar(number).fits(dtype) ? number
                : number < 0               ? Scalar::lowest(dtype)
                                           : Scalar::highest(dtype),
                dtype);
}

template <class T>
bool all_below(const void* data, std::int64_t count, std::int64_t size) {
  if (size > std::numeric_limits<T>::max()) return false;
  using Unsigned = std::make_unsigned_t<T>;
  Unsigned outside = 0;
  for (std::int64_t i = 0; i < count; ++i)
    outside |= static_cast<const Unsigned*>(data)[i] >= static_cast<Unsigned>(size);
  return outside == 0;
}

/// Whether the indices are on the host, and none needs more than a look. Ops for that would double a small lookup's
/// time.
bool are_known_positions(const Tensor& index, std::int64_t size) {
  if (is_staging() || (index.dtype() != i32 && index.dtype() != i64) || index.device().platform() != "cpu")
    return false;
  return (index.dtype() == i32 ? all_below<std::int32_t> : all_below<std::int64_t>)(host_data(index).get(),
                                                                                    index.size(), size);
}

Tensor is_between(const Tensor& index, std::int64_t lowest, std::int64_t highest) {
  if (highest < lowest) return index != index;
  const auto formula = [](const Tensor& i, const Tensor& low, const Tensor& high) { return i >= low && i <= high; };
  return fuse(formula, index, limit(lowest, index.dtype()), limit(highest, index.dtype()));
}

/// `positions` along an axis of `size`, with the negative ones counted from its end.
Tensor from_start(const Tensor& positions, std::int64_t size) {
  if (is_unsigned_integer(positions.dtype())) return positions;
  const DType dtype = std::max(positions.dtype(), position_dtype(size));
  const auto formula = [](const Tensor& i, const Tensor& n) { return where(i < 0, i + n, i); };
  return fuse(formula, astype(positions, dtype), scalar(size, dtype));
}

}  // namespace

Bounds::Bounds(std::string_view op, OutOfRange outside, Access access) : op_(op), outside_(outside) {
  if (outside == OutOfRange::drop && access == Access::read) {
    fail(op, ": a read cannot be dropped; use OutOfRange::zero or OutOfRange::clamp");
  }
  if (outside == OutOfRange::zero && access == Access::write) {
    fail(op, ": a write reads no zeros; use OutOfRange::drop or OutOfRange::clamp");
  }
}

Tensor Bounds::bounded(const Tensor& index, std::int64_t lowest, int axis, std::int64_t size) const {
  check_integer(op_, "indices", index);
  if (outside_ == OutOfRange::clamp && size > 0) {
    return clip(index, limit(lowest, index.dtype()), limit(size - 1, index.dtype()));
  }
  if (outside_ == OutOfRange::error || outside_ == OutOfRange::clamp) {
    check(is_between(index, lowest, size - 1), op_, ": the index ", index, " is out of range for axis ", axis,
          ", of size ", size);
  }
  return index;
}

Tensor Bounds::positions(const Tensor& index, int axis, std::int64_t size) const {
  return are_known_positions(index, size) ? index : bounded(index, 0, axis, size);
}

Tensor Bounds::positions_from_start(const Tensor& index, int axis, std::int64_t size) const {
  return are_known_positions(index, size) ? index : from_start(bounded(index, -size, axis, size), size);
}

Tensor Bounds::start_of_slice(const Tensor& start, std::int64_t count, int axis, std::int64_t size) const {
  if (outside_ == OutOfRange::error && are_known_positions(start, size - count + 1)) return start;
  Tensor first = from_start(start, size);
  if (outside_ == OutOfRange::clamp) return first;  // As the primitives do.
  if (outside_ != OutOfRange::error)
    fail("dynamic_slice: its start can only be checked, or clamped with OutOfRange::clamp");
  check(is_between(first, 0, size - count), "dynamic_slice: ", count, " elements from the index ", start,
        " are out of range for axis ", axis, ", of size ", size);
  return first;
}

}  // namespace plait::detail
