#pragma once

#include <limits>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/transforms/grad.h"
#include "runtime/labels.h"
#include "tensor/trace.h"
#include "transforms/autodiff/rules.h"

namespace plait::detail {

/// The ops through which a function's outputs depend on its inputs, with the values that they took. In the lists that
/// the sweeps take and give, a tensor with no value stands for zero.
class Record {
 public:
  /// The tangents of the outputs, from those of the inputs.
  Tensors forward(const Tensors& tangents) const;
  /// The cotangents of the inputs, from those of the outputs. The record must have been made for this sweep.
  Tensors backward(const Tensors& cotangents) const { return narrowed(wide_backward(cotangents), input_types_); }
  /// The same, where those of 16-bit floats may be `f32`.
  Tensors wide_backward(const Tensors& cotangents) const;

  const std::vector<Type>& input_types() const { return input_types_; }
  const std::vector<Type>& output_types() const { return output_types_; }

 private:
  friend class Tape;

  /// Each value that depends on an input has a number. All others have this one, whose derivative stays zero.
  static constexpr ir::Value inactive = 0;

  struct Entry {
    Step step;
    ir::Values operands, results;
    /// Null if nobody needed it.
    ir::LabelPtr label;
  };

  std::vector<Entry> entries_;
  ir::Values inputs_, outputs_;
  std::vector<Type> input_types_, output_types_;
  ir::Value value_count_ = 1;
};

/// A trace that lets the enclosing context compute each op, and records those that depend on its inputs. So it works
/// alike on devices, inside a compiled function and under another tape.
class Tape final : public Trace {
 public:
  Tape(std::string function, Sweep sweep) : Trace(std::move(function)), sweep_(sweep) {}

  /// Adds an input, and returns what the function is to use for it.
  Tensor input(const Tensor& x);
  /// Adds the value that a variable has now as an input.
  void input(const Variable& variable);
  /// Ends the trace.
  Recorded finish(const Tensors& outputs);

  Tensors apply(const ir::Operation& operation, std::span<const Tensor> operands) override;
  std::optional<Tensor> read(const Variable& variable) override;
  std::optional<Tensor> write(const Variable& variable, const Tensor& value) override;

 private:
  /// `x` as an active value, if it is a float.
  Tensor activate(const Tensor& x);
  ir::Value number_of(const Tensor& x) const;

  Sweep sweep_;
  ir::LabelPtr last_label_;
  std::shared_ptr<Record> record_ = std::make_shared<Record>();
  /// The variables that hold an active value, by id.
  std::unordered_map<std::uint64_t, Tensor> active_variables_;
};

/// Where the derivative of an op appears: under the op's own label.
std::optional<runtime::LabelScope> scope_of_derivative(const ir::LabelPtr& op, Sweep sweep);

/// Runs `function` on `inputs` under a tape. `name` is for messages.
Recorded record(std::string name, Sweep sweep, FlatFunction function, const Tensors& inputs);

}  // namespace plait::detail
