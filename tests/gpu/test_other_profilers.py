"""A program that profiles itself sees the same with gpuwhy as without, and gpuwhy records beside it where it can."""

import os
import subprocess

import pytest

SHARING_CUPTI = os.environ.get("GPUWHY_TEST_SHARING_CUPTI")
needs_sharing = pytest.mark.skipif(not SHARING_CUPTI, reason="set GPUWHY_TEST_SHARING_CUPTI to libcupti 13.3 or later")


def record_and_compare(gpuwhy, *program):
    """Returns the program's output, and whether gpuwhy stepped aside."""
    bare = subprocess.Popen(program, stdout=subprocess.PIPE, text=True)
    done = gpuwhy.record(*program)
    assert done.stdout == bare.communicate()[0], done.stderr
    assert done.stderr.count("gpuwhy:") == done.stderr.count("gpuwhy: recording stopped when") <= 1, done.stderr
    return done.stdout, "a profiler of its own" in done.stderr


def launched(gpuwhy):
    rows = gpuwhy.stats("kernels")
    return [sum(row["count"] for row in rows if f"::{name}_kernel" in row["name"]) for name in ("sin", "cos", "tanh")]


def test_steps_aside_for_a_profiler_of_the_gpu(gpuwhy, script):
    assert record_and_compare(gpuwhy, *script("own_profiler.py"), "gpu") == ("20 kernels 20 calls\n", True)
    assert launched(gpuwhy) == [10, 0, 0]


@pytest.mark.parametrize("mode", ["cpu", "cpu_first"])
def test_records_beside_a_profiler_of_the_host(gpuwhy, script, mode):
    output, has_stepped_aside = record_and_compare(gpuwhy, *script("own_profiler.py"), mode)
    assert output.startswith("0 kernels") and not has_stepped_aside
    gpuwhy.assert_whole()
    assert launched(gpuwhy) == [40, 20, 0]


@needs_sharing
@pytest.mark.parametrize("mode", ["sharing", "first"])
def test_records_beside_a_subscriber_that_shares(gpuwhy, script, mode):
    output, has_stepped_aside = record_and_compare(gpuwhy, *script("own_subscriber.py"), SHARING_CUPTI, mode)
    assert output.startswith("25 kernels") and not has_stepped_aside
    gpuwhy.assert_whole()
    assert launched(gpuwhy) == [40, 20, 16]


@needs_sharing
def test_steps_aside_for_a_subscriber_that_does_not(gpuwhy, script):
    output, has_stepped_aside = record_and_compare(gpuwhy, *script("own_subscriber.py"), SHARING_CUPTI, "sole")
    assert output.startswith("25 kernels") and has_stepped_aside
    assert launched(gpuwhy) == [10, 0, 1]
