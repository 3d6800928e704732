// MuZero's tree search, compiled whole and laid out as in mctx: the tree is one struct of arrays, the search is
// written for one game, and `vmap` makes a batch of it.

#include "models.h"
#include "trial.h"

namespace plait::bench {
namespace {

constexpr int games = 64, simulations = 400, actions = 16, width = 32;
constexpr int unvisited = -1;

/// A learned model of a game for two players.
struct Model {
  explicit Model(const Generator& seed)
      : dynamics(width, width, seed),
        policy(width, actions, seed),
        value(width, 1, seed),
        moves(random::normal(seed, {actions, width})) {}

  nn::Dense dynamics, policy, value;
  Variable moves;
  PLAIT_FIELDS(dynamics, policy, value, moves);
};

/// Each array has a row for each node. A value is that of the player who is to move, or for an edge, who moves.
struct Tree {
  Tensor states, visits, values, parents, moves;
  Tensor children, priors, edge_visits, edge_values;
  PLAIT_FIELDS(states, visits, values, parents, moves, children, priors, edge_visits, edge_values);
};

struct Descent {
  Tree tree;
  Tensor node, move, child;
  PLAIT_FIELDS(tree, node, move, child);
};

struct Ascent {
  Tree tree;
  Tensor node, value;
  PLAIT_FIELDS(tree, node, value);
};

Tree with_node(Tree tree, const Model& model, const Tensor& node, const Tensor& state) {
  tree.states = index_update(tree.states, {node}, state);
  tree.priors = index_update(tree.priors, {node}, softmax(model.policy(state)));
  tree.values = index_update(tree.values, {node}, tanh(model.value(state)[0]));
  tree.visits = index_update(tree.visits, {node}, 1);
  return tree;
}

/// Follows the PUCT rule from the root to an edge that has no node yet.
Descent descend(const Tree& whole) {
  const auto step = [](const Descent& at) {
    const Tree& tree = at.tree;
    const Tensor& node = at.child;
    const Tensor bonus = 1.25 * sqrt(tree.visits[node]) * tree.priors[node] / (1 + tree.edge_visits[node]);
    const Tensor move = argmax(tree.edge_values[node] + bonus);
    return Descent{tree, node, move, tree.children[{node, move}]};
  };
  const Tensor root = tensor(0);
  return while_loop([](const Descent& at) { return at.child != unvisited; }, step, Descent{whole, root, root, root});
}

/// Adds a leaf's value to each node and edge above it.
Tree back_up(const Tree& whole, const Tensor& leaf) {
  const auto step = [](const Ascent& at) {
    Tree tree = at.tree;
    const Tensor parent = tree.parents[at.node], move = tree.moves[at.node], count = tree.visits[parent];
    tree.edge_values = index_update(tree.edge_values, {parent, move}, -tree.values[at.node]);
    tree.edge_visits = index_update(tree.edge_visits, {parent, move}, 1, Combine::add);
    tree.values = index_update(tree.values, {parent}, (tree.values[parent] * count - at.value) / (count + 1));
    tree.visits = index_update(tree.visits, {parent}, count + 1);
    return Ascent{tree, parent, -at.value};
  };
  return while_loop([](const Ascent& at) { return at.node != 0; }, step, Ascent{whole, leaf, whole.values[leaf]}).tree;
}

/// The visits of each move from `state`, and its value.
std::pair<Tensor, Tensor> search(const Model& model, const Tensor& state) {
  const auto simulate = [&](const Tree& before, const Tensor& leaf) {
    auto [tree, node, move, child] = descend(before);
    tree.children = index_update(tree.children, {node, move}, leaf);
    tree.parents = index_update(tree.parents, {leaf}, node);
    tree.moves = index_update(tree.moves, {leaf}, move);
    const Tensor next = tanh(model.dynamics(tree.states[node]) + model.moves.value()[move]);
    return back_up(with_node(tree, model, leaf, next), leaf);
  };
  const Shape nodes{simulations + 1}, edges{simulations + 1, actions};
  const Tree empty{zeros({simulations + 1, width}), zeros(nodes), zeros(nodes), zeros(nodes, i32), zeros(nodes, i32),
                   full(edges, unvisited),          zeros(edges), zeros(edges), zeros(edges)};
  const Tree tree = scan(simulate, with_node(empty, model, tensor(0), state), arange(1, simulations + 1));
  return {tree.edge_visits[0], tree.values[0]};
}

void tree_search(const Trial& trial) {
  const Model model = perturbed(Model(Generator(0)));
  const Tensor states = tanh(floats({games, width})).to(trial.device);
  NamedTensors inputs = io::state_of(model);
  inputs.emplace("states", states);
  trial.save_inputs(inputs);
  const auto play = jit(vmap([&](const Tensor& state) { return search(model, state); }));
  // Rounding may decide between two moves now and then, so the check is of means over the games.
  trial.measure([&] { return play(states); },
                [&] {
                  const auto [visits, values] = play(states);
                  return std::pair(mean(visits, 0), mean(abs(values)));
                });
}

}  // namespace

Cases search_cases() { return {{"search/64x400", tree_search}}; }

}  // namespace plait::bench
