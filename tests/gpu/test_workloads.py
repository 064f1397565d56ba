"""Every reference workload records, with the counts and times that are known for it."""

import collections
import importlib.util
import json
import re
import subprocess
from pathlib import Path

import pytest

BUGS = "oob_write use_after_free uninit_read shared_oob shared_race clean_barrier bad_sync leak ignored_error"
FAULTS = {"wild_pointer": "sum_into", "misaligned": "misaligned"}


def printed_kernels(done):
    return int(re.search(r"kernels=(\d+)", done.stdout)[1])


@pytest.mark.parametrize("mode", ["stream", "graph", "threads"])
def test_launches_gives_the_count_that_it_prints(gpuwhy, built, mode):
    done = gpuwhy.record(built["launches"], mode)
    assert gpuwhy.assert_whole()["kernels"]["count"] == printed_kernels(done)
    (rounds,) = gpuwhy.stats("ranges")
    assert (rounds["count"], rounds["kernels"]) == (11, printed_kernels(done))


def test_40_million_graph_kernels_all_have_times(gpuwhy, built):
    done = gpuwhy.record(built["launches"], "graph", 4_000_000, 10, options=["--no-report"])
    # CUPTI gives a few of so many the start of an earlier kernel.
    summary = gpuwhy.assert_whole(repairs=["stale_starts"])
    assert summary["kernels"]["count"] == printed_kernels(done) == 40_000_000
    # They run one after another, so a start that is still false would show as overlap.
    assert summary["kernels"]["total_ns"] == pytest.approx(summary["busy_ns"], rel=1e-3)


def test_whole_graphs_are_busy_time_and_not_kernels(gpuwhy, built):
    gpuwhy.record(built["launches"], "graph", 1000, 3, options=["--cuda-graph-trace", "graph"])
    summary = gpuwhy.stats("summary")
    assert (summary["kernels"]["count"], summary["graphs"]["count"]) == (0, 6)
    assert summary["busy_ns"] > 0 == summary["trust"]["launches_without_record"]


def test_launches_records_with_the_cupti_of_cuda_12(gpuwhy, built):
    triton = importlib.util.find_spec("triton")
    copies = list(Path(triton.origin).parent.rglob("libcupti.so.12")) if triton else []
    if not copies:
        pytest.skip("Triton ships no CUDA 12 CUPTI here")
    for mode in ("stream", "graph"):
        done = gpuwhy.record(built["launches"], mode, options=["--cupti", copies[0]])
        summary = gpuwhy.assert_whole()
        assert summary["kernels"]["count"] == printed_kernels(done), done.stderr
        assert int(summary["processes"][0]["properties"]["cupti_version"]) < 100


@pytest.mark.parametrize("variant", ["slow", "fixed"])
def test_stalls_records(gpuwhy, built, variant):
    gpuwhy.record(built["stalls"], "all", variant)
    gpuwhy.assert_whole()
    (copies,) = gpuwhy.stats("copies", "--range", f"pageable_copy/{variant}")
    memory = "pageable" if variant == "slow" else "pinned"
    assert (copies["count"], copies["bytes"], copies["host_memory"]) == (20, 20 * 32 * 2**20, memory)
    assert gpuwhy.stats("summary", "--range", f"launch_bound/{variant}")["kernels"]["count"] == 4000


def test_kernels_records(gpuwhy, built):
    gpuwhy.record(built["kernels"], 2)
    gpuwhy.assert_whole()
    assert [row["count"] for row in gpuwhy.stats("kernels", "--range", "all kernels")] == [2] * 13


@pytest.mark.parametrize("case", [*BUGS.split(), "missing_fence", "clean_fence", *FAULTS])
@pytest.mark.faults
def test_bugs_records(gpuwhy, built, case):
    done = gpuwhy.record(built["bugs"], case)
    errors = gpuwhy.report()["errors"]
    assert len(errors) == ("cudaSuccess" not in done.stdout)
    if case in FAULTS:
        assert FAULTS[case] in errors[0]["kernel"]
    assert next(row["count"] for row in gpuwhy.stats("kernels") if row["short_name"] == "fill") == 2


@pytest.mark.parametrize("job", ["convnet", "decode", "decode_graph", "compiled"])
def test_models_record(gpuwhy, models, job):
    gpuwhy.record(*models, job, "--steps", 5)
    gpuwhy.assert_whole()
    kernels = [row["kernels"] for row in gpuwhy.stats("range-trace") if row["name"] == "step"]
    assert len(kernels) == 5 and len(set(kernels)) == 1 and kernels[0] > 0


@pytest.mark.timed
def test_train_agrees_with_torch_profiler(gpuwhy, models):
    kineto = gpuwhy.folder / "kineto.json"
    subprocess.run([*models, "train", "--steps", "10", "--kineto", kineto], check=True)
    events = json.loads(kineto.read_text())["traceEvents"]
    theirs = [event for event in events if event.get("cat") == "kernel"]
    gpuwhy.record(*models, "train", "--steps", 10)
    gpuwhy.assert_whole()
    ours = gpuwhy.stats("kernels", "--range", "step")

    # Two demanglers spell a name differently, so names are compared by their counts.
    assert sorted(row["count"] for row in ours) == sorted(collections.Counter(e["name"] for e in theirs).values())
    our_us, their_us = sum(row["total_ns"] for row in ours) / 1e3, sum(event["dur"] for event in theirs)
    print(f"{len(theirs) // 10} kernels a step; {our_us / 10:.0f} us against torch.profiler's {their_us / 10:.0f}")
    assert our_us == pytest.approx(their_us, rel=0.02)

    launches = [event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver")]
    thread_of = {event["args"]["correlation"]: event["tid"] for event in launches}
    main_thread = thread_of[min(event["args"]["correlation"] for event in theirs)]
    from_autograd = sum(thread_of[event["args"]["correlation"]] != main_thread for event in theirs)
    backward = next(row for row in gpuwhy.stats("ranges", "--range", "step") if row["name"] == "backward")
    # The main thread launches one kernel there itself: the gradient of 1 that the pass starts from.
    assert backward["kernels"] == from_autograd + 10
