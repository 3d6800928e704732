#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "plait/tensor/walk.h"

// Copies of trees that can be changed with no effect on the original. A copy constructor will not do for all: that of
// a `shared_ptr` or a reference shares its target, and a struct that holds a `unique_ptr` has none.
namespace plait::detail {

/// What a visitor may change in a copy. Pointers and references to anything else are shared.
using Changeable = OfKind<NodeKind::state, NodeKind::structure>;

/// Passes for a reference or span that leads to a node that passes `Test`.
template <class Test>
struct RefersTo {
  template <class T>
  static constexpr bool passes = OfKind<NodeKind::reference, NodeKind::span>::passes<T> && tree_holds<T, Test>;
};

/// Memory, and objects that were constructed in it, which end in the reverse order.
class ObjectArena {
 public:
  ObjectArena() = default;
  ObjectArena(const ObjectArena&) = delete;
  ObjectArena& operator=(const ObjectArena&) = delete;
  ~ObjectArena();

  std::byte* allocate(std::size_t size, std::size_t alignment);

  template <class T>
  void adopt(T* object) {
    objects_.push_back({reinterpret_cast<std::byte*>(object), std::is_empty_v<T> ? 0 : sizeof(T),
                        [](void* address) { std::destroy_at(static_cast<T*>(address)); }});
  }
  void adopt_bytes(std::byte* address, std::size_t size) { objects_.push_back({address, size, nullptr}); }

  /// Whether an object starts at `address`.
  bool is_taken(const std::byte* address) const;
  /// Copies the bytes of `source` to those of `image` that no object takes.
  void fill_gaps(std::byte* image, const void* source, std::size_t size) const;

 private:
  struct Object {
    std::byte* address;
    std::size_t size;
    void (*destroy)(void*);
  };

  std::vector<std::vector<std::byte>> blocks_;
  std::vector<Object> objects_;
};

/// Whether two `shared_ptr`s to one object lead to one object in the copy too. Where each tensor is to be replaced by
/// a value of its own, they must not.
enum class PointerSharing : bool { split, keep };

/// With `OwnsReferents`, references lead to copies too, which last as long as the copier.
template <bool OwnsReferents>
class TreeCopier {
 public:
  explicit TreeCopier(PointerSharing sharing = PointerSharing::split) : sharing_(sharing) {}

  template <class T>
  T operator()(const T& tree) {
    if constexpr (is_tree<T>) {
      check_whole_object(tree);
      return copy(tree);
    } else {
      refuse_tree<T>();
    }
  }

 private:
  using enum NodeKind;

  template <class T>
  T copy(const T& node) {
    constexpr NodeKind kind = node_kind<T>;
    if constexpr (!tree_holds<T, OfKind<pointer, reference, span>>) {
      return copy_whole(node);
    } else if constexpr (kind == structure) {
      return copy_struct(node);
    } else if constexpr (kind == tuple) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return T{copy_part<std::tuple_element_t<I, T>>(std::get<I>(node))...};
      }(std::make_index_sequence<std::tuple_size_v<T>>());
    } else if constexpr (kind == array) {
      return std::apply([&](const auto&... elements) { return T{this->copy(elements)...}; }, node);
    } else if constexpr (kind == sequence || kind == map) {
      return copy_container(node);
    } else if constexpr (kind == optional) {
      return node ? T(std::in_place, copy(*node)) : T();
    } else if constexpr (kind == variant) {
      return copy_variant(node);
    } else if constexpr (kind == pointer) {
      return node ? copy_pointer(node) : T();
    } else if constexpr (kind == span) {
      return T(referents(node.data(), node.size()), node.size());
    } else {
      return T(*referents(std::addressof(node.get()), 1));
    }
  }

  template <class T>
  static T copy_whole(const T& node) {
    static_assert(std::is_copy_constructible_v<T>,
                  "this tree is copied here, so its structs must be movable, and the fields that they skip copyable");
    if constexpr (std::is_copy_constructible_v<T>) return T(node);
    __builtin_unreachable();
  }

  template <class Declared, class T>
  decltype(auto) copy_part(T& part) {
    if constexpr (std::is_reference_v<Declared>) {
      return static_cast<Declared>(*referents(std::addressof(part), 1));
    } else {
      return copy(part);
    }
  }

  template <class T>
  T copy_container(const T& node) {
    if constexpr (requires { node.before_begin(); }) {
      T made(node.get_allocator());
      for (auto last = made.before_begin(); const auto& element : node) last = made.emplace_after(last, copy(element));
      return made;
    } else if constexpr (node_kind<T> == map) {
      T made = empty_like(node);
      for (const auto& [key, value] : node) made.emplace(key, copy(value));
      return made;
    } else if constexpr (requires { typename T::key_type; }) {
      return copy_whole(node);  // The check of trees lets it hold only plain values.
    } else {
      T made(node.get_allocator());
      for (const auto& element : node) made.emplace_back(copy(element));
      return made;
    }
  }

  template <class Map>
  static Map empty_like(const Map& entries) {
    if constexpr (requires { typename Map::hasher; }) {
      return Map(entries.bucket_count(), entries.hash_function(), entries.key_eq(), entries.get_allocator());
    } else {
      return Map(entries.key_comp(), entries.get_allocator());
    }
  }

  template <class T, std::size_t I = 0>
  T copy_variant(const T& node) {
    if constexpr (I + 1 < std::variant_size_v<T>) {
      if (node.index() != I) return copy_variant<T, I + 1>(node);
    }
    return T(std::in_place_index<I>, copy(std::get<I>(node)));
  }

  template <class Pointer>
  Pointer copy_pointer(const Pointer& node) {
    using T = std::remove_const_t<typename Pointer::element_type>;
    if constexpr (is_a<Pointer, std::unique_ptr>) {
      return Pointer(new T(copy(*node)));
    } else if constexpr (!tree_holds<T, Changeable>) {
      return node;
    } else {
      const ObjectId original = ObjectId::of(*node);
      for (const auto& [earlier, made] : shared_) {
        if (earlier == original) return std::static_pointer_cast<T>(made);
      }
      const PointerTrail step(trail_, original);
      const std::shared_ptr<T> made(new T(copy(*node)));
      if (sharing_ == PointerSharing::keep) shared_.emplace_back(original, made);
      return made;
    }
  }

  /// What a reference or span of the copy is to refer to.
  template <class T>
  T* referents(T* originals, std::size_t count) {
    if constexpr (OwnsReferents && tree_holds<T, Changeable>) {
      std::byte* const made = referents_.allocate(count * sizeof(T), alignof(T));
      for (std::size_t i = 0; i < count; ++i) {
        check_whole_object(originals[i]);
        const PointerTrail step(trail_, ObjectId::of(originals[i]));
        place<true>(made + i * sizeof(T), originals[i], referents_);
      }
      return reinterpret_cast<T*>(made);
    } else {
      return originals;
    }
  }

  /// Nothing says how to construct a user's struct from its fields. So their copies are laid out as the struct has
  /// them, which is possible because all of them are known, and its move constructor takes them from there.
  template <class T>
  T copy_struct(const T& node) {
    if constexpr (std::is_move_constructible_v<T>) {
      ObjectArena parts;
      std::byte* const image = parts.allocate(sizeof(T), alignof(T));
      place_struct(image, node, parts, FieldAccess::parents<T>());
      parts.fill_gaps(image, std::addressof(node), sizeof(T));
      return T(std::move(*std::launder(reinterpret_cast<T*>(image))));
    } else {
      return copy_whole(node);
    }
  }

  template <class T, class... Parents>
  void place_struct(std::byte* image, const T& node, ObjectArena& parts, TypeList<Parents...> /*parents*/) {
    [[maybe_unused]] const auto place_base = [&]<class Base>(const Base& base) {
      std::byte* const address =
          image + (reinterpret_cast<const std::byte*>(&base) - reinterpret_cast<const std::byte*>(&node));
      if constexpr (relists_parent<T>) {
        place_members<false>(address, FieldAccess::skipped_fields(base), parts, FieldAccess::skipped<Base>());
      } else if constexpr (HasFields<Base>) {
        place_struct(address, base, parts, FieldAccess::parents<Base>());
      } else if constexpr (!InterfaceBase<Base>) {
        place<true>(address, base, parts);
      }
    };
    (place_base(FieldAccess::base<Parents>(node)), ...);
    place_members<true>(image, FieldAccess::fields(node), parts, FieldAccess::listed<T>());
    place_members<false>(image, FieldAccess::skipped_fields(node), parts, FieldAccess::skipped<T>());
  }

  template <bool IsTree, class Fields, class... Members>
  void place_members(std::byte* image, const Fields& fields, ObjectArena& parts, TypeList<Members...> /*members*/) {
    [[maybe_unused]] const auto place_member = [&]<class M>(M /*member*/, auto& field) {
      if (parts.is_taken(image + M::offset)) return;  // A virtual base is reached more than once.
      if constexpr (!std::is_reference_v<typename M::Declared>) {
        place<IsTree>(image + M::offset, field, parts);
      } else if constexpr (IsTree) {
        const void* const target = referents(std::addressof(field), 1);
        std::memcpy(image + M::offset, static_cast<const void*>(&target), sizeof(target));
        parts.adopt_bytes(image + M::offset, sizeof(target));
      }
    };
    std::apply([&](auto&... each) { (place_member(Members(), each), ...); }, fields);
  }

  template <bool IsTree, class T>
  void place(std::byte* address, const T& node, ObjectArena& arena) {
    if constexpr (std::is_array_v<T>) {
      for (std::size_t i = 0; i < std::extent_v<T>; ++i) place<IsTree>(address + i * sizeof(node[0]), node[i], arena);
    } else if constexpr (IsTree) {
      arena.adopt(new (address) T(copy(node)));
    } else {
      arena.adopt(new (address) T(copy_whole(node)));
    }
  }

  PointerSharing sharing_;
  std::vector<std::pair<ObjectId, std::shared_ptr<void>>> shared_;
  const PointerTrail* trail_ = nullptr;
  ObjectArena referents_;
};

/// A copy for the caller to keep, in which the nodes that pass `Changed` are its own.
template <class Changed, class Tree>
Tree copy_tree(const Tree& tree, PointerSharing sharing = PointerSharing::split) {
  static_assert(!tree_holds<Tree, RefersTo<Changed>>,
                "a changed copy of this tree cannot hold a reference or span: use values or smart pointers");
  if constexpr (is_tree<Tree> && !tree_holds<Tree, OfKind<NodeKind::pointer>> && std::is_copy_constructible_v<Tree>) {
    check_whole_object(tree);
    return tree;
  } else {
    return TreeCopier<false>(sharing)(tree);
  }
}

/// A tuple of copies that are wholly their own, even behind references, for the length of a call.
template <class... Trees>
class TreeCopies {
  TreeCopier<true> copier_;

 public:
  explicit TreeCopies(const Trees&... originals) : trees{copier_(originals)...} {}

  std::tuple<Trees...> trees;
};

}  // namespace plait::detail
