import itertools
import threading
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import inner_points, mean_distance, moved
from second_device import CPU, DEVICE, SecondDevice

import cascadewarp
from cascadewarp import pipeline
from cascadewarp.anatomy import preparation
from cascadewarp.anatomy.study import Study
from cascadewarp.hardware import contention
from cascadewarp.hardware.threads import side_by_side, suitable_threads
from cascadewarp.networks import layers
from cascadewarp.optimization import deformable, linear
from cascadewarp.recipes.catalog import TASKS
from cascadewarp.tensors.arrays import to_array


def test_the_stand_in_refuses_what_a_gpu_would():
    with SecondDevice():
        there = torch.ones(3, device=DEVICE) * 2
        assert to_array(there).tolist() == [2, 2, 2]
        with pytest.raises(AssertionError, match="mixes devices"):
            there + torch.ones(3)
        with pytest.raises(AssertionError, match="NumPy"):
            np.from_dlpack(there)


@pytest.fixture
def partial_films(films):
    return films[0], films[1][:, 150:]


@pytest.mark.parametrize(
    ("images", "task"), [("films", "auto"), ("partial_films", "auto"), ("chests", "auto"), ("chests", "abdomen-ct-mr")]
)
def test_every_tensor_follows_the_device_and_steps_stay_there(images, task, request, monkeypatch):
    fixed, moving = request.getfixturevalue(images)
    options = {"task": task, "moving_mask": sitk.Cast(moving * 0 + 1, sitk.sitkUInt8)}
    expected, points = cascadewarp.register(fixed, moving, **options), inner_points(fixed)
    second, later_crossings = SecondDevice(), []

    def counted(step):
        calls = itertools.count()

        def run(values):
            before, result = second.crossings, step(values)
            if next(calls):
                later_crossings.append(second.crossings - before)
            return result

        return run

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: DEVICE)
    for optimizer in (deformable, linear):
        monkeypatch.setattr(optimizer, "replayed", counted)
    with second:
        result = cascadewarp.register(fixed, moving, **options)
        assert result.record["device"] == DEVICE.type
    assert second.crossings and set(later_crossings) == {0}
    assert mean_distance(moved(result.transform, points), moved(expected.transform, points)) < 0.5


def test_a_large_image_gets_to_the_device_slab_by_slab(chests, monkeypatch):
    expected = preparation.prepare(Study(chests[0]), TASKS["lung-ct"]).intensity
    monkeypatch.setattr(preparation, "_SLAB_VOXELS", 100_000)
    with SecondDevice():
        found = preparation.prepare(Study(chests[0]), TASKS["lung-ct"], device=DEVICE).intensity
        assert found.values.device == DEVICE
        assert np.allclose(to_array(found.values), to_array(expected.values), atol=1e-5)


def test_films_give_one_result_with_and_without_bfloat16(films, monkeypatch):
    points, found = inner_points(films[0]), []
    for supported in (False, True):
        monkeypatch.setattr(layers, "_has_bfloat16", lambda device, supported=supported: supported)
        found.append(moved(cascadewarp.register(*films).transform, points))
    assert np.array_equal(*found)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (torch.cuda.OutOfMemoryError(), "ran out of memory"),
        (RuntimeError("MPS backend out of memory"), "ran out of memory"),
        (NotImplementedError("The operator is not currently implemented for the MPS device."), "lacks an operation"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "CUDNN_STATUS_EXECUTION_FAILED"),
    ],
)
def test_when_the_gpu_gives_up_the_cpu_takes_over_and_says_so(films, monkeypatch, error, reason):
    run_recipe = pipeline.run_recipe

    def only_on_request_for_the_cpu(job):
        if job.options.device != "cpu":
            raise error
        return run_recipe(job)

    monkeypatch.setattr(pipeline, "run_recipe", only_on_request_for_the_cpu)
    report = cascadewarp.register(*films, quality="fast").report
    assert (report["device"], report["verdict"]) == ("cpu", "ok")
    assert reason in report["warnings"][0]


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(("dimension", "threads_afterwards"), [(2, 1), (3, 2)])
def test_jobs_run_at_once_with_the_callers_settings(dimension, threads_afterwards):
    both_running = threading.Barrier(2, timeout=20)

    def job():
        both_running.wait()
        return torch.get_num_threads(), torch.is_inference_mode_enabled()

    with torch.inference_mode(), suitable_threads(dimension, CPU):
        assert side_by_side(job, job) == ((1, True), (1, True))
        assert torch.get_num_threads() == threads_afterwards
    assert torch.get_num_threads() == 2


@pytest.mark.usefixtures("two_threads")
def test_one_thread_gives_the_same_transform_as_two(films):
    points, together = inner_points(films[0]), cascadewarp.register(*films)
    torch.set_num_threads(1)
    assert np.array_equal(moved(cascadewarp.register(*films).transform, points), moved(together.transform, points))


@pytest.mark.usefixtures("two_threads")
def test_a_refusal_in_the_second_job_reaches_the_caller(films):
    with pytest.raises(cascadewarp.InputError, match="moving image is blank"):
        cascadewarp.register(films[0], films[1] * 0)
    assert torch.get_num_threads() == 2


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux's scheduler statistics")
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("queued_s", [0, 1])
def test_spare_threads_are_started_only_under_load_and_do_not_outlast_the_work(monkeypatch, queued_s):
    assert contention._queued_seconds() >= 0
    looks, answered, keep_team = itertools.count(), threading.Event(), contention._keep_team
    teams = []

    def queued_seconds():
        if (look := next(looks)) == 3:
            answered.set()
        return look * queued_s

    monkeypatch.setattr(contention, "_queued_seconds", queued_seconds)
    monkeypatch.setattr(contention, "_keep_team", lambda *a: (teams.append(1), answered.set(), keep_team(*a)))
    before = threading.active_count()
    with suitable_threads(3, CPU):
        assert answered.wait(20)
        assert torch.get_num_threads() == 2  # fewer would change the result's last digits
    assert (bool(teams), threading.active_count()) == (bool(queued_s), before)
