#include "passes/effects.h"
#include "passes/passes.h"
#include "plait/base/error.h"

namespace plait::passes {

ir::ProgramPtr without_effects(const ir::Program& program) {
  return rewrite(program, [](ir::Builder& builder, ir::Operation operation, ir::Values operands) {
    if (operation.op == ir::Op::callback && !ir::zero_results(operation).results().empty()) {
      fail(operation.name(), ": the derivative of a loop, a branch, remat or a custom op computes its body again, and ",
           "would repeat this host callback. Call it outside, and pass in what it returns");
    }
    if (family(operation.op) == ir::Family::effect) return ir::Values();
    if (ir::has_effects(operation)) {
      // A call's further regions are rules, which have yet to run.
      const std::size_t run = operation.op == ir::Op::call ? 1 : operation.regions.size();
      for (ir::ProgramPtr& region : std::span(operation.regions).first(run)) region = without_effects(*region);
    }
    return builder.add_all(std::move(operation), std::move(operands));
  });
}

}  // namespace plait::passes
