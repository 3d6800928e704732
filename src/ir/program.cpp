#include "ir/program.h"

#include <algorithm>

#include "base/hash.h"
#include "ir/effects.h"
#include "ir/label.h"
#include "ir/shape_rules.h"
#include "plait/base/error.h"
#include "plait/base/inline_vector.h"

namespace plait::ir {
namespace {

constexpr std::int32_t no_producer = -1;

void check_defined(const Program& program, const Values& values) {
  for (const Value value : values) {
    if (value >= program.value_count()) fail("the value %", value, " is used before it is defined");
  }
}

LabelPtr label_after(const Program& program, const Values& operands) {
  const Instruction* latest = operands.empty() ? nullptr : program.producer(std::ranges::max(operands));
  if (latest == nullptr) return nullptr;
  const LabelPtr& label = latest->operation.label;
  return label && label->uses_weights() ? std::make_shared<Label>(label->scope, label->layer, true, label->backward)
                                        : label;
}

}  // namespace

std::vector<Type> Program::types(std::span<const Value> values) const { return look_up(types_, values); }

const Instruction* Program::producer(Value value) const {
  return producers_[value] == no_producer ? nullptr : &instructions_[producers_[value]];
}

ProgramPtr Program::derived(const std::string& key, const std::function<ProgramPtr()>& make) const {
  {
    const std::scoped_lock lock(derived_mutex_);
    if (const auto found = derived_.find(key); found != derived_.end()) return found->second;
  }
  // Made without the lock, since it may derive other programs from this one. The first to finish wins.
  ProgramPtr made = make();
  const std::scoped_lock lock(derived_mutex_);
  return derived_.try_emplace(key, std::move(made)).first->second;
}

bool operator==(const Program& a, const Program& b) {
  return &a == &b || (a.hash_ == b.hash_ && a.parameters_ == b.parameters_ && a.results_ == b.results_ &&
                      a.types_ == b.types_ && a.instructions_ == b.instructions_);
}

Builder::Builder() : program_(std::make_shared<Program>()) {}

Value Builder::parameter(const Type& type) {
  check_shape("parameter", type.shape);
  const auto value = static_cast<Value>(program_->types_.size());
  program_->types_.push_back(type);
  program_->producers_.push_back(no_producer);
  program_->parameters_.push_back(value);
  return value;
}

Values Builder::parameters(std::span<const Type> types) {
  Values values;
  for (const Type& type : types) values.push_back(parameter(type));
  return values;
}

Values Builder::add_all(Operation operation, Values operands) {
  Program& program = *program_;
  check_defined(program, operands);
  if (!operation.label) operation.label = standing_for_;
  // A pass that moves instructions into a new region leaves their labels whole.
  if (!operation.label && operation.regions.empty()) operation.label = label_after(program, operands);
  detail::InlineVector<const Type*> types;
  for (const Value operand : operands) types.push_back(&program.types_[operand]);
  Values results;
  for (const Type& type : result_types(operation, types)) {
    results.push_back(static_cast<Value>(program.types_.size()));
    program.types_.push_back(type);
    program.producers_.push_back(static_cast<std::int32_t>(program.instructions_.size()));
  }
  program.instructions_.push_back({std::move(operation), std::move(operands), results});
  return results;
}

Values Builder::splice(const Program& program, std::span<const Value> arguments) {
  if (program_->types(arguments) != program.parameter_types()) fail("splice: the arguments do not fit the program");
  Values renamed(program.value_count());
  for (std::size_t i = 0; i < arguments.size(); ++i) renamed[program.parameters()[i]] = arguments[i];
  LabelPtr previous;
  for (const Instruction& instruction : program.instructions()) {
    Operation operation = instruction.operation;
    if (standing_for_ && operation.label) operation.label = shared(within(*standing_for_, *operation.label), previous);
    const Values results = add_all(std::move(operation), look_up(renamed, instruction.operands));
    for (std::size_t i = 0; i < results.size(); ++i) renamed[instruction.results[i]] = results[i];
  }
  return look_up(renamed, program.results());
}

ProgramPtr Builder::finish(Values parameters, Values results) {
  Values made = parameters;
  std::ranges::sort(made);
  if (made != program_->parameters_) fail("a program must list each of its parameters once");
  program_->parameters_ = std::move(parameters);
  return finish(std::move(results));
}

ProgramPtr Builder::finish(Values results) {
  Program& program = *program_;
  check_defined(program, results);
  program.results_ = std::move(results);
  detail::Hasher hasher;
  hasher.add_all(program.parameters_).add_all(program.parameter_types()).add_all(program.results_);
  for (const Instruction& instruction : program.instructions_) {
    hasher.add(instruction.operation.hash()).add_all(instruction.operands);
    program.effects_ |= effects_of(instruction.operation);
  }
  program.hash_ = hasher.value();
  return std::move(program_);
}

ProgramPtr program_of(const Operation& operation, std::span<const Type> operands) {
  Builder builder;
  Operation alone = operation;
  alone.label = nullptr;
  return builder.finish(builder.add_all(std::move(alone), builder.parameters(operands)));
}

}  // namespace plait::ir
