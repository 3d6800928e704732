#include "backends/cpu/loops/elements.h"

#include <algorithm>

#include "plait/base/error.h"

namespace plait::cpu {

using ir::Attr;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// Folds of up to so many elements need no loop. A window is worth more, since unrolling also settles its borders.
constexpr std::int64_t most_unrolled_rows = 4;
constexpr std::int64_t most_unrolled_window = 9;

constexpr std::int64_t widest_loose_range = 1 << 28;

}  // namespace

Elements::Elements(const ir::Program& program, const Fusion& fusion, const Cluster& cluster, const Splits& splits,
                   Nest& nest)
    : program_(program), fusion_(fusion), splits_(splits), nest_(nest) {
  int buffer = static_cast<int>(cluster.outputs.size());
  for (const Cluster::Input& input : cluster.inputs) buffers_[input.value] = buffer++;
}

const std::vector<int>& Elements::loops_of(const IterationSpace& space) {
  const auto [entry, is_new] = spaces_.try_emplace(space);
  if (is_new && space.size > 1) {
    const auto split = splits_.find(space);
    for (const std::int64_t extent : split != splits_.end() ? split->second : std::vector{space.size}) {
      entry->second.push_back(nest_.add_loop(extent));
    }
  }
  return entry->second;
}

NodeId Elements::at(Value value, const GuardedIndex& where) {
  value = fusion_.source[value];
  const Type& type = program_.type(value);
  if (nest_.truth(where.guard) == false) return nest_.constant(0, type.dtype);
  if (type.size() == 1 && where.position != 0) return at(value, 0);
  const auto [least, most] = nest_.range_of(where.position);
  // Each shuffle that does not simplify multiplies the apparent range, so start afresh before that can overflow.
  if (std::max(-least, most) > std::max(widest_loose_range, 4 * type.size())) {
    return at(value, nest_.bounded(nest_.index(where.position, i64), type.size()).first);
  }
  // A position that is always in range needs no guard, and can then share work with others.
  if (nest_.truth(where.guard) != true && least >= 0 && most < type.size()) return at(value, where.position);
  if (const auto found = known_.find({value, where}); found != known_.end()) return found->second;
  const auto buffer = buffers_.find(value);
  const NodeId node = buffer != buffers_.end() ? nest_.load(buffer->second, type.dtype, where.position, where.guard)
                                               : compute(*program_.producer(value), where);
  return known_[{value, where}] = node;
}

/// Written as a difference of quotients, so that coordinates times strides add up to the position again.
Affine Elements::coordinate(const Affine& position, const Shape& shape, int axis) {
  if (shape[axis] == 1) return 0;
  const std::int64_t stride = shape.slice(axis + 1, shape.size()).product();
  if (stride * shape[axis] == shape.product()) return nest_.quotient(position, stride);
  return nest_.quotient(position, stride) - nest_.quotient(position, stride * shape[axis]) * shape[axis];
}

Affine Elements::through(const View& view, const Shape& shape, const Affine& position) {
  Affine sum = view.offset;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (view.strides[axis] != 0) sum = sum + coordinate(position, shape, axis) * view.strides[axis];
  }
  return sum;
}

NodeId Elements::broadcast_at(Value value, const Shape& to, const GuardedIndex& where) {
  if (shape(value).product() == to.product()) return at(value, where);
  return at(value, {through(broadcast_view(shape(value), to), to, where.position), where.guard});
}

NodeId Elements::fold(Op combine, std::int64_t count, std::int64_t most_unrolled, const GuardedIndex& where,
                      Term term) {
  if (count <= most_unrolled) {
    NodeId total = term(0);
    for (std::int64_t i = 1; i < count; ++i) {
      const NodeId next = term(i);
      total = nest_.apply(combine, nest_[total].dtype, {total, next});
    }
    return total;
  }
  // Folds of one size share their loops, unless this one is inside the other.
  const LoopSet enclosing = nest_.loops_of(where.position) | nest_.loops_of(where.guard);
  for (int depth = 0;; ++depth) {
    LoopSet over = 0;
    Affine position;
    for (const int loop : loops_of({count, depth})) {
      over |= LoopSet{1} << loop;
      position = position * nest_.loops()[loop].extent + nest_.variable(loop);
    }
    if ((over & enclosing) == 0) return nest_.fold(combine, over, term(position));
  }
}

NodeId Elements::compute(const Instruction& instruction, const GuardedIndex& where) {
  const ir::Operation& operation = instruction.operation;
  const Type& type = program_.type(instruction.result());
  switch (operation.op) {
    case Op::constant: return nest_.constant(ir::constant_value(operation), type.dtype);
    case Op::iota:
      return nest_.index(coordinate(where.position, type.shape, static_cast<int>(operation.integer(Attr::axis))),
                         type.dtype);
    case Op::pad: return pad(instruction, where);
    case Op::concatenate: return concatenate(instruction, where);
    case Op::dynamic_slice: return dynamic_slice(instruction, where);
    case Op::gather: return gather(instruction, where);
    case Op::reduce: return reduce(instruction, where);
    case Op::reduce_window:
    case Op::window_choice:
    case Op::window_take: return window(instruction, where);
    case Op::window_put: return window_put(instruction, where);
    case PLAIT_ELEMENTWISE: return elementwise(instruction, where);
    case PLAIT_FAMILY(view): {
      const Value x = instruction.operands[0];
      return at(x, {through(view_of(operation, shape(x)), type.shape, where.position), where.guard});
    }
    case PLAIT_FAMILY(identity):
    case PLAIT_FAMILY(contraction):
    case PLAIT_FAMILY(collective):
    case PLAIT_OPAQUE:
    case Op::dynamic_update:
    case Op::scatter:
    case Op::cumulative:
    case Op::argsort: break;
  }
  fail(operation.op, " cannot be part of a generated kernel");
}

NodeId Elements::elementwise(const Instruction& instruction, const GuardedIndex& where) {
  const Op op = instruction.op();
  const Type& type = program_.type(instruction.result());
  std::vector<NodeId> operands;
  for (const Value operand : instruction.operands) operands.push_back(broadcast_at(operand, type.shape, where));
  return nest_.apply(op, type.dtype, std::move(operands));
}

NodeId Elements::pad(const Instruction& instruction, const GuardedIndex& where) {
  const Shape& from = shape(instruction.operands[0]);
  const Shape& to = shape(instruction.result());
  Affine position;
  NodeId inside = nest_.constant(true, boolean);
  for (int axis = 0; axis < to.size(); ++axis) {
    const std::int64_t step = instruction.operation.dims(Attr::interior)[axis] + 1;
    const Affine shifted = coordinate(where.position, to, axis) - instruction.operation.dims(Attr::low)[axis];
    const Affine source = nest_.quotient(shifted, step);
    position = position * from[axis] + source;
    if (from[axis] == to[axis]) continue;
    inside =
        nest_.both(inside, nest_.both(nest_.in_range(source, from[axis]), nest_.in_range(shifted - source * step, 1)));
  }
  const NodeId element = at(instruction.operands[0], {position, nest_.both(where.guard, inside)});
  return nest_.select(inside, element, at(instruction.operands[1], 0));
}

NodeId Elements::concatenate(const Instruction& instruction, const GuardedIndex& where) {
  const Shape& to = shape(instruction.result());
  const std::int64_t rows = to.slice(0, instruction.operation.integer(Attr::axis)).product();
  const Shape grid = {rows, to.product() / rows};
  Affine column = coordinate(where.position, grid, 1);
  std::optional<NodeId> chosen;
  for (const Value part : instruction.operands) {
    const std::int64_t width = shape(part).product() / rows;
    const NodeId inside = nest_.in_range(column, width);
    const NodeId element =
        at(part, {coordinate(where.position, grid, 0) * width + column, nest_.both(where.guard, inside)});
    chosen = chosen ? nest_.select(inside, element, *chosen) : element;
    column = column - width;
  }
  return chosen.value_or(0);
}

NodeId Elements::dynamic_slice(const Instruction& instruction, const GuardedIndex& where) {
  const Shape& from = shape(instruction.operands[0]);
  const Shape& to = shape(instruction.result());
  const std::int64_t axis = instruction.operation.integer(Attr::axis);
  const std::int64_t last = from[axis] - to[axis];
  const DType wide = program_.type(instruction.operands[1]).dtype == u64 ? u64 : i64;
  const NodeId start = nest_.apply(Op::convert, wide, {at(instruction.operands[1], 0)});
  // `bounded` takes a negative start to 0.
  const Affine clamped = nest_.bounded(nest_.apply(Op::min, wide, {start, nest_.constant(last, wide)}), last + 1).first;
  const Dims strides = row_major_strides(from);
  return at(instruction.operands[0],
            {through({0, strides}, to, where.position) + clamped * strides[axis], where.guard});
}

NodeId Elements::gather(const Instruction& instruction, const GuardedIndex& where) {
  const Shape& from = shape(instruction.operands[0]);
  const Shape& to = shape(instruction.result());
  const std::int64_t axis = instruction.operation.integer(Attr::axis);
  const std::int64_t after = axis + std::ssize(instruction.operands) - 1;
  const Shape selected = to.slice(axis, to.size() - (from.size() - after));
  const Shape grid = {to.slice(0, axis).product(), selected.product(), from.slice(after, from.size()).product()};
  const GuardedIndex among_selected{coordinate(where.position, grid, 1), where.guard};

  Affine position = coordinate(where.position, grid, 0);
  NodeId inside = nest_.constant(true, boolean);
  for (std::int64_t i = axis; i < after; ++i) {
    const auto [index, valid] =
        nest_.bounded(broadcast_at(instruction.operands[1 + i - axis], selected, among_selected), from[i]);
    position = position * from[i] + index;
    inside = nest_.both(inside, valid);
  }
  const NodeId element =
      at(instruction.operands[0], {position * grid[2] + coordinate(where.position, grid, 2), where.guard});
  return nest_.select(inside, element, nest_.constant(0, nest_[element].dtype));
}

NodeId Elements::reduce(const Instruction& instruction, const GuardedIndex& where) {
  const Shape& from = shape(instruction.operands[0]);
  const Dims& axes = instruction.operation.dims(Attr::axes);
  const Dims strides = row_major_strides(from);
  const Affine first = through({0, strides.without(axes)}, from.without(axes), where.position);
  return fold(
      instruction.operation.combine(), from.at(axes).product(), most_unrolled_rows, where, [&](const Affine& i) {
        return at(instruction.operands[0], {first + through({0, strides.at(axes)}, from.at(axes), i), where.guard});
      });
}

NodeId Elements::window(const Instruction& instruction, const GuardedIndex& where) {
  const auto [extents, strides, low, high] = ir::Window::of(instruction.operation);
  const Value x = instruction.operands[0];
  const Shape& from = shape(x);
  const DType dtype = program_.type(x).dtype;
  const auto over_window = [&](Op combine, DType result, const auto& term) {
    return fold(combine, extents.product(), most_unrolled_window, where, [&](const Affine& tap) {
      Affine position;
      NodeId inside = nest_.constant(true, boolean);
      for (int axis = 0; axis < from.size(); ++axis) {
        const Affine source = coordinate(where.position, shape(instruction.result()), axis) * strides[axis] +
                              coordinate(tap, extents, axis) - low[axis];
        position = position * from[axis] + source;
        if (low[axis] + high[axis] > 0) inside = nest_.both(inside, nest_.in_range(source, from[axis]));
      }
      const NodeId element = at(x, {position, nest_.both(where.guard, inside)});
      const auto [counts, value] = term(element, nest_.index(tap, i32));
      return nest_.select(nest_.both(inside, counts), value, nest_.constant(ir::identity_of(combine, result), result));
    });
  };

  if (instruction.op() == Op::window_take) {
    const NodeId choice = at(instruction.operands[1], where);
    return over_window(Op::add, dtype, [&](NodeId element, NodeId tap) {
      return std::pair(nest_.apply(Op::equal, boolean, {choice, tap}), element);
    });
  }
  const NodeId combined = over_window(instruction.operation.combine(), dtype, [&](NodeId element, NodeId) {
    return std::pair(nest_.constant(true, boolean), element);
  });
  if (instruction.op() == Op::reduce_window) return combined;
  return over_window(Op::min, i32, [&](NodeId element, NodeId tap) {
    const NodeId is_nan = nest_.apply(Op::not_equal, boolean, {element, element});
    return std::pair(nest_.apply(Op::bit_or, boolean, {nest_.apply(Op::equal, boolean, {element, combined}), is_nan}),
                     tap);
  });
}

/// Each element looks at the windows that cover it, from the last one back, and sums those that chose it.
NodeId Elements::window_put(const Instruction& instruction, const GuardedIndex& where) {
  const auto [extents, strides, low, high] = ir::Window::of(instruction.operation);
  const Shape& windows = shape(instruction.operands[0]);
  const Type& type = program_.type(instruction.result());
  Shape covering = extents;
  for (int axis = 0; axis < covering.size(); ++axis)
    covering[axis] = (extents[axis] + strides[axis] - 1) / strides[axis];
  return fold(Op::add, covering.product(), most_unrolled_window, where, [&](const Affine& back) {
    Affine position;
    Affine tap;
    NodeId inside = nest_.constant(true, boolean);
    for (int axis = 0; axis < covering.size(); ++axis) {
      const Affine padded = coordinate(where.position, type.shape, axis) + low[axis];
      const Affine window = nest_.quotient(padded, strides[axis]) - coordinate(back, covering, axis);
      const Affine within = padded - window * strides[axis];
      position = position * windows[axis] + window;
      tap = tap * extents[axis] + within;
      if (extents[axis] == 1 && strides[axis] == 1) continue;
      inside =
          nest_.both(inside, nest_.both(nest_.in_range(window, windows[axis]), nest_.in_range(within, extents[axis])));
    }
    const GuardedIndex source{position, nest_.both(where.guard, inside)};
    const NodeId chosen = nest_.apply(Op::equal, boolean, {at(instruction.operands[1], source), nest_.index(tap, i32)});
    return nest_.select(nest_.both(inside, chosen), at(instruction.operands[0], source), nest_.constant(0, type.dtype));
  });
}

}  // namespace plait::cpu
