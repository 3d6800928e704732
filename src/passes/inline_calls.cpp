#include "ir/control.h"
#include "ir/label.h"
#include "passes/passes.h"
#include "plait/base/error.h"

namespace plait::passes {

ir::ProgramPtr inline_calls(const ir::Program& program) {
  return inline_calls(program, [](const ir::Operation&) { return false; });
}

ir::ProgramPtr inline_calls(const ir::Program& program, detail::FunctionRef<bool(const ir::Operation&)> keeps) {
  return rewrite(program, [&](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    if (operation.op != ir::Op::call || operation.native || keeps(operation))
      return builder.add_all(operation, std::move(operands));
    if (ir::CallRules::of(operation).kernel_only)
      fail(operation.name(), ": this op has no body, and its native kernel is in another process");
    // A body that was read from text has no labels, and its name is all that is left of them.
    const std::vector<ir::Instruction>& body = operation.regions.front()->instructions();
    if (!body.empty() && !body.back().operation.label) {
      const ir::Label outer = operation.label ? *operation.label : ir::Label();
      builder.stand_for(std::make_shared<ir::Label>(within(outer, {.scope = operation.name()})));
    }
    return builder.splice(*inline_calls(*operation.regions.front(), keeps), operands);
  });
}

}  // namespace plait::passes
