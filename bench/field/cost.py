"""Sets the report's estimate of what tracing added against what it really added. Needs a GPU.

A bare and a traced process of each job take turns on one core, as in bench/overhead. The traced one records only during
its turns. Usage: cost.py GPUWHY FOLDER [JOB...]
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from programs import ROOT

sys.path[:0] = [str(ROOT / "workloads"), str(ROOT / "workloads/field")]
JOBS = ["decode", "generate", "moe", "optimizer", "grad_norms", "jacobi"]
TURN_S = 0.15
# Processes of one program differ by a few percent, so each side has several.
PROCESSES = 3
TURNS = 3


def work(name: str) -> None:
    """Answers each line of input with the mean step of one turn."""
    import jobs
    import models
    import torch

    step = models.decode() if name == "decode" else getattr(jobs, name)("none").step
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    print(os.getpid(), flush=True)
    while sys.stdin.readline():
        torch.cuda.profiler.start()
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < TURN_S:
            step()
            count += 1
        torch.cuda.synchronize()
        mean_s = (time.perf_counter() - started) / count
        torch.cuda.profiler.stop()
        print(mean_s, flush=True)


def ask(worker: "subprocess.Popen[str]", is_first: bool = False) -> float:
    if not is_first:
        print(file=worker.stdin, flush=True)
    return float((worker.stdout.readline() if worker.stdout else "") or sys.exit(f"{worker.args!r} ended early"))


def recorder(gpuwhy: str, recording: Path) -> list[str]:
    return [gpuwhy, "run", "-f", "--no-report", "-c", "cudaProfilerApi", "-o", str(recording), "--"]


def row(gpuwhy: str, folder: Path, name: str) -> str:
    recordings = [folder / f"{name}{number}.gpuwhy" for number in range(PROCESSES)]

    def start(tool: list[str]) -> "subprocess.Popen[str]":
        words, pipe = [*tool, sys.executable, __file__, "--work", name], subprocess.PIPE
        return subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})

    workers = [start(tool) for recording in recordings for tool in ([], recorder(gpuwhy, recording))]
    *others, last = sorted(os.sched_getaffinity(0))
    for pid in [int(ask(worker, is_first=True)) for worker in workers]:
        for thread in map(int, os.listdir(f"/proc/{pid}/task")):
            # The backward pass has a thread of its own, which takes turns with the main one.
            launches = thread == pid or "autograd" in Path(f"/proc/{pid}/task/{thread}/comm").read_text()
            os.sched_setaffinity(thread, [last] if launches else others)
    turns = [[ask(worker) for worker in workers] for _ in range(TURNS)]
    for worker in workers:
        worker.communicate()
    bare, traced = (statistics.median(each for turn in turns for each in turn[side::2]) for side in (0, 1))
    estimates = []
    for recording in recordings:
        report = json.loads(subprocess.check_output([gpuwhy, "report", recording, "--format", "json"]))
        estimates.append(report["elapsed_ns"] / report["baseline_ns"] - 1)
    return f"| {name} | {bare * 1e3:.4g} | {traced / bare - 1:.1%} | {statistics.median(estimates):.1%} |"


def main() -> None:
    gpuwhy, folder, names = sys.argv[1], Path(sys.argv[2]), sys.argv[3:] or JOBS
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run([*recorder(gpuwhy, folder / "first"), "true"], check=True, capture_output=True)
    print("| Job | Bare step, ms | Added | Estimated |\n|---|---|---|---|")
    # One job at a time, since the processes of all would need more than 80 GB of the GPU.
    for name in names:
        print(row(gpuwhy, folder, name), flush=True)


if __name__ == "__main__":
    work(sys.argv[2]) if sys.argv[1] == "--work" else main()
