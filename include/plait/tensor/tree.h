#pragma once

#include <concepts>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/tensor/copy.h"
#include "plait/tensor/fields.h"
#include "plait/tensor/tensor.h"
#include "plait/tensor/variable.h"
#include "plait/tensor/walk.h"

// A tree is a tensor, a variable, a generator or a plain value, or else trees in a `PLAIT_FIELDS` struct, a tuple, an
// array, a standard container, an optional or a variant, or behind a smart pointer or a reference. Its leaves have
// paths such as "blocks.0.conv.weight". A type that could hide a variable does not compile as a tree.
namespace plait {

namespace detail {

/// For profiles, a variable remembers the longest path under which it has been seen, unless one is fixed.
void note_path(const Variable& variable, std::string_view path);
void fix_path(const Variable& variable, std::string_view path);

template <class Leaf, class F>
struct LeafVisitor : TreeVisitor {
  F& visit;

  template <class T>
  void leaf(T& value) {
    if constexpr (std::same_as<std::remove_const_t<T>, Leaf>) {
      if (value.defined()) visit(value);
    }
  }
};

template <class Leaf, class F>
struct PathVisitor : PathTracker {
  F& visit;

  template <class T>
  void leaf(T& value) {
    if constexpr (std::same_as<std::remove_const_t<T>, Leaf>) {
      if (!value.defined()) return;
      if constexpr (std::same_as<Leaf, Variable>) note_path(value, path);
      visit(std::as_const(path), value);
    }
  }
};

/// Calls `change(leaf)` for each `Leaf` of a copy that the library has made, the const ones too.
template <class Leaf, class Tree, class F>
void change_leaves(Tree& copy, F change) {
  LeafVisitor<Leaf, F> visitor{{}, change};
  walk<true>(copy, visitor);
}

template <class Leaf, class Tree, class F>
void change_named_leaves(Tree& copy, F change) {
  PathVisitor<Leaf, F> visitor{{}, change};
  walk<true>(copy, visitor);
}

template <class Tree>
void set_tensors(Tree& copy, std::span<const Tensor> tensors) {
  std::size_t count = 0;
  change_leaves<Tensor>(copy, [&](Tensor& leaf) {
    if (count < tensors.size()) leaf = tensors[count];
    ++count;
  });
  if (count != tensors.size()) fail("with_tensors: the tree holds ", count, " tensors, but got ", tensors.size());
}

/// Calls `function` on copies of `trees` that hold `tensors`, in order, in place of their own.
template <class F, class... Trees>
auto call_with_tensors(const F& function, std::span<const Tensor> tensors, const Trees&... trees) {
  TreeCopies<Trees...> copies(trees...);
  set_tensors(copies.trees, tensors);
  return std::apply(function, copies.trees);
}

/// Leaves with their paths, in order.
template <class Leaf>
using NamedLeaves = std::vector<std::pair<std::string, Leaf>>;

template <class Leaf, class Tree>
NamedLeaves<Leaf> named_leaves(const Tree& tree) {
  NamedLeaves<Leaf> leaves;
  const auto add = [&](const std::string& path, const Leaf& leaf) { leaves.emplace_back(path, leaf); };
  PathVisitor<Leaf, decltype(add)> visitor{{}, add};
  walk(root_of(tree), visitor);
  return leaves;
}

/// The trainable ones, each once, under its first path. Throws if two have one path.
NamedLeaves<Variable> trainable_among(NamedLeaves<Variable> variables);

/// For each leaf of `first`, the position of the leaf of `second` that has its path. Throws in the name of `op` if
/// either has a path that the other lacks.
std::vector<std::size_t> match_paths(std::string_view op, std::span<const std::string> first,
                                     std::span<const std::string> second);

template <class Leaf>
std::vector<std::string> paths_of(const NamedLeaves<Leaf>& leaves) {
  std::vector<std::string> paths;
  for (const auto& leaf : leaves) paths.push_back(leaf.first);
  return paths;
}

}  // namespace detail

/// Calls `visit(leaf)` for each `Tensor`, `Variable` or `random::Generator` that has a value, as `Leaf` says.
template <class Leaf, class Tree, class F>
void for_each_leaf(Tree& tree, F visit) {
  detail::LeafVisitor<Leaf, F> visitor{{}, visit};
  detail::walk(detail::root_of(tree), visitor);
}

/// The same, calling `visit(path, leaf)`.
template <class Leaf, class Tree, class F>
void for_each_named_leaf(Tree& tree, F visit) {
  detail::PathVisitor<Leaf, F> visitor{{}, visit};
  detail::walk(detail::root_of(tree), visitor);
}

/// The tensors of a tree, in order.
template <class Tree>
[[nodiscard]] std::vector<Tensor> tensors_of(const Tree& tree) {
  std::vector<Tensor> tensors;
  for_each_leaf<Tensor>(tree, [&](const Tensor& leaf) { tensors.push_back(leaf); });
  return tensors;
}

/// A copy of `tree` with `transform(tensor)` in place of each tensor. Its smart pointers lead to copies too.
template <class Tree, class F>
[[nodiscard]] Tree map_tensors(const Tree& tree, F transform) {
  Tree copy = detail::copy_tree<detail::OfType<Tensor>>(tree);
  detail::change_leaves<Tensor>(copy, [&](Tensor& leaf) { leaf = transform(std::as_const(leaf)); });
  return copy;
}

/// A copy of `first` with `transform(a, b)` in place of each tensor `a`, where `b` has the same path in `second`.
template <class Tree, class Other, class F>
[[nodiscard]] Tree map_tensors(const Tree& first, const Other& second, F transform) {
  if constexpr (detail::tree_holds<Tree, detail::OfType<Variable>> &&
                !detail::tree_holds<Tree, detail::OfType<Tensor>>) {
    fail("map_tensors: the tree holds variables and no tensor; for models, use nn::copy_weights or nn::polyak_update");
  }
  const auto others = detail::named_leaves<Tensor>(second);
  const std::vector<std::size_t> matches = detail::match_paths(
      "map_tensors", detail::paths_of(detail::named_leaves<Tensor>(first)), detail::paths_of(others));
  auto next = matches.begin();
  return map_tensors(first, [&](const Tensor& leaf) { return transform(leaf, others[*next++].second); });
}

/// A copy of `tree` that holds `tensors`, in order, in place of its own.
template <class Tree>
[[nodiscard]] Tree with_tensors(const Tree& tree, std::span<const Tensor> tensors) {
  Tree copy = detail::copy_tree<detail::OfType<Tensor>>(tree);
  detail::set_tensors(copy, tensors);
  return copy;
}

/// Tensors by path: gradients, or the contents of a file.
using NamedTensors = std::map<std::string, Tensor>;

}  // namespace plait
