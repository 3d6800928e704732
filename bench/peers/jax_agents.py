"""The tree search, PPO and DQN in JAX, line for line as in bench/search.cpp and bench/agents.cpp."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from trial import Arrays, Trial

SIMULATIONS, UNVISITED = 400, -1
CARTS, STEPS, EPOCHS, MINIBATCHES, UPDATES = 4, 128, 4, 4, 10
CAPACITY, BATCH_SIZE, TARGET_PERIOD = 1_000_000, 32, 100
COLUMNS = ("states", "actions", "rewards", "next_states", "ended")


def adam_start(weights: Any) -> tuple[Any, ...]:
    return weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights), jnp.float32(0)


def adam_update(state: tuple[Any, ...], gradients: Any) -> tuple[Any, ...]:
    weights, first, second, steps = state
    first = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, first, gradients)
    second = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * new * new, second, gradients)
    correction = jnp.sqrt(1 - 0.999 ** (steps + 1))
    rate = 1e-3 * correction / (1 - 0.9 ** (steps + 1))
    weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8 * correction), weights, first, second)
    return weights, first, second, steps + 1


def weights_of(inputs: Arrays) -> Arrays:
    return {name: jnp.array(inputs[name]) for name in inputs if name.endswith(("weight", "bias", "moves"))}


def layer(weights: Arrays, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def mlp(weights: Arrays, x: Array, prefix: str = "") -> Array:
    for name in ("first", "second"):
        x = jnp.tanh(layer(weights, prefix + name, x))
    return layer(weights, f"{prefix}last", x)


def of_actions(rows: Array, actions: Array) -> Array:
    return jnp.take_along_axis(rows, actions[:, None], 1)[:, 0]


class Tree(NamedTuple):
    states: Array
    visits: Array
    values: Array
    parents: Array
    moves: Array
    children: Array
    priors: Array
    edge_visits: Array
    edge_values: Array


def with_node(tree: Tree, weights: Arrays, node: Any, state: Array) -> Tree:
    return tree._replace(
        states=tree.states.at[node].set(state),
        priors=tree.priors.at[node].set(jax.nn.softmax(layer(weights, "policy", state))),
        values=tree.values.at[node].set(jnp.tanh(layer(weights, "value", state)[0])),
        visits=tree.visits.at[node].set(1),
    )


def descend(tree: Tree) -> tuple[Array, ...]:
    def step(at: tuple[Array, ...]) -> tuple[Array, ...]:
        node = at[2]
        bonus = 1.25 * jnp.sqrt(tree.visits[node]) * tree.priors[node] / (1 + tree.edge_visits[node])
        move = jnp.argmax(tree.edge_values[node] + bonus)
        return node, move, tree.children[node, move]

    root: tuple[Array, ...] = (jnp.int32(0),) * 3
    leaf: tuple[Array, ...] = lax.while_loop(lambda at: at[2] != UNVISITED, step, root)
    return leaf


def back_up(whole: Tree, leaf: Array) -> Tree:
    """Under vmap, a loop whose test differs between games would select between whole trees in each step. This one goes
    on until all have reached the root, and drops the writes of those that are there, which is several times quicker."""

    def step(at: tuple[Tree, Array, Array]) -> tuple[Tree, Array, Array]:
        tree, node, value = at
        parent, move = tree.parents[node], tree.moves[node]
        count, row = tree.visits[parent], jnp.where(node != 0, parent, SIMULATIONS + 1)
        tree = tree._replace(
            edge_values=tree.edge_values.at[row, move].set(-tree.values[node], mode="drop"),
            edge_visits=tree.edge_visits.at[row, move].add(1, mode="drop"),
            values=tree.values.at[row].set((tree.values[parent] * count - value) / (count + 1), mode="drop"),
            visits=tree.visits.at[row].set(count + 1, mode="drop"),
        )
        return tree, parent, -value

    done: Tree = lax.while_loop(lambda at: lax.pmax(at[1], "games") != 0, step, (whole, leaf, whole.values[leaf]))[0]
    return done


def search_one(weights: Arrays, state: Array) -> tuple[Array, Array]:
    def simulate(leaf: Array, tree: Tree) -> Tree:
        node, move, _ = descend(tree)
        tree = tree._replace(
            children=tree.children.at[node, move].set(leaf),
            parents=tree.parents.at[leaf].set(node),
            moves=tree.moves.at[leaf].set(move),
        )
        following = jnp.tanh(layer(weights, "dynamics", tree.states[node]) + weights["moves"][move])
        return back_up(with_node(tree, weights, leaf, following), leaf)

    nodes, edges = jnp.zeros(SIMULATIONS + 1), jnp.zeros((SIMULATIONS + 1, len(weights["moves"])))
    states, links = jnp.zeros((len(nodes), len(state))), nodes.astype(jnp.int32)
    empty = Tree(states, nodes, nodes, links, links, jnp.full(edges.shape, UNVISITED), edges, edges, edges)
    tree = lax.fori_loop(1, SIMULATIONS + 1, simulate, with_node(empty, weights, 0, state))
    return tree.edge_visits[0], tree.values[0]


def search(trial: Trial) -> None:
    weights, states = weights_of(trial.inputs()), jnp.asarray(trial.inputs()["states"])
    play = jax.jit(jax.vmap(search_one, (None, 0), axis_name="games"))

    def means() -> tuple[Array, Array]:
        visits, values = play(weights, states)
        return visits.mean(0), jnp.abs(values).mean()

    trial.measure("jax", lambda: jax.block_until_ready(play(weights, states)), means, first=True)


def push(state: Array, action: Array) -> tuple[Array, Array]:
    _, speed, angle, spin = state.T
    force = (20 * action - 10 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * force) / (0.5 * (4 / 3 - 0.1 * jnp.cos(angle) ** 2 / 1.1))
    after = state + 0.02 * jnp.stack([speed, force - 0.05 * turn * jnp.cos(angle) / 1.1, spin, turn], 1)
    return after, (jnp.abs(after[:, 0]) > 2.4) | (jnp.abs(after[:, 2]) > jnp.pi / 15)


def ppo_loss(weights: Arrays, batch: tuple[Array, ...]) -> Array:
    states, actions, log_chances, values, advantages = batch
    logs = jax.nn.log_softmax(mlp(weights, states, "actor."))
    ratio = jnp.exp(of_actions(logs, actions) - log_chances)
    gain = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    error = mlp(weights, states, "critic.")[:, 0] - (values + advantages)
    clipped = jnp.minimum(ratio * gain, jnp.clip(ratio, 0.8, 1.2) * gain)
    return (0.25 * error**2 - clipped + 0.01 * (jnp.exp(logs) * logs).sum(1)).mean()


def ppo_update(agent: Any, first: Array, choices: Array, starts: Array, order: Array) -> tuple[Any, Array, Array]:
    def play(state: Array, drawn: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        logs = jax.nn.log_softmax(mlp(agent[0], state, "actor."))
        action = (drawn[0] > jnp.exp(logs[:, 0])).astype(jnp.int32)
        after, ended = push(state, action)
        value = mlp(agent[0], state, "critic.")[:, 0]
        return jnp.where(ended[:, None], drawn[1], after), (state, action, of_actions(logs, action), value, ended)

    def estimate(later: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        value, ended = now
        advantage = 1 - value + jnp.where(ended, 0, 0.99 * (later[1] + 0.95 * later[0]))
        return (advantage, value), advantage

    def learn(old: Any, rows: Array) -> tuple[Any, Array]:
        loss, gradients = jax.value_and_grad(ppo_loss)(old[0], tuple(x[rows] for x in columns))
        return adam_update(old, gradients), loss

    last, (*played, ended) = lax.scan(play, first, (choices, starts))
    after_last = jnp.zeros(CARTS), mlp(agent[0], last, "critic.")[:, 0]
    advantages = lax.scan(estimate, after_last, (played[3], ended), reverse=True)[1]
    columns = [x.reshape(-1, *x.shape[2:]) for x in (*played, advantages)]
    trained, losses = lax.scan(learn, agent, order)
    return trained, last, losses


def ppo(trial: Trial) -> None:
    inputs = trial.inputs()
    start, agent, key = jnp.asarray(inputs["starts"][0]), adam_start(weights_of(inputs)), jax.random.key(0)

    def update(carry: tuple[Any, Array], seed: Array) -> tuple[tuple[Any, Array], Array]:
        seeds = jax.random.split(seed, 3)
        choices = jax.random.uniform(seeds[0], (STEPS, CARTS))
        starts = jax.random.uniform(seeds[1], (STEPS, CARTS, 4), minval=-0.05, maxval=0.05)
        order = jnp.argsort(jax.random.uniform(seeds[2], (EPOCHS, STEPS * CARTS))).reshape(EPOCHS * MINIBATCHES, -1)
        trained, last, losses = ppo_update(*carry, choices, starts, order)
        return (trained, last), losses

    @functools.partial(jax.jit, donate_argnums=0)
    def train(old: Any, seed: Array, first: Array) -> tuple[Any, Array, Array]:
        seeds = jax.random.split(seed, UPDATES + 1)
        (trained, _), losses = lax.scan(update, (old, first), seeds[1:])
        return trained, seeds[0], losses

    def call() -> None:
        nonlocal agent, key
        agent, key, losses = train(agent, key, start)
        losses.block_until_ready()

    draws = [inputs[name] for name in ("choices", "starts", "order")]
    trial.measure("jax", call, lambda: jax.jit(ppo_update)(adam_start(weights_of(inputs)), start, *draws)[1:], True)


def dqn_step(state: Any, latest: tuple[Array, ...], rows: Array) -> tuple[Any, Array]:
    agent, target, buffer, count = state
    buffer = [column.at[count % CAPACITY].set(entry) for column, entry in zip(buffer, latest, strict=True)]
    states, actions, rewards, next_states, ended = (column[rows] for column in buffer)
    wanted = rewards + jnp.where(ended, 0, 0.99 * mlp(target, next_states).max(1))
    loss, gradients = jax.value_and_grad(lambda w: ((of_actions(mlp(w, states), actions) - wanted) ** 2).mean())(
        agent[0]
    )
    agent = adam_update(agent, gradients)
    target = jax.tree.map(functools.partial(jnp.where, (count + 1) % TARGET_PERIOD == 0), agent[0], target)
    return (agent, target, buffer, count + 1), loss


def dqn(trial: Trial) -> None:
    inputs = trial.inputs()
    latest = tuple(jnp.asarray(inputs[name][-1]) for name in COLUMNS)

    def stepper(rows_at: Any) -> Any:
        buffer = [jnp.asarray(inputs[name])[jnp.arange(CAPACITY) % len(inputs[name])] for name in COLUMNS]
        state = adam_start(weights_of(inputs)), weights_of(inputs), buffer, jnp.int32(0)
        advance = jax.jit(lambda old, new: dqn_step(old, new, rows_at(old[3])), donate_argnums=0)

        def step() -> Array:
            nonlocal state
            state, loss = advance(state, latest)
            return loss.block_until_ready()

        return step

    def sample(count: Array) -> Array:
        return jax.random.randint(jax.random.fold_in(jax.random.key(0), count), (BATCH_SIZE,), 0, CAPACITY)

    def checked() -> Array:
        step = stepper(lambda _: 7 * jnp.arange(BATCH_SIZE))
        return [step() for _ in range(TARGET_PERIOD + 1)][-1]

    trial.measure("jax", stepper(sample), checked, first=True)
