"""What `register` returns."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.anatomy.study import Study
from cascadewarp.errors import InputError
from cascadewarp.files.choice import stored_path
from cascadewarp.files.conversion import to_image
from cascadewarp.files.landmarks import read_landmarks
from cascadewarp.files.segments import Labels, Segment, read_segments
from cascadewarp.hardware.devices import choose_device
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.display.page import report_html
from cascadewarp.results.display.pictures import Panels, Slices, Subject, draw
from cascadewarp.results.film_subtraction import FilmSubtraction, subtract_films
from cascadewarp.results.follow_up.outline import Outline
from cascadewarp.results.full_size import subtract_in_memory, warp_in_memory
from cascadewarp.results.loading import deformation_of, describe_grid
from cascadewarp.results.metrics import measure
from cascadewarp.results.pairing import pair_segments
from cascadewarp.results.report import Report
from cascadewarp.results.resampling import CPU, Warp, image_like, upsampled
from cascadewarp.results.saving import save_result
from cascadewarp.results.subtraction import Subtraction
from cascadewarp.results.trust.uncertainty import ErrorMap, error_map
from cascadewarp.results.volumes import Images, lung_segments, size_rows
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
    _segments: tuple[list[Segment], list[Segment]] = field(default=([], []), repr=False)  # given to `scored`
    _error_map: ErrorMap | None = field(default=None, repr=False)  # where the verdict has already needed it

    @cached_property
    def deformation(self) -> Deformation:
        """Carries images and points across, and has the inverse."""
        return deformation_of(self._affine_mm, self._field, self.fixed, self.moving, self.report)

    @property
    def opposite_polarity(self) -> bool:
        return len(self.report["negatives"]) == 1

    @cached_property
    def warped(self) -> sitk.Image:
        """The moving image in its own units and pixel type, with its background where it does not reach."""
        return image_like(self._resampled[0], self.fixed)

    @cached_property
    def jacobian(self) -> sitk.Image:
        """Local volume ratio: above 1, the anatomy is larger in the moving image than in the fixed one.

        Films differ in magnification, which is no change in the patient, so for them the mean ratio is divided out.
        """
        return upsampled(self.deformation.jacobian, self.fixed, self._device)

    @cached_property
    def coarse_jacobian(self) -> sitk.Image:
        """The same on the grid of the deformation field, which holds all its detail and is ready at once."""
        return to_image(self.deformation.jacobian)

    @cached_property
    def error_map(self) -> ErrorMap:
        """The coarse form of `uncertainty`, with its worst places."""
        return self._error_map or error_map(Study(self.fixed), Study(self.moving), self.deformation, self.report)

    @cached_property
    def uncertainty(self) -> sitk.Image:
        """The distance that the true error stays below nine times in ten, in millimeters or a film's pixels."""
        return upsampled(self.error_map.raster, self.fixed, self._device)

    @cached_property
    def film_subtraction(self) -> FilmSubtraction | None:
        """For two chest films: the subtraction with its window, the lungs, and where it cannot be read."""
        if self.report.task != "chest-xray":
            return None
        return subtract_films(self.fixed, self.moving, self.deformation, self.report.negatives)

    @cached_property
    def subtraction(self) -> sitk.Image | None:
        """Fixed minus the intensity-matched warped image, 0 outside the overlap; None across modalities."""
        if self.film_subtraction:
            return self.film_subtraction.image
        if self._subtraction is None:
            return None
        return image_like(subtract_in_memory(self._subtraction, self.fixed, *self._resampled, self._device), self.fixed)

    @cached_property
    def record(self) -> dict[str, Any]:
        """The content of report.json: `report`, the quality metrics, and what the result was made from."""
        report, deformation = self.report, self.deformation
        record = report | {"fixed_grid": describe_grid(self.fixed), "moving_grid": describe_grid(self.moving)}
        record["distance_unit"] = deformation.distance_unit
        record["metrics"] = measure(
            self.fixed, self.moving, deformation, report["same_contrast"], self.opposite_polarity
        )
        if "volume_change" not in record and report["task"] == "lung-ct" and report["verdict"] != "failed":
            lungs = lung_segments(self.fixed)
            record["volume_change"] = size_rows(deformation, lungs, [], None, self.error_map) if lungs else []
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

        deformation, report, guides = self.deformation, dict(self.report), self.report.guides or ()
        fixed = [] if fixed_labels is None else read_segments(fixed_labels, self.fixed, "fixed labels")
        moving = [] if moving_labels is None else read_segments(moving_labels, self.moving, "moving labels")
        if fixed and moving:
            report["labels"] = score_segments(fixed, moving, deformation, guides)
        points = [
            read_landmarks(Path(given), self.fixed.GetDimension()) if isinstance(given, str | os.PathLike) else given
            for given in (fixed_landmarks, moving_landmarks)
            if given is not None
        ]
        if len(points) == 1:
            raise InputError("There are landmarks for one image only; give them for both, or for neither.")
        if points:
            report["landmarks"] = score_landmarks(np.asarray(points[0]), np.asarray(points[1]), deformation, guides)
        if reverse is not None:
            report["both_ways"] = deformation.round_trip_error(reverse.deformation)
        judged = judged_by_scores(Report.from_json(report), deformation)
        if (fixed or moving) and judged.verdict != "failed":
            # Two people share no lesion, and what the deformation makes of their anatomy is the measure.
            images = None if judged.same_patient is False else Images(self.fixed, self.moving, judged.same_contrast)
            judged = replace(judged, volume_change=size_rows(deformation, fixed, moving, images, self.error_map))
        return replace(self, report=judged, _segments=(fixed, moving) if fixed or moving else self._segments).made_from(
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
        input_paths = (*self.input_paths, *(stored_path(path).resolve() for path in paths.values()))
        return replace(self, report=replace(self.report, inputs=names), input_paths=input_paths)

    def pictures(self, through_mm: Sequence[Slices] = ()) -> dict[str, Panels]:
        """The report's panels, by slice and name. Each LPS point of `through_mm` gives the three slices through it."""
        subject = Subject(
            fixed=self.fixed,
            moving=self.moving,
            deformation=self.deformation,
            error_map=self.error_map,
            subtraction=self._subtraction,
            film_subtraction=self.film_subtraction,
            opposite_polarity=self.opposite_polarity,
            shows_lungs=self.report.task == "lung-ct",
            fixed_segments=self._segments[0],
            moving_segments=self._segments[1],
        )
        return draw(subject, through_mm)

    def page(self, through_mm: Sequence[Slices] = ()) -> str:
        """The text of report.html. Unless slices are chosen, it shows those through the segment that changed most."""
        return report_html(self.record, self.pictures(through_mm if len(through_mm) else self.most_changed_mm))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write every file or none. An earlier result in `folder` is replaced; any other file is left alone."""
        save_result(self, Path(folder), self._subtraction, self._device)

    @property
    def most_changed_mm(self) -> list[np.ndarray]:
        """The middle, in the fixed image, of the segment that changed most, if there is one."""
        growth = {row["segment"]: abs(row.get("growth_percent") or 0) for row in self.report.volume_change or []}
        for structure in sorted(pair_segments(*self._segments), key=lambda each: -growth.get(each.title, -1)):
            if outline := Outline.of(structure.fixed):
                return [outline.center_mm]
            if outline := Outline.of(structure.moving):
                return list(self.deformation.carry_points(outline.center_mm[None], "fixed"))
        return []

    @cached_property
    def _resampled(self) -> tuple[np.ndarray, np.ndarray]:
        """The warped image's values, and where the moving image reaches."""
        return warp_in_memory(Warp(self.moving, self.deformation), self.fixed, self._device)

    @cached_property
    def _subtraction(self) -> Subtraction | None:
        if not self.report.same_contrast:
            return None
        return Subtraction.between(self.fixed, self.moving, self.transform, self.opposite_polarity)

    @cached_property
    def _device(self) -> torch.device:
        """That of the registration, if this computer has it, and by number: other threads have another default."""
        with suppress(InputError):
            return torch.empty(0, device=choose_device(self.report.device.split()[0], self.fixed.GetDimension())).device
        return CPU
