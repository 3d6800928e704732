#include "plait/nn/copying.h"

#include "nn/support.h"
#include "plait/io/imported.h"
#include "plait/ops/ops.h"
#include "plait/tensor/same_bytes.h"
#include "plait/transforms/jit.h"

namespace plait::detail {
namespace {

/// Where a value comes from, and where it goes.
using Transfers = std::vector<std::pair<Variable, Variable>>;

/// One for each variable of `to` that is not that of `from` already.
Transfers plan_transfers(std::string_view op, const NamedLeaves<Variable>& from, const NamedLeaves<Variable>& to) {
  const std::vector<std::size_t> matches = match_paths(op, paths_of(from), paths_of(to));
  if (from.empty()) fail(op, ": the models hold no variable. For trees of tensors, use map_tensors");
  Transfers transfers;
  std::map<std::uint64_t, std::size_t> source_of;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const auto& [path, source] = from[i];
    const Variable& target = to[matches[i]].second;
    const bool converts =
        source.dtype() == target.dtype() || (is_floating(source.dtype()) && is_floating(target.dtype()));
    if (!converts || source.shape() != target.shape()) {
      fail(op, ": ", path, " is ", source.type(), " in the first model, but ", target.type(), " in the second");
    }
    const auto [earlier, is_new] = source_of.try_emplace(target.id(), i);
    if (from[earlier->second].second.id() != source.id()) {
      fail(op, ": the second model ties ", path, " to ", from[earlier->second].first, ", but the first does not");
    }
    if (is_new && source.id() != target.id()) transfers.emplace_back(source, target);
  }
  if (transfers.empty())
    fail(op, ": the models share all of their variables, as copies do; make the second with nn::clone");
  return transfers;
}

/// With no `rate`, it copies.
void transfer(const Transfers& transfers, const Tensor& rate) {
  // A target may be the source of another, so all are read before any is assigned.
  std::vector<Tensor> values;
  for (const auto& [source, target] : transfers) {
    Tensor value = astype(source.value(), target.dtype());
    if (rate.defined() && is_floating(target.dtype())) {
      const Tensor share = astype(rate, target.dtype()), old = target.value();
      value = where(share == 1, value, old + share * (value - old));
    }
    values.push_back(std::move(value));
  }
  for (std::size_t i = 0; i < values.size(); ++i) transfers[i].second.assign(values[i]);
}

}  // namespace

Cloner::Cloner(const NamedLeaves<Variable>& originals) {
  std::vector<Variable> handles;
  for (const auto& [path, variable] : originals) handles.push_back(variable);
  const Snapshot moment = snapshot(handles);
  for (std::size_t i = 0; i < handles.size(); ++i) {
    if (variables_.contains(handles[i].id())) continue;
    const Variable made(moment.values[i], handles[i].trainable() ? Trainable::yes : Trainable::no);
    copy_imported(handles[i], made);
    variables_[handles[i].id()] = made;
  }
}

void Cloner::leaf(Variable& variable) const {
  if (!variable.defined()) return;
  if (const auto found = variables_.find(variable.id()); found != variables_.end()) variable = found->second;
}

void Cloner::leaf(random::Generator& generator) {
  if (!generator.defined()) return;
  const auto [made, is_new] = generators_.try_emplace(generator.id());
  if (is_new) made->second = random::Generator(generator.next_key().item<std::uint64_t>());
  generator = made->second;
  generators_.try_emplace(generator.id(), generator);
}

void Cloner::leaf(TargetVariables& targets) const {
  for (auto& target : targets.variables) leaf(target.second);
}

void check_same_tensors(std::string_view op, const NamedLeaves<Tensor>& from, const NamedLeaves<Tensor>& to) {
  const std::vector<std::size_t> matches = match_paths(op, paths_of(from), paths_of(to));
  for (std::size_t i = 0; i < from.size(); ++i) {
    const Tensor &a = from[i].second, &b = to[matches[i]].second;
    if (&a.array() == &b.array() || a.array().is_traced() || b.array().is_traced() || a.size() + b.size() == 0)
      continue;
    if (have_same_bytes(a, b)) continue;
    fail(op, ": the models differ in ", from[i].first,
         ", which is a Tensor and cannot be assigned; make it a Variable with Trainable::no");
  }
}

void copy_variables(const NamedLeaves<Variable>& from, const NamedLeaves<Variable>& to) {
  static const auto compiled = jit_pure("nn.copy_weights", transfer);
  compiled(plan_transfers("copy_weights", from, to), Tensor());
}

void blend_variables(const NamedLeaves<Variable>& from, const NamedLeaves<Variable>& to, Operand rate) {
  static const auto compiled = jit_pure("nn.polyak_update", transfer);
  const Transfers transfers = plan_transfers("polyak_update", from, to);
  bool has_f64 = false;
  for (const auto& [source, target] : transfers) {
    has_f64 = has_f64 || target.dtype() == f64;
    if (!nn::is_half(target.dtype())) continue;
    fail("polyak_update: small steps would be lost to rounding in a target of ", target.type(),
         "; keep its weights in f32, and use mixed_precision to compute in 16 bits");
  }
  if (const Tensor* given = rate.tensor()) {
    if (given->rank() != 0) fail("polyak_update: the rate must be a scalar, but is ", given->type());
    return compiled(transfers, *given);
  }
  nn::check_within("polyak_update", "the rate", rate.number().as<double>(), 0, 1);
  compiled(transfers, full({}, rate.number(), has_f64 ? f64 : f32));
}

}  // namespace plait::detail
