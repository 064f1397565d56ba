"""Sets `gpuwhy check` beside compute-sanitizer: what each finds, and how long memcheck takes; and nancheck beside
PyTorch's `detect_anomaly`. Needs a GPU."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[2] / "workloads"
GLOBAL_RACES = ["lost_update", "cleared_in_kernel", "reversed_in_place"]
HOST_RACES = ["refilled_early", "printed_early", "saved_early"]
TOOLS = {
    "initcheck": ["uninit_read", "half_written", "half_of_words", "unfilled_slice"],
    "racecheck": ["shared_race", "warp_race", "cleared_late", "summed_early", *GLOBAL_RACES],
    "synccheck": ["bad_sync", "divergent_barrier", "partial_sum"],
    "streamcheck": ["missing_fence", "two_writers", "early_total", *HOST_RACES],
    "nancheck": ["half_overflow"],
}
PADDED = ["into_neighbour", "copy_into_padding", "managed_into_neighbour", "memset_into_padding"]
OPTIONS = {"leak": ["--leak-check", "full"], **{case: ["--padding", "32"] for case in PADDED}}
# gpuwhy sets it by itself.
ENVIRONMENT = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, check=False, capture_output=True, text=True, env=ENVIRONMENT)
    return done.stdout + done.stderr


def build(name: str, folder: str) -> str:
    flags = ["-std=c++17", "-O2", "-g", "-lineinfo", "-arch=native"]
    subprocess.run(["nvcc", *flags, WORKLOADS / f"{name}.cu", "-o", f"{folder}/{name}"], check=True)
    return f"{folder}/{name}"


def compare(gpuwhy: str, folder: str, source: str, case: str) -> str:
    program = [sys.executable, str(WORKLOADS / source)] if source.endswith(".py") else [f"{folder}/{source[:-3]}", case]
    tool = next((tool for tool, cases in TOOLS.items() if case in cases), "memcheck")
    options, recording = OPTIONS.get(case, []), f"{folder}/{case}.gpuwhy"
    output_of([gpuwhy, "check", "--tool", tool, *options, "-o", recording, "--", *program])
    errors = json.loads(subprocess.check_output([gpuwhy, "report", recording, "--format", "json"]))["errors"]
    ours = f"`{errors[0]['kind']}`, line {errors[0]['line']}" if errors else "nothing"
    their_tool = "memcheck" if tool in ("streamcheck", "nancheck") else tool
    printed = output_of(["compute-sanitizer", "--tool", their_tool, *options, *program])
    line = re.search(rf"{source}:(\d+)", printed)
    theirs = "nothing" if re.search(r"SUMMARY: 0 ", printed) else f"found, line {line[1]}" if line else "found"
    return f"| `{case}` | {tool} | {ours} | {theirs} |"


def cases(gpuwhy: str, folder: str) -> None:
    planted = {
        (source, case): None
        for source in ("bugs.cu", "more_bugs.cu", "races.cu", "wrong_mask.py")
        for names in re.findall(r"BUG ((?:\w+, )*\w+)", (WORKLOADS / source).read_text().split("\n\n", 1)[1])
        for case in names.split(", ")
    }
    print("| Case | Tool | gpuwhy | compute-sanitizer |\n|---|---|---|---|")
    # One at a time, since some fault the GPU.
    for source, case in planted:
        print(compare(gpuwhy, folder, source, case), flush=True)


def speed(gpuwhy: str, folder: str, rounds: int) -> None:
    tools = {
        "gpuwhy": [gpuwhy, "check", "-f", "-o", f"{folder}/speed", "--"],
        "compute-sanitizer": ["compute-sanitizer"],
    }
    decode = [sys.executable, str(WORKLOADS / "models.py"), "decode"]
    for name, program in {"kernels 3": [f"{folder}/kernels", "3"], "decode": decode}.items():
        seconds: dict[str, list[float]] = {tool: [] for tool in tools}
        steps: dict[str, list[str]] = {tool: [] for tool in tools}
        for number in range(rounds if name == "decode" else 3 * rounds):
            for tool in sorted(tools, reverse=number % 2 == 0):
                started = time.perf_counter()
                steps[tool] += re.findall(r"step_ms=([\d.]+)", output_of([*tools[tool], *program]))
                seconds[tool].append(time.perf_counter() - started)
        for tool in tools:
            step = f", {statistics.median(map(float, steps[tool])):.1f} ms a step" if steps[tool] else ""
            print(f"{name} under {tool}: {statistics.median(seconds[tool]):.2f} s{step}", flush=True)


def start_training(gpuwhy: str, folder: str) -> dict[str, subprocess.Popen[str]]:
    train = [sys.executable, str(Path(__file__).with_name("train.py"))]
    commands = {
        "no tool": train,
        "nancheck": [gpuwhy, "check", "--tool", "nancheck", "-f", "-o", f"{folder}/train", "--", *train],
        "detect_anomaly": [*train, "anomaly"],
    }
    return {
        name: subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for name, command in commands.items()
    }


def nans(gpuwhy: str, folder: str) -> None:
    runs = start_training(gpuwhy, folder)
    for name, run in runs.items():
        if not (run.stdout and run.stdout.readline()):
            sys.exit(f"train did not start under {name}")
    for name, run in runs.items():
        milliseconds = run.communicate("\n")[0].strip()
        print(f"train under {name}: {milliseconds} ms a step, exit status {run.returncode}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuwhy", help="the built binary")
    parser.add_argument("--only", choices=["cases", "speed", "nans"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        if args.only != "nans":
            list(pool.map(lambda name: build(name, folder), ["bugs", "more_bugs", "races", "kernels"]))
        if args.only in (None, "cases"):
            cases(args.gpuwhy, folder)
        if args.only in (None, "speed"):
            speed(args.gpuwhy, folder, args.rounds)
        if args.only in (None, "nans"):
            nans(args.gpuwhy, folder)


if __name__ == "__main__":
    main()
