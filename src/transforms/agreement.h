#pragma once

#include <mutex>
#include <span>
#include <string_view>

#include "tensor/transaction.h"
#include "transforms/specialization.h"

namespace plait::detail {

/// Makes the ranks of a group start a call alike, and keeps other threads off the group while it lives.
///
/// A program, and what it takes as the same on all replicas, must be equal on all ranks, or their variables would
/// drift apart. State is made equal: each variable that the group did not write last, and each random key, becomes
/// rank 0's. Tensors that differ are refused.
class Agreement {
 public:
  Agreement(const Specialization& trace, const Launch& launch, std::span<const Transaction::Use> uses,
            std::span<Tensor> keys);

  /// Called once the call's transaction has begun, and again once it has committed. A call that fails between the two
  /// may have succeeded on other ranks, so the next one broadcasts what it would have written.
  void begin_writes();
  void end_writes() const;

 private:
  void broadcast(VariableState& variable) const;

  runtime::Transport& transport_;
  std::scoped_lock<std::mutex> lock_;
  std::span<const Transaction::Use> uses_;
  /// False if another thread assigned a variable just before the transaction.
  bool undisturbed_ = true;
};

/// Throws in the name of `op` if the group has several processes, which the trace in progress could not reach.
void refuse_ranks_in_trace(std::string_view op, const Replicas& group);

}  // namespace plait::detail
