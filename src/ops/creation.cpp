#include "plait/ops/creation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/axes.h"
#include "ops/bounds.h"
#include "ops/composite.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "tensor/trace.h"

namespace plait {

namespace {

using detail::emit;
using detail::fuse;
using detail::scalar;

Tensor filled(std::string_view op, const Shape& shape, const Operand& value, DType dtype) {
  check_shape(op, shape);
  if (value.tensor() != nullptr) {
    detail::check_broadcasts_to(op, value.tensor()->shape(), shape);
    return broadcast_to(astype(*value.tensor(), dtype), shape);
  }
  detail::check_fits(op, value.number(), dtype);
  return emit(ir::constant(value.number(), dtype, shape));
}

/// 0 to `count - 1`.
Tensor counting(std::string_view op, std::int64_t count, DType dtype) {
  check_shape(op, {count});
  return emit(ir::iota(dtype, {count}, 0));
}

/// `value` as a part of at most 12 bits, whose products with small counts are exact, and the rest.
std::pair<Tensor, Tensor> in_two_parts(long double value, DType dtype) {
  int exponent = 0;
  const long double fraction = std::frexp(value, &exponent);
  const long double high = std::ldexp(std::trunc(std::ldexp(fraction, 12)), exponent - 12);
  return {scalar(static_cast<double>(high), dtype), scalar(static_cast<double>(value - high), dtype)};
}

/// The floats `term(0)` to `term(count - 1)`, which are `step` apart. They are counted from the one nearest to 0, so
/// that none is a difference of larger numbers.
Tensor float_progression(std::string_view op, std::int64_t count, detail::FunctionRef<long double(long double)> term,
                         long double step, DType dtype) {
  const auto last = static_cast<long double>(std::max<std::int64_t>(count - 1, 0));
  const long double crossing = std::round(-term(0) / step);
  const long double origin = crossing > 0 ? std::min(crossing, last) : 0;
  // At the ends of the range the parts themselves would leave it.
  const long double size = std::max(std::abs(term(0)), std::abs(term(last)));
  const double unit = size > finfo(dtype).max / 4 ? 4 : size < 0x1p80 * finfo(dtype).smallest_normal ? 0x1p-80 : 1;
  const auto [start, start_rest] = in_two_parts(term(origin) / unit, dtype);
  const auto [gap, gap_rest] = in_two_parts(count > 1 ? step / unit : 0, dtype);
  const auto formula = [](const Tensor& a, const Tensor& a_rest, const Tensor& d, const Tensor& d_rest,
                          const Tensor& factor,
                          const Tensor& i) { return ((a + i * d) + (a_rest + i * d_rest)) * factor; };
  const Tensor offsets = counting(op, count, detail::position_dtype(count)) - static_cast<std::int64_t>(origin);
  return fuse(formula, start, start_rest, gap, gap_rest, scalar(unit, dtype), astype(offsets, dtype));
}

/// `count` terms from `start`, `step` apart.
Tensor progression(std::int64_t count, Scalar start, Scalar step, DType dtype) {
  if (start.as<double>() == 0 && step.as<double>() == 1) return counting("arange", count, dtype);
  const auto gap = step.as<double>();
  if (dtype == f32 || std::isinf(static_cast<double>(count) * gap)) {
    // In doubles, as NumPy's terms are, and in halves, which cannot overflow.
    const auto term = [&](long double i) { return 2 * (start.as<double>() / 2 + static_cast<double>(i) * (gap / 2)); };
    return float_progression("arange", count, term, gap, dtype);
  }
  const auto formula = [](const Tensor& i, const Tensor& first, const Tensor& apart) { return first + i * apart; };
  return fuse(formula, counting("arange", count, dtype), scalar(start, dtype), scalar(step, dtype));
}

struct Terms {
  std::int64_t count;
  Scalar last;
};

Terms whole_terms(Scalar start, Scalar stop, Scalar step) {
  for (const Scalar bound : {start, stop, step}) detail::check_fits("arange", bound, i64);
  const bool rising = step.as<std::int64_t>() > 0;
  const Scalar low = rising ? start : stop;
  const Scalar high = rising ? stop : start;
  if (high.as<std::int64_t>() <= low.as<std::int64_t>()) return {0, 0};
  // Unsigned, because the distance between two i64 may not fit in one.
  const auto stride = step.as<std::uint64_t>();
  const std::uint64_t steps = (high.as<std::uint64_t>() - low.as<std::uint64_t>() - 1) / (rising ? stride : -stride);
  if (steps >= INT64_MAX) fail("arange: there are too many elements from ", start, " to ", stop);
  return {static_cast<std::int64_t>(steps + 1), static_cast<std::int64_t>(start.as<std::uint64_t>() + steps * stride)};
}

Terms fractional_terms(double start, double stop, double step) {
  const double count = std::ceil(std::isinf(stop - start) ? stop / step - start / step : (stop - start) / step);
  if (!(count < 0x1p62)) fail("arange: cannot count the elements from ", start, " to ", stop, " in steps of ", step);
  if (count <= 0) return {0, 0};
  return {static_cast<std::int64_t>(count), start + (count - 1) * step};
}

/// How far above the diagonal at `offset` each element of a matrix lies.
Tensor height_above(std::int64_t rows, std::int64_t columns, std::int64_t offset) {
  const DType dtype = detail::position_dtype(rows + columns);
  const Tensor diagonal = emit(ir::iota(dtype, {rows, 1}, 0)) + std::clamp(offset, -rows, columns);
  return emit(ir::iota(dtype, {columns}, 0)) - diagonal;
}

Tensor triangle(std::string_view op, const Tensor& x, std::int64_t offset, Tensor (*keeps)(Operand, Operand)) {
  detail::check_min_rank(op, x, 2);
  return detail::composite(op, x, {{offset}}, [&](const Tensor& matrix) {
    return where(keeps(height_above(matrix.shape(-2), matrix.shape(-1), offset), 0), matrix, false);
  });
}

}  // namespace

Tensor full(const Shape& shape, Operand value, std::optional<DType> dtype) {
  return filled("full", shape, value, dtype.value_or(detail::own_dtype(value)));
}

Tensor zeros(const Shape& shape, DType dtype) { return filled("zeros", shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return filled("ones", shape, 1, dtype); }
Tensor empty(const Shape& shape, DType dtype) { return filled("empty", shape, 0, dtype); }

Tensor full_like(const Tensor& x, Operand value, std::optional<DType> dtype) {
  Tensor result = filled("full_like", x.shape(), value, dtype.value_or(x.dtype()));
  if (detail::Trace::current() != nullptr || result.device() == x.device()) return result;
  return result.to(x.device());
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, 0, dtype); }
Tensor ones_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, 1, dtype); }
Tensor empty_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, 0, dtype); }

Tensor arange(Scalar stop, std::optional<DType> dtype) { return arange(0, stop, 1, dtype); }
Tensor arange(Scalar start, Scalar stop, std::optional<DType> dtype) { return arange(start, stop, 1, dtype); }

Tensor arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype) {
  if (step.as<double>() == 0) fail("arange: the step must not be 0");
  const bool whole = start.kind() != f64 && stop.kind() != f64 && step.kind() != f64;
  const Terms terms = whole ? whole_terms(start, stop, step)
                            : fractional_terms(start.as<double>(), stop.as<double>(), step.as<double>());
  const DType result = dtype.value_or(whole ? std::max(detail::promote("arange", start, terms.last), i32) : f32);
  if (terms.count > 0) {
    for (const Scalar end : {start, terms.last}) detail::check_fits("arange", end, result);
  }
  const DType working = is_floating(result) ? accumulator_of(result) : whole ? detail::summed_dtype(result) : f64;
  return astype(progression(terms.count, start, step, working), result);
}

Tensor linspace(double start, double stop, std::int64_t count, DType dtype, Endpoint endpoint) {
  if (!is_floating(dtype)) fail("linspace: the dtype must be floating, but is ", dtype, "; for integers use arange");
  const DType working = accumulator_of(dtype);
  const std::int64_t steps = std::max<std::int64_t>(endpoint == Endpoint::yes ? count - 1 : count, 1);
  const auto n = static_cast<long double>(steps);
  const auto term = [&](long double i) { return (start * (n - i) + stop * i) / n; };
  const Tensor terms = float_progression("linspace", count, term, (stop / n) - (start / n), working);
  const auto with_exact_ends = [](const Tensor& x, const Tensor& first, const Tensor& last, const Tensor& is_first,
                                  const Tensor& is_last) { return where(is_first, first, where(is_last, last, x)); };
  const Tensor positions = counting("linspace", count, detail::position_dtype(count));
  return astype(
      fuse(with_exact_ends, terms, scalar(start, working), scalar(stop, working), positions == 0, positions == steps),
      dtype);
}

Tensor eye(std::int64_t size, DType dtype) { return eye(size, size, 0, dtype); }

Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t offset, DType dtype) {
  check_shape("eye", {rows, columns});
  return astype(height_above(rows, columns, offset) == 0, dtype);
}

Tensor tril(const Tensor& x, std::int64_t offset) { return triangle("tril", x, offset, less_equal); }
Tensor triu(const Tensor& x, std::int64_t offset) { return triangle("triu", x, offset, greater_equal); }

std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, GridOrder order) {
  const int rank = static_cast<int>(vectors.size());
  std::vector<Tensor> spread;
  for (int i = 0; i < rank; ++i) {
    if (vectors[i].rank() != 1) {
      fail("meshgrid: each tensor must be a vector, but number ", i, " is ", vectors[i].type());
    }
    const int axis = order == GridOrder::xy && rank > 1 && i < 2 ? 1 - i : i;
    spread.push_back(reshape(vectors[i], Dims::filled(rank, 1).with(axis, vectors[i].size())));
  }
  return broadcast_arrays(spread);
}

Tensor one_hot(const Tensor& indices, std::int64_t count, DType dtype, OutOfRange outside) {
  detail::check_integer("one_hot", "the indices", indices);
  const Tensor classes = counting("one_hot", count, indices.dtype() == u64 ? u64 : detail::position_dtype(count));
  const Tensor hot = detail::Bounds("one_hot", outside, detail::Access::read).positions(indices, indices.rank(), count);
  return where(expand_dims(hot, -1) == classes, scalar(1, dtype), false);
}

}  // namespace plait
