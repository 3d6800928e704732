#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "plait/data/pipeline.h"
#include "plait/tensor/tree.h"

// The plain values that are state, such as the step in `std::tie(model, adam, step)`. Those of a model or an optimizer
// are not: they are settings, which the program gives. A model here is a struct that holds
// variables, but no optimizer and no dataset position.
namespace plait::nn {
struct Optimizer;
}

namespace plait::detail {

/// A number, or a list of them that may change its length.
struct PlainSlot {
  std::string path;
  Tensor value;
  /// Empty if the tree holds it as const.
  std::function<void(const Tensor&)> assign;
  /// Whether a list of this length fits. Null for a number.
  bool (*takes_length)(std::int64_t) = nullptr;
  const void* address = nullptr;
};
using PlainSlots = std::vector<PlainSlot>;

template <class T>
concept StoredNumber = Number<T> || std::is_enum_v<T>;
template <class T>
concept StoredList = (is_a<T, std::optional> || requires(T list) {
                       requires is_container<T>;
                       list.resize(0);
                     }) && StoredNumber<typename T::value_type>;

/// The type that a number has in a file.
template <class T>
using StoredAs = typename std::conditional_t<std::is_enum_v<T>, std::underlying_type<T>, std::type_identity<T>>::type;

template <class T>
PlainSlot plain_slot(const std::string& path, T& value) {
  using Value = std::remove_const_t<T>;
  PlainSlot slot{.path = path, .address = &value};
  if constexpr (StoredNumber<Value>) {
    slot.value = tensor(static_cast<StoredAs<Value>>(value), dtype_of<StoredAs<Value>>);
    if constexpr (!std::is_const_v<T>) {
      slot.assign = [&value](const Tensor& stored) { value = static_cast<Value>(stored.item<StoredAs<Value>>()); };
    }
  } else {
    using Item = typename Value::value_type;
    std::vector<StoredAs<Item>> elements;
    if constexpr (is_a<Value, std::optional>) {
      if (value) elements.push_back(static_cast<StoredAs<Item>>(*value));
    } else {
      for (const Item element : value) elements.push_back(static_cast<StoredAs<Item>>(element));
    }
    slot.value = tensor(elements);
    slot.takes_length = [](std::int64_t length) { return !is_a<Value, std::optional> || length <= 1; };
    if constexpr (!std::is_const_v<T>) {
      slot.assign = [&value](const Tensor& stored) {
        std::vector<Item> loaded;
        for (const auto element : stored.to_vector<StoredAs<Item>>()) loaded.push_back(static_cast<Item>(element));
        if constexpr (is_a<Value, std::optional>) {
          value = loaded.empty() ? Value() : Value(loaded.front());
        } else {
          value.assign(loaded.begin(), loaded.end());
        }
      };
    }
  }
  return slot;
}

/// Passes for what tells the record of a run from a model.
struct Progress {
  template <class T>
  static constexpr bool passes =
      node_kind<T> == NodeKind::structure && (std::is_base_of_v<nn::Optimizer, T> || std::is_same_v<T, data::Position>);
};

template <class T>
concept HoldsSettings =
    node_kind<T> == NodeKind::structure && (Progress::passes<T> || FieldAccess::watches_settings<T>() ||
                                            (tree_holds<T, OfType<Variable>> && !tree_holds<T, Progress>));

/// Finds the plain state of a tree. Shapes, devices and the like are settings too if they are `InStruct`. Elsewhere
/// they can have been given only to be saved, so they are refused, as a value of an unknown type always is.
template <bool InStruct>
struct PlainStateFinder : PathTracker {
  PlainSlots& slots;

  template <class T>
  static constexpr bool takes_whole =
      StoredList<T> || HoldsSettings<T> || (!InStruct && node_kind<T> == NodeKind::structure);

  template <class T>
  void leaf(T& value) {
    using Value = std::remove_const_t<T>;
    if constexpr (StoredNumber<Value> || StoredList<Value>) {
      slots.push_back(plain_slot(path, value));
    } else if constexpr (node_kind<T> == NodeKind::structure && !HoldsSettings<Value>) {
      PlainStateFinder<true> inside{{{}, path}, slots};
      walk(value, inside);
    } else {
      static_assert(
          (InStruct && node_kind<T> == NodeKind::plain) || HoldsSettings<Value> || node_kind<T> == NodeKind::state ||
              std::is_empty_v<T>,
          "this value cannot be saved or loaded: give its struct PLAIT_FIELDS, or leave it out with PLAIT_SKIP");
    }
  }
};

/// Lists the integers in a user's models. One of them may be a count of steps, which no type tells from a setting.
struct ModelIntegers : PathTracker {
  std::map<std::string, std::string> values;

  template <class T>
  static constexpr bool takes_whole =
      StoredList<T> || PlainContainer<T> || Progress::passes<T> || FieldAccess::watches_settings<T>();

  template <class T>
  void leaf(const T& value) {
    if constexpr (std::integral<T> && !std::same_as<T, bool>) values[path] = text(+value);
  }
};

template <class Tree>
std::map<std::string, std::string> model_integers(const Tree& tree, const PlainSlots& state) {
  ModelIntegers found;
  walk(root_of(tree), found);
  for (const PlainSlot& slot : state) found.values.erase(slot.path);
  return std::move(found.values);
}

template <class Tree>
PlainSlots plain_slots(Tree& tree) {
  PlainSlots slots;
  PlainStateFinder<false> finder{{}, slots};
  walk(root_of(tree), finder);
  return slots;
}

}  // namespace plait::detail
