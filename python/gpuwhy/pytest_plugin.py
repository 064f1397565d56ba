"""The `gpuwhy_bench` fixture, which is `gpuwhy.bench` that fails its test on a slowdown against a saved baseline."""

from __future__ import annotations

import fcntl
import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from ._bench import bench
from ._timings import Benchmark, duration


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuwhy")
    group.addoption("--gpuwhy-save", action="store_true", help="save the times as the baseline, and fail nothing")
    group.addoption("--gpuwhy-baseline", metavar="FILE", help="default: gpuwhy-baseline.json in the root folder")
    group.addoption("--gpuwhy-fail-above", metavar="PERCENT", type=float, default=5, help="default: 5")


def _read(path: Path) -> dict[str, dict[str, dict[str, float]]]:
    """By GPU, and then by test and function."""
    try:
        saved = json.loads(path.read_bytes()) if path.exists() else {}
        return {
            gpu: {key: {field: float(it[field]) for field in ("median_ns", "noise_ns")} for key, it in times.items()}
            for gpu, times in saved.items()
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        pytest.fail(f"{path} is no baseline of gpuwhy's ({error}); fix or remove it", pytrace=False)


def _save(path: Path, gpu: str, times: dict[str, dict[str, float]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        # pytest-xdist's workers save side by side.
        fcntl.flock(folder, fcntl.LOCK_EX)
        saved, draft = _read(path), path.with_name(f".{path.name}.new")
        saved.setdefault(gpu, {}).update(times)
        draft.write_text(json.dumps(saved, indent=1, sort_keys=True) + "\n", encoding="utf-8")
        draft.replace(path)
    finally:
        os.close(folder)


def _complaint(key: str, now: dict[str, float] | None, before: dict[str, float] | None, percent: float) -> str | None:
    if now is None:
        return f"{key} no longer runs" if before else None
    if before is None:
        return f"{key} has no baseline for this GPU; run pytest with --gpuwhy-save"
    slower_ns, noise_ns = now["median_ns"] - before["median_ns"], max(now["noise_ns"], before["noise_ns"])
    limit_ns = before["median_ns"] * percent / 100
    if slower_ns <= limit_ns:
        return None
    times = f"{duration(now['median_ns'])} against {duration(before['median_ns'])}"
    doubt = "; that is within the noise, so give it more `max_seconds` or an idle GPU" if slower_ns <= noise_ns else ""
    return f"{key} is {100 * slower_ns / before['median_ns']:.1f}% slower than its baseline: {times}{doubt}"


@pytest.fixture
def gpuwhy_bench(request: pytest.FixtureRequest) -> Callable[..., Benchmark]:
    """Takes the arguments of `gpuwhy.bench`, and `fail_above` in percent."""
    option, calls = request.config.getoption, itertools.count(1)
    path = Path(option("gpuwhy_baseline") or request.config.rootpath / "gpuwhy-baseline.json").resolve()

    def gated(*arguments: Any, fail_above: float | None = None, **options: Any) -> Benchmark:
        result, call = bench(*arguments, **options), next(calls)
        gpu, test = result.gpu or "unknown", request.node.nodeid + (f" #{call}" if call > 1 else "")
        timings = {f"{test} {it.label}, {result.cache}": it for it in result.timings if not it.is_reference}
        times = {
            key: {"median_ns": it.median_ns, "noise_ns": it.noise_ns or 0}
            for key, it in timings.items()
            if it.median_ns
        }
        if option("gpuwhy_save"):
            _save(path, gpu, times)
            return result
        saved, percent = _read(path).get(gpu, {}), option("gpuwhy_fail_above") if fail_above is None else fail_above
        if complaints := list(
            filter(None, (_complaint(key, times.get(key), saved.get(key), percent) for key in timings))
        ):
            pytest.fail("\n".join([*complaints, "", repr(result)]), pytrace=False)
        return result

    return gated
