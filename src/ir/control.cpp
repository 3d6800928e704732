#include "ir/control.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/lists.h"
#include "plait/base/error.h"

namespace plait::ir {
namespace {

// The bits of `Attr::rule`.
constexpr unsigned has_forward = 1;
constexpr unsigned has_backward = 2;
constexpr unsigned rematerializes = 4;
constexpr unsigned has_no_body = 8;

/// Whether the rules have the parameters and results that `CallRules` describes.
bool fit(const CallRules& rules, const Program& body) {
  const std::vector<Type> operands = body.parameter_types();
  if (rules.inputs > (rules.is_custom() || rules.kernel_only ? operands.size() : 0)) return false;
  const std::vector<Type> inputs = detail::part(operands, 0, rules.inputs);
  const std::vector<Type> results = body.result_types();
  const auto maps = [&](const ProgramPtr& rule, const std::vector<Type>& from, const std::vector<Type>& to) {
    return !rule || (rule->parameter_types() == detail::join(operands, results, from) && rule->result_types() == to);
  };
  return maps(rules.forward, inputs, results) && maps(rules.backward, results, inputs);
}

}  // namespace

CallRules CallRules::of(const Operation& call) {
  if (!call.has(Attr::rule)) return {};
  const auto bits = static_cast<unsigned>(call.integer(Attr::rule));
  CallRules rules{.inputs = static_cast<std::size_t>(call.integer(Attr::count)),
                  .remat = (bits & rematerializes) != 0,
                  .kernel_only = (bits & has_no_body) != 0};
  // The program may have been read from a file.
  if (std::cmp_equal(call.regions.size(), 1 + std::popcount(bits & (has_forward | has_backward)))) {
    if ((bits & has_forward) != 0) rules.forward = call.regions[1];
    if ((bits & has_backward) != 0) rules.backward = call.regions.back();
    if (fit(rules, *call.regions[0])) return rules;
  }
  fail("call: the derivative rules of ", call.name(), " do not fit its body");
}

Operation CallRules::attached_to(Operation call) const {
  const std::int64_t bits = (forward ? has_forward : 0) | (backward ? has_backward : 0) | (remat ? rematerializes : 0) |
                            (kernel_only ? has_no_body : 0);
  if (bits == 0) return call;
  if (forward) call.regions.push_back(forward);
  if (backward) call.regions.push_back(backward);
  return call.with(Attr::rule, bits).with(Attr::count, static_cast<std::int64_t>(inputs));
}

bool is_plain_call(const Operation& operation) {
  return operation.op == Op::call && !operation.has(Attr::rule) && !operation.native;
}

void require_bodies(const Program& program, std::string_view destination) {
  for (const Instruction& instruction : program.instructions()) {
    const Operation& operation = instruction.operation;
    if (operation.op == Op::call && CallRules::of(operation).kernel_only) {
      fail(operation.name(), ": this op has only a native CPU kernel, which cannot go to ", destination,
           ". Give it a body with custom_op, or call it on tensors on this process's cpu");
    }
    if (operation.op == Op::callback) {
      fail(operation.name(), ": a host callback is C++ code of this process, which cannot go to ", destination,
           ". Return what it needs from the function, and call it outside");
    }
    const std::size_t run = operation.op == Op::call ? 1 : operation.regions.size();
    for (std::size_t i = 0; i < run; ++i) require_bodies(*operation.regions[i], destination);
  }
}

Loop Loop::of(const Operation& loop) {
  const Program& body = *loop.regions.back();
  const std::size_t carries = loop.op == Op::scan ? loop.integer(Attr::carries) : body.results().size();
  return {body, static_cast<std::size_t>(loop.integer(Attr::constants)), carries};
}

bool runs_any(const Operation& operation, std::initializer_list<Op> ops) {
  const auto matches = [&](const Instruction& instruction) {
    return std::ranges::find(ops, instruction.op()) != ops.end() || runs_any(instruction.operation, ops);
  };
  const std::size_t run = operation.op == Op::call ? 1 : operation.regions.size();
  return std::ranges::any_of(std::span(operation.regions).first(run), [&](const ProgramPtr& region) {
    return std::ranges::any_of(region->instructions(), matches);
  });
}

}  // namespace plait::ir
