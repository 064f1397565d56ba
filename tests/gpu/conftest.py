"""Tests on a real GPU. They need the built binary (GPUWHY, or `gpuwhy` on PATH), nvcc and PyTorch."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WORKLOADS = HERE.parent.parent / "workloads"
NVCC = ["nvcc", "-std=c++17", "-O2", "-g", "-lineinfo", "-arch=native", f"-I{WORKLOADS}"]


def pytest_configure(config):
    config.addinivalue_line("markers", "timed: compares times, so nothing else may use the GPU meanwhile")
    config.addinivalue_line("markers", "long: takes eight minutes")


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Gpuwhy:
    """Runs the binary in a scratch folder, where the recording is out.gpuwhy."""

    def __init__(self, folder):
        binary = shutil.which(os.environ.get("GPUWHY", "gpuwhy"))
        assert binary, "set GPUWHY to the built binary"
        self.binary = os.path.abspath(binary)
        self.folder = folder
        self.recording = folder / "out.gpuwhy"

    def command(self, program, options, command="run"):
        return [self.binary, command, "-f", "-o", self.recording, *options, "--", *map(str, program)]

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

    def report(self, *filters):
        return self.json("report", self.recording, *filters)

    def order(self, verb):
        subprocess.run([self.binary, verb, self.recording], check=True)

    def assert_whole(self):
        """Returns the summary, having checked that nothing is missing from it."""
        summary = self.stats("summary")
        trust = summary["trust"]
        missing = [trust[key] for key in ("records_lost", "launches_without_record", "times_lost", "unfinished")]
        assert (missing, summary["warnings"]) == ([0, 0, 0, 0], [])
        return summary


@pytest.fixture
def gpuwhy(tmp_path):
    return Gpuwhy(tmp_path)


@pytest.fixture(scope="session")
def built():
    """The CUDA programs by name. They are compiled once, and again when their source changes."""
    folder = Path(tempfile.gettempdir()) / f"gpuwhy-gpu-tests-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    sources = [*WORKLOADS.glob("*.cu"), *(HERE / "programs").glob("*.cu")]

    def build(source):
        program = folder / source.stem
        if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
            subprocess.run([*NVCC, source, "-o", program], check=True)
        return source.stem, program

    with open(folder / "lock", "w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return dict(pool.map(build, sources))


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
