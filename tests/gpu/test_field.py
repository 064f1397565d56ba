"""`gpuwhy run` records every program of workloads/field, which are written as users write them."""

import pytest
from conftest import WORKLOADS, showing_stderr, side_by_side

pytestmark = pytest.mark.in_turn

FIELD = WORKLOADS / "field"
JAX = ["flax.linen", "jax", "optax"]
ALONE = None
# Each form's name, and the gigabytes that it needs. A JAX graph under a faulty recorder may fault, and the cache of
# `varlen` grows into whatever memory is free, so those have the GPU to themselves.
FORMS = {
    "jax_mlp": {"none": ALONE, "jit": ALONE},
    "varlen": {"none": ALONE, "buckets": ALONE},
    "attention": {"none": 34, "sdpa": 18},
    "generate": {"none": 7, "graph": 7},
    "grad_norms": {"none": 9, "no_sync": 9},
    "jacobi": {"none": 2, "no_sync": 2, "fuse": 2},
    "lightning": {"none": 3},
    "loader": {"none": 6, "workers": 6},
    "optimizer": {"none": 8, "fused": 8},
    "pauses": {"none": 5, "freeze": 5},
    "recompile": {"none": 2},
    "resnet_nchw": {"none": 9, "channels_last": 9},
    "vit_fp32": {"none": 8, "tf32": 8, "bf16": 8},
    "moe": {"none": 7},
    "threads": {"none": 3},
}
# What each says as it fails, and the gigabytes that it needs.
FAILING = {"bad_index": ("device-side assert", ALONE), "out_of_memory": ("CUDA out of memory", 14)}
# What a job imports only once it has begun.
LATE_IMPORTS = {
    "attention": ["transformers.models.gpt2.modeling_gpt2"],
    "generate": ["transformers.models.llama.modeling_llama"],
    "jacobi": ["cupy"],
    "jax_mlp": JAX,
    "lightning": ["lightning"],
    "moe": ["transformers.models.mixtral.modeling_mixtral"],
    "optimizer": ["transformers.models.bert.modeling_bert"],
    "recompile": ["torch._inductor.compile_fx"],
    "varlen": ["transformers.models.gpt2.modeling_gpt2"],
}


def run_job(in_turn, tool, job, form, gigabytes):
    modules = ["jobs", *LATE_IMPORTS.get(job, [])]
    return in_turn(tool, modules, FIELD / "jobs.py", job, form, shared_gigabytes=gigabytes)


# This one comes first, since its turns take longest and need the fewest imports.
def test_jax_graphs_are_recorded_ten_times_of_ten(in_turn):
    def attempt(_):
        done, gpuwhy = in_turn(["run"], JAX, FIELD / "jax_graphs.py")
        with showing_stderr(done):
            assert (done.returncode, done.stdout) == (0, "finished\n")
            gpuwhy.assert_whole()
            assert gpuwhy.graph_kernels()

    side_by_side(attempt, range(10))


def test_the_waits_of_jax_are_found_at_their_lines(in_turn):
    program, waits = WORKLOADS / "jax_waits.py", {"read": "float(loss)", "block": "x.block_until_ready()"}

    def attempt(loop):
        done, gpuwhy = in_turn(["run"], ["jax"], program, loop, "12288")
        with showing_stderr(done):
            first = gpuwhy.report()["findings"][0]
            line = program.read_text().splitlines()[first["sources"][0]["line"] - 1]
            assert (first["rule"], line.strip()) == ("blocking_sync", waits[loop])

    side_by_side(attempt, waits)


@pytest.mark.parametrize("job", FAILING)
def test_a_job_that_fails_ends_as_it_does_bare_and_is_recorded(in_turn, job):
    message, gigabytes = FAILING[job]
    runs = side_by_side(lambda tool: run_job(in_turn, tool.split(), job, "none", gigabytes), ["", "run"])
    (bare, _), (done, gpuwhy) = runs.values()
    with showing_stderr(bare):
        assert bare.returncode != 0 and message in bare.stderr
    with showing_stderr(done):
        assert done.returncode == bare.returncode and message in done.stderr
        if job == "bad_index":
            # A fault leaves the work in flight unfinished.
            summary = gpuwhy.stats("summary")
            assert summary["trust"]["records_lost"] == 0
            report = gpuwhy.report()
            (fault,) = report["errors"]
            line = (FIELD / "jobs.py").read_text().splitlines()[fault["line"] - 1]
            assert (fault["kind"], report["findings"]) == ("fault", []) and "table(" in line
        else:
            summary = gpuwhy.assert_whole()
            assert gpuwhy.report()["errors"][0]["memory"]["growth"]["keeps_graphs"]
        assert summary["kernels"]["count"] > 10


@pytest.mark.parametrize("job", FORMS)
def test_a_job_and_its_fixed_forms_are_recorded(in_turn, job):
    def attempt(form):
        done, gpuwhy = run_job(in_turn, ["run"], job, form, FORMS[job][form])
        with showing_stderr(done):
            assert done.returncode == 0
            *named, steps, _ = done.stdout.splitlines()[-1].split("\t")
            assert named == ["RESULT", job, form]
            assert gpuwhy.assert_whole()["kernels"]["count"] > int(steps)

    side_by_side(attempt, FORMS[job])
