"""What `register` returns, and reading it back."""

import json
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.folders import complete_report, replacing_results
from cascadewarp.files.intensity import background_value
from cascadewarp.files.landmarks import read_landmarks
from cascadewarp.files.segments import Labels, read_segments
from cascadewarp.files.tables import table_text
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.itk_transform import field_raster, split_transform
from cascadewarp.results.metrics import measure
from cascadewarp.results.page import report_html
from cascadewarp.results.pictures import Panels, Subject, draw, overview
from cascadewarp.results.report import Report
from cascadewarp.results.resampling import image_like, slabs, upsampled, warped_values
from cascadewarp.results.subtraction import subtract
from cascadewarp.results.volumes import Images, lung_segments, size_rows, volume_change
from cascadewarp.tensors.raster import Raster

Landmarks = str | os.PathLike[str] | np.ndarray


@dataclass(frozen=True)
class Result:
    """The images lie on the fixed image's grid. They and the figures are computed when first asked for."""

    fixed: sitk.Image
    moving: sitk.Image
    transform: sitk.Transform  # fixed points to moving points, in LPS millimeters
    report: Report
    _affine_mm: np.ndarray = field(repr=False)
    _field: Raster | None = field(repr=False)
    input_paths: tuple[Path, ...] = ()

    @cached_property
    def deformation(self) -> Deformation:
        """Carries images and points across, and has the inverse."""
        return _deformation(self._affine_mm, self._field, self.fixed, self.moving, self.report)

    @property
    def opposite_polarity(self) -> bool:
        return len(self.report["negatives"]) == 1

    @cached_property
    def warped(self) -> sitk.Image:
        """The moving image in its own units and pixel type, with its background where it does not reach."""
        background = background_value(self.moving)
        values = np.empty(self._resampled.shape, sitk.GetArrayViewFromImage(self.moving).dtype)
        for rows in slabs(values.shape):
            slab = np.nan_to_num(self._resampled[rows], nan=background)
            values[rows] = slab.round() if values.dtype.kind in "iu" else slab
        return image_like(values, self.fixed)

    @cached_property
    def jacobian(self) -> sitk.Image:
        """Local volume ratio: above 1, the anatomy is larger in the moving image than in the fixed one.

        Films differ in magnification, which is no change in the patient, so for them the mean ratio is divided out.
        """
        return upsampled(self.deformation.jacobian, self.fixed)

    @cached_property
    def subtraction(self) -> sitk.Image | None:
        """Fixed minus the intensity-matched warped image, 0 outside the overlap; None across modalities."""
        return subtract(self.fixed, self._resampled, self.opposite_polarity) if self.report["same_contrast"] else None

    @cached_property
    def record(self) -> dict[str, Any]:
        """The content of report.json: `report`, the quality metrics, and what the result was made from."""
        report, deformation = self.report, self.deformation
        record = report | {"fixed_grid": _describe_grid(self.fixed), "moving_grid": _describe_grid(self.moving)}
        record["distance_unit"] = deformation.distance_unit
        record["metrics"] = measure(
            self.fixed, self.moving, deformation, report["same_contrast"], self.opposite_polarity
        )
        if "volume_change" not in record and report["task"] == "lung-ct" and report["verdict"] != "failed":
            lungs = lung_segments(self.fixed)
            record["volume_change"] = volume_change(deformation, lungs, earlier=report.earlier) if lungs else []
        return record

    def scored(
        self,
        fixed_labels: Labels | None = None,
        moving_labels: Labels | None = None,
        fixed_landmarks: Landmarks | None = None,
        moving_landmarks: Landmarks | None = None,
        reverse: "Result | None" = None,
    ) -> "Result":
        """This result with more in its report.

        Labels of either image add "volume_change", and of both also "labels". Landmarks, as files or LPS millimeters,
        add "landmarks". The registration of the exchanged images, `reverse`, adds "both_ways".
        """
        from cascadewarp.results.scores import judged_by_scores, score_landmarks, score_segments  # slow to import

        deformation, report = self.deformation, dict(self.report)
        fixed = [] if fixed_labels is None else read_segments(fixed_labels, self.fixed, "fixed labels")
        moving = [] if moving_labels is None else read_segments(moving_labels, self.moving, "moving labels")
        if fixed and moving:
            report["labels"] = score_segments(fixed, moving, deformation)
        points = [
            read_landmarks(Path(given), self.fixed.GetDimension()) if isinstance(given, str | os.PathLike) else given
            for given in (fixed_landmarks, moving_landmarks)
            if given is not None
        ]
        if len(points) == 1:
            raise InputError("There are landmarks for one image only; give them for both, or for neither.")
        if points:
            report["landmarks"] = score_landmarks(np.asarray(points[0]), np.asarray(points[1]), deformation)
        if reverse is not None:
            report["both_ways"] = deformation.round_trip_error(reverse.deformation)
        judged = judged_by_scores(Report.from_json(report), deformation)
        if (fixed or moving) and judged.verdict != "failed":
            # Two people share no lesion, and what the deformation makes of their anatomy is the measure.
            images = None if judged.same_patient is False else Images(self.fixed, self.moving, judged.same_contrast)
            judged = replace(judged, volume_change=size_rows(deformation, fixed, moving, images, judged.earlier))
        return replace(self, report=judged).made_from(
            fixed_labels=fixed_labels,
            moving_labels=moving_labels,
            fixed_landmarks=fixed_landmarks,
            moving_landmarks=moving_landmarks,
        )

    def made_from(self, **sources: object) -> "Result":
        """Those of `sources` that are files are named in the report, and `save` will not overwrite them."""
        paths = {role: Path(given) for role, given in sources.items() if isinstance(given, str | os.PathLike)}
        # Named as they were given: a symbolic link is how people hide a patient's name.
        names = (self.report.inputs or {}) | {role: path.name or str(path) for role, path in paths.items()}
        input_paths = (*self.input_paths, *(path.resolve() for path in paths.values()))
        return replace(self, report=replace(self.report, inputs=names), input_paths=input_paths)

    def pictures(self) -> dict[str, Panels]:
        """The report's panels, by plane and name."""
        return draw(Subject(self.fixed, self.moving, self.deformation, self.subtraction, self.opposite_polarity))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write every file or none. An earlier result in `folder` is replaced; any other file is left alone."""
        with replacing_results(Path(folder), self.input_paths) as staging:
            sitk.WriteTransform(self.transform, str(staging / "transform.h5"))
            for name in ("warped", "subtraction", "jacobian"):
                if (image := getattr(self, name)) is not None:
                    sitk.WriteImage(image, str(staging / f"{name}.nrrd"))
            planes = self.pictures()
            overview(next(iter(planes.values()))).save(staging / "overview.png", compress_level=1)
            (staging / "report.html").write_text(report_html(self.record, planes), "utf-8", errors="replace")
            if rows := self.record.get("volume_change"):
                (staging / "volumes.csv").write_bytes(table_text(rows).encode())
            record = self.record | {"files": {path.name: path.stat().st_size for path in sorted(staging.iterdir())}}
            (staging / "report.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

    @cached_property
    def _resampled(self) -> np.ndarray:
        """NaN outside the moving image, so that one resampling gives the overlap too."""
        return warped_values(self.moving, self.deformation)


def load(folder: str | os.PathLike[str]) -> Deformation:
    """The deformation of a saved result. A failed one is refused."""
    folder = Path(folder)
    report = complete_report(folder, ["transform.h5"])
    if report is None:
        raise InputError(f"{folder} holds no complete result; name the output folder of `cascadewarp register`.")
    if report["verdict"] == "failed":
        raise InputError(f"The registration in {folder} failed; register the images again before you use it.")
    affine_mm, vectors_mm = split_transform(sitk.ReadTransform(str(folder / "transform.h5")).Downcast())
    displacements = None if vectors_mm is None else field_raster(vectors_mm)
    fixed, moving = (_blank_image(**report[f"{side}_grid"]) for side in ("fixed", "moving"))
    return _deformation(affine_mm, displacements, fixed, moving, report)


def _deformation(
    affine_mm: np.ndarray, displacements: Raster | None, fixed: sitk.Image, moving: sitk.Image, report: dict[str, Any]
) -> Deformation:
    return Deformation(affine_mm, displacements, fixed, moving, report["calibrated"], report["jacobian_divided_by"])


def _describe_grid(image: sitk.Image) -> dict[str, list[float]]:
    return {name.lower(): list(getattr(image, f"Get{name}")()) for name in ("Size", "Spacing", "Origin", "Direction")}


def _blank_image(size: list[int], spacing: list[float], origin: list[float], direction: list[float]) -> sitk.Image:
    image = sitk.Image(size, sitk.sitkUInt8)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
    return image
