"""Measures what recording costs, beside a do-nothing CUPTI client, torch.profiler and Proton. Needs a GPU.

Each round has a fresh process for every tool, except that `train`, which the GPU bounds, keeps its own. They take
turns, so that a slow spell of the machine falls on all alike, and are stopped in between, so that a tool's background
threads slow no other. Every main thread runs on the same core, since virtual cores differ in speed. A tool's figure is
the median over the rounds of its time divided by the bare time, which is compared turn by turn. A second bare
process shows the noise.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from worker import FIRST_STEPS, Worker

HERE = Path(__file__).resolve().parent
TOOLS = ["bare", "gpuwhy", "null client", "torch.profiler", "Proton"]
NATIVE_TOOLS = TOOLS[:3]
STACK_TOOLS = ["bare", "gpuwhy", "--stacks none", "--stacks all", "--trace torch", "--sample cpu"]
# For each part on PyTorch: its tools, and its jobs.
PARTS = {
    "pytorch": (TOOLS, ["decode", "train"]),
    "stacks": ([*STACK_TOOLS, "torch.profiler with stacks"], ["decode"]),
    "model": (["bare", "gpuwhy", "--describe none", "--trace memory"], ["decode", "train"]),
    "watch": (["bare", "watch", "bare again"], ["decode", "decode_graph", "generate", "train"]),
}
# For each job: turns a round, and a turn's untimed and timed steps.
TURNS = {"decode": (20, 2, 3), "decode_graph": (10, 2, 20), "generate": (12, 1, 2), "train": (2, 2, 3)}
# How many workers fit the GPU.
AT_ONCE = {"decode": 30, "decode_graph": 30, "generate": 15}
NATIVE_TURNS = 2
Times = dict[str, dict[str, list[float]]]


class Bench:
    def __init__(self, gpuwhy: str, folder: Path) -> None:
        self.gpuwhy, self.folder = gpuwhy, folder
        self.launches, self.null_client = str(folder / "launches"), str(folder / "null_client.so")
        source = HERE.parents[1] / "workloads/launches.cu"
        toolkit = Path(shutil.which("nvcc") or sys.exit("nvcc is not on PATH")).resolve().parents[1]
        cupti = next(toolkit.rglob("libcupti.so")).parent
        headers = next(toolkit.rglob("cupti.h")).parent
        library = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", f"-I{headers}", f"-L{cupti}", "-lcupti"]
        builds = [
            [str(source), "-arch=native", "-o", self.launches],
            [str(HERE / "null_client.cpp"), *library, f"-Xlinker=-rpath={cupti}", "-o", self.null_client],
        ]
        compilers = [subprocess.Popen(["nvcc", "-std=c++17", "-O2", *build]) for build in builds]
        if any(compiler.wait() for compiler in compilers):
            sys.exit("nvcc failed")

    def under(self, tool: str, name: str) -> list[str]:
        """What goes before a command to run it under a tool."""
        if tool == "watch":
            # Being stopped between turns would count as a stall, and then as a hang.
            patience = ["--min-stall", "3600s", "--hang-after", "3600s"]
            return [self.gpuwhy, "watch", *patience, "-o", str(self.folder / f"{name}-saved"), "--"]
        if tool == "gpuwhy" or tool.startswith("--"):
            options, name = ([], name) if tool == "gpuwhy" else (tool.split(), name + tool.replace(" ", ""))
            return [self.gpuwhy, "run", "-f", "--no-report", *options, "-o", str(self.folder / name), "--"]
        return ["env", f"CUDA_INJECTION64_PATH={self.null_client}"] if tool == "null client" else []

    def native(self, mode: str, rounds: int, times: Times) -> None:
        for round_number in range(rounds):
            samples: dict[str, list[float]] = defaultdict(list)
            for turn in range(NATIVE_TURNS):
                for tool in rotated(NATIVE_TOOLS, round_number + turn):
                    samples[tool].append(self.ns_per_kernel(tool, mode))
            for tool in NATIVE_TOOLS:
                times[f"launches {mode}"][tool].append(statistics.median(samples[tool]))

    def ns_per_kernel(self, tool: str, mode: str) -> float:
        command = [*self.under(tool, mode), "sh", "-c", 'echo $$; exec "$@"', "sh", self.launches, mode, "5000", "15"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
            pid = int(first_line(run))
            # Threads are born on their parent's core, and must be moved off it.
            while run.poll() is None:
                pin(pid)
                time.sleep(0.03)
            return float(re.findall(r"ns_per_kernel=(\d+)", run.communicate()[0])[0])

    def pytorch(self, rounds: int, tools: list[str], job: str, times: Times) -> None:
        at_once = rounds if job == "train" else max(1, AT_ONCE[job] // len(tools))
        for first in range(0, rounds, at_once):
            numbers = range(first, min(first + at_once, rounds))
            # Starting takes longer than measuring, so several rounds' workers start together.
            groups = [
                {tool: Worker(self.under(tool, f"{job}{number}"), tool, job) for tool in rotated(tools, number)}
                for number in numbers[: 1 if job == "train" else None]
            ]
            workers = [worker for group in groups for worker in group.values()]
            for worker in workers:
                worker.start()
            try:
                for worker in workers:
                    worker.connection.recv()
                    worker.signal(signal.SIGSTOP)
                    pin(worker.pid)
                for tool, worker in groups[0].items() if job == "train" else []:
                    print(f"the first steps of train, {tool}: {sum(worker.turn(FIRST_STEPS)[:5]) / 1e3:.2f} s")
                for number, group in zip(numbers, itertools.cycle(groups)):
                    take_turns({tool: group[tool] for tool in tools}, job, number, times)
            finally:
                for worker in workers:
                    worker.dismiss()
                for worker in workers:
                    worker.process.join()

    def bytes_per_event(self, name: str) -> float:
        recording = self.folder / f"{name}.gpuwhy"
        size = sum(part.stat().st_size for part in (recording.iterdir() if recording.is_dir() else [recording]))
        tables = ("kernels", "copies", "api", "ranges")
        stats = [output_of([self.gpuwhy, "stats", table, str(recording), "--format", "json"]) for table in tables]
        return size / sum(int(row["count"]) for table in stats for row in json.loads(table))

    def seconds_to_end(self, is_recorded: bool) -> float:
        """From a million-kernel program's last line of output, and so including its own exit."""
        command = [self.gpuwhy, "run", "-f", "-o", str(self.folder / "million"), "--"] if is_recorded else []
        command += ["stdbuf", "-oL", self.launches, "stream", "100000", "10"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
            first_line(run)
            ended = time.perf_counter()
        return time.perf_counter() - ended


def rotated(tools: list[str], by: int) -> list[str]:
    return tools[by % len(tools) :] + tools[: by % len(tools)]


def pin(pid: int) -> None:
    """Puts a process's main thread on our last core, and its other threads on the rest."""
    *rest, last = sorted(os.sched_getaffinity(0))
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in map(int, os.listdir(f"/proc/{pid}/task")):
            os.sched_setaffinity(thread, [last] if thread == pid else rest)


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def first_line(run: "subprocess.Popen[str]") -> str:
    return (run.stdout.readline() if run.stdout else "") or sys.exit(f"{run.args!r} ended early")


def take_turns(workers: dict[str, Worker], job: str, round_number: int, times: Times) -> None:
    turns, untimed, timed = TURNS[job]
    samples: dict[str, list[float]] = defaultdict(list)
    for turn in range(turns):
        for tool in rotated(list(workers), round_number + turn):
            samples[tool].append(statistics.median(workers[tool].turn(untimed + timed)[untimed:]))
            pin(workers[tool].pid)
    # A shared machine's pace changes by a third within a second, so only neighbouring turns compare.
    for tool in workers:
        ratios = [own / bare for own, bare in zip(samples[tool], samples["bare"], strict=True)]
        times[job][tool].append(statistics.median(ratios) * statistics.median(samples["bare"]))


def summary(costs: list[float]) -> str:
    """The median, its standard error, and the least and the most."""
    error = 1.25 * statistics.stdev(costs) / len(costs) ** 0.5 if len(costs) > 1 else float("nan")
    return f"{statistics.median(costs):+.1f}% ± {error:.1f} ({min(costs):+.1f} to {max(costs):+.1f})"


def print_table(times: Times, tools: list[str]) -> None:
    print("| Workload | " + " | ".join(tools) + " |\n|---|" + "---|" * len(tools))
    for job, by_tool in times.items():
        bare = by_tool["bare"]
        cells = [f"{statistics.median(bare):.4g} {'ms' if job in TURNS else 'ns'}"]
        for tool in tools[1:]:
            costs = [100 * (traced / plain - 1) for traced, plain in zip(by_tool[tool], bare, strict=False)]
            cells.append(summary(costs) if costs else "")
        print(f"| {job} | " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuwhy", help="the built binary")
    parser.add_argument("--rounds", type=int, default=7)
    parts = ["pytorch", "stream", "graph", "report", "stacks", "model", "watch"]
    parser.add_argument("--alone", action="store_true", help="of the tools on PyTorch, measure only the first two")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(os.path.abspath(shutil.which(args.gpuwhy) or args.gpuwhy), Path(folder))
        for part in args.only:
            times: Times = defaultdict(lambda: defaultdict(list))
            if part == "report":
                ours = statistics.median(bench.seconds_to_end(is_recorded=True) for _ in range(3))
                bare = statistics.median(bench.seconds_to_end(is_recorded=False) for _ in range(3))
                print(f"report after a million kernels: {ours:.2f} s; the bare exit: {bare:.2f} s\n", flush=True)
                continue
            if part in ("stream", "graph"):
                tools, recordings = NATIVE_TOOLS, [part]
                bench.native(part, args.rounds, times)
            else:
                tools, jobs = PARTS[part]
                tools = tools[:3] if args.alone else tools
                recordings = {"stacks": ["decode0--stacksall"], "watch": []}.get(part, ["decode0", "train0"])
                for job in jobs:
                    bench.pytorch(args.rounds, tools, job, times)
            print_table(times, tools)
            sizes = ", ".join(f"{name} {bench.bytes_per_event(name):.1f}" for name in recordings)
            print(f"bytes an event: {sizes}\n" if sizes else "", flush=True)


if __name__ == "__main__":
    main()
