// The partial derivatives of the elementwise primitives. Each formula is arranged so that it stays in range, and keeps
// its digits, wherever the derivative itself fits.

#include <array>
#include <numbers>
#include <utility>

#include "plait/ops/dtypes.h"
#include "plait/ops/elementwise.h"
#include "tensor/fused.h"
#include "transforms/autodiff/rules.h"

namespace plait::detail {
namespace {

using ir::Op;

Tensor tanh_slope(const Tensor& x, const Tensor& y) {
  // 1 - y^2 cancels as y nears 1. There, 1 - |y| is exp(-2|x|) (1 + |y|).
  return where(abs(y) < 0.5, 1 - y * y, exp(-2 * abs(x)) * square(1 + abs(y)));
}

/// The slope of y = a^b in a or b. Where y is out of range its root need not be, and stands in for it twice.
Tensor pow_slope(bool first, const Tensor& a, const Tensor& b, const Tensor& y) {
  const Tensor is_normal = abs(y) >= finfo(y.dtype()).smallest_normal && isfinite(y);
  const Tensor root = pow(abs(a), 0.5 * b);
  const Tensor left = where(is_normal, y, copysign(root, y));
  const Tensor right = where(is_normal, 1, root);
  // A base of 1 stands in for 0 where the limit is 0 but the formula gives NaN.
  if (!first) return left * log(where(a == 0, 1, a)) * right;
  const Tensor quotient = where(abs(b) < 1, b * left / a, b * (left / a)) * right;
  return where(a == 0 || !isfinite(a) || isnan(y), b * pow(where(b == 0 && a == 0, 1, a), b - 1), quotient);
}

/// `side / (a^2 + b^2)`.
Tensor atan2_slope(const Tensor& side, const Tensor& a, const Tensor& b) {
  const Tensor larger = stop_gradient(maximum(abs(a), abs(b)));
  // XLA would multiply the divisors of a chain of divisions together, which can overflow.
  return where(isinf(larger), 0, side / larger * (1 / (square(a / larger) + square(b / larger))) / larger);
}

/// For y = op(a, b). A unary op ignores `b`.
Tensor product_with_slope(Op op, bool first, const Tensor& t, const Tensor& a, const Tensor& b, const Tensor& y) {
  switch (op) {
    case Op::abs: return t * sign(a);
    case Op::sqrt: return t / (y + y);
    case Op::exp: return t * y;
    case Op::expm1: return t * exp(a);
    case Op::log: return t / a;
    case Op::log1p: return t / (a + 1);
    case Op::sin: return t * cos(a);
    case Op::cos: return -t * sin(a);
    case Op::tanh: return t * tanh_slope(a, y);
    case Op::erf: return t * (2 * std::numbers::inv_sqrtpi * exp(-(a * a)));
    case Op::mul: return t * (first ? b : a);
    case Op::div: return first ? t / b : -(t * y) / b;
    case Op::rem: return first ? t : t * round((y - a) / b);
    case Op::pow: return t * pow_slope(first, a, b, y);
    case Op::atan2:
      return t * atan2_slope(first ? b : -a, a, b);
      // `times_partial` has the first six, and the rest have no slope.
    case Op::neg:
    case Op::add:
    case Op::sub:
    case Op::select:
    case Op::max:
    case Op::min:
    case Op::sign:
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::bit_not:
    case Op::popcount:
    case Op::leading_zeros:
    case Op::convert:
    case Op::bitcast:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::shift_left:
    case Op::shift_right:
    case Op::equal:
    case Op::not_equal:
    case Op::less:
    case Op::less_equal:
    case PLAIT_FAMILY(identity):
    case PLAIT_FAMILY(source):
    case PLAIT_FAMILY(view):
    case PLAIT_FAMILY(structured):
    case PLAIT_FAMILY(window):
    case PLAIT_FAMILY(contraction):
    case PLAIT_FAMILY(collective):
    case PLAIT_OPAQUE: break;
  }
  fail(op, " has no derivative");
}

/// The same from `t`, a, b and y in any float dtype. It is 0 where `t` is, even if the slope is infinite or NaN, so
/// what `where` or an index leaves out has no effect. A finite slope stays a factor there, since second derivatives
/// need it.
Tensor guarded_product(Op op, bool first, Fused::Operands given) {
  const DType dtype = given[0].dtype();
  const DType working = accumulator_of(dtype);
  const Tensor t = astype(given[0], working);
  Tensors x = {astype(given[1], working)};
  if (family(op) == ir::Family::binary) x.push_back(astype(given[2], working));
  // A factor that is a constant, or the same along a row, is tested at next to no cost.
  if (const Tensor& factor = first ? x.back() : x.front(); op == Op::mul && factor.size() < t.size())
    return astype(t * where(t == 0, where(isfinite(factor), factor, 0), factor), dtype);
  // A 16-bit result has lost digits and range that its slope needs.
  const Tensor y = given[3].dtype() == working ? given[3] : emit(op, x);
  const Tensor product = product_with_slope(op, first, t, x.front(), x.back(), y);
  return astype(where(t == 0 && isnan(product), 0, product), dtype);
}

/// In eager code it is one loop. Entry 2i is for the first operand of op number i, and the next for its second.
const Fused& fused_product(Op op, bool first) {
  static const auto table = []<std::size_t... I>(std::index_sequence<I...>) {
    return std::array{
        Fused([](Fused::Operands x) { return guarded_product(static_cast<Op>(I / 2), I % 2 == 0, x); })...};
  }(std::make_index_sequence<2 * std::size(ir::op_table)>());
  return table.at(2 * static_cast<std::size_t>(op) + (first ? 0 : 1));
}

/// `t` where `mask` holds, or where it does not.
Tensor masked(const Tensor& mask, bool where_true, const Tensor& t) {
  return where_true ? where(mask, t, 0) : where(mask, 0, t);
}

}  // namespace

Tensor times_partial(const Step& step, std::size_t operand, const Tensor& t) {
  const Tensors& x = step.operands;
  const bool first = operand == 0;
  switch (step.operation.op) {
    case Op::neg: return -t;
    case Op::add: return t;
    case Op::sub: return first ? t : -t;
    case Op::select: return masked(x[0], operand == 1, t);
    // A tie goes to the second operand. Comparing with the result means that a ReLU need not keep its input.
    case Op::max: return masked(x[1] < step.results[0], first, t);
    case Op::min: return masked(step.results[0] < x[1], first, t);
    default: return fused_product(step.operation.op, first)({t, x.front(), x.back(), step.results[0]});
  }
}

}  // namespace plait::detail
