"""The manual against the binary: its commands parse, those that need no GPU run, and they print what it shows."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from test_dataset import simulate

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECORDINGS = ROOT / "examples" / "recordings"
# These need a GPU or do not end by themselves, so only their options are checked.
ONLY_PARSED = {"run", "profile", "start", "stop", "kernel", "check", "debug", "view", "monitor", "doctor", "mcp"}
ONLY_PARSED |= {"watch", "snapshot"}
# What stands in for the reader's own files. gpuwhy goes by a file's content, not by its name.
FILES = {
    "gpt2-training": "train.gpuwhy",
    "stalls": "train.json.gz report.sqlite serve.gpuwhy rank0.gpuwhy",
    "watch-slow-step": "slow-step.gpuwhy",
    "kernels": "kernels.gpuwhy huge.json",
    "bugs-oob-write": "solver-memcheck.gpuwhy solver-racecheck.gpuwhy",
    "vulkan": "renderer.gpuwhy async_copy.gpuwhy",
    "compare/healthy-1": "main.gpuwhy main1.gpuwhy",
    "compare/healthy-2": "branch.gpuwhy branch1.gpuwhy",
    "compare/pageable-slow": "pageable-slow.gpuwhy",
    "compare/finetune-fp32": "finetune-fp32.gpuwhy",
    "compare/finetune-tf32": "finetune-tf32.gpuwhy",
}
JOBS = {"traces": 2, "ranks": 2, "night-12": 2, "8-gpus": 2, "16-gpus": 3, "64-gpus": 4}


def commands(page):
    """Those on a line of their own in a code block, and those in the tables of the page for NVIDIA's users."""
    lines = re.findall(r"^(?: {4,}|\$ )(gpuwhy [a-z-].*)$", page.read_text(), re.MULTILINE)
    if page.name == "from-nvidia-tools.md":
        lines += re.findall(r"`(gpuwhy [^`]+)`", page.read_text())
    return lines


@pytest.fixture
def shell(gpuwhy, tmp_path):
    for recording, names in FILES.items():
        for name in names.split():
            shutil.copy(RECORDINGS / f"{recording}.gpuwhy", tmp_path / name)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".local/share/bash-completion/completions").mkdir(parents=True)
    for folder, ranks in JOBS.items():
        simulate(gpuwhy, tmp_path / folder, f"ranks={ranks}")
    environment = {"PATH": f"{Path(gpuwhy.binary).parent}:{os.defpath}", "HOME": str(tmp_path)}

    def run(line):
        return subprocess.run(["bash", "-c", line], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def parse(shell, line):
    """Options are read from the left, so --help in the program's place ends the command once they have all passed."""
    return shell(re.split(r" -- | \./app| +#|;| &", line)[0] + " --help")


def test_a_wrong_option_or_value_does_not_parse(shell):
    for line in ("gpuwhy run --nothing -- ./app", "gpuwhy check --tool nothing ./app"):
        assert parse(shell, line).returncode == 2


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_work(shell, tmp_path, page):
    if page.name == "kernels.md":
        shutil.copy(tmp_path / "kernels.gpuwhy", tmp_path / "train.gpuwhy")
    if page.name == "findings.md":
        shutil.copy(ROOT / "crates/gpuwhy/tests/recordings/jax/block.gpuwhy", tmp_path / "loop.gpuwhy")
    if page.name == "model.md":
        for name in ("train.json.gz", "train.gpuwhy"):
            shutil.copy(ROOT / "workloads/field/shapes/attention.shapes.json.gz", tmp_path / name)
    if page.name != "export.md":
        shutil.copy(tmp_path / "train.json.gz", tmp_path / "trace.json.gz")
    for line in commands(page):
        done = parse(shell, line) if re.split("[ ;]", line)[1] in ONLY_PARSED else shell(line)
        assert done.returncode == int(line.endswith("# exits with 1")), f"{line}\n{done.stderr}"


def test_the_walkthrough_shows_the_real_output(shell):
    shown = re.findall(r"^\$ (.*?)\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.MULTILINE | re.DOTALL)
    assert len(shown) == 3
    for line, output in shown:
        assert shell(line).stdout == output


def test_the_readme_shows_the_beginning_of_a_real_report(shell):
    (shown,) = re.findall(r"```\n(.+?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert shell("gpuwhy report examples/recordings/gpt2-training.gpuwhy").stdout.startswith(shown)


def keys_in(value):
    if isinstance(value, dict):
        return set(value) | keys_in(list(value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_the_json_reference_names_real_keys(shell):
    page = (ROOT / "docs/json.md").read_text().split("## Commands")[1]
    rows = re.findall(r"^\| `([^`]+)` \| (.*) \|$", page, re.MULTILINE)
    tables = re.findall(r"^ +- ([a-z-]+):", shell("gpuwhy stats --help").stdout.split("Options:")[0], re.MULTILINE)
    # The page that lists every table is generated.
    assert {"summary"} <= {what for what, _ in rows if " " not in what} <= set(tables)
    for what, description in rows:
        recording = "kernels" if what in ("counters", "source") else "pageable-slow"
        line = what if " " in what else f"gpuwhy stats {what} {recording}.gpuwhy"
        answer = json.loads(shell(f"{line} --format json").stdout)
        # A table with no rows still has a header.
        keys = keys_in(answer) or set(shell(f"{line} --format csv").stdout.strip().split(","))
        assert set(re.findall(r"`(\w+)`", description.replace("times of `kernels`", ""))) <= keys, line


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "ARCHITECTURE.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_the_readmes_cargo_run_has_one_binary_to_choose():
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    workspace = json.loads(subprocess.check_output(command, cwd=ROOT))
    packages = [package for package in workspace["packages"] if package["id"] in workspace["workspace_default_members"]]
    targets = [target for package in packages for target in package["targets"]]
    assert [target["name"] for target in targets if "bin" in target["kind"]] == ["gpuwhy"]
