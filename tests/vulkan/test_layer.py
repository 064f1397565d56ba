import json
import re

import pytest

VKCUBE = ["xvfb-run", "--auto-servernum", "vkcube", "--c", "20"]


def complaints(done):
    return set(re.findall(r"Validation \w[\w ]*: \[ ([^ ]+) \]", done.stdout + done.stderr))


def checksums(done):
    lines = (json.loads(line) for line in done.stdout.splitlines() if line.startswith("{"))
    return {line["variant"]: line["checksum"] for line in lines}


def assert_whole(lavapipe):
    summary = lavapipe.ask("stats summary")
    missing = [summary["trust"][key] for key in ("records_lost", "launches_without_record", "times_lost", "unfinished")]
    assert (missing, summary["warnings"]) == ([0, 0, 0, 0], [])
    for work in lavapipe.ask("stats trace"):
        assert work["start_ns"] >= work["launch_ns"], work
    return summary


def test_the_example_gives_the_same_pictures_and_no_complaint(lavapipe, example):
    lavapipe.validate()
    bare, traced = lavapipe.run(*example), lavapipe.record(*example)
    assert checksums(traced) == checksums(bare) != {}
    assert complaints(traced) <= complaints(bare)
    assert_whole(lavapipe)
    # Each of these command buffers is submitted twice, and the dispatch is in a secondary one.
    (kernel,) = lavapipe.ask("stats kernels", "--range", "upload/wrong")
    assert (kernel["name"], kernel["count"]) == ("shade", 8) and kernel["min_ns"] > 0
    (copies,) = lavapipe.ask("stats copy-classes", "--range", "upload/wrong")
    assert (copies["class"], copies["queue"], copies["count"], copies["bytes"]) == ("serial", "graphics", 8, 8 << 20)


def test_the_validation_layer_sits_below_ours_and_is_heard(lavapipe, built):
    lavapipe.validate()
    lavapipe.env["VK_LOADER_DEBUG"] = "layer"
    done = lavapipe.record(built / "scenes", "leak")
    chain = done.stderr[done.stderr.index("vkCreateDevice layer callstack") :]
    assert chain.index("VK_LAYER_GPUWHY_trace") < chain.index("VK_LAYER_KHRONOS_validation")
    assert complaints(done)


def test_vkcube_has_its_frames_as_steps_and_no_new_complaint(lavapipe):
    lavapipe.validate()
    assert complaints(lavapipe.record(*VKCUBE)) <= complaints(lavapipe.run(*VKCUBE))
    assert assert_whole(lavapipe)["kernels"]["count"] == 20
    report = lavapipe.ask("report")
    assert (report["steps"]["range"], report["steps"]["count"] + report["steps"]["warm_up"]) == ("frame", 19)
    assert report["errors"] == []


@pytest.mark.parametrize(
    ("scene", "kernels", "copied_bytes"),
    [
        ("simultaneous", 8, 0),
        ("image", 0, 16384 + 8192),
        ("suspended", 1, 0),
        ("signalled_later", 1, 0),
        ("polled_fence", 1, 16384),
        ("binary_semaphore", 1, 16384),
    ],
)
def test_a_scene_is_recorded_whole_and_unchanged(lavapipe, built, scene, kernels, copied_bytes):
    lavapipe.validate()
    bare, traced = lavapipe.run(built / "scenes", scene), lavapipe.record(built / "scenes", scene)
    assert traced.stdout == bare.stdout and not complaints(traced)
    summary = assert_whole(lavapipe)
    # The checksum copies 4,096 bytes.
    assert (summary["kernels"]["count"], summary["copies"]["bytes"]) == (kernels, copied_bytes + 4096)


def test_only_the_racing_variant_has_a_race(lavapipe, example):
    lavapipe.stand_in("queues")
    variants = checksums(lavapipe.record(*example))
    errors = {variant: lavapipe.ask("report", "--range", variant)["errors"] for variant in variants}
    (race,) = errors.pop("race/wrong")
    assert (race["kind"], race["kernel"], race["file"].rpartition("/")[2]) == ("stream_race", "shade", "gpu.c")
    assert 'the transfer queue writes buffer "streamed"' in race["message"]
    assert len(errors) > 10 and not any(errors.values()), errors


def test_sparse_binds_are_judged_by_their_queue_and_their_lead(lavapipe, example):
    lavapipe.stand_in("queues")
    found = {}
    for variant in checksums(lavapipe.record(*example, "sparse")):
        findings = lavapipe.ask("report", "--range", variant)["findings"]
        found[variant] = [finding["rule"] for finding in findings if finding["rule"].startswith("sparse")]
    assert found == {
        "sparse_queue/wrong": ["sparse_bind_on_busy_queue"],
        "sparse_queue/right": [],
        "sparse_lead/wrong": ["sparse_bind_too_late"],
        "sparse_lead/right": [],
    }


@pytest.mark.parametrize(
    ("scene", "races", "unchecked"),
    [
        ("polled_fence", 0, 0),
        ("binary_semaphore", 0, 0),
        ("unordered", 1, 0),
        ("unordered_part", 0, 1),
        ("bindless", 0, 1),
        ("aliased", 0, 1),
        ("sparse", 0, 1),
    ],
)
def test_fences_and_semaphores_order_queues(lavapipe, built, scene, races, unchecked):
    lavapipe.stand_in("queues")
    lavapipe.record(built / "scenes", scene)
    report = lavapipe.ask("report")
    assert len(report["errors"]) == races
    assert sum("unchecked" in warning for warning in report["summary"]["warnings"]) == unchecked


@pytest.mark.parametrize(("mode", "cause"), [("no_timestamps", "no timestamp"), ("no_calibration", "calibrated")])
def test_a_driver_that_cannot_time_gives_the_hosts_side_and_one_message(lavapipe, example, mode, cause):
    lavapipe.stand_in(mode)
    done = lavapipe.record(*example, "upload/wrong")
    assert checksums(done) == checksums(lavapipe.run(*example, "upload/wrong"))
    # It is said once while the program runs, and is the one warning of the report on its recording.
    assert " ".join(done.stderr.split()).count(cause) == 2, done.stderr
    assert [done.stderr.count(word) for word in ("gpuwhy: ", "Warning", "Unfinished")] == [1, 1, 0], done.stderr
    calls = {row["name"]: row["count"] for row in lavapipe.ask("stats api", "--range", "upload/wrong")}
    assert calls["vkQueueSubmit2"] == 8 and lavapipe.ask("stats kernels") == []


def test_a_program_without_vulkan_is_told_so(lavapipe):
    assert "never made a Vulkan device" in lavapipe.record("true").stderr
