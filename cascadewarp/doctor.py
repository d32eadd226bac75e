"""Which device will do the work on this computer and why, with a check of it on the examples."""

import platform
from dataclasses import dataclass
from itertools import product

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp import __version__
from cascadewarp.examples import phantom_pair
from cascadewarp.hardware.devices import GPUS, absence, choose_device, describe_device
from cascadewarp.pipeline import register
from cascadewarp.progress import Progress
from cascadewarp.results.result import Result

_AGREEMENT_VOXELS = 0.25  # ten times what an H100 differs by on average
_KINDS = {2: "Radiographs", 3: "Volumes"}


@dataclass(frozen=True)
class Diagnosis:
    ok: bool  # false if an example came out wrong, or a GPU that is there cannot be used
    lines: tuple[str, ...]  # plain sentences; the last is the conclusion


def diagnose(progress: Progress | None = None) -> Diagnosis:
    """Registers a generated radiograph and CT where ``device="auto"`` would, and on the CPU too if that is a GPU."""
    lines = [
        f"CascadeWarp {__version__} on {platform.system()} {platform.machine()}, with Python "
        f"{platform.python_version()}, PyTorch {torch.__version__} and SimpleITK {sitk.__version__}.",
        f"cpu: {torch.get_num_threads()} threads.",
        *(f"{gpu}: {absence(gpu) or 'found'}." for gpu in GPUS),
    ]
    problems: list[str] = []
    for done, (dimension, kind) in enumerate(_KINDS.items()):
        if progress:
            progress(done / len(_KINDS), f"Checking {kind.lower()}")
        found: list[str] = []
        device = choose_device("auto", dimension, found.append)
        lines.append(f"{kind} will run on {describe_device(device)}. {_check_example(dimension, device, found)}")
        problems += [f"{kind}: {problem}" for problem in found]
    return Diagnosis(not problems, (*lines, *problems, "Something is wrong." if problems else "All is well."))


def _check_example(dimension: int, device: torch.device, problems: list[str]) -> str:
    """What was measured, in a sentence. Adds to `problems`."""
    pair = phantom_pair(dimension)
    result = register(*pair, device=device.type)
    report = result.report
    measured = f"The example took {report.seconds:.1f} s, with the verdict {report.verdict}"
    if report.verdict != "ok" or not report.device.startswith(device.type):
        problems.append(" ".join(["The example did not go as it should.", *report.warnings]))
    elif device.type != "cpu":
        on_cpu = register(*pair, device="cpu")
        apart_voxels = _mean_distance_voxels(result, on_cpu)
        measured += f"; the CPU took {on_cpu.report.seconds:.1f} s, and the two are {apart_voxels:.2f} voxels apart"
        if not apart_voxels <= _AGREEMENT_VOXELS:
            problems.append("The GPU's result differs from the CPU's; update its driver, or choose the device cpu.")
    return f"{measured}."


def _mean_distance_voxels(first: Result, second: Result) -> float:
    image = first.fixed
    indices = product(*(np.linspace(0.2 * size, 0.8 * size, 6).tolist() for size in image.GetSize()))
    points_mm = [image.TransformContinuousIndexToPhysicalPoint(index) for index in indices]
    ends_mm = [np.array([result.transform.TransformPoint(point) for point in points_mm]) for result in (first, second)]
    return float(np.linalg.norm(ends_mm[0] - ends_mm[1], axis=1).mean() / min(image.GetSpacing()))
