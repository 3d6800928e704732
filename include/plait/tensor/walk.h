#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include "plait/tensor/nodes.h"

// The one walk over a tree, which gradients, optimizers, files and every transform share.
namespace plait::detail {

/// What `walk` calls besides `leaf`. A visitor overrides the parts that it cares about.
struct TreeVisitor {
  /// Which nodes go to `leaf` whole, rather than part by part.
  template <class T>
  static constexpr bool takes_whole = false;

  /// Told of each size, map key and choice that the C++ type leaves open.
  void structure(const auto& /*part*/) {}
  /// Told of each struct before its bases and fields.
  void fields_of(const auto& /*node*/) {}
  /// Wraps the visit of each child. `name()` gives the child's part of the path.
  void child(const auto& /*name*/, const auto& visit) { visit(); }
};

/// A visitor that knows the path of what it visits.
struct PathTracker : TreeVisitor {
  std::string path;

  void child(const auto& name, const auto& visit_child) {
    const std::size_t length = path.size();
    path += text(length == 0 ? "" : ".", name());
    visit_child();
    path.resize(length);
  }
};

/// An object, as its address and type.
struct ObjectId {
  template <class T>
  static ObjectId of(const T& object) {
    static char type = 0;
    return {std::addressof(object), &type};
  }
  friend bool operator==(const ObjectId&, const ObjectId&) = default;

  const void* address;
  const void* type;
};

/// The pointers and references that lead to a node, innermost first.
class PointerTrail {
 public:
  /// Throws if `target` is on the trail already.
  PointerTrail(const PointerTrail*& innermost, ObjectId target);
  PointerTrail(const PointerTrail&) = delete;
  PointerTrail& operator=(const PointerTrail&) = delete;
  ~PointerTrail() { innermost_ = outer_; }

 private:
  const PointerTrail*& innermost_;
  const PointerTrail* outer_;
  ObjectId target_;
};

[[noreturn]] void refuse_base_of_object();

/// A reference to a polymorphic class may be one to a part of an object, whose other fields a walk would miss.
template <class T>
void check_whole_object([[maybe_unused]] const T& node) {
#ifdef __cpp_rtti
  if constexpr (std::is_polymorphic_v<T>) {
    if (typeid(node) != typeid(T)) refuse_base_of_object();
  }
#endif
}

/// With `Writable`, no node is const, which is only for a copy that the library has just made.
template <class Visitor, bool Writable>
class TreeWalker {
 public:
  explicit TreeWalker(Visitor& visitor) : visitor_(visitor) {}

  template <class Node>
  void visit(Node& node) {
    using enum NodeKind;
    using T = std::remove_const_t<Node>;
    constexpr NodeKind kind = node_kind<T>;
    if constexpr (Writable && std::is_const_v<Node>) {
      visit(const_cast<T&>(node));
    } else if constexpr (Visitor::template takes_whole<T> || kind == state || kind == plain || kind == unknown) {
      visitor_.leaf(node);
    } else if constexpr (kind == structure) {
      std::vector<ObjectId> virtual_bases;
      visit_struct(node, bases_of<T>(), virtual_bases);
    } else if constexpr (kind == tuple) {
      visit_parts(node, child_types<T>(), [](std::size_t i) { return i; });
    } else if constexpr (kind == array || kind == sequence || kind == span) {
      if constexpr (kind != array)
        visitor_.structure(static_cast<std::size_t>(std::distance(node.begin(), node.end())));
      visit_elements(node);
    } else if constexpr (kind == map) {
      visit_map(node);
    } else if constexpr (kind == optional) {
      visitor_.structure(node.has_value());
      if (node) visit(*node);
    } else if constexpr (kind == variant) {
      visitor_.structure(node.index());
      std::visit([&](auto& alternative) { this->visit(alternative); }, node);
    } else if constexpr (kind == pointer) {
      visitor_.structure(node != nullptr);
      if (node) follow(*node);
    } else {
      follow(node.get());
    }
  }

 private:
  template <class Node>
  void follow(Node& target) {
    check_whole_object(target);
    const PointerTrail step(trail_, ObjectId::of(target));
    visit(target);
  }

  template <class Node, class... Bases>
  void visit_struct(Node& node, TypeList<Bases...> /*bases*/, [[maybe_unused]] std::vector<ObjectId>& virtual_bases) {
    using T = std::remove_const_t<Node>;
    FieldAccess::note_read(node);
    visitor_.fields_of(node);
    (visit_base<Bases>(node, virtual_bases), ...);
    auto fields = FieldAccess::fields(node);
    visit_parts(fields, declared_types(FieldAccess::listed<T>()),
                [](std::size_t i) { return field_name(FieldAccess::names<T>(), i); });
  }

  /// Several paths may lead to one virtual base, so `virtual_bases` holds those of the object that have been visited.
  template <class Base, class Node>
  void visit_base(Node& node, std::vector<ObjectId>& virtual_bases) {
    auto& base = FieldAccess::base<Base>(node);
    if constexpr (FieldAccess::is_virtual_base<Base, std::remove_const_t<Node>>()) {
      if (std::find(virtual_bases.begin(), virtual_bases.end(), ObjectId::of(base)) != virtual_bases.end()) return;
      virtual_bases.push_back(ObjectId::of(base));
    }
    if constexpr (HasFields<Base> && !Visitor::template takes_whole<Base>) {
      visit_struct(base, bases_of<Base>(), virtual_bases);
    } else {
      visit(base);
    }
  }

  template <class Tuple, class... Declared, class Name>
  void visit_parts(Tuple& parts, TypeList<Declared...> /*types*/, const Name& name) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (visitor_.child([&] { return name(I); }, [&] { visit_part<std::is_reference_v<Declared>>(std::get<I>(parts)); }),
       ...);
    }(std::index_sequence_for<Declared...>());
  }

  template <bool IsReference, class Node>
  void visit_part(Node& node) {
    if constexpr (IsReference) {
      follow(node);
    } else {
      visit(node);
    }
  }

  template <class Range>
  void visit_elements(Range& elements) {
    for (std::size_t i = 0; auto& element : elements) {
      visitor_.child([&] { return i; }, [&] { visit(element); });
      ++i;
    }
  }

  template <class Map>
  void visit_map(Map& entries) {
    visitor_.structure(entries.size());
    const auto visit_entry = [&](auto& entry) {
      visitor_.structure(entry.first);
      const auto name = [&] {
        if constexpr (std::is_enum_v<typename Map::key_type>) {
          return static_cast<long long>(entry.first);
        } else {
          return entry.first;
        }
      };
      visitor_.child(name, [&] { this->visit(entry.second); });
    };
    if constexpr (requires { typename Map::hasher; }) {
      // Equal hash tables can hold their entries in different orders.
      std::vector<decltype(&*entries.begin())> sorted;
      for (auto& entry : entries) sorted.push_back(&entry);
      std::sort(sorted.begin(), sorted.end(), [](const auto* a, const auto* b) { return a->first < b->first; });
      for (auto* entry : sorted) visit_entry(*entry);
    } else {
      for (auto& entry : entries) visit_entry(entry);
    }
  }

  Visitor& visitor_;
  const PointerTrail* trail_ = nullptr;
};

/// Visits the leaves of a tree in order. They are const if the tree is, unless a pointer or reference leads to them.
template <bool Writable = false, class Tree, class Visitor>
void walk(Tree& tree, Visitor& visitor) {
  if constexpr (is_tree<Tree>) {
    check_whole_object(tree);
    TreeWalker<Visitor, Writable>(visitor).visit(tree);
  } else {
    refuse_tree<Tree>();
  }
}

/// The tree that a caller gave: itself, or what it points to.
template <class Tree>
auto& root_of(Tree& tree) {
  if constexpr (std::is_pointer_v<Tree> && std::is_class_v<std::remove_pointer_t<Tree>>) {
    if (tree == nullptr) fail("a null pointer was given for a tree");
    return *tree;
  } else {
    return tree;
  }
}

}  // namespace plait::detail
