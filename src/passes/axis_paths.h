#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

namespace plait::passes {

/// An axis that passes through an instruction: the work for each position along it needs no other position, so it can
/// be done on a part of the axis.
struct AxisPath {
  static constexpr int absent = -1;

  /// Which axis it is of each operand.
  std::vector<int> operands;
  /// Which axis it is of each result, or `absent` if the instruction combines its positions.
  int result = absent;
  /// An index of a gather or scatter that only counts along it, and so must count along the part instead.
  std::optional<std::size_t> counter;
};

/// The paths through an instruction, the best first. Control flow has none. The two ends of a path through a reshape
/// may differ in length, and can then be cut only into a number of parts that divides both.
std::vector<AxisPath> axis_paths(const ir::Program& program, const ir::Instruction& instruction);

/// If one path runs through a whole program to this axis of all its results, the axis of each value on that path.
std::optional<std::vector<int>> axes_along(const ir::Program& program, int axis);

}  // namespace plait::passes
