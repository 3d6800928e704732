#include "base/topology.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

namespace plait::detail {
namespace {

/// A CPU's folder has a link named for its node, such as "node1".
std::string node_of(const std::filesystem::path& cpu) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(cpu, error), end; entry != end; entry.increment(error)) {
    if (std::string name = entry->path().filename(); name.starts_with("node")) return name;
  }
  return "node0";
}

/// Text that is equal for the CPUs of one core, such as "3,67".
std::string core_of(const std::filesystem::path& cpu) {
  std::string siblings;
  return std::getline(std::ifstream(cpu / "topology/thread_siblings_list"), siblings) ? siblings : cpu.string();
}

}  // namespace

std::vector<NumaNode> read_topology(const std::vector<int>& cpus, const std::string& root) {
  std::vector<NumaNode> nodes;
  std::map<std::string, std::size_t> indices;
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::filesystem::path folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const auto [entry, is_new] = indices.try_emplace(node_of(folder), nodes.size());
    NumaNode& node = is_new ? nodes.emplace_back() : nodes[entry->second];
    node.cpus.push_back(cpu);
    if (cores.insert(core_of(folder)).second) ++node.cores;
  }
  return nodes;
}

std::vector<int> nodes_of_threads(const std::vector<NumaNode>& nodes, int threads) {
  std::vector<int> of_cores;
  for (int node = 0; node < std::ssize(nodes); ++node) of_cores.insert(of_cores.end(), nodes[node].cores, node);
  std::vector<int> of_threads;
  if (nodes.size() < 2 || threads < std::ssize(of_cores)) return of_threads;
  for (int thread = 0; thread < threads; ++thread) of_threads.push_back(of_cores[thread * of_cores.size() / threads]);
  return of_threads;
}

}  // namespace plait::detail
