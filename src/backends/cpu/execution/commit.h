#pragma once

#include "ir/program.h"

// What the planner must know of an instruction to let it run in a commit, while readers of the variables wait.
namespace plait::cpu {

/// Whether its routine can throw, as a check, a loop that is cancelled or a library that allocates can.
bool can_fail(const ir::Operation& operation);

/// Roughly how many cycles a primitive or a fused op takes on one core.
double estimate_cycles(const ir::Program& program, const ir::Instruction& instruction);

}  // namespace plait::cpu
