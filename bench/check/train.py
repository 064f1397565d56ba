"""Times the `train` job of workloads/models.py. With the argument `anomaly`, it runs under `detect_anomaly`.

It prints a line once it is warm, and waits for one, so that several can start up together and then take turns.
"""

import statistics
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "workloads"))
import models

torch.autograd.set_detect_anomaly("anomaly" in sys.argv)
step, seconds = models.train(), []
for _ in range(3):
    step()
print("ready", flush=True)
sys.stdin.readline()
for _ in range(11):
    started = time.perf_counter()
    step()
    seconds.append(time.perf_counter() - started)
print(f"{statistics.median(seconds) * 1e3:.1f}", flush=True)
