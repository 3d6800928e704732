#include "backends/cpu/graph/pack_weights.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "backends/cpu/kernels/conv_shape.h"
#include "backends/cpu/mark.h"
#include "passes/passes.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Instruction;
using ir::Op;
using ir::Value;

/// A call whose body only declares the types.
ir::Operation marked_call(std::string name, const ir::Builder& builder, const ir::Values& operands,
                          const Shape& result) {
  ir::Builder body;
  for (const Value operand : operands) body.parameter(builder.type(operand));
  ir::Operation call = ir::call(std::move(name), body.finish({body.add(ir::constant(0, f32, result))}));
  call.native = own_mark();
  return call;
}

constexpr std::string_view filter_transform = "winograd_filter";

bool is_filter_transform(const ir::Operation& operation) {
  return is_layer(operation) && operation.name() == filter_transform;
}

/// Whether an operand is a layer's filter or bias, here or inside a loop.
bool is_packed(const Instruction& user, std::size_t operand) {
  if (user.op() != Op::scan && user.op() != Op::while_loop)
    return is_layer(user.operation) && (operand == 1 || operand == 2);
  const ir::Program& body = *user.operation.regions.back();
  return std::ranges::any_of(body.instructions(), [&](const Instruction& step) {
    return is_layer(step.operation) &&
           std::ranges::count(std::span(step.operands).subspan(1), body.parameters()[operand]) > 0;
  });
}

/// A product and the instructions that it absorbs.
struct Match {
  const Instruction* product;
  Layer layer;
  /// Each has one number for each output, or one for all.
  std::optional<Value> bias, scale, shift;
  Value residual = 0;
};

class LayerFormer {
 public:
  LayerFormer(const ir::Program& program, const std::vector<bool>& stable)
      : program_(program), stable_(runtime::stable_values(program, stable)), users_(passes::users_of(program)) {}

  /// The replaced instructions stay behind as dead code.
  ir::ProgramPtr run() {
    for (const Instruction& instruction : program_.instructions()) {
      if (const auto layer = layer_of(instruction)) absorb({&instruction, *layer});
    }
    renamed_ = passes::copy_parameters(program_, builder_);
    for (const Instruction& instruction : program_.instructions()) {
      if (const auto match = matches_.find(&instruction); match != matches_.end()) {
        renamed_[instruction.result()] = add_layer(match->second, shape(instruction.result()));
      } else {
        passes::copy(instruction, builder_, renamed_);
      }
    }
    return builder_.finish(ir::look_up(renamed_, program_.results()));
  }

 private:
  const Shape& shape(Value value) const { return program_.type(value).shape; }

  std::optional<Layer> layer_of(const Instruction& product) const {
    if ((product.op() != Op::conv && product.op() != Op::dot) || program_.type(product.result()).dtype != f32 ||
        !stable_[product.operands[1]]) {
      return std::nullopt;
    }
    const Shape& input = shape(product.operands[0]);
    const Shape& weights = shape(product.operands[1]);
    Layer layer{input, shape(product.result())};
    if (product.op() == Op::dot) {
      const auto axes = ir::DotAxes::of(product.operation);
      if (!axes.lhs_batch.empty() || axes.lhs_contract != Dims{input.size() - 1} || weights.size() != 2)
        return std::nullopt;
      layer.input = {layer.pixels(), input.back()};
      layer.output = {layer.pixels(), layer.outputs()};
      // A few rows read large weights no faster for having a second copy of them.
      if (layer.pixels() < 4 && weights.product() > 1 << 16) return std::nullopt;
      if (input.back() > 1 << 16) return std::nullopt;  // `dot` sums so many terms in stages.
    } else {
      layer.conv = ir::Convolution::of(product.operation);
      layer.window = weights.slice(0, weights.size() - 2);
      // Narrow groups join up to fill a vector, while that wastes at most three quarters of the products.
      const std::int64_t lanes = tile_width().lanes;
      const std::int64_t joined =
          layer.conv.groups == 1 ? 1 : lanes / std::gcd(lanes, layer.outputs() / layer.conv.groups);
      if (joined > 4 || layer.conv.groups % joined != 0) return std::nullopt;
      layer.conv.groups /= joined;
      layer.joined_groups = joined;
      layer.winograd = winograd_is_faster(layer, true);
    }
    layer.panel = choose_panel(layer);
    return layer;
  }

  std::optional<std::uint32_t> constant_in(Value value) const {
    const Instruction* producer = program_.producer(value);
    if (producer == nullptr || producer->op() != Op::constant) return std::nullopt;
    return producer->operation.integer(Attr::bits);
  }
  bool is_zero(Value value) const { return constant_in(value) == 0; }

  /// The last instruction of a ReLU, if that is all that uses `x`.
  const Instruction* relu_of(Value x) const {
    const std::vector<const Instruction*>& users = users_[x];
    if (users.empty() || users.size() > 2 || users.back() == nullptr || !ir::is_elementwise(users.back()->op()) ||
        shape(users.back()->result()) != shape(x))
      return nullptr;
    const Instruction& first = *users.front();
    const Instruction& last = *users.back();
    if (!ir::is_elementwise(first.op()) || first.operands.size() != 2 || !is_zero(first.operands[1])) return nullptr;
    if (users.size() == 1) return first.op() == Op::max ? &first : nullptr;
    const bool selects = first.op() == Op::less_equal && last.op() == Op::select &&
                         last.operands[0] == first.result() && is_zero(last.operands[1]) &&
                         users_[first.result()].size() == 1;
    return selects ? &last : nullptr;
  }

  /// The last instruction of `x >= c ? c : x` for a constant c, if that is all that uses `x`.
  const Instruction* ceiling_of(Value x) const {
    const std::vector<const Instruction*>& users = users_[x];
    if (users.size() != 2 || users[1] == nullptr || users[0]->op() != Op::less_equal || users[1]->op() != Op::select)
      return nullptr;
    const Value limit = users[0]->operands[0];
    const bool is_ceiling =
        users[1]->operands == ir::Values{users[0]->result(), limit, x} && users_[users[0]->result()].size() == 1;
    return is_ceiling && std::bit_cast<float>(constant_in(limit).value_or(0)) > 0 &&
                   shape(users[1]->result()) == shape(x)
               ? users[1]
               : nullptr;
  }

  void absorb(Match match) {
    const Instruction* last = match.product;
    const std::int64_t outputs = match.layer.outputs();
    for (;;) {
      const Value x = last->result();
      if (const Instruction* relu = relu_of(x)) {
        match.layer.has_relu = true;
        last = relu;
        if (const Instruction* cap = ceiling_of(relu->result())) {
          match.layer.ceiling = std::bit_cast<float>(constant_in(cap->operands[1]).value_or(0));
          last = cap;
        }
        break;
      }
      const Instruction* user = users_[x].size() == 1 ? users_[x].front() : nullptr;
      if (user == nullptr || (user->op() != Op::add && user->op() != Op::mul && user->op() != Op::reshape) ||
          absorbed_.contains(user)) {
        break;
      }
      const Shape& result = shape(user->result());
      if (result.product() != shape(x).product() || result.empty() || result.back() != outputs) break;
      if (user->op() != Op::reshape) {
        const Value other = user->operands[user->operands[0] == x ? 1 : 0];
        const bool for_each_output =
            shape(other).product() == 1 || (shape(other).product() == outputs && shape(other).back() == outputs);
        std::optional<Value>& vector = user->op() == Op::mul       ? match.scale
                                       : match.bias || match.scale ? match.shift
                                                                   : match.bias;
        if (for_each_output && !vector && !match.shift && !match.layer.has_residual) {
          vector = other;
        } else if (user->op() == Op::add && shape(other) == result && !match.layer.has_residual) {
          match.layer.has_residual = true;
          match.residual = other;
        } else {
          break;
        }
      }
      absorbed_.insert(last = user);
    }
    matches_.emplace(last, match);
  }

  /// The product's weights as [window..., inputs, outputs].
  Value filter_of(const Instruction& product) {
    const Value weights = renamed_[product.operands[1]];
    const bool is_transposed = product.op() == Op::dot && product.operation.dims(Attr::rhs_contract)[0] == 1;
    return is_transposed ? builder_.add(ir::transpose({1, 0}), {weights}) : weights;
  }

  /// As [rows, panels, panel], with zeros after the last output.
  Value in_panels(const Layer& layer, Value weights) {
    const std::int64_t rows = builder_.type(weights).size() / layer.outputs();
    const Value matrix = builder_.add(ir::reshape({rows, layer.outputs()}), {weights});
    const Value padded = builder_.add(ir::pad({0, 0}, {0, layer.panels() * layer.panel - layer.outputs()}, {0, 0}),
                                      {matrix, builder_.add(ir::constant(0, f32))});
    return builder_.add(ir::reshape({rows, layer.panels(), layer.panel}), {padded});
  }

  /// The filter of a grouped convolution, with zeros between the groups that the layer has joined.
  Value with_groups_joined(const Layer& layer, Value filter) {
    const std::int64_t inputs = builder_.type(filter).shape[layer.window.size()];
    const std::int64_t joined = layer.inputs_in_group() / inputs;
    if (joined == 1) return filter;
    const Shape split = {layer.window.product(), 1,      inputs,
                         layer.conv.groups,      joined, layer.outputs() / layer.conv.groups / joined};
    const auto group_along = [&](int axis) {
      return builder_.add(ir::iota(i32, Shape::filled(6, 1).with(axis, joined), axis));
    };
    filter = builder_.add(Op::select, {builder_.add(Op::equal, {group_along(1), group_along(4)}),
                                       builder_.add(ir::reshape(split), {filter}), builder_.add(ir::constant(0, f32))});
    return builder_.add(ir::reshape(layer.window + Shape{layer.inputs_in_group(), layer.outputs()}), {filter});
  }

  Value packed(const Layer& layer, Value filter) {
    filter = with_groups_joined(layer, filter);
    if (!layer.winograd) return builder_.add(ir::transpose({1, 0, 2}), {in_panels(layer, filter)});
    const Shape points = {layer.panels(), 36, layer.inputs_in_group(), layer.panel};
    return builder_.add(marked_call(std::string(filter_transform), builder_, {filter}, points), {filter});
  }

  Value add_layer(const Match& match, const Shape& result) {
    const Layer& layer = match.layer;
    builder_.stand_for(match.product->operation.label);
    const auto padded = [&](std::optional<Value> given, double otherwise) {
      const Value vector = given ? builder_.add(ir::reshape({shape(*given).product()}), {renamed_[*given]})
                                 : builder_.add(ir::constant(otherwise, f32));
      return in_panels(layer, builder_.add(ir::broadcast({layer.outputs()}), {vector}));
    };
    ir::Values vectors = {padded(match.bias, -0.0)};
    if (match.scale || match.shift) vectors.insert(vectors.end(), {padded(match.scale, 1), padded(match.shift, -0.0)});
    ir::Values operands = {builder_.add(ir::reshape(layer.input), {renamed_[match.product->operands[0]]}),
                           packed(layer, filter_of(*match.product)), builder_.add(ir::concatenate(0), vectors)};
    if (layer.has_residual) operands.push_back(renamed_[match.residual]);

    ir::Operation call = marked_call(layer.winograd ? "winograd" : "direct", builder_, operands, layer.output);
    call.attributes.insert(call.attributes.end(),
                           {{Attr::window, layer.window},
                            {Attr::strides, layer.conv.strides},
                            {Attr::low, layer.conv.low},
                            {Attr::dilations, layer.conv.dilations},
                            {Attr::groups, layer.conv.groups},
                            {Attr::interior, layer.joined_groups},
                            {Attr::count, layer.panel},
                            {Attr::bits, std::int64_t{std::bit_cast<std::uint32_t>(layer.ceiling)}},
                            {Attr::combine, layer.has_relu ? Op::max : Op::add}});
    return builder_.add(ir::reshape(result), {builder_.add(std::move(call), std::move(operands))});
  }

  const ir::Program& program_;
  const std::vector<bool> stable_;
  const passes::Users users_;
  std::set<const Instruction*> absorbed_;
  /// By their last instruction.
  std::map<const Instruction*, Match> matches_;
  ir::Builder builder_;
  ir::Values renamed_;
};

}  // namespace

ir::ProgramPtr form_layers(const ir::Program& program, const std::vector<bool>& stable) {
  return LayerFormer(program, stable).run();
}

runtime::SplitProgram split_off_packing(const ir::ProgramPtr& program, const std::vector<bool>& stable) {
  return runtime::split_off_preparation(
      program, stable, [](const Instruction& user, std::size_t operand) { return is_packed(user, operand); },
      is_filter_transform);
}

bool is_layer(const ir::Operation& operation) { return operation.op == Op::call && operation.native == own_mark(); }

Routine layer_routine(const ir::Operation& operation, const std::vector<Type>& operands, const Type& result) {
  if (is_filter_transform(operation)) {
    const Shape& filter = operands[0].shape;
    return winograd_filter_routine({.input = {filter[2]}, .output = {filter[3]}, .panel = result.shape.back()});
  }
  const Layer layer{.input = operands[0].shape,
                    .output = result.shape,
                    .window = operation.dims(Attr::window),
                    .conv = {.strides = operation.dims(Attr::strides),
                             .low = operation.dims(Attr::low),
                             .dilations = operation.dims(Attr::dilations),
                             .groups = operation.integer(Attr::groups)},
                    .panel = operation.integer(Attr::count),
                    .winograd = operation.name() == "winograd",
                    .has_scale = operands[2].shape[0] > 1,
                    .has_residual = operands.size() == 4,
                    .has_relu = operation.combine() == Op::max,
                    .ceiling = std::bit_cast<float>(static_cast<std::uint32_t>(operation.integer(Attr::bits))),
                    .joined_groups = operation.integer(Attr::interior)};
  return layer.winograd ? winograd_routine(layer) : direct_routine(layer);
}

}  // namespace plait::cpu
