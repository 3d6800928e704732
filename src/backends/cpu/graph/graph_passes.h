#pragma once

#include <cstdint>
#include <vector>

#include "passes/passes.h"
#include "runtime/prepared_weights.h"

// The CPU's rewrites of whole programs. Each keeps a program's meaning, and is in the file of its name.
namespace plait::cpu {

/// Runs all of them, in order. `stable` is that of `runtime::CompileOptions`.
ir::ProgramPtr optimize(const ir::Program& program, const std::vector<bool>& stable = {});

/// Makes each composite that the attention kernel takes a fused op, with the views around it.
ir::ProgramPtr fuse_attention_views(const ir::Program& program);

/// Makes each convolution or matmul on weights a `packed_conv` or a `winograd_conv`, whose filter ordinary instructions
/// pack. `stable` marks the parameters that are weights, so that packing them is paid for once.
ir::ProgramPtr pack_weights(const ir::Program& program, const std::vector<bool>& stable);
/// Takes that packing out of a program, and with it the work on vectors that follow such an op, as batch norm's scale
/// does.
runtime::SplitProgram split_off_packing(const ir::ProgramPtr& program, const std::vector<bool>& stable);

/// Makes the checks between two other effects or loops one test. Only if that fails are they done one by one.
ir::ProgramPtr gather_checks(const ir::ProgramPtr& program);

/// Takes the work on weights out of loops, such as a recurrent layer's. They are packed once before the loop, and
/// their gradient is one deep product after it, rather than a shallow one added to a carry in each iteration.
ir::ProgramPtr hoist_loop_weights(const ir::ProgramPtr& program);
/// The packing alone, for a loop that is about to be added. The packed weights become further constants.
void pack_loop_weights(ir::Builder& builder, ir::Operation& loop, ir::Values& operands);

/// Writes a convolution with few products for each output, such as a first layer on grey images, in
/// elementwise ops. It then fuses with its neighbours, where a library would work on mostly empty tiles.
ir::ProgramPtr expand_thin_convolutions(const ir::Program& program);

/// Writes a strided `conv_input_grad` as one product, which gives each place's window, and a sum of those that overlap.
ir::ProgramPtr expand_transposed_convolutions(const ir::Program& program);

/// Writes a large matrix, or a stack of any, times a vector as a reduction. It waits for memory, and so gains by
/// fusing.
ir::ProgramPtr expand_matvecs(const ir::Program& program);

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

/// Moves the reads of an array before the write that replaces it, so that the write can be in place. Other passes would
/// undo it, so it is not part of `optimize`, and runs just before a plan is made.
ir::ProgramPtr read_before_writes(const ir::ProgramPtr& program);

/// Has a scan keep the products that a later one would compute again, as a gradient's does. Their bodies are
/// simplified.
ir::ProgramPtr share_scan_matmuls(const ir::ProgramPtr& program);

/// Computes cheap values again in a gradient's backward half, with the same bits, where keeping them would take more
/// than `fewest_bytes`. `simplify` would undo it.
ir::ProgramPtr rematerialize(const ir::ProgramPtr& program, std::int64_t fewest_bytes);
/// Whether it is a stack of shallow products that are larger than their operands, as attention's scores are.
bool is_score(const ir::Program& program, const ir::Instruction& instruction);

}  // namespace plait::cpu
