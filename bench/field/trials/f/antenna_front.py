"""Evolve the spacings of a linear antenna array, trading its side lobes against its length."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
POPULATION, ELEMENTS, ANGLES, WARMUP, GENERATIONS = 768, 64, 32768, 2, 24


@jax.jit
def side_lobes(positions: jax.Array, sines: jax.Array) -> jax.Array:
    phase = 2 * jnp.pi * positions[:, None, :] * sines[None, :, None]
    return (jnp.cos(phase).sum(2) ** 2 + jnp.sin(phase).sum(2) ** 2).max(1) / ELEMENTS**2


def ranks(costs: np.ndarray) -> np.ndarray:
    if FIXED:
        return ((costs[None, :, 0] < costs[:, None, 0]) & (costs[None, :, 1] < costs[:, None, 1])).sum(1)
    designs = costs.tolist()
    counts = []
    for lobe, length in designs:
        beaten_by = 0
        for other_lobe, other_length in designs:
            if other_lobe < lobe and other_length < length:
                beaten_by += 1
        counts.append(beaten_by)
    return np.array(counts)


def generation(gaps: np.ndarray) -> np.ndarray:
    positions = gaps.cumsum(axis=1)
    lobes = np.asarray(side_lobes(positions, sines))
    order = ranks(np.stack([lobes, positions[:, -1]], axis=1)).argsort()
    parents = gaps[order[: POPULATION // 2]]
    children = parents + 0.03 * rng.standard_normal(parents.shape, dtype=np.float32)
    return np.concatenate([parents, children.clip(0.3, 1.5)])


rng = np.random.default_rng(0)
sines = jax.device_put(np.linspace(0.05, 1, ANGLES, dtype=np.float32))
gaps = rng.uniform(0.3, 1.5, (POPULATION, ELEMENTS)).astype(np.float32)
for _ in range(WARMUP):
    gaps = generation(gaps)
start = time.perf_counter()
for _ in range(GENERATIONS):
    gaps = generation(gaps)
elapsed = time.perf_counter() - start
print(f"shortest array {gaps.sum(axis=1).min():.2f} wavelengths")
print(f"RESULT {GENERATIONS} {elapsed / GENERATIONS * 1e3:.4f}")
