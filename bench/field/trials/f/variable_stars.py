"""Find the period of each star of a survey from its unevenly sampled light curve."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
FREQUENCIES, WARMUP, STARS_IN_FIELD = 400_000, 3, 9
VISITS = [1810, 1930, 1675, 2011, 1742, 1888]


@jax.jit
def periodogram(days: jax.Array, flux: jax.Array, frequencies: jax.Array) -> jax.Array:
    phase = 2 * jnp.pi * frequencies[:, None] * days[None, :]
    return (flux * jnp.cos(phase)).sum(1) ** 2 + (flux * jnp.sin(phase)).sum(1) ** 2


def light_curve(visits: int) -> tuple[np.ndarray, np.ndarray]:
    days = np.sort(rng.uniform(0, 300, visits))
    flux = np.sin(2 * np.pi * days / rng.uniform(0.3, 20)) + rng.normal(0, 0.4, visits)
    return days.astype(np.float32), (flux - flux.mean()).astype(np.float32)


def best_period(days: np.ndarray, flux: np.ndarray) -> float:
    if FIXED:
        days, flux = (np.pad(column, (0, 2048 - len(column))) for column in (days, flux))
    power = periodogram(days, flux, grid_on_device)
    return 1 / float(grid[np.asarray(power).argmax()])


rng = np.random.default_rng(0)
grid = np.linspace(0.02, 4, FREQUENCIES, dtype=np.float32)
grid_on_device = jax.device_put(grid)
stars = [light_curve(visits) for visits in VISITS for _ in range(STARS_IN_FIELD)]
for star in stars[:WARMUP]:
    best_period(*star)
periods = []
start = time.perf_counter()
for star in stars:
    periods.append(best_period(*star))
elapsed = time.perf_counter() - start
print(f"median period {np.median(periods):.3f} days")
print(f"RESULT {len(stars)} {elapsed / len(stars) * 1e3:.4f}")
