#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/labels.h"
#include "tensor/cell.h"
#include "tensor/trace.h"

namespace plait::detail {

/// A traced body: a pure program, and where its hidden inputs come from.
///
/// The program's parameters are the explicit inputs, the captures, the value of each variable and the first key of
/// each generator. Its results are the explicit outputs, then the new value of each written variable.
struct Closure {
  struct VariableUse {
    Variable variable;
    bool written = false;
  };
  struct GeneratorUse {
    random::Generator generator;
    std::uint64_t draws = 0;
  };

  ir::ProgramPtr program;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  Tensors captures;
  std::vector<VariableUse> variables;
  std::vector<GeneratorUse> generators;
  /// The replica count, if the body or a callee asked for it.
  std::optional<int> replicas;

  /// The hidden inputs as the current context gives them. This reserves the generators' keys.
  Tensors hidden_inputs() const;
  /// Assigns the written variables from the program's `results`, and returns the explicit outputs.
  Tensors commit(Tensors results) const;
};

/// A trace that builds a program and computes nothing. Whatever the body uses from outside becomes a hidden input.
class Staging final : public Trace {
 public:
  /// The body is traced for a group of `replicas`, or else for the group of the enclosing trace.
  explicit Staging(std::string function, std::optional<int> replicas = std::nullopt);

  /// Adds an explicit input.
  Tensor input(const Type& type);
  Tensors inputs(std::span<const Type> types);

  /// Ends the trace.
  Closure finish(std::span<const Tensor> outputs);

  /// Every cell through which the body or a callee reached a variable or generator, stand-ins included.
  const std::unordered_map<const Cell*, Ref<Cell>>& cells_reached() const { return cells_reached_; }
  /// Adds to that list in every staging trace in progress.
  static void note_reached(Cell& cell);

  Tensors apply(const ir::Operation& operation, std::span<const Tensor> operands) override;
  std::optional<Tensor> read(const Variable& variable) override;
  std::optional<Tensor> write(const Variable& variable, const Tensor& value) override;
  std::optional<Tensor> reserve(const random::Generator& generator, std::uint64_t count) override;
  int replica_count() override;
  bool is_staged() const override { return true; }

 private:
  ir::Value value_of(const Tensor& x);
  std::size_t slot_of(const Variable& variable);

  /// A program's labels start afresh, so that they are right for any caller.
  std::optional<runtime::LabelScope> label_scope_{std::in_place, ir::Label()};
  ir::LabelPtr last_label_;
  ir::Builder builder_;
  Closure closure_;
  std::optional<int> group_size_;
  ir::Values input_values_, capture_values_, variable_values_, generator_values_;
  ir::Values latest_values_;
  std::unordered_map<const Array*, ir::Value> captured_;
  std::unordered_map<std::uint64_t, std::size_t> slots_;
  std::unordered_map<const Cell*, Ref<Cell>> cells_reached_;
};

/// Traces a body on inputs of these types.
Closure stage(std::string function, std::span<const Type> inputs, FunctionRef<Tensors(Tensors)> body);

/// The same for a body that uses nothing from outside but scalar constants, such as one that replays a program.
ir::ProgramPtr stage_program(std::string function, std::span<const Type> inputs, FunctionRef<Tensors(Tensors)> body);

}  // namespace plait::detail
