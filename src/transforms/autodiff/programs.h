#pragma once

#include "base/lists.h"
#include "ir/program.h"

// The derivatives of a program, which need no C++ source. Each is made once, and lives as long as the program.
namespace plait::detail {

/// (parameters..., tangents of those marked `in`) to (results..., tangents of those marked `out`).
ir::ProgramPtr jvp_program(const ir::Program& program, const Mask& in, const Mask& out);

/// (parameters..., `cotangents` of the results marked `out`) to the cotangents of the parameters marked `in`. With
/// `widens`, all that it gives for 16-bit floats are `f32`, and otherwise only the sums are.
ir::ProgramPtr vjp_program(const ir::Program& program, const Mask& in, const Mask& out,
                           const std::vector<Type>& cotangents, bool widens);

}  // namespace plait::detail
