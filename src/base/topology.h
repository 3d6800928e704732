#pragma once

#include <string>
#include <vector>

namespace plait::detail {

/// The part of a NUMA node that a process may use.
struct NumaNode {
  /// Hardware threads, by the numbers that affinity masks use.
  std::vector<int> cpus;
  /// Physical cores. The SMT siblings of one share its arithmetic units and caches, so they count once.
  int cores = 0;

  friend bool operator==(const NumaNode&, const NumaNode&) = default;
};

/// Sorts `cpus` into their nodes, as the `sys` folder in `root` describes them. Where it says nothing, each is a core
/// of node 0.
std::vector<NumaNode> read_topology(const std::vector<int>& cpus, const std::string& root = "");

/// The index of the node for each of a pool's threads, with neighbours together. It is empty if the system had better
/// place them: on one node, or where a pool leaves cores to other processes, which would all choose the same ones.
std::vector<int> nodes_of_threads(const std::vector<NumaNode>& nodes, int threads);

}  // namespace plait::detail
