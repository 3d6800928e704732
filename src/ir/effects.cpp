#include "ir/effects.h"

#include <algorithm>

#include "ir/rule.h"

namespace plait::ir {

Operation check(std::string message) { return {Op::check, {{Attr::message, std::move(message)}}}; }
Operation print(std::string message) { return {Op::print, {{Attr::message, std::move(message)}}}; }

Operation callback(std::string name, const std::vector<Type>& results, std::shared_ptr<const void> kernel) {
  Builder builder;
  Values zeros;
  for (const Type& type : results) zeros.push_back(builder.add(constant(0, type.dtype, type.shape)));
  Operation operation{Op::callback, {{Attr::name, std::move(name)}}, {builder.finish(std::move(zeros))}};
  operation.native = std::move(kernel);
  return operation;
}

const Program& zero_results(const Operation& callback) { return *callback.regions.front(); }

std::string quote_in_message(std::string_view text) {
  std::string quoted;
  for (const char letter : text) quoted.append(letter == '{' ? 2 : 1, letter);
  return quoted;
}

std::vector<std::string> split_message(std::string_view message) {
  std::vector<std::string> texts(1);
  while (!message.empty()) {
    const bool is_value = message.starts_with("{}");
    is_value ? void(texts.emplace_back()) : texts.back().push_back(message.front());
    message.remove_prefix(is_value || message.starts_with("{{") ? 2 : 1);
  }
  return texts;
}

Effects effects_of(const Operation& operation) {
  if (family(operation.op) == Family::effect) {
    return {.checks = operation.op == Op::check, .on_host = operation.op != Op::check};
  }
  Effects effects;
  for (std::size_t i = 0; i < operation.regions.size(); ++i) {
    const Effects inside = operation.regions[i]->effects();
    effects |= operation.op == Op::call && i > 0 ? Effects{.in_rules = inside.any() || inside.in_rules} : inside;
  }
  return effects;
}

std::vector<Type> effect_types(const Rule& rule) {
  const Operation& operation = rule.operation;
  rule.require(operation.regions.size() == (operation.op == Op::callback ? 1 : 0), "it has the wrong regions");
  if (operation.op == Op::callback) {
    operation.name();
    return zero_results(operation).result_types();
  }
  const bool checks = operation.op == Op::check;
  rule.require_operands(split_message(operation.message()).size() - (checks ? 0 : 1));
  if (!checks) return {};
  rule.require(rule[0].dtype == boolean, "the condition must be boolean");
  const auto starts_alike = [&](const Type* value) {
    return value->rank() >= rule[0].rank() && value->shape.slice(0, rule[0].rank()) == rule[0].shape;
  };
  rule.require(std::ranges::all_of(rule.operands, starts_alike), "each value's shape must start with the condition's");
  return {};
}

}  // namespace plait::ir
