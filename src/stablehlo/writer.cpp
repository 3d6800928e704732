// MLIR's syntax, the walk over a program, views, collectives and control flow.

#include "stablehlo/writer.h"

#include <charconv>
#include <limits>

#include "base/lists.h"
#include "ir/control.h"
#include "ir/shape_rules.h"
#include "passes/collectives.h"
#include "passes/passes.h"

namespace plait::stablehlo {
namespace {

using detail::each;
using detail::join;
using detail::part;
using detail::rest;

template <class List, class Spell>
std::string listed(const List& list, const Spell& spell) {
  std::string joined;
  for (const auto& entry : list) joined += text(joined.empty() ? "" : ", ", spell(entry));
  return joined;
}

std::string listed(const Dims& dims) {
  return listed(dims, [](std::int64_t entry) { return entry; });
}

std::string name_of(const Value& value) { return value.name; }
Type type_of(const Value& value) { return value.type; }
std::string declared(const Value& value) { return text(value.name, ": ", spelled(value.type)); }

/// Floats are written as their bits, which also covers NaN and the infinities.
std::string literal(Scalar value, DType dtype) {
  if (dtype == boolean) return value.as<bool>() ? "true" : "false";
  const std::uint64_t bits = value.to_bits(dtype);
  if (is_signed_integer(dtype)) return text(Scalar::from_bits(bits, dtype).as<std::int64_t>());
  char digits[16];
  return "0x" + std::string(digits, std::to_chars(digits, std::end(digits), bits, 16).ptr);
}

}  // namespace

std::string spelled(const Type& type) {
  std::string name = "tensor<";
  for (const std::int64_t size : type.shape) name += text(size, "x");
  if (type.dtype == boolean) return name + "i1>";
  return is_unsigned_integer(type.dtype) ? text(name, "ui", 8 * size_of(type.dtype), ">") : text(name, type.dtype, ">");
}

std::string array(const Dims& dims) { return text("array<i64", dims.empty() ? "" : ": ", listed(dims), ">"); }

std::string padding(const Dims& low, const Dims& high) {
  const std::string pairs = listed(Dims::range(0, low.size()), [&](std::int64_t i) { return Dims{low[i], high[i]}; });
  return text("padding = dense<[", pairs, "]> : ", spelled({i64, {low.size(), 2}}));
}

std::string to_module(const ir::Program& program, const Target& target) {
  ir::require_bodies(program, "StableHLO");
  if (program.effects().any()) fail("debug_print: StableHLO has no way to print; leave it out of this function");
  return Writer(target).module(program);
}

std::string Writer::module(const ir::Program& program) {
  Values parameters = fresh(program.parameter_types());
  std::vector<std::string> declarations;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (target_.fixed.contains(i)) {
      parameters[i] = constant(parameters[i].type, target_.fixed.at(i).get());
    } else {
      declarations.push_back(declared(parameters[i]));
    }
  }
  for (const auto& [parameter, result] : target_.updates) {
    declarations[parameter] += text(" {tf.aliasing_output = ", result, " : i32}");
  }
  const Values results = run(program, parameters);
  const std::string types = listed(program.result_types(), spelled);
  return text("module @plait attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = ", target_.replicas,
              " : i32} {\n  func.func public @main(", listed(declarations, std::identity()), ") -> (", types, ") {\n",
              text_, "    \"func.return\"(", listed(results, name_of), ") : (", types, ") -> ()\n  }\n}\n");
}

Values Writer::fresh(const Types& types) {
  return each(types, [&](const Type& type) { return Value{text("%v", names_++), type}; });
}

Values Writer::write_all(std::string_view op, const Values& operands, const Types& results, std::string_view attributes,
                         const std::vector<std::string>& regions) {
  Values made = fresh(results);
  text_ += text(indent_, listed(made, name_of), made.empty() ? "" : " = ", op == "erf" ? "\"chlo." : "\"stablehlo.", op,
                "\"(", listed(operands, name_of), ")");
  if (!regions.empty()) text_ += text(" (", listed(regions, std::identity()), ")");
  if (!attributes.empty()) text_ += text(" {", attributes, "}");
  text_ += text(" : (", listed(each(operands, type_of), spelled), ") -> (", listed(results, spelled), ")\n");
  return made;
}

Value Writer::write(std::string_view op, const Values& operands, const Type& result, std::string_view attributes,
                    const std::vector<std::string>& regions) {
  return write_all(op, operands, {result}, attributes, regions).front();
}

std::string Writer::region(const Types& parameters, Body body) {
  const Values arguments = fresh(parameters);
  std::string outer = std::exchange(text_, text("{\n", indent_, "^body(", listed(arguments, declared), "):\n"));
  indent_ += "  ";
  write_all("return", body(arguments), {});
  indent_.resize(indent_.size() - 2);
  return text(std::exchange(text_, std::move(outer)), indent_, "}");
}

std::string Writer::combiner(Op combine, DType dtype) {
  return region({{dtype, {}}, {dtype, {}}},
                [&](const Values& x) { return Values{combine == Op::select ? x[1] : apply(combine, x)}; });
}

Values Writer::walk(const ir::Program& program, const Values& arguments) {
  Values values(program.value_count());
  for (std::size_t i = 0; i < arguments.size(); ++i) values[program.parameters()[i]] = arguments[i];
  for (const auto& [operation, operands, results] : program.instructions()) {
    const Values given = ir::look_up(values, operands);
    const Values made = family(operation.op) == ir::Family::control ? control(operation, given, program.types(results))
                                                                    : Values{apply(operation, given)};
    for (std::size_t i = 0; i < made.size(); ++i) values[results[i]] = made[i];
  }
  return ir::look_up(values, program.results());
}

Values Writer::run(const ir::Program& program, const Values& arguments) {
  ir::ProgramPtr flat = passes::inline_calls(program);
  flat = target_.replicas == 1 ? passes::run_alone(*flat) : passes::combine_collectives(*flat);
  // After `simplify`, no primitive meets an empty tensor.
  return walk(*passes::remove_dead_code(*passes::simplify(*flat)), arguments);
}

Value Writer::apply(const Operation& operation, const Values& operands) {
  const Type result = ir::result_type(operation, each(operands, [](const Value& x) { return &x.type; }));
  const ir::Family kind = family(operation.op);
  const bool is_wide_enough = operands.empty() || (kind == ir::Family::contraction && target_.has_matrix_units);
  if (!is_wide_enough && passes::needs_widening(operation, operands[0].dtype())) {
    return walk(*passes::widen_accumulators(*ir::program_of(operation, each(operands, type_of))), operands).front();
  }
  switch (operation.op) {
    case PLAIT_ELEMENTWISE: return elementwise(operation, operands, result);
    case PLAIT_FAMILY(view): return view(operation, operands[0], result);
    case PLAIT_FAMILY(contraction): return contraction(operation, operands, result);
    case PLAIT_FAMILY(collective): return collective(operation, operands, result);
    case Op::stop_gradient: return operands[0];
    case Op::barrier: return write("optimization_barrier", operands, result);
    case Op::constant: return spread(constant(ir::constant_value(operation), result.dtype), result.shape, {});
    case Op::iota: {
      // Counting in a narrow dtype would round or wrap differently on each device.
      const Type counted{size_of(result.dtype) < 4 ? i32 : result.dtype, result.shape};
      const std::string axis = text("iota_dimension = ", operation.integer(Attr::axis), " : i64");
      return cast(write("iota", {}, counted, axis), result.dtype);
    }
    case Op::reduce:
    case Op::cumulative:
    case PLAIT_FAMILY(window): return windowed(operation, operands, result);
    case Op::pad:
    case Op::concatenate:
    case Op::dynamic_slice:
    case Op::dynamic_update:
    case Op::gather:
    case Op::scatter:
    case Op::argsort: return indexing(operation, operands, result);
    case PLAIT_OPAQUE: break;
  }
  fail("StableHLO: ", operation.op, " is not a primitive with one result");
}

Value Writer::constant(Scalar value, DType dtype) {
  const Type type{dtype, {}};
  return write("constant", {}, type, text("value = dense<", literal(value, dtype), "> : ", spelled(type)));
}

Value Writer::constant(const Type& type, const void* elements) {
  if (type.size() == 0) return apply(ir::constant(0, type.dtype, type.shape));
  // Versions of MLIR pack booleans in different ways.
  if (type.dtype == boolean) return cast(constant({u8, type.shape}, elements), boolean);
  const std::string_view digits = "0123456789ABCDEF";
  std::string bytes;
  for (const unsigned char byte : std::span(static_cast<const unsigned char*>(elements), type.bytes())) {
    bytes += {digits[byte / 16], digits[byte % 16]};
  }
  return write("constant", {}, type, text("value = dense<\"0x", bytes, "\"> : ", spelled(type)));
}

Value Writer::spread(const Value& x, const Shape& shape, const Dims& axes) {
  if (x.shape() == shape) return x;
  return write("broadcast_in_dim", {x}, {x.dtype(), shape}, "broadcast_dimensions = " + array(axes));
}

Value Writer::view(const Operation& operation, const Value& x, const Type& result) {
  switch (operation.op) {
    case Op::reshape: return x.type == result ? x : write("reshape", {x}, result);
    case Op::broadcast: return spread(x, result.shape, Dims::range(result.rank() - x.type.rank(), result.rank()));
    case Op::transpose: return write("transpose", {x}, result, "permutation = " + array(operation.dims(Attr::axes)));
    case Op::reverse: return write("reverse", {x}, result, "dimensions = " + array(operation.dims(Attr::axes)));
    default: break;
  }
  const Dims& starts = operation.dims(Attr::starts);
  Dims strides = operation.dims(Attr::strides);
  Dims limits = starts;
  for (int i = 0; i < limits.size(); ++i) {
    if (result.shape[i] == 1) strides[i] = 1;
    limits[i] += (result.shape[i] - 1) * strides[i] + 1;
  }
  return write(
      "slice", {x}, result,
      text("start_indices = ", array(starts), ", limit_indices = ", array(limits), ", strides = ", array(strides)));
}

Value Writer::collective(const Operation& operation, const Values& operands, const Type& result) {
  if (operation.op == Op::replica_id) return cast(write("replica_id", {}, {u32, {}}), i32);
  const Value& x = operands[0];
  // The libraries behind XLA's collectives lack booleans and some narrow integers.
  if (!is_floating(x.dtype()) && size_of(x.dtype()) < 4) return cast(apply(operation, {cast(x, i32)}), x.dtype());
  std::string everyone = "0";
  for (int replica = 1; replica < target_.replicas; ++replica) everyone += text(", ", replica);
  const std::string group =
      text("replica_groups = dense<[[", everyone, "]]> : ", spelled({i64, {1, target_.replicas}}));
  if (operation.op == Op::all_gather) {
    return write("all_gather", {apply(ir::reshape(Shape{1} + x.shape()), {x})}, result,
                 "all_gather_dim = 0 : i64, " + group);
  }
  const Op combine = operation.combine();
  Value combined = write("all_reduce", {x}, result, group, {combiner(combine, x.dtype())});
  if (!is_floating(x.dtype()) || combine == Op::add || combine == Op::mul) return combined;
  // Their maximum and minimum also drop NaN.
  const Value any_nan = apply(ir::all_reduce(Op::max), {apply(Op::not_equal, {x, x})});
  return select(any_nan, constant(std::numeric_limits<double>::quiet_NaN(), x.dtype()), combined);
}

Values Writer::control(const Operation& operation, const Values& operands, const Types& results) {
  const ir::Program& first = *operation.regions[0];
  switch (operation.op) {
    case Op::call: return run(first, operands);
    case Op::map: return {apply(ir::broadcast(results[0].shape), walk(first, operands))};
    case Op::scan: return scan(operation, operands, results);
    case Op::cond: {
      const auto branch = [&](const ir::Program& body) {
        return region({}, [&](const Values&) { return run(body, rest(operands, 1)); });
      };
      return write_all("if", {operands[0]}, results, {}, {branch(*operation.regions[1]), branch(first)});
    }
    default: break;
  }
  const ir::Loop parts = ir::Loop::of(operation);
  const Values constants = part(operands, 0, parts.constants);
  return loop(
      rest(operands, parts.constants), [&](const Values& carries) { return run(first, join(constants, carries)); },
      [&](const Values& carries) { return run(parts.body, join(constants, carries)); });
}

Values Writer::loop(const Values& initial, Body test, Body step) {
  const Types types = each(initial, type_of);
  return write_all("while", initial, types, {}, {region(types, test), region(types, step)});
}

/// A loop over a counter, the carries and the stacked outputs.
Values Writer::scan(const Operation& operation, const Values& operands, const Types& results) {
  const ir::Loop parts = ir::Loop::of(operation);
  const std::int64_t count = operation.integer(Attr::count);
  Values state = part(operands, parts.constants, parts.carries);
  for (const Type& type : rest(results, parts.carries)) state.push_back(apply(ir::constant(0, type.dtype, type.shape)));
  if (count == 0) return state;

  const auto test = [&](const Values& now) { return Values{with(Op::less, now[0], count)}; };
  const auto step = [&](const Values& now) {
    const bool reverse = operation.integer(Attr::reverse) != 0;
    const Value row = reverse ? apply(Op::sub, {constant(count - 1, now[0].dtype()), now[0]}) : now[0];
    Values arguments = join(part(operands, 0, parts.constants), part(now, 1, parts.carries));
    for (const Value& sequence : rest(operands, parts.first_sequence())) {
      arguments.push_back(
          apply(ir::reshape(sequence.shape().without({0})), {apply(ir::dynamic_slice(0, 1), {sequence, row})}));
    }
    Values next = run(parts.body, arguments);
    for (std::size_t i = parts.carries; i < next.size(); ++i) {
      const Value update = apply(ir::reshape(Shape{1} + next[i].shape()), {next[i]});
      next[i] = apply(ir::dynamic_update(0), {now[1 + i], update, row});
    }
    return join(Values{with(Op::add, now[0], 1)}, next);
  };
  return rest(loop(join(Values{constant(0, Scalar(count).fits(i32) ? i32 : i64)}, state), test, step), 1);
}

}  // namespace plait::stablehlo
