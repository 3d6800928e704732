#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_map>

#include "base/hash.h"
#include "base/lists.h"
#include "ir/control.h"
#include "ir/effects.h"
#include "ir/shape_rules.h"
#include "passes/aliases.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using detail::Mask;
using ir::Attr;
using ir::Op;
using ir::Operation;
using ir::Value;
using ir::Values;
using Maybe = std::optional<Value>;

class Simplifier {
 public:
  Values operator()(ir::Builder& builder, const Operation& operation, Values operands) {
    builder_ = &builder;
    if (operation.op == Op::check && always_holds(operands[0])) return {};
    if (is_opaque(operation.op)) return add_opaque(operation, operands);
    return {add(operation, std::move(operands))};
  }

 private:
  Type type(Value value) const { return builder_->type(value); }
  bool is_empty(Value value) const { return type(value).size() == 0; }

  /// A copy, since additions move the builder's instructions.
  std::optional<ir::Instruction> made_by(Value value, Op op) const {
    const ir::Instruction* producer = builder_->producer(value);
    return producer != nullptr && producer->op() == op ? std::optional(*producer) : std::nullopt;
  }

  std::optional<Scalar> constant_in(Value value) const {
    const auto constant = made_by(value, Op::constant);
    return constant ? std::optional(ir::constant_value(constant->operation)) : std::nullopt;
  }

  Value filled(Scalar value, const Type& result) {
    return add_once(ir::constant(value, result.dtype, result.shape), {})[0];
  }

  bool always_holds(Value condition) const {
    return is_empty(condition) || constant_in(condition).value_or(false).as<bool>();
  }

  /// A check that is repeated cannot fail the second time, so only the host's effects must all stay.
  Values add_once(const Operation& operation, Values operands) {
    if (operation.op == Op::barrier || ir::effects_of(operation).on_host) {
      return builder_->add_all(operation, std::move(operands));
    }
    const std::uint64_t hash = detail::Hasher().add(operation.hash()).add_all(operands).value();
    for (auto [next, end] = seen_.equal_range(hash); next != end; ++next) {
      const ir::Instruction& earlier = builder_->instructions()[next->second];
      if (earlier.operands == operands && earlier.operation == operation) return earlier.results;
    }
    seen_.emplace(hash, builder_->instructions().size());
    return builder_->add_all(operation, std::move(operands));
  }

  /// What comes out of a branch or a loop as it went in is that operand.
  Values add_opaque(const Operation& operation, const Values& operands) {
    const Aliases aliases = aliases_of(operation);
    const Mask unchanged = detail::each(aliases, is_unchanged);
    const std::size_t count = detail::count_marks(unchanged);
    // A `while_loop` that changes nothing may still never end.
    if (count == 0 || (operation.op == Op::while_loop && count == aliases.size())) return add_once(operation, operands);
    const bool is_loop = operation.op == Op::scan || operation.op == Op::while_loop;
    Values results = is_loop ? add_with_constants(operation, operands, unchanged) : add_once(operation, operands);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (unchanged[i]) results[i] = operands[aliases[i].value_or(Alias()).source];
    }
    return results;
  }

  /// Adds a loop whose `unchanged` carries are constants. Their results are left for the caller to fill in.
  Values add_with_constants(const Operation& operation, const Values& operands, const Mask& unchanged) {
    const ir::Loop loop = ir::Loop::of(operation);
    Mask is_constant = detail::join(Mask(loop.constants, true), detail::part(unchanged, 0, loop.carries));
    is_constant.resize(operands.size());
    const auto in_order = [&](const Values& list) {
      return detail::join(detail::marked(list, is_constant), detail::marked(list, detail::inverted(is_constant)));
    };
    const auto constants = static_cast<std::int64_t>(detail::count_marks(is_constant));
    Operation shorter = operation.with(Attr::constants, constants);
    if (operation.op == Op::scan)
      shorter = shorter.with(Attr::carries, static_cast<std::int64_t>(loop.first_sequence()) - constants);
    for (ir::ProgramPtr& region : shorter.regions) {
      ir::Builder builder;
      const Values parameters = builder.parameters(region->parameter_types());
      const Values results = builder.splice(*region, parameters);
      const bool is_body = &region == &shorter.regions.back();
      region = builder.finish(in_order(parameters),
                              is_body ? detail::marked(results, detail::inverted(unchanged)) : results);
    }
    return detail::at_marks(add_once(shorter, in_order(operands)), detail::inverted(unchanged));
  }

  Value add(const Operation& operation, Values operands) {
    std::vector<Type> types;
    std::vector<const Type*> pointers;
    types.reserve(operands.size());
    for (const Value operand : operands) pointers.push_back(&types.emplace_back(type(operand)));
    const Type result = ir::result_type(operation, pointers);
    if (result.size() == 0) return filled(0, result);
    const bool on_nothing = std::ranges::any_of(operands, [&](Value operand) { return is_empty(operand); });
    if (on_nothing) return on_empty(operation, std::move(operands), result);
    if (const Maybe simpler = simpler_form(operation, operands, result)) return *simpler;
    return add_once(operation, std::move(operands))[0];
  }

  Value on_empty(const Operation& operation, Values operands, const Type& result) {
    switch (operation.op) {
      case Op::reduce:
      case Op::reduce_window: return filled(ir::identity_of(operation.combine(), result.dtype), result);
      case Op::pad: return add(ir::broadcast(result.shape), {operands[1]});
      case Op::scatter:
      case Op::dynamic_update: return operands[0];
      case Op::concatenate:
        std::erase_if(operands, [&](Value operand) { return is_empty(operand); });
        return add(operation, std::move(operands));
      default: return filled(0, result);
    }
  }

  Maybe simpler_form(const Operation& operation, const Values& operands, const Type& result) {
    if (operands.empty()) return std::nullopt;
    const Value x = operands.front();
    if (family(operation.op) == ir::Family::view) return simpler_view(operation, x, result);
    switch (operation.op) {
      case Op::stop_gradient: return x;
      case Op::convert:
        if (const auto value = constant_in(x)) return filled(*value, result);
        if (const auto wide = made_by(x, Op::convert); wide && type(wide->operands[0]) == result &&
                                                       is_floating(result.dtype) &&
                                                       type(x).dtype == accumulator_of(result.dtype)) {
          return wide->operands[0];  // A 16-bit float that was widened comes back as it was.
        }
        [[fallthrough]];
      case Op::bitcast:
      case Op::pad:
      case Op::concatenate:
      case Op::dynamic_slice: return type(x) == result ? Maybe(x) : std::nullopt;
      case Op::reduce:
        return type(x).size() == result.size() ? Maybe(add(ir::reshape(result.shape), {x})) : std::nullopt;
      case Op::select:
        if (const auto known = constant_in(x))
          return add(ir::broadcast(result.shape), {operands[known->as<bool>() ? 1 : 2]});
        return operands[1] == operands[2] ? Maybe(add(ir::broadcast(result.shape), {operands[1]})) : std::nullopt;
      case Op::mul:
      case Op::div: return simpler_scaling(operation.op, x, operands[1], result);
      case Op::dot: return simpler_dot(ir::DotAxes::of(operation), x, operands[1]);
      default: return std::nullopt;
    }
  }

  Maybe simpler_scaling(Op op, Value x, Value y, const Type& result) {
    if (op == Op::mul && constant_in(x)) std::swap(x, y);
    const auto factor = constant_in(y);
    if (!factor) return std::nullopt;
    if (factor->as<double>() == 1) return add(ir::broadcast(result.shape), {x});
    // Only a power of two has an exact reciprocal.
    int exponent = 0;
    if (op == Op::div && is_floating(result.dtype) && std::frexp(factor->as<double>(), &exponent) == 0.5 &&
        std::abs(exponent) < 14) {
      return add(Op::mul, {x, filled(1 / factor->as<double>(), type(y))});
    }
    return std::nullopt;
  }

  Maybe simpler_view(const Operation& view, Value x, const Type& result) {
    if (const auto value = constant_in(x)) return filled(*value, result);
    if (view.op == Op::reshape) {
      if (type(x) == result) return x;
      const auto inner = made_by(x, Op::reshape);
      return inner ? Maybe(add(view, inner->operands)) : std::nullopt;
    }
    if (view.op == Op::reverse) return type(x).shape.at(view.dims(Attr::axes)).product() == 1 ? Maybe(x) : std::nullopt;
    if (view.op == Op::transpose) return simpler_transpose(view.dims(Attr::axes), x, result);
    return type(x).size() == result.size() ? Maybe(add(ir::reshape(result.shape), {x})) : std::nullopt;
  }

  Maybe simpler_transpose(const Dims& axes, Value x, const Type& result) {
    Dims moved;
    for (int i = 0; i < axes.size(); ++i) {
      if (result.shape[i] != 1) moved.push_back(axes[i]);
    }
    if (std::ranges::is_sorted(moved)) return add(ir::reshape(result.shape), {x});
    if (const auto inner = made_by(x, Op::transpose)) {
      return add(ir::transpose(inner->operation.dims(Attr::axes).at(axes)), inner->operands);
    }
    if (const auto product = made_by(x, Op::dot)) {
      const auto dot = ir::DotAxes::of(product->operation);
      const int batch = dot.lhs_batch.size();
      const int split = batch + dot.lhs_free(type(product->operands[0]).rank()).size();
      if (axes == Dims::range(0, batch) + Dims::range(split, axes.size()) + Dims::range(batch, split)) {
        return add(ir::dot({dot.rhs_contract, dot.lhs_contract, dot.rhs_batch, dot.lhs_batch}),
                   {product->operands[1], product->operands[0]});
      }
    }
    return std::nullopt;
  }

  /// A product reads a transposed operand where it lies, if its free axes keep their order.
  Maybe simpler_dot(ir::DotAxes axes, Value lhs, Value rhs) {
    const auto absorb = [&](Value& operand, Dims& contract, Dims& batch, const Dims& free) {
      const auto transpose = made_by(operand, Op::transpose);
      if (!transpose) return false;
      const Dims& source = transpose->operation.dims(Attr::axes);
      if (!std::ranges::is_sorted(source.at(free))) return false;
      contract = source.at(contract);
      batch = source.at(batch);
      operand = transpose->operands[0];
      return true;
    };
    if (absorb(lhs, axes.lhs_contract, axes.lhs_batch, axes.lhs_free(type(lhs).rank())) ||
        absorb(rhs, axes.rhs_contract, axes.rhs_batch, axes.rhs_free(type(rhs).rank()))) {
      return add(ir::dot(axes), {lhs, rhs});
    }
    return std::nullopt;
  }

  ir::Builder* builder_ = nullptr;
  /// The positions of the instructions, by their hashes.
  std::unordered_multimap<std::uint64_t, std::size_t> seen_;
};

}  // namespace

ir::ProgramPtr simplify(const ir::Program& program) {
  Simplifier simplifier;
  return rewrite(program, [&](ir::Builder& builder, const Operation& operation, Values operands) {
    return simplifier(builder, operation, std::move(operands));
  });
}

}  // namespace plait::passes
