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
/// The same, but for the composites that `keeps` picks.
ir::ProgramPtr inline_calls(const ir::Program& program, detail::FunctionRef<bool(const ir::Operation&)> keeps);

/// Inlines all calls but the composites that a back end may have kernels for, and names those that are spelled out.
ir::ProgramPtr name_composites(const ir::Program& program);

/// Replaces collectives with what they give when there is one replica.
ir::ProgramPtr run_alone(const ir::Program& program);

/// Applies identities that are exact, removes all work on empty tensors, and computes equal values once.
ir::ProgramPtr simplify(const ir::Program& program);

/// Removes what no result or effect needs, the unused results of scans and branches included.
ir::ProgramPtr remove_dead_code(const ir::Program& program);

/// Makes each sum or product of 16-bit floats one of `f32`, between conversions, but for the products that the back
/// end has kernels for.
using HasKernel = bool (*)(const ir::Operation& product, ir::OperandTypes operands);
ir::ProgramPtr widen_accumulators(const ir::Program& program, HasKernel has_kernel = nullptr);
/// Whether that applies to an operation whose first operand has `dtype`.
bool needs_widening(const ir::Operation& operation, DType dtype);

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
