#include "passes/row_run.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

namespace plait::passes {
namespace {

using ir::Family;
using ir::Instruction;
using ir::Op;
using ir::Value;

/// Effects keep their order, and an update in place must not overtake a reader.
bool ends_a_run(Op op) {
  return ir::is_in<Family::effect, Family::control>(op) || op == Op::scatter || op == Op::dynamic_update;
}

class RunFinder {
 public:
  RunFinder(RowRun& run, const Users& users, const RunLimits& limits)
      : run_(run), program_(run.program), users_(users), limits_(limits) {}

  void add_users(const Instruction& seed) {
    std::map<Value, int> axes;
    for (const Instruction& next : std::span(&seed, std::to_address(program_.instructions().end()))) {
      if (ends_a_run(next.op())) break;
      const bool follows = std::ranges::any_of(next.operands, [&](Value x) { return dependent_.contains(x); });
      if (!follows && &next != &seed && !limits_.joins(next)) continue;
      const auto path = add(next, std::min(run_.rows, limits_.fewest_rows), [&](const AxisPath& candidate) {
        return std::ranges::equal(next.operands, candidate.operands, [&](Value x, int axis) {
          return !dependent_.contains(x) || (axes.contains(x) && axes.at(x) == axis);
        });
      });
      if (!path && multiplies(next.op())) break;
      dependent_.insert(next.results.begin(), next.results.end());
      if (path) {
        for (const Value result : next.results) axes[result] = path->result;
        run_.end = &next + 1;
      } else {
        run_.waiting.insert(&next);
      }
    }
    std::ranges::copy_if(axes, std::inserter(run_.outputs, run_.outputs.end()),
                         [&](const auto& cut) { return escapes(cut.first); });
  }

  /// What only the run needs, such as a mask or the splitting of heads, is computed for each tile too.
  void add_producers() {
    // The latest comes first, so that all of a value's users are settled before it.
    std::set<RowRun::Cut, std::greater<>> pending;
    const auto add_operands = [&](const Instruction& member, const std::vector<int>& axes) {
      for (std::size_t i = 0; i < axes.size(); ++i) {
        if (!dependent_.contains(member.operands[i])) pending.emplace(member.operands[i], axes[i]);
      }
    };
    for (const auto& [member, axes] : run_.members) add_operands(*member.first, axes);
    while (!pending.empty()) {
      const auto [value, axis] = pending.extract(pending.begin()).value();
      const Instruction* producer = program_.producer(value);
      if (producer != nullptr && producer->op() == Op::constant) continue;
      const auto needs_no_copy = [&](const AxisPath& path) {
        return path.result == axis && std::ranges::equal(producer->operands, path.operands, [&](Value x, int along) {
                 return run_.is_contiguous({x, along});
               });
      };
      const bool may_move =
          axis != RowRun::whole && producer != nullptr && (is_private(*producer) || is_generated(producer));
      if (const auto path = may_move ? add(*producer, run_.rows, needs_no_copy) : std::nullopt) {
        add_operands(*producer, path->operands);
      } else {
        run_.inputs.emplace(value, axis);
      }
    }
  }

 private:
  /// Adds the instruction along its first path that leaves `fewest_rows` and that `suits`.
  std::optional<AxisPath> add(const Instruction& instruction, std::int64_t fewest_rows, const auto& suits) {
    if (!limits_.admits(instruction)) return std::nullopt;
    for (const AxisPath& path : axis_paths(program_, instruction)) {
      if (path.result == AxisPath::absent || path.counter || !suits(path)) continue;
      std::int64_t rows = std::gcd(run_.rows, program_.type(instruction.result()).shape[path.result]);
      if (instruction.op() == Op::reshape)
        rows = std::gcd(rows, program_.type(instruction.operands[0]).shape[path.operands[0]]);
      if (rows < std::max<std::int64_t>(fewest_rows, 2)) continue;
      run_.rows = rows;
      run_.members[{&instruction, path.result}] = path.operands;
      inside_.insert(&instruction);
      return path;
    }
    return std::nullopt;
  }

  bool escapes(Value value) const {
    return !std::ranges::all_of(users_[value], [&](const Instruction* user) { return inside_.contains(user); });
  }
  bool is_private(const Instruction& step) const {
    return &step >= limits_.floor && !ends_a_run(step.op()) && step.results.size() == 1 && !escapes(step.result());
  }
  /// Whether it is a constant or positions, in any shape.
  bool is_generated(const Instruction* step) const {
    while (step != nullptr && family(step->op()) == Family::view) step = program_.producer(step->operands[0]);
    return step != nullptr && family(step->op()) == Family::source;
  }

  RowRun& run_;
  const ir::Program& program_;
  const Users& users_;
  const RunLimits& limits_;
  /// The results of `add_users`, and what follows from them.
  std::set<Value> dependent_;
  std::set<const Instruction*> inside_;
};

}  // namespace

RowRun grow_run(const ir::Program& program, const Users& users, const Instruction& seed, const RunLimits& limits) {
  RowRun run{program, &seed};
  RunFinder finder(run, users, limits);
  finder.add_users(seed);
  finder.add_producers();
  return run;
}

}  // namespace plait::passes
