#pragma once

#include <cstdint>
#include <map>

#include "plait/ops/parameters.h"
#include "plait/tensor/tree.h"

// A second model with weights of its own, such as a target network, and how to keep it up to date.
namespace plait::detail {

/// Replaces the variables and generators of a copy with new ones.
class Cloner : public TreeVisitor {
 public:
  /// Passes for the nodes that it changes.
  template <class T>
  static constexpr bool passes =
      OfType<Variable>::passes<T> || OfType<random::Generator>::passes<T> || OfType<TargetVariables>::passes<T>;

  /// Reads all of the variables at one moment.
  explicit Cloner(const NamedLeaves<Variable>& originals);

  void leaf(Variable& variable) const;
  void leaf(random::Generator& generator);
  void leaf(TargetVariables& targets) const;
  void leaf(const auto& /*other*/) const {}

 private:
  /// By the id of the original.
  std::map<std::uint64_t, Variable> variables_;
  /// By their own ids too, since a walk may come to one handle twice.
  std::map<std::uint64_t, random::Generator> generators_;
};

/// Plain tensors stay as they are, so this throws if two that are not traced differ.
void check_same_tensors(std::string_view op, const NamedLeaves<Tensor>& from, const NamedLeaves<Tensor>& to);
void copy_variables(const NamedLeaves<Variable>& from, const NamedLeaves<Variable>& to);
void blend_variables(const NamedLeaves<Variable>& from, const NamedLeaves<Variable>& to, Operand rate);

}  // namespace plait::detail

namespace plait::nn {

/// A copy of `model` with variables of its own, which start with the values that the model's have at one moment. Those
/// that are tied stay tied. Each generator becomes a new stream, seeded with a key of the original. Like every other
/// way of making variables, this belongs outside compiled functions.
template <class Model>
[[nodiscard]] Model clone(const Model& model) {
  Model copy = detail::copy_tree<detail::Cloner>(model, detail::PointerSharing::keep);
  detail::Cloner cloner(detail::named_leaves<Variable>(copy));
  detail::walk<true>(copy, cloner);
  return copy;
}

/// Gives each variable of `to` the value of the one with its path in `from`, in one transaction. That includes those
/// that are not trainable, such as running statistics. Floats are converted to the dtypes of `to`.
template <class From, class To>
void copy_weights(const From& from, const To& to) {
  detail::check_same_tensors("copy_weights", detail::named_leaves<Tensor>(from), detail::named_leaves<Tensor>(to));
  detail::copy_variables(detail::named_leaves<Variable>(from), detail::named_leaves<Variable>(to));
}

/// Polyak averaging: likewise, but each floating variable of `to` becomes `(1 - rate) * to + rate * from`. The `rate`
/// is a number from 0 to 1, such as 0.005, or a scalar tensor. Small steps would be lost to rounding in 16-bit floats,
/// so `to` must have none.
template <class From, class To>
void polyak_update(const From& from, const To& to, Operand rate) {
  detail::check_same_tensors("polyak_update", detail::named_leaves<Tensor>(from), detail::named_leaves<Tensor>(to));
  detail::blend_variables(detail::named_leaves<Variable>(from), detail::named_leaves<Variable>(to), rate);
}

}  // namespace plait::nn
