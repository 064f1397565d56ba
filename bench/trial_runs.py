"""What the scorers of trials share: their arguments, and running one program of a set."""

import argparse
import subprocess
import sys
from pathlib import Path

NVCC = ["nvcc", "-std=c++17", "-O2", "-g", "-lineinfo", "-arch=native"]


def arguments(description: str | None, sets: str = "trials") -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("gpuwhy", help="the built binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("set", help=f"a folder of {sets}/")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    return args


def record_if_missing(command: list[str], source: Path, recording: Path) -> None:
    """`command` is gpuwhy with its command and options."""
    if recording.exists():
        return
    program = [sys.executable, str(source)]
    if source.suffix == ".cu":
        program = [str(recording.with_suffix(".bin"))]
        subprocess.run([*NVCC, str(source), "-o", *program], check=True)
    with open(recording.with_suffix(".log"), "w") as log:
        words = [*command, "-o", str(recording), "--", *program]
        subprocess.run(words, stdout=log, stderr=log, check=False, timeout=120)
