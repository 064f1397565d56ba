"""Measures what `--gpu-metrics` adds to `models.py train`, and its sampler's memory over time. Needs a GPU.

The counters are sampled for the whole GPU, so one training process serves: it takes turns with and without
a sampler beside it.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from run import first_line
from worker import FIRST_STEPS, Worker

STEPS = 15


def sampler_of(run: int) -> int:
    children = Path(f"/proc/{run}/task/{run}/children").read_text().split()
    return next(int(pid) for pid in children if b"sample-counters" in Path(f"/proc/{pid}/cmdline").read_bytes())


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuwhy", help="the built binary")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    gpuwhy, pipe = os.path.abspath(shutil.which(args.gpuwhy) or args.gpuwhy), subprocess.PIPE
    with tempfile.TemporaryDirectory() as folder:

        def under(name: str, *options: str) -> list[str]:
            return [gpuwhy, "run", "--no-report", "-o", f"{folder}/{name}", *options, "--"]

        def sampler(name: str) -> "subprocess.Popen[str]":
            command = [*under(name, "--gpu-metrics", "--no-gauges"), "sh", "-c", "echo; read -r _ || true"]
            run = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
            first_line(run)
            return run

        worker = Worker(under("train"), "gpuwhy", "train")
        worker.start()

        def step_ms() -> float:
            return statistics.median(worker.turn(STEPS))

        try:
            worker.connection.recv()
            worker.turn(FIRST_STEPS)
            costs = []
            for number in range(args.rounds):
                without = step_ms()
                with sampler(f"round{number}"):
                    costs.append(100 * (step_ms() / without - 1))
            print(f"train: {statistics.median(costs):+.2f}% ({min(costs):+.2f} to {max(costs):+.2f})")
            with sampler("long") as run:
                peaks = []
                for _ in range(5):
                    worker.turn(2 * STEPS)
                    peaks.append(peak_megabytes(sampler_of(run.pid)))
            print(f"sampler's peak memory after each {2 * STEPS} steps:", ", ".join(f"{peak:.0f} MB" for peak in peaks))
        finally:
            worker.dismiss()


if __name__ == "__main__":
    main()
