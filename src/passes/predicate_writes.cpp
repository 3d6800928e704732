// Under `vmap`, a lane computes the branch that it does not take, and goes on with a loop that it has finished. To
// select between the array from before and the one from after would read and write all of it. Instead, each write on
// the way from one to the other is made to miss:
//
//   %y = scatter %x %u %i   =>   %y = scatter %x %u (select %active %i -1)
//
// What an idle lane reads from those arrays may lead to a NaN, so no derivative goes back that way.

#include <algorithm>

#include "ir/control.h"
#include "passes/aliases.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using ir::Attr;
using ir::Op;
using ir::Value;
using ir::Values;

/// Whether the operand comes out of a region as it went in.
bool passes_through(const ir::Instruction& instruction, const Alias& link) {
  return link.change == Change::none && instruction.op() != Op::reshape;
}

class Predicator {
 public:
  explicit Predicator(const ir::Program& program)
      : program_(program),
        written_(copy_parameters(program, builder_)),
        read_(written_),
        is_active_(builder_.parameter({boolean, {}})),
        on_the_way_(program.value_count()) {}

  /// The predicate is the parameter at `position`. With `is_test`, the one result is false where the predicate is.
  ir::ProgramPtr run(const Aliases& kept, std::size_t position, bool is_test = false) {
    const Aliases found = aliases_of(program_);
    const auto is_reached = [&](std::size_t i) { return found[i] && kept[i] && found[i]->source == kept[i]->source; };
    for (std::size_t i = 0; i < kept.size(); ++i)
      on_the_way_[program_.results()[i]] |= is_changed(kept[i]) && is_reached(i);
    std::vector<Aliases> links(program_.instructions().size());
    for (std::size_t i = links.size(); i-- > 0;) links[i] = follow_back(program_.instructions()[i]);

    Values parameters = ir::look_up(written_, program_.parameters());
    for (const Value parameter : program_.parameters()) define(parameter, written_[parameter]);
    for (std::size_t i = 0; i < links.size(); ++i) add(program_.instructions()[i], links[i]);

    Values results = ir::look_up(read_, program_.results());
    for (std::size_t i = 0; i < kept.size(); ++i) {
      const std::optional<Alias>& alias = kept[i];
      if (!alias || is_unchanged(alias)) continue;
      results[i] = is_reached(i) ? written_[program_.results()[i]] : choose(results[i], parameters[alias->source]);
    }
    if (is_test) results[0] = builder_.add(Op::bit_and, {results[0], is_active_});
    parameters.insert(parameters.begin() + static_cast<std::ptrdiff_t>(position), is_active_);
    return builder_.finish(std::move(parameters), std::move(results));
  }

 private:
  Value choose(Value active, Value idle) { return builder_.add(Op::select, {is_active_, active, idle}); }

  /// The aliases of those results that are on the way to a kept one. So are their sources.
  Aliases follow_back(const ir::Instruction& instruction) {
    if (std::ranges::none_of(instruction.results, [&](Value result) { return on_the_way_[result] != 0; })) return {};
    Aliases links = aliases_of(instruction.operation);
    for (std::size_t i = 0; i < links.size(); ++i) {
      std::optional<Alias>& link = links[i];
      if (on_the_way_[instruction.results[i]] == 0) link.reset();
      if (link) on_the_way_[instruction.operands[link->source]] = 1;
    }
    return links;
  }

  void define(Value old, Value value) {
    written_[old] = read_[old] = value;
    if (on_the_way_[old] != 0 && is_floating(program_.type(old).dtype))
      read_[old] = choose(value, builder_.add(Op::stop_gradient, {value}));
  }

  void add(const ir::Instruction& instruction, const Aliases& links) {
    ir::Operation operation = instruction.operation;
    builder_.stand_for(operation.label);
    Values operands = ir::look_up(read_, instruction.operands);
    for (const std::optional<Alias>& link : links) {
      if (link && !passes_through(instruction, *link))
        operands[link->source] = written_[instruction.operands[link->source]];
    }
    const bool writes = std::ranges::any_of(links, is_changed);
    if (writes && operation.op == Op::scatter) {
      if (is_unsigned_integer(builder_.type(operands[2]).dtype))
        operands[2] = builder_.add(ir::convert(i64), {operands[2]});
      operands[2] = choose(operands[2], builder_.add(ir::constant(-1, builder_.type(operands[2]).dtype)));
    } else if (writes && operation.op == Op::dynamic_update) {
      const std::int64_t axis = operation.integer(Attr::axis);
      const ir::Operation part = ir::dynamic_slice(axis, builder_.type(operands[1]).shape[axis]);
      operands[1] = choose(operands[1], builder_.add(part, {operands[0], operands[2]}));
    } else if (writes || operation.op == Op::while_loop ||
               (ir::runs_any(operation, {Op::while_loop}) &&
                (operation.op != Op::call || ir::is_plain_call(operation)))) {
      pass_into_regions(operation, operands, links);
    }
    const Values results = builder_.add_all(std::move(operation), operands);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::optional<Alias> link = i < links.size() ? links[i] : std::nullopt;
      const bool is_same = link && passes_through(instruction, *link);
      define(instruction.results[i], is_same ? written_[instruction.operands[link->source]] : results[i]);
    }
  }

  /// A loop takes the predicate as its first constant, and a call or a branch as its last operand.
  void pass_into_regions(ir::Operation& operation, Values& operands, Aliases links) const {
    const bool is_loop = operation.op == Op::while_loop || operation.op == Op::scan;
    if (is_loop) operation = operation.with(Attr::constants, operation.integer(Attr::constants) + 1);
    for (std::optional<Alias>& link : links) {
      if (link && operation.op == Op::cond) --link->source;
    }
    for (ir::ProgramPtr& region : operation.regions) {
      const bool is_test = operation.op == Op::while_loop && &region == operation.regions.data();
      region = Predicator(*lift_writes(*region))
                   .run(is_test ? Aliases() : links, is_loop ? 0 : region->parameters().size(), is_test);
    }
    operands.insert(is_loop ? operands.begin() : operands.end(), is_active_);
  }

  const ir::Program& program_;
  ir::Builder builder_;
  /// The copy of each value: for the next write, and for all other uses.
  Values written_, read_;
  Value is_active_;
  std::vector<char> on_the_way_;
};

}  // namespace

ir::ProgramPtr predicate_writes(const ir::Program& program, const Aliases& kept) {
  return Predicator(*lift_writes(program)).run(kept, program.parameters().size());
}

}  // namespace plait::passes
