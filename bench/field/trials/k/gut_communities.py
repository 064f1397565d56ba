"""Solve for the Lotka-Volterra equilibria of gut microbes under many diets, to eleven digits."""

import os
import time

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)

SPECIES, DIETS, STRENGTH, TOLERANCE, CHECK_EVERY, WARMUP, LIMIT = 6144, 4096, 0.7, 1e-11, 5, 3, 100


@jax.jit
def relax(abundance: jax.Array, interactions: jax.Array, capacity: jax.Array) -> tuple[jax.Array, jax.Array]:
    updated = jnp.maximum(capacity - interactions @ abundance, 0)
    return updated, jnp.abs(updated - abundance).max()


rng = np.random.default_rng(0)
bound = STRENGTH * np.sqrt(3 / SPECIES)
matrix = rng.uniform(-bound, bound, (SPECIES, SPECIES))
np.fill_diagonal(matrix, 0)
interactions = jax.device_put(matrix)
capacity = jax.device_put(rng.uniform(0.5, 1.5, (SPECIES, DIETS)))
abundance = capacity
for _ in range(WARMUP):
    abundance, change = relax(abundance, interactions, capacity)
abundance.block_until_ready()
start = time.perf_counter()
for iteration in range(1, LIMIT + 1):
    abundance, change = relax(abundance, interactions, capacity)
    if iteration % CHECK_EVERY == 0:
        largest = float(change)
        print(f"iteration {iteration}: largest change {largest:.2e}")
        if largest < TOLERANCE:
            break
abundance.block_until_ready()
elapsed = time.perf_counter() - start
print(f"{(np.asarray(abundance) > 0).mean():.1%} of the species survive")
print(f"RESULT {iteration} {elapsed / iteration * 1e3:.4f}")
