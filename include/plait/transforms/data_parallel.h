#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/transforms/replicas.h"

namespace plait {

/// An argument of `data_parallel` that is no part of the batch; `shared` makes one.
template <class T>
struct Shared {
  /// What each replica gets.
  T value;
};

/// Marks a tree whose tensors go whole to every replica, such as a table or the weight of each class.
template <class T>
Shared<T> shared(T value) {
  return {std::move(value)};
}

namespace detail {

/// What the step takes in place of an argument. Of a `PerReplica` that is one part, until `Batch::join` resizes it.
template <class T>
const auto& step_part(const T& given) {
  if constexpr (is_a<T, Shared>) {
    return given.value;
  } else {
    return replica_part(given, 0);
  }
}
template <class T>
using StepPart = std::remove_cvref_t<decltype(step_part(std::declval<const T&>()))>;

/// The step's parameter, or the number that it was made from, which the step then has unrounded.
template <class Parameter, class Given>
const auto& unless_number(const Parameter& parameter, const Given& given) {
  if constexpr (std::same_as<Parameter, Tensor> && std::same_as<Given, double>) {
    return given;
  } else {
    return parameter;
  }
}

/// The tensors of one call of `data_parallel`, and how its batch lies over the replicas.
class Batch {
 public:
  explicit Batch(const Replicas& group) : group_(group) {}

  /// Notes the tensors of `argument`, the step's parameter that was made from `given`.
  template <class Parameter, class Given>
  void add(Parameter& argument, const Given& given) {
    const std::size_t first = inputs_.size();
    change_leaves<Tensor>(argument, [&](Tensor& leaf) { inputs_.push_back({&leaf, is_a<Given, Shared>, {}}); });
    if constexpr (is_a<Given, PerReplica>) {
      const auto outline = [](const Parameter& tree) {
        return map_tensors(tree, [](const Tensor&) { return placeholder(); });
      };
      const Parameter expected = outline(argument);
      for (const auto& each : given) {
        const Parameter& part = as_parameter<Parameter>(each);
        const Parameter found = outline(part);
        Arguments a, b;
        a.add(expected);
        b.add(found);
        add_part(first, tensors_of(part), a, b);
      }
    }
  }

  /// Finds each replica's rows, and gives the arguments that came in parts the types of the whole batch.
  void join();

  void call(TraceCache& cache, const Arguments& arguments, Body body, Outputs& outputs) const;
  std::string program(TraceCache& cache, const Arguments& arguments, Body body) const;

 private:
  struct Input {
    Tensor* whole;
    bool is_shared;
    /// If it was given as a `PerReplica`.
    std::vector<Tensor> parts;
  };

  void add_part(std::size_t first, const std::vector<Tensor>& tensors, const Arguments& expected,
                const Arguments& found);
  void count_rows(const std::vector<Tensor>& parts);
  void join_parts(const Input& input) const;
  std::vector<bool> split_parameters(const Specialization& trace) const;
  Tensor shard_of(const Input& input, int replica) const;

  const Replicas& group_;
  std::vector<Input> inputs_;
  /// For each replica of the whole group.
  std::vector<std::int64_t> rows_;
};

}  // namespace detail

/// A compiled function whose batch is split over a group; `data_parallel` makes one. Any thread may call it.
template <class F>
class DataParallel {
 public:
  DataParallel(Function<F> step, Replicas group) : step_(std::move(step)), group_(std::move(group)) {}

  template <class... Given>
  auto operator()(const Given&... given) const {
    const auto call = [&]<class Result>(const detail::Batch& batch, const auto& arguments, detail::Body body) {
      detail::Outputs outputs;
      batch.call(step_.cache(), arguments, body, outputs);
      if constexpr (!std::is_void_v<Result>) {
        auto* next = outputs.arrays.data();
        return detail::assemble<std::remove_cvref_t<Result>>(outputs.skeleton.get(), next);
      }
    };
    return with_batch(call, given...);
  }

  /// The program that each replica runs for these arguments, with its collectives.
  template <class... Given>
  std::string program(const Given&... given) const {
    const auto print = [&]<class>(const detail::Batch& batch, const auto& arguments, detail::Body body) {
      return batch.program(step_.cache(), arguments, body);
    };
    return with_batch(print, given...);
  }

 private:
  template <class Use, class... Given>
  auto with_batch(const Use& use, const Given&... given) const {
    using Parameters = detail::ParametersOf<F, detail::StepPart<Given>...>;
    constexpr bool accepted = detail::accepts<Parameters, detail::StepPart<Given>...>;
    static_assert(accepted, "these arguments do not convert to the parameters of the data-parallel function");
    if constexpr (accepted) return with_batch_as(std::type_identity<Parameters>(), use, given...);
  }

  template <class... P, class Use, class... Given>
  auto with_batch_as(std::type_identity<std::tuple<P...>> /*parameters*/, const Use& use, const Given&... given) const {
    const auto with_copies = [&](P&... whole) {
      detail::Batch batch(group_);
      (batch.add(whole, given), ...);
      batch.join();
      return step_.with_arguments(detail::unless_number(whole, given)...)(
          [&]<class Result>(const detail::Arguments& arguments, detail::Body body) {
            return use.template operator()<Result>(batch, arguments, body);
          });
    };
    detail::TreeCopies<P...> copies(detail::as_parameter<P>(detail::step_part(given))...);
    return std::apply(with_copies, copies.trees);
  }

  Function<F> step_;
  Replicas group_;
};

/// `step`, written for a whole batch on one device, with the batch split over `group`. The results and the variables
/// are those of one device, to rounding: means, gradients, batch statistics and random masks need no change.
///
/// The batch is the first axis of every tensor argument, apart from scalars and those marked `shared`. A `PerReplica`
/// argument is a batch that is split already, into parts of any sizes. Traces and executables are kept in `step`, so
/// making this anew for each call costs nothing.
template <class F>
DataParallel<F> data_parallel(Function<F> step, Replicas group) {
  return {std::move(step), std::move(group)};
}

/// The same for a function that is not compiled yet. Keep the result, which holds its traces.
template <class F>
auto data_parallel(F step, Replicas group, detail::Origin origin = detail::Origin()) {
  if constexpr (requires { step.compiled(); }) {
    return data_parallel(step.compiled(), std::move(group));
  } else {
    return data_parallel(jit("data_parallel", std::move(step), origin), std::move(group));
  }
}

}  // namespace plait
