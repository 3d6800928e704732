// Memory peaks where a gradient's backward half begins. Which values to keep across that point, and which to compute
// again after it, is a minimum cut.

#include <algorithm>
#include <optional>

#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/graph/min_cut.h"

namespace plait::cpu {
namespace {

using ir::Family;
using ir::Instruction;
using ir::Op;
using ir::Value;

/// Costs are in tenths of a byte kept.
constexpr std::int64_t cost_of_byte = 10;

/// The cost for each element of computing a result again, if that is allowed.
std::optional<std::int64_t> cost_to_redo(const ir::Program& program, const Instruction& instruction) {
  const Op op = instruction.op();
  if (family(op) == Family::source || op == Op::reshape || op == Op::broadcast) return 0;
  if (ir::is_elementwise(op) || family(op) == Family::view || op == Op::pad) return is_expensive(op) ? 10 : 1;
  return is_score(program, instruction) ? std::optional(5) : std::nullopt;
}

class Rematerializer {
 public:
  Rematerializer(const ir::Program& program, std::int64_t fewest_bytes)
      : program_(program),
        fewest_bytes_(fewest_bytes),
        users_(passes::users_of(program)),
        late_(program.value_count()) {}

  /// The position of the instruction before which the most is waiting to be used, if that is much.
  std::optional<std::size_t> find_peak() const {
    std::optional<std::size_t> peak;
    std::int64_t most = fewest_bytes_;
    std::vector<std::int64_t> freed(program_.instructions().size());
    std::int64_t waiting = 0;
    for (std::size_t position = 0; position < freed.size(); ++position) {
      if (waiting > most) most = waiting, peak = position;
      const Instruction& instruction = program_.instructions()[position];
      for (const Value result : instruction.results) {
        if (is_free(result) || users_[result].empty() || instruction.op() == Op::broadcast) continue;
        waiting += bytes(result);
        freed[position_of(users_[result].back())] += bytes(result);
      }
      waiting -= freed[position];
    }
    return peak;
  }

  ir::ProgramPtr run(std::size_t peak) {
    choose(peak);
    early_ = passes::copy_parameters(program_, builder_);
    for (const Instruction& instruction : program_.instructions()) {
      ir::Values operands;
      for (const Value operand : instruction.operands)
        operands.push_back(position_of(&instruction) < peak ? early_[operand] : late(operand));
      const ir::Values results = builder_.add_all(instruction.operation, std::move(operands));
      for (std::size_t i = 0; i < results.size(); ++i) early_[instruction.results[i]] = results[i];
    }
    return builder_.finish(ir::look_up(early_, program_.results()));
  }

 private:
  std::int64_t bytes(Value value) const { return std::min<std::int64_t>(program_.type(value).bytes(), 1LL << 40); }
  std::size_t position_of(const Instruction* instruction) const { return instruction - program_.instructions().data(); }
  /// Whether the caller holds it anyway.
  bool is_free(Value value) const {
    return program_.producer(value) == nullptr || (!users_[value].empty() && users_[value].back() == nullptr);
  }

  /// Each value has a node that the sink's side computes, and one that it has at hand.
  void choose(std::size_t peak) {
    const auto computed = [](Value value) { return 2 * std::size_t{value}; };
    const auto at_hand = [](Value value) { return 2 * std::size_t{value} + 1; };
    MinCut cut(2 * program_.value_count());
    for (const Instruction& instruction : std::span(program_.instructions()).first(peak)) {
      const std::optional<std::int64_t> cost = cost_to_redo(program_, instruction);
      for (const Value result : instruction.results) {
        if (is_free(result) || users_[result].empty()) continue;
        const std::int64_t size = bytes(result) / static_cast<std::int64_t>(size_of(program_.type(result).dtype));
        // Redoing a small value would take a kernel of its own, and save next to nothing.
        const bool may_redo = cost && (size >= fewest_bytes_ / 8192 || cost == 0);
        cut.join_source(computed(result), may_redo ? *cost * size : MinCut::unbreakable);
        cut.join(computed(result), at_hand(result), cost_of_byte * bytes(result));
        if (position_of(users_[result].back()) >= peak) cut.join_sink(at_hand(result));
        if (!may_redo) continue;
        for (const Value operand : instruction.operands)
          cut.join(at_hand(operand), computed(result), MinCut::unbreakable);
      }
    }
    const std::vector<bool> is_late = cut.solve();
    for (Value value = 0; value < program_.value_count(); ++value) is_redone_.push_back(is_late[computed(value)]);
  }

  /// Copies are made when they are first needed.
  Value late(Value wanted) {
    const auto known = [&](Value value) { return is_redone_[value] ? late_[value] : std::optional(early_[value]); };
    return passes::copy_on_demand(program_, wanted, known, [&](Value value, ir::Values operands) {
      late_[value] = builder_.add(program_.producer(value)->operation, std::move(operands));
    });
  }

  const ir::Program& program_;
  const std::int64_t fewest_bytes_;
  const passes::Users users_;
  std::vector<bool> is_redone_;
  ir::Builder builder_;
  ir::Values early_;
  std::vector<std::optional<Value>> late_;
};

}  // namespace

bool is_score(const ir::Program& program, const Instruction& instruction) {
  if (instruction.op() != Op::dot || instruction.operation.dims(ir::Attr::lhs_batch).empty()) return false;
  const Type& lhs = program.type(instruction.operands[0]);
  const std::int64_t depth = lhs.shape.at(instruction.operation.dims(ir::Attr::lhs_contract)).product();
  return depth <= 128 && program.type(instruction.result()).size() >=
                             std::max(lhs.size(), program.type(instruction.operands[1]).size());
}

ir::ProgramPtr rematerialize(const ir::ProgramPtr& program, std::int64_t fewest_bytes) {
  Rematerializer rematerializer(*program, fewest_bytes);
  const std::optional<std::size_t> peak = rematerializer.find_peak();
  return peak ? passes::remove_dead_code(*rematerializer.run(*peak)) : program;
}

}  // namespace plait::cpu
