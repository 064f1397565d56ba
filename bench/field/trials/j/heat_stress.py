"""Track the highest wet-bulb temperature that each cell of a fine grid reaches during a heat wave."""

import sys
import time

import cupy as cp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
ROWS, COLUMNS, NEWTON, WARMUP, HOURS = 4096, 8192, 4, 2, 48
PSYCHROMETER = 0.665  # hPa/K

wet_bulb_fixed = cp.ElementwiseKernel(
    "float32 air, float32 vapour",
    "float32 wet",
    f"""
    float t = air;
    for (int pass = 0; pass < {NEWTON}; ++pass) {{
        float shifted = t + 243.5f;
        float saturation = expf(t * 17.67f / shifted) * 6.112f;
        float residual = saturation - vapour - (air - t) * {PSYCHROMETER}f;
        t -= residual / (saturation * 4302.6f / (shifted * shifted) + {PSYCHROMETER}f);
    }}
    wet = t;
    """,
    "wet_bulb",
)


def wet_bulb(air: cp.ndarray, vapour: cp.ndarray) -> cp.ndarray:
    wet = air
    for _ in range(NEWTON):
        shifted = wet + 243.5
        saturation = cp.exp(wet * 17.67 / shifted) * 6.112
        residual = saturation - vapour - (air - wet) * PSYCHROMETER
        slope = saturation * 4302.6 / (shifted * shifted) + PSYCHROMETER
        wet = wet - residual / slope
    return wet


rng = np.random.default_rng(0)
daily_mean = cp.asarray(24 + 12 * rng.random((ROWS, COLUMNS), np.float32))
vapour = cp.asarray(8 + 12 * rng.random((ROWS, COLUMNS), np.float32))
peak = cp.zeros((ROWS, COLUMNS), cp.float32)
solve = wet_bulb_fixed if FIXED else wet_bulb
for hour in range(WARMUP + HOURS):
    if hour == WARMUP:
        cp.cuda.Device().synchronize()
        start = time.perf_counter()
    air = daily_mean + float(6 * np.sin(2 * np.pi * hour / 24))
    cp.maximum(peak, solve(air, vapour), out=peak)
cp.cuda.Device().synchronize()
elapsed = time.perf_counter() - start
print(f"{(peak[:256].get() > 24).mean():.1%} of the northern cells passed 24 C")
print(f"RESULT {HOURS} {elapsed / HOURS * 1e3:.4f}")
