"""`gpuwhy check` on planted errors and on correct programs, and `gpuwhy debug`."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import WORKLOADS

TOOLS = ["memcheck", "initcheck", "racecheck", "synccheck", "streamcheck", "nancheck"]
LIBRARY_OPS = WORKLOADS / "field/library_ops.py"
# By program and case: the tool, the kind and the kernel. The line is marked with the case's name, as are
# both sides of a race where either may come first.
PLANTED = {
    "bugs oob_write": "memcheck out_of_bounds write_past_end",
    "bugs use_after_free": "memcheck use_after_free sum_into",
    "bugs wild_pointer": "memcheck out_of_bounds sum_into",
    "bugs misaligned": "memcheck misaligned misaligned",
    "bugs shared_oob": "memcheck out_of_bounds shared_past_end",
    "bugs leak": "memcheck leak",
    "bugs ignored_error": "memcheck api_error reverse",
    "bugs uninit_read": "initcheck uninitialized sum_into",
    "bugs shared_race": "racecheck shared_race reverse",
    "bugs bad_sync": "synccheck bad_sync bad_warp_mask",
    "bugs missing_fence": "streamcheck stream_race slow_read",
    "more_bugs atomic_past_end": "memcheck out_of_bounds count_into",
    "more_bugs vector_past_end": "memcheck out_of_bounds copy_vectors",
    "more_bugs vector_misaligned": "memcheck misaligned copy_vectors",
    "more_bugs local_past_end": "memcheck out_of_bounds pick",
    "more_bugs pool_past_end": "memcheck out_of_bounds scale",
    "more_bugs async_after_free": "memcheck use_after_free scale",
    "more_bugs graph_past_end": "memcheck out_of_bounds scale",
    "more_bugs managed_past_end": "memcheck out_of_bounds scale",
    "more_bugs mapped_past_end": "memcheck out_of_bounds scale",
    "more_bugs variable_past_end": "memcheck out_of_bounds raise_table",
    "more_bugs half_written": "initcheck uninitialized scale",
    "more_bugs copy_past_end": "memcheck out_of_bounds",
    "more_bugs into_neighbour": "memcheck out_of_bounds scale",
    "more_bugs copy_into_padding": "memcheck out_of_bounds",
    "more_bugs managed_into_neighbour": "memcheck out_of_bounds scale",
    "more_bugs memset_into_padding": "memcheck out_of_bounds",
    "more_bugs half_of_words": "initcheck uninitialized scale",
    "more_bugs cleared_late": "racecheck shared_race tally",
    "more_bugs summed_early": "racecheck shared_race tally",
    "more_bugs early_total": "streamcheck stream_race",
    "more_bugs warp_race": "racecheck shared_race warp_sum",
    "more_bugs divergent_barrier": "synccheck bad_sync half_barrier",
    "more_bugs two_writers": "streamcheck stream_race scale",
    "races lost_update": "racecheck global_race add_up",
    "races cleared_in_kernel": "racecheck global_race clear_and_add",
    "races reversed_in_place": "racecheck global_race reverse_rows",
    "races partial_sum": "synccheck bad_sync sum_lanes",
    "races half_overflow": "nancheck nan narrow",
    "races bulk_past_end": "memcheck out_of_bounds store_in_bulk",
    "races before_reset": "memcheck out_of_bounds store_late",
    "races before_release": "memcheck out_of_bounds store_late",
    "races map_past_end": "memcheck out_of_bounds",
    "races refilled_early": "streamcheck host_race",
    "races printed_early": "streamcheck host_race",
    "races saved_early": "streamcheck host_race",
    "races unfilled_slice": "initcheck uninitialized twice",
}
# The tool, the kind, and words of the line.
SLIPS = {
    "second_barrier": ("racecheck", "shared_race", "A[y][x] ="),
    "halo": ("memcheck", "out_of_bounds", "void halo"),
    "next_buffer": ("memcheck", "out_of_bounds", "void twice"),
    "shared_elements": ("memcheck", "out_of_bounds", "void dynamic"),
    "elements_not_bytes": ("initcheck", "uninitialized", "void twice"),
    "host_pointer": ("memcheck", "out_of_bounds", "void twice"),
    "too_many_threads": ("memcheck", "api_error", "<<<1, 4096>>>"),
    "no_atomic": ("racecheck", "global_race", "void total"),
    "in_place": ("racecheck", "global_race", "void smooth"),
    "inactive_lane": ("synccheck", "bad_sync", "void half_shuffle"),
    "nan": ("nancheck", "nan", "void softmax"),
    "read_early": ("streamcheck", "host_race", "pinned[9]"),
}
# The operator, the pass and the step.
NANS = {
    "overflow": ("aten::matmul", "forward", 4),
    "log_zero": ("aten::log", "forward", 4),
    "masked_row": ("aten::softmax", "forward", 4),
    "sqrt_zero": ("SqrtBackward0", "backward", 4),
    "compiled": ("Torch-Compiled Region", "forward", 4),
    "graph": ("aten::div", "forward", None),
    "narrow_float": ("aten::to", "forward", 4),
}
# A real one: it loads the next 1,024 indices while other warps still read these. See pytorch/pytorch#187687.
RACE_OF_PYTORCH = ("shared_race", "embedding_backward_feature_kernel")
CLEAN = ["bugs clean_barrier", "bugs clean_fence", "kernels 1", "libraries"]
CLEAN += [f"more_bugs clean_{what}" for what in ("memory", "variable", "graph", "streams")]
CLEAN += [f"races clean_{what}" for what in ("kernels", "graph", "half", "copies", "peer", "context_event")]


def marked(file, case):
    lines = (WORKLOADS / file).read_text().splitlines()
    return {(str(WORKLOADS / file), n) for n, line in enumerate(lines, 1) if re.search(rf"BUG.*\b{case}\b", line)}


def check(gpuwhy, tool, *program, status, options=()):
    leaks = ["--leak-check"] if tool == "memcheck" and "bugs" in str(program[0]) else []
    gpuwhy.record(*program, command="check", options=["--tool", tool, *leaks, *options], status=status)
    report = gpuwhy.report()
    assert report["check"]["is_complete"] and report["check"]["launches_checked"] > 0
    return report["errors"]


def may_fault(cases, tool_of):
    """Bad accesses and bad barriers can fault or hang the GPU if the checker misses them."""
    return [pytest.param(it, marks=[pytest.mark.faults] * (tool_of(it) in ("memcheck", "synccheck"))) for it in cases]


@pytest.mark.parametrize("case", may_fault(PLANTED, lambda case: PLANTED[case].split()[0]))
def test_a_planted_error_is_found_at_its_line_and_nothing_else(gpuwhy, built, case):
    (program, name), (tool, kind, *kernel) = case.split(), PLANTED[case].split()
    errors = check(gpuwhy, tool, built[program], name, status=1)
    found = {(e["kind"], (e["kernel"] or "").split("<")[0], e["file"], e["line"]) for e in errors}
    assert found and found <= {(kind, "".join(kernel), *place) for place in marked(f"{program}.cu", name)}


@pytest.mark.parametrize(
    ("tool", "case"),
    [(tool, case) for tool in TOOLS for case in CLEAN]
    + [(tool, f"stalls all {how} 0.1") for tool in ("memcheck", "streamcheck") for how in ("slow", "fixed")],
)
def test_a_correct_program_raises_no_alarm(gpuwhy, built, tool, case):
    program, *arguments = case.split()
    assert check(gpuwhy, tool, built[program], *arguments, status=0) == []


@pytest.mark.parametrize("job", ["train", "convnet", "decode", "decode_graph", "compiled"])
def test_memcheck_raises_no_alarm_in_pytorch(gpuwhy, models, job):
    options = ["--keep-allocator"] if job == "decode_graph" else []
    assert check(gpuwhy, "memcheck", *models, job, "--steps", 1, status=0, options=options) == []


@pytest.mark.parametrize("job", ["train", "convnet", "decode_graph", "compiled"])
def test_nancheck_raises_no_alarm_in_pytorch(gpuwhy, models, job):
    assert check(gpuwhy, "nancheck", *models, job, "--steps", 1, status=0) == []


@pytest.mark.parametrize("tool", TOOLS)
def test_library_code_raises_no_alarm(gpuwhy, tool):
    assert check(gpuwhy, tool, sys.executable, LIBRARY_OPS, status=0) == []


@pytest.mark.parametrize(
    "tool", [pytest.param(it, marks=[pytest.mark.serial] * (it in ("initcheck", "streamcheck"))) for it in TOOLS]
)
def test_the_healthy_jobs_of_the_field_raise_no_alarm(gpuwhy, script, tool):
    errors = check(gpuwhy, tool, *script("healthy_jobs.py"), status=0, options=["--error-exitcode", "0"])
    assert {(error["kind"], (error["kernel"] or "").split("<")[0]) for error in errors} <= {RACE_OF_PYTORCH}


def test_the_threads_of_the_field_read_weights_that_another_stream_is_still_converting(gpuwhy, script):
    errors = check(gpuwhy, "streamcheck", *script("healthy_jobs.py"), "--at-once", "threads", status=1)
    lines = (WORKLOADS / "field/jobs.py").read_text().splitlines()
    assert {(error["kind"], lines[error["line"] - 1].strip()) for error in errors} == {
        ("stream_race", "model(x).argmax(1).tolist()")
    }


@pytest.mark.parametrize("case", may_fault(SLIPS, lambda case: SLIPS[case][0]))
def test_an_everyday_slip_is_found_at_its_line(gpuwhy, built, case):
    tool, kind, words = SLIPS[case]
    gpuwhy.record(built["slips"], case, command="check", options=["--tool", tool], status=1)
    first = gpuwhy.report()["errors"][0]
    assert first["kind"] == kind and words in (WORKLOADS / "field/slips.cu").read_text().splitlines()[first["line"] - 1]


@pytest.mark.parametrize("options", [[], ["--keep-allocator"]])
def test_a_store_into_the_next_tensor_is_found(gpuwhy, options):
    (error,) = check(gpuwhy, "memcheck", sys.executable, LIBRARY_OPS, "neighbour", status=1, options=options)
    assert (error["kind"], error["kernel"]) == ("out_of_bounds", "fill") and "past a 4,096-byte" in error["message"]


def test_a_download_that_pytorch_reads_too_early_is_found(gpuwhy, script):
    assert check(gpuwhy, "streamcheck", *script("pinned.py"), status=0) == []
    (error,) = check(gpuwhy, "streamcheck", *script("pinned.py"), "early", status=1)
    assert error["kind"] == "host_race" and "BUG" in script("pinned.py")[1].read_text().splitlines()[error["line"] - 1]


def test_a_tensor_in_a_graph_has_its_own_bounds(gpuwhy):
    program, options = [sys.executable, WORKLOADS / "graph_overrun.py"], ["--keep-allocator"]
    (error,) = check(gpuwhy, "memcheck", *program, status=1, options=options)
    assert {(error["file"], error["line"])} == marked("graph_overrun.py", "graph_overrun")
    assert check(gpuwhy, "memcheck", *program, "fixed", status=0, options=options) == []


@pytest.mark.parametrize("case", NANS)
def test_a_planted_nan_is_traced_to_its_origin(gpuwhy, case):
    first = check(gpuwhy, "nancheck", sys.executable, WORKLOADS / "nans.py", case, status=1)[0]
    ((_, line),) = marked("nans.py", case)
    assert (first["operator"].split(": ")[0], first["pass"], first["step"]) == NANS[case]
    assert (first["kind"], first["origin"]) == ("nan", f"nans.py:{line}") and first["kernel"]


def test_a_nan_in_a_graph_of_compiled_kernels_names_the_right_one(gpuwhy):
    first = check(gpuwhy, "nancheck", sys.executable, WORKLOADS / "nans.py", "compiled_graph", status=1)[0]
    assert first["kernel"].startswith("triton") and "sqrt" in first["kernel"] and "tl.store" in first["source"]


@pytest.mark.parametrize("case", ["clean_masks", "clean_scaler", "clean_own_scaler"])
def test_intended_infinities_raise_no_alarm(gpuwhy, case):
    assert check(gpuwhy, "nancheck", sys.executable, WORKLOADS / "nans.py", case, status=0) == []


def test_a_failed_capture_suggests_the_allocator(gpuwhy, models):
    assert "add --keep-allocator" in gpuwhy.record(*models, "decode_graph", command="check", status=1).stderr


def test_a_wrong_mask_in_triton_is_found_with_its_tensor(gpuwhy):
    (error,) = check(gpuwhy, "memcheck", sys.executable, WORKLOADS / "wrong_mask.py", status=1)
    assert (error["kernel"], {(error["file"], error["line"])}) == ("double", marked("wrong_mask.py", "wrong_mask"))
    assert "4 bytes past a 4,000-byte buffer" in error["message"]
    assert error["related"][0]["origin"].startswith("wrong_mask.py:")


@pytest.mark.faults
@pytest.mark.parametrize(("tool", "status"), [("memcheck", 0), ("streamcheck", 2)])
def test_a_kernel_that_waits_for_the_host_does_not_hang_the_program(gpuwhy, built, tool, status):
    done = gpuwhy.record(built["races"], "waits_for_host", command="check", options=["--tool", tool], status=status)
    assert "waits_for_host: cudaSuccess" in done.stdout
    assert ("has run for 60 s" in " ".join(done.stderr.split())) == (status == 2)


def test_filters_leave_other_kernels_unchecked(gpuwhy, built):
    assert check(gpuwhy, "memcheck", built["bugs"], "oob_write", status=0, options=["-k", "fill"]) == []


@pytest.mark.faults
def test_a_fault_in_a_plain_run_names_its_kernel_and_the_next_step(gpuwhy, built):
    gpuwhy.record(built["bugs"], "wild_pointer", options=["--blocking"])
    (error,) = gpuwhy.report()["errors"]
    assert (error["kind"], error["kernel"], error["next"].split()[:2]) == ("fault", "sum_into", ["gpuwhy", "check"])


@pytest.mark.skipif(not shutil.which("cuda-gdb"), reason="needs cuda-gdb")
@pytest.mark.parametrize("by", ["name", "error"])
@pytest.mark.faults
def test_debug_stops_in_the_kernel(gpuwhy, built, by):
    check(gpuwhy, "memcheck", built["bugs"], "oob_write", status=1)
    stop = ["-k", "write_past_end"] if by == "name" else ["--error", gpuwhy.recording]
    command = [gpuwhy.binary, "debug", *stop, "--batch", "--ex", "cuda block thread", "--", built["bugs"], "oob_write"]
    printed = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120).stdout
    assert re.search(r"Breakpoint 1.*write_past_end", printed), printed
    assert by == "name" or "block (3,0,0), thread (232,0,0)" in printed, printed
