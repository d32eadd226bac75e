"""From nodes to nodes through the real worker and engine, and what happens when something gets in the way."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scenes import addImage, addVolume, matrix, mismatch, putUnder, voxels

from cascadewarp import InputError
from cascadewarp.examples import phantom_pair
from cascadewarp.worker.messages import GREETING, Message
from CascadeWarpLib.jobs.client import Worker, WorkerError
from CascadeWarpLib.jobs.job import CanceledError
from CascadeWarpLib.jobs.registration import startRegistration

ROOT = Path(__file__).parents[2]


def addPhantoms(scene, dimension=2):
    return [addImage(scene, image, name) for image, name in zip(phantom_pair(dimension), ("fixed", "moving"))]


def startSlowRun(worker, pair):
    registration = startRegistration(worker, *pair, quality="best")
    while not registration.device:
        assert registration.poll(0) is None
        time.sleep(0.001)
    return registration


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_pair_far_apart_on_screen_is_aligned_and_left_unchanged(scene, worker, dimension):
    fixed, moving = addPhantoms(scene, dimension)
    before, original = mismatch(moving, fixed), voxels(moving).copy()
    parent = putUnder(moving, matrix(scale=(1.05, 1, 1), shift=(300, -200, 100)) @ matrix((0, 0, 4)))  # with shear
    registration = startRegistration(worker, fixed, moving, quality="fast" if dimension == 3 else "standard")
    result = registration.wait()

    assert not result.failed
    assert voxels(result.jacobian).min() > 0  # it never folds, and so the views have no color for that
    assert registration.device
    assert registration.fraction > 0.5
    assert moving.GetParentTransformNode() is parent
    assert np.array_equal(voxels(moving), original)
    moving.SetAndObserveTransformNodeID(result.transform.GetID())
    assert mismatch(moving, fixed) < 0.7 * before
    assert mismatch(moving, result.warped) < 0.003


def test_options_and_masks_reach_the_engine(scene, worker):
    fixed, moving = addPhantoms(scene)
    labels = np.zeros(voxels(fixed).shape, np.uint8)
    labels[..., : labels.shape[-1] // 2] = 1
    mask = addVolume(scene, labels, className="vtkMRMLLabelMapVolumeNode")
    mask.CopyOrientation(fixed)
    unmasked = voxels(startRegistration(worker, fixed, moving).wait().jacobian).copy()
    masked = startRegistration(worker, fixed, moving, fixedMask=mask).wait()
    assert np.abs(voxels(masked.jacobian) - unmasked).max() > 0.01
    assert masked.report["masks"] == ["fixed"]
    assert startRegistration(worker, fixed, moving, affine_only=True).wait().transform.IsLinear()


def test_a_refusal_is_a_sentence_and_keeps_the_worker(scene, worker):
    fixed, moving = addPhantoms(scene)
    voxels(moving)[:] = 0
    count = scene.GetNumberOfNodes()
    with pytest.raises(InputError, match="moving"):
        startRegistration(worker, fixed, moving).wait()
    assert scene.GetNumberOfNodes() == count
    assert worker.processId is not None


def test_cancel_adds_nothing(scene, worker):
    pair = addPhantoms(scene)
    count = scene.GetNumberOfNodes()
    registration = startSlowRun(worker, pair)
    with pytest.raises(InputError, match="Another job"):
        startRegistration(worker, *pair)
    registration.cancel()
    assert not worker.busy
    with pytest.raises(CanceledError):
        registration.wait()
    assert scene.GetNumberOfNodes() == count
    assert startRegistration(worker, *pair, affine_only=True).wait().transform.IsLinear()  # no stale answer


def test_cancel_does_not_wait_for_an_engine_that_does_not_answer(scene, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import time; time.sleep(3600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    registration = startRegistration(worker := Worker(), *addPhantoms(scene))
    while (processId := worker.processId) is None:
        assert registration.poll(0.01) is None
    registration.cancel()
    assert (worker.busy, worker.processId) == (False, None)
    with pytest.raises(OSError, match=r"No such process|parameter is incorrect"):
        os.kill(processId, 0)


@pytest.mark.parametrize("interfere", [lambda scene, node: scene.RemoveNode(node), lambda scene, _: scene.Clear()])
def test_losing_an_input_cancels_the_run(scene, worker, interfere):
    pair = addPhantoms(scene)
    registration = startSlowRun(worker, pair)
    interfere(scene, pair[1])
    with pytest.raises(CanceledError, match="was deleted"):
        registration.wait()
    assert not worker.busy
    assert scene.GetNumberOfNodesByClass("vtkMRMLTransformNode") == 0


def test_a_killed_worker_loses_nothing_and_is_replaced(scene, worker):
    pair = addPhantoms(scene)
    earlier = startRegistration(worker, *pair, quality="fast").wait()
    registration = startSlowRun(worker, pair)
    os.kill(worker.processId, signal.SIGTERM)
    with pytest.raises(WorkerError, match="ended unexpectedly"):
        registration.wait()
    assert len(earlier.outputs) == 6
    assert earlier.transform.GetScene() is scene
    assert not startRegistration(worker, *pair, quality="fast").wait().failed


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("print('noise'); raise OSError('a library is damaged')", "a library is damaged"),
        ("import os; os._exit(3)", "it crashed"),
        ("__version__ = '1.13.1'", "1.13.1 is older than 2.2"),
    ],
)
def test_a_broken_torch_is_explained(scene, tmp_path, monkeypatch, source, reason):
    (tmp_path / "torch.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(WorkerError, match=f"PyTorch could not be loaded .*{reason}.*reinstall"):
        startRegistration(Worker(), *addPhantoms(scene)).wait()


def test_the_worker_ends_when_its_host_goes_away():
    command = [sys.executable, "-m", "cascadewarp.worker"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert any(line.startswith(GREETING) for line in process.stdout)
        process.stdin.close()
        assert process.wait(5) == 0


def test_a_cut_message_is_never_taken_for_a_whole_one():
    stream = io.BytesIO()
    pixels = np.arange(24, dtype=np.int16).reshape(2, 3, 4).T
    Message("result", {"name": "é"}, {"pixels": pixels}).write(stream)
    assert np.array_equal(Message.read(io.BytesIO(stream.getvalue())).arrays["pixels"], pixels)
    with pytest.raises(EOFError):
        Message.read(io.BytesIO(stream.getvalue()[:-1]))
