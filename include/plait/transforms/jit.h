#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "plait/transforms/trace_cache.h"

namespace plait {

namespace detail {

/// Where a function was made, for messages. (`std::source_location` is missing from some supported compilers.)
struct Origin {
  explicit Origin(const char* path = __builtin_FILE(), int number = __builtin_LINE()) : file(path), line(number) {}
  const char* file;
  int line;
};
std::string to_string(Origin origin);

/// `void` as a value.
template <class T>
using Returned = std::conditional_t<std::is_void_v<T>, std::monostate, std::remove_cvref_t<T>>;

template <class F, class Tuple>
auto apply_returning(const F& function, Tuple& arguments) {
  if constexpr (std::is_void_v<decltype(std::apply(function, arguments))>) {
    std::apply(function, arguments);
    return std::monostate();
  } else {
    return std::apply(function, arguments);
  }
}

/// Traces `function` on stand-ins for `arguments`.
template <class F, class... Parameters>
BodyResult trace_body(const F& function, StandIns& stand_ins, const Parameters&... arguments) {
  TreeCopies<Parameters...> seen(arguments...);
  walk<true>(seen.trees, stand_ins);
  stand_ins.begin_body();
  auto result = apply_returning(function, seen.trees);
  const auto refuse = [](const auto&) { fail("a compiled function cannot return a variable or a generator"); };
  for_each_leaf<Variable>(result, refuse);
  for_each_leaf<random::Generator>(result, refuse);
  std::vector<Tensor> tensors = tensors_of(result);
  auto skeleton = map_tensors(result, [](const Tensor&) { return placeholder(); });
  return {std::move(tensors), std::make_shared<const decltype(skeleton)>(std::move(skeleton)), plain_leaves(result)};
}

/// The C++ result of a call, from the arrays at `next`, which it takes and steps past.
template <class Result>
Result assemble(const void* skeleton, Ref<Array>*& next) {
  if constexpr (std::same_as<Result, Tensor>) {
    if (static_cast<const Tensor*>(skeleton)->defined()) return Tensor(std::move(*next++));
    return {};
  } else {
    return map_tensors(*static_cast<const Result*>(skeleton),
                       [&](const Tensor&) { return Tensor(std::move(*next++)); });
  }
}

}  // namespace detail

/// A function that is traced once for each kind of arguments and then runs as compiled code; `jit` makes one.
/// Copies share the traces, and any number of threads may call it at once.
template <class F>
class Function {
 public:
  Function(F body, JitOptions options, detail::Origin origin)
      : shared_(std::make_shared<Shared>(std::move(body), std::move(options), to_string(origin))) {}

  template <class... Given>
  auto operator()(const Given&... given) const {
    return with_arguments(given...)([&]<class Result>(const detail::Arguments& arguments, detail::Body body) {
      detail::Outputs outputs;
      shared_->cache.call(arguments, body, outputs);
      if constexpr (!std::is_void_v<Result>) {
        auto* next = outputs.arrays.data();
        return detail::assemble<std::remove_cvref_t<Result>>(outputs.skeleton.get(), next);
      }
    });
  }

  /// The program that these arguments trace to.
  template <class... Given>
  std::string program(const Given&... given) const {
    return with_arguments(given...)([&]<class>(const detail::Arguments& arguments, detail::Body body) {
      return program_text(*shared_->cache.find(arguments, body));
    });
  }

  /// The same program after optimization for the arguments' device, with the kernels that run it.
  template <class... Given>
  std::string optimized_program(const Given&... given) const {
    return with_arguments(given...)([&]<class>(const detail::Arguments& arguments, detail::Body body) {
      return optimized_text(*shared_->cache.find(arguments, body), arguments);
    });
  }

  /// The same program as a StableHLO module, for JAX, XLA and other MLIR tools. Captured tensors, and the present
  /// values of variables that are only read, are constants in it. Its `main` takes the tensors of the arguments, the
  /// variables that are assigned and a `u64` key for each generator. It returns the tensors of the result, and then
  /// the new values of those variables. If the program has checks, a last result says whether they passed.
  template <class... Given>
  std::string stablehlo(const Given&... given) const {
    return with_arguments(given...)([&]<class>(const detail::Arguments& arguments, detail::Body body) {
      return stablehlo_text(*shared_->cache.find_rechecked(arguments, body), arguments);
    });
  }

  /// How many times the body has been traced.
  std::int64_t trace_count() const { return shared_->cache.trace_count(); }
  /// Why the body was last traced.
  std::string why_retraced() const { return shared_->cache.last_miss(); }

  /// For transforms: the function as it was given, and its traces.
  const F& body() const { return shared_->body; }
  detail::TraceCache& cache() const { return shared_->cache; }

  /// Returns a function that calls `use.operator()<Result>(arguments, body)` with the flattened arguments and the
  /// means to trace them.
  template <class... Given>
  auto with_arguments(const Given&... given) const {
    using Parameters = detail::ParametersOf<F, Given...>;
    static_assert(detail::accepts<Parameters, Given...>,
                  "these arguments do not convert to the parameters of the compiled function");
    return [&](const auto& use) {
      if constexpr (detail::accepts<Parameters, Given...>) {
        return [&]<class... P>(std::type_identity<std::tuple<P...>>) {
          return flatten(use, {detail::number_for<P>(given)...}, detail::as_parameter<P>(given)...);
        }(std::type_identity<Parameters>());
      }
    };
  }

 private:
  template <class Use, class... Parameters>
  auto flatten(const Use& use, const std::array<std::optional<double>, sizeof...(Parameters)>& numbers,
               const Parameters&... given) const {
    detail::Arguments arguments;
    arguments.add(given...);
    arguments.note_numbers(numbers, given...);
    const auto trace = [&](detail::StandIns& stand_ins) { return detail::trace_body(body(), stand_ins, given...); };
    return use.template operator()<std::invoke_result_t<const F&, Parameters&...>>(arguments, trace);
  }

  struct Shared {
    Shared(F function, JitOptions options, const std::string& origin)
        : body(std::move(function)), cache(std::move(options), origin) {}
    const F body;
    detail::TraceCache cache;
  };

  std::shared_ptr<Shared> shared_;
};

/// Compiles `body`, which takes and returns trees.
///
/// Tensors, variables and generators in the arguments are run-time inputs; every other argument selects a trace by
/// its type and value. Captured tensors, variables and generators are inputs too. Other captured C++ values are read
/// only while tracing, so pass those that change as arguments. To find one that has changed, the body is traced again
/// on its first few calls and then ever more rarely, and a difference throws.
template <class F>
Function<F> jit(F body, detail::Origin origin = detail::Origin()) {
  return {std::move(body), {}, origin};
}

/// The same, with options: `jit({.name = "control", .recheck_captures = false}, body)`.
template <class F>
Function<F> jit(JitOptions options, F body, detail::Origin origin = detail::Origin()) {
  return {std::move(body), std::move(options), origin};
}

/// The same, with only a name or a precision.
template <class F>
Function<F> jit(std::string name, F body, detail::Origin origin = detail::Origin()) {
  return {std::move(body), {.name = std::move(name)}, origin};
}
template <class F>
Function<F> jit(F body, ProductPrecision precision, detail::Origin origin = detail::Origin()) {
  return {std::move(body), {.precision = precision}, origin};
}

/// A switch for debugging, which the environment variable `PLAIT_CHECK_CAPTURES` also turns on. Every call of every
/// function then traces again, so the first call after a captured C++ value has changed throws.
void check_captures(bool enabled);

namespace detail {

/// `jit` for the library's own functions, which capture no plain values.
template <class F>
Function<F> jit_pure(std::string name, F body, Origin origin = Origin()) {
  return {std::move(body), {.name = std::move(name), .recheck_captures = false}, origin};
}

}  // namespace detail

}  // namespace plait
