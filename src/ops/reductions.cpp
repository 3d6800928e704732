#include "plait/ops/reductions.h"

#include <algorithm>

#include "ops/reduction.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"

namespace plait {

namespace {

using detail::emit;
using detail::fuse;
using detail::Reduction;
using detail::with_shape;
using ir::Op;

Tensor position_of(std::string_view name, Op extreme, const Tensor& x, std::optional<std::int64_t> axis,
                   KeepDims keep) {
  if (!axis) {
    const Tensor position = position_of(name, extreme, flatten(x), 0, KeepDims::no);
    return with_shape(position, Dims::filled(keep == keepdims ? x.rank() : 0, 1));
  }
  const Reduction over(name, x, *axis, keep);
  return over.not_empty().run(stop_gradient(x), [&](const Tensor& v) {
    const Tensor positions = detail::positions_along(v.shape(), resolve_axis(name, *axis, v.shape()));
    const Tensor wins =
        fuse([](const Tensor& a, const Tensor& best) { return a == best || isnan(a); }, v, over.kept(extreme, v));
    return over.of(Op::min, where(wins, positions, Scalar::highest(positions.dtype())));
  });
}

DType numeric(std::string_view name, DType dtype) {
  if (dtype == boolean) fail(name, ": the dtype of the result must be numeric, but is ", dtype, "; use any or all");
  return dtype;
}

Tensor cumulative(std::string_view name, Op combine, const Tensor& given, std::int64_t axis,
                  CumulativeOptions options) {
  const int along = resolve_axis(name, axis, given.shape());
  const bool is_arithmetic = combine == Op::add || combine == Op::mul;
  const Tensor x =
      astype(given, is_arithmetic ? numeric(name, options.dtype.value_or(detail::summed_dtype(given.dtype())))
                                  : options.dtype.value_or(given.dtype()));
  Tensor running = emit(ir::cumulative(combine, along, options.reverse), {x});
  if (!options.include_initial) return running;
  std::vector<Margin> margins(x.rank());
  (options.reverse ? margins[along].high : margins[along].low) = 1;
  return pad(running, margins, ir::identity_of(combine, x.dtype()));
}

/// `x` between what `diff` prepends and appends.
Tensor with_ends(const Tensor& x, int axis, const DiffOptions& options) {
  std::vector<Tensor> parts;
  const auto add = [&](std::string_view option, const std::optional<Tensor>& end) {
    if (!end) return;
    const Shape entry = x.shape().with(axis, 1);
    if (end->rank() != 0 && (end->rank() != x.rank() || end->shape().with(axis, 1) != entry)) {
      fail("diff: ", option, " must be a scalar or differ from ", x.shape(), " only in axis ", axis, ", but is ",
           end->shape());
    }
    parts.push_back(end->rank() == 0 ? broadcast_to(*end, entry) : *end);
  };
  add("prepend", options.prepend);
  parts.push_back(x);
  add("append", options.append);
  return concat(parts, axis);
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, KeepDims keep) {
  return sum(x, axes, detail::summed_dtype(x.dtype()), keep);
}

Tensor sum(const Tensor& x, const Axes& axes, DType dtype, KeepDims keep) {
  return Reduction("sum", x, axes, keep).as(numeric("sum", dtype), Op::add, x);
}

Tensor prod(const Tensor& x, const Axes& axes, KeepDims keep) {
  return prod(x, axes, detail::summed_dtype(x.dtype()), keep);
}

Tensor prod(const Tensor& x, const Axes& axes, DType dtype, KeepDims keep) {
  const Reduction over("prod", x, axes, keep);
  if (!is_floating(dtype)) return over.as(numeric("prod", dtype), Op::mul, x);
  return over.run_on_floats(astype(x, dtype), [&](const Tensor& v) { return over.product(v); });
}

Tensor max(const Tensor& x, const Axes& axes, KeepDims keep) {
  return Reduction("max", x, axes, keep).not_empty().of(Op::max, x);
}

Tensor min(const Tensor& x, const Axes& axes, KeepDims keep) {
  return Reduction("min", x, axes, keep).not_empty().of(Op::min, x);
}

Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis, KeepDims keep) {
  return position_of("argmax", Op::max, x, axis, keep);
}

Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis, KeepDims keep) {
  return position_of("argmin", Op::min, x, axis, keep);
}

Tensor all(const Tensor& x, const Axes& axes, KeepDims keep) {
  return Reduction("all", x, axes, keep).as(boolean, Op::min, x);
}

Tensor any(const Tensor& x, const Axes& axes, KeepDims keep) {
  return Reduction("any", x, axes, keep).as(boolean, Op::max, x);
}

Tensor count_nonzero(const Tensor& x, const Axes& axes, KeepDims keep) {
  const Reduction over("count_nonzero", x, axes, keep);
  const DType dtype = detail::position_dtype(static_cast<std::int64_t>(over.count()));
  return over.run(x, [&](const Tensor& v) { return over.of(Op::add, astype(astype(v, boolean), dtype)); });
}

Tensor cumulative_sum(const Tensor& x, std::int64_t axis, CumulativeOptions options) {
  return cumulative("cumulative_sum", Op::add, x, axis, options);
}

Tensor cumulative_prod(const Tensor& x, std::int64_t axis, CumulativeOptions options) {
  return cumulative("cumulative_prod", Op::mul, x, axis, options);
}

Tensor cumulative_max(const Tensor& x, std::int64_t axis, CumulativeOptions options) {
  return cumulative("cumulative_max", Op::max, x, axis, options);
}

Tensor cumulative_min(const Tensor& x, std::int64_t axis, CumulativeOptions options) {
  return cumulative("cumulative_min", Op::min, x, axis, options);
}

Tensor diff(const Tensor& x, std::int64_t axis, std::int64_t order, const DiffOptions& options) {
  const int along = resolve_axis("diff", axis, x.shape());
  if (order < 0) fail("diff: the order must not be negative, but is ", order);
  if (options.prepend || options.append) return diff(with_ends(x, along, options), along, order);
  return detail::composite("diff", x, {{along, order}}, [&](const Tensor& given) {
    Tensor result = order > 1 ? astype(given, accumulator_of(x.dtype())) : given;
    for (std::int64_t i = 0; i < std::min(order, x.shape()[along]); ++i) {
      const std::int64_t count = result.shape()[along] - 1;
      const Tensor later = detail::narrow(result, along, 1, count);
      const Tensor earlier = detail::narrow(result, along, 0, count);
      result = x.dtype() == boolean ? later != earlier : later - earlier;
    }
    return astype(result, x.dtype());
  });
}

}  // namespace plait
