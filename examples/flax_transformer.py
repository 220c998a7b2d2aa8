"""Trains a small Flax transformer with JAX's softmax and loss and with softly's, and compares the losses.

The model learns to repeat the first half of each sequence. Its batch is sharded over all of JAX's devices. It
then completes a sequence under `jit`, with a key as the seed. It needs JAX and Flax.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import softly

TOKENS, HALF, HEADS, WIDTH, ROWS_A_DEVICE = 16, 8, 4, 64, 32
# Of the first loss. It leaves room for float32's rounding to grow from step to step.
TOLERANCE = 1e-3


class Functions(NamedTuple):
    attend: Callable[[Any, float], Any]
    loss: Callable[[Any, Any], Any]


STOCK = Functions(
    lambda scores, scale: jax.nn.softmax(scores * scale, where=jnp.tri(scores.shape[-1], dtype=bool)),
    lambda logits, target: optax.softmax_cross_entropy_with_integer_labels(logits, target).mean(),
)
SOFTLY = Functions(
    lambda scores, scale: softly.softmax(scores, scale=scale, causal=True), softly.cross_entropy
)


class Transformer(nn.Module):  # type: ignore[misc]
    functions: Functions

    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, tokens: Any) -> Any:
        x = nn.Embed(TOKENS, WIDTH)(tokens) + nn.Embed(2 * HALF, WIDTH)(jnp.arange(tokens.shape[1]))
        normal = nn.LayerNorm()(x)
        query, key, value = (nn.DenseGeneral((HEADS, WIDTH // HEADS))(normal) for _ in range(3))
        weights = self.functions.attend(jnp.einsum("bqhd,bkhd->bhqk", query, key), (WIDTH // HEADS) ** -0.5)
        x += nn.DenseGeneral(WIDTH, (-2, -1))(jnp.einsum("bhqk,bkhd->bqhd", weights, value))
        return nn.Dense(TOKENS)(nn.LayerNorm()(x))


def batch_of(step: int) -> Any:
    half = jax.random.randint(jax.random.key(step), (ROWS_A_DEVICE * jax.device_count(), HALF), 0, TOKENS)
    rows = jax.sharding.NamedSharding(
        jax.sharding.Mesh(jax.devices(), "rows"), jax.sharding.PartitionSpec("rows")
    )
    return jax.device_put(jnp.tile(half, 2), rows)


def train(model: Transformer, steps: int) -> tuple[Any, list[float]]:
    def loss_of(parameters: Any, batch: Any) -> Any:
        return model.functions.loss(model.apply(parameters, batch)[:, HALF - 1 : -1], batch[:, HALF:])

    def update(parameters: Any, state: Any, batch: Any) -> tuple[Any, Any, Any]:
        loss, gradients = jax.value_and_grad(loss_of)(parameters, batch)
        changes, state = optimizer.update(gradients, state)
        return optax.apply_updates(parameters, changes), state, loss

    optimizer, compiled = optax.adam(3e-3), jax.jit(update)
    parameters = jax.jit(model.init)(jax.random.key(0), batch_of(0))
    state, losses = optimizer.init(parameters), []
    for step in range(steps):
        parameters, state, loss = compiled(parameters, state, batch_of(step))
        losses.append(float(loss))
    return parameters, losses


def complete(model: Transformer, parameters: Any, prompts: Any, key: Any) -> Any:
    def extend(position: Any, tokens: Any) -> Any:
        logits = model.apply(parameters, tokens)[:, position - 1]
        return tokens.at[:, position].set(softly.sample(logits, top_p=0.9, seed=key, step=position))

    return jax.lax.fori_loop(HALF, 2 * HALF, extend, jnp.pad(prompts, ((0, 0), (0, HALF))))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60, help="at least 1 (default: 60)")
    steps = parser.parse_args(arguments).steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    model = Transformer(SOFTLY)
    with jax.default_matmul_precision("highest"):
        (_, theirs), (parameters, ours) = train(Transformer(STOCK), steps), train(model, steps)
    for step in sorted({*range(0, steps, 10), steps - 1}):
        print(f"step {step}: JAX's loss {theirs[step]:.6f}, softly's {ours[step]:.6f}")
    agree = all(abs(own - stock) <= TOLERANCE * theirs[0] for stock, own in zip(theirs, ours, strict=True))
    print(f"the losses {'agree' if agree else 'DIFFER'}, to {TOLERANCE:.0e} of the first")

    prompts = batch_of(steps)[:, :HALF]
    tokens = jax.jit(functools.partial(complete, model))(parameters, prompts, jax.random.key(1))
    print(f"{float((tokens[:, HALF:] == prompts).mean()):.0%} of the drawn tokens repeat their prompt")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
