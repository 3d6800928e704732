#include "tensor/staging.h"

#include "plait/base/stack.h"
#include "tensor/labelling.h"

namespace plait::detail {

Tensors Closure::hidden_inputs() const {
  Tensors hidden = captures;
  for (const VariableUse& use : variables) hidden.push_back(use.variable.value());
  for (const GeneratorUse& use : generators) hidden.push_back(reserve_keys(use.generator, use.draws));
  return hidden;
}

Tensors Closure::commit(Tensors results) const {
  std::size_t next = outputs;
  for (const VariableUse& use : variables) {
    if (use.written) use.variable.assign(results[next++]);
  }
  results.resize(outputs);
  return results;
}

Staging::Staging(std::string function, std::optional<int> replicas)
    : Trace(std::move(function)), group_size_(replicas) {}

Tensor Staging::input(const Type& type) {
  return make_tracer(type, input_values_.emplace_back(builder_.parameter(type)));
}

Tensors Staging::inputs(std::span<const Type> types) {
  Tensors tracers;
  for (const Type& type : types) tracers.push_back(input(type));
  return tracers;
}

ir::Value Staging::value_of(const Tensor& x) {
  if (const Tracer* tracer = own(x)) return tracer->value;
  if (const auto found = captured_.find(&x.array()); found != captured_.end()) return found->second;
  check_alive(x);
  closure_.captures.push_back(x);
  return captured_[&x.array()] = capture_values_.emplace_back(builder_.parameter(x.type()));
}

Tensors Staging::apply(const ir::Operation& operation, std::span<const Tensor> operands) {
  ir::Values values;
  values.reserve(operands.size());
  for (const Tensor& operand : operands) values.push_back(value_of(operand));
  const Lineage lineage(operands);
  ir::Operation labelled = operation;
  labelled.label = shared(lineage.label(operation), last_label_);
  Tensors results;
  for (const ir::Value result : builder_.add_all(std::move(labelled), std::move(values))) {
    lineage.tag(results.emplace_back(make_tracer(builder_.type(result), result)).array());
  }
  return results;
}

void Staging::note_reached(Cell& cell) {
  for (Trace* trace = current(); trace != nullptr; trace = trace->parent()) {
    if (auto* staging = dynamic_cast<Staging*>(trace))
      staging->cells_reached_.try_emplace(&cell, Ref<Cell>::share(&cell));
  }
}

std::size_t Staging::slot_of(const Variable& variable) {
  note_reached(variable.cell());
  const auto [slot, is_new] = slots_.try_emplace(variable.id(), closure_.variables.size());
  if (is_new) {
    closure_.variables.push_back({variable});
    latest_values_.push_back(variable_values_.emplace_back(builder_.parameter(variable.type())));
  }
  return slot->second;
}

std::optional<Tensor> Staging::read(const Variable& variable) {
  const std::size_t slot = slot_of(variable);
  return make_tracer(variable.type(), latest_values_[slot]);
}

std::optional<Tensor> Staging::write(const Variable& variable, const Tensor& value) {
  const std::size_t slot = slot_of(variable);
  latest_values_[slot] = value_of(value);
  closure_.variables[slot].written = true;
  return std::nullopt;
}

std::optional<Tensor> Staging::reserve(const random::Generator& generator, std::uint64_t count) {
  note_reached(generator.cell());
  const auto [slot, is_new] = slots_.try_emplace(generator.id(), closure_.generators.size());
  if (is_new) {
    closure_.generators.push_back({generator});
    generator_values_.push_back(builder_.parameter({u64, {}}));
  }
  const std::uint64_t drawn =
      std::exchange(closure_.generators[slot->second].draws, closure_.generators[slot->second].draws + count);
  builder_.stand_for(shared(runtime::LabelScope::of({}), last_label_));
  const ir::Value offset = builder_.add(ir::constant(drawn, u64));
  return make_tracer({u64, {}}, builder_.add(ir::Op::add, {generator_values_[slot->second], offset}));
}

int Staging::replica_count() {
  if (!closure_.replicas) closure_.replicas = group_size_ ? *group_size_ : Trace::replica_count();
  return *closure_.replicas;
}

Closure Staging::finish(std::span<const Tensor> outputs) {
  ir::Values results;
  for (const Tensor& output : outputs) results.push_back(value_of(output));
  for (std::size_t slot = 0; slot < latest_values_.size(); ++slot) {
    if (closure_.variables[slot].written) results.push_back(latest_values_[slot]);
  }
  ir::Values parameters;
  for (const ir::Values* group : {&input_values_, &capture_values_, &variable_values_, &generator_values_}) {
    parameters.insert(parameters.end(), group->begin(), group->end());
  }
  closure_.inputs = input_values_.size();
  closure_.outputs = outputs.size();
  closure_.program = builder_.finish(std::move(parameters), std::move(results));
  label_scope_.reset();
  end();
  return std::move(closure_);
}

Closure stage(std::string function, std::span<const Type> inputs, FunctionRef<Tensors(Tensors)> body) {
  return on_large_stack([&] {
    Staging staging(std::move(function));
    return staging.finish(body(staging.inputs(inputs)));
  });
}

ir::ProgramPtr stage_program(std::string function, std::span<const Type> inputs, FunctionRef<Tensors(Tensors)> body) {
  Closure closure = stage(function, inputs, body);
  if (closure.program->parameters().size() != inputs.size()) {
    fail(function, ": this body must not use tensors, variables or generators from outside");
  }
  return std::move(closure.program);
}

}  // namespace plait::detail
