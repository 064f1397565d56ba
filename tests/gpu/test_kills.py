"""A recording opens after SIGKILL, and lacks at most the last second and the work then queued."""

import contextlib
import os
import random
import signal
import subprocess
import time

import pytest
from conftest import program_of


def kill(gpuwhy, run, victims):
    """Returns the Unix time of the kill."""
    (program,) = [process["pid"] for process in gpuwhy.stats("summary")["processes"]]
    killed = time.time()
    if victims == "both":
        os.killpg(run.pid, signal.SIGKILL)
    else:
        os.kill(program, signal.SIGKILL)
    assert run.wait() == -signal.SIGKILL
    return killed


@pytest.mark.parametrize("victims", ["program", "both"])
@pytest.mark.faults
def test_a_hung_kernel_is_unfinished_and_those_around_it_are_not(gpuwhy, built, victims):
    run = gpuwhy.begin(built["scenes"], "hang")
    deadline = time.monotonic() + 20
    # On a GPU shared with other tests, the kernels may themselves be slow to finish.
    while gpuwhy.stats("summary")["kernels"]["count"] < 100 and time.monotonic() < deadline:
        time.sleep(0.2)
    time.sleep(1)
    kill(gpuwhy, run, victims)
    unfinished = [row["short_name"] for row in gpuwhy.stats("trace") if row["state"] == "unfinished"]
    assert unfinished == ["stuck", "after"]
    counts = gpuwhy.kernel_counts()
    # CUPTI may give no times for what was launched after the hung kernel, but the program synced with those ten.
    assert (counts["before"], counts.get("inside", 0) + gpuwhy.stats("summary")["trust"]["times_lost"]) == (100, 10)
    assert [row["name"] for row in gpuwhy.stats("api") if row["unreturned"]] == ["cudaDeviceSynchronize"]


@pytest.mark.timed
def test_kernels_that_finished_behind_a_long_queue_survive(gpuwhy, built):
    run = gpuwhy.begin(built["scenes"], "long_queue")
    launched = time.time()
    time.sleep(3)
    seconds = kill(gpuwhy, run, "both") - launched
    summary = gpuwhy.stats("summary")
    print(f"{seconds - summary['kernels']['total_ns'] / 1e9:.2f} s were missing")
    assert summary["kernels"]["total_ns"] / 1e9 >= seconds - 1
    assert summary["kernels"]["count"] + summary["trust"]["unfinished"] == 900


@pytest.mark.timed
@pytest.mark.parametrize("victims", ["program", "both"])
def test_at_most_the_last_second_is_missing(gpuwhy, built, victims):
    run = gpuwhy.begin(built["scenes"], "steady")
    time.sleep(1.7)
    kill(gpuwhy, run, victims)
    finished = int(run.stdout.read().split()[-1])
    summary = gpuwhy.stats("summary")
    # Each kernel takes 5 ms.
    assert finished - 200 <= summary["kernels"]["count"] <= finished + 1
    assert summary["trust"]["unfinished"] <= 1


def test_the_program_outlives_gpuwhy_and_is_still_recorded(gpuwhy, built):
    run = gpuwhy.begin(built["scenes"], "windows")
    run.kill()
    assert run.communicate("\n\n")[0] == "inside\n"
    assert gpuwhy.assert_whole()["kernels"]["count"] == 11


@pytest.mark.faults
def test_only_the_kernel_that_faulted_is_unfinished(gpuwhy, built):
    gpuwhy.record(built["scenes"], "fault", status=-signal.SIGABRT)
    states = [(row["short_name"], row["state"]) for row in gpuwhy.stats("trace")]
    assert states == [("before", "finished")] * 5 + [("inside", "finished"), ("touch", "unfinished")]
    assert gpuwhy.report()["errors"][0]["kernel"] == "touch"


@pytest.mark.parametrize("seed", range(50))
def test_a_kill_at_any_moment_leaves_a_recording_that_opens(gpuwhy, built, seed):
    chance = random.Random(seed)
    # After this many lines of the program: while CUDA starts, at work, or while it exits and gpuwhy saves.
    lines, longest_s = [(0, 1.0), (1, 1.2), (2, 0.3)][seed % 3]
    command = gpuwhy.command([built["scenes"], "busy", 1.2], [])
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
    while not (any(gpuwhy.recording.glob("*.part")) and (program := program_of(run.pid))):
        assert run.poll() is None
        time.sleep(0.001)
    printed = [run.stdout.readline() for _ in range(lines)]
    time.sleep(chance.uniform(0, longest_s))
    victims = chance.choice([[run.pid], [-run.pid], [program]])
    for victim in victims:
        with contextlib.suppress(ProcessLookupError):
            os.kill(victim, signal.SIGKILL)
    printed = b"".join([*printed, run.communicate()[0]]).split()

    kernels = gpuwhy.stats("summary")["kernels"]["count"]
    assert gpuwhy.report()["errors"] == []
    if victims == [run.pid]:
        assert kernels == int(printed[1])
    elif len(printed) == 2:
        assert 0 < kernels <= int(printed[1])
