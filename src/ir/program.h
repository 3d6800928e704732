#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "ir/operation.h"

namespace plait::ir {

/// A parameter or an instruction's result, numbered within its program.
using Value = std::uint32_t;
using Values = std::vector<Value>;

struct Instruction {
  Operation operation;
  Values operands;
  Values results;

  Op op() const { return operation.op; }
  Value result() const { return results.front(); }
  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// What running a program does besides computing its results: see `effects.h`.
struct Effects {
  /// It may fail a `check`.
  bool checks = false;
  /// It prints, or runs a callback.
  bool on_host = false;
  /// Only a derivative of it would have effects, through the rule of a custom op.
  bool in_rules = false;

  bool any() const { return checks || on_host; }
  void operator|=(const Effects& other) {
    *this = {checks || other.checks, on_host || other.on_host, in_rules || other.in_rules};
  }
};

/// A function, as instructions in an order in which they can run. Only a `Builder` makes one, and it checks
/// every shape rule, so every program is well formed. Programs never change.
class Program {
 public:
  const Values& parameters() const { return parameters_; }
  const std::vector<Instruction>& instructions() const { return instructions_; }
  const Values& results() const { return results_; }

  Effects effects() const { return effects_; }

  std::size_t value_count() const { return types_.size(); }
  const Type& type(Value value) const { return types_[value]; }
  std::vector<Type> types(std::span<const Value> values) const;
  std::vector<Type> parameter_types() const { return types(parameters_); }
  std::vector<Type> result_types() const { return types(results_); }
  /// The instruction that computes `value`, or null for a parameter.
  const Instruction* producer(Value value) const;

  /// What `make` returned when it was first called for this program and `key`. Transforms keep derived programs
  /// here, so that they live as long as their source. The result must not hold this program.
  ProgramPtr derived(const std::string& key, const std::function<ProgramPtr()>& make) const;

  std::uint64_t hash() const { return hash_; }
  friend bool operator==(const Program& a, const Program& b);

 private:
  friend class Builder;

  std::vector<Type> types_;
  std::vector<std::int32_t> producers_;
  Values parameters_;
  std::vector<Instruction> instructions_;
  Values results_;
  std::uint64_t hash_ = 0;
  Effects effects_;

  mutable std::mutex derived_mutex_;
  mutable std::map<std::string, ProgramPtr> derived_;
};

/// Makes a program, one instruction at a time. References that it returns last until the next addition.
class Builder {
 public:
  Builder();

  Value parameter(const Type& type);
  Values parameters(std::span<const Type> types);

  /// Appends an instruction, or throws if the operands break its shape rule.
  Values add_all(Operation operation, Values operands);
  /// The same for an operation with one result.
  Value add(Operation operation, Values operands = {}) {
    return add_all(std::move(operation), std::move(operands)).front();
  }
  /// Appends the instructions of `program` on `arguments`, and returns its results.
  Values splice(const Program& program, std::span<const Value> arguments);

  /// Says that what is added from now on does the work of an operation with this label. An operation that has none
  /// then takes it, or failing that follows the label of its latest operand. `passes::rewrite` calls this by itself.
  void stand_for(LabelPtr label) { standing_for_ = std::move(label); }

  const std::vector<Instruction>& instructions() const { return program_->instructions(); }
  Type type(Value value) const { return program_->type(value); }
  const Instruction* producer(Value value) const { return program_->producer(value); }

  /// Ends the builder. The parameters are in the order in which they were made, or in the order given.
  ProgramPtr finish(Values results);
  ProgramPtr finish(Values parameters, Values results);

 private:
  std::shared_ptr<Program> program_;
  LabelPtr standing_for_;
};

/// The program that applies one operation to its parameters.
ProgramPtr program_of(const Operation& operation, std::span<const Type> operands);

/// The program as text, one instruction on a line.
std::string to_string(const Program& program);
/// The part of its line that follows the results.
std::string to_string(const Instruction& instruction);

/// The entries of `table` at `values`: for passes that map one program's values to another's.
template <class T>
std::vector<T> look_up(const std::vector<T>& table, std::span<const Value> values) {
  std::vector<T> found;
  found.reserve(values.size());
  for (const Value value : values) found.push_back(table[value]);
  return found;
}

}  // namespace plait::ir
