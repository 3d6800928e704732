#include "serve/runner.h"

#include <algorithm>
#include <array>

#include "plait/runtime/profiler.h"
#include "plait/transforms/eagerly.h"

namespace plait::detail {
namespace {

/// Enough for two halves that each have different rows.
constexpr std::int64_t rows_to_probe = 4;

/// Checks the options, and makes `max_batch` and `batch_sizes`, in rising order, agree.
serve::Options completed(serve::Options options) {
  const auto require = [](std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value < least || value > most)
      fail("Evaluator: ", name, " must be from ", least, " to ", most, ", but is ", value);
  };
  require("max_batch", options.max_batch, 1, 1 << 20);
  require("max_waiting", options.max_waiting, 1, 1 << 30);
  require("cache_size", options.cache_size, 0, 1 << 26);
  require("batches_in_flight", options.batches_in_flight.value_or(1), 1, 16);
  require("the number of devices", std::ssize(options.devices), 1, 1024);
  if (options.max_wait && options.max_wait->count() < 0) fail("Evaluator: max_wait must not be negative");
  std::vector<std::int64_t>& sizes = options.batch_sizes;
  if (sizes.empty()) {
    for (std::int64_t size = 1; size < options.max_batch; size *= 2) sizes.push_back(size);
    sizes.push_back(options.max_batch);
  }
  for (const std::int64_t size : sizes) require("each of batch_sizes", size, 1, 1 << 20);
  std::ranges::sort(sizes);
  options.max_batch = sizes.back();
  return options;
}

std::vector<Ref<Array>> values_of(const Weights& weights) {
  std::vector<Ref<Array>> values;
  for (const auto& [id, value] : weights.copies) values.push_back(Ref<Array>::share(&value.array()));
  return values;
}

}  // namespace

Runner::Runner(ServedFunction function, const Rows& example, Weights weights, const serve::Options& given)
    : options(completed(given)),
      layout("Evaluator", example),
      function_(std::move(function)),
      weights_(std::make_shared<const Weights>(std::move(weights))) {
  if (layout.count(example) == 0) fail("Evaluator: the example must have at least one row");
  for (const Tensor* x : example.tensors) row_.columns.push_back(host_data(*x));
  if (function_.is_compiled && options.check_function) eagerly([&] { check_by_tracing(); });
}

Tensors Runner::example_batch(std::int64_t size, std::size_t device) const {
  return join_rows(layout, std::array{&row_}, size, options.devices[device]);
}

// Other functions may count or keep what they are given, so those are checked on the batches that they run anyway.
void Runner::check_by_tracing() {
  const auto size = std::ranges::lower_bound(options.batch_sizes, std::min(rows_to_probe, options.max_batch));
  const Tensors batch = example_batch(*size, 0);
  const auto flat = [&](const Tensors& inputs) { return function_.compute(weights_->models[0].get(), inputs).tensors; };
  Recording recording;
  try {
    recording = record_compiled(flat, batch);
  } catch (const std::exception&) {
    return;  // It may need values, or batches of other sizes. If it is wrong, its requests get the error.
  }
  check_.judge(recording, batch, *weights_);
}

void Runner::note_packing(const Weights& weights, SizeAndDevice kind, FunctionRef<void()> batch) {
  const auto is_known = [&] {
    const std::scoped_lock lock(mutex_);
    return packings_[kind].version >= weights.version;
  };
  if (weights.copies.empty() || is_known()) return batch();
  Packing seen{weights.version, record_preparations(values_of(weights), batch)};
  const std::scoped_lock lock(mutex_);
  if (packings_[kind].version < seen.version) std::swap(packings_[kind], seen);
}

Element Runner::call(const Weights& weights, const Tensors& batch, std::size_t device, bool& recorded_a_program) {
  const void* const model = weights.models[device].get();
  Element output;
  if (!options.check_function || !check_.wants(batch, weights)) {
    note_packing(weights, {batch[0].shape(0), device}, [&] { output = function_.compute(model, batch); });
    return output;
  }
  const auto checked = [&] {
    const auto flat = [&](const Tensors& inputs) { return (output = function_.compute(model, inputs)).tensors; };
    const Recording recording = record_call(flat, batch);
    check_.judge(recording, batch, weights);
    recorded_a_program = recording.has_programs;
  };
  note_packing(weights, {batch[0].shape(0), device}, [&] { eagerly(checked); });
  return output;
}

Outcome Runner::run(std::span<const HostRows* const> parts, std::int64_t size, std::size_t device) {
  const std::shared_ptr<const Weights> weights = latest();
  Outcome outcome{.version = weights->version};
  try {
    std::size_t rows = 0;
    for (const HostRows* part : parts) rows += part->count;
    const Span span(Activity::batch, [&] { return text("batch of ", size, " on ", options.devices[device]); }, rows);
    const Tensors batch = join_rows(layout, parts, size, options.devices[device]);
    outcome.output.emplace(call(*weights, batch, device, outcome.compiled_apart), size);
  } catch (const CheckError&) {
    outcome.error = std::current_exception();
    outcome.failed_a_check = true;
  } catch (...) {
    outcome.error = std::current_exception();
  }
  return outcome;
}

void Runner::warm_up() {
  for (std::size_t device = 0; device < options.devices.size(); ++device) {
    for (const std::int64_t size : options.batch_sizes) {
      for (bool is_cold = true; is_cold;) {
        const Outcome outcome = run(std::array{&std::as_const(row_)}, size, device);
        if (outcome.failed_a_check) break;  // It has compiled, and the example's values may be only zeros.
        if (outcome.error) std::rethrow_exception(outcome.error);
        is_cold = outcome.compiled_apart;
      }
    }
  }
}

std::int64_t Runner::publish(FunctionRef<Weights(std::span<const Device>)> take) {
  std::shared_ptr<const Weights> replaced;  // Freed after the locks are released.
  const std::scoped_lock publishing(publishing_);
  Weights weights = take(options.devices);
  check_.judge(weights);
  if (weights.key != latest()->key) {
    fail("publish: the model must have the structure, shapes, dtypes and plain fields of the evaluator's first, ",
         "since any other would have to be compiled; make a new evaluator for it");
  }
  std::unique_lock lock(mutex_);
  const auto packings = packings_;
  lock.unlock();
  const std::vector<Ref<Array>> values = values_of(weights);
  for (const auto& [kind, packing] : packings) {
    if (packing.repeat) packing.repeat(values);
  }
  lock.lock();
  weights.version = weights_->version + 1;
  replaced = std::exchange(weights_, std::make_shared<const Weights>(std::move(weights)));
  return version_ = weights_->version;
}

std::shared_ptr<const Weights> Runner::latest() const {
  const std::scoped_lock lock(mutex_);
  return weights_;
}

}  // namespace plait::detail
