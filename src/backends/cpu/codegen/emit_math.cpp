// Transcendental functions. Those of `f32` are vector code that is good to about 2 units in the last place; those of
// `f64` call the C library for each lane. The polynomials are minimax fits of relative error on the stated interval.

#include <llvm/IR/Module.h>

#include <cmath>
#include <initializer_list>
#include <limits>
#include <numbers>

#include "backends/cpu/codegen/emit.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

using ir::Op;
namespace Intrinsic = llvm::Intrinsic;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
// log(2) and pi / 2 as sums of floats.
constexpr double ln2_high = 0x1.62e43p-1;
constexpr double ln2_low = -0x1.05c61p-29;
constexpr double half_pi_parts[] = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};

Value* call_c_library(IRBuilder& b, Op op, std::span<Value* const> operands) {
  llvm::Type* type = operands.front()->getType();
  llvm::Type* element = type->getScalarType();
  const std::string name = std::string(to_string(op)) + (element->isFloatTy() ? "f" : "");
  const llvm::FunctionCallee function = b.GetInsertBlock()->getModule()->getOrInsertFunction(
      name, llvm::FunctionType::get(element, std::vector(operands.size(), element), false));
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  if (vector == nullptr) return b.CreateCall(function, {operands.data(), operands.size()});
  Value* result = llvm::PoisonValue::get(type);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    std::vector<Value*> arguments;
    for (Value* operand : operands) arguments.push_back(b.CreateExtractElement(operand, lane));
    result = b.CreateInsertElement(result, b.CreateCall(function, arguments), lane);
  }
  return result;
}

/// Formulas on floats of one LLVM type.
class Math {
 public:
  Math(IRBuilder& builder, llvm::Type* type)
      : b_(builder),
        type_(type),
        integer_(type->getWithNewType(builder.getIntNTy(type->getScalarSizeInBits()))),
        fraction_bits_(type->getScalarType()->isFloatTy() ? 23 : 52) {}

  Value* exp(Value* x) {
    // At the lower bound both factors are 0, so a masked score meets no subnormal arithmetic, which is slow.
    const auto [n, growth] = split_exponential(at_most(at_least(x, -176), 89));
    // Two factors, since the result may be subnormal or infinite, and a power of two made from bits cannot be.
    Value* half = b_.CreateAShr(n, 1);
    Value* first = power_of_two(half);
    return b_.CreateFMul(fma(growth, first, first), power_of_two(b_.CreateSub(n, half)));
  }

  Value* expm1(Value* x) {
    Value* moderate = moderate_expm1(at_most(at_least(x, -20), 20));
    return b_.CreateSelect(b_.CreateFCmpOGT(x, number(20)), exp(x), b_.CreateCopySign(moderate, x));
  }

  Value* tanh(Value* x) {
    Value* growth = moderate_expm1(b_.CreateFMul(at_most(abs(x), 10), number(2)));
    return b_.CreateCopySign(b_.CreateFDiv(growth, b_.CreateFAdd(growth, number(2))), x);
  }

  Value* erf(Value* x) {
    Value* size = at_most(abs(x), 4);
    // log(erfc(x)) / x on [0, 4].
    // The small terms are summed beside the large ones, since the chain of operations is what takes the time.
    Value* low = polynomial(size, {-1.12837921, -0.636616495, -0.102814421, 0.019321745});
    Value* high = polynomial(size, {-0.000205755282, -0.00125171921, 0.000380991227, -4.07066751e-05});
    Value* rate = fma(square(square(size)), high, low);
    return b_.CreateCopySign(moderate_expm1(b_.CreateFMul(rate, size)), x);
  }

  Value* log(Value* x) {
    Value* subnormal = b_.CreateFCmpOLT(x, number(0x1p-126));
    auto [n, mantissa] = split_logarithm(b_.CreateSelect(subnormal, b_.CreateFMul(x, number(0x1p23)), x));
    n = b_.CreateSelect(subnormal, b_.CreateFSub(n, number(23)), n);
    Value* m = b_.CreateFSub(mantissa, number(1));
    // (log(1 + m) - m) / m^2 on [sqrt(1/2) - 1, sqrt(2) - 1].
    Value* curve = polynomial(m, {-0.499999883, 0.333333257, -0.250015831, 0.200019746, -0.166090812, 0.141818134,
                                  -0.132429865, 0.129044999, -0.076218596});
    Value* small = b_.CreateFAdd(m, fma(square(m), curve, b_.CreateFMul(n, number(ln2_low))));
    return with_log_limits(x, fma(n, number(ln2_high), small));
  }

  Value* log1p(Value* x) {
    // What rounding took from 1 + x comes back through the derivative.
    Value* sum = b_.CreateFAdd(x, number(1));
    Value* lost = b_.CreateFDiv(b_.CreateFSub(x, b_.CreateFSub(sum, number(1))), sum);
    Value* result = b_.CreateFAdd(log(sum), b_.CreateSelect(b_.CreateFCmpORD(lost, lost), lost, number(0)));
    return b_.CreateSelect(b_.CreateFCmpOEQ(sum, number(1)), x, result);
  }

  /// x is k * pi / 2 + r, with k even for the sine and odd for the cosine, so that both are plus or minus sin(r).
  Value* sin_or_cos(Op op, Value* x) {
    Value* size = abs(x);
    const bool is_cos = op == Op::cos;
    const auto [turns, whole] = nearest(fma(size, number(std::numbers::inv_pi), number(is_cos ? 0.5 : 0)));
    Value* k = fma(turns, number(2), number(is_cos ? -1 : 0));
    Value* r = size;
    for (const double part : half_pi_parts) r = fma(k, number(-part), r);
    // (sin(r) / r - 1) / r^2 in r^2, for r up to 1.01 * pi / 2.
    Value* curve = polynomial(square(r), {-0.166666589, 0.00833304952, -0.000198083053, 2.60277586e-06});
    Value* sine = at_least(at_most(fma(b_.CreateFMul(square(r), r), curve, r), 1), -1);
    Value* sign = b_.CreateShl(whole, 31);
    if (!is_cos) sign = b_.CreateXor(sign, b_.CreateAnd(bits(x), 0x80000000));
    Value* result = b_.CreateBitCast(b_.CreateXor(bits(sine), sign), type_);
    return unless_beyond(b_.CreateFCmpOGT(size, number(30000)), result, op, x);
  }

  Value* atan2(Value* y, Value* x) {
    Value* steep = b_.CreateFCmpOGT(abs(y), abs(x));
    Value* ratio = b_.CreateFDiv(abs(b_.CreateSelect(steep, x, y)), abs(b_.CreateSelect(steep, y, x)));
    ratio = b_.CreateSelect(b_.CreateFCmpOEQ(abs(x), abs(y)), b_.CreateUIToFP(b_.CreateFCmpONE(y, number(0)), type_),
                            ratio);
    // (atan(t) / t - 1) / t^2 in t^2 on [0, 1].
    Value* curve = polynomial(square(ratio), {-0.333331527, 0.199937728, -0.142110551, 0.106660037, -0.0755221217,
                                              0.0432118343, -0.0163679108, 0.00292068769});
    Value* angle = fma(b_.CreateFMul(square(ratio), ratio), curve, ratio);
    angle = b_.CreateSelect(steep, b_.CreateFSub(number(std::numbers::pi / 2), angle), angle);
    angle = b_.CreateSelect(sign_bit(x), b_.CreateFSub(number(std::numbers::pi), angle), angle);
    return b_.CreateCopySign(angle, y);
  }

  Value* pow(Value* x, Value* y) {
    // In doubles, since the error of the logarithm is multiplied by y.
    llvm::Type* wide = type_->getWithNewType(b_.getDoubleTy());
    Value* size =
        b_.CreateFPTrunc(Math(b_, wide).positive_pow(b_.CreateFPExt(abs(x), wide), b_.CreateFPExt(y, wide)), type_);
    const auto is_whole = [&](Value* v) { return b_.CreateFCmpOEQ(b_.CreateUnaryIntrinsic(Intrinsic::floor, v), v); };
    Value* odd = b_.CreateAnd(is_whole(y), b_.CreateNot(is_whole(b_.CreateFMul(y, number(0.5)))));
    Value* one = b_.CreateOr(b_.CreateFCmpOEQ(y, number(0)), b_.CreateFCmpOEQ(abs(x), number(1)));
    Value* result = b_.CreateSelect(one, number(1), size);
    result = b_.CreateSelect(odd, b_.CreateCopySign(result, x), result);
    Value* negative = b_.CreateAnd(b_.CreateFCmpOLT(x, number(0)), b_.CreateFCmpOGT(x, number(-infinity)));
    return b_.CreateSelect(b_.CreateAnd(negative, b_.CreateNot(is_whole(y))), number(not_a_number), result);
  }

 private:
  Value* number(double value) { return llvm::ConstantFP::get(type_, value); }
  Value* bits(Value* x) { return b_.CreateBitCast(x, integer_); }
  Value* abs(Value* x) { return b_.CreateUnaryIntrinsic(Intrinsic::fabs, x); }
  Value* square(Value* x) { return b_.CreateFMul(x, x); }
  Value* sign_bit(Value* x) { return b_.CreateIsNeg(bits(x)); }
  Value* fma(Value* x, Value* y, Value* z) { return b_.CreateFMA(x, y, z); }
  // NaN passes through these.
  Value* at_least(Value* x, double bound) {
    return b_.CreateSelect(b_.CreateFCmpOGT(number(bound), x), number(bound), x);
  }
  Value* at_most(Value* x, double bound) {
    return b_.CreateSelect(b_.CreateFCmpOLT(number(bound), x), number(bound), x);
  }

  /// The coefficients start with the constant one.
  Value* polynomial(Value* x, std::initializer_list<double> coefficients) {
    Value* sum = nullptr;
    for (const double next : llvm::reverse(coefficients)) {
      sum = sum == nullptr ? number(next) : fma(sum, x, number(next));
    }
    return sum;
  }

  /// The nearest whole number, as a float and as an integer. Adding 1.5 * 2^fraction_bits leaves it in the low bits.
  std::pair<Value*, Value*> nearest(Value* x) {
    Value* shift = number(std::ldexp(1.5, fraction_bits_));
    Value* shifted = b_.CreateFAdd(x, shift);
    return {b_.CreateFSub(shifted, shift), b_.CreateSub(bits(shifted), bits(shift))};
  }

  Value* power_of_two(Value* n) {
    return b_.CreateBitCast(b_.CreateAdd(b_.CreateShl(n, fraction_bits_), bits(number(1))), type_);
  }

  /// An integer n and a small g with exp(x) = 2^n * (1 + g).
  std::pair<Value*, Value*> split_exponential(Value* x) {
    const auto [n, whole] = nearest(b_.CreateFMul(x, number(std::numbers::log2e)));
    Value* r = fma(n, number(-ln2_low), fma(n, number(-ln2_high), x));
    // (expm1(r) - r) / r^2 for r up to log(2) / 2 in size: a fit for floats, and the Taylor series for doubles.
    Value* curve = fraction_bits_ == 23
                       ? polynomial(r, {0.499999981, 0.166665432, 0.0416672018, 0.00836658044, 0.00138825102})
                       : polynomial(r, {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320});
    return {whole, fma(square(r), curve, r)};
  }

  /// For x up to 80 in size.
  Value* moderate_expm1(Value* x) {
    const auto [n, growth] = split_exponential(x);
    Value* scale = power_of_two(n);
    return fma(growth, scale, b_.CreateFSub(scale, number(1)));
  }

  /// A whole n and an m from sqrt(1/2) to sqrt(2) with x = 2^n * m, for a normal x.
  std::pair<Value*, Value*> split_logarithm(Value* x) {
    Value* n = b_.CreateAShr(b_.CreateSub(bits(x), bits(number(std::numbers::sqrt2 / 2))), fraction_bits_);
    return {b_.CreateSIToFP(b_.CreateTrunc(n, type_->getWithNewType(b_.getInt32Ty())), type_),
            b_.CreateBitCast(b_.CreateSub(bits(x), b_.CreateShl(n, fraction_bits_)), type_)};
  }

  Value* with_log_limits(Value* x, Value* logarithm) {
    logarithm = b_.CreateSelect(b_.CreateFCmpOLT(x, number(infinity)), logarithm, x);
    logarithm = b_.CreateSelect(b_.CreateFCmpOEQ(x, number(0)), number(-infinity), logarithm);
    return b_.CreateSelect(b_.CreateFCmpOLT(x, number(0)), number(not_a_number), logarithm);
  }

  /// In doubles, for a result that is rounded to a float. log(m) is 2 * atanh((m - 1) / (m + 1)).
  Value* positive_pow(Value* x, Value* y) {
    const auto [n, m] = split_logarithm(x);
    Value* s = b_.CreateFDiv(b_.CreateFSub(m, number(1)), b_.CreateFAdd(m, number(1)));
    Value* series = polynomial(square(s), {2., 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13});
    Value* logarithm = with_log_limits(x, fma(n, number(std::numbers::ln2), b_.CreateFMul(s, series)));
    const auto [k, growth] = split_exponential(at_most(at_least(b_.CreateFMul(y, logarithm), -120), 120));
    return fma(growth, power_of_two(k), power_of_two(k));
  }

  /// `quick`, except in the rare lanes that are `beyond` its reach, which get the C library's answer.
  Value* unless_beyond(Value* beyond, Value* quick, Op op, Value* x) {
    return emit_rarely(
        b_, type_->isVectorTy() ? b_.CreateOrReduce(beyond) : beyond,
        [&] { return b_.CreateSelect(beyond, call_c_library(b_, op, {&x, 1}), quick); }, [&] { return quick; });
  }

  IRBuilder& b_;
  llvm::Type* type_;
  llvm::Type* integer_;
  int fraction_bits_;
};

}  // namespace

Value* emit_math(IRBuilder& b, Op op, std::span<Value* const> operands) {
  Value* x = operands.front();
  if (x->getType()->getScalarType()->isDoubleTy()) return call_c_library(b, op, operands);
  Math math(b, x->getType());
  switch (op) {
    case Op::exp: return math.exp(x);
    case Op::expm1: return math.expm1(x);
    case Op::log: return math.log(x);
    case Op::log1p: return math.log1p(x);
    case Op::tanh: return math.tanh(x);
    case Op::erf: return math.erf(x);
    case Op::atan2: return math.atan2(x, operands.back());
    case Op::pow: return math.pow(x, operands.back());
    case Op::sin:
    case Op::cos: return math.sin_or_cos(op, x);
    default: fail(op, ": the CPU has no kernel for floats");
  }
}

}  // namespace plait::cpu
