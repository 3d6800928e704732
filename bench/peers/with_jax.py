"""The cases in JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from batching import MAX_BATCH, behind_queue, measure_crowd
from jax import Array, lax
from jax_agents import adam_start, adam_update, dqn, ppo, search
from trial import Arrays, Call, Trial, block_names, folded, run, third_result


def conv(x: Array, kernel: Array, padding: str = "SAME") -> Array:
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def dense(weights: Arrays, name: str, x: Array) -> Array:
    return x.reshape(len(x), -1) @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def two_by_two(x: Array) -> Array:
    """Pooling over axes 2 and 4 of this is faster than lax.reduce_window, above all in the gradient."""
    return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)


KEY = jax.random.key(0)
SWEEP: dict[str, Callable[..., Array]] = {
    "add": lambda a, b: a + b,
    "add_row": lambda a, row: a + row,
    "scale": lambda a: a * 2,
    "divide": lambda a, b: a / b,
    "compare": lambda a, b: a < b,
    "where": lambda mask, a: jnp.where(mask, a, 0),
    "bits": lambda integers: integers ^ (integers >> 3),
    "to_bf16": lambda a: a.astype(jnp.bfloat16),
    "sqrt": lambda b: jnp.sqrt(b),
    "exp": lambda a: jnp.exp(a),
    "log": lambda b: jnp.log(b),
    "pow": lambda b, a: b**a,
    "sin": lambda a: jnp.sin(a),
    "tanh": lambda a: jnp.tanh(a),
    "erf": lambda a: lax.erf(a),
    "sigmoid": lambda a: jax.nn.sigmoid(a),
    "sum": lambda b: b.sum(),
    "sum_rows": lambda a: a.sum(1),
    "sum_columns": lambda a: a.sum(0),
    "max_rows": lambda a: a.max(1),
    "argmax_rows": lambda a: a.argmax(1),
    "variance_rows": lambda a: a.var(1),
    "cumulative_sum": lambda a: a.cumsum(1),
    "sort": lambda a: jnp.sort(a),
    "top_k": lambda a: lax.top_k(a, 8)[0],
    "transpose": lambda a: a.T,
    "slice": lambda a: a[1:, ::2],
    "flip": lambda a: jnp.flip(a, 1),
    "concat": lambda a, b: jnp.concatenate((a, b), 1),
    "pad": lambda a: jnp.pad(a, 1),
    "take_rows": lambda a, positions: jnp.take(a, positions, 0),
    "take_columns": lambda a, positions: jnp.take(a, positions, 1),
    "scatter_add": lambda a, positions: a.at[positions].add(a),
    "matmul": lambda a, b: a @ b,
    "matvec": lambda a, row: a @ row,
    "batched_matmul": lambda stack: jnp.einsum("bik,bjk->bij", stack, stack),
    "conv": lambda images, kernel: conv(images, kernel),
    "max_pool": lambda images: two_by_two(images).max((2, 4)),
    "avg_pool": lambda images: two_by_two(images).mean((2, 4)),
    "resize": lambda images: jax.image.resize(
        images, (len(images), 2 * images.shape[1], 2 * images.shape[2], images.shape[3]), "bilinear"
    ),
    "random_uniform": lambda a, key: jax.random.uniform(key, a.shape),
    "random_normal": lambda a, key: jax.random.normal(key, a.shape),
    "softmax": lambda a: jax.nn.softmax(a),
    "layer_norm": lambda a, row: jax.nn.standardize(a) * row + row,
    "gelu": lambda a: jax.nn.gelu(a, approximate=False),
}


def dispatch(trial: Trial) -> None:
    x, twice = jnp.asarray(trial.inputs()["x"]), jax.jit(lambda x: x * 2)
    if trial.name == "dispatch/eager":
        trial.measure("jax", lambda: (x * x).block_until_ready())
    else:
        trial.measure("jax", lambda: twice(x).block_until_ready(), first=True)


def mnist_training(trial: Trial, dropout: float) -> Call:
    inputs = trial.inputs()
    batch = jnp.asarray(inputs["x"]), jnp.asarray(inputs["labels"])
    state = adam_start({name: jnp.array(inputs[name]) for name in inputs if name.endswith(("weight", "bias"))})

    def loss_of(weights: Arrays, key: Array, x: Array, labels: Array) -> Array:
        weights, x = jax.tree.map(
            lambda each: each.astype(jnp.bfloat16 if trial.in_bf16 else jnp.float32), (weights, x)
        )
        x = jax.nn.relu(conv(x, weights["conv.weight"], "VALID") + weights["conv.bias"])
        x = jax.nn.relu(dense(weights, "hidden", two_by_two(x).max((2, 4))))
        x = jnp.where(jax.random.bernoulli(key, 1.0 - dropout, x.shape), x / (1 - dropout), 0)
        logits = dense(weights, "out", x).astype(jnp.float32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def advance(old: tuple[Any, ...], x: Array, labels: Array) -> tuple[tuple[Any, ...], Array]:
        key = jax.random.fold_in(KEY, old[3].astype(jnp.uint32))
        loss, gradients = jax.value_and_grad(loss_of)(old[0], key, x, labels)
        return adam_update(old, gradients), loss

    def step() -> Array:
        nonlocal state
        state, loss = advance(state, *batch)
        return loss.block_until_ready()

    return step


def mnist(trial: Trial) -> None:
    trial.measure("jax", mnist_training(trial, 0.2), lambda: third_result(mnist_training(trial, 0)), first=True)


def rollout(trial: Trial) -> None:
    def cost(gains: Array, start: Array) -> Array:
        def advance(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            angle, speed = state
            faster = speed + 0.01 * (jnp.tanh(gains[0] * angle + gains[1] * speed) - 9.81 * jnp.sin(angle))
            return (angle + 0.01 * faster, faster), angle**2

        return jnp.mean(lax.scan(advance, (start, jnp.zeros_like(start)), None, 1000)[1])

    gradient, operands = jax.jit(jax.grad(cost)), [jnp.asarray(x) for x in trial.operands(cost)]
    trial.measure("jax", lambda: gradient(*operands).block_until_ready(), first=True)


def compiled_tower(inputs: Arrays, dtype: Any = jnp.float32) -> Callable[[Any], tuple[Array, Array]]:
    convolutions = [name.removesuffix(".conv.weight") for name in inputs if name.endswith(".conv.weight")]
    heads = {name: inputs[name] for name in inputs if name.startswith(("moves", "hidden", "score"))}

    @jax.jit
    def forward(weights: Arrays, x: Array) -> tuple[Array, Array]:
        def layer(name: str, y: Array, skipped: Any = 0) -> Array:
            return jax.nn.relu(conv(y, weights[name][0]) + weights[name][1] + skipped)

        x = layer("stem", x)
        for block in block_names(inputs):
            x = layer(f"{block}.second", layer(f"{block}.first", x), x)
        hidden = jax.nn.relu(dense(weights, "hidden", layer("value", x)))
        return jax.nn.softmax(dense(weights, "moves", layer("policy", x))), jnp.tanh(dense(weights, "score", hidden))

    weights = heads | {name: folded(inputs, name) for name in convolutions}
    return functools.partial(forward, jax.tree.map(lambda x: jnp.asarray(x, dtype), weights))


def tower(trial: Trial) -> None:
    dtype = jnp.bfloat16 if trial.in_bf16 else jnp.float32
    forward, x = compiled_tower(trial.inputs(), dtype), jnp.asarray(trial.inputs()["x"], dtype)
    trial.measure("jax", lambda: jax.block_until_ready(forward(x)), first=True)


def crowd(trial: Trial) -> None:
    forward, boards = compiled_tower(trial.inputs()), trial.inputs()["x"]
    for power in range(min(len(boards), MAX_BATCH).bit_length()):
        forward(boards[: 1 << power])
    measure_crowd(trial, "jax", boards, behind_queue(lambda batch: jax.device_get(forward(batch))))


def adam(trial: Trial, update: Callable[..., Any]) -> None:
    gradient = jnp.asarray(trial.inputs()["a"])
    state = adam_start(gradient * 1e-3)

    def step() -> None:
        nonlocal state
        state = update(state, gradient)
        state[0].block_until_ready()

    trial.measure("jax", step, lambda: state[0])


def sweep(trial: Trial) -> None:
    _, op, _, mode = trial.name.split("/")
    if op == "adam":
        adam(trial, jax.jit(adam_update, donate_argnums=0) if mode == "compiled" else adam_update)
        return
    operands = [KEY if x.dtype == "uint64" else jnp.asarray(x) for x in trial.operands(SWEEP[op])]
    body = jax.jit(SWEEP[op]) if mode == "compiled" else SWEEP[op]
    trial.measure("jax", lambda: body(*operands).block_until_ready())


if __name__ == "__main__":
    towers = {"tower": tower, "large": tower}
    agents = {"search": search, "ppo": ppo, "dqn": dqn}
    run({"dispatch": dispatch, "mnist": mnist, "rollout": rollout, "crowd": crowd, "sweep": sweep, **towers, **agents})
