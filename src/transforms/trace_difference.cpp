#include "transforms/trace_difference.h"

#include <algorithm>

#include "base/array_text.h"
#include "base/lists.h"
#include "plait/tensor/same_bytes.h"

namespace plait::detail {
namespace {

using ir::Instruction;
using ir::Program;
using Difference = std::optional<std::string>;

/// ", which goes into mul,".
std::string use_of(const Program& program, ir::Value value) {
  for (const Instruction& instruction : program.instructions()) {
    if (std::ranges::count(instruction.operands, value) == 0) continue;
    if (instruction.op() == ir::Op::convert || family(instruction.op()) == ir::Family::view) {
      return use_of(program, instruction.result());
    }
    const bool is_named = instruction.operation.has(ir::Attr::name);
    return text(", which goes into ", is_named ? instruction.operation.name() : text(instruction.op()), ",");
  }
  return "";
}

std::string constant_text(const ir::Operation& constant) {
  const std::int64_t bits = constant.integer(ir::Attr::bits);
  return elements_text({constant.dtype(), {}}, &bits);
}

std::string step_text(const Program& program, std::size_t position) {
  if (position == program.instructions().size()) return "returns";
  const Instruction& instruction = program.instructions()[position];
  return text("does `", to_string(instruction), "`");
}

/// Native code is left out, since each trace wraps it anew.
Difference program_difference(const Program& before, const Program& now) {
  if (before == now) return std::nullopt;
  const auto is_alike = [](const Instruction& a, const Instruction& b) {
    return a.op() == b.op() && a.operands == b.operands && a.operation.attributes == b.operation.attributes &&
           a.operation.regions.size() == b.operation.regions.size();
  };
  const auto& old_steps = before.instructions();
  const auto& new_steps = now.instructions();
  const std::size_t alike = std::ranges::mismatch(old_steps, new_steps, is_alike).in1 - old_steps.begin();
  for (std::size_t i = 0; i < alike; ++i) {
    for (std::size_t r = 0; r < old_steps[i].operation.regions.size(); ++r) {
      Difference inside = program_difference(*old_steps[i].operation.regions[r], *new_steps[i].operation.regions[r]);
      if (inside && old_steps[i].op() == ir::Op::call) return text("in ", old_steps[i].operation.name(), ", ", *inside);
      if (inside) return inside;
    }
  }
  if (alike == old_steps.size() && alike == new_steps.size()) {
    if (before.results() != now.results()) return "it now returns other values";
    if (before.parameters() == now.parameters() && before.parameter_types() == now.parameter_types())
      return std::nullopt;
    return "it now captures other tensors or variables";
  }
  if (alike < std::min(old_steps.size(), new_steps.size()) && old_steps[alike].op() == ir::Op::constant &&
      new_steps[alike].op() == ir::Op::constant &&
      before.type(old_steps[alike].result()) == now.type(new_steps[alike].result())) {
    return text("the constant ", constant_text(old_steps[alike].operation), use_of(before, old_steps[alike].result()),
                " is now ", constant_text(new_steps[alike].operation));
  }
  return text("where it ", step_text(before, alike), ", it now ", step_text(now, alike));
}

Difference capture_difference(const Tensor& before, const Tensor& now, const Program& program, ir::Value parameter) {
  if (&before.array() == &now.array() || before.size() == 0) return std::nullopt;
  const Type& type = before.type();
  if (now.array().is_traced()) return text("a captured ", type, " is now another tensor");
  if (have_same_bytes(before, now)) return std::nullopt;
  const std::string use = use_of(program, parameter);
  if (type.rank() > 1 || type.size() > 16) return text("a constant ", type, use, " now holds other values");
  return text("the constant ", elements_text(type, host_data(before).get()), use, " is now ",
              elements_text(type, host_data(now).get()));
}

}  // namespace

Difference trace_difference(const Specialization& before, const Specialization& now, const Arguments& arguments) {
  const Closure old_one = before.closure_for(arguments), new_one = now.closure_for(arguments);
  const Program& program = *old_one.program;
  if (Difference found = program_difference(program, *new_one.program)) return found;
  if (old_one.captures.size() != new_one.captures.size() || old_one.variables.size() != new_one.variables.size()) {
    return "it now captures other tensors or variables";
  }
  const ir::Value* parameter = program.parameters().data() + old_one.inputs;
  for (std::size_t i = 0; i < old_one.captures.size(); ++i, ++parameter) {
    if (Difference found = capture_difference(old_one.captures[i], new_one.captures[i], program, *parameter))
      return found;
  }
  for (std::size_t i = 0; i < old_one.variables.size(); ++i, ++parameter) {
    const auto &was = old_one.variables[i], &is = new_one.variables[i];
    if (was.variable.id() == is.variable.id() && was.written == is.written) continue;
    return text("a variable of ", was.variable.type(), use_of(program, *parameter), " is now another one");
  }
  const auto draws = [](const Closure::GeneratorUse& use) { return std::pair(use.generator.id(), use.draws); };
  if (each(old_one.generators, draws) != each(new_one.generators, draws)) return "it now draws from another generator";
  const auto [was, is] = std::ranges::mismatch(before.plain_results, now.plain_results);
  if (was != before.plain_results.end() && is != now.plain_results.end()) {
    return text("the value ", was->value, " in its result is now ", is->value);
  }
  if (before.plain_results != now.plain_results) return "its result now has another structure";
  return std::nullopt;
}

}  // namespace plait::detail
