#pragma once

#include <algorithm>

#include "ir/program.h"

namespace plait::ir {

/// Whether `test(owner, instruction)` holds for an instruction of the program, or of a region at any depth.
bool any_instruction(const Program& program, const auto& test) {
  return std::ranges::any_of(program.instructions(), [&](const Instruction& instruction) {
    return test(program, instruction) ||
           std::ranges::any_of(instruction.operation.regions,
                               [&](const ProgramPtr& region) { return any_instruction(*region, test); });
  });
}

}  // namespace plait::ir
