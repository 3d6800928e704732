#include "passes/axis_paths.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/lists.h"
#include "ir/composites.h"

namespace plait::passes {
namespace {

using ir::Attr;
using ir::Op;
using Paths = std::vector<AxisPath>;
constexpr int absent = AxisPath::absent;

/// The axis of `operand` that lines up with `axis` of the shape that it is broadcast to, unless it is stretched.
int aligned_axis(const Shape& operand, const Shape& broadcast, int axis) {
  const int own = axis - broadcast.size() + operand.size();
  return own >= 0 && operand[own] == broadcast[axis] ? own : absent;
}

/// Whether each element of `value` is its own position along `axis`, where all other axes have size 1.
bool counts_along(const ir::Program& program, ir::Value value, int axis) {
  const std::int64_t size = program.type(value).shape[axis];
  for (const ir::Instruction* step = program.producer(value); step != nullptr; step = program.producer(value)) {
    const Type& type = program.type(value);
    if (type.size() != size || !is_integer(type.dtype) || !Scalar(size).fits(type.dtype)) return false;
    if (step->op() == Op::iota) return type.shape[step->operation.integer(Attr::axis)] == size;
    if (step->op() == Op::select) {
      // Indexing takes `select(i < 0, i + size, i)`.
      const ir::Instruction* test = program.producer(step->operands[0]);
      if (test == nullptr || test->op() != Op::less || test->operands[0] != step->operands[2]) return false;
      const ir::Instruction* bound = program.producer(test->operands[1]);
      if (bound == nullptr || bound->op() != Op::constant || bound->operation.integer(Attr::bits) != 0) return false;
    } else if (step->op() != Op::reshape && step->op() != Op::convert) {
      return false;
    }
    value = step->operands.back();
  }
  return false;
}

Paths indexed_paths(const ir::Program& program, const ir::Instruction& instruction) {
  const bool scatters = instruction.op() == Op::scatter;
  const std::vector<Type> types = program.types(instruction.operands);
  const std::size_t first_index = scatters ? 2 : 1;
  const auto first = static_cast<int>(instruction.operation.integer(Attr::axis));
  const auto index_count = static_cast<int>(types.size() - first_index);
  const Shape& source = types[0].shape;
  const Shape& picked = scatters ? types[1].shape : program.type(instruction.result()).shape;
  const Shape selected = picked.slice(first, picked.size() - (source.size() - first - index_count));

  Paths paths;
  const auto add = [&](std::vector<int> operands, int of_source, int of_picked, std::optional<std::size_t> counter) {
    operands[0] = of_source;
    if (scatters) operands[1] = of_picked;
    paths.push_back({std::move(operands), scatters ? of_source : of_picked, counter});
  };
  for (int axis = 0; axis < source.size(); ++axis) {
    if (axis >= first && axis < first + index_count) continue;
    add(std::vector(types.size(), absent), axis, axis < first ? axis : axis - index_count + selected.size(), {});
  }
  for (int axis = 0; axis < selected.size(); ++axis) {
    std::vector operands(types.size(), absent);
    for (std::size_t i = first_index; i < types.size(); ++i) operands[i] = aligned_axis(types[i].shape, selected, axis);
    for (std::size_t i = first_index; i < types.size(); ++i) {
      const int indexed = first + static_cast<int>(i - first_index);
      if (operands[i] == absent || source[indexed] != selected[axis]) continue;
      if (counts_along(program, instruction.operands[i], operands[i])) add(operands, indexed, first + axis, i);
    }
    // Which of two replicas' updates replaces the other is nothing that a reduction can say.
    if (!scatters || instruction.operation.combine() != Op::select) add(operands, absent, first + axis, {});
  }
  return paths;
}

Paths dot_paths(const ir::DotAxes& axes, int lhs_rank, int rhs_rank) {
  Paths paths;
  const auto add = [&](std::int64_t lhs, std::int64_t rhs, bool stays) {
    const int result = stays ? static_cast<int>(paths.size()) : absent;
    paths.push_back({{static_cast<int>(lhs), static_cast<int>(rhs)}, result});
  };
  for (int i = 0; i < axes.lhs_batch.size(); ++i) add(axes.lhs_batch[i], axes.rhs_batch[i], true);
  for (const std::int64_t axis : axes.lhs_free(lhs_rank)) add(axis, absent, true);
  for (const std::int64_t axis : axes.rhs_free(rhs_rank)) add(absent, axis, true);
  for (int i = 0; i < axes.lhs_contract.size(); ++i) add(axes.lhs_contract[i], axes.rhs_contract[i], false);
  return paths;
}

Paths region_paths(const ir::Program& region) {
  Paths paths;
  for (int axis = 0; axis < region.type(region.results()[0]).rank(); ++axis) {
    if (const auto axes = axes_along(region, axis)) paths.push_back({ir::look_up(*axes, region.parameters()), axis});
  }
  return paths;
}

/// A composite works on its last two axes at most, and broadcasts over the others.
Paths composite_paths(const ir::Program& program, const ir::Instruction& call) {
  const Shape& result = program.type(call.result()).shape;
  const auto aligned = [&](const ir::Values& values, int axis) {
    return detail::each(values, [&](ir::Value value) { return aligned_axis(program.type(value).shape, result, axis); });
  };
  Paths paths;
  for (int axis = 0; axis + 2 < result.size(); ++axis) {
    if (aligned(call.results, axis) == std::vector(call.results.size(), axis))
      paths.push_back({aligned(call.operands, axis), axis});
  }
  return paths;
}

Paths reshape_paths(const Shape& from, const Shape& to) {
  Paths paths;
  for (int a = 0; a < from.size(); ++a) {
    for (int b = 0; b < to.size(); ++b) {
      if (std::gcd(from[a], to[b]) > 1 && from.slice(0, a).product() == to.slice(0, b).product())
        paths.push_back({{a}, b});
    }
  }
  return paths;
}

/// For an operation that keeps each axis in its place: whether it leaves this one, of these sizes, as it is.
bool leaves_alone(const ir::Operation& operation, int axis, std::int64_t before, std::int64_t after) {
  const auto is = [&](Attr attr, std::int64_t value) { return operation.dims(attr)[axis] == value; };
  switch (operation.op) {
    case Op::slice:
    case Op::pad: return before == after;
    case Op::reverse: return !operation.dims(Attr::axes).contains(axis);
    case Op::concatenate:
    case Op::dynamic_slice:
    case Op::dynamic_update:
    case Op::cumulative: return axis != operation.integer(Attr::axis);
    case Op::reduce_window:
    case Op::window_choice:
    case Op::window_take:
    case Op::window_put: return is(Attr::window, 1) && is(Attr::strides, 1) && is(Attr::low, 0) && is(Attr::high, 0);
    default: return family(operation.op) == ir::Family::identity;
  }
}

}  // namespace

std::vector<AxisPath> axis_paths(const ir::Program& program, const ir::Instruction& instruction) {
  const ir::Operation& operation = instruction.operation;
  const Op op = operation.op;
  if (family(op) == ir::Family::fused) return region_paths(*operation.regions[0]);
  if (family(op) == ir::Family::control && op != Op::map) return {};
  const std::vector<Type> types = program.types(instruction.operands);
  const Shape& result = program.type(instruction.result()).shape;
  switch (op) {
    case Op::gather:
    case Op::scatter: return indexed_paths(program, instruction);
    case Op::dot: return dot_paths(ir::DotAxes::of(operation), types[0].rank(), types[1].rank());
    case Op::reshape: return reshape_paths(types[0].shape, result);
    case Op::conv:
    case Op::conv_input_grad: return {{{0, absent}, 0}};
    case Op::conv_filter_grad: return {{{0, 0}, absent}};
    default: break;
  }

  Paths paths;
  if (op == Op::reduce) {
    for (int axis = 0, kept = 0; axis < types[0].rank(); ++axis) {
      paths.push_back({{axis}, operation.dims(Attr::axes).contains(axis) ? absent : kept++});
    }
    return paths;
  }
  const bool broadcasts = is_elementwise(op) || op == Op::map || op == Op::broadcast || types.empty();
  for (int axis = 0; axis < result.size(); ++axis) {
    AxisPath path{{}, axis};
    if (broadcasts) {
      for (const Type& type : types) path.operands.push_back(aligned_axis(type.shape, result, axis));
    } else if (op == Op::transpose) {
      path.operands = {static_cast<int>(operation.dims(Attr::axes)[axis])};
    } else if (op == Op::argsort ? axis + 1 < result.size()
                                 : leaves_alone(operation, axis, types[0].shape[axis], result[axis])) {
      for (const Type& type : types) path.operands.push_back(type.rank() > 0 ? axis : absent);
    } else {
      continue;
    }
    paths.push_back(std::move(path));
  }
  return paths;
}

std::optional<std::vector<int>> axes_along(const ir::Program& program, int axis) {
  const std::int64_t length = program.type(program.results()[0]).shape[axis];
  std::vector<std::optional<int>> axes(program.value_count());
  const auto agrees = [&](ir::Value value, int along) {
    const Shape& shape = program.type(value).shape;
    const bool divides = along == absent || (along < shape.size() && shape[along] % length == 0);
    return divides && std::exchange(axes[value], along).value_or(along) == along;
  };
  if (!std::ranges::all_of(program.results(), [&](ir::Value result) { return agrees(result, axis); }))
    return std::nullopt;
  for (const ir::Instruction& step : std::views::reverse(program.instructions())) {
    const int along = axes[step.result()].value_or(absent);
    Paths paths = {{std::vector(step.operands.size(), absent)}};
    if (along != absent)
      paths = composite_of(step.operation) != ir::Composite::none ? composite_paths(program, step)
                                                                  : axis_paths(program, step);
    const auto path = std::ranges::find(paths, along, &AxisPath::result);
    if (path == paths.end() || (along != absent && step.op() == Op::iota) || path->counter ||
        !std::ranges::all_of(step.results, [&](ir::Value result) { return agrees(result, along); }) ||
        !std::ranges::equal(step.operands, path->operands, agrees)) {
      return std::nullopt;
    }
  }
  return detail::each(axes, [](std::optional<int> along) { return along.value_or(absent); });
}

}  // namespace plait::passes
