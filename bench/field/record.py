"""Records sets of programs with no option, and times them bare. Needs a GPU.

All import side by side, and then have the machine to themselves in turn. FOLDER gets a recording of each, and a file
with the mean step that it printed: traced, and with --bare also untraced and with its fix.
"""

import argparse
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from programs import ROOT, Program, of_set

IN_TURN = ROOT / "tests/gpu/programs/in_turn.py"
LOCK = Path(tempfile.gettempdir()) / f"gpuwhy-gpu-turns-{os.getuid()}/gpu"


def command(program: Program, arguments: list[str], scratch: Path, limit_s: int) -> list[str]:
    script = [str(program.source)]
    if program.source.suffix == ".cu":
        binary, starter = scratch / program.name, scratch / f"{program.name}.py"
        if not binary.exists():
            subprocess.run(["nvcc", "-O2", "-g", "-arch=native", program.source, "-o", binary], check=True)
        starter.write_text(f"import subprocess, sys\nsys.exit(subprocess.call([{str(binary)!r}, *sys.argv[1:]]))")
        script = [str(starter)]
    return [sys.executable, str(IN_TURN), f"--timeout={limit_s}", *program.imports, "--", *script, *arguments]


class Run:
    def __init__(self, words: list[str], result: Path) -> None:
        self.result, self.log = result, tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self.log, text=True, start_new_session=True
        )

    def send(self, number: int) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def take_turn(self) -> None:
        """Returns once it has printed its result. The lock holds the next one back until this one has ended."""
        self.send(signal.SIGCONT)
        self.line = next((line for line in self.process.stdout or [] if line.startswith("RESULT")), None)

    def finish(self) -> None:
        self.process.communicate()
        if self.process.returncode == 0 and self.line:
            self.result.write_text(self.line.split()[-1])
        else:
            self.log.seek(0)
            print(f"{self.result.name} failed:\n{self.log.read()[-1500:]}", flush=True)


def have_imported(runs: list[Run]) -> bool:
    locks = [line for line in Path("/proc/locks").read_text().splitlines() if "->" in line]
    waiting = sum(f":{LOCK.stat().st_ino} " in line for line in locks)
    return waiting + sum(run.process.poll() is not None for run in runs) >= len(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuwhy", help="the built binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+", help="field, or the name of a trial")
    parser.add_argument("--bare", nargs="*", metavar="PROGRAM", help="all that have a fix, or those named")
    parser.add_argument("--only", nargs="+", metavar="PROGRAM")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for one program's turn")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    LOCK.parent.mkdir(exist_ok=True)
    programs = [each for name in args.sets for each in of_set(name) if not args.only or each.name in args.only]
    with tempfile.TemporaryDirectory() as name, open(LOCK, "w") as lock:
        scratch, record, runs = Path(name), [args.gpuwhy, "run", "-f", "--no-report", "-o"], []
        # A machine's first recording measures the tracer's cost, which needs an idle GPU.
        subprocess.run([*record, scratch / "first", "--", "true"], check=True, capture_output=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        for program in programs:
            slow, stem = command(program, program.arguments, scratch, args.timeout), args.folder / program.name
            forms = {"traced": [*record, str(stem), "--", *slow]}
            if program.fixed and args.bare is not None and (not args.bare or program.name in args.bare):
                forms |= {"bare": slow, "fixed": command(program, program.fixed, scratch, args.timeout)}
            runs += [Run(words, stem.with_suffix(f".{form}")) for form, words in forms.items()]
        while not have_imported(runs):
            time.sleep(0.2)
        # Each waiting gpuwhy would go on asking the driver for its gauges, which slows a launch-bound program.
        for run in runs:
            run.send(signal.SIGSTOP)
        fcntl.flock(lock, fcntl.LOCK_UN)
        for run in runs:
            run.take_turn()
        for run in runs:
            run.finish()


if __name__ == "__main__":
    main()
