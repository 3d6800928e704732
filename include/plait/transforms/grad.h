#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/transforms/flat_function.h"

// Derivatives. Each transform differentiates with respect to the floating tensors of one tree; integer and boolean
// tensors in it get zeros. Outside `jit` the function runs as it is called, so it may branch on its tensors' values.
namespace plait {

namespace detail {

class Record;

/// The outputs of a function, and derivatives of them.
struct Derived {
  Tensors outputs;
  Tensors derivatives;
};

/// The outputs of a function, and how it computed them.
struct Recorded {
  Tensors outputs;
  std::shared_ptr<const Record> record;
};

enum class Sweep : bool { forward, backward };

/// The gradient of the first output.
Derived flat_gradient(FlatFunction function, const Tensors& inputs);
std::pair<Tensors, NamedTensors> flat_gradient(FlatFunction function, NamedLeaves<Variable> variables);
Derived flat_jvp(FlatFunction function, const Tensors& inputs, const Tensors& tangents);
Recorded flat_vjp(FlatFunction function, const Tensors& inputs);
Tensors flat_pullback(const Record& record, const Tensors& cotangents);
/// One block for each input within each output.
Tensors flat_jacobian(FlatFunction function, const Tensors& inputs, Sweep sweep);
Tensors flat_remat(FlatFunction function);

template <Sweep Direction, class F>
auto jacobian(F function) {
  return [function = std::move(function)]<class Given, class... Rest>(const Given& given, const Rest&... rest) {
    using X = AsTree<Given>;
    using Result = ResultOf<F, X, const Rest&...>;
    static_assert(std::same_as<X, Tensor> || std::same_as<Result, Tensor>,
                  "a Jacobian needs the function's first argument or its result to be one Tensor");
    const X& x = as_tree(given);
    ResultTree<Result> result;
    const auto flat = [&](const Tensors& inputs) { return result.call(function, with_tensors(x, inputs), rest...); };
    const Tensors blocks = flat_jacobian(flat, tensors_of(x), Direction);
    if constexpr (std::same_as<X, Tensor>) {
      return result.with(blocks);
    } else {
      return with_tensors(x, blocks);
    }
  };
}

}  // namespace detail

/// A function that gives the pair of `function(x, rest...)` and its gradient, a tree like `x`.
///
/// `function` returns a floating scalar, or a tree such as `std::pair(loss, logits)` whose first tensor is one.
template <class F>
auto value_and_grad(F function) {
  return [function = std::move(function)]<class Given, class... Rest>(const Given& given, Rest&&... rest) {
    const auto& x = detail::as_tree(given);
    detail::ResultTree<detail::ResultOf<F, detail::AsTree<Given>, Rest&...>> result;
    const auto flat = [&](const detail::Tensors& in) { return result.call(function, with_tensors(x, in), rest...); };
    const detail::Derived derived = detail::flat_gradient(flat, tensors_of(x));
    return std::pair(result.with(derived.outputs), with_tensors(x, derived.derivatives));
  };
}

/// The pair of `loss()` and its gradients with respect to the trainable variables of `model`, by path. A variable
/// that the model holds twice is listed once, under its first path. Throws if the loss depends on none of them.
///
/// `loss` returns a floating scalar, or a tree such as `std::pair(loss, logits)` whose first tensor is one.
template <class Model, class F>
[[nodiscard]] std::pair<detail::ResultOf<F>, NamedTensors> value_and_grad(const Model& model, const F& loss) {
  detail::ResultTree<detail::ResultOf<F>> result;
  auto [outputs, gradients] = detail::flat_gradient([&](const detail::Tensors&) { return result.call(loss); },
                                                    detail::named_leaves<Variable>(model));
  return {result.with(outputs), std::move(gradients)};
}

/// A function that gives the gradient of the scalar `function(x, rest...)`, as a tree like `x`.
template <class F>
auto grad(F function) {
  return [both = value_and_grad(std::move(function))](const auto& x, auto&&... rest) {
    auto result = both(x, rest...);
    static_assert(std::same_as<decltype(result.first), Tensor>,
                  "grad needs a function that returns one Tensor; value_and_grad takes one that returns more");
    return std::move(result.second);
  };
}

/// The gradients that `value_and_grad(model, loss)` gives.
template <class Model, class F>
[[nodiscard]] NamedTensors grad(const Model& model, const F& loss) {
  return value_and_grad(model, loss).second;
}

/// The pair of `function(x)` and its derivative in the direction `tangent`, a tree like `x`.
template <class F, class Given>
auto jvp(const F& function, const Given& given, const Given& tangent) {
  const auto& x = detail::as_tree(given);
  detail::ResultTree<detail::ResultOf<F, detail::AsTree<Given>>> result;
  const auto flat = [&](const detail::Tensors& inputs) { return result.call(function, with_tensors(x, inputs)); };
  const detail::Derived derived = detail::flat_jvp(flat, tensors_of(x), tensors_of(detail::as_tree(tangent)));
  return std::pair(result.with(derived.outputs), result.with(derived.derivatives));
}

/// The pair of `function(x)` and a pullback, which takes a cotangent like the result to one like `x`. The pullback
/// may be called any number of times, from any thread.
template <class F, class Given>
auto vjp(const F& function, const Given& given) {
  using X = detail::AsTree<Given>;
  using Result = detail::ResultOf<F, X>;
  const X& x = detail::as_tree(given);
  detail::ResultTree<Result> result;
  const auto flat = [&](const detail::Tensors& inputs) { return result.call(function, with_tensors(x, inputs)); };
  const detail::Recorded recorded = detail::flat_vjp(flat, tensors_of(x));
  const auto like = std::make_shared<const X>(with_tensors(x, tensors_of(x)));
  return std::pair(result.with(recorded.outputs), [like, record = recorded.record](const Result& cotangent) {
    return with_tensors(*like, detail::flat_pullback(*record, tensors_of(cotangent)));
  });
}

/// A function that gives the Jacobian of `function(x, rest...)`, with the result's axes before those of `x`. One of
/// the two may be a tree, and the Jacobian is then a tree like it. Forward mode suits functions of few inputs.
template <class F>
auto jacfwd(F function) {
  return detail::jacobian<detail::Sweep::forward>(std::move(function));
}

/// The same in reverse mode, which suits functions with few outputs.
template <class F>
auto jacrev(F function) {
  return detail::jacobian<detail::Sweep::backward>(std::move(function));
}

/// A function that gives the second derivatives of `function(x, rest...)` with respect to the tensor `x`.
template <class F>
auto hessian(F function) {
  return jacrev(jacrev(std::move(function)));
}

/// The same function, whose intermediate values reverse mode computes again rather than keeps.
template <class F>
auto remat(F function) {
  return [function = std::move(function)]<class... Given>(const Given&... given) {
    detail::ResultTree<detail::ResultOf<F, const Given&...>> result;
    return result.with(detail::flat_remat([&](const detail::Tensors&) { return result.call(function, given...); }));
  };
}

}  // namespace plait
