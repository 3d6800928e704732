#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>
#include <string>

#include "backends/cpu/loops/nest.h"
#include "backends/cpu/target.h"
#include "plait/base/function_ref.h"

// From a nest to LLVM IR. A value is a scalar or a vector; booleans are `i1`, and 16-bit floats are their bits.
namespace plait::cpu {

using IRBuilder = llvm::IRBuilder<>;
using llvm::Value;

/// Adds the kernel to `module` as the function `name`, and returns its grain.
std::int64_t emit_kernel(const Nest& nest, const Target& target, const std::string& name, llvm::Module& module);

llvm::Type* register_type(IRBuilder& b, DType dtype);
Value* emit_constant(IRBuilder& b, std::uint64_t bits, DType dtype);

/// An elementwise primitive on operands of dtype `from` and of one width. Only casts read `to`.
Value* emit_elementwise(IRBuilder& b, ir::Op op, DType from, DType to, std::span<Value* const> operands);

/// A transcendental primitive on `f32` or `f64`.
Value* emit_math(IRBuilder& b, ir::Op op, std::span<Value* const> operands);

/// The lanes of the vector loop that is being emitted.
struct Lanes {
  int width = 1;
  /// How many are in use: the first `count`, or at run time the first `mask_count` if there is a `mask`.
  int count = 1;
  Value* mask = nullptr;
  Value* mask_count = nullptr;
  bool has_cheap_masks = false;
};

/// `buffer[offset + stride * lane + varying[lane]]`. `varying` and `guard` may be null.
struct Access {
  DType dtype;
  Value* buffer;
  Value* offset;
  std::int64_t stride = 0;
  Value* varying = nullptr;
  /// Memory is not touched where this is false.
  Value* guard = nullptr;
  /// In elements, or 0 if unknown.
  std::int64_t buffer_size = 0;
};

/// The vector 0, 1, 2, ... times `stride`.
Value* lane_numbers(llvm::Type* element, int width, std::int64_t stride = 1);

/// Which lanes are in use, or null if all are.
Value* active_lanes(IRBuilder& b, const Lanes& lanes);

Value* emit_scalar_load(IRBuilder& b, const Access& access);
void emit_scalar_store(IRBuilder& b, const Access& access, Value* value);

/// The most neighbours that `emit_vector_loads` fetches together for such an access.
int neighbour_limit(const Access& access);
/// One vector for the access, and one for each of the next `neighbours - 1` elements in memory.
std::vector<Value*> emit_vector_loads(IRBuilder& b, const Access& access, int neighbours, const Lanes& lanes,
                                      llvm::Type* index_type);
/// The reverse, for as many vectors as the access's stride.
void emit_vector_stores(IRBuilder& b, const Access& access, std::span<Value* const> vectors, const Lanes& lanes);

/// `condition ? rare() : usual()`, as a branch.
Value* emit_rarely(IRBuilder& b, Value* condition, detail::FunctionRef<Value*()> rare,
                   detail::FunctionRef<Value*()> usual);

/// A stack slot, in the entry block where LLVM expects it.
llvm::AllocaInst* make_slot(IRBuilder& b, llvm::Type* type);

}  // namespace plait::cpu
