#include "plait/ops/collectives.h"

#include "ops/promotion.h"
#include "plait/ops/dtypes.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "tensor/trace.h"

namespace plait {

namespace {

using detail::emit;
using ir::Op;

int group_size() {
  detail::Trace* const trace = detail::Trace::current();
  return trace != nullptr ? trace->replica_count() : 1;
}

Tensor all_reduce(Op combine, const Tensor& x) { return emit(ir::all_reduce(combine), {x}); }

}  // namespace

Tensor replica_id() { return emit(Op::replica_id); }

Tensor all_sum(const Tensor& x) { return all_reduce(Op::add, astype(x, detail::summed_dtype(x.dtype()))); }
Tensor all_max(const Tensor& x) { return all_reduce(Op::max, x); }
Tensor all_min(const Tensor& x) { return all_reduce(Op::min, x); }

Tensor all_mean(const Tensor& x) {
  return astype(all_sum(astype(x, detail::working_dtype(x.dtype()))) / group_size(), detail::floating_of(x.dtype()));
}

Tensor all_gather(const Tensor& x) { return emit(ir::all_gather(group_size()), {x}); }

Tensor reduce_scatter(const Tensor& x) {
  if (x.rank() == 0 || x.shape()[0] != group_size()) {
    fail("reduce_scatter: the first axis of ", x.shape(), " must have one entry for each of ", group_size(),
         " replicas");
  }
  return gather(all_sum(x), {replica_id()}, 0, OutOfRange::zero);
}

Tensor broadcast_from(const Tensor& x, int replica) {
  if (replica < 0 || replica >= group_size()) {
    fail("broadcast_from: there is no replica ", replica, " among ", group_size());
  }
  // Adding -0 changes no number, not even -0.
  const Tensor share = where(replica_id() == replica, x, detail::scalar(-0.0, x.dtype()));
  return all_reduce(x.dtype() == boolean ? Op::max : Op::add, share);
}

}  // namespace plait
