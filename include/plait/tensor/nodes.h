#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "plait/tensor/fields.h"
#include "plait/tensor/variable.h"

// What each C++ type is as a node of a tree, and the one check that no node can hide a variable.
namespace plait::detail {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
inline constexpr bool is_std_array = false;
template <class T, std::size_t Size>
inline constexpr bool is_std_array<std::array<T, Size>> = true;

template <class T>
inline constexpr bool is_span = false;
template <class T, std::size_t Size>
inline constexpr bool is_span<std::span<T, Size>> = true;

/// A template that takes the allocator of its elements last, as every standard container does. That tells them from
/// classes that merely have `begin` and `end`, without the cost of including all of their headers.
template <class T>
inline constexpr bool is_container = false;
template <template <class...> class Template, class... Arguments>
  requires requires(Template<Arguments...> container) { container.get_allocator(), container.begin(); }
inline constexpr bool is_container<Template<Arguments...>> =
    std::is_same_v<typename decltype((std::type_identity<Arguments>(), ...))::type,
                   typename Template<Arguments...>::allocator_type>;

template <class T>
concept PlainKey = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::same_as<T, std::string>;

template <class T>
concept UniquePlainKeys = PlainKey<typename T::key_type> && requires(T map, typename T::key_type key) { map.at(key); };

/// One to a single object, with the usual deleter.
template <class T>
concept SmartPointer = std::same_as<T, std::unique_ptr<typename T::element_type>> ||
                       std::same_as<T, std::shared_ptr<typename T::element_type>>;

/// The variables that an object works on but does not hold, such as an optimizer's parameters. They are no leaves of
/// it, but a compiled function's key says which other arguments they are, and a clone of both stays connected.
struct TargetVariables {
  std::map<std::string, Variable> variables;
};

enum class NodeKind : std::uint8_t {
  state,      // A tensor, a variable or a generator.
  plain,      // A value that is known to hold none of those.
  structure,  // A struct with `PLAIT_FIELDS`.
  tuple,
  array,
  sequence,
  map,
  optional,
  variant,
  pointer,    // `unique_ptr` or `shared_ptr`.
  reference,  // A reference or a `reference_wrapper`.
  span,
  unknown,
};

template <class T>
constexpr NodeKind classify_node() {
  using enum NodeKind;
  if constexpr (std::is_reference_v<T> || is_a<T, std::reference_wrapper>) {
    return reference;
  } else if constexpr (!requires { sizeof(T); }) {
    return unknown;
  } else if constexpr (std::same_as<T, Tensor> || std::same_as<T, Variable> || std::same_as<T, random::Generator>) {
    return state;
  } else if constexpr (HasFields<T>) {
    return structure;
  } else if constexpr (PlainKey<T> || is_a<T, std::basic_string_view> || std::same_as<T, std::vector<bool>> ||
                       std::same_as<T, Dims> || std::same_as<T, Type> || std::same_as<T, Scalar> ||
                       std::same_as<T, Device> || std::same_as<T, TargetVariables> || std::is_empty_v<T> ||
                       std::is_function_v<std::remove_pointer_t<T>>) {
    return plain;
  } else if constexpr (is_a<T, std::tuple> || is_a<T, std::pair>) {
    return tuple;
  } else if constexpr (std::is_array_v<T> || is_std_array<T>) {
    return array;
  } else if constexpr (is_container<T>) {
    return UniquePlainKeys<T> ? map : sequence;
  } else if constexpr (is_a<T, std::optional>) {
    return optional;
  } else if constexpr (is_a<T, std::variant>) {
    return variant;
  } else if constexpr (SmartPointer<T>) {
    return pointer;
  } else {
    return is_span<T> ? span : unknown;
  }
}
template <class T>
inline constexpr NodeKind node_kind = classify_node<std::remove_cv_t<T>>();

/// The types of the nodes right below one of type `T`.
template <class T>
constexpr auto child_types() {
  using enum NodeKind;
  constexpr NodeKind kind = node_kind<T>;
  if constexpr (kind == structure) {
    return bases_of<T>() + declared_types(FieldAccess::listed<T>());
  } else if constexpr (kind == tuple || kind == variant) {
    return []<template <class...> class Template, class... Parts>(Template<Parts...>*) {
      return TypeList<Parts...>();
    }(static_cast<T*>(nullptr));
  } else if constexpr (std::is_array_v<T> && kind == array) {
    return TypeList<std::remove_extent_t<T>>();
  } else if constexpr (kind == array || kind == sequence || kind == optional || kind == span) {
    return TypeList<typename T::value_type>();
  } else if constexpr (kind == map) {
    return TypeList<typename T::mapped_type>();
  } else if constexpr (kind == pointer) {
    return TypeList<typename T::element_type>();
  } else if constexpr (kind == reference) {
    return TypeList<std::remove_reference_t<std::unwrap_reference_t<T>>>();
  } else {
    return TypeList<>();
  }
}

/// The first node at or below `T` for which `Test::passes`, in a list of one or none. `Above` ends the search of a
/// recursive type.
template <class Test, class T, class... Above>
constexpr auto find_node();
template <class Test, class... Above>
constexpr auto find_among(TypeList<> /*nodes*/) {
  return TypeList<>();
}
template <class Test, class... Above, class First, class... Rest>
constexpr auto find_among(TypeList<First, Rest...> /*nodes*/) {
  using Found = decltype(find_node<Test, std::remove_cv_t<First>, Above...>());
  if constexpr (Found::size > 0) {
    return Found();
  } else {
    return find_among<Test, Above...>(TypeList<Rest...>());
  }
}
template <class Test, class T, class... Above>
constexpr auto find_node() {
  if constexpr ((std::is_same_v<T, Above> || ...)) {
    return TypeList<>();
  } else if constexpr (Test::template passes<T>) {
    return TypeList<T>();
  } else if constexpr (node_kind<T> == NodeKind::structure || node_kind<T> == NodeKind::tuple) {
    return find_among<Test, Above...>(child_types<T>());
  } else {
    return find_among<Test, Above..., T>(child_types<T>());
  }
}

/// Whether `Test::passes` for any node of a tree of type `T`.
template <class T, class Test>
inline constexpr bool tree_holds = decltype(find_node<Test, std::remove_cv_t<T>>())::size > 0;

template <NodeKind... Kinds>
struct OfKind {
  template <class T>
  static constexpr bool passes = ((node_kind<T> == Kinds) || ...);
};
template <class Wanted>
struct OfType {
  template <class T>
  static constexpr bool passes = std::is_same_v<T, Wanted>;
};
using AnyState = OfKind<NodeKind::state>;

/// A container of any length that holds no state.
template <class T>
concept PlainContainer = OfKind<NodeKind::sequence, NodeKind::map>::passes<T> && !tree_holds<T, AnyState>;

constexpr bool is_compile_time_value(const auto& /*value*/) { return true; }

/// Only a type with no pointer or reference inside, however private, can be made from bytes at compile time.
template <class T>
concept OnlyBits =
    std::is_trivially_copyable_v<T> && (alignof(T) < alignof(void*) || requires {
      typename std::bool_constant<is_compile_time_value(__builtin_bit_cast(T, std::array<std::byte, sizeof(T)>()))>;
    });

template <class T, class... Above>
constexpr bool is_opaque_but_plain();

template <class T>
constexpr bool is_fully_listed() {
  if constexpr (node_kind<T> == NodeKind::structure) {
    return lists_every_field<T>();
  } else {
    return true;
  }
}

/// Passes for a node that is or could hide state. `Above` holds the structs without a list that are being examined.
template <class... Above>
struct NotPlain {
  template <class T>
  static constexpr bool passes =
      node_kind<T> == NodeKind::state || !is_fully_listed<T>() || !is_opaque_but_plain<T, Above...>();
};
template <class... Above>
struct PlainNode {
  template <class T>
  static constexpr bool passes = !tree_holds<T, NotPlain<Above...>>;
};

/// Whether all elements of an aggregate pass, given that the first `sizeof...(Probes)` do.
template <class T, class Test, class... Probes>
constexpr bool all_elements_pass() {
  constexpr std::size_t most_elements = 256;
  if constexpr (!requires {
                  T{std::conditional_t<true, ElementProbe<AnyElement>, Probes>()..., ElementProbe<AnyElement>()};
                }) {
    return sizeof...(Probes) > 0;
  } else if constexpr (sizeof...(Probes) < most_elements && requires { T{Probes()..., ElementProbe<Test>()}; }) {
    return all_elements_pass<T, Test, Probes..., ElementProbe<Test>>();
  } else {
    return false;
  }
}

/// False for a type of unknown kind, unless it provably holds only plain values, as a struct of options does.
template <class T, class... Above>
constexpr bool is_opaque_but_plain() {
  if constexpr (node_kind<T> != NodeKind::unknown || (std::is_same_v<T, Above> || ...)) {
    return true;
  } else if constexpr (std::is_pointer_v<T>) {
    return std::is_const_v<std::remove_pointer_t<T>> &&
           PlainNode<Above..., T>::template passes<std::remove_pointer_t<T>>;
  } else if constexpr (!requires { sizeof(T); }) {
    return false;
  } else if constexpr (OnlyBits<T>) {
    return true;
  } else if constexpr (std::is_aggregate_v<T> && !std::is_union_v<T>) {
    return all_elements_pass<T, PlainNode<Above..., T>>();
  } else {
    return false;
  }
}

/// Why a node could hide a variable.
enum class TreeFault : std::uint8_t {
  none,
  unlisted_field,
  raw_pointer,
  unknown_type,
  polymorphic_target,
  unnamed_elements
};

template <class T>
constexpr TreeFault tree_fault_of() {
  using enum NodeKind;
  if constexpr (node_kind<T> == pointer) {
    using Target = typename T::element_type;
    if constexpr (requires { sizeof(Target); }) {
      if (std::is_polymorphic_v<Target> && !std::is_final_v<Target>) return TreeFault::polymorphic_target;
    }
  } else if constexpr (node_kind<T> == sequence && requires { typename T::key_type; }) {
    if (tree_holds<T, AnyState>) return TreeFault::unnamed_elements;
  } else if constexpr (!is_opaque_but_plain<T>()) {
    return std::is_pointer_v<T> ? TreeFault::raw_pointer : TreeFault::unknown_type;
  }
  return is_fully_listed<T>() ? TreeFault::none : TreeFault::unlisted_field;
}
struct FaultyNode {
  template <class T>
  static constexpr bool passes = tree_fault_of<T>() != TreeFault::none;
};

/// Whether no node of `T` could hide a variable.
template <class T>
inline constexpr bool is_tree = !tree_holds<T, FaultyNode>;

/// Stops the compilation. The compiler reports each culprit once, however many walks meet it.
template <class Culprit>
[[noreturn]] void refuse_node(TypeList<Culprit> /*found*/) {
  constexpr TreeFault fault = tree_fault_of<Culprit>();
  static_assert(fault != TreeFault::unlisted_field,
                "this struct must list every field in PLAIT_FIELDS or PLAIT_SKIP, and several bases in PLAIT_BASES");
  static_assert(fault != TreeFault::raw_pointer,
                "a tree holds no raw pointer: pass what a pointer points to, use a smart pointer, or PLAIT_SKIP it");
  static_assert(fault != TreeFault::unknown_type,
                "this type could hide a variable: give it PLAIT_FIELDS, or name the field that holds it in PLAIT_SKIP");
  static_assert(fault != TreeFault::polymorphic_target,
                "a derived class could hide a variable behind this pointer: use a std::variant, or a final class");
  static_assert(fault != TreeFault::unnamed_elements,
                "a map of tensors or variables must have unique keys that are numbers, enums or strings");
  __builtin_unreachable();
}
template <class T>
[[noreturn]] void refuse_tree() {
  refuse_node(find_node<FaultyNode, std::remove_cv_t<T>>());
}

}  // namespace plait::detail
