"""Measures how fast large traces open. Build first: cargo build --release -p gpuwhy -p xtask

kineto     a 1.06 GB PyTorch trace, beside HolisticTraceAnalysis (pip install HolisticTraceAnalysis)
recording  recordings of 10 and 100 million events
report     the whole analysis of recordings of a million kernels and of 100 million events
long       the same for real recordings, with their steps repeated to 100 million events
ranks      a simulated job of 1,024 ranks with 100,000 events each, whose clocks differ and of which one is slow
snapshot   a memory snapshot of 1 GB; writing it takes 10 GB of memory

Every run's totals are checked, and the exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILT = HERE.parents[1] / "target" / "release"
COPIES = 110
MILLION_KERNELS_EVENTS = 2_050_500
SLOW_RANK = 700
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
print(TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False))
"""


@dataclass
class Run:
    seconds: float
    user_seconds: float
    system_seconds: float
    peak_mb: float
    output: str

    def __str__(self) -> str:
        cpu = f"{self.user_seconds:6.2f} user {self.system_seconds:6.2f} system"
        return f"{self.seconds:7.2f} s {cpu} {self.peak_mb:6.0f} MB"


def measure(*command: str | Path) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {command}")
    return Run(time.perf_counter() - started, usage.ru_utime, usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output)


def gpuwhy(*arguments: str | Path) -> Run:
    return measure(BUILT / "gpuwhy", *arguments, "--format", "json")


def middle(name: str, runs: list[Run]) -> Run:
    """The median time, with the highest peak."""
    result = Run(
        statistics.median(run.seconds for run in runs),
        statistics.median(run.user_seconds for run in runs),
        statistics.median(run.system_seconds for run in runs),
        max(run.peak_mb for run in runs),
        runs[0].output,
    )
    print(f"{name:36}{result}   ({', '.join(f'{run.seconds:.2f}' for run in runs)})")
    return result


def meets(target: str, value: float, holds: bool) -> bool:
    print(f"{'met   ' if holds else 'MISSED'} {target}: {value:.1f}")
    return holds


def kineto(folder: Path, rounds: int) -> list[bool]:
    (folder / "hta").mkdir()
    seed, trace = HERE / "train.json.gz", folder / "hta" / "big.json"
    measure(sys.executable, HERE / "tile_kineto.py", seed, str(COPIES), trace)
    small, large = (json.loads(gpuwhy("stats", "summary", path).output)["kernels"] for path in (seed, trace))
    assert large == {key: COPIES * value for key, value in small.items()}

    before = [gpuwhy("report", trace) for _ in range(rounds)]
    hta = middle("HolisticTraceAnalysis", [measure(sys.executable, "-c", HTA, trace.parent)])
    ours = middle("gpuwhy report", before + [gpuwhy("report", trace) for _ in range(rounds)])
    assert json.loads(ours.output)["findings"]
    ratio = hta.seconds / ours.seconds
    return [meets("80 times as fast", ratio, ratio >= 80), meets("at most 400 MB", ours.peak_mb, ours.peak_mb <= 400)]


def on_recording(folder: Path, rounds: int, events: int, *command: str) -> Run:
    path = folder / f"{events}.gpuwhy"
    written = json.loads(measure(BUILT / "xtask", "recording", str(events), path).output)
    run = middle(f"{' '.join(command)}, {events:,} events", [gpuwhy(*command, path) for _ in range(rounds)])
    answer = json.loads(run.output)
    assert answer.get("summary", answer)["kernels"]["count"] == written["kernels"]
    return run


def meets_report_targets(run: Run) -> list[bool]:
    return [
        meets("at most 15 s", run.seconds, run.seconds <= 15),
        meets("at most 1,000 MB", run.peak_mb, run.peak_mb <= 1000),
    ]


def report(folder: Path, rounds: int) -> list[bool]:
    on_recording(folder, rounds, MILLION_KERNELS_EVENTS, "stats", "summary")
    on_recording(folder, rounds, MILLION_KERNELS_EVENTS, "report")
    return meets_report_targets(on_recording(folder, rounds, 100_000_000, "report"))


LONG_SEEDS = {
    **{
        job: HERE.parents[1] / f"workloads/field/recordings/{job}.gpuwhy"
        for job in ("attention", "optimizer", "pauses", "lightning")
    },
    "gpt2-training": HERE.parents[1] / "examples/recordings/gpt2-training.gpuwhy",
}


def long(folder: Path, rounds: int) -> list[bool]:
    results, path = [], folder / "long.gpuwhy"
    for name, seed in LONG_SEEDS.items():
        steps = [step for step in json.loads(gpuwhy("stats", "steps", seed).output) if not step["warm_up"]]
        query = "SELECT min(correlation) AS id FROM calls WHERE correlation > 0 AND start_ns >= {start_ns}"
        ids = [str(json.loads(gpuwhy("sql", seed, query.format(**steps[at])).output)[0]["id"]) for at in (1, -1)]
        measure(BUILT / "xtask", "lengthen", seed, *ids, "100000000", path)
        run = middle(f"report, {name}", [gpuwhy("report", path) for _ in range(rounds)])
        short, whole = (json.loads(it.output)["findings"][0] for it in (gpuwhy("report", seed), run))
        assert short["rule"] == whole["rule"]
        results += meets_report_targets(run)
    return results


def recording(folder: Path, rounds: int) -> list[bool]:
    results = [on_recording(folder, rounds, events, "stats", "summary") for events in (10_000_000, 100_000_000)]
    small, large = results
    growth = large.seconds / small.seconds
    return [
        meets("at most 15 s", large.seconds, large.seconds <= 15),
        meets("at most 5,000 MB", large.peak_mb, large.peak_mb <= 5000),
        meets("ten times the events in at most 12 times the time", growth, growth <= 12),
    ]


def ranks(folder: Path, rounds: int) -> list[bool]:
    settings = ["ranks=1024", "steps=55", "layers=40", "kernels=20", f"slow={SLOW_RANK}"]
    results = []
    for name, labelled in [("with NCCL's numbers", 1), ("by times alone", 0)]:
        truth = json.loads(measure(BUILT / "xtask", "job", folder, *settings, f"labelled={labelled}").output)
        assert truth["events"] >= 100_000
        runs = [middle(f"stats ranks, {name}", [gpuwhy("stats", "ranks", folder) for _ in range(rounds)])]
        rows = json.loads(runs[0].output)
        assert [row["rank"] for row in rows if row["straggler"]] == [SLOW_RANK]
        miss_ns = max(abs(row["clock_offset_ns"] - ns) for row, ns in zip(rows, truth["offsets_ns"], strict=True))
        results.append(meets("clocks within 20 µs", miss_ns / 1e3, miss_ns <= 20_000))
        if labelled:
            runs.append(middle(f"report, {name}", [gpuwhy("report", folder) for _ in range(rounds)]))
            assert [found["rank"] for found in json.loads(runs[1].output)["job"]["stragglers"]] == [SLOW_RANK]
        seconds, peak_mb = max(run.seconds for run in runs), max(run.peak_mb for run in runs)
        results += [meets("at most 60 s", seconds, seconds <= 60), meets("at most 2,000 MB", peak_mb, peak_mb <= 2000)]
    return results


def snapshot(folder: Path, rounds: int) -> list[bool]:
    path = folder / "snapshot.pickle"
    blocks = int(measure(sys.executable, HERE / "snapshot.py", "1000", path).output)
    run = middle(
        f"stats memory, {path.stat().st_size / 1e6:,.0f} MB", [gpuwhy("stats", "memory", path) for _ in range(rounds)]
    )
    assert json.loads(run.output)["heaps"][0]["allocations"] == blocks
    return [
        meets("at most 15 s", run.seconds, run.seconds <= 15),
        meets("at most 2,000 MB", run.peak_mb, run.peak_mb <= 2000),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    benchmarks = {benchmark.__name__: benchmark for benchmark in (kineto, recording, report, long, ranks, snapshot)}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        return 0 if all(benchmarks[args.benchmark](Path(folder), args.rounds)) else 1


if __name__ == "__main__":
    sys.exit(main())
