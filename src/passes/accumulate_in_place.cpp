// The derivative of a read is an array of zeros with one part filled in. A loop that reads a row in each step would
// make such an array in each step back, and add all of it to a total. This adds only the part:
//
//   %term = scatter add (empty_sum) %u %i
//   %next = add %total %term                 =>   %next = scatter add %total %u %i
//
// The total takes the place of the zeros, however many scatters, sums, branches and loops lie between.

#include <algorithm>
#include <ranges>

#include "ir/control.h"
#include "passes/aliases.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using ir::Attr;
using ir::Instruction;
using ir::Op;
using ir::Value;
using ir::Values;

/// A smaller array is added whole as quickly as in part.
bool is_large(const Type& type) { return type.size() >= 256; }

ir::ProgramPtr flattened(const ir::Program& branch) { return lift_writes(*inline_calls(branch)); }

/// Whether all that a scan does with this carry is to add to it.
bool only_adds_to(const ir::Loop& loop, std::size_t carry) {
  const Users users = users_of(loop.body);
  const Value next = loop.body.results()[carry];
  const Instruction* sum = loop.body.producer(next);
  return sum != nullptr && sum->op() == Op::add && users[next].size() == 1 &&
         users[loop.body.parameters()[loop.constants + carry]] == std::vector{sum};
}

class Accumulator {
 public:
  explicit Accumulator(const ir::Program& program)
      : program_(program), users_(users_of(program)), terms_(program.value_count()), totals_(program.value_count()) {
    for (const Instruction& instruction : program.instructions()) {
      for (std::size_t i = 0; i < instruction.results.size(); ++i) {
        if (is_empty_sum(&instruction) || users_[instruction.results[i]].size() == 1)
          terms_[instruction.results[i]] = as_term(instruction, i);
      }
      if (instruction.op() == Op::cond) find_terms_of_branches(instruction);
    }
  }

  /// Null if nothing changes.
  ir::ProgramPtr run() {
    bool changes = false;
    for (const Instruction& next : std::views::reverse(program_.instructions())) changes |= hand_down_totals(next);
    if (!changes) return nullptr;
    renamed_ = copy_parameters(program_, builder_);
    for (const Instruction& instruction : program_.instructions()) add(instruction);
    return remove_dead_code(*builder_.finish(ir::look_up(renamed_, program_.results())));
  }

 private:
  /// A value that is mostly an empty sum, and has one use.
  struct Term {
    /// The first instruction that would need the total, or null for the zeros themselves.
    const Instruction* first = nullptr;
    /// The operand that the total replaces, or goes on into.
    std::size_t operand = 0;
  };

  bool is_zeros(Value value) const { return is_empty_sum(program_.producer(value)); }

  /// The operand of an `add` that can be built on the other one, which must be ready by then.
  std::optional<std::size_t> absorbing(const Instruction& sum) const {
    if (sum.op() != Op::add || program_.type(sum.operands[0]) != program_.type(sum.operands[1])) return std::nullopt;
    for (const std::size_t side : {1, 0}) {
      const std::optional<Term>& term = terms_[sum.operands[side]];
      const Instruction* other = program_.producer(sum.operands[1 - side]);
      if (term && (term->first == nullptr || other == nullptr || other < term->first)) return side;
    }
    return std::nullopt;
  }

  std::optional<Term> as_term(const Instruction& instruction, std::size_t result) const {
    const auto& [operation, operands, results] = instruction;
    const auto built_on = [&](std::size_t operand) -> std::optional<Term> {
      const std::optional<Term>& term = terms_[operands[operand]];
      if (!term) return std::nullopt;
      return Term{term->first != nullptr ? term->first : &instruction, operand};
    };
    const Type& type = program_.type(results[result]);
    if (is_empty_sum(&instruction)) return Term();
    switch (operation.op) {
      case Op::reshape: return built_on(0);
      case Op::scatter: return operation.combine() == Op::add ? built_on(0) : std::nullopt;
      case Op::dynamic_update: return is_zeros(operands[0]) ? built_on(0) : std::nullopt;
      case Op::pad: {
        // A larger part is quicker in a kernel that has other work too.
        const bool is_small = is_large(type) && 16 * program_.type(operands[0]).size() <= type.size();
        const bool is_solid = operation.dims(Attr::interior) == Dims::filled(type.rank(), 0);
        return is_small && is_solid && is_zeros(operands[1]) ? built_on(1) : std::nullopt;
      }
      case Op::add: {
        const std::optional<std::size_t> side = absorbing(instruction);
        return side && !is_zeros(operands[1 - *side]) ? built_on(1 - *side) : std::nullopt;
      }
      case Op::scan: {
        const ir::Loop loop = ir::Loop::of(operation);
        const std::optional<Term> term = result < loop.carries ? built_on(loop.constants + result) : std::nullopt;
        return term && only_adds_to(loop, result) ? term : std::nullopt;
      }
      default: return std::nullopt;
    }
  }

  /// A result is a term if it is one in either branch.
  void find_terms_of_branches(const Instruction& cond) {
    const auto may_be = [&](Value result) { return users_[result].size() == 1 && is_large(program_.type(result)); };
    if (std::ranges::none_of(cond.results, may_be)) return;
    for (const ir::ProgramPtr& region : cond.operation.regions) {
      const ir::ProgramPtr branch = flattened(*region);
      const Accumulator inner(*branch);
      for (std::size_t i = 0; i < cond.results.size(); ++i) {
        if (may_be(cond.results[i]) && inner.terms_[branch->results()[i]]) terms_[cond.results[i]] = Term{&cond};
      }
    }
  }

  /// Tells the terms among its operands what they are to be built on, and says whether it is a sum that goes away.
  bool hand_down_totals(const Instruction& instruction) {
    const auto hand = [&](Value term, std::optional<Value> total) {
      if (!is_zeros(term)) totals_[term] = total;
    };
    for (const Value result : instruction.results) {
      const std::optional<Term>& term = terms_[result];
      if (term && totals_[result] && instruction.op() != Op::cond)
        hand(instruction.operands[term->operand], totals_[result]);
    }
    const std::optional<std::size_t> side = absorbing(instruction);
    if (side) hand(instruction.operands[*side], instruction.operands[1 - *side]);
    return side.has_value();
  }

  Value total_as(Value total, const Type& type) {
    const Value made = renamed_[total];
    return builder_.type(made) == type ? made : builder_.add(ir::reshape(type.shape), {made});
  }

  Value add_at(Value total, Value part, Value start, std::int64_t axis) {
    const Value old = builder_.add(ir::dynamic_slice(axis, builder_.type(part).shape[axis]), {total, start});
    return builder_.add(ir::dynamic_update(axis), {total, builder_.add(Op::add, {old, part}), start});
  }

  /// Only the axis that is cut the most is written in place.
  Value add_padded(Value total, const ir::Operation& pad, const Values& operands) {
    const Shape whole = builder_.type(total).shape;
    const Shape part = builder_.type(operands[0]).shape;
    const Dims axes = Dims::range(0, whole.size());
    const std::int64_t axis = *std::ranges::min_element(
        axes, {}, [&](std::int64_t i) { return static_cast<double>(part[i]) / static_cast<double>(whole[i]); });
    const Dims& low = pad.dims(Attr::low);
    const ir::Operation others =
        ir::pad(low.with(axis, 0), pad.dims(Attr::high).with(axis, 0), pad.dims(Attr::interior));
    const Value slab = builder_.add(others, operands);
    return add_at(total, slab, builder_.add(ir::constant(low[axis], i64)), axis);
  }

  /// The branch with a further parameter for each of these results, which is added to it.
  static ir::ProgramPtr adding_to(const ir::Program& branch, const std::vector<std::size_t>& chosen) {
    ir::Builder builder;
    Values results = builder.splice(*flattened(branch), builder.parameters(branch.parameter_types()));
    for (const std::size_t i : chosen)
      results[i] = builder.add(Op::add, {builder.parameter(builder.type(results[i])), results[i]});
    return accumulate_in_place(builder.finish(std::move(results)));
  }

  void add(const Instruction& instruction) {
    ir::Operation operation = instruction.operation;
    builder_.stand_for(operation.label);
    Values operands = ir::look_up(renamed_, instruction.operands);
    std::vector<std::size_t> added_in_branches;
    for (std::size_t i = 0; i < instruction.results.size(); ++i) {
      const Value result = instruction.results[i];
      const std::optional<Value>& total = totals_[result];
      const std::size_t operand = terms_[result].value_or(Term()).operand;
      if (!total) continue;
      if (operation.op == Op::cond) {
        operands.push_back(total_as(*total, program_.type(result)));
        added_in_branches.push_back(i);
      } else if (is_zeros(instruction.operands[operand])) {
        const Value start = total_as(*total, program_.type(result));
        if (operation.op == Op::pad || operation.op == Op::dynamic_update) {
          renamed_[result] = operation.op == Op::pad
                                 ? add_padded(start, operation, operands)
                                 : add_at(start, operands[1], operands[2], operation.integer(Attr::axis));
          return;
        }
        operands[operand] = start;
      }
    }
    for (ir::ProgramPtr& branch : operation.regions) {
      if (!added_in_branches.empty()) branch = adding_to(*branch, added_in_branches);
    }
    const std::optional<std::size_t> side = absorbing(instruction);
    const Values results = side ? Values{operands[is_zeros(instruction.operands[*side]) ? 1 - *side : *side]}
                                : builder_.add_all(std::move(operation), std::move(operands));
    for (std::size_t i = 0; i < results.size(); ++i) renamed_[instruction.results[i]] = results[i];
  }

  const ir::Program& program_;
  Users users_;
  std::vector<std::optional<Term>> terms_;
  /// What each term is to be built on.
  std::vector<std::optional<Value>> totals_;
  ir::Builder builder_;
  Values renamed_;
};

}  // namespace

ir::Operation empty_sum(const Type& type) {
  return ir::constant(0, type.dtype, type.shape).with(Attr::rule, std::int64_t{1});
}

bool is_empty_sum(const Instruction* instruction) {
  return instruction != nullptr && instruction->op() == Op::constant && instruction->operation.has(Attr::rule) &&
         instruction->operation.integer(Attr::bits) == 0;
}

ir::ProgramPtr accumulate_in_place(const ir::ProgramPtr& program) {
  ir::ProgramPtr changed = Accumulator(*program).run();
  return changed ? changed : program;
}

}  // namespace plait::passes
