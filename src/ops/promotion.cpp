#include "ops/promotion.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "plait/ops/dtypes.h"
#include "tensor/emit.h"
#include "tensor/traced_number.h"

namespace plait {

namespace {

enum class Kind : std::uint8_t { logical, integral, floating };

Kind kind_of(DType dtype) {
  if (dtype == boolean) return Kind::logical;
  return is_floating(dtype) ? Kind::floating : Kind::integral;
}

int bit_count(DType dtype) { return 8 * static_cast<int>(size_of(dtype)); }

/// The narrowest dtype that holds both, unless there is none.
std::optional<DType> join(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == f16 && high == bf16) return f32;
  if (!is_signed_integer(low) || !is_unsigned_integer(high)) return high;
  if (high == u64) return none;
  return std::max(low, high == u8 ? i16 : high == u16 ? i32 : i64);
}

long double exact_value(Scalar number) {
  if (number.kind() == f64) return number.as<double>();
  if (number.kind() == i64) return static_cast<long double>(number.as<std::int64_t>());
  return static_cast<long double>(number.as<std::uint64_t>());
}

/// What converting `number` to `dtype` adds to it, apart from the rounding of a C++ float to a normal `f32`.
long double rounding_error(Scalar number, DType dtype) {
  if (dtype == f32 && number.kind() == f64 && std::isnormal(number.as<float>())) return 0;
  const long double given = exact_value(number);
  const long double rounded = exact_value(Scalar::from_bits(number.to_bits(dtype), dtype));
  return rounded == given || std::isnan(given) ? 0 : rounded - given;
}

}  // namespace

namespace detail {

DType promote(std::string_view op, DType a, DType b) {
  if (const auto joined = join(a, b)) return *joined;
  fail(op, ": no integer dtype holds both ", a, " and ", b, "; convert one with astype");
}

DType promote(std::string_view op, DType a, const Operand& b) {
  if (b.tensor() != nullptr) return promote(op, a, b.tensor()->dtype());
  return kind_of(b.number().kind()) <= kind_of(a) ? a : own_dtype(b);
}

DType promote(std::string_view op, const Operand& a, const Operand& b) {
  if (a.tensor() != nullptr) return promote(op, a.tensor()->dtype(), b);
  if (b.tensor() != nullptr) return promote(op, b.tensor()->dtype(), a);
  return std::max(own_dtype(a), own_dtype(b));
}

DType promote(std::string_view op, std::span<const Tensor> tensors) {
  if (tensors.empty()) fail(op, ": there must be at least one tensor");
  // Starting from the highest dtype, a float absorbs integers that would clash with each other.
  DType dtype = boolean;
  for (const Tensor& x : tensors) dtype = std::max(dtype, x.dtype());
  for (const Tensor& x : tensors) dtype = promote(op, dtype, x.dtype());
  return dtype;
}

DType own_dtype(const Operand& x) {
  if (x.tensor() != nullptr) return x.tensor()->dtype();
  const Scalar number = x.number();
  if (number.kind() == boolean) return boolean;
  if (number.kind() == f64) return f32;
  if (number.fits(i32)) return i32;
  return number.fits(i64) ? i64 : u64;
}

void check_fits(std::string_view op, Scalar number, DType dtype) {
  if (!number.fits(dtype)) fail(op, ": ", number, " does not fit in ", dtype, "; choose a wider dtype with astype");
}

DType dtype_holding(const Operand& x, DType dtype) {
  if (x.tensor() != nullptr || !is_floating(dtype) || dtype == f64) return dtype;
  // Most numbers are small and whole, and this is on the path of every eager op that has one.
  if (x.number().kind() != f64 && std::abs(x.number().as<float>()) <= 256) return dtype;
  return rounding_error(x.number(), dtype) == 0 ? dtype : dtype_holding(x, dtype == f32 ? f64 : f32);
}

Threshold::Threshold(std::string_view op, Scalar number, DType of_tensor) {
  // Integers stay as they are beside a fraction, since `f32` would round them.
  const bool saturates = is_integer(of_tensor) && number.kind() == f64 && !std::isnan(number.as<double>());
  const DType dtype = saturates ? of_tensor : promote(op, of_tensor, number);
  element = saturates ? scalar(number, dtype) : as_tensor(op, number, dtype);
  const long double error = rounding_error(number, dtype);
  is_below = error < 0;
  is_above = error > 0;
}

void check_integer(std::string_view op, std::string_view role, const Tensor& x) {
  if (is_integer(x.dtype())) return;
  fail(op, ": ", role, " must be integers, but got ", x.type(),
       x.dtype() == boolean ? "; to select by a mask, use where" : "; convert with astype");
}

Tensor as_tensor(std::string_view op, const Operand& x, DType dtype) {
  if (x.tensor() != nullptr) return astype(*x.tensor(), dtype);
  check_fits(op, x.number(), dtype);
  return scalar(x.number(), dtype);
}

Tensor as_element(std::string_view op, const Operand& x, DType dtype) {
  const bool whole_number = x.tensor() == nullptr && x.number().kind() != f64;
  if (!whole_number && promote(op, dtype, x) != dtype) {
    fail(op, ": a tensor of ", dtype, " cannot hold ", own_dtype(x), " values; convert one of them with astype");
  }
  return as_tensor(op, x, dtype);
}

const Shape& shape_of(const Operand& x) {
  static const Shape no_axes;
  return x.tensor() != nullptr ? x.tensor()->shape() : no_axes;
}

void check_broadcasts_to(std::string_view op, const Shape& from, const Shape& to) {
  const int added = to.size() - from.size();
  bool possible = added >= 0;
  for (int i = 0; possible && i < from.size(); ++i) possible = from[i] == 1 || from[i] == to[added + i];
  if (!possible) {
    fail(op, ": ", from, " does not broadcast to ", to, "; counting from the last, each size must match or be 1");
  }
}

Pair::Pair(std::string_view op, const Operand& a, const Operand& b, DType dtype) {
  if (a.tensor() != nullptr && b.tensor() != nullptr && shape_of(a) != shape_of(b)) {
    broadcast_shapes(op, shape_of(a), shape_of(b));
  }
  const auto hold = [&](int slot, const Operand& x) {
    if (x.tensor() != nullptr && x.tensor()->dtype() == dtype) {
      borrowed_[slot] = x.tensor();
    } else {
      converted_[slot] = as_tensor(op, x, dtype);
    }
  };
  hold(0, a);
  hold(1, b);
}

}  // namespace detail

Tensor astype(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const auto number = dtype == f64 ? detail::TracedNumber::of(x) : nullptr;
  return number ? number->as_f64() : detail::emit(ir::convert(dtype), {x});
}

Tensor bitcast(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : detail::emit(ir::bitcast(dtype), {x}); }

DType result_type(DType a, DType b) { return detail::promote("result_type", a, b); }

DType result_type(Operand a, Operand b) { return detail::promote("result_type", a, b); }

bool can_cast(DType from, DType to) { return kind_of(from) == kind_of(to) && join(from, to) == to; }

bool isdtype(DType dtype, std::string_view kind) {
  if (kind == "bool") return dtype == boolean;
  if (kind == "signed integer") return is_signed_integer(dtype);
  if (kind == "unsigned integer") return is_unsigned_integer(dtype);
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_floating(dtype);
  if (kind == "complex floating") return false;
  if (kind == "numeric") return dtype != boolean;
  fail("isdtype: '", kind, "' is not one of bool, signed integer, unsigned integer, integral, real floating, numeric");
}

FloatInfo finfo(DType dtype) {
  if (!is_floating(dtype)) fail("finfo: ", dtype, " is not floating; for integers use iinfo");
  const int fraction_bits = dtype == f16 ? 10 : dtype == bf16 ? 7 : dtype == f32 ? 23 : 52;
  const int exponent_bits = bit_count(dtype) - 1 - fraction_bits;
  const int max_exponent = (1 << (exponent_bits - 1)) - 1;
  const double eps = std::ldexp(1.0, -fraction_bits);
  const double largest = std::ldexp(2 - eps, max_exponent);
  return {bit_count(dtype), eps, largest, -largest, std::ldexp(1.0, 1 - max_exponent)};
}

IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) fail("iinfo: ", dtype, " is not an integer dtype; for floats use finfo");
  return {bit_count(dtype), Scalar::highest(dtype).as<std::uint64_t>(), Scalar::lowest(dtype).as<std::int64_t>()};
}

}  // namespace plait
