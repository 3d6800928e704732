#pragma once

#include <plait/plait.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace plait::bench {

template <class F>
double seconds_taken(const F& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The most memory that this process has had resident, in bytes.
double peak_memory();

/// One run of one case. It measures as `peers/trial.py` does.
struct Trial {
  std::string name;
  /// Where inputs and results are saved for the peers, or empty.
  std::filesystem::path folder;
  /// How long each sample takes, if not as long as is usual for the workload.
  std::optional<double> sample;
  /// Where an evaluator runs its batches.
  std::vector<Device> devices;
  /// The first of them, where all other work runs.
  Device device;
  /// Of the weights where a network infers, and of the products alone where it trains. The wide cases ignore it.
  DType dtype = f32;
  /// Whether an inference case runs the `model.onnx` in its folder, in place of its native form.
  bool imported = false;
  /// Whose results these are. A case may measure another way to use Plait as its own peer.
  std::string peer = "plait";
  /// Turns a time into one that all processes of a group share, so that they make equally many calls.
  std::function<double(double)> agreed = std::identity();

  double sample_seconds() const;
  /// Whether the timings are rough, and the first call goes unreported.
  bool brief() const { return sample_seconds() < 0.1; }

  void save_inputs(const NamedTensors& inputs) const { save_inputs(inputs, name); }
  /// For inputs that several cases share.
  void save_inputs(const NamedTensors& inputs, const std::string& group) const;

  /// Reports the time of the first call and of a warm one. What `result` returns after two calls is saved, to be
  /// checked against the peers.
  template <class Call, class Result>
  void measure(const Call& call, const Result& result) const {
    if (device == Device()) return measure_finished(call, result);
    // Other devices return before their work is done. Each call is waited for, as the peers' are.
    const auto finished = [&] {
      const auto wait_for = [](const Tensor& x) { wait(x); };
      if constexpr (std::is_void_v<decltype(call())>) {
        call();
        const auto results = result();
        for_each_leaf<Tensor>(results, wait_for);
      } else {
        const auto results = call();
        for_each_leaf<Tensor>(results, wait_for);
      }
    };
    measure_finished(finished, result);
  }
  template <class Call>
  void measure(const Call& call) const {
    measure(call, call);
  }

  /// Reports the median time for one call, given a way to time any number of them.
  void report_median(const std::function<double(std::int64_t calls)>& time) const;
  /// Reports by how much `work` raises the process's peak memory, so the case must have its process to itself.
  void report_memory(const std::function<void()>& work) const;

 private:
  template <class Call, class Result>
  void measure_finished(const Call& call, const Result& result) const {
    const double first = seconds_taken(call);
    call();
    save_results(tensors_of(result()));
    report_first_call(first);
    report_median([&](std::int64_t calls) {
      return seconds_taken([&] {
        for (std::int64_t i = 0; i < calls; ++i) call();
      });
    });
  }

  void report_first_call(double seconds) const;
  void save_results(const std::vector<Tensor>& results) const;
};

/// A function that takes one step on this batch, and returns the loss before it. A group splits the batch.
template <class Model>
auto training(const Trial& trial, const Model& model, const nn::Optimizer& optimizer, const Tensor& x,
              const Tensor& labels, const std::optional<Replicas>& group = none) {
  const Model mixed = trial.dtype == f32 ? model : nn::mixed_precision(model, trial.dtype);
  auto step = jit([model, mixed, optimizer](Tensor input, Tensor wanted) {
    auto [loss, gradients] = value_and_grad(model, [&] { return nn::cross_entropy(mixed(input, nn::train), wanted); });
    optimizer.update(model, gradients);
    return loss;
  });
  return [step, group, batch = x.to(trial.device), wanted = labels.to(trial.device)] {
    return group ? data_parallel(step, *group)(batch, wanted) : step(batch, wanted);
  };
}

/// The first part of a name is its workload.
struct Case {
  std::string name;
  std::function<void(const Trial&)> run;
  /// Whether it runs only when its whole name is given.
  bool on_demand = false;
};
using Cases = std::vector<Case>;

Cases small_cases();
Cases network_cases();
Cases search_cases();
Cases agent_cases();
Cases remote_cases();
Cases sweep_cases();
Cases wide_cases();
Cases data_cases();
Cases growth_cases();

}  // namespace plait::bench
