"""`gpuwhy kernel` on kernels whose limiters are known. It takes the GPU's counters, so these run alone."""

import subprocess

import pytest
from conftest import Gpuwhy
from test_origins import line_with

pytestmark = pytest.mark.timed

VERDICTS = {
    "stream_copy": ("memory", []),
    "transpose<1>": ("memory", []),
    "fma_chain": ("compute", []),
    "tensor_loop": ("compute", []),
    "strided_read": ("memory", ["uncoalesced_access"]),
    "transpose<0>": ("memory", ["bank_conflicts"]),
    "local_array": ("memory", ["local_memory"]),
    "stray_double": ("instruction compute", ["accidental_double"]),
    "divergent": ("instruction compute", ["divergence"]),
    "integer_division": ("instruction compute", ["slow_instructions"]),
    "shared_hog": ("latency", ["low_occupancy"]),
    "small_grid": ("latency", ["small_grid"]),
    "hot_atomic": ("latency", ["atomic_contention"]),
}
# Each slow lesson's cause, and the kernel that mends it.
LESSONS = {
    "mm_rows": ("uncoalesced_access", "mm_columns"),
    "mm_columns": ("repeated_loads", "mm_tiles"),
    "sum_modulo": ("slow_instructions", "sum_strided"),
    "sum_strided": ("bank_conflicts", "sum_halves"),
    "sum_halves": ("little_work_per_thread", "sum_shuffle"),
    "bins_global": ("atomic_contention", "bins_shared"),
    "scale_bytes": ("narrow_access", "scale_words"),
    "move_structs": ("uncoalesced_access", "move_arrays"),
}


@pytest.fixture(scope="module")
def profiled(built, tmp_path_factory):
    gpuwhy = Gpuwhy(tmp_path_factory.mktemp("kernels"))
    gpuwhy.record(built["kernels"], 4, command="kernel")
    gpuwhy.assert_whole()
    return gpuwhy


def test_each_kernel_gets_its_limiter_and_its_cause(profiled):
    rows = {row["kernel"]: row for row in profiled.stats("counters")}
    for name, (limiters, causes) in VERDICTS.items():
        assert (rows[name]["limiter"] in limiters.split(), rows[name]["causes"]) == (True, causes), name
    real_ns = rows["transpose<0>"]["duration_ns"] - rows["transpose<1>"]["duration_ns"]
    assert rows["transpose<0>"]["saving_ns"] == pytest.approx(real_ns, rel=0.25)


def test_each_slow_lesson_gets_its_cause_its_lines_and_mostly_its_saving(gpuwhy, built):
    gpuwhy.record(built["lessons"], command="kernel")
    rows = {row["kernel"]: row for row in gpuwhy.stats("counters")}
    assert {name: rows[name]["causes"][:1] for name in LESSONS} == {name: [it[0]] for name, it in LESSONS.items()}
    assert [rows[name]["causes"] for name in ("bins_shared", "scale_words", "move_arrays")] == [[], [], []]
    assert {row["kernel"] for row in gpuwhy.stats("source") if row["place"]} >= LESSONS.keys()
    real_ns = {name: rows[name]["duration_ns"] - rows[fixed]["duration_ns"] for name, (_, fixed) in LESSONS.items()}
    assert sum(rows[name]["saving_ns"] == pytest.approx(real_ns[name], rel=0.25) for name in LESSONS) >= 6


def test_counts_are_those_of_arithmetic(profiled):
    metrics = {row["kernel"]: row["metrics"] for row in profiled.stats("counters")}
    assert metrics["fma_chain"]["smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"] == 4224 * 256 * 8 * 1024
    assert metrics["stream_copy"]["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"] == 2**28 // 32
    assert metrics["stream_copy"]["dram__bytes.sum"] == pytest.approx(2**29, rel=0.02)


def test_conflicts_and_samples_fall_on_the_guilty_lines(profiled):
    divergent = profiled.stats("source", "--kernel", "divergent")[0]
    assert (divergent["place"], divergent["sample_percent"] > 90) == (line_with("kernels.cu", "__sinf"), True)
    for kernel, key, text in [
        ("transpose<0>", "bank_conflicts", "tile[threadIdx.x][j]"),
        ("strided_read", "excess_sectors", "void strided_read"),
    ]:
        guilty = [row["place"] for row in profiled.stats("source", "--kernel", kernel) if row[key]]
        assert guilty == [line_with("kernels.cu", text)]


def test_filters_choose_launches_and_any_metric_can_be_named(gpuwhy, built):
    options = ["-k", "regex:^transp", "-s", "1", "-c", "1", "--metrics", "smsp__inst_executed_op_shared_ld"]
    gpuwhy.record(built["kernels"], 2, command="kernel", options=[*options, "--nvtx-include", "all kernels/"])
    (row,) = gpuwhy.stats("counters")
    assert (row["kernel"], row["metrics"]["smsp__inst_executed_op_shared_ld.sum"]) == ("transpose<1>", 8192**2 // 32)
    command = gpuwhy.command([built["kernels"]], ["--metrics", "lts_t_byte"], "kernel")
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (refused.returncode, refused.stdout, "lts__t_bytes" in refused.stderr) == (2, "", True)


def test_a_kernel_that_is_launched_once_gets_counters_and_lines_and_runs_once(gpuwhy, built):
    assert gpuwhy.record(built["once"], command="kernel").stdout == "3 3\n"
    assert gpuwhy.kernel_counts() == {"count_up": 1}
    assert gpuwhy.stats("counters")[0]["metrics"]
    assert gpuwhy.stats("source")[0]["place"] == "once.cu:4"


def test_tracing_resumes_after_a_pause_that_follows_stall_samples(gpuwhy, built):
    gpuwhy.record(built["resumed"], command="kernel", options=["--capture-range", "cudaProfilerApi"])
    gpuwhy.assert_whole()
    assert gpuwhy.kernel_counts() == {"count_up": 6}


def test_the_kernels_of_a_graph_get_the_counters_of_their_warm_up(gpuwhy, models):
    gpuwhy.record(*models, "decode_graph", command="kernel")
    assert sum(row["time_percent"] for row in gpuwhy.stats("counters")) > 90


def test_occupancy_equals_the_drivers(gpuwhy, built):
    answers = [int(line) for line in gpuwhy.record(built["occupancy"]).stdout.split()]
    kernels = [row for row in gpuwhy.stats("trace") if row["kind"] == "kernel"]
    assert [row["blocks_per_sm"] for row in kernels] == answers
    assert len({(row["registers"], row["block"][0], row["dynamic_shared_bytes"]) for row in kernels}) >= 500
