"""Spin up a three-pool model of soil carbon on a continental grid, month by month."""

import sys
import time

import cupy as cp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
CELLS, YEARS = 24_000_000, 10
SEASON = [float(-9 * np.cos(2 * np.pi * month / 12)) for month in range(12)]
Pools = tuple[cp.ndarray, cp.ndarray, cp.ndarray]

turn_over = cp.ElementwiseKernel(
    "float32 fast, float32 slow, float32 inert, float32 heat, float32 wet, float32 litter, float32 season",
    "float32 new_fast, float32 new_slow, float32 new_inert",
    """
    float rate = expf((heat + season) * 0.069f) * (wet * (wet * -2.4f + 3.1f));
    float from_fast = fast * rate * 0.04f, from_slow = slow * rate * 0.002f, from_inert = inert * rate * 0.0001f;
    new_fast = fast + litter - from_fast + from_slow * 0.3f;
    new_slow = slow + from_fast * 0.35f - from_slow;
    new_inert = inert + from_slow * 0.05f - from_inert;
    """,
    "turn_over",
)


def advance(pools: Pools, season: float) -> Pools:
    fast, slow, inert = pools
    warmth = cp.exp((temperature + season) * 0.069)
    rate = warmth * (moisture * (moisture * -2.4 + 3.1))
    from_fast = fast * rate * 0.04
    from_slow = slow * rate * 0.002
    from_inert = inert * rate * 0.0001
    fast = fast + litter - from_fast + from_slow * 0.3
    slow = slow + from_fast * 0.35 - from_slow
    inert = inert + from_slow * 0.05 - from_inert
    return fast, slow, inert


def advance_fixed(pools: Pools, season: float) -> Pools:
    return turn_over(*pools, temperature, moisture, litter, np.float32(season))


noise = cp.asarray(np.random.default_rng(0).random(CELLS, np.float32))
temperature, moisture, litter = noise * 20.0, noise * -0.6 + 0.8, noise * 0.03 + 0.01
pools = (litter * 10.0, litter * 80.0, litter * 100.0)
month_step = advance_fixed if FIXED else advance

for _ in range(3):
    pools = month_step(pools, 0.0)
cp.cuda.Device().synchronize()
start = time.perf_counter()
for year in range(YEARS):
    for season in SEASON:
        pools = month_step(pools, season)
    print(f"year {year + 1}: slow pool at the reference sites {pools[1][:256].get().mean():.4f} kg/m2")
cp.cuda.Device().synchronize()
months = YEARS * len(SEASON)
print(f"RESULT {months} {(time.perf_counter() - start) / months * 1e3:.4f}")
