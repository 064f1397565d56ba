"""`gpuwhy watch` names a stall inside the interpreter, and does not take waiting for a request for one."""

import json
import subprocess
import time

from conftest import BINARY, HERE


def test_a_collection_is_saved_with_its_line(gpuwhy, newest_python, line_of, tmp_path):
    command = [BINARY, "watch", "-o", tmp_path / "saved", "--cupti", gpuwhy.stand_in, "--min-stall", "300ms", "--"]
    command += [newest_python, "-B", HERE / "programs/watched.py"]
    with subprocess.Popen(command, env=gpuwhy.environment, stdin=subprocess.PIPE) as run:
        monitor, deadline = [BINARY, "monitor", "--once"], time.monotonic() + 60
        while b"usually" not in subprocess.run(monitor, env=gpuwhy.environment, capture_output=True).stdout:
            assert time.monotonic() < deadline
            time.sleep(0.2)
    (saved,) = (tmp_path / "saved").iterdir()
    watch = json.loads(subprocess.check_output([BINARY, "report", saved, "--format", "json"]))["watch"]
    assert (run.returncode, watch["cause"]) == (0, "garbage_collection")
    assert watch["source"] == line_of("watched.py", "collection")
