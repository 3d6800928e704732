#pragma once

#include <concepts>
#include <cstdint>
#include <future>
#include <memory>
#include <type_traits>
#include <utility>
#include <variant>

#include "plait/serve/batcher.h"

namespace plait::serve {

/// A request's rows of the function's output, in host memory, and the version of the weights that made them.
template <class Output>
struct Result {
  /// The rows, and which of the published weights made them.
  Output output;
  std::int64_t version = 0;
};

/// Runs a compiled function of a batch for any number of threads that each have a row or a few.
///
/// `Input` and `Output` are trees of tensors whose first axis is the rows. A row of the output must depend on no other
/// row of the input. Every method is safe on any thread.
template <class Input, class Output, class Model = std::monostate>
class Evaluator {
 public:
  /// Serves `function(model, batch)`, with the model as it is now for version 0. `example` is a valid input with at
  /// least one row, and every request must be like it. A function that captures the model, or mixes rows, is refused:
  /// here if it is compiled, and otherwise by the first batch that shows it and by all later ones.
  template <class F>
  Evaluator(F function, const Model& model, const Input& example, const Options& options = {})
      : batcher_({erased(std::move(function), example), detail::Compiled<F>}, detail::Rows(example),
                 detail::snapshot(model, options.devices), options) {}

  /// Serves `function(batch)`, which has no weights to publish.
  template <class F>
  Evaluator(F function, const Input& example, const Options& options = {})
    requires std::same_as<Model, std::monostate>
      : batcher_({erased([function](Model, const Input& x) { return function(x); }, example), detail::Compiled<F>},
                 detail::Rows(example), detail::snapshot(Model(), options.devices), options) {}

  /// Waits for the result. This is the fastest way to ask: the calling thread may run the batch itself.
  Result<Output> operator()(const Input& input, const RequestOptions& options = {}) const {
    return result_of(batcher_.evaluate(detail::Rows(input), options));
  }

  /// Returns as soon as the request is in the queue. Any error comes through the future.
  std::future<Result<Output>> submit(const Input& input, const RequestOptions& options = {}) const {
    const auto promise = std::make_shared<std::promise<Result<Output>>>();
    auto future = promise->get_future();
    const auto fulfil = [promise](const detail::Answer& answer) { keep(*promise, answer); };
    batcher_.submit(detail::Rows(input), options, fulfil, /*runs_user_code=*/false);
    return future;
  }

  /// Calls `callback` exactly once with a future that is ready: on one of the evaluator's threads, or at once if the
  /// request is refused or cached. It may submit more, and may destroy the evaluator.
  template <std::invocable<std::future<Result<Output>>> Callback>
  void submit(const Input& input, Callback callback, const RequestOptions& options = {}) const {
    // It need not be copyable.
    auto call = [shared = std::make_shared<Callback>(std::move(callback))](const detail::Answer& answer) {
      std::promise<Result<Output>> promise;
      keep(promise, answer);
      (*shared)(promise.get_future());
    };
    batcher_.submit(detail::Rows(input), options, std::move(call), /*runs_user_code=*/true);
  }

  /// Makes the model, as it is at one moment, the weights of every batch that starts from now on, and returns their
  /// version. It packs them first, while requests go on with the old ones, and it compiles no batch. The model must
  /// have the first one's structure and types.
  std::int64_t publish(const Model& model) const {
    return batcher_.publish([&](std::span<const Device> devices) { return detail::snapshot(model, devices); });
  }

  /// The version that was published last.
  std::int64_t version() const { return batcher_.version(); }

  /// Runs each size of batch on each device, so that no request has to wait for the compiler.
  void warm_up() const { batcher_.warm_up(); }

  /// Counts, latencies and idle times since the evaluator was made, or since `reset_statistics`.
  Statistics statistics() const { return batcher_.statistics(); }
  void reset_statistics() const { batcher_.reset_statistics(); }

  /// Refuses new requests with `Dropped`, and returns when those in the queue are answered. So does the destructor.
  void shut_down() const { batcher_.shut_down(); }

 private:
  template <class F>
  static decltype(detail::ServedFunction::compute) erased(F function, const Input& example) {
    detail::require_only_tensors<Output>();
    return [function, example](const void* model, std::span<const Tensor> batch) {
      const Output output = function(*static_cast<const Model*>(model), with_tensors(example, batch));
      const auto skeleton = [](const Tensor&) { return detail::placeholder(); };
      return detail::Element{tensors_of(output), std::make_shared<const Output>(map_tensors(output, skeleton))};
    };
  }

  static Result<Output> result_of(const detail::Answer& answer) {
    if (answer.error) std::rethrow_exception(answer.error);
    return {answer.output.as<Output>(), answer.version};
  }

  static void keep(std::promise<Result<Output>>& promise, const detail::Answer& answer) {
    if (answer.error) return promise.set_exception(answer.error);
    promise.set_value(result_of(answer));
  }

  detail::Batcher batcher_;
};

template <class F, class Input>
Evaluator(F, Input, Options = {}) -> Evaluator<Input, std::invoke_result_t<const F&, const Input&>>;

// Not a `requires`, which some compilers check only after they have tried the call.
template <class F, class Model, class Input, class = std::enable_if_t<!std::same_as<Input, Options>>>
Evaluator(F, Model, Input, Options = {})
    -> Evaluator<Input, std::invoke_result_t<const F&, const Model&, const Input&>, Model>;

}  // namespace plait::serve
