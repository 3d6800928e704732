#pragma once

#include <cstdint>
#include <optional>

#include "ir/program.h"
#include "ir/shape_rules.h"
#include "plait/base/function_ref.h"

// Rewrites that keep a program's parameters, results and meaning. Each is in the file of its name. They leave regions
// alone, which a back end optimizes when it compiles them.
namespace plait::passes {

/// Replaces each `call` with its body, unless it has a native kernel.
ir::ProgramPtr inline_calls(const ir::Program& program);

/// Replaces collectives with what they give when there is one replica.
ir::ProgramPtr run_alone(const ir::Program& program);

/// Applies identities that are exact, removes all work on empty tensors, and computes equal values once.
ir::ProgramPtr simplify(const ir::Program& program);

/// Removes what no result or effect needs, the unused outputs and carries of scans included.
ir::ProgramPtr remove_dead_code(const ir::Program& program);

/// Makes each sum or product of 16-bit floats one of `f32`, between conversions, but for the products that the back
/// end has kernels for.
using HasKernel = bool (*)(const ir::Operation& product, ir::OperandTypes operands);
ir::ProgramPtr widen_accumulators(const ir::Program& program, HasKernel has_kernel = nullptr);
/// Whether that applies to an operation whose first operand has `dtype`.
bool needs_widening(const ir::Operation& operation, DType dtype);

/// Writes a convolution with few products for each output, such as a depthwise one or a first layer on grey images, in
/// elementwise ops. It then fuses with its neighbours, where a library would work on mostly empty tiles.
ir::ProgramPtr expand_thin_convolutions(const ir::Program& program);

/// Writes a strided `conv_input_grad` as one product, which gives each place's window, and a sum of those that overlap.
ir::ProgramPtr expand_transposed_convolutions(const ir::Program& program);

/// Writes a large matrix, or a stack of any, times a vector as a reduction. It waits for memory, and so gains by
/// fusing.
ir::ProgramPtr expand_vector_products(const ir::Program& program);

/// Makes a strided convolution with a window of one pixel a slice and an unstrided one, which is a plain product.
ir::ProgramPtr unstride_convolutions(const ir::Program& program);

/// Makes each long reduction a reduction of partial ones, which run in parallel, read memory in order and round less.
ir::ProgramPtr split_reductions(const ir::Program& program);
/// A reduction with neighbouring axes of one kind merged, and axes of size 1 dropped.
struct MergedReduction {
  Shape shape;
  Dims axes;
};
MergedReduction merge_reduced_axes(const Shape& shape, const Dims& axes);
/// How many rows of `row_size` elements go into one partial reduction, out of `rows`.
std::int64_t rows_in_partial_reduction(std::int64_t rows, std::int64_t row_size);

/// Has a scan keep the products that a later one would compute again, as a gradient's does. Their bodies are
/// simplified.
ir::ProgramPtr share_scan_products(const ir::ProgramPtr& program);

/// Computes cheap values again in a gradient's backward half, with the same bits, where keeping them would take more
/// than `fewest_bytes`. `simplify` would undo it.
ir::ProgramPtr rematerialize(const ir::ProgramPtr& program, std::int64_t fewest_bytes);
/// Whether it is a stack of shallow products that are larger than their operands, as attention's scores are.
bool is_score(const ir::Program& program, const ir::Instruction& instruction);

// For writing passes, in `rewrite.cpp`.

/// For each value, the instructions that use it, in order. Null, which comes last, stands for the program's caller.
using Users = std::vector<std::vector<const ir::Instruction*>>;
Users users_of(const ir::Program& program);

/// Starts a copy of a program. The result gives the new value for each old one, and `copy` fills in the rest.
ir::Values copy_parameters(const ir::Program& program, ir::Builder& builder);
void copy(const ir::Instruction& instruction, ir::Builder& builder, ir::Values& renamed);

/// Returns the copy of `wanted`. First it calls `make` for each value that this is computed from and that has no copy
/// `known` yet, with the copies of its operands.
ir::Value copy_on_demand(const ir::Program& program, ir::Value wanted,
                         detail::FunctionRef<std::optional<ir::Value>(ir::Value)> known,
                         detail::FunctionRef<void(ir::Value, ir::Values)> make);

/// The program made by calling `replace` on each instruction, with operands that are already those of the new one.
using Replace = detail::FunctionRef<ir::Values(ir::Builder&, const ir::Operation&, ir::Values)>;
ir::ProgramPtr rewrite(const ir::Program& program, Replace replace);

}  // namespace plait::passes
