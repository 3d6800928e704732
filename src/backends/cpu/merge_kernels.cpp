// The second half of fusion: kernels of one size that share data become one kernel with several outputs.

#include <algorithm>
#include <map>
#include <numeric>

#include "backends/cpu/fusion.h"

namespace plait::cpu {
namespace {

using ir::Value;

constexpr int nobody = -1;

bool does_nothing(const Group& group) { return group.members.empty() && group.routine == nullptr; }

class Merger {
 public:
  Merger(const ir::Program& program, std::vector<Group> groups)
      : program_(program),
        groups_(std::move(groups)),
        producer_(program.value_count(), nobody),
        merged_into_(groups_.size()),
        consumers_(groups_.size()) {
    std::iota(merged_into_.begin(), merged_into_.end(), 0);
  }

  std::vector<Group> run(std::vector<bool> written) {
    for (int position = 0; position < std::ssize(groups_); ++position) {
      routines_before_.push_back(routines_before_.back() + (groups_[position].routine != nullptr ? 1 : 0));
      if (!does_nothing(groups_[position])) visit(position);
    }
    std::erase_if(groups_, does_nothing);
    for (const Group& group : groups_) {
      for (const Group::Input& input : group.inputs) written[input.value] = true;
    }
    for (Group& group : groups_) {
      for (const Value member : group.members) {
        if (written[member] || group.routine != nullptr) group.outputs.push_back(member);
      }
    }
    return std::move(groups_);
  }

 private:
  /// A group is known by the position at which it runs.
  int current(int group) {
    while (group != nobody && merged_into_[group] != group)
      group = merged_into_[group] = merged_into_[merged_into_[group]];
    return group;
  }
  int producer(Value value) { return current(producer_[value]); }
  std::int64_t size_of_group(int group) const { return program_.type(groups_[group].members.front()).size(); }

  void visit(int position) {
    for (const Value member : groups_[position].members) producer_[member] = position;
    const std::int64_t size = groups_[position].routine == nullptr ? size_of_group(position) : 0;
    std::vector<int> candidates;
    const auto take_turn = [&](Value shared) {
      const auto [last, is_new] = last_reader_.try_emplace({shared, size}, position);
      if (!is_new) candidates.push_back(std::exchange(last->second, position));
    };
    for (const Group::Input& input : groups_[position].inputs) {
      if (producer(input.value) != nobody) {
        consumers_[producer(input.value)].push_back(position);
        candidates.push_back(producer(input.value));
      }
      if (groups_[position].routine == nullptr && program_.type(input.value).size() >= size) take_turn(input.value);
    }
    if (groups_[position].routine != nullptr) return;
    // Tiny kernels merge even if they share nothing, since each costs more to compile and call than to run.
    if (size <= 64) take_turn(static_cast<Value>(program_.value_count()));
    std::ranges::sort(candidates, std::greater());
    for (const int candidate : candidates) {
      const auto [earlier, later] = std::minmax({current(candidate), current(position)});
      if (earlier != later) try_merge(earlier, later);
    }
  }

  void try_merge(int earlier, int later) {
    if (groups_[earlier].routine != nullptr || groups_[later].routine != nullptr ||
        size_of_group(earlier) != size_of_group(later) ||
        groups_[earlier].weight + groups_[later].weight > Group::heaviest) {
      return;
    }
    // A large value that is computed long before its use, as a rematerialized one would be, holds memory meanwhile.
    if (size_of_group(later) >= 1 << 16 && routines_before_[later] - routines_before_[earlier] > 2) return;
    bool can_rise = true;
    for (const Group::Input& input : groups_[later].inputs) {
      if (producer(input.value) == earlier && !input.in_step) return;
      can_rise &= producer(input.value) <= earlier;
    }
    const bool can_sink = std::ranges::all_of(
        consumers_[earlier], [&](int consumer) { return current(consumer) >= later || current(consumer) == earlier; });
    if (can_rise) {
      absorb(earlier, later);
    } else if (can_sink) {
      absorb(later, earlier);
    }
  }

  void absorb(int keeper, int other) {
    Group& group = groups_[keeper];
    const Group absorbed = std::exchange(groups_[other], {});
    merged_into_[other] = keeper;
    consumers_[keeper].insert(consumers_[keeper].end(), consumers_[other].begin(), consumers_[other].end());
    group.weight += absorbed.weight;
    group.members.insert(group.members.end(), absorbed.members.begin(), absorbed.members.end());
    for (const Group::Input& input : absorbed.inputs) {
      const auto known = std::ranges::find(group.inputs, input.value, &Group::Input::value);
      if (known == group.inputs.end()) {
        group.inputs.push_back(input);
      } else {
        known->in_step &= input.in_step;
      }
    }
    std::erase_if(group.inputs, [&](const Group::Input& input) { return producer(input.value) == keeper; });
  }

  const ir::Program& program_;
  std::vector<Group> groups_;
  std::vector<int> producer_, merged_into_;
  std::vector<int> routines_before_ = {0};
  std::vector<std::vector<int>> consumers_;
  /// By value and by the size of the kernel.
  std::map<std::pair<Value, std::int64_t>, int> last_reader_;
};

}  // namespace

std::vector<Group> merge_kernels(const ir::Program& program, std::vector<Group> groups, std::vector<bool> required) {
  return Merger(program, std::move(groups)).run(std::move(required));
}

}  // namespace plait::cpu
