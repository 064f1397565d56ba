"""A real Prometheus scrapes `gpuwhy watch` on the stand-in driver, and answers the dashboard's queries."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STAND_IN = ROOT / "crates/gpuwhy/tests/stand_in"
BINARY = os.environ.get("GPUWHY", ROOT / "target/debug/gpuwhy")
DASHBOARD = json.loads((ROOT / "examples/grafana-dashboard.json").read_text())


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as response:
        return response.read().decode()


def eventually(attempt):
    deadline = time.monotonic() + 90
    while True:
        try:
            if result := attempt():
                return result
        except urllib.error.URLError:
            pass
        assert time.monotonic() < deadline
        time.sleep(0.3)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a watcher that has traced a launch-bound loop, and saved one stall of it."""
    folder = tmp_path_factory.mktemp("watched")
    for source, name, flags in [
        ("driver.c", "libcuda.so.1", ["-shared", "-Wl,-soname,libcuda.so.1"]),
        ("cupti.c", "libcupti.so.13", ["-shared", "libcuda.so.1"]),
        ("nvml.c", "libnvidia-ml.so.1", ["-shared"]),
        ("served.c", "served", ["libcuda.so.1"]),
    ]:
        subprocess.run(
            ["cc", "-O1", "-fPIC", "-pthread", STAND_IN / source, *flags, "-ldl", "-o", name], cwd=folder, check=True
        )
    (folder / "processes").write_text("1")
    variables = {
        "LD_LIBRARY_PATH": folder,
        "GPUWHY_CACHE_DIR": folder / "cache",
        "STAND_IN_PROCESSES": folder / "processes",
    }
    command = [BINARY, "watch", "--prometheus", "0", "--budget", "50%", "--min-stall", "1", "--cupti", folder]
    how = {"cwd": folder, "env": {**os.environ, **variables}, "stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--", "./served", "10", "1000"], text=True, **how) as run:
        address = urllib.parse.urlparse(run.stderr.readline().split()[-1]).netloc
        eventually(lambda: "gpuwhy_finding_saving_ratio{" in get(f"http://{address}/metrics"))
        eventually(
            lambda: "usually" in subprocess.check_output([BINARY, "monitor", "--once"], text=True, env=how["env"])
        )
        print("spin 1500", file=run.stdin, flush=True)
        eventually(lambda: 'trigger="slow_step"' in get(f"http://{address}/metrics"))
        yield address
        run.stdin.close()
    assert run.returncode == 0


@pytest.fixture(scope="module")
def query(address, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    job = {"job_name": "gpuwhy", "scrape_interval": "500ms", "static_configs": [{"targets": [address]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        own = f"127.0.0.1:{free.getsockname()[1]}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={own}"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:

        def ask(expression):
            url = f"http://{own}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            return eventually(lambda: json.loads(get(url))["data"]["result"])

        yield ask
        server.terminate()


def test_it_listens_on_loopback_and_promtool_accepts_what_it_serves(address):
    assert address.startswith("127.0.0.1:")
    text = get(f"http://{address}/metrics")
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    manual = (ROOT / "docs/watching.md").read_text()
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")]
    assert [name for name in names if f"`{name}`" not in manual and not name.startswith("gpuwhy_gpu_")] == []


def test_prometheus_has_the_stall_with_its_cause(query):
    assert float(query('gpuwhy_slow_steps_total{cause="host_work"}')[0]["value"][1]) == 1
    assert float(query('gpuwhy_cause_seconds_total{cause="host_work"}')[0]["value"][1]) > 1.4
    assert float(query('gpuwhy_gpu_utilization_ratio{gpu="1"}')[0]["value"][1]) == 0.9


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_each_panel_of_the_dashboard_has_data(query, panel):
    expressions = [
        target["expr"].replace("$instance", ".*").replace("$__rate_interval", "20s") for target in panel["targets"]
    ]
    assert query(" or ".join(expressions))
