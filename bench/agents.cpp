// Reinforcement learning on CartPole, compiled whole. Each side draws its own random numbers while it is timed, so
// the check is of one step of a new agent, on draws that are saved.

#include <numbers>

#include "models.h"
#include "trial.h"

namespace plait::bench {
namespace {

struct Mlp {
  Mlp(int outputs, const Generator& seed) : first(4, 64, seed), second(64, 64, seed), last(64, outputs, seed) {}

  nn::Dense first, second, last;
  PLAIT_FIELDS(first, second, last);

  Tensor operator()(const Tensor& x) const { return last(tanh(second(tanh(first(x))))); }
};

/// The entry of each row that its action names.
Tensor of_actions(const Tensor& rows, const Tensor& actions) {
  return squeeze(take_along_axis(rows, expand_dims(actions, -1)), -1);
}

template <class Model>
void save(const Trial& trial, const Model& model, NamedTensors inputs) {
  inputs.merge(io::state_of(model));
  trial.save_inputs(inputs);
}

// PPO, with the sizes of PureJaxRL.

constexpr int carts = 4, steps = 128, epochs = 4, minibatches = 4, updates = 10;

/// The next state of each cart, and whether its episode has ended.
std::pair<Tensor, Tensor> push(const Tensor& state, const Tensor& action) {
  const std::vector<Tensor> parts = unstack(state, 1);
  const Tensor &speed = parts[1], &angle = parts[2], &spin = parts[3];
  const Tensor force = (20 * astype(action, f32) - 10 + 0.05 * square(spin) * sin(angle)) / 1.1;
  const Tensor turn = (9.8 * sin(angle) - cos(angle) * force) / (0.5 * (4.0 / 3 - 0.1 * square(cos(angle)) / 1.1));
  const Tensor next = state + 0.02 * stack({speed, force - 0.05 * turn * cos(angle) / 1.1, spin, turn}, 1);
  return {next, abs(next[{slice(), 0}]) > 2.4 || abs(next[{slice(), 2}]) > std::numbers::pi / 15};
}

struct ActorCritic {
  explicit ActorCritic(const Generator& seed) : actor(2, seed), critic(1, seed) {}

  Mlp actor, critic;
  PLAIT_FIELDS(actor, critic);
};

/// What one update draws: uniform numbers that choose the actions, the starts of new episodes, and the minibatches.
struct Draws {
  Tensor choices, starts, order;
  PLAIT_FIELDS(choices, starts, order);

  static Draws from(const Generator& seed) {
    return {random::uniform(seed, {steps, carts}), random::uniform(seed, {steps, carts, 4}, -0.05, 0.05),
            reshape(argsort(random::uniform(seed, {epochs, steps * carts})), {epochs * minibatches, -1})};
  }
};

struct Experience {
  Tensor states, actions, log_chances, values, ended;
  PLAIT_FIELDS(states, actions, log_chances, values, ended);
};

struct Ppo {
  ActorCritic model = perturbed(ActorCritic(Generator(0)));
  nn::Adam optimizer{model};

  std::pair<Tensor, Experience> play(const Tensor& first, const Draws& draws) const {
    const auto step = [&](const Tensor& state, const std::pair<Tensor, Tensor>& drawn) {
      const Tensor logs = log_softmax(model.actor(state));
      const Tensor action = astype(drawn.first > exp(logs[{slice(), 0}]), i32);
      const auto [next, ended] = push(state, action);
      return std::pair(where(expand_dims(ended, 1), drawn.second, next),
                       Experience{state, action, of_actions(logs, action), squeeze(model.critic(state), 1), ended});
    };
    return scan(step, first, std::pair(draws.choices, draws.starts));
  }

  /// Generalized advantage estimation. Each step has a reward of 1.
  Tensor advantages_of(const Experience& played, const Tensor& last_state) const {
    using Pair = std::pair<Tensor, Tensor>;
    const auto step = [](const Pair& later, const Pair& now) {
      const auto& [value, ended] = now;
      const Tensor advantage = 1 - value + where(ended, 0, 0.99 * (later.second + 0.95 * later.first));
      return std::pair(Pair(advantage, value), advantage);
    };
    const Pair last(zeros({carts}), squeeze(model.critic(last_state), 1));
    return scan(step, last, Pair(played.values, played.ended), ScanOrder::reverse).second;
  }

  Tensor loss_of(const Experience& batch, const Tensor& advantages) const {
    const Tensor logs = log_softmax(model.actor(batch.states));
    const Tensor ratio = exp(of_actions(logs, batch.actions) - batch.log_chances);
    const Tensor gain = (advantages - mean(advantages)) / (stddev(advantages) + 1e-8);
    const Tensor error = squeeze(model.critic(batch.states), 1) - (batch.values + advantages);
    return mean(0.25 * square(error) - minimum(ratio * gain, clip(ratio, 0.8, 1.2) * gain) +
                0.01 * sum(exp(logs) * logs, 1));
  }

  /// Plays from `state` and learns from it. Gives the state that it reached, and the loss of each minibatch.
  std::pair<Tensor, Tensor> update(const Tensor& state, const Draws& draws) const {
    const auto [last, played] = play(state, draws);
    const auto all =
        map_tensors(std::pair(played, advantages_of(played, last)), [](const Tensor& x) { return flatten(x, 0, 1); });
    const auto learn = [&](const Tensor& same, const Tensor& rows) {
      const auto batch = map_tensors(all, [&](const Tensor& x) { return x[rows]; });
      auto [loss, gradients] = value_and_grad(model, [&] { return loss_of(batch.first, batch.second); });
      optimizer.update(model, gradients);
      return std::pair(same, loss);
    };
    return scan(learn, last, draws.order);
  }
};

void ppo(const Trial& trial) {
  const Generator seed(3);
  const Draws draws = Draws::from(seed);
  const Tensor start = draws.starts[0].to(trial.device);
  const Ppo agent, checked;
  save(trial, agent.model, {{"choices", draws.choices}, {"starts", draws.starts}, {"order", draws.order}});
  const auto train = jit([&](const Tensor& first) {
    return scan([&](const Tensor& state) { return agent.update(state, Draws::from(seed)); }, first, updates);
  });
  trial.measure([&] { return train(start); }, [&] { return checked.update(start, draws); });
}

// DQN, with a replay buffer that is full.

constexpr int capacity = 1'000'000, batch_size = 32, target_period = 100;

template <class Array>
struct Transitions {
  Array states, actions, rewards, next_states, ended;
  PLAIT_FIELDS(states, actions, rewards, next_states, ended);
};

struct Dqn {
  /// The buffer starts with copies of these transitions.
  explicit Dqn(const Transitions<Tensor>& some) {
    const auto filled = [](const Tensor& x) { return Variable(x[arange(capacity) % x.shape(0)], Trainable::no); };
    buffer = {filled(some.states), filled(some.actions), filled(some.rewards), filled(some.next_states),
              filled(some.ended)};
  }

  Mlp online = perturbed(Mlp(2, Generator(0))), target = perturbed(Mlp(2, Generator(0)));
  nn::Adam optimizer{online};
  Transitions<Variable> buffer;
  Variable count{tensor(0), Trainable::no};

  /// Stores a transition, and learns from those at `rows`.
  Tensor step(const Transitions<Tensor>& latest, const Tensor& rows) const {
    const auto store_and_sample = [&](const Variable& column, const Tensor& entry) {
      column.assign(index_update(column.value(), {count.value() % capacity}, entry));
      return column.value()[rows];
    };
    const Transitions<Tensor> batch{
        store_and_sample(buffer.states, latest.states), store_and_sample(buffer.actions, latest.actions),
        store_and_sample(buffer.rewards, latest.rewards), store_and_sample(buffer.next_states, latest.next_states),
        store_and_sample(buffer.ended, latest.ended)};
    const Tensor wanted = batch.rewards + where(batch.ended, 0, 0.99 * max(target(batch.next_states), 1));
    auto [loss, gradients] =
        value_and_grad(online, [&] { return mean(square(of_actions(online(batch.states), batch.actions) - wanted)); });
    optimizer.update(online, gradients);
    count.assign(count.value() + 1);
    cond(count.value() % target_period == 0, [&] { nn::copy_weights(online, target); }, [] {});
    return loss;
  }
};

void dqn(const Trial& trial) {
  const Generator seed(3);
  const Transitions<Tensor> some{random::normal(seed, {1000, 4}), random::integers(seed, {1000}, 0, 2),
                                 random::normal(seed, {1000}), random::normal(seed, {1000, 4}),
                                 random::bernoulli(seed, {1000}, 0.1)};
  const auto latest = map_tensors(some, [&](const Tensor& x) { return x[-1].to(trial.device); });
  const Dqn agent(some);
  save(trial, agent.online, io::state_of(some));
  const auto step = jit(
      [&](const Transitions<Tensor>& x) { return agent.step(x, random::integers(seed, {batch_size}, 0, capacity)); });
  // The rows of the check are among those that it stores, and it goes on past a copy to the target.
  trial.measure([&] { return step(latest); },
                [&] {
                  const Dqn checked(some);
                  const auto fixed = jit([&] { return checked.step(latest, 7 * arange(batch_size)); });
                  for (int i = 0; i < target_period; ++i) fixed();
                  return fixed();
                });
}

}  // namespace

Cases agent_cases() { return {{"ppo/cartpole", ppo}, {"dqn/million", dqn}}; }

}  // namespace plait::bench
