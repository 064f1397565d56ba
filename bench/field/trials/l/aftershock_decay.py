"""Fit a self-exciting point process to the earthquake catalogue of each fault zone."""

import os
import sys
import time

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
EVENTS = [7310, 6144, 7905, 6671, 8032, 7022, 6459]
LONGEST, DAYS, ITERATIONS = 8192, 3650.0, 40


def misfit(theta: jax.Array, days: jax.Array, weights: jax.Array) -> jax.Array:
    background, offspring, decay = jnp.exp(theta)
    lag = days[:, None] - days[None, :]
    triggered = jnp.where(lag > 0, jnp.exp(-decay * jnp.abs(lag)), 0.0).sum(1)
    log_rate = jnp.log(background + offspring * decay * triggered)
    return (background * DAYS + jnp.sum(weights * (offspring - log_rate))) / LONGEST


@jax.jit
def descend(theta: jax.Array, days: jax.Array, weights: jax.Array) -> jax.Array:
    return theta - 0.5 * jax.grad(misfit)(theta, days, weights)


def fit(catalogue: np.ndarray) -> np.ndarray:
    quality = np.ones_like(catalogue)
    if FIXED:
        # Events on the last day trigger nothing, and carry no weight.
        spare = (0, LONGEST - len(catalogue))
        catalogue, quality = np.pad(catalogue, spare, constant_values=DAYS), np.pad(quality, spare)
    theta, days, weights = jax.device_put((np.array([0.0, -1.0, 0.0], np.float32), catalogue, quality))
    for _ in range(ITERATIONS):
        theta = descend(theta, days, weights)
    return np.exp(np.asarray(theta))


rng = np.random.default_rng(0)
catalogues = [np.sort(rng.uniform(0, DAYS, count)).astype(np.float32) for count in EVENTS]
fit(catalogues[0])
start = time.perf_counter()
for zone, catalogue in enumerate(catalogues[1:], 1):
    background, offspring, decay = fit(catalogue)
    print(f"zone {zone}: {background:.3f} a day, {offspring:.3f} aftershocks each, over {1 / decay:.2f} days")
zones = len(catalogues) - 1
print(f"RESULT {zones} {(time.perf_counter() - start) / zones * 1e3:.4f}")
