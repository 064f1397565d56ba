"""`gpuwhy watch` on a serving loop with three planted stalls. GPUWHY_WATCH_SECONDS shortens it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import WORKLOADS, children_of
from test_origins import line_with

pytestmark = [pytest.mark.timed, pytest.mark.long]


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) / 256


def test_each_planted_stall_is_saved_and_named_and_nothing_else_in_flat_memory(gpuwhy, calibrated, script):
    saved, seconds = gpuwhy.folder / "saved", os.environ.get("GPUWHY_WATCH_SECONDS", "300")
    command = [gpuwhy.binary, "watch", "-o", saved, "--max-disk", "8", "--", sys.executable, WORKLOADS / "serving.py"]
    memory = []
    with (
        subprocess.Popen(script("intruder.py"), stdin=subprocess.PIPE, text=True) as intruder,
        subprocess.Popen([*command, seconds], stdout=subprocess.PIPE, text=True) as run,
    ):
        for line in run.stdout:
            memory.append([resident_mib(pid) for pid in children_of(run.pid)])
            if line.startswith("quarter 3"):
                print("now", file=intruder.stdin, flush=True)
            if line.startswith("quarter 4"):
                print(subprocess.check_output([gpuwhy.binary, "monitor", "--once"], text=True))
    files = sorted(saved.iterdir())
    found = [gpuwhy.json("report", file)["watch"] for file in files]
    print(*memory, *found, sep="\n")
    assert run.returncode == 0
    assert [watch["cause"] for watch in found] == ["garbage_collection", "compilation", "another_process"]
    lines = [line_with("serving.py", f"# {mark}") for mark in ("collects", "compiles")]
    assert [watch["source"].split(" ")[0] for watch in found[:2]] == lines
    assert gpuwhy.json("report", files[0])["steps"]["count"] > 3
    assert sum(file.stat().st_size for file in files) <= 8 << 20
    # Compiling makes the program itself grow in the third quarter.
    assert sum(memory[1]) - sum(memory[0]) < 32
