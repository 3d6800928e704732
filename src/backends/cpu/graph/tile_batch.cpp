// Chooses which runs of independent rows go through a scan, and in what tiles. A tile's values stay in one core's
// cache, threads meet at no barrier, and attention's scores never exist all at once. But each tile reads the weights
// again, and a few tiles may not share out evenly, so an estimate of the cycles decides.

#include "backends/cpu/graph/tile_batch.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "backends/cpu/graph/graph_passes.h"
#include "base/thread_pool.h"
#include "passes/row_run.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Instruction;
using ir::Op;
using ir::Value;
using passes::multiplies;
using passes::RowRun;

bool is_batched(const Instruction& step) {
  return step.op() == Op::dot && !step.operation.dims(Attr::lhs_batch).empty();
}

double multiplications(const ir::Program& program, const Instruction& step) {
  const auto shape = [&](std::size_t operand) { return program.type(step.operands[operand]).shape; };
  const auto times = [](std::int64_t a, std::int64_t b) { return static_cast<double>(a) * static_cast<double>(b); };
  const Shape& result = program.type(step.result()).shape;
  if (step.op() == Op::attention || step.op() == Op::attention_grad) {
    const ir::Program& region = *step.operation.regions[0];
    return multiplications(region, *std::ranges::find(region.instructions(), Op::call, &Instruction::op));
  }
  if (step.op() == Op::call) return times(2 * shape(0).product(), shape(1)[shape(1).size() - 2]);
  if (step.op() == Op::dot)
    return times(result.product(), shape(0).at(step.operation.dims(Attr::lhs_contract)).product());
  // Each pixel meets each weight, or with Winograd's method each tile of 16.
  return times(result.product() / result.back(), shape(1).product()) / (step.op() == Op::winograd_conv ? 16 : 1);
}

struct Tiling {
  /// The last tile is filled up.
  std::int64_t rows, count;
  /// Whether each tile has one thread, or all threads share each of its steps.
  bool is_parallel;
};

/// Rough cycles from the start of a run to its end.
class CostModel {
 public:
  CostModel(const RowRun& run, bool of_scores) : run_(run) {
    for (const auto& [member, axes] : run.members) {
      const Instruction& instruction = *member.first;
      // Scores within a run of layers get tiles of their own when its body is compiled.
      if (!multiplies(instruction.op()) || is_batched(instruction) != of_scores) continue;
      Step& step =
          steps_.emplace_back(Step{multiplications(run.program, instruction) / 32, bytes(instruction.result())});
      for (std::size_t i = 0; i < axes.size(); ++i)
        (axes[i] == RowRun::whole ? step.weights : step.activations) += bytes(instruction.operands[i]);
    }
    // A few layers would gain too little to pay for a second plan.
    if (steps_.size() < (of_scores ? 2 : 4)) steps_.clear();
  }

  std::optional<Tiling> best() const {
    if (steps_.empty()) return std::nullopt;
    std::optional<Tiling> chosen;
    double least = 0.97 * cycles({run_.rows, 1, false});
    for (std::int64_t count = 2; count <= std::min<std::int64_t>(run_.rows, 4096); ++count) {
      const std::int64_t rows = (run_.rows + count - 1) / count;
      if (rows * (count - 1) >= run_.rows) continue;
      for (const bool is_parallel : {false, true}) {
        const Tiling tiling{rows, count, is_parallel};
        if (const double cost = cycles(tiling) + at_the_edges(tiling); cost < least) least = cost, chosen = tiling;
      }
    }
    return chosen;
  }

 private:
  /// A few steps of this size fit in a core's own cache.
  static constexpr double cached_bytes = 256 << 10;

  struct Step {
    double arithmetic, activations, weights = 0;
  };

  double bytes(Value value) const { return static_cast<double>(run_.program.type(value).bytes()); }

  /// For a thread to read or write so many bytes, which get slower as they outgrow each cache.
  static double misses(double size) { return size * std::log2(std::max(size / cached_bytes, 1.0)) / 32; }

  double cycles(const Tiling& tiling) const {
    const double start = 500, barrier = 1500 * std::pow(std::log2(threads_), 1.5);
    const double share = static_cast<double>(tiling.rows) / static_cast<double>(run_.rows);
    double total = 0;
    for (const auto& [arithmetic, activations, weights] : steps_) {
      const auto on = [&](double threads, double weights_read) {
        const double own = share * activations / threads;
        return share * arithmetic / threads + own / 16 + misses(own) + weights_read / 12 + start;
      };
      // Threads that share a step may share its weights out too, but much of its data is in another's cache.
      const double each = share * activations / threads_;
      const double shared = on(threads_, std::min(weights, 2 * std::sqrt(weights * each))) + each / 12 + barrier;
      // Each thread holds a tile, and memory should not grow with their number.
      if (tiling.is_parallel && share * activations > 32 * cached_bytes) return INFINITY;
      total += tiling.is_parallel ? on(1, weights) : std::min(on(1, weights), threads_ > 1 ? shared : INFINITY);
    }
    const auto count = static_cast<double>(tiling.count);
    return tiling.is_parallel ? std::ceil(count / threads_) * total + barrier : count * total;
  }

  /// What enters and leaves a run is in memory as a whole, and is copied if it is uneven or its tiles are scattered.
  /// What leaves no longer fuses with its readers.
  double at_the_edges(const Tiling& tiling) const {
    double total = 0;
    for (const auto* cuts : {&run_.inputs, &run_.outputs}) {
      for (const auto& [value, axis] : *cuts) {
        if (axis == RowRun::whole) continue;
        const double own = bytes(value) / threads_;
        const bool is_copied = run_.rows % tiling.rows != 0 || !run_.is_contiguous({value, axis});
        total += misses(own) + (is_copied ? own / 8 + misses(own) : 0) + (cuts == &run_.outputs ? own / 8 : 0);
      }
    }
    return total;
  }

  const RowRun& run_;
  const double threads_ = detail::pool_size();
  std::vector<Step> steps_;
};

}  // namespace

ir::ProgramPtr tile_batch(const ir::ProgramPtr& program) {
  const std::span instructions = program->instructions();
  if (std::ranges::none_of(instructions, multiplies, &Instruction::op)) return program;
  const passes::Users users = passes::users_of(*program);
  ir::Builder builder;
  ir::Values renamed = passes::copy_parameters(*program, builder);
  const Instruction* floor = instructions.data();
  const Instruction *layers_end = floor, *scores_end = floor;
  for (const Instruction& seed : instructions) {
    // A run that starts at attention's scores has tiles that are too small to pay for reading weights.
    const bool of_scores = is_score(*program, seed);
    const auto admits = [&](const Instruction& step) {
      return !of_scores || !multiplies(step.op()) || is_batched(step);
    };
    const auto joins = [&](const Instruction& step) { return of_scores && is_score(*program, step); };
    const Instruction*& end = of_scores ? scores_end : layers_end;
    if (!multiplies(seed.op()) || &seed < std::max(floor, end)) continue;
    const RowRun run = grow_run(*program, users, seed,
                                passes::RunLimits{floor, of_scores ? INT64_MAX : detail::pool_size(), admits, joins});
    end = run.end;
    const std::optional<Tiling> tiling = CostModel(run, of_scores).best();
    if (!tiling) continue;
    scan_tiles(run, tiling->rows, std::exchange(floor, end), builder, renamed,
               [&](ir::Operation& scan, ir::Values& operands) {
                 if (tiling->is_parallel) scan = scan.with(Attr::parallel, std::int64_t{1});
                 pack_loop_weights(builder, scan, operands);
               });
  }
  if (floor == instructions.data()) return program;
  for (const Instruction& rest : instructions.subspan(floor - instructions.data()))
    passes::copy(rest, builder, renamed);
  return passes::remove_dead_code(*builder.finish(ir::look_up(renamed, program->results())));
}

bool is_parallel_scan(const ir::Operation& operation) {
  return operation.op == Op::scan && operation.has(Attr::parallel);
}

}  // namespace plait::cpu
