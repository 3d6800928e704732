#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

// How a struct describes itself, and the proof that it has left nothing out. C++ cannot list the members of a class,
// but it gives the offset and size of each one that is named, so a member that is not named shows as a gap.

/// Makes a struct a tree. List every field, after their declarations. The list serves compiled functions, gradients,
/// optimizers and files alike. The fields of a base that has a list of its own come first, without being named again.
#define PLAIT_FIELDS(...)                                                                                 \
  friend struct ::plait::detail::FieldAccess;                                                             \
  auto plait_parent() const -> decltype(::plait::detail::FieldAccess::parent_so_far(this)) { return {}; } \
  PLAIT_DETAIL_LAYOUT(plait_layout, __VA_ARGS__)                                                          \
  auto plait_fields() { return std::tie(__VA_ARGS__); }                                                   \
  auto plait_fields() const { return std::tie(__VA_ARGS__); }                                             \
  static constexpr std::string_view plait_field_names() { return #__VA_ARGS__; }

/// Beside `PLAIT_FIELDS`, names the fields that are no part of the tree. They are copied with the struct, but are not
/// trained or saved. In an argument of a compiled function, their numbers and pointers select the trace.
#define PLAIT_SKIP(...)                                  \
  PLAIT_DETAIL_LAYOUT(plait_skipped_layout, __VA_ARGS__) \
  auto plait_skipped() const { return std::tie(__VA_ARGS__); }

/// Beside `PLAIT_FIELDS`, names the bases of a struct that has several.
#define PLAIT_BASES(...) \
  auto plait_bases() const { return ::plait::detail::TypeList<__VA_ARGS__>(); }

// clang-format off
/// Defines a method whose result type is a `TypeList` with a `DataMember` for each name. GCC and clang give offsets in
/// any class, and only warn that the standard does not ask them to.
#define PLAIT_DETAIL_LAYOUT(method, ...)                                                                       \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Winvalid-offsetof\"")                      \
  auto method() const {                                                                                        \
    using PlaitSelf [[maybe_unused]] = std::remove_cvref_t<decltype(*this)>;                                   \
    return ::plait::detail::TypeList<__VA_OPT__(PLAIT_DETAIL_RESCAN(PLAIT_DETAIL_MEMBERS(__VA_ARGS__)))>();    \
  }                                                                                                            \
  _Pragma("GCC diagnostic pop")
/// A macro cannot call itself, so each scan of the text expands one more name, up to about 340.
#define PLAIT_DETAIL_MEMBERS(name, ...)                                                                        \
  ::plait::detail::DataMember<decltype(name), __builtin_offsetof(PlaitSelf, name)>                             \
  __VA_OPT__(, PLAIT_DETAIL_MORE PLAIT_DETAIL_CALL(__VA_ARGS__))
#define PLAIT_DETAIL_MORE() PLAIT_DETAIL_MEMBERS
#define PLAIT_DETAIL_CALL ()
#define PLAIT_DETAIL_RESCAN(...) PLAIT_DETAIL_64(PLAIT_DETAIL_64(PLAIT_DETAIL_64(PLAIT_DETAIL_64(__VA_ARGS__))))
#define PLAIT_DETAIL_64(...) PLAIT_DETAIL_16(PLAIT_DETAIL_16(PLAIT_DETAIL_16(PLAIT_DETAIL_16(__VA_ARGS__))))
#define PLAIT_DETAIL_16(...) PLAIT_DETAIL_4(PLAIT_DETAIL_4(PLAIT_DETAIL_4(PLAIT_DETAIL_4(__VA_ARGS__))))
#define PLAIT_DETAIL_4(...) PLAIT_DETAIL_1(PLAIT_DETAIL_1(PLAIT_DETAIL_1(PLAIT_DETAIL_1(__VA_ARGS__))))
#define PLAIT_DETAIL_1(...) __VA_ARGS__
// clang-format on

namespace plait::detail {

template <class... T>
struct TypeList {
  static constexpr std::size_t size = sizeof...(T);

  template <class... U>
  constexpr TypeList<T..., U...> operator+(TypeList<U...> /*more*/) const {
    return {};
  }
};

/// A data member, with the type that it is declared with.
template <class T, std::size_t Offset>
struct DataMember {
  using Declared = T;
  using Stored = std::conditional_t<std::is_reference_v<T>, void*, T>;
  static constexpr std::size_t offset = Offset, size = sizeof(Stored), alignment = alignof(Stored);
};

template <class... Members>
constexpr TypeList<typename Members::Declared...> declared_types(TypeList<Members...> /*members*/) {
  return {};
}

/// Reads what the macros define, which may be private.
struct FieldAccess {
  /// The class that declares a method.
  template <class Result, class Owner>
  static TypeList<Owner> owner_of(Result (Owner::*method)() const);

  /// `PLAIT_FIELDS` asks this before it has declared anything, so what it finds is inherited. With no base that has a
  /// list, or with several, it finds nothing.
  template <class T>
  static auto parent_so_far(const T* node) -> decltype(owner_of(&T::plait_parent));
  static TypeList<> parent_so_far(const void* node);

  template <class T>
  static constexpr bool has_fields() {
    return requires { &T::plait_parent; };
  }
  template <class T>
  static constexpr bool declares_fields() {
    return requires { requires std::is_same_v<decltype(owner_of(&T::plait_parent)), TypeList<T>>; };
  }
  template <class T>
  static constexpr bool declares_skipped() {
    return requires { requires std::is_same_v<decltype(owner_of(&T::plait_skipped)), TypeList<T>>; };
  }
  template <class T>
  static constexpr bool declares_bases() {
    return requires { requires std::is_same_v<decltype(owner_of(&T::plait_bases)), TypeList<T>>; };
  }

  /// The `DataMember`s that `T` itself lists, and those that it skips.
  template <class T>
  static constexpr auto listed() {
    if constexpr (declares_fields<T>()) {
      return decltype(std::declval<const T&>().plait_layout())();
    } else {
      return TypeList<>();
    }
  }
  template <class T>
  static constexpr auto skipped() {
    if constexpr (declares_skipped<T>()) {
      return decltype(std::declval<const T&>().plait_skipped_layout())();
    } else {
      return TypeList<>();
    }
  }

  /// The bases that `T` names, or else the nearest one with a list.
  template <class T>
  static constexpr auto parents() {
    if constexpr (declares_bases<T>()) {
      return decltype(std::declval<const T&>().plait_bases())();
    } else if constexpr (declares_fields<T>()) {
      return decltype(std::declval<const T&>().plait_parent())();
    } else {
      return decltype(owner_of(&T::plait_parent))();
    }
  }

  template <class Base, class T>
  static constexpr bool is_virtual_base() {
    return !requires(Base* base) { static_cast<T*>(base); };
  }
  template <class Base, class T>
  static auto& base(T& node) {
    return static_cast<std::conditional_t<std::is_const_v<T>, const Base, Base>&>(node);
  }
  template <class T>
  static auto fields(T& node) {
    if constexpr (declares_fields<std::remove_const_t<T>>()) {
      return node.plait_fields();
    } else {
      return std::tuple();
    }
  }
  template <class T>
  static auto skipped_fields(const T& node) {
    if constexpr (declares_skipped<T>()) {
      return node.plait_skipped();
    } else {
      return std::tuple();
    }
  }
  template <class T>
  static constexpr std::string_view names() {
    return T::plait_field_names();
  }

  template <class T>
  static constexpr bool watches_settings() {
    return requires(const T& node) { node.settings_watch.read(); };
  }
  /// Tells the trace in progress that it depends on the settings of `node`, if that is one of Plait's own objects.
  template <class T>
  static void note_read(const T& node) {
    if constexpr (watches_settings<T>()) node.settings_watch.read();
  }
};

template <class T>
concept HasFields = FieldAccess::has_fields<T>();

/// The name at `index` in the text of a `PLAIT_FIELDS` list.
std::string_view field_name(std::string_view names, std::size_t index);

/// Whether one of the members lies within a parent, rather than after it or in the padding at its end.
template <class... Parent, class... Members>
constexpr bool overlaps_parent(TypeList<Parent...> /*parents*/, TypeList<Members...> /*members*/) {
  const std::size_t extent =
      std::max({std::size_t{0}, (std::is_empty_v<Parent> ? 0 : sizeof(Parent) - alignof(Parent) + 1)...});
  return extent > 0 && ((Members::offset < extent) || ...);
}

/// Whether `T` lists the fields of its parent again itself, so that the parent must not be visited too.
template <class T>
inline constexpr bool relists_parent =
    !FieldAccess::declares_bases<T>() && overlaps_parent(FieldAccess::parents<T>(), FieldAccess::listed<T>());

/// A base with virtual methods and no data.
template <class T>
concept InterfaceBase = std::is_polymorphic_v<T> && sizeof(T) == sizeof(void*);

/// The bases of `T` that are visited before its own fields.
template <class T>
constexpr auto bases_of() {
  return []<class... Parent>(TypeList<Parent...>) {
    return (TypeList<>() + ... +
            std::conditional_t<relists_parent<T> || InterfaceBase<Parent>, TypeList<>, TypeList<Parent>>());
  }(FieldAccess::parents<T>());
}

/// Whether `std::enable_shared_from_this` is a base.
template <class T>
concept SharesItself = requires(T& node) { node.weak_from_this(); };

constexpr std::size_t aligned_size(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

/// The bytes of `T` that its own members cannot account for, and its bases may.
template <class T, class... Parent>
constexpr std::size_t inherited_bytes(TypeList<Parent...> /*parents*/) {
  std::size_t bytes = 0;
  if constexpr (relists_parent<T>) {
    const auto sum = []<class... Skipped>(TypeList<Skipped...>) { return (std::size_t{0} + ... + Skipped::size); };
    bytes = (std::is_polymorphic_v<T> ? sizeof(void*) : 0) + sum((FieldAccess::skipped<Parent>() + ...));
  } else {
    bytes = (std::size_t{0} + ... + (std::is_empty_v<Parent> ? 0 : sizeof(Parent)));
    const bool adds_virtual_methods = std::is_polymorphic_v<T> && !(std::is_polymorphic_v<Parent> || ...);
    if (adds_virtual_methods || (FieldAccess::is_virtual_base<Parent, T>() || ...)) bytes += sizeof(void*);
  }
  if (SharesItself<T> && (relists_parent<T> || !(SharesItself<Parent> || ...))) bytes += sizeof(std::weak_ptr<void>);
  return aligned_size(bytes, alignof(T));
}

/// The bytes of `T` that are neither in one of these members nor padding.
template <class T, class... Members>
constexpr std::size_t bytes_outside(TypeList<Members...> /*members*/) {
  struct Extent {
    std::size_t offset, size, alignment;
  };
  std::array extents{Extent{Members::offset, Members::size, Members::alignment}..., Extent{sizeof(T), 0, alignof(T)}};
  std::sort(extents.begin(), extents.end(), [](const Extent& a, const Extent& b) { return a.offset < b.offset; });
  // `alignas` on a member does not show in its type, so then any member may be the one that has it.
  const bool has_alignas = alignof(T) > std::max({alignof(void*), Members::alignment...});
  std::size_t outside = 0;
  std::size_t end = std::is_empty_v<T> ? sizeof(T) : 0;
  for (const auto& [offset, size, alignment] : extents) {
    outside +=
        offset - std::min(offset, aligned_size(end, has_alignas && offset % alignof(T) == 0 ? alignof(T) : alignment));
    end = std::max(end, offset + size);
  }
  return outside;
}

/// Initializes one element of an aggregate, if `Test::passes` for its type.
template <class Test>
struct ElementProbe {
  ElementProbe() = default;
  ElementProbe(const ElementProbe&) = delete;  // Or else a `std::any` would take the probe itself.

  template <class T>
    requires(Test::template passes<T>)
  operator T() const&& {
    __builtin_unreachable();
  }
  // Without this, an element that is an aggregate would be entered rather than refused.
  template <class T>
    requires(!Test::template passes<T>)
  operator T() const&& = delete;
};
struct AnyElement {
  template <class T>
  static constexpr bool passes = true;
};
template <class Derived>
struct NoBaseOf {
  template <class T>
  static constexpr bool passes = !std::is_base_of_v<T, Derived>;
};

/// Whether an aggregate has more elements than these, which finds a member so small that it lies in what could be
/// padding. An array counts as many elements, and an unnamed base as one, so there this finds nothing.
template <class T, class... Parent, class... Members>
constexpr bool has_more_elements(TypeList<Parent...> /*parents*/, TypeList<Members...> /*members*/) {
  if constexpr (!std::is_aggregate_v<T> || relists_parent<T> || (std::is_array_v<typename Members::Declared> || ...)) {
    return false;
  } else {
    return requires {
      T{std::conditional_t<true, ElementProbe<AnyElement>, Parent>()..., ElementProbe<NoBaseOf<T>>(),
        std::conditional_t<true, ElementProbe<AnyElement>, Members>()...};
    };
  }
}

/// Whether the macros of `T` account for all of it.
template <class T>
constexpr bool lists_every_field() {
  constexpr auto parents = FieldAccess::parents<T>();
  constexpr auto members = FieldAccess::listed<T>() + FieldAccess::skipped<T>();
  return bytes_outside<T>(members) <= inherited_bytes<T>(parents) && !has_more_elements<T>(parents, members);
}

}  // namespace plait::detail
