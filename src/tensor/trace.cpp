#include "tensor/trace.h"

#include "tensor/buffer.h"

namespace plait::detail {
namespace {

// Far more than programs nest.
constexpr int deepest_nesting = 100;

}  // namespace

Trace::Trace(std::string function)
    : parent_(innermost),
      depth_(parent_ != nullptr ? parent_->depth_ + 1 : 1),
      tag_(std::make_shared<TraceTag>(std::move(function))) {
  if (depth_ > deepest_nesting) {
    fail(tag_->function, ": traces are nested more than ", deepest_nesting, " deep. Recursion must end on a plain ",
         "argument; for a loop that depends on tensors, use while_loop");
  }
  innermost = this;
}

void Trace::end() {
  if (innermost == this) innermost = parent_;
}

std::optional<Tensor> Trace::read(const Variable& variable) {
  const Resume outside(parent_);
  return parent_ != nullptr ? parent_->read(variable) : std::nullopt;
}

std::optional<Tensor> Trace::write(const Variable& variable, const Tensor& value) {
  const Resume outside(parent_);
  return parent_ != nullptr ? parent_->write(variable, value) : value;
}

std::optional<Tensor> Trace::reserve(const random::Generator& generator, std::uint64_t count) {
  const Resume outside(parent_);
  return parent_ != nullptr ? parent_->reserve(generator, count) : std::nullopt;
}

int Trace::replica_count() { return parent_ != nullptr ? parent_->replica_count() : 1; }

const Tracer* Trace::own(const Tensor& x) const {
  if (!x.array().is_traced()) return nullptr;
  const auto& tracer = static_cast<const Tracer&>(x.array());
  return tracer.tag == tag_ ? &tracer : nullptr;
}

Tensor Trace::make_tracer(const Type& type, ir::Value value, Tensor primal) const {
  Ref<Tracer> tracer = make_ref<Tracer>(type, tag_, value, std::move(primal));
  if (tracer->primal.defined()) tracer->set_layer_tag(tracer->primal.array().layer_tag());
  return Tensor(std::move(tracer));
}

void Trace::check_alive(const Tensor& x) {
  if (!x.array().is_traced()) return;
  for (const Trace* trace = innermost; trace != nullptr; trace = trace->parent_) {
    if (trace->own(x) != nullptr) return;
  }
  refuse_leaked(x);
}

void refuse_leaked(const Tensor& x) {
  fail("this ", x.type(), " leaked from ", static_cast<const Tracer&>(x.array()).tag->function,
       ": it only stood for a value while that was traced, on the thread that traced it. Return it, or assign it to a ",
       "Variable");
}

}  // namespace plait::detail
