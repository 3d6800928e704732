// How `shard_batch` follows the batch into regions and effects. Predicates are whole, so all replicas take the same
// way.

#include "base/lists.h"
#include "ir/composites.h"
#include "ir/control.h"
#include "passes/effects.h"
#include "passes/passes.h"
#include "passes/sharder.h"

namespace plait::passes {
namespace {

using ir::Op;

/// The layouts with sums in place of terms.
Layouts summed(Layouts layouts) {
  for (Layout& layout : layouts) {
    if (layout.kind == Layout::partial) layout = {};
  }
  return layouts;
}

/// A layout that both can take. Taking rows of a whole value needs no collective.
Layout common(const Layout& a, const Layout& b) {
  if (a == b || (a.kind == Layout::split && b.kind != Layout::split)) return a;
  return b.kind == Layout::split && a.kind != Layout::split ? b : Layout();
}

/// The layout once an axis has been added before the others, or removed from there.
Layout shifted(const Layout& layout, int by) {
  return layout.kind == Layout::split ? layout.along(layout.axis + by) : layout;
}

ir::ProgramPtr tidied(const ir::ProgramPtr& program) { return remove_dead_code(*simplify(*program)); }

}  // namespace

void Sharder::shard_check(const Instruction& check) {
  const Layout layout = summed(layouts_of(check.operands))[0];
  Values operands = in_layouts(check.operands, Layouts(check.operands.size(), layout));
  if (layout.kind == Layout::split) operands[0] = rows_.masked(builder_, operands[0], layout, true);
  builder_.add_all(check.operation, std::move(operands));
}

/// As on one device, it happens once, with whole values. The first replica does it for all.
void Sharder::shard_host_effect(const Instruction& effect) {
  const Values operands = in_layouts(effect.operands, Layouts(effect.operands.size()));
  const Value zero = builder_.add(ir::constant(0, i32));
  const Value is_first = builder_.add(Op::equal, {builder_.add(Op::replica_id), zero});
  const Values made = add_guarded(builder_, effect.operation, operands, is_first);
  for (std::size_t i = 0; i < made.size(); ++i) {
    const Value all = builder_.add(ir::all_gather(rows_.replica_count()), {made[i]});
    define(effect.results[i], Layout(), builder_.add(ir::gather(0), {all, zero}));
  }
}

void Sharder::shard_control(const Instruction& instruction) {
  if (instruction.op() == Op::cond) return shard_cond(instruction);
  if (instruction.op() != Op::call) return shard_loop(instruction);
  if (composite_of(instruction.operation) != ir::Composite::none) return shard_composite(instruction);

  // Only a call with a native kernel is left. Nobody knows what the kernel does with the batch, so it gets all of it.
  const Layouts operands(instruction.operands.size()), results(instruction.results.size());
  std::vector<ir::ProgramPtr> regions = instruction.operation.regions;
  if (ir::runs_any(instruction.operation, {Op::all_reduce, Op::all_gather, Op::replica_id})) {
    regions[0] = Sharder(prepared(*regions[0]), operands, rows_).finish(results);
  }
  add_control(instruction, std::move(regions), operands, results);
}

/// It keeps its name if it only gets fewer entries along a leading axis.
void Sharder::shard_composite(const Instruction& call) {
  Layouts operands = summed(layouts_of(call.operands));
  const auto split = std::ranges::find(operands, Layout::split, &Layout::kind);
  const auto from_end = [&](Value value, const Layout& layout) { return source_->type(value).rank() - layout.axis; };
  const int place = split == operands.end() ? 0 : from_end(call.operands[split - operands.begin()], *split);
  const std::int64_t size = place == 0 ? 0 : source_->type(call.operands[split - operands.begin()]).shape[split->axis];
  // The layout that a value takes if that axis is a leading one.
  const auto along_batch = [&, like = place == 0 ? Layout() : *split](Value value) {
    const Shape& shape = source_->type(value).shape;
    return place > 2 && shape.size() >= place && shape[shape.size() - place] == size ? like.along(shape.size() - place)
                                                                                     : Layout();
  };
  const auto is_split = [](const Layout& layout) { return layout.kind == Layout::split; };
  Layouts results = detail::each(call.results, along_batch);
  const bool keeps_name = place == 0 || std::ranges::all_of(results, is_split);
  if (keeps_name) operands = detail::each(call.operands, along_batch);

  Sharder body(prepared(*call.operation.regions[0]), operands, rows_);
  if (!keeps_name) results = body.results();
  const ir::Operation plain = ir::call(call.operation.name(), tidied(body.finish(results)));
  const Values made = builder_.add_all(keeps_name ? as_same_composite(plain, call.operation) : plain,
                                       in_layouts(call.operands, operands));
  for (std::size_t i = 0; i < made.size(); ++i) define(call.results[i], results[i], made[i]);
}

void Sharder::add_control(const Instruction& instruction, std::vector<ir::ProgramPtr> regions, const Layouts& operands,
                          const Layouts& results) {
  ir::Operation operation = instruction.operation;
  operation.regions = std::move(regions);
  const Values made = builder_.add_all(operation, in_layouts(instruction.operands, operands));
  for (std::size_t i = 0; i < made.size(); ++i) define(instruction.results[i], results[i], made[i]);
}

void Sharder::shard_cond(const Instruction& cond) {
  Layouts operands = summed(layouts_of(cond.operands));
  Sharder if_false(prepared(*cond.operation.regions[0]), detail::rest(operands, 1), rows_);
  Sharder if_true(prepared(*cond.operation.regions[1]), detail::rest(operands, 1), rows_);
  Layouts results = if_false.results();
  const Layouts others = if_true.results();
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = common(results[i], others[i]);
  add_control(cond, {tidied(if_false.finish(results)), tidied(if_true.finish(results))}, operands, results);
}

void Sharder::shard_loop(const Instruction& instruction) {
  const ir::Loop loop = ir::Loop::of(instruction.operation);
  const ir::ProgramPtr body = prepared(loop.body);
  Layouts operands = summed(layouts_of(instruction.operands));
  Layouts inside = operands;
  for (std::size_t i = loop.first_sequence(); i < operands.size(); ++i) {
    if (operands[i].axis == 0) operands[i] = {};  // A scan along the batch needs every row.
    inside[i] = shifted(operands[i], -1);
  }
  // A carry that starts as terms or zeros may only gain terms, as a gradient does. Then one sum follows the loop.
  const std::span carries = std::span(inside).subspan(loop.constants, loop.carries);
  for (std::size_t i = 0; i < carries.size(); ++i) {
    const Value first = instruction.operands[loop.constants + i];
    const bool is_number = source_->type(first).dtype != boolean;
    if (is_number && (is_zero(first) || layouts_[first].kind == Layout::partial)) carries[i] = {Layout::partial};
  }

  // A carry goes from partial to whole to split, and is whole for good if the body splits it in another way.
  detail::Mask settled(carries.size());
  for (;;) {
    Sharder round(body, inside, rows_);
    Layouts given = round.results();
    bool changed = false;
    for (std::size_t i = 0; i < carries.size(); ++i) {
      const Layout next = settled[i] ? carries[i] : common(carries[i], given[i]);
      if (carries[i].kind == Layout::split && next.kind != Layout::split) settled[i] = true;
      changed = changed || next != carries[i];
      operands[loop.constants + i] = given[i] = carries[i] = next;
    }
    if (changed) continue;

    std::vector<ir::ProgramPtr> regions = {tidied(round.finish(given))};
    if (instruction.op() == Op::while_loop) {
      Sharder test(prepared(*instruction.operation.regions[0]), inside, rows_);
      regions.insert(regions.begin(), tidied(test.finish({Layout()})));
    }
    for (Layout& output : std::span(given).subspan(carries.size())) output = shifted(output, 1);
    return add_control(instruction, std::move(regions), operands, given);
  }
}

}  // namespace plait::passes
