// The elementwise primitives, written once for eager and compiled code, scalars and vectors.

#include "backends/cpu/codegen/emit.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

using ir::Op;
using llvm::ConstantFP;
using llvm::ConstantInt;
namespace Intrinsic = llvm::Intrinsic;

llvm::Type* like(Value* value, llvm::Type* element) { return value->getType()->getWithNewType(element); }
bool is_half(DType dtype) { return accumulator_of(dtype) != dtype; }

Value* widen(IRBuilder& b, Value* x, DType dtype) {
  llvm::Type* single = like(x, b.getFloatTy());
  if (dtype == f16) return b.CreateFPExt(b.CreateBitCast(x, like(x, b.getHalfTy())), single);
  return b.CreateBitCast(b.CreateShl(b.CreateZExt(x, like(x, b.getInt32Ty())), 16), single);
}

Value* narrow(IRBuilder& b, Value* x, DType dtype) {
  llvm::Type* half_bits = like(x, b.getInt16Ty());
  if (dtype == f16) return b.CreateBitCast(b.CreateFPTrunc(x, like(x, b.getHalfTy())), half_bits);
  // By hand, since the hardware's conversion flushes subnormals: to nearest, ties to even, and NaN stays NaN.
  Value* bits = b.CreateBitCast(x, like(x, b.getInt32Ty()));
  Value* bias = b.CreateAdd(b.CreateAnd(b.CreateLShr(bits, 16), 1), ConstantInt::get(bits->getType(), 0x7fff));
  Value* rounded = b.CreateSelect(b.CreateFCmpUNO(x, x), b.CreateOr(bits, 0x400000), b.CreateAdd(bits, bias));
  return b.CreateTrunc(b.CreateLShr(rounded, 16), half_bits);
}

/// Truncates and saturates. LLVM's own saturating conversion takes vectors apart on x86.
Value* float_to_integer(IRBuilder& b, Value* x, DType to) {
  const auto bound = [&](Scalar value) { return ConstantFP::get(x->getType(), value.as<double>()); };
  llvm::Type* type = like(x, register_type(b, to));
  const Scalar lowest = Scalar::lowest(to);
  Value* raised = b.CreateSelect(b.CreateFCmpOGT(x, bound(lowest)), x, bound(lowest));
  llvm::Type* through = size_of(to) < 4 ? like(x, b.getInt32Ty()) : type;
  Value* whole = to == u32 || to == u64 ? b.CreateFPToUI(raised, through) : b.CreateFPToSI(raised, through);
  Value* result = b.CreateSelect(b.CreateFCmpOGE(x, bound(Scalar::highest(to))),
                                 ConstantInt::get(type, Scalar::highest(to).to_bits(to)), b.CreateTrunc(whole, type));
  return is_signed_integer(to) ? b.CreateSelect(b.CreateFCmpUNO(x, x), ConstantInt::get(type, 0), result) : result;
}

Value* convert(IRBuilder& b, Value* x, DType from, DType to) {
  if (from == to) return x;
  if (is_half(from)) return convert(b, widen(b, x, from), f32, to);
  if (is_half(to)) return narrow(b, convert(b, x, from, f32), to);
  Value* zero = llvm::Constant::getNullValue(x->getType());
  if (to == boolean) return is_floating(from) ? b.CreateFCmpUNE(x, zero) : b.CreateICmpNE(x, zero);
  llvm::Type* type = like(x, register_type(b, to));
  if (is_floating(from)) return is_floating(to) ? b.CreateFPCast(x, type) : float_to_integer(b, x, to);
  if (is_floating(to)) return is_signed_integer(from) ? b.CreateSIToFP(x, type) : b.CreateUIToFP(x, type);
  return b.CreateIntCast(x, type, is_signed_integer(from));
}

/// The comparison and select are what the hardware's own instruction does, which leaves only a NaN in `y` to mend.
Value* float_extremum(IRBuilder& b, Op op, Value* x, Value* y) {
  Value* winner = b.CreateSelect(op == Op::max ? b.CreateFCmpOGT(y, x) : b.CreateFCmpOLT(y, x), y, x);
  return b.CreateSelect(b.CreateFCmpUNO(y, y), y, winner);
}

Value* on_floats(IRBuilder& b, Op op, std::span<Value* const> operands) {
  Value* x = operands.front();
  Value* y = operands.back();
  switch (op) {
    case Op::neg: return b.CreateFNeg(x);
    case Op::abs: return b.CreateUnaryIntrinsic(Intrinsic::fabs, x);
    case Op::sign:
      return b.CreateSelect(b.CreateFCmpONE(x, ConstantFP::get(x->getType(), 0)),
                            b.CreateCopySign(ConstantFP::get(x->getType(), 1), x), x);
    case Op::floor: return b.CreateUnaryIntrinsic(Intrinsic::floor, x);
    case Op::ceil: return b.CreateUnaryIntrinsic(Intrinsic::ceil, x);
    case Op::round: return b.CreateUnaryIntrinsic(Intrinsic::roundeven, x);
    case Op::sqrt: return b.CreateUnaryIntrinsic(Intrinsic::sqrt, x);
    case Op::add: return b.CreateFAdd(x, y);
    case Op::sub: return b.CreateFSub(x, y);
    case Op::mul: return b.CreateFMul(x, y);
    case Op::div: return b.CreateFDiv(x, y);
    case Op::rem: return b.CreateFRem(x, y);
    case Op::max:
    case Op::min: return float_extremum(b, op, x, y);
    case Op::equal: return b.CreateFCmpOEQ(x, y);
    case Op::not_equal: return b.CreateFCmpUNE(x, y);
    case Op::less: return b.CreateFCmpOLT(x, y);
    case Op::less_equal: return b.CreateFCmpOLE(x, y);
    default: return emit_math(b, op, operands);
  }
}

/// The hardware traps on a divisor of 0, and on the lowest value over -1, so those divide by 1 and are mended after.
Value* divide(IRBuilder& b, Op op, bool is_signed, Value* x, Value* y) {
  Value* zero = ConstantInt::get(x->getType(), 0);
  Value* by_zero = b.CreateICmpEQ(y, zero);
  Value* by_minus_one = b.CreateICmpEQ(y, llvm::Constant::getAllOnesValue(x->getType()));
  Value* safe =
      b.CreateSelect(is_signed ? b.CreateOr(by_zero, by_minus_one) : by_zero, ConstantInt::get(x->getType(), 1), y);
  Value* quotient = nullptr;
  if (x->getType()->isVectorTy() && x->getType()->getScalarSizeInBits() <= 32 && !llvm::isa<llvm::Constant>(safe)) {
    // There is no vector division of integers, but that of doubles is exact for these.
    llvm::Type* wide = like(x, b.getDoubleTy());
    quotient = is_signed
                   ? b.CreateFPToSI(b.CreateFDiv(b.CreateSIToFP(x, wide), b.CreateSIToFP(safe, wide)), x->getType())
                   : b.CreateFPToUI(b.CreateFDiv(b.CreateUIToFP(x, wide), b.CreateUIToFP(safe, wide)), x->getType());
  } else {
    quotient = is_signed ? b.CreateSDiv(x, safe) : b.CreateUDiv(x, safe);
  }
  if (is_signed) quotient = b.CreateSelect(by_minus_one, b.CreateNeg(x), quotient);
  quotient = b.CreateSelect(by_zero, zero, quotient);
  return op == Op::div ? quotient : b.CreateSub(x, b.CreateMul(quotient, y));
}

Value* shift(IRBuilder& b, Op op, bool is_signed, Value* x, Value* y) {
  Value* last_bit = ConstantInt::get(x->getType(), x->getType()->getScalarSizeInBits() - 1);
  Value* fits = b.CreateICmpULE(y, last_bit);
  if (op == Op::shift_right && is_signed) return b.CreateAShr(x, b.CreateSelect(fits, y, last_bit));
  Value* shifted = op == Op::shift_left ? b.CreateShl(x, y) : b.CreateLShr(x, y);
  return b.CreateSelect(fits, shifted, ConstantInt::get(x->getType(), 0));
}

Value* on_integers(IRBuilder& b, Op op, DType dtype, Value* x, Value* y) {
  const bool is_signed = is_signed_integer(dtype);
  const auto larger = is_signed ? Intrinsic::smax : Intrinsic::umax;
  const auto smaller = is_signed ? Intrinsic::smin : Intrinsic::umin;
  switch (op) {
    case Op::neg: return b.CreateNeg(x);
    case Op::abs: return is_signed ? b.CreateBinaryIntrinsic(Intrinsic::abs, x, b.getFalse()) : x;
    case Op::sign: {
      Value* capped = b.CreateBinaryIntrinsic(smaller, x, ConstantInt::get(x->getType(), 1));
      return is_signed ? b.CreateBinaryIntrinsic(larger, capped, llvm::Constant::getAllOnesValue(x->getType()))
                       : capped;
    }
    case Op::bit_not: return b.CreateNot(x);
    case Op::popcount: return b.CreateUnaryIntrinsic(Intrinsic::ctpop, x);
    case Op::leading_zeros: return b.CreateBinaryIntrinsic(Intrinsic::ctlz, x, b.getFalse());
    case Op::add: return b.CreateAdd(x, y);
    case Op::sub: return b.CreateSub(x, y);
    case Op::mul: return b.CreateMul(x, y);
    case Op::div:
    case Op::rem: return divide(b, op, is_signed, x, y);
    case Op::max: return dtype == boolean ? b.CreateOr(x, y) : b.CreateBinaryIntrinsic(larger, x, y);
    case Op::min: return dtype == boolean ? b.CreateAnd(x, y) : b.CreateBinaryIntrinsic(smaller, x, y);
    case Op::bit_and: return b.CreateAnd(x, y);
    case Op::bit_or: return b.CreateOr(x, y);
    case Op::bit_xor: return b.CreateXor(x, y);
    case Op::shift_left:
    case Op::shift_right: return shift(b, op, is_signed, x, y);
    case Op::equal: return b.CreateICmpEQ(x, y);
    case Op::not_equal: return b.CreateICmpNE(x, y);
    case Op::less: return is_signed ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
    case Op::less_equal: return is_signed ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
    default: fail(op, ": the CPU has no kernel for ", dtype);
  }
}

}  // namespace

llvm::Type* register_type(IRBuilder& b, DType dtype) {
  if (dtype == f32) return b.getFloatTy();
  if (dtype == f64) return b.getDoubleTy();
  return b.getIntNTy(dtype == boolean ? 1 : 8 * size_of(dtype));
}

Value* emit_constant(IRBuilder& b, std::uint64_t bits, DType dtype) {
  llvm::Type* type = register_type(b, dtype);
  return b.CreateBitCast(b.getIntN(type->getScalarSizeInBits(), bits), type);
}

Value* emit_elementwise(IRBuilder& b, Op op, DType from, DType to, std::span<Value* const> operands) {
  Value* x = operands.front();
  if (op == Op::select) return b.CreateSelect(x, operands[1], operands[2]);
  if (op == Op::convert) return convert(b, x, from, to);
  if (op == Op::bitcast) return b.CreateBitCast(x, like(x, register_type(b, to)));
  if (!is_floating(from)) return on_integers(b, op, from, x, operands.back());
  if (!is_half(from)) return on_floats(b, op, operands);
  std::vector<Value*> widened;
  for (Value* operand : operands) widened.push_back(widen(b, operand, from));
  Value* result = on_floats(b, op, widened);
  return family(op) == ir::Family::comparison ? result : narrow(b, result, from);
}

}  // namespace plait::cpu
