"""Findings and tables name the user's own lines."""

import pytest
from conftest import WORKLOADS


def line_with(file, text, after=""):
    """The first line that holds `text`, from the one that holds `after` on."""
    lines = (WORKLOADS / file).read_text().splitlines()
    first = next(index for index, line in enumerate(lines) if after in line)
    return f"{file}:{next(index for index in range(first, len(lines)) if text in lines[index]) + 1}"


def finding(report, rule):
    return next(found for found in report["findings"] if found["rule"] == rule)


@pytest.mark.timed
def test_the_pageable_upload_has_its_line(gpuwhy, models):
    gpuwhy.record(*models, "convnet", "--steps", 10)
    line = line_with("models.py", "images.cuda()")
    assert finding(gpuwhy.report(), "pageable_copy")["place"] == f"{line} (aten::copy_)"


def test_item_has_its_line_and_gemms_have_their_operators(gpuwhy, models):
    gpuwhy.record(*models, "train", "--steps", 3, options=["--trace", "torch", "--stacks", "all"])
    gpuwhy.assert_whole()
    syncs = next(row for row in gpuwhy.stats("api", "--range", "step") if row["name"] == "cudaStreamSynchronize")
    assert line_with("models.py", "    loss.item()") in syncs["sources"].split(", ")

    def count(by, *labels):
        return sum(row["count"] for row in gpuwhy.stats("kernels", "--by", by, "--range", "step") if row[by] in labels)

    assert count("operator", "aten::mm", "aten::addmm") == count("family", "gemm") > 0
    assert count("operator", "unknown") == count("source", None) == 0
    backward = gpuwhy.stats("kernels", "--by", "source", "--range", "backward")
    # Storing a gradient has no forward operator, and so has the line that began the pass.
    lines = [line_with("models.py", text) for text in ("labels=tokens).loss", "loss.backward()")]
    assert backward[0]["source"] == lines[0] and {row["source"] for row in backward} == set(lines)
    assert gpuwhy.stats("memory")["largest"][0]["source"].startswith("models.py:")


def test_a_graphs_kernels_have_the_line_and_operators_of_their_capture(gpuwhy, models):
    gpuwhy.record(*models, "decode_graph", "--steps", 3, options=["--trace", "torch"])
    (row,) = gpuwhy.stats("kernels", "--by", "source", "--range", "step")
    assert row["source"] == line_with("models.py", "lambda: model(x)")
    operators = {row["operator"] for row in gpuwhy.stats("kernels", "--by", "operator", "--range", "step")}
    assert "aten::addmm" in operators and "unknown" not in operators


@pytest.mark.timed
def test_a_native_sync_and_launch_have_their_lines(gpuwhy, built):
    gpuwhy.record(built["stalls"], "sync_each_step", "slow", options=["--stacks", "all"])
    place = finding(gpuwhy.report("--range", "sync_each_step/slow"), "blocking_sync")["place"]
    assert place == line_with("stalls.cu", "cudaDeviceSynchronize", after="void sync_each_step")
    (row,) = gpuwhy.stats("kernels", "--by", "source", "--range", "sync_each_step/slow")
    # The helper that launches ends in a jump, which leaves no frame, unless the compiler chose otherwise.
    launches = [line_with("stalls.cu", "work(device", after="void sync_each_step"), line_with("stalls.cu", "crunch<<<")]
    assert row["source"] in launches


@pytest.mark.timed
def test_samples_find_the_inlined_function(gpuwhy, built):
    gpuwhy.record(built["stalls"], "slow_loader", "slow", options=["--sample", "cpu"])
    message = finding(gpuwhy.report("--range", "slow_loader/slow"), "host_work")["message"]
    assert f"It is in host_work, called at {line_with('stalls.cu', 'host_work(', after='void slow_loader')}" in message
