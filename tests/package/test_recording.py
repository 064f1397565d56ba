"""`record`, the marks, `bench` and its fixture, in programs that run on the stand-in driver."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest
from conftest import BINARY, ROOT, command_json

STAND_IN = ROOT / "crates/gpuwhy/tests/stand_in"
PRELUDE = """
import ctypes, json, os, sys, time
import gpuwhy
ctypes.CDLL("libcupti.so.13")
cuda = ctypes.CDLL("libcuda.so.1")
cuda.strdup.restype = ctypes.c_void_p
cuda.cuInit(0)
NAMES, COLD = {}, ctypes.c_int.in_dll(cuda, "stand_in_is_cache_cold")
def launch(name, nanoseconds, stream=0):
    name = NAMES.setdefault(name, ctypes.c_char_p(cuda.strdup(name.encode())))
    cuda.launch(name, ctypes.c_uint64(nanoseconds), ctypes.c_size_t(stream))
def counts(run):
    return {row["name"]: row["count"] for row in run.table("kernels", frame="arrow").to_pylist()}
def refusal(action):
    try:
        action()
    except gpuwhy.Error as error:
        return str(error)
"""


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    for source, name, needs in [("driver.c", "libcuda.so.1", []), ("cupti.c", "libcupti.so.13", ["libcuda.so.1"])]:
        flags = ["-O1", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{name}"]
        subprocess.run(["cc", *flags, STAND_IN / source, *needs, "-ldl", "-o", name], cwd=folder, check=True)
    variables = {"LD_LIBRARY_PATH": folder, "GPUWHY_CACHE_DIR": folder / "cache", "STAND_IN_NAME": "H100 80GB HBM3"}
    return {**os.environ, **variables}


@pytest.fixture
def python(environment, tmp_path):
    (tmp_path / "tmp").mkdir()

    def run(code, *before, module=(), status=0, name="program.py"):
        (tmp_path / name).write_text(PRELUDE + textwrap.dedent(code))
        how = {"cwd": tmp_path, "env": {**environment, "TMPDIR": tmp_path / "tmp"}, "timeout": 100}
        done = subprocess.run([*before, sys.executable, *module, name], capture_output=True, text=True, **how)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_block_is_a_whole_recording_and_cupti_is_free_in_between(python, tmp_path):
    python("""
        cupti, handle = ctypes.CDLL("libcupti.so.13"), ctypes.c_void_p()
        launch("before", 1000)
        for number in range(1, 4):
            with gpuwhy.record() as run:
                for _ in range(number):
                    launch("inside", 30_000_000)
            # The stand-in numbers its calls anew once CUPTI has been finalized.
            assert ctypes.c_int.in_dll(cuda, "stand_in_correlations").value == 0
            launch("between", 1000)
            assert counts(run) == {"inside": number}
            assert run.report()["summary"]["warnings"] == [] and "H100 80GB HBM3" in repr(run.report())
            assert "program.py:" in str(run.table("kernels", by="source", frame="arrow").to_pylist())
            assert cupti.cuptiSubscribe(ctypes.byref(handle), cuda.getpid) == 0
            assert "another profiler" in refusal(gpuwhy.record("refused").__enter__)
            cupti.cuptiUnsubscribe(handle)
        assert "NVTX_INJECTION64_PATH" not in os.environ
    """)
    wait_until(lambda: not list((tmp_path / "tmp").iterdir()))
    assert not list(tmp_path.glob("*.gpuwhy"))


@pytest.mark.parametrize("tracer", ["gpuwhy", "another profiler"])
def test_a_graph_that_has_been_traced_still_runs_after_a_block(python, tracer):
    python(f"""
        cupti, handle = ctypes.CDLL("libcupti.so.13"), ctypes.c_void_p()
        replay = lambda: cuda.launch_graph(3, ctypes.c_uint64(100), ctypes.c_size_t(0))
        if {tracer!r} == "gpuwhy":
            with gpuwhy.record():
                replay()
        else:
            no_buffer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda place: ctypes.memset(place, 0, 8) and None)
            cupti.cuptiSubscribe(ctypes.byref(handle), cuda.getpid)
            cupti.cuptiActivityRegisterCallbacks(no_buffer, no_buffer), cupti.cuptiActivityEnable(10)
            replay(), cuda.synchronize()
            cupti.cuptiActivityDisable(10), cupti.cuptiUnsubscribe(handle)
        with gpuwhy.record():
            launch("inside", 1000)
        replay()
        assert cuda.synchronize() == 0
    """)


def test_misuse_is_refused_and_costs_no_file(python, tmp_path):
    python("""
        with gpuwhy.record("kept") as run:
            launch("first", 1000)
            assert "after the block" in refusal(run.report)
            assert "already being recorded" in refusal(gpuwhy.record().__enter__)
        assert "it exists" in refusal(gpuwhy.record("kept").__enter__)
        assert counts(run) == {"first": 1}
        try:
            with gpuwhy.record("kept", overwrite=True) as run:
                launch("second", 1000)
                if not os.fork():
                    sys.exit()
                os.wait()
                raise KeyError
        except KeyError:
            assert counts(run) == {"second": 1} and run.path == os.path.abspath("kept.gpuwhy")
    """)
    assert [row["name"] for row in command_json("stats", "kernels", tmp_path / "kept.gpuwhy")] == ["second"]


def test_a_killed_program_leaves_its_recording(python, tmp_path):
    code = "with gpuwhy.record('killed'): launch('last', 1000), time.sleep(1.5), os.kill(os.getpid(), 9)"
    python(code, status=-9)
    wait_until((tmp_path / "killed.gpuwhy").is_file)
    assert [row["name"] for row in command_json("stats", "kernels", tmp_path / "killed.gpuwhy")] == ["last"]


@pytest.mark.parametrize("how", ["record", "run", "bare"])
def test_marks_give_ranges_and_steps(python, tmp_path, how):
    around = [BINARY, "run", "-o", "marked", "--"] if how == "run" else []
    code = f"""
        @gpuwhy.range("forward")
        def forward():
            launch("same", 100_000), launch("same", 100_000)
        def train():
            gpuwhy.step()
            for _ in range(6):
                forward(), launch("same", 100_000), cuda.synchronize(), gpuwhy.step()
        if {how == "record"}:
            with gpuwhy.record("marked"):
                train()
        else:
            train()
        if {how == "run"}:
            assert "already recording" in refusal(gpuwhy.record().__enter__)
    """
    python(code, *around)
    if how != "bare":
        ranges = {row["name"]: row["count"] for row in command_json("stats", "ranges", tmp_path / "marked.gpuwhy")}
        steps = command_json("report", tmp_path / "marked.gpuwhy")["steps"]
        assert ranges == {"forward": 6, "step": 6} and steps["count"] + steps["warm_up"] == 6


def test_bench_times_the_gpus_work_and_not_the_hosts(python):
    printed = python("""
        def copy():
            launch("copy", 9000 if COLD.value else 4000)
            COLD.value = 0
            time.sleep(0.0003)
            launch("tail", 1000)
        cold, warm = (gpuwhy.bench(copy, cache=cache, bytes=16_750_000).best for cache in ("cold", "warm"))
        assert (cold.median_ns, warm.median_ns, cold.launches) == (10_000, 5000, 2) and cold.is_stable
        assert cold.speed_of_light_percent == 50

        def tiled(block, size):
            if block > 64:
                raise MemoryError("out of shared memory")
            launch("tiled", size * 6400 // block)
        def library(size):
            launch("library", size * 200)
        sweep = {"size": [10, 100], "block": [16, 32, 64, 128]}
        result = gpuwhy.bench(tiled, reference=library, sweep=sweep, flops=lambda size: size * 6.69e6, dtype="fp32")
        rows = result.table("arrow").select(["name", "size", "block", "speedup", "verdict"]).to_pylist()
        verdicts = [(16, 0.5, "slower"), (32, 1, "same"), (64, 2, "faster"), (128, None, None)]
        assert [tuple(row.values()) for row in rows] == [
            row for size in (10, 100)
            for row in [("library", size, None, None, None), *(("tiled", size, *it) for it in verdicts)]
        ]
        assert (result.best.label, round(result.best.speed_of_light_percent)) == ("tiled(size=10, block=64)", 100)
        print(result)

        assert "no work" in refusal(lambda: gpuwhy.bench(lambda: None))
        assert "`blocks`" in refusal(lambda: gpuwhy.bench(library, sweep={"size": [1], "blocks": [1]}))
        assert "dtype" in refusal(lambda: gpuwhy.bench(copy, flops=1))
        import random
        noisy = gpuwhy.bench(lambda: launch("noisy", random.randrange(1_000_000, 9_000_000)), max_seconds=0).best
        assert not noisy.is_stable and noisy.p10_ns < noisy.median_ns < noisy.p90_ns
    """)
    assert "2.00 times, faster" in printed and "MemoryError: out of shared memory" in printed


def test_the_fixture_gates_on_a_saved_baseline(python, tmp_path):
    def attempt(nanoseconds, *options, status):
        code = f"def test_scale(gpuwhy_bench): gpuwhy_bench({{'scale': lambda: launch('k', {nanoseconds})}})"
        module = ["-B", "-m", "pytest", "-p", "no:cacheprovider", *options]
        return python(code, module=module, status=status, name="test_speed.py")

    assert "--gpuwhy-save" in attempt(10_000, status=1)
    attempt(10_000, "--gpuwhy-save", status=0)
    saved = json.loads((tmp_path / "gpuwhy-baseline.json").read_text())
    assert saved["H100 80GB HBM3"]["test_speed.py::test_scale scale, cold"]["median_ns"] == 10_000
    attempt(10_400, status=0)
    assert "6.0% slower" in attempt(10_600, status=1)
