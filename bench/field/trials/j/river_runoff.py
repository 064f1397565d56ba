"""Advance a bucket model of many catchments by one day of hourly rain forecasts at a time."""

import os
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
FIXED = "fixed" in sys.argv[1:]
CATCHMENTS, MEMBERS, HOURS, WARMUP, DAYS = 16384, 1024, 24, 2, 12


def simulate_day(storage: jax.Array, rain: jax.Array, drainage: jax.Array) -> tuple[jax.Array, jax.Array]:
    def hour(water: jax.Array, rainfall: jax.Array) -> tuple[jax.Array, None]:
        water = water + rainfall[:, None]
        return water - drainage * water * jnp.tanh(water / 80.0), None

    return jax.lax.scan(hour, storage, rain)


rng = np.random.default_rng(0)
forecasts = [jax.device_put(rng.random((HOURS, CATCHMENTS), np.float32)) for _ in range(WARMUP + DAYS)]
drainage = jax.device_put(rng.uniform(0.01, 0.1, MEMBERS).astype(np.float32))
storage = jax.device_put(np.full((CATCHMENTS, MEMBERS), 20.0, np.float32))
if FIXED:
    simulate_day = jax.jit(simulate_day)
for day, rain in enumerate(forecasts):
    if day == WARMUP:
        storage.block_until_ready()
        start = time.perf_counter()
    storage, _ = simulate_day(storage, rain, drainage)
storage.block_until_ready()
elapsed = time.perf_counter() - start
print(f"mean storage {np.asarray(storage).mean():.2f} mm")
print(f"RESULT {DAYS} {elapsed / DAYS * 1e3:.4f}")
