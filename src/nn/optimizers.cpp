#include "plait/nn/optimizers.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "nn/support.h"
#include "plait/ops/ops.h"
#include "plait/transforms/jit.h"

namespace plait::nn {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();
/// Far above any useful loss scale, and far from where it or its inverse leaves `f32`.
constexpr double largest_scale = 0x1p64;

bool matches(const std::vector<std::string>& patterns, const std::string& path) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const std::string& pattern) { return fnmatch(pattern.c_str(), path.c_str(), 0) == 0; });
}

void check(const Schedule& schedule) {
  const auto at_least = [](std::string_view name, std::int64_t value, std::int64_t least) {
    if (value < least) fail("Schedule: ", name, " must be at least ", least, ", but is ", value);
  };
  at_least("warmup_steps", schedule.warmup_steps, 0);
  if (schedule.decay == Decay::none) {
    if (schedule.decay_steps != 0) fail("Schedule: decay_steps is ", schedule.decay_steps, ", so choose a decay");
    return;
  }
  at_least("decay_steps", schedule.decay_steps, 1);
  check_within("Schedule", "decay_to", schedule.decay_to, 0, 1);
  if (schedule.decay >= Decay::exponential && schedule.decay_to == 0) {
    fail("Schedule: an exponential or staircase decay needs a decay_to above 0");
  }
}

void check(const LossScaling& scaling) {
  check_within("LossScaling", "minimum", scaling.minimum, 1 / largest_scale, largest_scale);
  check_within("LossScaling", "initial", scaling.initial, scaling.minimum, largest_scale);
  check_within("LossScaling", "growth", scaling.growth, 1, largest_scale);
  check_within("LossScaling", "growth_interval", static_cast<double>(scaling.growth_interval), 1, unbounded);
  check_within("LossScaling", "backoff", scaling.backoff, 0, 1);
}

void check(const UpdateOptions& options, const Parameters& parameters) {
  check(options.schedule);
  if (options.loss_scaling) check(*options.loss_scaling);
  check_within("optimizer", "clip_value", options.clip_value.value_or(0), 0, unbounded);
  check_within("optimizer", "clip_norm", options.clip_norm.value_or(0), 0, unbounded);
  check_within("optimizer", "accumulate", static_cast<double>(options.accumulate), 1, unbounded);
  for (const auto* patterns : {&options.frozen, &options.undecayed}) {
    for (const std::string& pattern : *patterns) {
      if (std::none_of(parameters.begin(), parameters.end(),
                       [&](const auto& p) { return matches({pattern}, p.first); })) {
        fail("optimizer: the pattern \"", pattern, "\" matches no parameter; paths look like \"",
             parameters.begin()->first, "\", and * stands for any text");
      }
    }
  }
}

void check(const SgdOptions& sgd) {
  check_within("Sgd", "momentum", sgd.momentum, 0, 1);
  check_within("Sgd", "weight_decay", sgd.weight_decay, 0, unbounded);
  if (sgd.nesterov && sgd.momentum == 0) fail("Sgd: nesterov needs a momentum above 0");
}

void check(const AdamOptions& adam) {
  for (const double beta : {adam.beta1, adam.beta2}) {
    const bool valid = beta >= 0 && beta < 1;
    if (!valid) fail("Adam: each beta must be at least 0 and below 1, but one is ", beta);
  }
  check_within("Adam", "epsilon", adam.epsilon, 0, unbounded);
  check_within("Adam", "weight_decay", adam.weight_decay.value_or(0), 0, unbounded);
}

void check_settings(const Optimizer& optimizer) {
  check(optimizer.options, optimizer.made_for.variables);
  std::visit([](const auto& chosen) { check(chosen); }, optimizer.rule);
}

/// Which of the `Slots` each parameter needs under an optimizer's present settings.
struct NeededSlots {
  explicit NeededSlots(const Optimizer& optimizer)
      : second_moment(std::holds_alternative<AdamOptions>(optimizer.rule)),
        first_moment(second_moment || std::get<SgdOptions>(optimizer.rule).momentum > 0),
        accumulated(optimizer.options.accumulate > 1) {}

  bool second_moment, first_moment, accumulated;
};

[[noreturn]] void refuse_change(std::string_view missing) {
  fail("update: the optimizer's settings were changed so that it needs ", missing,
       ", which it was made without; make a new optimizer with those settings");
}

/// The slots of a parameter that the optimizer moves. One that was frozen at the start has none.
Optimizer::Slots slots_of(const Optimizer& optimizer, const std::string& path) {
  const auto found = optimizer.slots.find(path);
  Optimizer::Slots slots = found != optimizer.slots.end() ? found->second : Optimizer::Slots();
  const NeededSlots needed(optimizer);
  if ((needed.first_moment && !slots.first_moment.defined()) ||
      (needed.second_moment && !slots.second_moment.defined())) {
    refuse_change("moments for " + path);
  }
  if (needed.accumulated && !slots.accumulated.defined()) refuse_change("a sum of gradients for " + path);
  return slots;
}

/// The gradients of the parameters that the optimizer moves, as wide floats.
NamedTensors gradients_to_apply(const Optimizer& optimizer, const Parameters& parameters, const NamedTensors& given) {
  for (const auto& entry : given) {
    if (!optimizer.made_for.variables.contains(entry.first) && !matches(optimizer.options.frozen, entry.first)) {
      fail("update: there is a gradient for ", entry.first, ", which the optimizer's model does not have");
    }
  }
  NamedTensors gradients;
  for (const auto& [path, own] : optimizer.made_for.variables) {
    if (matches(optimizer.options.frozen, path)) continue;
    if (!parameters.contains(path))
      fail("update: the model has no ", path, "; give the one that the optimizer was made from");
    if (parameters.at(path).id() != own.id()) {
      fail("update: the optimizer was made for another model, whose ", path, " is another variable; make one for this ",
           "model, or replace the weights of that one with nn::copy_weights or io::load");
    }
    if (!given.contains(path))
      fail("update: there is no gradient for ", path, "; to leave it alone, list it as frozen");
    const Tensor& gradient = given.at(path);
    if (gradient.shape() != own.shape())
      fail("update: ", path, " is ", own.type(), ", but its gradient is ", gradient.type());
    gradients[path] = astype(gradient, accumulator_of(own.dtype()));
  }
  return gradients;
}

void clip_gradients(NamedTensors& gradients, const UpdateOptions& options) {
  if (const auto limit = options.clip_value) {
    for (auto& entry : gradients) entry.second = clip(entry.second, -*limit, *limit);
  }
  if (options.clip_norm) {
    const Tensor scale = minimum(*options.clip_norm / (global_norm(gradients) + 1e-6), 1);
    for (auto& entry : gradients) entry.second *= astype(scale, entry.second.dtype());
  }
}

Tensor all_finite(const NamedTensors& tensors) {
  Tensor finite = ones({}, boolean);
  for (const auto& entry : tensors) finite = finite && all(isfinite(entry.second));
  return finite;
}

void adapt(const Optimizer::LossScale& scale, const LossScaling& scaling, const Tensor& finite) {
  const Tensor streak = where(finite, scale.streak.value() + 1, 0);
  const Tensor grows = streak >= scaling.growth_interval;
  const Tensor factor = scale.factor.value();
  const Tensor next = where(finite, where(grows, factor * scaling.growth, factor), factor * scaling.backoff);
  scale.factor.assign(clip(next, scaling.minimum, largest_scale));
  scale.streak.assign(where(grows, 0, streak));
  scale.skipped.assign(scale.skipped.value() + astype(!finite, i64));
}

/// Assigns to a variable, unless this call is skipped or only accumulates.
struct Writer {
  /// No value if every call counts.
  Tensor due;

  void operator()(const Variable& variable, const Tensor& value) const {
    const Tensor stored = astype(value, variable.dtype());
    variable.assign(due.defined() ? where(due, stored, variable.value()) : stored);
  }
};

/// Advances one parameter's slots by its gradient, and returns what to subtract from it.
using Rule = std::function<Tensor(const Optimizer::Slots&, const Tensor& gradient)>;

Rule make_rule(const SgdOptions& sgd, const Tensor& rate, const Tensor& /*step*/, const Writer& write) {
  return [=](const Optimizer::Slots& slots, const Tensor& gradient) {
    if (sgd.momentum == 0) return rate * gradient;
    const Tensor velocity = sgd.momentum * slots.first_moment.value() + gradient;
    write(slots.first_moment, velocity);
    return rate * (sgd.nesterov ? gradient + sgd.momentum * velocity : velocity);
  };
}

// With the bias corrections c1 and c2, the step rate (m / c1) / (sqrt(v / c2) + epsilon) equals
// (rate sqrt(c2) / c1) m / (sqrt(v) + epsilon sqrt(c2)), which takes one root and one division for each element.
Rule make_rule(const AdamOptions& adam, const Tensor& rate, const Tensor& step, const Writer& write) {
  const auto correction = [&](double beta) { return -expm1(astype(step + 1, f32) * std::log(beta)); };
  const Tensor root = sqrt(correction(adam.beta2));
  const Tensor size = rate * root / correction(adam.beta1);
  const Tensor epsilon = adam.epsilon * root;
  return [=](const Optimizer::Slots& slots, const Tensor& given) {
    // A square that overflowed would stop the parameter for good. The step does not depend on the gradient's scale.
    const double limit = std::sqrt(finfo(given.dtype()).max) / 2;
    const Tensor gradient = where(isinf(given), given, clip(given, -limit, limit));
    const Tensor m = adam.beta1 * slots.first_moment.value() + (1 - adam.beta1) * gradient;
    const Tensor v = adam.beta2 * slots.second_moment.value() + (1 - adam.beta2) * gradient * gradient;
    write(slots.first_moment, m);
    write(slots.second_moment, v);
    return size * m / (sqrt(v) + epsilon);
  };
}

double weight_decay_of(const Optimizer& optimizer) {
  if (const auto* sgd = std::get_if<SgdOptions>(&optimizer.rule)) return sgd->weight_decay;
  return std::get<AdamOptions>(optimizer.rule).weight_decay.value_or(optimizer.decoupled_decay ? 0.01 : 0);
}

void take_step(const Parameters& parameters, const Optimizer& optimizer, const NamedTensors& given) {
  const UpdateOptions& options = optimizer.options;
  check_settings(optimizer);
  NamedTensors gradients = gradients_to_apply(optimizer, parameters, given);
  Writer write;
  if (options.loss_scaling) {
    if (!optimizer.loss_scale.factor.defined()) refuse_change("a loss scale");
    write.due = all_finite(gradients);
    adapt(optimizer.loss_scale, *options.loss_scaling, write.due);
  }
  Tensor step = optimizer.steps.value();
  write(optimizer.steps, step + 1);

  if (options.accumulate > 1) {
    const Tensor moves = (step + 1) % options.accumulate == 0;
    step = floor_divide(step, options.accumulate);
    for (auto& [path, gradient] : gradients) {
      const Variable accumulated = slots_of(optimizer, path).accumulated;
      const Tensor total = accumulated.value() + gradient;
      write(accumulated, where(moves, 0, total));
      gradient = total / options.accumulate;
    }
    write.due = write.due.defined() ? write.due && moves : moves;
  }
  clip_gradients(gradients, options);

  const Tensor rate = optimizer.learning_rate.value() * options.schedule(step);
  const Rule rule =
      std::visit([&](const auto& settings) { return make_rule(settings, rate, step, write); }, optimizer.rule);
  for (auto& [path, gradient] : gradients) {
    Tensor value = widened(parameters.at(path).value());
    if (const double decay = weight_decay_of(optimizer); decay > 0 && !matches(options.undecayed, path)) {
      if (optimizer.decoupled_decay) {
        value -= rate * decay * value;
      } else {
        gradient += decay * value;
      }
    }
    write(parameters.at(path), value - rule(slots_of(optimizer, path), gradient));
  }
}

Tensor decay_factor(const Schedule& schedule, const Tensor& step) {
  const Tensor progress = astype(maximum(step - schedule.warmup_steps, 0), f32) / schedule.decay_steps;
  const auto falling = [&](const Tensor& from_one) { return schedule.decay_to + (1 - schedule.decay_to) * from_one; };
  switch (schedule.decay) {
    case Decay::linear: return falling(1 - minimum(progress, 1));
    case Decay::cosine: return falling(0.5 + 0.5 * cos(std::numbers::pi * minimum(progress, 1)));
    case Decay::exponential: return pow(schedule.decay_to, progress);
    default: return pow(schedule.decay_to, floor(progress));
  }
}

}  // namespace

Tensor Schedule::operator()(const Tensor& step) const {
  settings_watch.read();
  check(*this);
  const Tensor factor = decay == Decay::none ? ones_like(step, f32) : decay_factor(*this, step);
  return warmup_steps == 0 ? factor : factor * minimum(astype(step + 1, f32) / warmup_steps, 1);
}

Optimizer::Optimizer(const Parameters& parameters, double rate, std::variant<SgdOptions, AdamOptions> settings,
                     UpdateOptions around, bool decoupled)
    : learning_rate(tensor(rate), Trainable::no),
      steps(tensor(0, i64), Trainable::no),
      rule(settings),
      options(std::move(around)),
      decoupled_decay(decoupled),
      made_for{parameters} {
  if (parameters.empty()) fail("optimizer: the model has no trainable variables; list its layers in PLAIT_FIELDS");
  check_within("optimizer", "the learning rate", rate, 0, unbounded);
  check_settings(*this);
  if (options.loss_scaling) {
    loss_scale = {.factor = Variable(tensor(options.loss_scaling->initial), Trainable::no),
                  .streak = Variable(tensor(0, i64), Trainable::no),
                  .skipped = Variable(tensor(0, i64), Trainable::no)};
  }

  const NeededSlots needs(*this);
  for (const auto& entry : parameters) {
    if (matches(options.frozen, entry.first)) continue;
    const auto slot_if = [&](bool needed) {
      return needed ? Variable(zeros_like(entry.second.value(), accumulator_of(entry.second.dtype())), Trainable::no)
                    : Variable();
    };
    slots[entry.first] = {.first_moment = slot_if(needs.first_moment),
                          .second_moment = slot_if(needs.second_moment),
                          .accumulated = slot_if(needs.accumulated)};
  }
}

Tensor Optimizer::scale_factor() const {
  settings_watch.read();
  return options.loss_scaling && loss_scale.factor.defined() ? loss_scale.factor.value() : Tensor();
}

Tensor Optimizer::scaled(const std::vector<Tensor>& results, const Tensor& factor) {
  if (results.empty()) fail("value_and_grad: the function must return a floating scalar first, but returns no tensor");
  const Tensor& loss = results.front();
  return factor.defined() && is_floating(loss.dtype()) ? loss * factor : loss;
}

NamedTensors Optimizer::unscaled(NamedTensors gradients, const Tensor& factor) {
  if (!factor.defined()) return gradients;
  const Tensor inverse = 1 / factor;
  for (auto& entry : gradients) entry.second = entry.second * inverse;
  return gradients;
}

void Optimizer::apply(const Parameters& parameters, const NamedTensors& gradients) const {
  // Compiled, so that an eager update is one transaction and one pass over memory too.
  static const auto compiled = detail::jit_pure("nn.update", take_step);
  compiled(parameters, *this, gradients);
  if (detail::current_watch == nullptr) return;
  // The caller's trace is right only while these two are the same variables. Reading both puts that in its key, even
  // if one of them is captured and the other is an argument.
  for (const Parameters* side : {&made_for.variables, &parameters}) {
    for (const auto& entry : *side) std::ignore = entry.second.value();
  }
}

Tensor global_norm(const NamedTensors& tensors) {
  std::vector<Tensor> norms = {zeros({})};
  for (const auto& entry : tensors) norms.push_back(vector_norm(widened(entry.second)));
  return vector_norm(stack(norms));
}

}  // namespace plait::nn
