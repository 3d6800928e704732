#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>

#include "backends/cpu/memory/block.h"
#include "ir/shape_rules.h"

// The primitives that are C++ or a library rather than generated loops. Eager ops and compiled programs share them.
namespace plait::cpu {

/// Elementwise work on a result that is seen as a matrix. The thread that has just computed a block calls this while
/// that is in its cache.
struct Epilogue {
  /// A generated kernel, or null.
  void (*kernel)(void* const* buffers, const std::int64_t* ranges) = nullptr;
  void* const* buffers = nullptr;

  /// The first row, the end of the rows, the first column and the end of the columns.
  void operator()(const std::array<std::int64_t, 4>& block) const {
    if (kernel != nullptr) kernel(buffers, block.data());
  }
};

/// One operation, prepared for its types. Any number of threads may run it at once.
struct Routine {
  /// `buffers` holds the results, then the operands.
  std::function<void(void* const* buffers, std::byte* scratch)> run;
  std::size_t scratch_bytes = 0;
  /// How it works, for printed plans.
  std::string note;

  /// Those that compute their result in blocks have this too. It does what `run` does, and reports each block once.
  std::function<void(void* const* buffers, std::byte* scratch, Epilogue epilogue)> run_in_blocks;
  /// The columns of the result, and a power of two that divides where each block starts.
  std::int64_t columns = 0, column_grain = 0;

  template <class Run>
  static Routine in_blocks(std::int64_t columns, std::int64_t panel, const Run& run, std::size_t scratch_bytes,
                           std::string note) {
    const auto alone = [run](void* const* buffers, std::byte* scratch) { run(buffers, scratch, Epilogue()); };
    return {alone, scratch_bytes, std::move(note), run, columns, panel & -panel};
  }

  /// The same routine with more scratch memory, which follows its own. First `prepare(buffers, more)` runs, and returns
  /// an array of the buffers to use.
  template <class Prepare>
  Routine after(std::size_t more_bytes, const Prepare& prepare) const {
    const std::size_t own = round_to_line(scratch_bytes);
    const auto prepared = [=](const auto& inner) {
      return [=](void* const* buffers, std::byte* scratch, auto... epilogue) {
        inner(prepare(buffers, scratch + own).data(), scratch, epilogue...);
      };
    };
    Routine whole = *this;
    whole.run = prepared(run);
    whole.scratch_bytes = own + more_bytes;
    if (run_in_blocks) whole.run_in_blocks = prepared(run_in_blocks);
    return whole;
  }
};

/// For operands that are not empty and need no widening, or that `stays_bf16`. A `dynamic_update` or `scatter` may be
/// given one buffer for its result and its first operand, and does not throw.
Routine make_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);

/// Whether it is a product of `bf16` that is faster as it is than widened. The processor sums those in `f32` too.
bool stays_bf16(const ir::Operation& operation, ir::OperandTypes operands);
/// Whether it is a `conv` of `f32` that the kernel for one filter on each channel takes.
bool has_depthwise_kernel(const ir::Operation& operation, const Type& input, const Type& filter);
bool conv_gains_from_bf16(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);

// What `make_routine` chooses from.
Routine movement_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);
Routine indexing_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);
Routine argsort_routine(const ir::Operation& operation, const Type& operand);
Routine cumulative_routine(const ir::Operation& operation, const Type& operand);
Routine dot_routine(const ir::Operation& operation, ir::OperandTypes operands);
Routine conv_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);
Routine packed_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result);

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
