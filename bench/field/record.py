"""Records sets of programs with no option, and times them bare. Needs a GPU.

All import side by side, and then have the machine to themselves in turn. FOLDER gets a recording of each, and a file
with the mean step that it printed: traced, and with --bare also untraced and with its fix.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from programs import ROOT, Program, of_set

IN_TURN = ROOT / "tests/gpu/programs/in_turn.py"


def command(program: Program, arguments: list[str], scratch: Path, limit_s: int) -> list[str]:
    script = [str(program.source)]
    if program.source.suffix == ".cu":
        binary, starter = scratch / program.name, scratch / f"{program.name}.py"
        if not binary.exists():
            subprocess.run(["nvcc", "-O2", "-g", "-arch=native", program.source, "-o", binary], check=True)
        starter.write_text(f"import subprocess, sys\nsys.exit(subprocess.call([{str(binary)!r}, *sys.argv[1:]]))")
        script = [str(starter)]
    options = ["--stop", f"--timeout={limit_s}"]
    return [sys.executable, str(IN_TURN), *options, *program.imports, "--", *script, *arguments]


class Run:
    def __init__(self, words: list[str], result: Path) -> None:
        self.result, self.log = result, tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self.log, text=True, start_new_session=True
        )

    def wait_for_imports(self) -> None:
        """It then stops, with its gpuwhy, whose gauges would otherwise slow the programs that run before it."""
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def take_turn(self) -> None:
        """Returns once it has printed its result. The lock holds the next one back until this one has ended."""
        os.killpg(self.process.pid, signal.SIGCONT)
        self.line = next((line for line in self.process.stdout or [] if line.startswith("RESULT")), None)
        # Written at once, so that a set which is cut short keeps what it has.
        if self.line:
            self.result.write_text(self.line.split()[-1])

    def finish(self) -> None:
        self.process.communicate()
        if self.process.returncode != 0 or not self.line:
            self.result.unlink(missing_ok=True)
            self.log.seek(0)
            print(f"{self.result.name} failed:\n{self.log.read()[-1500:]}", flush=True)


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
    programs = [each for name in args.sets for each in of_set(name) if not args.only or each.name in args.only]
    with tempfile.TemporaryDirectory() as name:
        scratch, record, runs = Path(name), [args.gpuwhy, "run", "-f", "--no-report", "-o"], []
        # A machine's first recording measures the tracer's cost, which needs an idle GPU.
        subprocess.run([*record, scratch / "first", "--", "true"], check=True, capture_output=True)
        for program in programs:
            slow, stem = command(program, program.arguments, scratch, args.timeout), args.folder / program.name
            forms = {"traced": [*record, str(stem), "--", *slow]}
            if program.fixed and args.bare is not None and (not args.bare or program.name in args.bare):
                forms |= {"bare": slow, "fixed": command(program, program.fixed, scratch, args.timeout)}
            runs += [Run(words, stem.with_suffix(f".{form}")) for form, words in forms.items()]
        for run in runs:
            run.wait_for_imports()
        for run in runs:
            run.take_turn()
        for run in runs:
            run.finish()


if __name__ == "__main__":
    main()
