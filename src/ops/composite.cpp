#include "ops/composite.h"

#include <algorithm>
#include <string>

#include "base/immortal.h"
#include "base/lru_cache.h"
#include "ir/composites.h"
#include "ir/control.h"
#include "plait/ops/composites.h"
#include "tensor/staging.h"

namespace plait::detail {

namespace {

struct Key {
  std::string description;

  std::size_t hash() const { return std::hash<std::string>()(description); }
  friend bool operator==(const Key&, const Key&) = default;
};

/// The runtime keeps the executables, so losing a program here costs only a trace.
struct Programs : LruCache<Key, ir::ProgramPtr> {
  Programs() : LruCache(256) {}
};

/// `body` on `operands`, traced once. `name` and `settings` tell it from others.
ir::ProgramPtr traced(std::string_view name, std::span<const Tensor> operands, std::initializer_list<Dims> settings,
                      CompositeBody body) {
  std::string key(name);
  for (const Tensor& x : operands) key += to_string(x.type());
  for (const Dims& setting : settings) key += to_string(setting);
  return immortal<Programs>().find_or_make({std::move(key)}, [&] {
    return stage_program(std::string(name), types_of(operands), [&](const Tensors& x) { return Tensors{body(x)}; });
  });
}

}  // namespace

Tensor with_derivatives_of(FunctionRef<Tensor(const Tensor&)> twin, FunctionRef<Tensor(const Tensor&)> value,
                           const Tensor& x) {
  if (Trace::current() == nullptr) return value(x);
  const Tensors operands = {twin(x), value(emit(ir::Op::stop_gradient, {x}))};
  const auto last_of = [&](std::size_t count) {
    return traced("last", Tensors(count, operands[0]), {}, [](std::span<const Tensor> given) { return given.back(); });
  };
  // The rule takes the two operands, the result and the twin's tangent.
  const ir::CallRules rules{.forward = last_of(4), .inputs = 1};
  return emit(rules.attached_to(ir::call("plait.with_derivatives_of", last_of(2))), operands);
}

Tensor composite(std::string_view name, std::span<const Tensor> operands, std::initializer_list<Dims> settings,
                 CompositeBody body) {
  const auto is_large = [](const Tensor& x) { return x.size() >= min_compiled_size; };
  if (Trace::current() != nullptr || std::none_of(operands.begin(), operands.end(), is_large)) return body(operands);
  return emit(ir::call(text("plait.", name), traced(name, operands, settings, body)), operands);
}

Tensor composite(std::string_view name, const Tensor& operand, std::initializer_list<Dims> settings,
                 FunctionRef<Tensor(const Tensor&)> body, Rule forward, Rule backward) {
  if (Trace::current() == nullptr) return composite(name, operand, settings, body);
  // A rule takes the operand, the result and a derivative.
  const auto traced_rule = [&](std::string_view mode, Rule rule) {
    return traced(text(mode, " ", name), Tensors(3, operand), settings,
                  [&](std::span<const Tensor> x) { return rule(x[0], x[2]); });
  };
  const ir::CallRules rules{
      .forward = traced_rule("jvp", forward), .backward = traced_rule("vjp", backward), .inputs = 1};
  const ir::ProgramPtr program =
      traced(name, {&operand, 1}, settings, [&](std::span<const Tensor> x) { return body(x[0]); });
  const ir::Operation call = rules.attached_to(ir::call(text("plait.", name), program));
  const bool is_softmax = name == "softmax" && *settings.begin() == Dims{operand.rank() - 1};
  return emit(is_softmax ? as_composite(call, ir::Composite::softmax) : call, {operand});
}

Tensor call_as_attention(const Tensors& operands, bool causal, FunctionRef<Tensors(const Tensors&)> body) {
  const ir::Operation call = ir::call("attention", stage_program("attention", types_of(operands), body));
  return emit(as_composite(call, ir::Composite::attention).with(ir::Attr::causal, std::int64_t{causal ? 1 : 0}),
              operands);
}

}  // namespace plait::detail
