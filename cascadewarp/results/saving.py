"""Writing the files of a result folder, side by side."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk
import torch

from cascadewarp.files.folders import replacing_results
from cascadewarp.files.tables import table_text
from cascadewarp.hardware.memory import release_freed_memory
from cascadewarp.results.display.page import report_html
from cascadewarp.results.display.pictures import overview
from cascadewarp.results.full_size import warp_file_tasks, write_smooth_map
from cascadewarp.results.resampling import Warp, run_tasks
from cascadewarp.results.subtraction import Subtraction

if TYPE_CHECKING:
    from cascadewarp.results.result import Result

_JACOBIAN_BITS, _UNCERTAINTY_BITS = 8, 4  # that their files keep: within 0.2 % and 3 %
_LARGE_VOXELS = 30_000_000


def save_result(result: "Result", folder: Path, subtraction: Subtraction | None, device: torch.device) -> None:
    fixed = result.fixed
    with replacing_results(folder, result.input_paths) as staging:
        if fixed.GetNumberOfPixels() > _LARGE_VOXELS:
            release_freed_memory()  # or it would add to what the threads below take
        tasks: list[Callable[[], None]] = [partial(_write_figures, result, staging)]
        for name, raster, bits in (
            ("jacobian.nrrd", result.deformation.jacobian, _JACOBIAN_BITS),
            ("uncertainty.nrrd", result.error_map.raster, _UNCERTAINTY_BITS),
        ):
            tasks.append(partial(write_smooth_map, staging / name, raster, bits, fixed, device))
        if fixed.GetDimension() == 3:  # never whole in memory
            tasks += warp_file_tasks(Warp(result.moving, result.deformation), fixed, subtraction, staging, device)
        else:
            films = {"warped.nrrd": result.warped, "subtraction.nrrd": result.subtraction}
            tasks += [
                partial(sitk.WriteImage, film, str(staging / name)) for name, film in films.items() if film is not None
            ]
        run_tasks(tasks)
        record = result.record | {"files": {path.name: path.stat().st_size for path in sorted(staging.iterdir())}}
        (staging / "report.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _write_figures(result: "Result", folder: Path) -> None:
    sitk.WriteTransform(result.transform, str(folder / "transform.h5"))
    planes = result.pictures(result.most_changed_mm)
    overview(next(iter(planes.values()))).save(folder / "overview.png", compress_level=1)
    (folder / "report.html").write_text(report_html(result.record, planes), "utf-8", errors="replace")
    if rows := result.record.get("volume_change"):
        (folder / "volumes.csv").write_bytes(table_text(rows).encode())
