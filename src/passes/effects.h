#pragma once

#include <cstddef>
#include <vector>

#include "ir/effects.h"

// What transforms and back ends do about effects. Each rewrite reaches into regions, and is in the file of its name.
namespace plait::passes {

/// The program for a derivative to compute again, once its effects have happened. Throws if a callback returns
/// values, since a second call could return others.
ir::ProgramPtr without_effects(const ir::Program& program);

/// Adds a last parameter, a boolean scalar. Where it is false, checks pass, nothing is printed and callbacks give
/// zeros.
ir::ProgramPtr guard_effects(const ir::Program& program);
/// Adds one operation to `builder` in that way.
ir::Values add_guarded(ir::Builder& builder, const ir::Operation& operation, ir::Values operands, ir::Value is_active);

/// A program with no `check`, for a device that cannot stop half way. After the old results it gives whether all checks
/// passed, and then the operands of each of `checks` in turn. Done in that order on those, the first one to fail is the
/// one that failed.
struct CheckedProgram {
  ir::ProgramPtr program;
  struct Check {
    ir::Operation operation;
    std::size_t operands;
  };
  std::vector<Check> checks;
};
/// The position of a result, and that of the parameter whose value it keeps if a check fails.
struct Fallback {
  std::size_t parameter, result;
};
/// In a group, a check that fails on one replica fails on all.
CheckedProgram checks_to_values(const ir::Program& program, const std::vector<Fallback>& fallbacks, bool in_group);

}  // namespace plait::passes
