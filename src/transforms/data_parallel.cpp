#include "plait/transforms/data_parallel.h"

#include <algorithm>
#include <numeric>

#include "base/lists.h"
#include "passes/collectives.h"
#include "passes/shard_batch.h"
#include "runtime/transport.h"
#include "tensor/emit.h"
#include "transforms/agreement.h"
#include "transforms/invoke.h"

namespace plait::detail {
namespace {

/// The type of a batch that exists only in parts. It finds or makes the trace, and nothing reads its elements.
struct Outline final : Array {
  explicit Outline(const Type& type) : Array(type, false) {}
};

/// What ranks check in with before they tell each other their rows.
constexpr std::uint64_t counting_rows = 1;

std::int64_t sum_of(std::span<const std::int64_t> rows) { return std::reduce(rows.begin(), rows.end()); }

}  // namespace

void Batch::add_part(std::size_t first, const Tensors& tensors, const Arguments& expected, const Arguments& found) {
  if (!std::ranges::equal(expected.key, found.key) ||
      !std::ranges::equal(expected.cells, found.cells, {}, &Cell::id, &Cell::id)) {
    fail("data_parallel: the parts of a PerReplica make up one batch, so they may differ only in their tensors");
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].rank() == 0)
      fail("data_parallel: a PerReplica holds rows of a batch, but has a ", tensors[i].type());
    inputs_[first + i].parts.push_back(tensors[i]);
  }
}

void Batch::count_rows(const Tensors& parts) {
  std::vector<std::uint64_t> counts = each(parts, [](const Tensor& x) -> std::uint64_t { return x.shape(0); });
  if (runtime::Transport* transport = group_.transport().get()) {
    const std::scoped_lock lock(transport->call_mutex);
    transport->check_in(counting_rows);
    counts = transport->all_gather(counts);
  }
  rows_.assign(counts.begin(), counts.end());
}

void Batch::join_parts(const Input& input) const {
  const Type first = input.parts.front().type();
  for (int replica = 0; replica < group_.local_size(); ++replica) {
    const Type expected{first.dtype, first.shape.with(0, rows_[group_.rank() * group_.local_size() + replica])};
    if (input.parts[replica].type() == expected) continue;
    fail("data_parallel: part ", replica, " of a PerReplica must be ", expected, " to fit the others and the rest of ",
         "its batch, but is ", input.parts[replica].type());
  }
  *input.whole = Trace::current() != nullptr
                     ? emit(ir::concatenate(0), input.parts)
                     : Tensor(make_ref<Outline>(Type{first.dtype, first.shape.with(0, sum_of(rows_))}));
}

void Batch::join() {
  if (Trace::current() != nullptr) refuse_ranks_in_trace("data_parallel", group_);
  for (Input& input : inputs_) {
    input.is_shared = input.is_shared || input.whole->rank() == 0;
    if (input.parts.empty()) continue;
    if (std::ssize(input.parts) != group_.local_size()) {
      fail("data_parallel: a PerReplica of ", input.parts.size(), " went to ", group_.local_size(),
           " replicas in this process");
    }
    if (rows_.empty()) count_rows(input.parts);
    join_parts(input);
  }

  const auto first = std::ranges::find(inputs_, false, &Input::is_shared);
  const std::int64_t total = first == inputs_.end() ? 0 : first->whole->shape(0);
  for (const Input& input : inputs_) {
    if (input.is_shared || input.whole->shape(0) == total) continue;
    fail("data_parallel: the batch is the first axis of the tensor arguments, but they include ", first->whole->type(),
         " and ", input.whole->type(), ". Pass one that is no part of the batch as shared(x)");
  }
  const std::int64_t most = (total + group_.size() - 1) / group_.size();
  while (std::ssize(rows_) < group_.size()) {
    rows_.push_back(std::clamp<std::int64_t>(total - most * std::ssize(rows_), 0, most));
  }
}

std::vector<bool> Batch::split_parameters(const Specialization& trace) const {
  Mask split = each(inputs_, [](const Input& input) { return !input.is_shared; });
  split.resize(trace.closure.program->parameters().size());
  return split;
}

Tensor Batch::shard_of(const Input& input, int replica) const {
  if (input.is_shared) return *input.whole;
  const int id = group_.rank() * group_.local_size() + replica;
  const Shape& shape = input.whole->shape();
  const Dims zeros = Dims::filled(shape.size(), 0);
  Tensor rows = input.parts.empty() ? *input.whole : input.parts[replica];
  if (rows.shape(0) != rows_[id]) {
    const Dims starts = zeros.with(0, sum_of(std::span(rows_).first(id)));
    rows = emit(ir::slice(starts, shape.with(0, rows_[id]), Dims::filled(shape.size(), 1)), {rows});
  }
  const std::int64_t padding = std::ranges::max(rows_) - rows_[id];
  if (padding == 0) return rows;
  const Tensor fill = scalar(0, rows.dtype());
  return emit(ir::pad(zeros, zeros.with(0, padding), zeros), {rows, fill});
}

void Batch::call(TraceCache& cache, const Arguments& arguments, Body body, Outputs& outputs) const {
  if (Trace::current() != nullptr) {
    // The meaning is one device's, so the step joins the trace as it is, and runs wherever that does.
    if (replica_count() > 1) fail("data_parallel: it cannot be called inside Replicas::run; call its step there");
    return cache.call(arguments, body, outputs);
  }
  auto trace = cache.find(arguments, body, 1);
  Launch launch{group_.devices(), split_parameters(*trace), group_.transport(), rows_};
  for (const Input& input : inputs_) {
    if (launch.transport && input.parts.empty()) launch.common.push_back(input.whole);
  }

  Tensors shards;
  shards.reserve(inputs_.size() * group_.local_size());
  std::vector<Arguments> replicas(group_.local_size());
  for (int replica = 0; replica < group_.local_size(); ++replica) {
    for (const Input& input : inputs_)
      replicas[replica].tensors.push_back(&shards.emplace_back(shard_of(input, replica)));
  }
  for (Cell* cell : arguments.cells) replicas.front().cells.push_back(cell);
  for (const auto& number : arguments.numbers) replicas.front().numbers.push_back(number);
  const auto make_program = [&] { return passes::shard_batch(*trace->program(), launch.varying, rows_); };
  run_on_devices(*trace, replicas, launch, make_program, outputs);
  hand_over_skeleton(std::move(trace), outputs);
}

std::string Batch::program(TraceCache& cache, const Arguments& arguments, Body body) const {
  const auto trace = cache.find(arguments, body, 1);
  return to_string(
      *passes::combine_collectives(*passes::shard_batch(*trace->program(), split_parameters(*trace), rows_)));
}

}  // namespace plait::detail
