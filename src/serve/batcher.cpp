#include "plait/serve/batcher.h"

#include "plait/tensor/host_call.h"
#include "serve/dispatcher.h"

namespace plait {
namespace {

using Reason = serve::Dropped::Reason;

const char* explain(Reason reason) {
  if (reason == Reason::deadline) return "Evaluator: the request's deadline passed before its batch could start";
  if (reason == Reason::cancelled) return "Evaluator: the request was cancelled before its batch started";
  return "Evaluator: it has been shut down, and takes no more requests";
}

}  // namespace

serve::Dropped::Dropped(Reason reason) : Error(explain(reason)), reason_(reason) {}

namespace detail {

void Detacher::detach(const std::string& path, Variable& variable) {
  const auto [copy, is_new] = copies_.try_emplace(variable.id());
  if (is_new) {
    copy->second = Variable(place(state_.at(path)), variable.trainable() ? Trainable::yes : Trainable::no);
    weights_.copies.emplace(copy->second.id(), copy->second.value());
  }
  weights_.originals.try_emplace(variable.id(), path);
  variable = copy->second;
}

Tensor Detacher::place(const Tensor& x) const {
  // CPU devices share memory, and with one buffer they also share what the compiler derives from it.
  return is_cpu(device_) && is_cpu(x.device()) ? x : x.to(device_);
}

Batcher::Batcher(ServedFunction function, const Rows& example, Weights weights, const serve::Options& options)
    : dispatcher_(std::make_shared<Dispatcher>(std::move(function), example, std::move(weights), options)) {
  dispatcher_->start();
}

Batcher::Batcher(Batcher&&) noexcept = default;

Batcher& Batcher::operator=(Batcher&& other) noexcept {
  if (this == &other) return *this;
  close();
  dispatcher_ = std::move(other.dispatcher_);
  return *this;
}

Batcher::~Batcher() { close(); }

void Batcher::close() const {
  if (dispatcher_ && !dispatcher_->is_inherited()) dispatcher_->close();
}

std::shared_ptr<Dispatcher> Batcher::enter(std::string_view call) const {
  refuse_while_tracing(call);
  if (!dispatcher_) fail(call, ": the evaluator was moved from");
  if (dispatcher_->is_inherited()) {
    fail(call, ": the evaluator's threads stayed in the parent at fork; make a new evaluator in the child");
  }
  return dispatcher_;
}

Answer Batcher::evaluate(const Rows& input, const serve::RequestOptions& options) const {
  const NoCancellation uninterrupted;
  return enter("Evaluator")->evaluate(input, options);
}

void Batcher::submit(const Rows& input, const serve::RequestOptions& options, Callback callback,
                     bool runs_user_code) const {
  const NoCancellation uninterrupted;
  const std::shared_ptr<Dispatcher> dispatcher = enter("Evaluator::submit");
  auto request = std::make_unique<Request>(options);
  request->callback = std::move(callback);
  request->runs_user_code = runs_user_code;
  dispatcher->submit(std::move(request), input);
}

std::int64_t Batcher::publish(FunctionRef<Weights(std::span<const Device>)> take) const {
  const NoCancellation uninterrupted;
  return enter("Evaluator::publish")->runner.publish(take);
}

std::int64_t Batcher::version() const { return enter("Evaluator::version")->runner.version(); }

void Batcher::warm_up() const {
  const NoCancellation uninterrupted;
  enter("Evaluator::warm_up")->runner.warm_up();
}

serve::Statistics Batcher::statistics() const { return enter("Evaluator::statistics")->statistics(); }
void Batcher::reset_statistics() const { enter("Evaluator::reset_statistics")->reset_statistics(); }

void Batcher::shut_down() const {
  const std::shared_ptr<Dispatcher> dispatcher = enter("Evaluator::shut_down");
  dispatcher->refuse_in_callback("shut it down");
  dispatcher->close();
}

}  // namespace detail
}  // namespace plait
