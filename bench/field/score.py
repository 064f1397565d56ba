"""Scores the reports on what record.py left in FOLDER. Needs no GPU.

Steps are right if their mean is within 10% of the one that the traced program printed. A program that also
validates prints that of its training steps, with or without the validation's time, and either counts.
A cause is right if it is the first finding, or the second where the job has two fixes, and its line if that finding's
first source is the answer's.
A saving is right if its finding is first or second, and it is within 20% of the real one; in a trial, within 25%.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from programs import Program, of_set

# A healthy program may get advice, as long as that does not promise this much.
HEALTHY_PERCENT = 10


def printed_ms(stem: Path, form: str) -> float | None:
    file = stem.with_suffix(f".{form}")
    return float(file.read_text()) if file.exists() else None


class Row(NamedTuple):
    scores: dict[str, bool]
    cells: list[str]
    # Of the saving, as a share of the real one.
    error: float | None


def row(program: Program, stem: Path, report: dict[str, Any], most_error: float) -> Row:
    steps, findings = report["steps"], report["findings"]
    rules = [each["rule"] for each in findings[:2]]
    place = rules.index(program.cause) if program.cause in rules else None
    shown = findings[place or 0] if findings else None
    own_ms, bare_ms, fixed_ms = (printed_ms(stem, form) for form in ("traced", "bare", "fixed"))
    scores, per_timed = {}, (program.steps_in_one or 1) / 1e6
    found_ms = steps["mean_ns"] * per_timed if steps else None
    kinds = {each["kind"]: each for each in steps["kinds"]} if steps else {}
    if own_ms and "train" in kinds and len(kinds) > 1:
        train = kinds["train"]
        readings = [train["mean_ns"] / 1e6, report["elapsed_ns"] / train["count"] / 1e6]
        found_ms = min(readings, key=lambda reading: abs(reading - own_ms))
    if own_ms and program.steps_in_one:
        scores["steps"] = found_ms is not None and abs(found_ms / own_ms - 1) <= 0.1
    source = shown["sources"][0] if shown and shown["sources"] else {}
    if program.cause == "none":
        scores["cause"] = shown is None or shown["saving_percent"] < HEALTHY_PERCENT
        scores["quiet"] = shown is None
    elif program.cause:
        scores["cause"] = place is not None and place < program.within
        is_its_file = (source.get("file") or "").endswith(program.source.name)
        if program.lines:
            scores["line"] = place is not None and is_its_file and source["line"] in program.lines
    saving_ms = shown["saving_ns"] / steps["count"] * per_timed if shown and steps else None
    real_ms, error = bare_ms - fixed_ms if bare_ms and fixed_ms else None, None
    if real_ms:
        error = abs(saving_ms / real_ms - 1) if saving_ms and place is not None else 1
        scores["saving"] = error <= most_error
    finding = f"{(place or 0) + 1}. {shown['rule']} at {source.get('source', '?').split()[0]}" if shown else "none"
    numbers = [f"{number:.4g}" if number else "" for number in (own_ms, found_ms, real_ms, saving_ms)]
    misses = ", ".join(what for what, is_right in scores.items() if not is_right)
    return Row(scores, [program.name, *numbers[:2], program.cause or "", finding, *numbers[2:], misses], error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuwhy", help="the built binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+", help="field, or the name of a trial")
    args = parser.parse_args()
    titles = ["Program", "Step, ms", "Found", "Cause", "Finding", "Saving, ms", "Predicted", "Misses"]
    for name in args.sets:
        print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")
        scored: dict[str, list[bool]] = {}
        errors = []
        for program in of_set(name):
            stem = args.folder / program.name
            if printed_ms(stem, "traced") is None:
                print(f"| {program.name} | did not run |")
                continue
            words = [args.gpuwhy, "report", stem.with_suffix(".gpuwhy"), "--format", "json"]
            report = json.loads(subprocess.run(words, check=True, capture_output=True).stdout)
            scores, cells, error = row(program, stem, report, 0.2 if name == "field" else 0.25)
            errors += [] if error is None else [error]
            print("| " + " | ".join(cells) + " |")
            for what, is_right in scores.items():
                scored.setdefault(what, []).append(is_right)
        totals = [f"{what} {sum(all_)} of {len(all_)}" for what, all_ in scored.items()]
        totals += [f"median error {statistics.median(errors):.1%}"] if errors else []
        print(f"\n{name}: {', '.join(totals)}\n")


if __name__ == "__main__":
    main()
