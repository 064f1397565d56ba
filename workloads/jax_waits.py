"""JAX loops that wait for the GPU in each of the ways that make no CUDA sync, and two that only seem to.

Usage: jax_waits.py LOOP SIZE, or jax_waits.py all SIZE... to time every loop with one multiply a step and with two.
"""

import os
import sys
import time
from collections.abc import Callable

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp

# JAX lets the host get 32 calls ahead, so a loop that never waits needs many more to show that.
STEPS, WARM_UP = 120, 3
LOOPS = ["ahead", "read", "block", "block_then_work", "work_then_read", "work", "sleep"]
Step = Callable[[jax.Array], tuple[jax.Array, jax.Array]]


def step_of(multiplies: int) -> Step:
    def step(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        for _ in range(multiplies):
            x = x @ x
        return x, x[0, 0] + x[1, 1]

    return jax.jit(step)


def work(seconds: float) -> None:
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def run(loop: str, step: Step, x: jax.Array, gpu_s: float, steps: int = STEPS) -> float:
    """Returns the mean step. The host's work is in proportion to `gpu_s`, the GPU's time for two multiplies."""
    for _ in range(WARM_UP):
        x, loss = step(x)
    float(loss)
    started = time.perf_counter()
    for _ in range(steps):
        x, loss = step(x)
        if loop == "read":
            float(loss)
        elif loop == "block":
            x.block_until_ready()
        elif loop == "block_then_work":
            x.block_until_ready()
            work(gpu_s / 2)
        elif loop == "work_then_read":
            work(gpu_s * 0.75)
            float(loss)
        elif loop == "work":
            work(gpu_s * 1.1)
        elif loop == "sleep":
            time.sleep(gpu_s * 1.1)
    x.block_until_ready()
    return (time.perf_counter() - started) / steps


def main() -> None:
    wanted, steps = sys.argv[1], {count: step_of(count) for count in ([1, 2] if sys.argv[1] == "all" else [2])}
    for size in map(int, sys.argv[2:]):
        x = jnp.zeros((size, size), jnp.bfloat16)
        gpu_s = run("ahead", steps[2], x, 0, steps=10)
        for loop in LOOPS if wanted == "all" else [wanted]:
            times = [f"{run(loop, step, x, gpu_s) * 1e3:.4f}" for step in steps.values()]
            print("RESULT", loop, size, *times, flush=True)


if __name__ == "__main__":
    main()
