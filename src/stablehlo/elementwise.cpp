// Elementwise primitives. XLA already treats shifts out of range and the overflow of a division as `ir/op.h` asks.

#include <limits>

#include "stablehlo/writer.h"

namespace plait::stablehlo {
namespace {

std::string_view name_in_stablehlo(Op op, DType dtype) {
  switch (op) {
    case Op::neg: return "negate";
    case Op::round: return "round_nearest_even";
    case Op::exp: return "exponential";
    case Op::expm1: return "exponential_minus_one";
    case Op::log1p: return "log_plus_one";
    case Op::sin: return "sine";
    case Op::cos: return "cosine";
    case Op::bit_not: return "not";
    case Op::popcount: return "popcnt";
    case Op::leading_zeros: return "count_leading_zeros";
    case Op::bitcast: return "bitcast_convert";
    case Op::sub: return "subtract";
    case Op::mul: return "multiply";
    case Op::div: return "divide";
    case Op::rem: return "remainder";
    case Op::pow: return "power";
    case Op::max: return dtype == boolean ? "or" : "maximum";
    case Op::min: return dtype == boolean ? "and" : "minimum";
    case Op::bit_and: return "and";
    case Op::bit_or: return "or";
    case Op::bit_xor: return "xor";
    case Op::shift_right: return is_signed_integer(dtype) ? "shift_right_arithmetic" : "shift_right_logical";
    default: return to_string(op);
  }
}

}  // namespace

Value Writer::elementwise(const Operation& operation, Values operands, const Type& result) {
  for (Value& operand : operands) operand = apply(ir::broadcast(result.shape), {operand});
  const Op op = operation.op;
  const Value& x = operands.front();
  const Value& y = operands.back();
  if (is_unsigned_integer(x.dtype()) && op == Op::abs) return x;
  if (is_unsigned_integer(x.dtype()) && op == Op::sign) return with(Op::min, x, 1);
  switch (op) {
    case Op::convert: return convert(x, result.dtype);
    case Op::equal: return compare("EQ", x, y);
    case Op::not_equal: return compare("NE", x, y);
    case Op::less: return compare("LT", x, y);
    case Op::less_equal: return compare("LE", x, y);
    default: break;
  }
  Value plain = write(name_in_stablehlo(op, x.dtype()), operands, result);
  if (is_floating(x.dtype()) && (op == Op::div || (op == Op::mul && target_.is_cpu))) {
    // This hides the op from its user. XLA would multiply the divisors of a chain together, which can overflow, and has
    // LLVM fuse a product with a sum, after which a * a - a * a is not 0.
    return select(compare("EQ", plain, plain), plain, constant(std::numeric_limits<double>::quiet_NaN(), x.dtype()));
  }
  if (op == Op::log1p && x.dtype() == f64) {
    // XLA stretches its polynomial below the range that it was made for, which costs two digits.
    return select(with(Op::less, x, -0.29), apply(Op::log, {with(Op::add, x, 1)}), plain);
  }
  if (!is_integer(x.dtype()) || (op != Op::div && op != Op::rem)) return plain;
  return select(with(Op::equal, y, 0), op == Op::div ? y : x, plain);
}

Value Writer::compare(std::string_view direction, const Value& a, const Value& b, std::string_view float_order) {
  // The order is optional, but without it constants are folded as if they were unsigned.
  const std::string_view order = is_floating(a.dtype())         ? float_order
                                 : is_signed_integer(a.dtype()) ? "SIGNED"
                                                                : "UNSIGNED";
  return write("compare", {a, b}, {boolean, a.shape()},
               text("comparison_direction = #stablehlo<comparison_direction ", direction,
                    ">, compare_type = #stablehlo<comparison_type ", order, ">"));
}

Value Writer::convert(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == boolean) return with(Op::not_equal, x, 0);
  Value converted = write("convert", {x}, {dtype, x.shape()});
  if (!is_floating(x.dtype()) || is_floating(dtype)) return converted;
  // StableHLO leaves floats out of range to the device. A bound that rounds moves outward, where it still saturates.
  const Scalar lowest = Scalar::lowest(dtype);
  const Scalar highest = Scalar::highest(dtype);
  converted = select(with(Op::less_equal, x, lowest), constant(lowest, dtype), converted);
  converted = select(with(Op::less, x, highest), converted, constant(highest, dtype));
  return select(apply(Op::equal, {x, x}), converted, constant(0, dtype));
}

}  // namespace plait::stablehlo
