"""Runs steps of a PyTorch job when asked, under one profiler.

Two fresh Pythons differ in speed by several percent, with their hash seeds and the layout of their memory. So all
workers are forked from one that has imported the libraries and has not started CUDA. A tool that runs a command
reaches it through the environment alone, so a worker takes that of such a command, and the tool runs beside it.
"""

import contextlib
import functools
import importlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

sys.path += [str(Path(__file__).parents[2] / folder) for folder in ("workloads", "workloads/field")]
# Libraries ask PyTorch whether there is a GPU, which would otherwise start the driver.
os.environ.update(OMP_NUM_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
LIBRARIES = ["models", "jobs", "transformers.models.gpt2.modeling_gpt2", "transformers.models.llama.modeling_llama"]
# What a tool does only for a program's first steps is no part of the cost of a step.
FIRST_STEPS, FIRST_SECONDS = 40, 3
Step = Callable[[], object]


class Worker:
    def __init__(self, prefix: list[str], tool: str, job: str) -> None:
        for library in LIBRARIES:
            importlib.import_module(library)
        command = [*prefix, "sh", "-c", "env -0; echo; exec sleep infinity"]
        self.tool = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        self.name, self.job = tool, job

    def start(self) -> None:
        """Waits for the tool first, so that workers start CUDA in this order however long their tools take."""
        said = b""
        while not said.endswith(b"\0\n"):
            said += (self.tool.stdout and self.tool.stdout.readline()) or sys.exit(f"{self.name} ended early")
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self.serve, args=(theirs, said))
        self.process.start()
        self.pid = self.process.pid or 0
        theirs.close()

    def serve(self, connection: Connection, environment: bytes) -> None:
        for entry in environment.split(b"\0")[:-1]:
            name, _, value = entry.partition(b"=")
            os.environb[name] = value
        work(connection, self.name, self.job)

    def signal(self, number: signal.Signals) -> None:
        os.killpg(self.tool.pid, number)
        os.kill(self.pid, number)

    def turn(self, steps: int) -> list[float]:
        """The steps' times in milliseconds."""
        self.signal(signal.SIGCONT)
        self.connection.send(steps)
        times: list[float] = self.connection.recv()
        self.signal(signal.SIGSTOP)
        return times

    def dismiss(self) -> None:
        """Kills it, since torch.profiler would spend seconds on a trace that nobody reads."""
        self.signal(signal.SIGKILL)
        self.tool.wait()


@contextlib.contextmanager
def proton() -> Iterator[None]:
    from triton import profiler

    with tempfile.TemporaryDirectory() as folder:
        session = profiler.start(f"{folder}/proton")
        yield
        profiler.finalize(session)


def loop_of(job: str, between: Step) -> Step:
    """Returns what is to be called over and over. It calls `between` before each step."""
    import jobs
    import models
    import torch
    import transformers

    if job == "generate":
        # The machine's pace changes within a request, so a step is one token.
        forward = transformers.LlamaForCausalLM.forward

        @functools.wraps(forward)
        def paced(*arguments: object, **options: object) -> object:
            between()
            return forward(*arguments, **options)

        transformers.LlamaForCausalLM.forward = paced
        return jobs.generate("none").step
    step = getattr(models, job)()

    def once() -> None:
        between()
        with torch.cuda.nvtx.range("step"):
            step()
            torch.cuda.synchronize()

    return once


def work(connection: Connection, tool: str, job: str) -> None:
    import torch

    marks: list[float] = []
    wanted = None

    def between() -> None:
        nonlocal wanted
        marks.append(time.perf_counter())
        if wanted is not None and len(marks) > wanted:
            if job == "train":
                # The other workers need the GPU's memory for their turn.
                torch.cuda.empty_cache()
            connection.send([(end - start) * 1e3 for start, end in itertools.pairwise(marks)])
            wanted = connection.recv()
            marks[:] = [time.perf_counter()]

    loop = loop_of(job, between)
    # Training would not fit the GPU several times over, so its first steps come in a turn.
    while job != "train" and (len(marks) < FIRST_STEPS or marks[-1] - marks[FIRST_STEPS // 2] < FIRST_SECONDS):
        loop()
    profilers = {
        "torch.profiler": torch.profiler.profile,
        "torch.profiler with stacks": lambda: torch.profiler.profile(with_stack=True),
        "Proton": proton,
    }
    wanted = 0
    with profilers.get(tool, contextlib.nullcontext)():
        while True:
            loop()
