"""These test an installed wheel, with its environment's Python. `.ci/wheel` runs them."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = str(Path(sys.executable).with_name("gpuwhy"))
SLOW, FIXED = (str(ROOT / f"examples/recordings/compare/pageable-{side}.gpuwhy") for side in ("slow", "fixed"))
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def command(*words):
    return subprocess.run([BINARY, *words], capture_output=True, text=True, check=False)


def command_json(*words):
    return json.loads(command(*words, "--format", "json").stdout)


def one_kernel(name):
    args = {"device": 0, "stream": 7, "correlation": 1}
    event = {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": 10, "dur": 5, "args": args}
    return json.dumps({"traceEvents": [event]})
