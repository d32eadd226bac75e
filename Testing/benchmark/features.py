"""Times what surrounds a registration, in Python and as a command. Linux only.

python -m Testing.benchmark.features 256x256x160 512x512x400 1000x1000 3000x3000
"""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import SimpleITK as sitk
import typer

import cascadewarp
from Testing.benchmark.interfaces import resampled
from Testing.engine import dicom_files

type Feature = tuple[str, Callable[[], object] | None, str | None]  # its title, its call and its command

_PAIR = "fixed", "moving"
_FOLLOWED = (0, 0, 0), (30, 10, 20), (-40, 0, -30)  # places of guides and structures, in millimeters from the middle


def time_features(sizes: Annotated[list[str], typer.Argument(help="Such as 3000x3000 or 512x512x400.")]) -> None:
    """Print a Markdown row for each feature and size, in seconds, with the processor's seconds in brackets."""
    cascadewarp.tune_runtime()
    print("| Size | Feature | Python | Command |\n" + "| --- " * 4 + "|")
    for name in sizes:
        with TemporaryDirectory() as scratch, chdir(scratch):
            size = [int(side) for side in name.split("x")]
            write_inputs(size)
            for title, call, command in volume_features() if len(size) == 3 else film_features():
                in_python = _timed(call) if call else ""
                as_command = _timed(lambda: _run(command)) if command else ""  # noqa: B023
                print(f"| {' x '.join(map(str, size))} | {title} | {in_python} | {as_command} |", flush=True)


def write_inputs(size: list[int]) -> None:
    """Into the current folder: the example pair at `size`, with a scanner's noise, and what lies with it."""
    from cascadewarp import examples

    pair = examples.phantom_pair(3) if len(size) == 3 else examples.radiograph_pair()
    for study, (side, example) in enumerate(zip(_PAIR, pair), 1):
        image = sitk.Cast(resampled(example, size), sitk.sitkInt16)
        noise = sitk.GetImageFromArray(np.random.default_rng(study).integers(0, 30, size[::-1], np.int16))
        noise.CopyInformation(image)
        image += noise
        if len(size) == 2:
            sitk.WriteImage(sitk.Cast(image, sitk.sitkUInt16), f"{side}.png")
            continue
        stored = dicom_files.slices(image + 1024, study=study, RescaleSlope=1, RescaleIntercept=-1024)
        dicom_files.save(stored, Path(side))
        middle_mm = np.array(image.TransformContinuousIndexToPhysicalPoint(np.divide(size, 2)))
        places_mm = middle_mm + _FOLLOWED + 2 * study
        np.savetxt(f"{side}.csv", places_mm, delimiter=",", header="x,y,z", comments="")
        _write_plan(image, study, places_mm, side)


def volume_features() -> Iterator[Feature]:
    yield "Read a DICOM series with SimpleITK", lambda: sitk.ReadImage(_series_files("fixed")), None
    yield "Read a DICOM series", lambda: cascadewarp.read_image("fixed"), None
    result = cascadewarp.register(*_PAIR)  # loads the engine and the networks
    register = "register fixed moving -o"
    yield "Register and save", lambda: cascadewarp.register(*_PAIR).save("result"), f"{register} result"
    yield "The error map on the fixed grid", lambda: result.uncertainty, None
    points, structures = ("fixed.csv", "moving.csv"), ("fixed-rs.dcm", "moving-rs.dcm")
    for kind, guides, files in (
        ("landmarks", lambda: cascadewarp.register(*_PAIR, guide_landmarks=points).save("guided"), points),
        ("labels", lambda: cascadewarp.register(*_PAIR, guide_labels=structures).save("guided"), structures),
    ):
        yield (
            f"The same as `register`, with guide {kind}",
            guides,
            f"{register} guided --guide-{kind} {' '.join(files)}",
        )
    yield "Score by three structures", lambda: result.scored(*structures), None
    for title, file in (("three structures", "moving-rs.dcm"), ("a dose", "moving-rd.dcm")):
        yield (
            f"Carry {title}",
            lambda: cascadewarp.load("result").carry(file),  # noqa: B023
            f"apply result {file} -o carried.nrrd --overwrite",
        )
    yield (
        "Export with both",
        lambda: cascadewarp.export_dicom("result", *_PAIR, "export", ["moving-rs.dcm", "moving-rd.dcm"]),
        "export result --fixed fixed --moving moving -o exported --carry moving-rs.dcm --carry moving-rd.dcm",
    )
    yield _batch(*_PAIR)


def film_features() -> Iterator[Feature]:
    pair = "fixed.png", "moving.png"
    cascadewarp.register(*pair)  # loads the networks
    yield "Register", lambda: cascadewarp.register(*pair), None
    yield (
        "Register and save",
        lambda: cascadewarp.register(*pair).save("result"),
        f"register {' '.join(pair)} -o result",
    )
    yield _batch(*pair)


def _batch(fixed: str, moving: str) -> Feature:
    Path("pairs.csv").write_text(f"fixed,moving\n{fixed},{moving}\n{moving},{fixed}\n")
    return "A batch of two rows", lambda: cascadewarp.register_batch("pairs.csv", "batch"), "batch pairs.csv -o rows"


def _write_plan(image: sitk.Image, study: int, places_mm: np.ndarray, side: str) -> None:
    """A structure set of three balls, the last as large as an organ, and a dose on a grid of 100 a side."""
    heights_mm = image.GetOrigin()[2] + np.arange(image.GetDepth()) * image.GetSpacing()[2]
    structures = {}
    for radius_mm, (x, y, z) in zip((10, 25, 60), places_mm):
        squares = ((height, radius_mm**2 - (height - z) ** 2) for height in heights_mm)
        contours = [dicom_files.circle(np.array([x, y, at]), square**0.5) for at, square in squares if square > 1]
        structures[f"Ball {radius_mm}"] = (255, 0, 0), contours
    dicom_files.save(dicom_files.structure_set(structures, study=study), Path(f"{side}-rs.dcm"))
    grid = resampled(image, [100] * 3)
    gray = sitk.GaussianSource(sitk.sitkFloat32, [100] * 3, [25] * 3, [50] * 3, 60)
    gray.CopyInformation(grid)
    dicom_files.save(dicom_files.dose(gray, study=study), Path(f"{side}-rd.dcm"))


def _series_files(folder: str) -> tuple[str, ...]:
    return sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)


def _run(command: str) -> None:
    environment = os.environ | {"PYTHONPATH": str(Path(cascadewarp.__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-m", "cascadewarp", *command.split()], env=environment, check=True, capture_output=True
    )


def _timed(work: Callable[[], object]) -> str:
    def processor_s() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall_s, used_s = time.perf_counter(), processor_s()
    work()
    return f"{time.perf_counter() - wall_s:.2f} ({processor_s() - used_s:.2f})"


if __name__ == "__main__":
    typer.run(time_features)
