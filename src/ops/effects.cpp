#include "plait/ops/effects.h"

#include "ir/effects.h"
#include "plait/ops/manipulation.h"
#include "runtime/effects.h"
#include "tensor/trace.h"

namespace plait::detail {
namespace {

/// `value` with the condition's shape as its first axes.
Tensor aligned(const Tensor& value, const Shape& condition) {
  const Shape& shape = value.shape();
  if (shape.size() >= condition.size() && shape.slice(0, condition.size()) == condition) return value;
  bool broadcasts = shape.size() <= condition.size();
  for (int i = 0; broadcasts && i < shape.size(); ++i) {
    broadcasts = shape[i] == 1 || shape[i] == condition[condition.size() - shape.size() + i];
  }
  if (broadcasts) return broadcast_to(value, condition);
  fail("check: the message cannot show a ", value.type(), " for each element of a condition of shape ", condition,
       ". Reduce the condition with all, or leave that tensor out");
}

}  // namespace

void Message::add(const Tensor& value) {
  format += "{}";
  values.push_back(value);
}

void Message::add_text(std::string_view part) { format += ir::quote_in_message(part); }

bool is_known_to_hold(const Tensor& condition) {
  if (condition.dtype() != boolean) {
    fail("check: the condition must be boolean, but is ", condition.type(), "; compare it with something");
  }
  return !is_staging() && runtime::first_false(host_data(condition).get(), condition.size()) == condition.size();
}

void add_check(const Tensor& condition, Message message) {
  Tensors operands = {condition};
  for (const Tensor& value : message.values) operands.push_back(aligned(value, condition.shape()));
  emit_all(ir::check(std::move(message.format)), operands);
}

void add_print(Message message) { emit_all(ir::print(std::move(message.format)), message.values); }

}  // namespace plait::detail
