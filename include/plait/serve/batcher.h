#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/io/state.h"
#include "plait/serve/layout.h"
#include "plait/serve/options.h"
#include "plait/transforms/trace_cache.h"

// The part of an evaluator that does not depend on the C++ types of its inputs, outputs and model.
namespace plait::detail {

/// What a request gets: its rows of the output, or an error.
struct Answer {
  Element output;
  std::int64_t version = 0;
  std::exception_ptr error;
};

/// One version of a model.
struct Weights {
  /// A copy for each device, whose variables nothing assigns to.
  std::vector<std::shared_ptr<const void>> models;
  /// What selects a trace: the model's structure, types and plain fields.
  std::vector<std::uint64_t> key;
  std::int64_t version = 0;
  /// The ids of the variables that it was taken from, with their paths.
  std::map<std::uint64_t, std::string> originals;
  /// The ids of the variables in `models`, with their values. They come in the same order in every version.
  std::map<std::uint64_t, Tensor> copies;
};

/// Gives a copy of a model variables of its own, on one device. Those that were tied stay tied.
class Detacher {
 public:
  Detacher(const NamedTensors& state, Device device, Weights& weights)
      : state_(state), device_(device), weights_(weights) {}

  void detach(const std::string& path, Variable& variable);
  Tensor place(const Tensor& x) const;

 private:
  const NamedTensors& state_;
  Device device_;
  Weights& weights_;
  std::map<std::uint64_t, Variable> copies_;
};

/// The model as it is at one moment. Tensors are immutable, so on their own device this copies no elements.
template <class Model>
Weights snapshot(const Model& model, std::span<const Device> devices) {
  Arguments arguments;
  arguments.keys_skipped_fields = false;
  arguments.add(model);
  Weights weights{{}, {arguments.key.begin(), arguments.key.end()}};
  const NamedTensors state = io::state_of(model);
  for (const Device device : devices) {
    Detacher detacher(state, device, weights);
    auto copy = std::make_shared<Model>(copy_tree<Changeable>(model));
    change_leaves<Tensor>(*copy, [&](Tensor& x) { x = detacher.place(x); });
    change_named_leaves<Variable>(*copy, [&](const std::string& path, Variable& v) { detacher.detach(path, v); });
    weights.models.push_back(std::move(copy));
  }
  return weights;
}

/// An evaluator's function.
struct ServedFunction {
  std::function<Element(const void* model, std::span<const Tensor> batch)> compute;
  /// Whether calling it does nothing but run a program, so that tracing it has no effect that a user could see.
  bool is_compiled = false;
};

/// A `Function`, an imported model or a saved function.
template <class F>
concept Compiled = requires(const F& function, const std::vector<Tensor>& x) { function.optimized_program(x); };

class Dispatcher;

/// The queue, the threads and the cache behind `serve::Evaluator`, which documents the methods.
class Batcher {
 public:
  using Callback = std::function<void(const Answer&)>;

  Batcher(ServedFunction function, const Rows& example, Weights weights, const serve::Options& options);
  Batcher(Batcher&&) noexcept;
  Batcher& operator=(Batcher&& other) noexcept;
  ~Batcher();

  Answer evaluate(const Rows& input, const serve::RequestOptions& options) const;
  void submit(const Rows& input, const serve::RequestOptions& options, Callback callback, bool runs_user_code) const;
  /// `take` gives the weights for these devices.
  std::int64_t publish(FunctionRef<Weights(std::span<const Device>)> take) const;
  std::int64_t version() const;
  void warm_up() const;
  serve::Statistics statistics() const;
  void reset_statistics() const;
  void shut_down() const;

 private:
  /// Each call holds what this gives, so the evaluator may be destroyed while the call is in progress.
  std::shared_ptr<Dispatcher> enter(std::string_view call) const;
  void close() const;

  std::shared_ptr<Dispatcher> dispatcher_;
};

}  // namespace plait::detail
