"""Tests on a real GPU. They need the built binary (GPUWHY, or `gpuwhy` on PATH), nvcc and PyTorch."""

import contextlib
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WORKLOADS = HERE.parent.parent / "workloads"
NVCC = ["nvcc", "-std=c++17", "-O2", "-g", "-lineinfo", "-arch=native", f"-I{WORKLOADS}"]


def pytest_configure(config):
    config.addinivalue_line("markers", "timed: compares times, so nothing else may use the GPU meanwhile")
    config.addinivalue_line("markers", "faults: may fault or hang the GPU, so nothing else may use it meanwhile")
    config.addinivalue_line("markers", "serial: waits for each kernel, which is far too slow on a shared GPU")
    config.addinivalue_line("markers", "long: takes five minutes or more")
    config.addinivalue_line("markers", "in_turn: takes turns on the GPU, so only such tests may run meanwhile")


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def program_of(pid):
    """The program that this gpuwhy runs, or None before it has started.

    Its other children are the signal witness and, under gpuwhy's own name, the gauge reader and the probe.
    """
    helpers = ["signal-witness\n", Path(f"/proc/{pid}/comm").read_text()]
    for child in children_of(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{child}/comm").read_text() not in helpers:
                return child
    return None


def side_by_side(attempt, cases):
    """Returns what `attempt` gives for each case, or fails with every failure, since runs take long to repeat."""
    with ThreadPoolExecutor(len(cases)) as pool:
        futures = {case: pool.submit(attempt, case) for case in cases}
    errors = {case: future.exception() for case, future in futures.items() if future.exception()}
    if errors:
        shown = [f"==== {case}\n{''.join(traceback.format_exception(error))}" for case, error in errors.items()]
        pytest.fail("\n".join(shown), pytrace=False)
    return {case: future.result() for case, future in futures.items()}


@contextlib.contextmanager
def showing_stderr(done):
    """Adds the end of a run's standard error to a failed assertion."""
    try:
        yield
    except AssertionError as error:
        # gpuwhy's report comes last, and may be long enough to push out what the program said.
        text = done.stderr if len(done.stderr) < 12_000 else f"{done.stderr[:3000]}\n[...]\n{done.stderr[-9000:]}"
        error.args = (f"{error}\n---- status {done.returncode}, standard error:\n{text}",)
        raise


class Gpuwhy:
    """Runs the binary in a scratch folder, where the recording is out.gpuwhy."""

    def __init__(self, folder):
        binary = shutil.which(os.environ.get("GPUWHY", "gpuwhy"))
        assert binary, "set GPUWHY to the built binary"
        self.binary = os.path.abspath(binary)
        self.folder = folder
        self.recording = folder / "out.gpuwhy"

    def command(self, program, options, command="run"):
        output = ["-o", self.folder / "saved"] if command == "watch" else ["-f", "-o", self.recording]
        return [self.binary, command, *output, *options, "--", *map(str, program)]

    def record(self, *program, options=(), status=0, command="run"):
        done = subprocess.run(
            self.command(program, options, command), capture_output=True, text=True, check=False, timeout=400
        )
        assert done.returncode == status, done.stderr
        return done

    def begin(self, *program, options=()):
        """Starts a run in a process group of its own, and returns once the program has printed a line."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        run = subprocess.Popen(self.command(program, options), text=True, start_new_session=True, **pipes)
        assert run.stdout.readline(), run.stderr.read()
        return run

    def json(self, *arguments):
        done = subprocess.run(
            [self.binary, *map(str, arguments), "--format", "json"], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def stats(self, table, *filters):
        return self.json("stats", table, self.recording, *filters)

    def kernel_counts(self, *filters):
        return {row["short_name"]: row["count"] for row in self.stats("kernels", *filters)}

    def graph_kernels(self):
        return [row for row in self.stats("trace") if row["kind"] == "kernel" and row["graph"] is not None]

    def report(self, *filters):
        return self.json("report", self.recording, *filters)

    def order(self, verb):
        subprocess.run([self.binary, verb, self.recording], check=True)

    def assert_whole(self, repairs=()):
        """Returns the summary, having checked that nothing is missing and that it warns only of these repairs."""
        summary = self.stats("summary")
        trust = summary["trust"]
        missing = [trust[key] for key in ("records_lost", "launches_without_record", "times_lost", "unfinished")]
        expected = [note["message"] for note in summary["notes"] if note["kind"] in repairs]
        warnings = [warning for warning in summary["warnings"] if warning not in expected]
        assert (missing, warnings) == ([0, 0, 0, 0], [])
        return summary


@pytest.fixture
def gpuwhy(tmp_path):
    return Gpuwhy(tmp_path)


@pytest.fixture(scope="session")
def built():
    """The CUDA programs by name. They are compiled once, and again when their source changes."""
    folder = Path(tempfile.gettempdir()) / f"gpuwhy-gpu-tests-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    sources = [*WORKLOADS.glob("*.cu"), *WORKLOADS.glob("field/*.cu"), *(HERE / "programs").glob("*.cu")]

    def build(source):
        program = folder / source.stem
        if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
            subprocess.run([*NVCC, source, "-o", program], check=True)
        return source.stem, program

    with open(folder / "lock", "w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return dict(pool.map(build, sources))


@pytest.fixture(scope="session")
def calibrated(tmp_path_factory):
    """A machine's first recording starts with a timed probe on the GPU, which must be over before any turn begins."""
    gpuwhy = Gpuwhy(tmp_path_factory.mktemp("calibration"))
    with open(Path(tempfile.gettempdir()) / f"gpuwhy-gpu-calibration-{os.getuid()}", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        gpuwhy.record("true", options=["--no-gauges", "--no-report"])


@pytest.fixture
def in_turn(calibrated, tmp_path):
    """Runs a Python script through programs/in_turn.py, and returns the ended process and its `Gpuwhy`.

    `tool` is a command of gpuwhy's with its options, or empty for a bare run. The script has the GPU to itself, unless
    `shared_gigabytes` says how much memory it needs beside others.
    """

    def run(tool, modules, *script, shared_gigabytes=None):
        gpuwhy = Gpuwhy(Path(tempfile.mkdtemp(dir=tmp_path)))
        sharing = ["--shared", f"--gigabytes={shared_gigabytes}"] if shared_gigabytes else []
        program = [sys.executable, HERE / "programs/in_turn.py", *sharing, *modules, "--", *script]
        command = gpuwhy.command(program, tool[1:], tool[0]) if tool else program
        # Dozens of programs run at once, and each would start a thread for every core.
        how = {"cwd": gpuwhy.folder, "env": {**os.environ, "OMP_NUM_THREADS": "1"}, "stdin": subprocess.DEVNULL}
        # The launcher times the script's turn. This limit is only for a gpuwhy that hangs.
        done = subprocess.run(command, capture_output=True, errors="replace", check=False, timeout=1800, **how)
        return done, gpuwhy

    return run


@pytest.fixture
def models():
    return [sys.executable, WORKLOADS / "models.py"]


@pytest.fixture
def script():
    return lambda name: [sys.executable, HERE / "programs" / name]


@pytest.fixture
def torchrun():
    """For two ranks, on a free port, so that tests can run side by side."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
