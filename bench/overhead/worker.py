"""Runs steps of models.py when asked, under one profiler. Usage: worker.py TOOL JOB...

It prints its process id when ready. Each line of input is `JOB STEPS`, and is answered with the steps' times in
milliseconds, as JSON.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "workloads"))
sys.path.insert(0, str(Path(__file__).parents[2] / "workloads/field"))
import models

WARM_UP_STEPS = 2
# What a tool does only for a program's first steps is no part of the cost of a step.
FIRST_STEPS, FIRST_SECONDS = 40, 3


@contextlib.contextmanager
def proton() -> Iterator[None]:
    from triton import profiler

    with tempfile.TemporaryDirectory() as folder:
        session = profiler.start(f"{folder}/proton")
        yield
        profiler.finalize(session)


def timed(step: Callable[[], object]) -> float:
    started = time.perf_counter()
    with torch.cuda.nvtx.range("step"):
        step()
        torch.cuda.synchronize()
    return (time.perf_counter() - started) * 1e3


def step_of(job: str) -> Callable[[], object]:
    if job != "generate":
        return getattr(models, job)()
    import jobs

    return jobs.generate("none").step


def main() -> None:
    steps = {job: step_of(job) for job in sys.argv[2:]}
    # The workers start side by side, so the libraries load now. Training would not fit the GPU five times over.
    for job in steps.keys() - {"train"}:
        for _ in range(2 if job == "generate" else FIRST_STEPS):
            timed(steps[job])
        until = time.monotonic() + FIRST_SECONDS
        while time.monotonic() < until:
            timed(steps[job])
    print(os.getpid(), flush=True)
    profilers = {
        "torch.profiler": torch.profiler.profile,
        "torch.profiler with stacks": lambda: torch.profiler.profile(with_stack=True),
        "Proton": proton,
    }
    with profilers.get(sys.argv[1], contextlib.nullcontext)():
        while line := sys.stdin.readline():
            job, count = line.split()
            # A step of `generate` is many tokens, of which the first warms up the rest.
            warm_up = 0 if job == "generate" else WARM_UP_STEPS
            times = [timed(steps[job]) for _ in range(warm_up + int(count))]
            if job == "train":
                # The other workers need the GPU's memory for their turn.
                torch.cuda.empty_cache()
            print(json.dumps(times[warm_up:]), flush=True)


if __name__ == "__main__":
    main()
