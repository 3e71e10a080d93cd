"""A small model of bytes in plain JAX, which compiles once for each of the job's `shapes`.

python examples/jax_loop.py [JOB]
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from toy_data import toy_job

import seqfeed

VOCABULARY, CONTEXT, WIDTH, RATE = 259, 4, 64, 2.0
Weights = dict[str, jax.Array]


def summed_loss(weights: Weights, tokens: jax.Array, labels: jax.Array) -> jax.Array:
    """Predicts each byte from the few before it."""
    padded, length = jnp.pad(tokens, ((0, 0), (CONTEXT, 0))), tokens.shape[1]
    states = sum(weights["embed"][n, padded[:, n : n + length]] for n in range(CONTEXT))
    scores = jax.nn.log_softmax(jnp.tanh(states) @ weights["output"])
    return -(scores * jax.nn.one_hot(labels, VOCABULARY)).sum()  # The one-hot of -100 is all 0.


@jax.jit
def update(
    weights: Weights, tokens: jax.Array, labels: jax.Array, scale: float
) -> tuple[Weights, jax.Array]:
    loss, gradients = jax.value_and_grad(lambda w: summed_loss(w, tokens, labels) * scale)(weights)
    return jax.tree.map(lambda w, gradient: w - RATE * gradient, weights, gradients), loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the field text, as bytes")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    shapes = {"embed": (CONTEXT, VOCABULARY, WIDTH), "output": (WIDTH, VOCABULARY)}
    weights = {name: jnp.asarray(rng.normal(0, 0.1, shape)) for name, shape in shapes.items()}
    with seqfeed.local(args.job or toy_job("jax_loop"), rank=0, world_size=1) as loader:
        for _ in range(args.epochs):
            for batch in loader:
                inputs = batch["text"], batch.labels("text"), batch.loss_scale("text")
                weights, loss = update(weights, *inputs)
                if batch.step % 50 == 0:
                    print(f"step {batch.step} loss {loss:.3f} shape {batch['text'].shape}")


if __name__ == "__main__":
    main()
