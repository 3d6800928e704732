#pragma once

#include <memory>
#include <vector>

#include "runtime/backend.h"

// The work that a program does on weights alone, such as folding batch norm and packing filters, runs once for each
// version of those weights. This takes it out of the program, and `preparation.h` keeps its results.
namespace plait::runtime {

/// Which values depend on nothing but stable parameters, through cheap instructions.
std::vector<bool> stable_values(const ir::Program& program, const std::vector<bool>& stable);

struct SplitProgram {
  /// The original, with the prepared values as further parameters.
  ir::ProgramPtr main;
  /// Null if there is nothing to prepare.
  ir::ProgramPtr prepare;
  /// Which of the original's parameters those of `prepare` are.
  std::vector<std::size_t> weights;
};

/// Takes out of a program the operands that are computed from stable parameters, where `is_worth_keeping` says so of
/// an instruction and the position of its operand.
SplitProgram split_off_preparation(const ir::ProgramPtr& program, const std::vector<bool>& stable,
                                   FunctionRef<bool(const ir::Instruction&, std::size_t)> is_worth_keeping);

/// The executable of the original, given that of `split.main`. The preparation runs on `device`.
std::shared_ptr<const Executable> with_preparation(std::shared_ptr<const Executable> main, const SplitProgram& split,
                                                   Device device);

}  // namespace plait::runtime
