#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace plait::cpu {

/// The cheapest way to cut a directed graph's source off from its sink. It is quick where paths between them are short.
class MinCut {
 public:
  static constexpr std::int64_t unbreakable = std::numeric_limits<std::int64_t>::max() / 2;

  explicit MinCut(std::size_t nodes) : nodes_(nodes) {}

  void join(std::size_t from, std::size_t to, std::int64_t cost);
  void join_source(std::size_t to, std::int64_t cost) { nodes_[to].supply = cost; }
  /// No path of unbreakable edges may lead here from the source.
  void join_sink(std::size_t from) { nodes_[from].drains = true; }

  /// Which nodes stay with the sink: as few as can be.
  std::vector<bool> solve();

 private:
  struct Node {
    std::vector<std::size_t> edges;
    std::int64_t supply = 0;
    bool drains = false, is_cut_off = false;
    /// The last search that reached it, and by which edge.
    std::size_t search = 0, way_in = 0;
  };
  /// An edge and its reverse differ in their lowest bit.
  struct Edge {
    std::size_t to;
    std::int64_t room;
  };

  bool push_from(std::size_t start);

  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
  std::size_t searches_ = 0;
};

}  // namespace plait::cpu
