#include "backends/cpu/loops/lower.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cpu/loops/elements.h"

namespace plait::cpu {
namespace {

class Lowering {
 public:
  Lowering(const ir::Program& program, const Fusion& fusion, const Cluster& cluster)
      : program_(program),
        fusion_(fusion),
        cluster_(cluster),
        outputs_{program.type(cluster.outputs.front()).size(), -1} {}

  /// Starts from one flat loop, and splits loops only where an index divides, so loops stay as long as they can be.
  Lowered run(const Target& target) {
    build(0);
    while (split_a_loop()) build(0);
    if (const LoopSet unrolled = choose_unrolled(); unrolled != 0) build(unrolled);
    choose_vector_loop();
    choose_shared_loops(target);
    return finish();
  }

  std::optional<Lowered> run_as_matrix(std::int64_t columns, std::int64_t grain) {
    if (columns < 8) return std::nullopt;
    splits_[outputs_] = {outputs_.size / columns, columns};
    build(0);
    const auto divides_columns = [&](NodeId id) {
      return nest_[id].kind == Kind::quotient && (nest_.loops_of(id) >> nest_.order.back() & 1) != 0;
    };
    if (spaces_.size() > 1 || std::ranges::any_of(live_, divides_columns)) return std::nullopt;
    nest_.shared_loops = nest_.order;
    nest_.most_lanes = static_cast<int>(grain);
    return finish();
  }

 private:
  Lowered finish() {
    nest_.buffer_sizes.assign(cluster_.outputs.size(), outputs_.size);
    for (const Cluster::Input& input : cluster_.inputs) nest_.buffer_sizes.push_back(program_.type(input.value).size());
    nest_.wide_indices = needs_wide_indices();
    const double cycles = estimate_cycles();
    return {std::move(nest_), cycles};
  }

  std::int64_t extent(int loop) const { return nest_.loops()[loop].extent; }

  void build(LoopSet unrolled) {
    nest_ = Nest();
    Elements elements(program_, fusion_, cluster_, splits_, nest_);
    std::vector<Affine> tile = {0};
    for (const int loop : elements.loops_of(outputs_)) {
      std::vector<Affine> finer;
      for (const Affine& position : tile) {
        if ((unrolled >> loop & 1) == 0) finer.push_back(position * extent(loop) + nest_.variable(loop));
        for (int i = 0; (unrolled >> loop & 1) != 0 && i < extent(loop); ++i)
          finer.push_back(position * extent(loop) + i);
      }
      tile = std::move(finer);
      if ((unrolled >> loop & 1) == 0) nest_.order.push_back(loop);
    }
    for (int buffer = 0; buffer < std::ssize(cluster_.outputs); ++buffer) {
      for (const Affine& position : tile)
        nest_.stores.push_back({buffer, position, elements.at(cluster_.outputs[buffer], position)});
    }
    spaces_ = elements.spaces();
    live_.clear();
    const std::vector<bool> is_live = nest_.live_nodes();
    for (NodeId id = 0; id < nest_.size(); ++id) {
      if (is_live[id]) live_.push_back(id);
    }
  }

  /// Looks for a quotient such as i / 28, and makes i two loops, the inner one of 28.
  bool split_a_loop() {
    if (nest_.loops().size() > Nest::most_loops / 2) return false;
    for (const NodeId id : live_) {
      if (nest_[id].kind != Kind::quotient) continue;
      for (const auto& [space, loops] : spaces_) {
        for (std::size_t i = 0; i < loops.size(); ++i) {
          const std::int64_t step = std::abs(nest_[id].affine.coefficient(nest_.loops()[loops[i]].variable));
          if (step == 0 || nest_[id].number % step != 0) continue;
          const std::int64_t inner = nest_[id].number / step;
          if (inner == 1 || inner >= extent(loops[i]) || extent(loops[i]) % inner != 0) continue;
          std::vector<std::int64_t>& extents = splits_.try_emplace(space, std::vector{space.size}).first->second;
          extents[i] /= inner;
          extents.insert(extents.begin() + static_cast<std::ptrdiff_t>(i) + 1, inner);
          return true;
        }
      }
    }
    return false;
  }

  /// Unrolling a short inner loop lets the next one fill the vectors, as pixels do when there are three channels.
  /// Further out, it turns the tests of a strided window into constants.
  LoopSet choose_unrolled() const {
    LoopSet unrolled = 0;
    std::int64_t copies = 1;
    bool is_innermost = true;
    for (std::size_t i = nest_.order.size(); i-- > 1;) {
      const int loop = nest_.order[i];
      const auto affected =
          std::ranges::count_if(live_, [&](NodeId id) { return (nest_.loops_of(id) >> loop & 1) != 0; });
      const std::int64_t more = copies * extent(loop);
      // Where the loop chooses among joined parts, each copy keeps only its own.
      const bool chooses = std::ranges::any_of(live_, [&](NodeId id) {
        return nest_[id].kind == Kind::in_range &&
               nest_[id].affine.coefficient(nest_.loops()[loop].variable) == nest_[id].number;
      });
      if (is_innermost || (chooses && copies == 1) ? more <= 4 && affected * more <= 1200
                                                   : extent(loop) <= 3 && more <= 9 && affected * more <= 300) {
        unrolled |= LoopSet{1} << loop;
        copies = more;
      } else {
        is_innermost = false;
      }
    }
    return unrolled;
  }

  /// The outputs' last loop, unless the folds inside it walk along memory and it does not.
  void choose_vector_loop() {
    if (nest_.order.empty()) return;
    const Loop& last = nest_.loops()[nest_.order.back()];
    int votes = 0;
    for (const auto& [space, loops] : spaces_) {
      if (space == outputs_ || extent(loops.back()) < 8) continue;
      for (const NodeId id : live_) {
        const Node& node = nest_[id];
        if (node.kind != Kind::load || (nest_.loops_of(id) >> loops.back() & 1) == 0) continue;
        const std::int64_t across = node.affine.coefficient(last.variable);
        if (across == 1) ++votes;
        if (across > 1 && node.affine.coefficient(nest_.loops()[loops.back()].variable) == 1) --votes;
      }
    }
    nest_.vectorized = votes >= 0;
  }

  /// The outermost loop that shares out evenly or is long enough to balance, or else the two longest. Kernels that
  /// agree on that leave each part of an array with one core.
  void choose_shared_loops(const Target& target) {
    if (target.threads == 1 || estimate_cycles() < target.min_parallel_cycles) return;
    const std::int64_t enough = std::int64_t{4} * target.threads;
    const auto length = [&](int loop) {
      const bool in_vectors = nest_.vectorized && loop == nest_.order.back();
      if (!in_vectors && extent(loop) % target.threads == 0) return enough;
      return std::min(extent(loop) / (in_vectors ? 32 : 1), enough);
    };
    std::vector<int>& shared = nest_.shared_loops = nest_.order;
    std::ranges::stable_sort(shared, std::greater(), length);
    if (shared.size() > 1) shared.resize(length(shared[0]) < enough ? 2 : 1);
  }

  bool needs_wide_indices() const {
    constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
    if (std::ranges::max(nest_.buffer_sizes) > most) return true;
    return std::ranges::any_of(live_, [&](NodeId id) {
      const Range range = nest_.range_of(nest_[id].affine);
      const bool has_limit =
          nest_[id].kind == Kind::quotient || nest_[id].kind == Kind::bounded || nest_[id].kind == Kind::in_range;
      return range.least < -most || range.most > most || (has_limit && nest_[id].number > most);
    });
  }

  double estimate_cycles() const {
    const auto trips = [&](LoopSet loops) {
      double count = 1;
      for (; loops != 0; loops &= loops - 1) count *= static_cast<double>(extent(std::countr_zero(loops)));
      return count;
    };
    double cycles = 0.12 * static_cast<double>(outputs_.size * std::ssize(cluster_.outputs));
    for (const NodeId id : live_) {
      const Node& node = nest_[id];
      const bool is_expensive = node.kind == Kind::bounded || (node.kind == Kind::apply && ir::is_expensive(node.op));
      cycles += trips(nest_.loops_of(id)) * (is_expensive ? 0.8 : node.kind == Kind::load ? 0.12 : 0.04);
    }
    return cycles;
  }

  const ir::Program& program_;
  const Fusion& fusion_;
  const Cluster& cluster_;
  const IterationSpace outputs_;
  Splits splits_;
  Nest nest_;
  std::map<IterationSpace, std::vector<int>> spaces_;
  std::vector<NodeId> live_;
};

}  // namespace

Lowered lower(const ir::Program& program, const Fusion& fusion, const Cluster& cluster, const Target& target) {
  return Lowering(program, fusion, cluster).run(target);
}

std::optional<Lowered> lower_epilogue(const ir::Program& program, const Fusion& fusion, const Cluster& cluster,
                                      std::int64_t columns, std::int64_t grain) {
  return Lowering(program, fusion, cluster).run_as_matrix(columns, grain);
}

}  // namespace plait::cpu
