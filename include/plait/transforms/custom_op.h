#pragma once

#include <functional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "plait/runtime/native_kernel.h"
#include "plait/transforms/flat_function.h"

namespace plait {

namespace detail {

/// A custom op with its static attributes fixed, as functions of lists. Those that it lacks are empty.
struct FlatCustomOp {
  std::string name;
  std::function<Tensors(const Tensors& inputs)> body;
  std::function<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& tangents)> jvp;
  std::function<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& cotangents)> vjp;
  NativeKernel kernel;
  /// The `values_text` of the attributes that the kernel holds.
  std::string kernel_attributes;
  bool kernel_only = false;
};

Tensors apply_custom_op(const FlatCustomOp& op, const Tensors& inputs);
void check_custom_op(const FlatCustomOp& op, const Tensors& inputs);

/// The tensors of a tree, with those that have no value.
struct TensorSlots : TreeVisitor {
  Tensors tensors;

  void leaf(const Tensor& tensor) { tensors.push_back(tensor); }
  void leaf(const auto& /*other*/) {}
};

/// `kernel` with as many of the last arguments as it takes.
template <class Kernel, class... Arguments>
NativeKernel bind_attributes(const Kernel& kernel, const Arguments&... arguments) {
  if constexpr (std::invocable<const Kernel&, KernelInputs, KernelOutputs, const Arguments&...>) {
    const auto skeleton = [](const Tensor&) { return Tensor(); };
    return [kernel, attributes = map_tensors(std::tuple(arguments...), skeleton)](KernelInputs in, KernelOutputs out) {
      std::apply([&](const Arguments&... each) { kernel(in, out, each...); }, attributes);
    };
  } else {
    static_assert(sizeof...(Arguments) > 0, "a kernel takes KernelInputs, KernelOutputs and the op's last parameters");
    return [&](const auto&, const auto&... rest) { return bind_attributes(kernel, rest...); }(arguments...);
  }
}

/// The parts of a custom op. Calling it adds the op to the trace in progress.
template <class Result, class... Parameters>
struct CustomOpParts {
  std::string name;
  std::function<Result(const Parameters&...)> body;
  std::function<Result(const Parameters&..., Result, Tensors)> jvp;
  std::function<Tensors(const Parameters&..., Result, Result)> vjp;
  std::function<NativeKernel(const Parameters&...)> kernel;
  bool kernel_only = false;
  bool recheck_captures = true;

  Result operator()(const Parameters&... arguments) const {
    const auto all = std::tie(arguments...);
    ResultTree<Result> result;
    return result.with(apply_custom_op(flatten(all, result), tensors_of(all)));
  }

  /// The result borrows this and both arguments.
  FlatCustomOp flatten(const std::tuple<const Parameters&...>& arguments, ResultTree<Result>& result) const {
    const auto with = [&arguments](const Tensors& inputs, const auto& use) {
      return std::apply([&](const Parameters&... each) { return call_with_tensors(use, inputs, each...); }, arguments);
    };
    FlatCustomOp flat{.name = name, .kernel_only = kernel_only};
    flat.body = [=, this, &result](const Tensors& x) {
      return with(x, [&](const Parameters&... each) { return result.call(body, each...); });
    };
    if (jvp) {
      flat.jvp = [=, this, &result](const Tensors& x, const Tensors& y, const Tensors& dx) {
        return with(x, [&](const Parameters&... each) { return tensors_of(jvp(each..., result.with(y), dx)); });
      };
    }
    if (vjp) {
      flat.vjp = [=, this, &result](const Tensors& x, const Tensors& y, const Tensors& dy) {
        return with(x, [&](const Parameters&... each) { return vjp(each..., result.with(y), result.with(dy)); });
      };
    }
    if (kernel) {
      flat.kernel = std::apply(kernel, arguments);
      flat.kernel_attributes = values_text(plain_leaves(arguments));
    }
    return flat;
  }
};

}  // namespace detail

/// An op of the user's own; `custom_op` makes one. It is called, traced and cached as a compiled function is: the
/// tensors in its arguments are its inputs, and its other arguments are static attributes.
template <class Result, class... Parameters>
class CustomOp {
 public:
  /// What the op is made of, for `custom_op`.
  using Parts = detail::CustomOpParts<Result, Parameters...>;

  CustomOp(const Parts& parts, detail::Origin origin)
      : function_(parts, {.name = parts.name, .recheck_captures = parts.recheck_captures}, origin), origin_(origin) {}

  template <class... Given>
  Result operator()(const Given&... given) const {
    return function_(given...);
  }

  /// A copy with a forward derivative, which serves reverse mode too. `rule(arguments..., result, tangents)` gets a
  /// `std::vector<Tensor>` with a tangent for each input, and returns the result's tangent, which is linear in them.
  template <class Rule>
  [[nodiscard]] CustomOp with_jvp(Rule rule) const {
    Parts parts = function_.body();
    parts.jvp = std::move(rule);
    return {parts, origin_};
  }

  /// A copy with a backward derivative. `rule(arguments..., result, cotangent)` returns a tree with a tensor for each
  /// input: its cotangent, or `Tensor()` if it has none.
  template <class Rule>
  [[nodiscard]] CustomOp with_vjp(Rule rule) const {
    Parts parts = function_.body();
    parts.vjp = [rule = std::move(rule)](const auto&... arguments) {
      const auto cotangents = rule(arguments...);
      detail::TensorSlots slots;
      detail::walk(cotangents, slots);
      return slots.tensors;
    };
    return {parts, origin_};
  }

  /// A copy that runs `kernel(inputs, outputs)` in place of the body on the CPU: see `NativeKernel`. The kernel may
  /// also take any number of the op's last parameters, to see its static attributes.
  template <class Kernel>
  [[nodiscard]] CustomOp with_kernel(Kernel kernel) const {
    Parts parts = function_.body();
    parts.kernel = [kernel = std::move(kernel)](const Parameters&... arguments) {
      return detail::bind_attributes(kernel, arguments...);
    };
    return {parts, origin_};
  }

  /// A copy that is never traced again to look for changed captures: see `JitOptions::recheck_captures`.
  [[nodiscard]] CustomOp without_rechecks() const {
    Parts parts = function_.body();
    parts.recheck_captures = false;
    return {parts, origin_};
  }

  /// Throws, saying where, if the kernel or a derivative disagrees with the body at these arguments.
  void check(const Parameters&... arguments) const {
    const auto all = std::tie(arguments...);
    detail::ResultTree<Result> result;
    detail::check_custom_op(function_.body().flatten(all, result), tensors_of(all));
  }

  /// The op as a compiled function.
  const Function<Parts>& compiled() const { return function_; }

 private:
  Function<Parts> function_;
  detail::Origin origin_;
};

/// Makes an op from a name such as "acme.cube" and a body written in other ops, which takes and returns trees. The
/// body travels inside every program that uses the op, and is also its derivative unless the op is given one.
template <class F>
auto custom_op(std::string name, F body, detail::Origin origin = detail::Origin()) {
  constexpr bool declared = std::is_pointer_v<F> || requires { &F::operator(); };
  static_assert(declared, "the body of a custom op must declare the types of its parameters");
  if constexpr (declared) {
    return [&]<class... P>(std::type_identity<std::tuple<P...>>) {
      return CustomOp<detail::ResultOf<F, P...>, P...>({std::move(name), std::move(body)}, origin);
    }(std::type_identity<detail::ParametersOf<F>>());
  }
}

/// Makes an op that has a native kernel (see `CustomOp::with_kernel`) and no body, for work that other ops cannot
/// express. `results_like` takes the op's arguments and returns any tensors of its results' types, such as `zeros`.
/// The op runs only on this process's CPU: other devices and saved files refuse it, and so do gradients until it has a
/// rule.
template <class F, class Kernel>
auto kernel_op(std::string name, F results_like, Kernel kernel, detail::Origin origin = detail::Origin()) {
  const auto op = custom_op(std::move(name), std::move(results_like), origin).with_kernel(std::move(kernel));
  auto parts = op.compiled().body();
  parts.kernel_only = true;
  return decltype(op)(parts, origin);
}

}  // namespace plait
