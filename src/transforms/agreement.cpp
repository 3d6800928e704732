#include "transforms/agreement.h"

#include <array>

#include "plait/transforms/replicas.h"
#include "runtime/transport.h"
#include "tensor/buffer.h"

namespace plait::detail {
namespace {

/// Ranks on unlike processors, or with unlike numbers of threads, may round differently. One call in so many looks,
/// and gives them all the variables of rank 0 if so.
constexpr std::uint64_t calls_between_audits = 256;

/// The words that each rank sends. Its keys follow, and then whether it doubts each variable.
enum Word : std::uint8_t { arguments_word, captures_word, variables_word, first_key_word };

void add_contents(Hasher& hasher, runtime::Buffer& buffer) {
  const std::shared_ptr<const void> data = buffer.device().backend().read(buffer);
  hasher.add(std::string_view(static_cast<const char*>(data.get()), buffer.type().bytes()));
}

std::uint64_t digest_of_captures(const Specialization& trace) {
  if (trace.captures_digest == 0) {
    Hasher hasher;
    for (const Tensor& capture : trace.closure.captures) add_contents(hasher, buffer_of(capture));
    trace.captures_digest = hasher.value();
  }
  return trace.captures_digest;
}

}  // namespace

Agreement::Agreement(const Specialization& trace, const Launch& launch, std::span<const Transaction::Use> uses,
                     std::span<Tensor> keys)
    : transport_(*launch.transport), lock_(transport_.call_mutex), uses_(uses) {
  transport_.check_in(Hasher().add(trace.closure.program->hash()).add_all(launch.varying).add_all(launch.rows).value());
  Hasher arguments, variables;
  for (const Tensor* argument : launch.common) add_contents(arguments, buffer_of(*argument));
  std::vector<std::uint64_t> doubts;
  const bool audits = ++transport_.calls % calls_between_audits == 0;
  for (const Transaction::Use& use : uses) {
    doubts.push_back(use.variable->agreed_by != transport_.id() ? 1 : 0);
    const std::array reading = {Transaction::Use{use.variable, false}};
    if (audits) add_contents(variables, Transaction(reading).value(0));
  }
  std::vector<std::uint64_t> own = {arguments.value(), digest_of_captures(trace), variables.value()};
  for (const Tensor& key : keys) own.push_back(key.item<std::uint64_t>());
  const std::size_t first_doubt = own.size();
  own.insert(own.end(), doubts.begin(), doubts.end());

  const std::vector<std::uint64_t> all = transport_.all_gather(own);
  bool have_drifted = false;
  for (int rank = 0; rank < transport_.size(); ++rank) {
    const std::span words = std::span(all).subspan(rank * own.size(), own.size());
    if (words[arguments_word] != all[arguments_word] || words[captures_word] != all[captures_word]) {
      fail(trace.function, ": ranks 0 and ", rank, " gave different values for a tensor that the whole group shares, ",
           words[arguments_word] != all[arguments_word] ? "an argument" : "a captured one",
           ". Pass what differs between ranks as a PerReplica argument");
    }
    if (words[variables_word] != all[variables_word]) have_drifted = true;
    for (std::size_t i = 0; i < uses.size(); ++i) doubts[i] |= words[first_doubt + i];
  }
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = tensor(all[first_key_word + i]);
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (doubts[i] != 0 || have_drifted) broadcast(*uses[i].variable);
  }
}

void Agreement::broadcast(VariableState& variable) const {
  const std::array uses = {Transaction::Use{&variable, true}};
  Transaction transaction(uses);
  std::array values = {transport_.broadcast(transaction.value(0))};
  if (transport_.rank() != 0) transaction.commit(values);
  variable.agreed_by = transport_.id();
}

void Agreement::begin_writes() {
  for (const auto& [variable, written] : uses_) {
    undisturbed_ = undisturbed_ && variable->agreed_by == transport_.id();
    if (written) variable->agreed_by = 0;
  }
}

void Agreement::end_writes() const {
  for (const auto& [variable, written] : uses_) {
    if (written && undisturbed_) variable->agreed_by = transport_.id();
  }
}

void refuse_ranks_in_trace(std::string_view op, const Replicas& group) {
  if (group.rank_count() == 1) return;
  fail(op, ": a group of several processes cannot be used under jit, grad or vmap; move the transform inside the ",
       "function that the group runs");
}

}  // namespace plait::detail
