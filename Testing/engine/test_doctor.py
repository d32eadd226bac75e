"""GPUs that are there but do not work. No real one is needed: the faults are put in where torch would raise them."""

from dataclasses import replace

import pytest
import SimpleITK as sitk
import torch
from test_command_line import run
from torch import distributed

from cascadewarp import InputError, doctor
from cascadewarp.hardware import devices, processes

BUSY = RuntimeError("CUDA error: all CUDA-capable devices are busy or unavailable\nFor debugging, pass ...")


@pytest.fixture
def faults(monkeypatch):
    """A CUDA device whose test raises each error that is put in this list, and then passes."""
    errors, compute = [], devices._forward_and_backward

    def on_stand_in(name, dimension):
        if name == "cuda" and errors:
            raise errors.pop()
        return compute("cpu", dimension)

    monkeypatch.setattr(devices, "absence", lambda gpu: None if gpu == "cuda" else "none")
    monkeypatch.setattr(devices, "_forward_and_backward", on_stand_in)
    monkeypatch.setattr(devices, "_passed", set())
    return errors


def test_a_gpu_that_fails_its_test_is_named_and_tried_again(faults):
    faults += [BUSY, BUSY]
    notes = []
    assert devices.choose_device("auto", 3, notes.append).type == "cpu"
    with pytest.raises(InputError, match="busy or unavailable"):
        devices.choose_device("cuda", 3)
    assert devices.choose_device("auto", 3, notes.append).type == "cuda"
    [note] = notes
    assert note.endswith("busy or unavailable.")


def test_a_gpu_that_gave_up_is_tested_again(faults):
    assert devices.choose_device().type == "cuda"
    faults.append(BUSY)
    devices.release_gpu()
    assert devices.choose_device().type == "cpu"


@pytest.mark.parametrize(
    ("message", "of_the_gpu"),
    [
        ("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if ...", True),
        ("GET was unable to find an engine to execute this computation", True),
        ("Unable to find a valid cuDNN algorithm to run convolution", True),
        ("cuFFT error: CUFFT_INTERNAL_ERROR", True),
        ("CUDA error: no kernel image is available for execution on the device", True),
        ("Conv3D is not supported on MPS", True),
        ("The size of tensor a (3) must match the size of tensor b (4)", False),
        ("DefaultCPUAllocator: can't allocate memory", False),
    ],
)
def test_only_a_gpus_errors_send_the_work_to_the_cpu(message, of_the_gpu):
    assert bool(devices.gpu_shortcoming(RuntimeError(message))) == of_the_gpu


def test_without_nccl_the_processes_talk_through_gloo(monkeypatch):
    backends = []
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(distributed, "init_process_group", lambda backend, timeout: backends.append(backend))
    monkeypatch.setattr(distributed, "destroy_process_group", lambda: None)
    with processes.process_group("nccl"):
        assert backends == ["gloo"]


def test_the_doctor_names_the_device_and_runs_the_examples():
    outcome = run("doctor")
    assert (outcome.exit_code, outcome.stdout.count("with the verdict ok")) == (0, 2), outcome.stdout
    assert f"Volumes will run on {devices.choose_device().type}" in outcome.stdout


@pytest.mark.parametrize(
    ("errors", "shift_mm", "finding"), [([], 0, "All is well"), ([], 5, "differs from the CPU"), ([BUSY], 0, "busy")]
)
def test_the_doctor_finds_a_gpu_that_is_wrong_or_unusable(faults, film_result, monkeypatch, errors, shift_mm, finding):
    def register(*_, device):
        shift = sitk.TranslationTransform(2, (shift_mm if device == "cuda" else 0, 0))
        return replace(film_result, transform=shift, report=replace(film_result.report, device=device))

    faults += errors
    monkeypatch.setattr(doctor, "register", register)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "stand-in")
    diagnosis = doctor.diagnose()
    assert (diagnosis.ok, finding in " ".join(diagnosis.lines)) == (finding == "All is well", True)
