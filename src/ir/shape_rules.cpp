#include "ir/shape_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/rule.h"

namespace plait::ir {
namespace {

// Attributes are bounded so that the arithmetic of the rules cannot overflow before `check_shape` sees its result.
constexpr std::int64_t largest_step = std::numeric_limits<std::int32_t>::max();

void check_dtype(const Rule& rule) {
  if (rule.operands.empty()) return;
  const DType dtype = rule[0].dtype;
  switch (traits(rule.operation.op).dtypes) {
    case DTypeSet::any: return;
    case DTypeSet::numeric: return rule.require(dtype != boolean, "it needs numbers; convert booleans with astype");
    case DTypeSet::floating: return rule.require(is_floating(dtype), "it needs floats; convert with astype");
    case DTypeSet::integer: return rule.require(is_integer(dtype), "it needs integers");
    case DTypeSet::bits: return rule.require(!is_floating(dtype), "it needs integers or booleans");
  }
}

void check_same_dtype(const Rule& rule, std::size_t a, std::size_t b) {
  rule.require(rule[a].dtype == rule[b].dtype, "the operands must have one dtype");
}

int checked_axis(const Rule& rule, const Shape& shape) {
  const std::int64_t axis = rule.integer(Attr::axis);
  rule.require(axis >= 0 && axis < shape.size(), "axis ", axis, " is out of range");
  return static_cast<int>(axis);
}

void check_axes(const Rule& rule, const Dims& axes, int rank) {
  for (int i = 0; i < axes.size(); ++i) {
    rule.require(axes[i] >= 0 && axes[i] < rank && !axes.slice(0, i).contains(axes[i]), "the axes ", axes,
                 " must be distinct and below the rank");
  }
}

/// An attribute with one entry of at least `least` for each of `count` axes.
const Dims& per_axis(const Rule& rule, Attr attr, int count, std::int64_t least, std::int64_t most = largest_step) {
  const Dims& dims = rule.dims(attr);
  const auto in_range = [&](std::int64_t entry) { return entry >= least && entry <= most; };
  rule.require(dims.size() == count && std::ranges::all_of(dims, in_range), attr, " ", dims, " must have ", count,
               " entries from ", least, " to ", most);
  return dims;
}

const Shape& given_shape(const Rule& rule) {
  const Shape& shape = rule.dims(Attr::shape);
  check_shape(to_string(rule.operation.op), shape);
  return shape;
}

void check_combine(const Rule& rule) {
  const Op combine = rule.operation.combine();
  const bool replaces = combine == Op::select && rule.operation.op == Op::scatter;
  const bool orders = combine == Op::max || combine == Op::min || replaces;
  const bool counts = (combine == Op::add || combine == Op::mul) && rule.operation.op != Op::window_choice;
  rule.require(orders || (counts && rule[0].dtype != boolean), "it cannot combine with ", combine);
}

Type view_type(const Rule& rule) {
  rule.require_operands(1);
  const auto& [dtype, from] = rule[0];
  switch (rule.operation.op) {
    case Op::reshape: {
      const Shape& to = given_shape(rule);
      rule.require(to.product() == from.product(), "the shape ", to, " holds another number of elements");
      return {dtype, to};
    }
    case Op::broadcast: {
      const Shape& to = given_shape(rule);
      rule.require(broadcast_shapes("broadcast", from, to) == to, "the operand does not broadcast to ", to);
      return {dtype, to};
    }
    case Op::transpose: {
      const Dims& axes = per_axis(rule, Attr::axes, from.size(), 0, from.size() - 1);
      check_axes(rule, axes, from.size());
      return {dtype, from.at(axes)};
    }
    case Op::slice: {
      constexpr std::int64_t any = std::numeric_limits<std::int64_t>::max();
      const Shape& to = per_axis(rule, Attr::shape, from.size(), 0, any);
      const Dims& starts = per_axis(rule, Attr::starts, from.size(), 0, any);
      const Dims& strides = per_axis(rule, Attr::strides, from.size(), 1, any);
      for (int i = 0; i < from.size(); ++i) {
        rule.require(to[i] == 0 || (starts[i] < from[i] && to[i] - 1 <= (from[i] - 1 - starts[i]) / strides[i]), to,
                     " elements from ", starts, " by ", strides, " pass the end of axis ", i);
      }
      return {dtype, to};
    }
    default: check_axes(rule, rule.dims(Attr::axes), from.size()); return rule[0];
  }
}

Type pad_type(const Rule& rule) {
  rule.require_operands(2);
  rule.require(rule[1] == Type{rule[0].dtype, {}}, "the fill must be a scalar of the operand's dtype");
  Type type = rule[0];
  const Dims& low = per_axis(rule, Attr::low, type.rank(), 0, std::int64_t{1} << 56);
  const Dims& high = per_axis(rule, Attr::high, type.rank(), 0, std::int64_t{1} << 56);
  const Dims& interior = per_axis(rule, Attr::interior, type.rank(), 0);
  for (int i = 0; i < type.rank(); ++i) {
    const Shape gaps = {std::max<std::int64_t>(type.shape[i] - 1, 0), interior[i]};
    check_shape("pad", gaps);
    type.shape[i] += low[i] + high[i] + gaps.product();
  }
  return type;
}

Type concatenate_type(const Rule& rule) {
  rule.require(!rule.operands.empty(), "it needs an operand");
  const int axis = checked_axis(rule, rule[0].shape);
  Type type{rule[0].dtype, rule[0].shape.with(axis, 0)};
  for (const Type* part : rule.operands) {
    rule.require(part->rank() == type.rank() && Type{part->dtype, part->shape.with(axis, type.shape[axis])} == type,
                 "the operands must agree in dtype and in every axis but ", axis);
    type.shape[axis] += part->shape[axis];
    check_shape("concatenate", type.shape);
  }
  return type;
}

Type dynamic_type(const Rule& rule) {
  const bool updates = rule.operation.op == Op::dynamic_update;
  rule.require_operands(updates ? 3 : 2);
  const Type& start = *rule.operands.back();
  rule.require(is_integer(start.dtype) && start.rank() == 0, "the start must be an integer scalar");
  const int axis = checked_axis(rule, rule[0].shape);
  rule.require(!updates || rule[1].rank() == rule[0].rank(), "the update must have the operand's rank");
  const std::int64_t count = updates ? rule[1].shape[axis] : rule.integer(Attr::count);
  rule.require(count >= 0 && count <= rule[0].shape[axis], count, " elements do not fit in axis ", axis);
  const Type part{rule[0].dtype, rule[0].shape.with(axis, count)};
  rule.require(!updates || rule[1] == part, "the update must be ", part);
  return updates ? rule[0] : part;
}

/// The type that the indices from operand `first` on select from the first operand.
Type gathered_type(const Rule& rule, std::size_t first) {
  rule.require(rule.operands.size() > first, "it needs an index");
  const Shape& from = rule[0].shape;
  const int axis = checked_axis(rule, from);
  const auto after = static_cast<std::int64_t>(axis + rule.operands.size() - first);
  rule.require(after <= from.size(), "there are more indices than axes from axis ", axis, " on");
  Shape selected;
  for (const Type* index : rule.operands.subspan(first)) {
    rule.require(is_integer(index->dtype), "indices must be integers");
    selected = broadcast_shapes(to_string(rule.operation.op), selected, index->shape);
  }
  return {rule[0].dtype, from.slice(0, axis) + selected + from.slice(after, from.size())};
}

Type scatter_type(const Rule& rule) {
  const Type updates = gathered_type(rule, 2);
  check_combine(rule);
  rule.require(rule[1] == updates, "the updates must be ", updates);
  return rule[0];
}

Type reduce_type(const Rule& rule) {
  rule.require_operands(1);
  check_combine(rule);
  const Dims& axes = rule.dims(Attr::axes);
  check_axes(rule, axes, rule[0].rank());
  rule.require(std::ranges::is_sorted(axes), "the axes ", axes, " must ascend");
  return {rule[0].dtype, rule[0].shape.without(axes)};
}

Type argsort_type(const Rule& rule) {
  rule.require_operands(1);
  const Shape& shape = rule[0].shape;
  rule.require(!shape.empty() && shape.back() <= largest_step, "it needs a last axis of fewer than 2^31 elements");
  const std::int64_t count = rule.integer(Attr::count);
  rule.require(count >= 0 && count <= shape.back(), "the last axis does not have ", count, " elements");
  rule.integer(Attr::reverse);
  return {i32, shape.with(shape.size() - 1, count)};
}

Type window_type(const Rule& rule) {
  const Op op = rule.operation.op;
  const bool chosen = op == Op::window_take || op == Op::window_put;
  rule.require_operands(chosen ? 2 : 1);
  const Shape& whole = op == Op::window_put ? given_shape(rule) : rule[0].shape;
  const int rank = whole.size();
  const Window window{per_axis(rule, Attr::window, rank, 1), per_axis(rule, Attr::strides, rank, 1),
                      per_axis(rule, Attr::low, rank, 0), per_axis(rule, Attr::high, rank, 0)};
  check_shape("window", window.window);
  rule.require(window.window.product() <= largest_step, "a window must have fewer than 2^31 elements");
  const Shape windows = window.result_shape(whole);
  if (!chosen) {
    check_combine(rule);
    return {op == Op::window_choice ? i32 : rule[0].dtype, windows};
  }
  rule.require(rule[1] == Type{i32, windows}, "the choice must be i32", windows);
  rule.require(op == Op::window_take || rule[0].shape == windows, "the values must have the shape ", windows);
  return {rule[0].dtype, op == Op::window_put ? whole : windows};
}

Type dot_type(const Rule& rule) {
  rule.require_operands(2);
  check_same_dtype(rule, 0, 1);
  const DotAxes axes = DotAxes::of(rule.operation);
  const Shape& lhs = rule[0].shape;
  const Shape& rhs = rule[1].shape;
  check_axes(rule, axes.lhs_batch + axes.lhs_contract, lhs.size());
  check_axes(rule, axes.rhs_batch + axes.rhs_contract, rhs.size());
  rule.require(lhs.at(axes.lhs_contract) == rhs.at(axes.rhs_contract), "the contracted axes ", axes.lhs_contract,
               " and ", axes.rhs_contract, " must have equal sizes");
  rule.require(lhs.at(axes.lhs_batch) == rhs.at(axes.rhs_batch), "the batch axes ", axes.lhs_batch, " and ",
               axes.rhs_batch, " must have equal sizes");
  return {rule[0].dtype, lhs.at(axes.lhs_batch + axes.lhs_free(lhs.size())) + rhs.at(axes.rhs_free(rhs.size()))};
}

Shape convolved_shape(const Rule& rule, const Shape& input, const Shape& filter) {
  const int space = input.size() - 2;
  rule.require(space >= 1 && space <= 3 && filter.size() == input.size(),
               "the input must be [batch, 1 to 3 spatial axes, channels], and the filter of the same rank");
  const std::int64_t groups = rule.integer(Attr::groups);
  rule.require(groups >= 1 && filter.back() % groups == 0 && input.back() % groups == 0, groups,
               " groups must divide the input and output channels");
  rule.require(input.back() / groups == filter[space], "the filter must be [space..., ", input.back() / groups,
               ", outputs] for ", input.back(), " input channels in ", groups, " groups");
  Window window{filter.slice(0, space), per_axis(rule, Attr::strides, space, 1), per_axis(rule, Attr::low, space, 0),
                per_axis(rule, Attr::high, space, 0)};
  const Dims& dilations = per_axis(rule, Attr::dilations, space, 1);
  for (int i = 0; i < space; ++i) {
    rule.require(filter[i] >= 1 && filter[i] <= largest_step, "the filter must not be empty along a spatial axis");
    window.window[i] = (filter[i] - 1) * dilations[i] + 1;
  }
  return Shape{input[0]} + window.result_shape(input.slice(1, space + 1)) + Shape{filter.back()};
}

Type conv_type(const Rule& rule) {
  rule.require_operands(2);
  check_same_dtype(rule, 0, 1);
  if (rule.operation.op == Op::conv) return {rule[0].dtype, convolved_shape(rule, rule[0].shape, rule[1].shape)};
  const Shape& shape = given_shape(rule);
  const bool of_input = rule.operation.op == Op::conv_input_grad;
  const Shape output =
      of_input ? convolved_shape(rule, shape, rule[1].shape) : convolved_shape(rule, rule[0].shape, shape);
  rule.require(rule[of_input ? 0 : 1].shape == output, "the convolution's output must have the shape ", output);
  return {rule[0].dtype, shape};
}

Type structured_type(const Rule& rule) {
  const Operation& operation = rule.operation;
  switch (operation.op) {
    case Op::constant:
      rule.require_operands(0);
      rule.require(std::cmp_equal(constant_value(operation).to_bits(operation.dtype()),
                                  static_cast<std::uint64_t>(rule.integer(Attr::bits))) ||
                       std::isnan(constant_value(operation).as<double>()),
                   "the bits are not those of a ", operation.dtype());
      return {operation.dtype(), given_shape(rule)};
    case Op::iota:
      rule.require_operands(0);
      rule.require(operation.dtype() != boolean, "it cannot count in booleans");
      checked_axis(rule, given_shape(rule));
      return {operation.dtype(), given_shape(rule)};
    case Op::replica_id: rule.require_operands(0); return {i32, {}};
    case Op::pad: return pad_type(rule);
    case Op::concatenate: return concatenate_type(rule);
    case Op::dynamic_slice:
    case Op::dynamic_update: return dynamic_type(rule);
    case Op::gather: return gathered_type(rule, 1);
    case Op::scatter: return scatter_type(rule);
    case Op::reduce: return reduce_type(rule);
    case Op::argsort: return argsort_type(rule);
    case PLAIT_FAMILY(window): return window_type(rule);
    case Op::dot: return dot_type(rule);
    case Op::conv:
    case Op::conv_input_grad:
    case Op::conv_filter_grad: return conv_type(rule);
    case Op::all_gather:
      rule.require_operands(1);
      return {rule[0].dtype, Shape{rule.integer(Attr::count)} + rule[0].shape};
    case Op::cumulative:
      rule.require_operands(1);
      checked_axis(rule, rule[0].shape);
      rule.integer(Attr::reverse);
      [[fallthrough]];
    case Op::all_reduce:
      rule.require_operands(1);
      check_combine(rule);
      break;
    case PLAIT_FAMILY(identity): rule.require_operands(1); break;
    case PLAIT_ELEMENTWISE:
    case PLAIT_FAMILY(view):
    case PLAIT_OPAQUE: fail(operation.op, " is not structured");
  }
  return rule[0];
}

Type elementwise_type(const Rule& rule) {
  const Op op = rule.operation.op;
  const Family kind = family(op);
  rule.require_operands(kind == Family::selection ? 3 : kind == Family::unary || kind == Family::cast ? 1 : 2);
  Type type = *rule.operands.back();
  for (const Type* operand : rule.operands.first(rule.operands.size() - 1)) {
    if (operand->rank() == 0 || operand->shape == type.shape) continue;
    type.shape = broadcast_shapes(to_string(op), operand->shape, type.shape);
    check_shape(to_string(op), type.shape);
  }
  if (kind == Family::cast) {
    type.dtype = rule.operation.dtype();
    rule.require(op == Op::convert || (type.dtype != boolean && size_of(type.dtype) == size_of(rule[0].dtype)),
                 type.dtype, " must be a numeric dtype of the operand's width");
  } else if (kind == Family::selection) {
    rule.require(rule[0].dtype == boolean, "the condition must be boolean");
    check_same_dtype(rule, 1, 2);
  } else if (kind != Family::unary) {
    check_same_dtype(rule, 0, 1);
    if (kind == Family::comparison) type.dtype = boolean;
  }
  return type;
}

}  // namespace

Type result_type(const Operation& operation, OperandTypes operands) {
  const Rule rule{operation, operands};
  if (operation.op == Op::map) return control_types(rule).front();
  rule.require(operation.regions.empty() && !is_opaque(operation.op), "it has the wrong regions");
  check_dtype(rule);
  if (is_elementwise(operation.op)) return elementwise_type(rule);
  if (family(operation.op) == Family::view) return view_type(rule);
  Type type = structured_type(rule);
  check_shape(to_string(operation.op), type.shape);
  return type;
}

std::vector<Type> result_types(const Operation& operation, OperandTypes operands) {
  if (is_in<Family::control, Family::fused>(operation.op)) return control_types({operation, operands});
  if (family(operation.op) == Family::effect) return effect_types({operation, operands});
  return {result_type(operation, operands)};
}

}  // namespace plait::ir
