#include "transforms/autodiff/tape.h"

#include <algorithm>

#include "passes/aliases.h"
#include "passes/passes.h"
#include "tensor/labelling.h"
#include "transforms/autodiff/activity.h"
#include "transforms/autodiff/cotangent.h"
#include "transforms/primals.h"

namespace plait::detail {

std::optional<runtime::LabelScope> scope_of_derivative(const ir::LabelPtr& op, Sweep sweep) {
  if (!op) return std::nullopt;
  return std::make_optional<runtime::LabelScope>(within({.backward = sweep == Sweep::backward}, *op),
                                                 /*is_final=*/true);
}

Tensors Record::forward(const Tensors& tangents) const {
  Tensors table(value_count_);
  const auto deposit = [&](const ir::Values& values, const Tensors& terms) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != inactive) accumulate(table[values[i]], terms[i]);
    }
  };
  deposit(inputs_, tangents);
  for (const Entry& entry : entries_) {
    const Tensors given = ir::look_up(table, entry.operands);
    const auto label_scope = scope_of_derivative(entry.label, Sweep::forward);
    if (count_marks(nonzero(given)) > 0) deposit(entry.results, push_forward(entry.step, given));
  }
  return ir::look_up(table, outputs_);
}

Tensors Record::wide_backward(const Tensors& cotangents) const {
  std::vector<Cotangent> table(value_count_);
  const auto deposit = [&](const ir::Values& values, const Tensors& terms) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != inactive) table[values[i]].add(terms[i]);
    }
  };
  deposit(outputs_, cotangents);
  for (std::size_t i = entries_.size(); i-- > 0;) {
    const Entry& entry = entries_[i];
    // Nothing earlier can use a result, so its cotangent is complete now, and is freed after this step.
    const Tensors given = each(entry.results, [&](ir::Value result) { return std::exchange(table[result], {}).sum(); });
    if (count_marks(nonzero(given)) == 0) continue;
    if (Cotangent::reads_part(entry.step)) {
      table[entry.operands[0]].add_part(entry.step, given[0], entry.label);
      continue;
    }
    const Mask wanted = each(entry.operands, [](ir::Value operand) { return operand != inactive; });
    const auto label_scope = scope_of_derivative(entry.label, Sweep::backward);
    deposit(entry.operands, pull_back(entry.step, given, wanted));
  }
  return each(inputs_, [&](ir::Value input) { return table[input].sum(); });
}

Tensor Tape::activate(const Tensor& x) {
  return is_floating(x.dtype()) ? make_tracer(x.type(), record_->value_count_++, x) : x;
}

ir::Value Tape::number_of(const Tensor& x) const {
  const Tracer* tracer = own(x);
  return tracer != nullptr ? tracer->value : Record::inactive;
}

Tensor Tape::input(const Tensor& x) {
  check_alive(x);
  Tensor active = activate(x);
  record_->inputs_.push_back(number_of(active));
  record_->input_types_.push_back(x.type());
  return active;
}

void Tape::input(const Variable& variable) { active_variables_[variable.id()] = input(variable.value()); }

Recorded Tape::finish(const Tensors& outputs) {
  record_->outputs_ = each(outputs, [&](const Tensor& x) { return number_of(x); });
  record_->output_types_ = types_of(outputs);
  end();
  return {primals_of(*this, outputs), std::move(record_)};
}

Tensors Tape::apply(const ir::Operation& operation, std::span<const Tensor> operands) {
  ir::Values numbers = each(operands, [&](const Tensor& x) { return number_of(x); });
  const Mask active_operands = each(numbers, [](ir::Value number) { return number != Record::inactive; });
  const Mask active = count_marks(active_operands) > 0 ? active_results(operation, active_operands) : Mask();
  const bool goes_back = count_marks(active) > 0 && sweep_ == Sweep::backward;

  // Reverse mode computes a call's body again, and the compiler merges the two. It cannot merge a scan with the one
  // that keeps its carries, so the tape must see that scan itself. A callback must not run again at all.
  const bool hides_scan = goes_back && is_staged() && ir::runs_any(operation, {ir::Op::scan});
  const bool hides_callback = count_marks(active) > 0 && ir::runs_any(operation, {ir::Op::callback});
  if ((hides_scan || hides_callback) && ir::is_plain_call(operation)) return evaluate(*operation.regions[0], operands);

  // A carry is kept for each step, so one that never changes had better be a constant.
  if (goes_back && operation.op == ir::Op::scan &&
      std::ranges::any_of(passes::aliases_of(operation), passes::is_unchanged))
    return evaluate(*passes::simplify(*ir::program_of(operation, types_of(operands))), operands);

  const Resume outside(parent());
  Tensors primals = primals_of(*this, operands);
  Tensors results = goes_back && operation.op == ir::Op::scan ? scan_keeping_carries(operation, primals)
                                                              : emit_all(operation, primals);
  if (count_marks(active) == 0) return results;

  Tensors seen = part(results, 0, active.size());
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (active[i]) seen[i] = activate(seen[i]);
  }
  ir::Values made = each(seen, [&](const Tensor& x) { return number_of(x); });
  if (made != ir::Values(made.size(), Record::inactive)) {
    ir::LabelPtr label = is_labelling() ? shared(Lineage(operands).label(operation), last_label_) : nullptr;
    record_->entries_.push_back(
        {{operation, std::move(primals), std::move(results)}, std::move(numbers), std::move(made), std::move(label)});
  }
  return seen;
}

std::optional<Tensor> Tape::read(const Variable& variable) {
  const auto active = active_variables_.find(variable.id());
  return active != active_variables_.end() ? active->second : Trace::read(variable);
}

std::optional<Tensor> Tape::write(const Variable& variable, const Tensor& value) {
  const Tracer* tracer = own(value);
  if (tracer == nullptr) {
    active_variables_.erase(variable.id());
    return Trace::write(variable, value);
  }
  active_variables_[variable.id()] = value;
  return Trace::write(variable, tracer->primal);
}

Recorded record(std::string name, Sweep sweep, FlatFunction function, const Tensors& inputs) {
  Tape tape(std::move(name), sweep);
  return tape.finish(function(each(inputs, [&](const Tensor& x) { return tape.input(x); })));
}

}  // namespace plait::detail
