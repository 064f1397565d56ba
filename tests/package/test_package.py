import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gpuwhy
import nbclient
import nbformat
import pytest
from conftest import ENDLESS, FIXED, ROOT, SLOW, command, command_json, one_kernel

pytestmark = pytest.mark.filterwarnings("ignore::gpuwhy.ProfileWarning")


@pytest.fixture
def slow():
    with gpuwhy.open(SLOW) as profile:
        yield profile


def test_the_installed_package_is_tested_and_typed():
    folder = Path(gpuwhy.__file__).parent
    assert ROOT not in folder.parents and (folder / "py.typed").exists()


def test_answers_are_the_command_lines(slow):
    assert slow.report() == command_json("report", SLOW)
    assert str(slow.report()) == command("report", SLOW).stdout
    assert slow.whatif({"host_to_device": 4}) == command_json("whatif", SLOW, "--speedup", "host_to_device=4")
    assert slow.diff(gpuwhy.open(FIXED)) == slow.diff(FIXED) == command_json("diff", SLOW, FIXED)
    assert gpuwhy.open(SLOW, step=3).report() == command_json("report", SLOW, "--step", "3")
    steps = gpuwhy.open(SLOW, step=3).diff(gpuwhy.open(SLOW, step=4))
    assert steps == command_json("diff", SLOW, "--step", "3", "--step", "4")


@pytest.mark.parametrize("name", ["kernels", "steps", "trace", "findings", "collectives"])
def test_tables_are_the_command_lines(slow, name):
    def flat(value):
        return json.dumps(value) if isinstance(value, list | dict) else value

    rows = [{key: flat(value) for key, value in row.items()} for row in command_json("stats", name, SLOW)]
    assert slow.table(name, frame="arrow").to_pylist() == slow.table(name, frame="polars").to_dicts() == rows
    assert slow.table(name).shape == slow.table(name, frame="polars").shape


def test_a_querys_values_stay_exact_over_many_batches(slow):
    frame = slow.sql("SELECT 9007199254740993 AS big, 1 AS mixed UNION ALL SELECT NULL, 'one'")
    assert frame["big"][0] == 2**53 + 1 and frame["big"].isna()[1] and list(frame["mixed"]) == ["1", "one"]
    many = slow.sql("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 25000) SELECT i FROM n")
    assert list(many["i"]) == list(range(1, 25001))


def test_a_tables_notes_are_warnings(slow):
    with pytest.warns(gpuwhy.ProfileWarning, match="no stall samples"):
        assert slow.table("source").attrs["notes"][0]["kind"] == "not_recorded"


def test_errors_have_the_command_lines_words_and_leave_it_usable(slow, tmp_path):
    (tmp_path / "text").write_text("not a profile")
    overflow = "SELECT 1 UNION ALL SELECT abs(-9223372036854775807 - 1)"
    for ask, words in [
        (lambda: gpuwhy.open(tmp_path / "none"), ["report", tmp_path / "none"]),
        (lambda: gpuwhy.open(tmp_path / "text"), ["report", tmp_path / "text"]),
        (lambda: gpuwhy.open(SLOW, device=9), ["report", SLOW, "--device=9"]),
        (lambda: slow.sql("SELECT nothing FROM kernels"), ["sql", SLOW, "SELECT nothing FROM kernels"]),
        (lambda: slow.sql(overflow), ["sql", SLOW, overflow]),
        (lambda: slow.whatif({"gemm": -1}), ["whatif", SLOW, "--speedup=gemm=-1"]),
        (lambda: slow.table("kernels", by="nothing"), ["stats", "kernels", SLOW, "--by=nothing"]),
    ]:
        with pytest.raises(gpuwhy.Error) as raised:
            ask()
        assert str(raised.value) and str(raised.value) in command(*words).stderr
    with pytest.raises(gpuwhy.Error, match="differ in `step`"):
        slow.diff(gpuwhy.open(FIXED, step=3))
    assert slow.report() == command_json("report", SLOW)


def test_an_interrupted_question_does_not_answer_the_next(slow):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        slow.sql(ENDLESS)
    assert slow.sql("SELECT 7 AS n")["n"][0] == 7


def test_a_forked_child_that_exits_leaves_the_parents_profile_open():
    script = f"import gpuwhy, os; run = gpuwhy.open({SLOW!r}); os.fork() or exit(); os.wait(); print(run.report())"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=True)
    assert command("report", SLOW).stdout in output.stdout


def test_a_job_of_many_files_opens(tmp_path):
    for rank in range(70):
        trace = {**json.loads(one_kernel(f"k{rank}")), "distributedInfo": {"rank": rank, "world_size": 70}}
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    assert gpuwhy.open(tmp_path).report() == command_json("report", tmp_path)


def test_an_overwritten_run_is_not_compared_with_itself(tmp_path):
    before = gpuwhy.open(shutil.copy(SLOW, tmp_path / "run.gpuwhy"))
    after = gpuwhy.open(shutil.copy(FIXED, tmp_path / "run.gpuwhy"))
    for ask in (before.report, lambda: before.diff(after), lambda: after.diff(before)):
        with pytest.raises(gpuwhy.Error, match="changed after it was opened"):
            ask()


def test_a_name_stays_text(tmp_path):
    (tmp_path / "trace.json").write_text(one_kernel("a&b<img>"))
    page = gpuwhy.open(tmp_path / "trace.json").report()._repr_html_()
    assert "a&amp;b" in page and "<img" not in page


def test_the_manuals_example(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(example, {})
    assert command("report", SLOW).stdout in capsys.readouterr().out


def test_the_notebook():
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    report, kernels, *_, viewer = (cell.outputs[-1].data for cell in notebook.cells if cell.cell_type == "code")
    assert report["text/plain"].strip() == command("report", SLOW).stdout.strip()
    assert "<b>" in report["text/html"]
    assert str(command_json("stats", "kernels", SLOW)[0]["total_ns"]) in kernels["text/html"]
    assert viewer["text/html"].startswith("<iframe") and "about:srcdoc" in viewer["text/html"]
