// The second half of fusion: kernels of one size that share data become one kernel with several outputs.

#include <algorithm>
#include <map>
#include <numeric>

#include "backends/cpu/loops/fusion.h"

namespace plait::cpu {
namespace {

using ir::Value;

constexpr int nobody = -1;

bool does_nothing(const Cluster& cluster) { return cluster.members.empty() && cluster.routine == nullptr; }

class Merger {
 public:
  Merger(const ir::Program& program, std::vector<Cluster> clusters)
      : program_(program),
        clusters_(std::move(clusters)),
        producer_(program.value_count(), nobody),
        merged_into_(clusters_.size()),
        consumers_(clusters_.size()) {
    std::iota(merged_into_.begin(), merged_into_.end(), 0);
  }

  std::vector<Cluster> run(std::vector<bool> written) {
    for (int position = 0; position < std::ssize(clusters_); ++position) {
      routines_before_.push_back(routines_before_.back() + (clusters_[position].routine != nullptr ? 1 : 0));
      if (!does_nothing(clusters_[position])) visit(position);
    }
    std::erase_if(clusters_, does_nothing);
    for (const Cluster& cluster : clusters_) {
      for (const Cluster::Input& input : cluster.inputs) written[input.value] = true;
    }
    for (Cluster& cluster : clusters_) {
      for (const Value member : cluster.members) {
        if (written[member] || cluster.routine != nullptr) cluster.outputs.push_back(member);
      }
    }
    return std::move(clusters_);
  }

 private:
  /// A cluster is known by the position at which it runs.
  int current(int cluster) {
    while (cluster != nobody && merged_into_[cluster] != cluster)
      cluster = merged_into_[cluster] = merged_into_[merged_into_[cluster]];
    return cluster;
  }
  int producer(Value value) { return current(producer_[value]); }
  std::int64_t size_of_cluster(int cluster) const { return program_.type(clusters_[cluster].members.front()).size(); }

  void visit(int position) {
    for (const Value member : clusters_[position].members) producer_[member] = position;
    const std::int64_t size = clusters_[position].routine == nullptr ? size_of_cluster(position) : 0;
    std::vector<int> candidates;
    const auto note_read = [&](Value shared) {
      const auto [last, is_new] = last_reader_.try_emplace({shared, size}, position);
      if (!is_new) candidates.push_back(std::exchange(last->second, position));
    };
    for (const Cluster::Input& input : clusters_[position].inputs) {
      if (producer(input.value) != nobody) {
        consumers_[producer(input.value)].push_back(position);
        candidates.push_back(producer(input.value));
      }
      if (clusters_[position].routine == nullptr && program_.type(input.value).size() >= size) note_read(input.value);
    }
    if (clusters_[position].routine != nullptr) return;
    // Tiny kernels merge even if they share nothing, since each costs more to compile and call than to run.
    if (size <= 64) note_read(static_cast<Value>(program_.value_count()));
    std::ranges::sort(candidates, std::greater());
    for (const int candidate : candidates) {
      const auto [earlier, later] = std::minmax({current(candidate), current(position)});
      if (earlier != later) try_merge(earlier, later);
    }
  }

  void try_merge(int earlier, int later) {
    if (clusters_[earlier].routine != nullptr || clusters_[later].routine != nullptr ||
        size_of_cluster(earlier) != size_of_cluster(later) ||
        clusters_[earlier].weight + clusters_[later].weight > Cluster::heaviest) {
      return;
    }
    // A large value that is computed long before its use, as a rematerialized one would be, holds memory meanwhile.
    if (size_of_cluster(later) >= 1 << 16 && routines_before_[later] - routines_before_[earlier] > 2) return;
    bool can_rise = true;
    for (const Cluster::Input& input : clusters_[later].inputs) {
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
    Cluster& cluster = clusters_[keeper];
    const Cluster absorbed = std::exchange(clusters_[other], {});
    merged_into_[other] = keeper;
    consumers_[keeper].insert(consumers_[keeper].end(), consumers_[other].begin(), consumers_[other].end());
    cluster.weight += absorbed.weight;
    cluster.members.insert(cluster.members.end(), absorbed.members.begin(), absorbed.members.end());
    for (const Cluster::Input& input : absorbed.inputs) {
      const auto known = std::ranges::find(cluster.inputs, input.value, &Cluster::Input::value);
      if (known == cluster.inputs.end()) {
        cluster.inputs.push_back(input);
      } else {
        known->in_step &= input.in_step;
      }
    }
    std::erase_if(cluster.inputs, [&](const Cluster::Input& input) { return producer(input.value) == keeper; });
  }

  const ir::Program& program_;
  std::vector<Cluster> clusters_;
  std::vector<int> producer_, merged_into_;
  std::vector<int> routines_before_ = {0};
  std::vector<std::vector<int>> consumers_;
  /// By value and by the size of the kernel.
  std::map<std::pair<Value, std::int64_t>, int> last_reader_;
};

}  // namespace

std::vector<Cluster> merge_kernels(const ir::Program& program, std::vector<Cluster> clusters,
                                   std::vector<bool> required) {
  return Merger(program, std::move(clusters)).run(std::move(required));
}

}  // namespace plait::cpu
