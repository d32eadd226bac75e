"""Times one pair, resampled to several sizes, through Python, the command and a batch. Linux only."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import SimpleITK as sitk
import typer

from cascadewarp.files.reading import read_image

_REPEATS = 3
_PYTHON_CALL = """
import json, sys, time, cascadewarp
for _ in range(int(sys.argv[3])):
    began = time.perf_counter()
    result = cascadewarp.register(*sys.argv[1:3])
    result.warped, result.jacobian, result.subtraction
    print(json.dumps([result.report["seconds"], time.perf_counter() - began]))
"""


def time_interfaces(
    fixed: Path,
    moving: Path,
    sizes: Annotated[list[str], typer.Argument(help="Such as 3000x3000 or 512x512x400.")],
) -> None:
    """Print a Markdown row for each size. Times are medians of three."""
    print("| Size | Million voxels | `seconds` | Python | Command | Peak GiB | Batch, a row | Command, busy |")
    print("| --- " * 8 + "|")
    for name in sizes:
        size = [int(side) for side in name.split("x")]
        with TemporaryDirectory() as scratch:
            pair = [Path(scratch, f"{side}.nrrd") for side in ("fixed", "moving")]
            for source, path in zip((fixed, moving), pair):
                sitk.WriteImage(resampled(read_image(source, "image"), size), path)
            figures = [np.prod(size) / 1e6, *_time_python(pair), *_time_command(pair), _time_batch(pair)]
            with _every_core_busy():
                figures.append(_time_command(pair)[0])
        print(f"| {' x '.join(map(str, size))} |", *(f"{figure:.3g} |" for figure in figures), flush=True)


@contextmanager
def _every_core_busy() -> Iterator[None]:
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def resampled(image: sitk.Image, size: list[int]) -> sitk.Image:
    scale = np.divide(image.GetSize(), size)
    origin = image.TransformContinuousIndexToPhysicalPoint((scale - 1) / 2)
    grid = origin, (scale * image.GetSpacing()).tolist(), image.GetDirection()
    return sitk.Resample(image, size, sitk.Transform(), sitk.sitkLinear, *grid, useNearestNeighborExtrapolator=True)


def _time_python(pair: list[Path]) -> list[float]:
    """To the transform, and from the files to the three images, in calls after the first."""
    output = subprocess.check_output([sys.executable, "-c", _PYTHON_CALL, *pair, str(1 + _REPEATS)], text=True)
    return [median(times) for times in zip(*map(json.loads, output.splitlines()[1:]))]


def _time_command(pair: list[Path]) -> list[float]:
    runs = [_run("register", *pair, "-o", pair[0].with_name("result")) for _ in range(_REPEATS)]
    return [median(figures) for figures in zip(*runs)]


def _time_batch(pair: list[Path]) -> float:
    """What one more row costs."""
    seconds = []
    for rows in (1, 1 + _REPEATS):
        table = pair[0].with_name("pairs.csv")
        table.write_text("fixed,moving\n" + f"{pair[0].name},{pair[1].name}\n" * rows)
        seconds.append(_run("batch", table, "-o", table.with_name(f"batch-{rows}"))[0])
    return (seconds[1] - seconds[0]) / _REPEATS


def _run(*arguments: str | Path) -> tuple[float, float]:
    """Seconds from start to exit, and the peak memory in GiB."""
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, "-m", "cascadewarp", *arguments], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"`cascadewarp {arguments[0]}` failed on this pair.")
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


if __name__ == "__main__":
    typer.run(time_interfaces)
