"""Simulate decades of seasonal measles epidemics in a chain of coupled towns."""

import os
import sys
import time

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
TOWNS, DAYS, WARMUP, YEARS = 4096, 364, 2, 24
ONSET, RECOVERY, COUPLING, IMPORTED = 1 / 8, 1 / 5, 0.01, 1e-7

State = dict[str, jax.Array]


@jax.jit
def advance(state: State, towns: State) -> State:
    season = 1 + towns["forcing"] * jnp.cos(2 * jnp.pi * state["day"] / DAYS)
    neighbours = (jnp.roll(state["infectious"], 1) + jnp.roll(state["infectious"], -1)) / 2
    pressure = (1 - COUPLING) * state["infectious"] + COUPLING * neighbours + IMPORTED
    caught = -state["susceptible"] * jnp.expm1(-towns["contact"] * season * pressure)
    fell_ill = ONSET * state["exposed"]
    return {
        "susceptible": state["susceptible"] + towns["births"] * (1 - state["susceptible"]) - caught,
        "exposed": state["exposed"] + caught - fell_ill,
        "infectious": (1 - RECOVERY) * state["infectious"] + fell_ill,
        "cases": state["cases"] + fell_ill,
        "day": state["day"] + 1,
    }


def run_year(state: State, towns: State) -> State:
    for _ in range(DAYS):
        state = advance(state, towns)
    return state


@jax.jit
def run_year_fixed(state: State, towns: State) -> State:
    return jax.lax.fori_loop(0, DAYS, lambda _, now: advance(now, towns), state, unroll=2)


rng = np.random.default_rng(0)
ranges = {"contact": (2.8, 3.8), "forcing": (0.1, 0.3), "births": (4e-5, 8e-5)}
towns = jax.device_put({name: rng.uniform(*ends, TOWNS).astype(np.float32) for name, ends in ranges.items()})
shares = {"susceptible": 0.06, "exposed": 4e-4, "infectious": 3e-4, "cases": 0.0}
state = jax.device_put({name: np.full(TOWNS, share, np.float32) for name, share in shares.items()})
state["day"] = jax.device_put(np.int32(0))
for year in range(WARMUP + YEARS):
    if year == WARMUP:
        jax.block_until_ready(state)
        start = time.perf_counter()
    state = (run_year_fixed if FIXED else run_year)(state, towns)
    if year % 8 == 1:
        print(f"year {year}: {np.asarray(state['cases']).mean():.4f} cases a head so far")
jax.block_until_ready(state)
elapsed = time.perf_counter() - start
print(f"RESULT {YEARS} {elapsed / YEARS * 1e3:.4f}")
