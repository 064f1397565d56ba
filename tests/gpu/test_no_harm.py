"""Seeded programs print the same numbers, and end in the same way, bare and under every tool."""

from typing import NamedTuple

import pytest
from conftest import HERE, showing_stderr, side_by_side

pytestmark = pytest.mark.in_turn


class Program(NamedTuple):
    imports: str
    status: int = 0
    has_graphs: bool = True
    kernel_options: str = ""
    check_options: str = ""


# Each kernel that `kernel` looks into takes a second, and PyTorch captures graphs only with its own allocator.
PROGRAMS = {
    "torch_compiled": Program(
        "torch torch._dynamo torch._inductor.compile_fx",
        kernel_options="-k regex:triton_",
        check_options="--keep-allocator",
    ),
    "torch_threads": Program("torch", has_graphs=False, kernel_options="-k regex:elementwise_kernel"),
    "triton_captured": Program("torch triton", status=3, check_options="--keep-allocator"),
    "jax_loops": Program("jax", kernel_options="-k regex:multiply"),
    "cupy_streams": Program("cupy"),
    "graphs_by_hand": Program("numpy cuda.bindings.driver cuda.bindings.nvrtc"),
}


def assert_it_did_its_work(tool, gpuwhy, program):
    if tool == "run":
        assert gpuwhy.assert_whole()["kernels"]["count"] > 10
        assert bool(gpuwhy.graph_kernels()) == program.has_graphs
    elif tool == "kernel":
        assert [row["kernel"] for row in gpuwhy.stats("counters") if row["metrics"]]
    elif tool == "check":
        report = gpuwhy.report()
        assert report["errors"] == []
        assert report["check"]["is_complete"] and report["check"]["launches_checked"] > 0


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_tool_changes_the_numbers_or_the_exit_status(in_turn, name):
    program = PROGRAMS[name]
    tools = {
        "bare": [],
        "run": ["run"],
        "watch": ["watch", "--budget", "50%"],
        "kernel": ["kernel", *program.kernel_options.split()],
        "check": ["check", *program.check_options.split()],
    }

    def start(tool):
        script, gigabytes = HERE / f"programs/no_harm/{name}.py", None if tool == "kernel" else 3
        return in_turn(tools[tool], program.imports.split(), script, shared_gigabytes=gigabytes)

    runs = side_by_side(start, tools)
    bare, _ = runs.pop("bare")
    with showing_stderr(bare):
        assert bare.returncode == program.status and bare.stdout

    def compare(tool):
        done, gpuwhy = runs[tool]
        with showing_stderr(done):
            assert (done.returncode, done.stdout.splitlines()) == (bare.returncode, bare.stdout.splitlines())
            assert_it_did_its_work(tool, gpuwhy, program)

    side_by_side(compare, runs)
