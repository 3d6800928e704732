// A write can take over an array's memory only once nothing else will read that. So the reads of an array go before
// the write, unless they depend on it. Fusion would put them off again, into whichever kernel uses them, so a fence
// holds them in place. It is a `call` that does nothing, but needs its operands in memory:
//
//   %y = scatter %x ...          %old = gather %x %i
//   %old = gather %x %i    =>    call "fence" %old
//   %z = add %old ...            %y = scatter %x ...
//                                %z = add %old ...

#include <algorithm>
#include <ranges>
#include <set>

#include "backends/cpu/graph/graph_passes.h"
#include "ir/effects.h"
#include "passes/aliases.h"

namespace plait::cpu {
namespace {

using ir::Instruction;
using ir::Value;
using ir::Values;

/// To copy less takes about as long as one more step.
constexpr std::size_t least_bytes = 512;

class Scheduler {
 public:
  explicit Scheduler(const ir::Program& program) : program_(program), users_(passes::users_of(program)) {
    for (const Instruction& instruction : program.instructions()) {
      positions_.push_back(order_.size());
      order_.push_back(&instruction);
    }
  }

  /// Null if nothing changes.
  ir::ProgramPtr run() {
    std::vector<Values> written;
    bool changes = false;
    for (const Instruction& instruction : program_.instructions()) {
      Values& arrays = written.emplace_back();
      for (const std::optional<passes::Alias>& alias : passes::aliases_of(instruction.operation)) {
        if (!alias || alias->change == passes::Change::none) continue;
        Value array = instruction.operands[alias->source];
        while (program_.producer(array) != nullptr && program_.producer(array)->op() == ir::Op::reshape)
          array = program_.producer(array)->operands[0];
        if (program_.type(array).bytes() >= least_bytes) arrays.push_back(array);
      }
      for (const Value array : arrays) changes |= move_reads_before(instruction, array);
    }
    std::vector<std::set<Value>> fenced(order_.size());
    for (const Instruction* write : order_) {
      for (const Value array : written[index(write)]) find_reads_in_use(*write, array, fenced[index(write)]);
      changes |= !fenced[index(write)].empty();
    }
    return changes ? rebuilt(fenced) : nullptr;
  }

 private:
  std::size_t index(const Instruction* instruction) const { return instruction - program_.instructions().data(); }
  /// The caller, which is null, comes last.
  std::size_t position(const Instruction* user) const {
    return user != nullptr ? positions_[index(user)] : order_.size();
  }
  bool is_part_of(Value value, Value array) const {
    return 2 * program_.type(value).size() <= program_.type(array).size();
  }

  /// Calls `visit` with each instruction but `write` that uses `array`, or a value computed from it for which
  /// `goes_on` holds. It stops at what makes an array of its own.
  void for_each_reader(const Instruction& write, Value array, const auto& goes_on, const auto& visit) const {
    std::set<const Instruction*> seen = {nullptr, &write};
    for (Values pending = {array}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      for (const Instruction* user : users_[value]) {
        if (!seen.insert(user).second) continue;
        visit(*user);
        const bool may_fuse =
            !is_opaque(user->op()) && user->op() != ir::Op::scatter && user->op() != ir::Op::dynamic_update;
        if (may_fuse && goes_on(user->result())) pending.push_back(user->result());
      }
    }
  }

  bool move_reads_before(const Instruction& write, Value array) {
    const std::size_t first = position(&write);
    std::set<const Instruction*> needed;
    std::size_t end = first;
    const auto is_whole = [&](Value value) { return !is_part_of(value, array); };
    for_each_reader(write, array, is_whole, [&](const Instruction& reader) {
      if (position(&reader) < first) return;
      needed.insert(&reader);
      end = std::max(end, position(&reader) + 1);
    });
    if (needed.empty()) return false;

    // What follows from the write stays after it. Effects keep their order, as if each used the one before.
    const std::span window = std::span(order_).subspan(first, end - first);
    std::set<const Instruction*> following = {&write};
    bool effects_follow = false;
    for (const Instruction* next : window) {
      const bool has_effects = ir::has_effects(next->operation);
      const auto follows = [&](Value operand) { return following.contains(program_.producer(operand)); };
      if ((has_effects && effects_follow) || std::ranges::any_of(next->operands, follows)) following.insert(next);
      if (!following.contains(next)) continue;
      needed.erase(next);
      effects_follow |= has_effects;
    }
    bool effects_are_needed = false;
    for (const Instruction* next : std::views::reverse(window)) {
      const bool has_effects = ir::has_effects(next->operation);
      if (has_effects && effects_are_needed) needed.insert(next);
      if (!needed.contains(next)) continue;
      for (const Value operand : next->operands) needed.insert(program_.producer(operand));
      effects_are_needed |= has_effects;
    }
    std::ranges::stable_partition(window, [&](const Instruction* next) { return needed.contains(next); });
    for (std::size_t i = first; i < end; ++i) positions_[index(order_[i])] = i;
    return position(&write) != first;
  }

  /// Adds the parts of `array` that are read before the write and used after it.
  void find_reads_in_use(const Instruction& write, Value array, std::set<Value>& found) const {
    const auto is_after = [&](const Instruction* user) { return position(user) > position(&write); };
    const auto goes_on = [&](Value value) {
      if (is_after(program_.producer(value))) return false;
      const bool is_found = is_part_of(value, array) && std::ranges::any_of(users_[value], is_after);
      if (is_found) found.insert(value);
      return !is_found;
    };
    for_each_reader(write, array, goes_on, [](const Instruction&) {});
  }

  ir::ProgramPtr rebuilt(const std::vector<std::set<Value>>& fenced) const {
    ir::Builder builder;
    Values renamed = passes::copy_parameters(program_, builder);
    for (const Instruction* instruction : order_) {
      builder.stand_for(instruction->operation.label);
      if (const Values reads(fenced[index(instruction)].begin(), fenced[index(instruction)].end()); !reads.empty()) {
        ir::Builder nothing;
        nothing.parameters(program_.types(reads));
        builder.add_all(ir::call("fence", nothing.finish({})), ir::look_up(renamed, reads));
      }
      passes::copy(*instruction, builder, renamed);
    }
    return builder.finish(ir::look_up(renamed, program_.results()));
  }

  const ir::Program& program_;
  passes::Users users_;
  std::vector<const Instruction*> order_;
  /// Where each instruction is in `order_`.
  std::vector<std::size_t> positions_;
};

}  // namespace

ir::ProgramPtr read_before_writes(const ir::ProgramPtr& program) {
  ir::ProgramPtr changed = Scheduler(*program).run();
  return changed ? changed : program;
}

}  // namespace plait::cpu
