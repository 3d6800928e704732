#include "backends/cpu/graph/min_cut.h"

#include <algorithm>

namespace plait::cpu {

void MinCut::join(std::size_t from, std::size_t to, std::int64_t cost) {
  nodes_[from].edges.push_back(edges_.size());
  edges_.push_back({to, cost});
  nodes_[to].edges.push_back(edges_.size());
  edges_.push_back({from, 0});
}

/// Sends what it can of a node's supply along the shortest path to the sink. If there is none, there never will be
/// again, from any node that the search met.
bool MinCut::push_from(std::size_t start) {
  nodes_[start].search = ++searches_;
  std::vector met = {start};
  for (std::size_t next = 0; next < met.size(); ++next) {
    if (nodes_[met[next]].drains) {
      const auto walk_back = [&](const auto& visit) {
        for (std::size_t at = met[next]; at != start; at = edges_[nodes_[at].way_in ^ 1].to) visit(nodes_[at].way_in);
      };
      std::int64_t flow = nodes_[start].supply;
      walk_back([&](std::size_t edge) { flow = std::min(flow, edges_[edge].room); });
      walk_back([&](std::size_t edge) { edges_[edge].room -= flow, edges_[edge ^ 1].room += flow; });
      nodes_[start].supply -= flow;
      return true;
    }
    for (const std::size_t edge : nodes_[met[next]].edges) {
      Node& neighbour = nodes_[edges_[edge].to];
      if (edges_[edge].room == 0 || neighbour.search == searches_ || neighbour.is_cut_off) continue;
      neighbour.search = searches_;
      neighbour.way_in = edge;
      met.push_back(edges_[edge].to);
    }
  }
  for (const std::size_t node : met) nodes_[node].is_cut_off = true;
  return false;
}

std::vector<bool> MinCut::solve() {
  for (std::size_t node = nodes_.size(); node-- > 0;) {
    while (nodes_[node].supply > 0 && push_from(node)) {
    }
  }
  // With no supply left to send, a search only tells whether the sink is still in reach.
  std::vector<bool> with_sink(nodes_.size());
  for (std::size_t node = 0; node < nodes_.size(); ++node)
    with_sink[node] = !nodes_[node].is_cut_off && push_from(node);
  return with_sink;
}

}  // namespace plait::cpu
