"""Shows how cost grows along each axis of a trace, from two sizes. Build first: cargo build --release -p gpuwhy

The exit status is 1 if four times the launches take over eight times as long, or as much memory.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from run import gpuwhy  # type: ignore[attr-defined]  # mypy finds the run.py of another folder.

SIZES = (40_000, 160_000)
MOST_GROWTH = 8
# Launches follow each other at this interval, in microseconds.
PACE = 10
JOIN = """SELECT s.name, sum(k.duration_ns) FROM spans s
JOIN calls c ON c.thread = s.thread AND c.start_ns BETWEEN s.start_ns AND s.end_ns
JOIN kernels k ON k.call_id = c.id GROUP BY 1"""
Event = dict[str, object]
Axis = Callable[[int, int], list[Event]]


def event(category: str, name: str, start: int, length: int, thread: int = 1, **args: int) -> Event:
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, "ts": start, "dur": length, "args": args}


def launch(index: int, kernel: str = "", stream: int = 7, thread: int = 1) -> list[Event]:
    start, link, name = index * PACE, index + 1, kernel or f"kernel_{'abcde'[index % 5]}"
    return [
        event("cuda_runtime", "cudaLaunchKernel", start + 1, 3, thread, correlation=link),
        event("kernel", name, start + 5, 4, stream, correlation=link, device=0, stream=stream),
    ]


def around(name: str, first: int, launches: int, thread: int = 1) -> Event:
    return event("user_annotation", name, first * PACE, launches * PACE - 1, thread)


def nested(index: int, count: int) -> list[Event]:
    depth = count // 20
    return [*launch(index), around(f"level {index % depth}", index, depth - index % depth)]


def enclosed(index: int, count: int) -> list[Event]:
    return [*launch(index), around("run", 0, count) if index == 0 else around(f"request {index}", index, 1)]


# For the index of a launch and the number of all: its events.
AXES: dict[str, Axis] = {
    "launches": lambda index, _: launch(index),
    "streams": lambda index, _: launch(index, stream=index // 10),
    "threads": lambda index, _: [*launch(index, thread=2 + index // 5), around("request", index, 1, 2 + index // 5)],
    "kernel names": lambda index, _: launch(index, f"triton_poi_fused_{index}"),
    "range names": lambda index, _: [*launch(index), around(f"request {index:x}z", index, 1)],
    "steps": lambda index, _: [*launch(index), around(f"ProfilerStep#{index}", index, 1)],
    "nesting": nested,
    "overlapping ranges": lambda index, count: [*launch(index), around(f"request {index}", index, count // 20)],
    "a range around the run": enclosed,
}


def questions(axis: str, trace: Path) -> Iterator[list[str | Path]]:
    yield ["report", trace]
    if axis == "a range around the run":
        yield ["sql", trace, JOIN]
    if axis == "range names":
        yield ["diff", trace, trace]


def main() -> None:
    print(f"| Axis | Command | Seconds for {SIZES[1]:,} launches | Growth of time | of memory |\n|---|---|--:|--:|--:|")
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        for axis, events_of in AXES.items():
            runs = []
            for count in SIZES:
                # Written as it is made, since a child's peak of memory starts at its parent's.
                with trace.open("w") as file:
                    file.write('{"schemaVersion": 1, "traceEvents": [')
                    file.writelines("," * (at > 0) + json.dumps(events_of(at, count))[1:-1] for at in range(count))
                    file.write("]}")
                runs.append({question[0]: gpuwhy(*question) for question in questions(axis, trace)})
            for command, small in runs[0].items():
                large = runs[1][command]
                growth = large.seconds / small.seconds, large.peak_mb / small.peak_mb
                print(f"| {axis} | `{command}` | {large.seconds:.2f} | {growth[0]:.1f} | {growth[1]:.1f} |", flush=True)
                worst = max(worst, *growth)
    sys.exit(int(worst > MOST_GROWTH))


if __name__ == "__main__":
    main()
