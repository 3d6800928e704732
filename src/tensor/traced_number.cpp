#include "tensor/traced_number.h"

#include <algorithm>

#include "tensor/trace.h"

namespace plait::detail {

TracedNumber::TracedNumber(ir::Op op, std::vector<Ptr> operands) : op_(op), operands_(std::move(operands)) {
  for (const Ptr& operand : operands_) depth_ = std::max(depth_, operand->depth_ + 1);
}

TracedNumber::Ptr TracedNumber::of(const Tensor& x) {
  return x.array().is_traced() ? static_cast<const Tracer&>(x.array()).number : nullptr;
}

Tensor TracedNumber::as_f64() const {
  std::unordered_map<const TracedNumber*, Tensor> emitted;
  return emit_once(emitted);
}

Tensor TracedNumber::emit_once(std::unordered_map<const TracedNumber*, Tensor>& emitted) const {
  if (!op_) return capture_ ? Tensor(capture_) : scalar(constant_, f64);
  if (const auto found = emitted.find(this); found != emitted.end()) return found->second;
  Tensors operands;
  for (const Ptr& operand : operands_) operands.push_back(operand->emit_once(emitted));
  return emitted[this] = emit(*op_, operands);
}

}  // namespace plait::detail
