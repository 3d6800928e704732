#include "plait/transforms/recording.h"

#include <algorithm>
#include <map>

#include "base/lists.h"
#include "ir/search.h"
#include "passes/effects.h"
#include "tensor/staging.h"

namespace plait::detail {
namespace {

using ir::Op;

/// Hands every op on, and writes those that follow from the inputs into a program. It makes no tracers, so the
/// function may do all that it does without it. The other operands become further parameters.
class Recorder final : public Trace {
 public:
  explicit Recorder(const Tensors& inputs) : Trace("a recorded call") {
    for (const Tensor& input : inputs) note(input, builder_.parameter(input.type()));
  }

  Tensors apply(const ir::Operation& operation, std::span<const Tensor> operands) override {
    const Resume outside(parent());
    Tensors results = emit_all(operation, operands);
    if (std::ranges::none_of(operands, [&](const Tensor& x) { return seen_.contains(&x.array()); })) return results;
    const ir::Values values = builder_.add_all(operation, values_of(operands));
    for (std::size_t i = 0; i < results.size(); ++i) note(results[i], values[i]);
    return results;
  }

  std::optional<Tensor> read(const Variable& variable) override {
    variables.push_back(variable);
    return Trace::read(variable);
  }

  std::optional<Tensor> write(const Variable& variable, const Tensor& value) override {
    variables.push_back(variable);
    return Trace::write(variable, value);
  }

  ir::ProgramPtr finish(const Tensors& outputs) { return builder_.finish(values_of(outputs)); }

  std::vector<Variable> variables;
  Tensors constants;

 private:
  void note(const Tensor& x, ir::Value value) { seen_[&x.array()] = {x, value}; }

  ir::Values values_of(std::span<const Tensor> tensors) {
    return each(tensors, [&](const Tensor& x) {
      const auto found = seen_.find(&x.array());
      return found != seen_.end() ? found->second.second : builder_.parameter(constants.emplace_back(x).type());
    });
  }

  ir::Builder builder_;
  /// Holding each tensor keeps its address from being used again.
  std::map<const Array*, std::pair<Tensor, ir::Value>> seen_;
};

/// `program` takes the inputs and then `hidden`, and gives `outputs` results before any others.
Recording recording_of(const ir::ProgramPtr& program, const Tensors& hidden, std::size_t outputs,
                       std::vector<Variable> variables) {
  const auto trusts = [](const ir::Program& /*owner*/, const ir::Instruction& step) {
    return step.op() == Op::while_loop || step.operation.native != nullptr;
  };
  const auto rounds_to_bytes = [](const ir::Program& owner, const ir::Instruction& step) {
    return step.op() == Op::convert && is_floating(owner.type(step.operands[0]).dtype) &&
           (step.operation.dtype() == i8 || step.operation.dtype() == u8);
  };
  const auto multiplies_integers = [](const ir::Program& owner, const ir::Instruction& step) {
    return (step.op() == Op::dot || step.op() == Op::conv) && is_integer(owner.type(step.result()).dtype);
  };
  const auto calls = [](const ir::Program& /*owner*/, const ir::Instruction& step) { return step.op() == Op::call; };
  return {std::move(variables),
          [=](const Tensors& inputs) {
            const ir::ProgramPtr quiet = program->effects().on_host ? passes::without_effects(*program) : program;
            return part(evaluate(*quiet, join(inputs, hidden)), 0, outputs);
          },
          any_instruction(*program, trusts),
          any_instruction(*program, rounds_to_bytes) && any_instruction(*program, multiplies_integers),
          any_instruction(*program, calls)};
}

}  // namespace

Recording record_call(FlatFunction function, const Tensors& inputs) {
  Recorder recorder(inputs);
  const Tensors outputs = function(inputs);
  const ir::ProgramPtr program = recorder.finish(outputs);
  return recording_of(program, recorder.constants, outputs.size(), recorder.variables);
}

Recording record_compiled(FlatFunction function, const Tensors& inputs) {
  const Closure closure = stage("a recorded call", types_of(inputs), function);
  const std::vector<Variable> variables = each(closure.variables, [](const auto& use) { return use.variable; });
  const Tensors hidden = join(closure.captures, each(variables, [](const Variable& v) { return v.value(); }),
                              Tensors(closure.generators.size(), scalar(0, u64)));
  Recording recording = recording_of(closure.program, hidden, closure.outputs, variables);
  // A function that changes nothing is its own replay, and then compiles nothing that later calls cannot use.
  const bool assigns = closure.program->results().size() > closure.outputs;
  if (closure.generators.empty() && !assigns && !closure.program->effects().on_host) recording.replay = function;
  return recording;
}

}  // namespace plait::detail
