"""A default run names why a program ran out of memory, and the line; and fixes free what was predicted."""

import json

import pytest
from conftest import HERE, WORKLOADS, showing_stderr, side_by_side

pytestmark = pytest.mark.in_turn

PROGRAM = WORKLOADS / "out_of_memory.py"
CAUSES = {
    "kept_graphs": "growth",
    "growing_cache": "growth",
    "attention_matrix": "huge_request",
    "fragmentation": "fragmentation",
    "another_process": "another_process",
}


def test_each_planted_cause_is_named_first_with_its_line(in_turn):
    def attempt(case):
        done, gpuwhy = in_turn(["run"], ["torch", "torchvision"], PROGRAM, case)
        with showing_stderr(done):
            assert done.returncode == 1 and "out of memory" in done.stderr
            error = gpuwhy.report()["errors"][0]
            memory = error["memory"]
            assert (error["kind"], memory["cause"]) == ("out_of_memory", CAUSES[case])
            line = (memory["growth"] if CAUSES[case] == "growth" else error)["line"]
            assert PROGRAM.read_text().splitlines()[line - 1].endswith(f"# {case}")
            assert (case == "kept_graphs") == ("no_grad" in [fix["fix"] for fix in memory["fixes"]])
            assert (case == "attention_matrix") == ("fused_attention" in [fix["fix"] for fix in memory["fixes"]])
            assert sum(size or 0 for size in memory["ledger"].values()) == 2 * memory["ledger"]["total_bytes"]

    side_by_side(attempt, CAUSES)


def test_predicted_peaks_are_within_a_tenth_of_the_real_ones(in_turn):
    fixes = ["checkpointing", "fused_attention", "half_batch"]
    modules, program = ["transformers.models.gpt2.modeling_gpt2"], HERE / "programs/peaks.py"
    forms = {"recorded": (["run", "--trace", "memory"], ["none"]), "fixed": ([], fixes)}
    runs = side_by_side(lambda it: in_turn(forms[it][0], modules, program, *forms[it][1], shared_gigabytes=20), forms)
    (recorded, gpuwhy), (fixed, _) = runs.values()
    with showing_stderr(recorded), showing_stderr(fixed):
        assert (recorded.returncode, fixed.returncode) == (0, 0)
    memory = gpuwhy.stats("memory")
    peak = json.loads(recorded.stdout)["none"]
    assert sum(row["bytes"] for row in memory["at_peak"]) == pytest.approx(peak, rel=0.01)
    predicted = {fix["fix"]: fix["predicted_peak_bytes"] for fix in memory["fixes"]}
    print(f"peak {peak}, predicted {predicted}, real {fixed.stdout}")
    assert {fix: predicted.get(fix) for fix in fixes} == pytest.approx(json.loads(fixed.stdout), rel=0.1)
