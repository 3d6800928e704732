#include "plait/nn/parameters.h"

#include "nn/support.h"
#include "plait/ops/ops.h"
#include "plait/transforms/jit.h"

namespace plait::nn {
namespace {

void check_decay(std::optional<double> decay) { check_within("WeightAverage", "the decay", decay.value_or(0), 0, 1); }

void check_same_model(const Parameters& averages, const Parameters& parameters) {
  for (const auto& [path, average] : averages) {
    const auto found = parameters.find(path);
    if (found == parameters.end() || found->second.shape() != average.shape()) {
      fail("WeightAverage: the model has no parameter ", path, " of shape ", average.shape(),
           "; give the model that the average was made from");
    }
  }
}

}  // namespace

void WeightAverage::start(const Parameters& parameters) {
  check_decay(decay);
  count = Variable(zeros({}, i64), Trainable::no);
  for (const auto& [path, parameter] : parameters) averages[path] = Variable(widened(parameter.value()), Trainable::no);
}

void WeightAverage::take_in(const Parameters& parameters) const {
  static const auto blend =
      detail::jit_pure("nn.weight_average", [](const WeightAverage& self, const Parameters& latest) {
        check_same_model(self.averages, latest);
        check_decay(self.decay);
        const Tensor seen = self.count.value();
        const Tensor share = self.decay ? where(seen == 0, 1, full({}, 1 - *self.decay)) : 1 / astype(seen + 1, f32);
        for (const auto& [path, average] : self.averages) {
          const Tensor old = average.value();
          average.assign(old + share * (astype(latest.at(path).value(), old.dtype()) - old));
        }
        self.count.assign(seen + 1);
      });
  blend(*this, parameters);
}

void WeightAverage::exchange(const Parameters& parameters) const {
  static const auto swap = detail::jit_pure("nn.swap_weights", [](const Parameters& kept, const Parameters& model) {
    check_same_model(kept, model);
    for (const auto& [path, average] : kept) {
      const Variable& parameter = model.at(path);
      const Tensor old = parameter.value();
      parameter.assign(astype(average.value(), parameter.dtype()));
      average.assign(astype(old, average.dtype()));
    }
  });
  swap(averages, parameters);
}

}  // namespace plait::nn
