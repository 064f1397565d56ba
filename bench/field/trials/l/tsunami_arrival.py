"""Propagate a tsunami over a sloping ocean floor with the linear shallow-water equations."""

import os
import time

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp

SIDE, SPACING, DT, GRAVITY = 8192, 500.0, 1.0, 9.81
WARMUP, STEPS, REPORT_EVERY = 5, 600, 100
Ocean = tuple[jax.Array, jax.Array, jax.Array]


@jax.jit
def earthquake() -> tuple[Ocean, jax.Array]:
    y, x = jnp.meshgrid(*[jnp.arange(SIDE) / SIDE - 0.5] * 2, indexing="ij")
    height = 3.0 * jnp.exp(-((x / 0.01) ** 2) - (y / 0.04) ** 2)
    return (height, jnp.zeros_like(height), jnp.zeros_like(height)), 4000.0 - 3000.0 * x - 1000.0 * y


@jax.jit
def advance(ocean: Ocean, depth: jax.Array) -> Ocean:
    height, east, north = ocean
    pull = GRAVITY * DT / SPACING * depth
    east = east - pull * (jnp.roll(height, -1, 1) - height)
    north = north - pull * (jnp.roll(height, -1, 0) - height)
    outflow = east - jnp.roll(east, 1, 1) + north - jnp.roll(north, 1, 0)
    return height - DT / SPACING * outflow, east, north


@jax.jit
def buoy(ocean: Ocean) -> jax.Array:
    return ocean[0][SIDE // 2, SIDE // 2 + SIDE // 50]


ocean, depth = earthquake()
for _ in range(WARMUP):
    ocean = advance(ocean, depth)
buoy(ocean).block_until_ready()
start = time.perf_counter()
for step in range(1, STEPS + 1):
    ocean = advance(ocean, depth)
    if step % REPORT_EVERY == 0:
        print(f"{(WARMUP + step) * DT:.0f} s: {float(buoy(ocean)):.3f} m at the buoy")
jax.block_until_ready(ocean)
print(f"RESULT {STEPS} {(time.perf_counter() - start) / STEPS * 1e3:.4f}")
