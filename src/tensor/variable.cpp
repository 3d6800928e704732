#include "plait/tensor/variable.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "plait/tensor/host_call.h"
#include "tensor/buffer.h"
#include "tensor/labelling.h"
#include "tensor/trace.h"
#include "tensor/transaction.h"

namespace plait {

using detail::GeneratorState;
using detail::Trace;
using detail::Transaction;
using detail::VariableState;

namespace detail {
namespace {

std::atomic<std::uint64_t> cells_made = 0;

void refuse_while_staging(std::string_view kind) {
  if (!is_staging()) return;
  fail(kind, ": the body of ", Trace::current()->function(), " runs only while it is traced, so it cannot make state; ",
       "make the ", kind, " outside, and capture it or pass it in");
}

Ref<Cell> make_variable(const Tensor& initial, Trainable trainable) {
  refuse_while_staging("Variable");
  return make_ref<VariableState>(Ref<runtime::Buffer>::share(&computed_buffer("Variable", initial)),
                                 trainable == Trainable::yes && is_floating(initial.dtype()));
}

Ref<Cell> make_generator(std::uint64_t seed) {
  refuse_while_staging("Generator");
  return make_ref<GeneratorState>(seed);
}

}  // namespace

Cell::Cell() : state_(this), id_(cells_made.fetch_add(1, std::memory_order_relaxed)) {}

std::uint64_t CellHandle::id() const { return cell().id(); }

Cell& CellHandle::cell() const {
  const auto& cell = handle_.read();
  if (!cell) fail("a variable or generator was used before it was given a value, or after it was moved from");
  return *cell;
}

Tensor reserve_keys(const random::Generator& generator, std::uint64_t count) {
  if (Trace* trace = Trace::current()) {
    if (auto first = trace->reserve(generator, count)) return *std::move(first);
  }
  return tensor(generator.cell().state<GeneratorState>().reserve(count));
}

}  // namespace detail

Variable::Variable(const Tensor& initial, Trainable trainable)
    : CellHandle(detail::make_variable(initial, trainable)) {}

const Type& Variable::type() const& { return cell().state<VariableState>().type; }
bool Variable::trainable() const { return cell().state<VariableState>().trainable; }

Tensor Variable::value() const {
  std::optional<Tensor> found = Trace::current() != nullptr ? Trace::current()->read(*this) : std::nullopt;
  if (!found) {
    const std::array uses = {Transaction::Use{&cell().state<VariableState>(), false}};
    found = detail::tensor_of(Transaction(uses).value(0));
  }
  if (detail::is_labelling()) detail::tag_as_weights(found->array(), cell());
  return *std::move(found);
}

void Variable::assign(const Tensor& value) const {
  if (value.type() != type()) fail("assign: the variable is ", type(), " for life, but the value is ", value.type());
  const std::optional<Tensor> stored = Trace::current() != nullptr ? Trace::current()->write(*this, value) : value;
  if (!stored) return;
  std::array values = {detail::Ref<runtime::Buffer>::share(&detail::buffer_of(*stored))};
  const std::array uses = {Transaction::Use{&cell().state<VariableState>(), true}};
  Transaction(uses).commit(values);
}

namespace random {

Generator::Generator(std::uint64_t seed) : CellHandle(detail::make_generator(seed)) {}

Tensor Generator::next_key() const { return detail::reserve_keys(*this, 1); }

Generator::State Generator::state() const {
  detail::refuse_while_tracing("Generator::state");
  const auto& stream = cell().state<GeneratorState>();
  return {stream.seed, stream.draws};
}

void Generator::restore(State state) const {
  detail::refuse_while_tracing("Generator::restore");
  auto& stream = cell().state<GeneratorState>();
  stream.seed = state.seed;
  stream.draws = state.draws;
}

}  // namespace random

Snapshot snapshot(std::span<const Variable> variables, std::span<const random::Generator> generators) {
  if (detail::is_staging()) {
    fail("snapshot: the body of ", Trace::current()->function(),
         " runs only while it is traced; save or clone state outside it");
  }
  std::vector<Transaction::Use> uses;
  std::unordered_map<std::uint64_t, std::size_t> use_of;
  for (const Variable& variable : variables) {
    if (!use_of.try_emplace(variable.id(), uses.size()).second) continue;
    uses.push_back({&variable.cell().state<VariableState>(), false});
  }
  std::vector<GeneratorState*> streams;
  for (const random::Generator& generator : generators) streams.push_back(&generator.cell().state<GeneratorState>());

  Snapshot taken{{}, std::vector<random::Generator::State>(streams.size())};
  const Transaction moment(
      uses, [&] { std::ranges::transform(streams, taken.streams.begin(), &GeneratorState::committed_state); });
  for (const Variable& variable : variables) {
    taken.values.push_back(detail::tensor_of(moment.value(use_of[variable.id()])));
  }
  return taken;
}

}  // namespace plait
