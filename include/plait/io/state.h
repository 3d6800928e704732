#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "plait/data/pipeline.h"
#include "plait/io/plain_state.h"
#include "plait/io/safetensors.h"
#include "plait/tensor/tree.h"

// The state of a tree is its variables, generators, tensors and dataset positions, by field path. A variable or
// generator that the tree holds twice appears once, under its first path. Numbers, enums and strings
// beside those are state too, but not the plain fields of a model or an optimizer: see `plain_state.h`.
namespace plait::io {

/// Which differences between a tree and the entries loaded into it are intended.
struct LoadOptions {
  /// Leaves with no entry keep their values.
  bool allow_missing = false;
  /// Entries with no leaf are skipped.
  bool allow_extra = false;
};

}  // namespace plait::io

namespace plait::detail {

/// `Slot` is `const Tensor` to read a tree, and `Tensor` to load into it.
template <class Slot>
using PositionSlot = std::conditional_t<std::is_const_v<Slot>, const data::Position, data::Position>;
template <class Slot>
using StateLeaves =
    std::vector<std::pair<std::string, std::variant<Variable, random::Generator, Slot*, PositionSlot<Slot>*>>>;

/// Calls `visit(path, node)` for each struct of a tree.
template <class F>
struct StructVisitor : PathTracker {
  const F& visit;

  void fields_of(auto& node) { visit(path, node); }
  void leaf(const auto& /*leaf*/) {}
};
template <class Tree, class F>
void for_each_named_struct(Tree& tree, const F& visit) {
  StructVisitor<F> visitor{{}, visit};
  walk(root_of(tree), visitor);
}

template <class Slot, class Tree>
StateLeaves<Slot> state_leaves(Tree& tree) {
  StateLeaves<Slot> leaves;
  const auto add = [&](const std::string& path, const auto& leaf) { leaves.emplace_back(path, leaf); };
  for_each_named_leaf<Variable>(tree, add);
  for_each_named_leaf<random::Generator>(tree, add);
  for_each_named_leaf<Tensor>(tree, [&](const std::string& path, auto& leaf) { add(path, &leaf); });
  for_each_named_struct(tree, [&]<class Node>(const std::string& path, Node& node) {
    if constexpr (std::same_as<const Node, const data::Position>) add(path, &node);
  });
  return leaves;
}

NamedTensors read_state(const StateLeaves<const Tensor>& leaves);
void write_state(const StateLeaves<Tensor>& leaves, const NamedTensors& stored, io::LoadOptions options,
                 std::string_view source);

/// All of a tree's state, to be read or to be replaced.
template <class Slot>
struct StateSlots {
  template <class Tree>
  explicit StateSlots(Tree& tree)
      : leaves(state_leaves<Slot>(tree)), plain(plain_slots(tree)), settings(model_integers(tree, plain)) {}

  StateLeaves<Slot> leaves;
  PlainSlots plain;
  /// These are not loaded, but a file notes them, so that a load can say which differ.
  std::map<std::string, std::string> settings;
};

/// Throws if a tensor or a plain value among `slots` lies within these bytes.
void refuse_slots_in_temporary(const StateSlots<Tensor>& slots, const void* start, std::size_t bytes);

/// `Tree` is as a forwarding reference deduces it.
template <class Tree>
StateSlots<Tensor> slots_to_load(std::remove_reference_t<Tree>& tree) {
  StateSlots<Tensor> slots(tree);
  using enum NodeKind;
  if constexpr (std::is_lvalue_reference_v<Tree> || std::is_pointer_v<Tree>) {
    return slots;
  } else if constexpr (tree_holds<Tree, OfKind<reference, span, pointer>>) {
    refuse_slots_in_temporary(slots, std::addressof(tree), sizeof(Tree));
  } else {
    refuse_slots_in_temporary(slots, nullptr, SIZE_MAX);  // It refers to nothing, so they are all its own.
  }
  return slots;
}

NamedTensors read_slots(const StateSlots<const Tensor>& slots);
void write_slots(const StateSlots<Tensor>& slots, const NamedTensors& entries, io::LoadOptions options,
                 std::string_view source);

/// The contents of a file with this state and the user's `metadata`. Throws if there is no state.
io::Safetensors to_file(const StateSlots<const Tensor>& slots, io::Metadata metadata);
/// Loads those, and returns the user's metadata.
io::Metadata from_file(const StateSlots<Tensor>& slots, io::Safetensors file, io::LoadOptions options,
                       std::string_view source);

}  // namespace plait::detail

namespace plait::io {

/// The state of `tree`. Its variables and generators are read at one moment, even while another thread trains them.
template <class Tree>
[[nodiscard]] NamedTensors state_of(const Tree& tree) {
  return detail::read_slots(detail::StateSlots<const Tensor>(tree));
}

/// Replaces the state of `tree`, committing all of its variables together. If any entry is missing, extra or of the
/// wrong type, this lists them and changes nothing.
template <class Tree>
void load_state(Tree&& tree, const NamedTensors& entries, LoadOptions options = {}) {
  detail::write_slots(detail::slots_to_load<Tree>(tree), entries, options, "the state");
}

/// Writes the state of `tree` as a safetensors file: `save(path, std::tie(model, optimizer))`. Throws if it has none.
template <class Tree>
void save(const std::string& path, const Tree& tree, const Metadata& metadata = {}) {
  const Safetensors file = detail::to_file(detail::StateSlots<const Tensor>(tree), metadata);
  write_safetensors(path, file.tensors, file.metadata);
}

/// Loads a safetensors file as `load_state` does, and returns its metadata.
template <class Tree>
Metadata load(const std::string& path, Tree&& tree, LoadOptions options = {}) {
  return detail::from_file(detail::slots_to_load<Tree>(tree), read_safetensors(path), options, path);
}

}  // namespace plait::io
