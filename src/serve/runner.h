#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "plait/runtime/preparer.h"
#include "serve/batch.h"
#include "serve/function_check.h"

namespace plait::detail {

/// Runs an evaluator's function on batches, with the weights that were published last. Any thread may use it.
class Runner {
 public:
  /// Throws if the options or the example are wrong, or if a compiled function fails its `FunctionCheck`.
  Runner(ServedFunction function, const Rows& example, Weights weights, const serve::Options& given);

  /// With `batch_sizes` rising to `max_batch`.
  const serve::Options options;
  const Layout layout;

  /// The rows of `parts`, padded to `size`, on one of `options.devices`. What the function throws is in the outcome.
  Outcome run(std::span<const HostRows* const> parts, std::int64_t size, std::size_t device);
  void warm_up();

  /// Packs the weights that `take` gives, as each size of batch has packed earlier ones, and then serves them.
  std::int64_t publish(FunctionRef<Weights(std::span<const Device>)> take);
  std::int64_t version() const { return version_; }

 private:
  /// What a size of batch on a device packs, as it was last seen, and with which version.
  struct Packing {
    std::int64_t version = -1;
    Preparer repeat;
  };
  using SizeAndDevice = std::pair<std::int64_t, std::size_t>;

  std::shared_ptr<const Weights> latest() const;
  /// Runs a batch. The first of each size with each version also notes what it packs.
  void note_packing(const Weights& weights, SizeAndDevice kind, FunctionRef<void()> batch);
  Tensors example_batch(std::int64_t size, std::size_t device) const;
  void check_by_tracing();
  Element call(const Weights& weights, const Tensors& batch, std::size_t device, bool& recorded_a_program);

  const ServedFunction function_;
  /// The example's first row.
  HostRows row_{1};
  FunctionCheck check_;

  /// Keeps versions in the order in which they were taken.
  std::mutex publishing_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Weights> weights_;
  std::map<SizeAndDevice, Packing> packings_;
  std::atomic<std::int64_t> version_ = 0;
};

}  // namespace plait::detail
