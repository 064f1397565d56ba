"""Scores the reports on a set of programs that run out of memory.

Those with no recording in FOLDER are recorded first, with no option, which needs a GPU. A failure is named right if it
is the report's first error, with the answer's cause and one of its lines.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from programs import HERE
from record import IN_TURN

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import trial_runs

# The answers are written without knowing gpuwhy's names.
CAUSES = {"peak": "peak_in_step"}


def main() -> None:
    args = trial_runs.arguments(__doc__, "failures")
    programs = HERE / "failures" / args.set
    answers = json.loads((programs / "answers.json").read_text())

    def is_named_right(file: str) -> bool:
        answer, recording = answers[file], args.folder / Path(file).with_suffix(".gpuwhy")
        if not recording.exists():
            program = [sys.executable, str(IN_TURN), "--timeout=30", *answer["imports"], "--", str(programs / file)]
            with open(recording.with_suffix(".log"), "w") as log:
                words = [args.gpuwhy, "run", "--no-report", "-o", recording, "--", *program]
                subprocess.run(words, stdout=log, stderr=log, check=False)
        report = json.loads(subprocess.check_output([args.gpuwhy, "report", recording, "--format", "json"]))
        error: dict[str, Any] = next(iter(report["errors"]), {})
        memory = error.get("memory") or {}
        cause = memory.get("cause")
        place = memory["growth"] if cause == "growth" else error
        line = place["line"] if (place.get("file") or "").endswith(file) else None
        print(f"| {file} | {answer['cause']} at {answer['lines']} | {cause} at {line} |", flush=True)
        return cause == CAUSES.get(answer["cause"], answer["cause"]) and line in answer["lines"]

    print("| Program | Answer | Found |\n|---|---|---|")
    with ThreadPoolExecutor(len(answers)) as pool:
        print(f"\n{args.set}: {sum(pool.map(is_named_right, answers))} of {len(answers)}")


if __name__ == "__main__":
    main()
