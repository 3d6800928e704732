#include "plait/tensor/tree.h"

#include <unordered_set>

namespace plait::detail {
namespace {

[[noreturn]] void refuse_shared_path(std::string_view path) {
  fail("two leaves of the tree have the path \"", path, "\"; rename one of the fields or keys");
}

std::map<std::string_view, std::size_t> positions_of(std::span<const std::string> paths) {
  std::map<std::string_view, std::size_t> positions;
  for (const std::string& path : paths) {
    if (!positions.emplace(path, positions.size()).second) refuse_shared_path(path);
  }
  return positions;
}

}  // namespace

std::string_view field_name(std::string_view names, std::size_t index) {
  for (; index > 0; --index) names.remove_prefix(names.find(',') + 1);
  names.remove_prefix(names.find_first_not_of(' '));
  return names.substr(0, names.find_first_of(", "));
}

PointerTrail::PointerTrail(const PointerTrail*& innermost, ObjectId target)
    : innermost_(innermost), outer_(innermost), target_(target) {
  for (const PointerTrail* step = outer_; step != nullptr; step = step->outer_) {
    if (step->target_ != target) continue;
    fail("the pointers or references of a tree form a cycle; name the one that leads back in PLAIT_SKIP");
  }
  innermost = this;
}

void refuse_base_of_object() {
  fail("a tree was given as a reference to a base of its class, which would hide the other fields; give it as the ",
       "derived class");
}

NamedLeaves<Variable> trainable_among(NamedLeaves<Variable> variables) {
  std::unordered_set<std::uint64_t> seen;
  NamedLeaves<Variable> trainable;
  for (auto& leaf : variables) {
    if (leaf.second.trainable() && seen.insert(leaf.second.id()).second) trainable.push_back(std::move(leaf));
  }
  std::unordered_set<std::string_view> paths;
  for (const auto& leaf : trainable) {
    if (!paths.insert(leaf.first).second) refuse_shared_path(leaf.first);
  }
  return trainable;
}

std::vector<std::size_t> match_paths(std::string_view op, std::span<const std::string> first,
                                     std::span<const std::string> second) {
  const auto in_first = positions_of(first), in_second = positions_of(second);
  for (const std::string& path : second) {
    if (!in_first.contains(path)) fail(op, ": the trees must be alike, but only the second has \"", path, "\"");
  }
  std::vector<std::size_t> matches;
  for (const std::string& path : first) {
    if (!in_second.contains(path)) fail(op, ": the trees must be alike, but only the first has \"", path, "\"");
    matches.push_back(in_second.at(path));
  }
  return matches;
}

}  // namespace plait::detail
