#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>

#include "ir/shape_rules.h"

// The primitives that are C++ or a library rather than generated loops. Eager ops and compiled programs share them.
namespace plait::cpu {

/// One operation, prepared for its types. Any number of threads may run it at once.
struct Routine {
  /// `buffers` holds the results, then the operands.
  std::function<void(void* const* buffers, std::byte* scratch)> run;
  std::size_t scratch_bytes = 0;
  /// How it works, for printed plans.
  std::string note;
};

/// For operands that are not empty and need no widening, or that `stays_bf16`. A `dynamic_update` or `scatter` may be
/// given one buffer for its result and its first operand, and does not throw.
Routine make_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);

/// Whether it is a product of `bf16` that is faster as it is than widened. The processor sums those in `f32` too.
bool stays_bf16(const ir::Operation& operation, ir::OperandTypes operands);
bool conv_gains_from_bf16(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);

// What `make_routine` chooses from.
Routine movement_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);
Routine indexing_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);
Routine argsort_routine(const ir::Operation& operation, const Type& operand);
Routine cumulative_routine(const ir::Operation& operation, const Type& operand);
Routine dot_routine(const ir::Operation& operation, ir::OperandTypes operands);
Routine conv_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);

/// Returns `visit(std::type_identity<T>())` for the C++ type of `dtype`, which is not a 16-bit float.
template <class Visit>
auto with_element_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case i8: return visit(std::type_identity<std::int8_t>());
    case i16: return visit(std::type_identity<std::int16_t>());
    case i32: return visit(std::type_identity<std::int32_t>());
    case i64: return visit(std::type_identity<std::int64_t>());
    case u16: return visit(std::type_identity<std::uint16_t>());
    case u32: return visit(std::type_identity<std::uint32_t>());
    case u64: return visit(std::type_identity<std::uint64_t>());
    case f32: return visit(std::type_identity<float>());
    case f64: return visit(std::type_identity<double>());
    default: return visit(std::type_identity<std::uint8_t>());
  }
}

/// The type in which sums and products of `T` wrap instead of overflowing.
template <class T>
using Wrapping =
    std::conditional_t<std::is_floating_point_v<T>, T, std::conditional_t<sizeof(T) == 8, std::uint64_t, unsigned>>;

}  // namespace plait::cpu
