// The batch axis is followed forward from the parameters, along `axis_paths`. Where a split value meets a whole one,
// the same paths are followed backward, so that masks, positions and random bits are made for a replica's rows alone.

#include "passes/shard_batch.h"

#include <algorithm>

#include "base/lists.h"
#include "passes/passes.h"
#include "passes/sharder.h"
#include "plait/base/stack.h"

namespace plait::passes {
namespace {

using ir::Attr;
using ir::Op;

bool all_are(const Layouts& layouts, Layout::Kind kind) {
  return std::ranges::all_of(layouts, [&](const Layout& layout) { return layout.kind == kind; });
}

/// The split of a reshaped value, if the batch stays within one axis.
std::optional<Layout> reshaped(const Layout& split, const Shape& from, const Shape& to) {
  const std::int64_t before = from.slice(0, split.axis).product() * split.outer;
  const std::int64_t after = from.slice(split.axis + 1, from.size()).product() * split.inner;
  std::optional<Layout> best;
  for (int axis = 0; axis < to.size(); ++axis) {
    const std::int64_t above = to.slice(0, axis).product(), below = to.slice(axis + 1, to.size()).product();
    if (before % above != 0 || after % below != 0) continue;
    // A batch of one row fits in several axes.
    if (!best || to[axis] < to[best->axis]) best = {Layout::split, axis, before / above, after / below};
  }
  return best;
}

}  // namespace

ir::ProgramPtr Sharder::prepared(const ir::Program& program) {
  return remove_dead_code(*simplify(*run_alone(*name_composites(program))));
}

Sharder::Sharder(ir::ProgramPtr source, const Layouts& parameters, const BatchRows& rows)
    : source_(std::move(source)), rows_(rows), layouts_(source_->value_count()) {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = source_->parameters()[i];
    define(parameter, parameters[i], builder_.parameter(rows_.local(source_->type(parameter), parameters[i])));
  }
  for (const Instruction& instruction : source_->instructions()) shard(instruction);
}

void Sharder::define(Value value, const Layout& layout, Value local) {
  layouts_[value] = layout;
  forms_[{value, layout}] = local;
}

bool Sharder::is_zero(Value value) const {
  const Instruction* producer = source_->producer(value);
  return producer != nullptr && producer->op() == Op::constant && producer->operation.integer(Attr::bits) == 0;
}

ir::Value Sharder::in_whole(Value value) {
  const auto [form, is_new] = forms_.try_emplace({value, Layout()});
  if (!is_new) return form->second;
  const Layout& layout = layouts_[value];
  const Value local = forms_.at({value, layout});
  return form->second = layout.kind == Layout::split ? rows_.gathered(builder_, local, layout)
                                                     : builder_.add(ir::all_reduce(Op::add), {local});
}

ir::Value Sharder::in_layout(Value value, const Layout& layout) {
  // Only zeros are ever asked for as terms, and those they are already.
  if (layout.kind != Layout::split) return layout == layouts_[value] ? forms_.at({value, layout}) : in_whole(value);

  // A list in place of recursion, since chains of any length are followed.
  std::vector<std::pair<Value, Layout>> wanted = {{value, layout}};
  while (!wanted.empty()) {
    const auto next = wanted.back();
    if (forms_.contains(next)) {
      wanted.pop_back();
    } else if (const std::optional<Plan> plan = plan_for_result(next.first, next.second)) {
      const Instruction& producer = *source_->producer(next.first);
      const std::size_t waiting = wanted.size();
      for (std::size_t i = 0; i < producer.operands.size(); ++i) {
        const std::pair form(producer.operands[i], plan->operands[i]);
        if (!forms_.contains(form)) wanted.push_back(form);
      }
      if (wanted.size() == waiting) forms_.emplace(next, add_split(producer, *plan));
    } else {
      forms_.emplace(next, rows_.taken(builder_, in_whole(next.first), next.second));
    }
  }
  return forms_.at({value, layout});
}

ir::Values Sharder::in_layouts(const Values& values, const Layouts& layouts) {
  Values locals;
  for (std::size_t i = 0; i < values.size(); ++i) locals.push_back(in_layout(values[i], layouts[i]));
  return locals;
}

void Sharder::shard(const Instruction& instruction) {
  const auto& [operation, operands, results] = instruction;
  const Op op = operation.op;
  builder_.stand_for(operation.label);
  if (family(op) == ir::Family::control && op != Op::map) return shard_control(instruction);
  if (family(op) == ir::Family::effect)
    return op == Op::check ? shard_check(instruction) : shard_host_effect(instruction);

  if (const std::optional<Plan> plan = plan_for_operands(instruction)) {
    if (plan->result.kind == Layout::partial) return add_combined(instruction, *plan);
    return define(results[0], plan->result, add_split(instruction, *plan));
  }
  // The gradients of a weight that is used many times are added up before they travel.
  const bool is_linear = op == Op::add || op == Op::sub || op == Op::neg || op == Op::reshape || op == Op::transpose;
  const Layout layout{is_linear && all_are(layouts_of(operands), Layout::partial) ? Layout::partial : Layout::whole};
  define(results[0], layout, builder_.add(operation, in_layouts(operands, Layouts(operands.size(), layout))));
}

Sharder::Plan Sharder::plan_along(const AxisPath& path, const Layout& split) {
  return {detail::each(path.operands, [&](int axis) { return split.along(axis); }),
          path.result == AxisPath::absent ? Layout{Layout::partial} : split.along(path.result), path.counter};
}

std::optional<Sharder::Plan> Sharder::plan_for_operands(const Instruction& instruction) const {
  std::optional<Plan> best;
  std::int64_t largest = 0;  // Operands that are split in another way are gathered, so the largest decides.
  for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
    const Layout& layout = layouts_[instruction.operands[i]];
    const Shape& shape = source_->type(instruction.operands[i]).shape;
    if (layout.kind != Layout::split || shape.product() <= largest) continue;
    if (instruction.op() == Op::reshape) {
      const std::optional<Layout> result = reshaped(layout, shape, source_->type(instruction.result()).shape);
      return result ? std::optional(Plan{{layout}, *result}) : std::nullopt;
    }
    for (const AxisPath& path : axis_paths(*source_, instruction)) {
      if (path.operands[i] != layout.axis) continue;
      best = plan_along(path, layout);
      largest = shape.product();
      break;
    }
  }
  return best;
}

std::optional<Sharder::Plan> Sharder::plan_for_result(Value value, const Layout& layout) const {
  const Instruction* producer = source_->producer(value);
  if (producer == nullptr || !all_are(layouts_of(producer->operands), Layout::whole)) return std::nullopt;
  if (producer->op() == Op::reshape) {
    const auto operand = reshaped(layout, source_->type(value).shape, source_->type(producer->operands[0]).shape);
    return operand ? std::optional(Plan{{*operand}, layout}) : std::nullopt;
  }
  for (const AxisPath& path : axis_paths(*source_, *producer)) {
    if (path.result == layout.axis) return plan_along(path, layout);
  }
  return std::nullopt;
}

ir::Value Sharder::add_split(const Instruction& instruction, const Plan& plan) {
  ir::Operation operation = instruction.operation;
  const Type type = rows_.local(source_->type(instruction.result()), plan.result);
  const int axis = plan.result.axis;
  if (operation.op == Op::iota && operation.integer(Attr::axis) == axis) {
    const Value positions = builder_.add(ir::convert(type.dtype), {rows_.positions(builder_, plan.result)});
    const Shape along_axis = Dims::filled(type.rank() - axis, 1).with(0, type.shape[axis]);
    return builder_.add(ir::broadcast(type.shape), {builder_.add(ir::reshape(along_axis), {positions})});
  }
  Values operands = in_layouts(instruction.operands, plan.operands);
  if (plan.counter) {
    const Type index = builder_.type(operands[*plan.counter]);
    operands[*plan.counter] = builder_.add(ir::iota(index.dtype, index.shape, plan.operands[*plan.counter].axis));
  }
  if (operation.has(Attr::shape)) operation = operation.with(Attr::shape, type.shape);
  return builder_.add(operation, operands);
}

void Sharder::add_combined(const Instruction& instruction, const Plan& plan) {
  const auto& [operation, sources, results] = instruction;
  const bool scatters = operation.op == Op::scatter;
  const Op combine = operation.has(Attr::combine) ? operation.combine() : Op::add;
  const DType dtype = source_->type(results[0]).dtype;
  // One device rounds a sum of 16-bit floats only at its end, and so must the group.
  const DType wide = needs_widening(operation, dtype) ? accumulator_of(dtype) : dtype;
  const Scalar identity = ir::identity_of(combine, wide);

  Values operands = in_layouts(sources, plan.operands);
  for (std::size_t i = 0; i < (scatters ? 2 : operands.size()); ++i) {
    operands[i] = builder_.add(ir::convert(wide), {operands[i]});
    if (plan.operands[i].kind != Layout::split) continue;
    operands[i] = rows_.masked(builder_, operands[i], plan.operands[i], identity);
  }
  // What a scatter starts from must be counted once, not once for each replica.
  const bool has_start = scatters && !(combine == Op::add && is_zero(sources[0]));
  const Value start = operands[0];
  if (has_start) operands[0] = builder_.add(ir::constant(identity, wide, builder_.type(start).shape));

  Value result = builder_.add(operation, operands);
  if (combine == Op::add && wide == dtype && !has_start) return define(results[0], plan.result, result);
  result = builder_.add(ir::all_reduce(combine), {result});
  if (has_start) result = builder_.add(combine, {start, result});
  define(results[0], Layout(), builder_.add(ir::convert(dtype), {result}));
}

ir::ProgramPtr shard_batch(const ir::Program& program, const std::vector<bool>& split,
                           const std::vector<std::int64_t>& rows) {
  const BatchRows batch(rows);
  const Layouts parameters = detail::each(split, [](bool is) { return Layout{is ? Layout::split : Layout::whole}; });
  return detail::on_large_stack([&] {
    Sharder sharder(Sharder::prepared(program), parameters, batch);
    return remove_dead_code(*simplify(*sharder.finish(Layouts(program.results().size()))));
  });
}

}  // namespace plait::passes
