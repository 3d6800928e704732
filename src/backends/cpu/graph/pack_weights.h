#pragma once

#include <vector>

#include "backends/cpu/kernels/routine.h"
#include "ir/program.h"
#include "runtime/prepared_weights.h"

// Convolutions and dense layers that run on Plait's own kernels. In a program, one is a `call` that only this back
// end understands, whose weights are packed by ordinary instructions before it.
namespace plait::cpu {

/// Replaces products with weights, together with the scale, bias, residual and ReLU after them. `stable`
/// marks the parameters that are weights, so that packing them is paid for once.
ir::ProgramPtr form_layers(const ir::Program& program, const std::vector<bool>& stable);

/// Takes the packing of stable weights out of a program that has layers.
runtime::SplitProgram split_off_packing(const ir::ProgramPtr& program, const std::vector<bool>& stable);

bool is_layer(const ir::Operation& operation);
Routine layer_routine(const ir::Operation& operation, const std::vector<Type>& operands, const Type& result);

}  // namespace plait::cpu
