"""Training images, prepared once by the same code that registration uses."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cascadewarp.anatomy.lungs import with_lungs
from cascadewarp.anatomy.preparation import place_overlay, prepare
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import Task
from cascadewarp.errors import InputError
from cascadewarp.files.conversion import to_raster
from cascadewarp.files.reading import read_image, read_overlay
from cascadewarp.optimization.linear import Affine, fit_linear
from cascadewarp.optimization.objective import Objective
from cascadewarp.optimization.terms import Mind
from cascadewarp.recipes.stages import Alignment, find_pose
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.abdomen_phantom import add_body

_BODIES_PER_LABEL_MAP = 5


@dataclass(frozen=True, eq=False)
class Case:
    """An image with or without labels, or a map of tissues to paint images from."""

    image: Raster | None
    labels: Raster | None
    lps_to_working_mm: np.ndarray | None = None
    is_ct: bool = False

    @property
    def frame(self) -> Raster:
        frame = self.image or self.labels
        assert frame is not None
        return frame

    def to(self, device: torch.device) -> "Case":
        image, labels = (part and part.with_values(part.values.to(device)) for part in (self.image, self.labels))
        return replace(self, image=image, labels=labels)


@dataclass(frozen=True)
class CasePair:
    fixed: Case
    moving: Case
    landmarks_mm: tuple[Tensor, Tensor] | None = None  # from each case's center along its axes: (1, dimension, count)

    def swapped(self) -> "CasePair":
        return CasePair(self.moving, self.fixed, self.landmarks_mm and self.landmarks_mm[::-1])


def load_cases(image_path: Path | None, labels_path: Path | None, task: Task) -> list[Case]:
    """Rasters are kept at up to twice the networks' resolution, so that augmentation does not blur them."""
    spacing_mm = task.network_spacing_mm / 2
    if image_path is None:
        assert labels_path is not None
        labels = to_raster(read_image(labels_path, "label map")).upright()
        if labels.dimension != 3 or not labels.values.any():
            raise InputError(f"Only an abdominal label map can stand without an image; add one for {labels_path}.")
        labels = labels.cropped(labels.box_around(labels.values > 0, margin_mm=35))
        organs = _labels_on(labels, labels.at_spacing(spacing_mm))
        return [Case(None, add_body(organs)) for _ in range(_BODIES_PER_LABEL_MAP)]
    study = Study(image_path, f"training image {image_path}")
    if study.dimension != task.dimension:
        raise InputError(f"The training image {image_path} is not {task.dimension}D; check the config's task.")
    scan = prepare(study, task)
    if task.lungs_only:
        scan = with_lungs(scan)
    intensity = scan.intensity.no_finer_than(spacing_mm)
    outlines = None
    if scan.anatomy and not labels_path:  # the lungs, as they are found in use
        outlines = _labels_on(scan.anatomy.with_values(scan.anatomy.resized(intensity.shape).values.round()), intensity)
    if labels_path:
        outlines = _labels_on(place_overlay(read_overlay(labels_path, study.image, "label map"), scan), intensity)
    return [Case(intensity, outlines, np.linalg.inv(scan.working_to_lps_mm), scan.is_ct)]


def pair_up(fixed: Case, moving: Case, landmarks_lps_mm: tuple[np.ndarray, np.ndarray] | None, task: Task) -> CasePair:
    """PCNet sees images that are already aligned, so volumes are aligned here as they will be in use."""
    if task.dimension == 3 and fixed.image and moving.image:
        pair = ScanPair(Scan(fixed.image, np.eye(4)), Scan(moving.image, np.eye(4)), same_contrast=False)
        pose = find_pose(pair, Alignment(spacings_mm=(10,), terms=[Mind]))
        affine = to_array(fit_linear(Objective(pair, 6, [Mind]), pose, Affine(stretch_spring=30))[0])
        cube_to_fixed_mm = fixed.image.cube_to_lps_mm @ np.linalg.inv(affine)
        moving = Case(
            Raster(moving.image.values, cube_to_fixed_mm).sampled_on(fixed.image),
            moving.labels and _labels_on(Raster(moving.labels.values.float(), cube_to_fixed_mm), fixed.image),
            cube_to_fixed_mm @ np.linalg.inv(moving.image.cube_to_lps_mm) @ moving.lps_to_working_mm,
            moving.is_ct,
        )
    if landmarks_lps_mm is None:
        return CasePair(fixed, moving)
    fixed_lps_mm, moving_lps_mm = landmarks_lps_mm
    return CasePair(fixed, moving, (_from_center(fixed_lps_mm, fixed), _from_center(moving_lps_mm, moving)))


def _labels_on(labels: Raster, grid: Raster) -> Raster:
    """As bytes, with the 255 of a black and white mask as label 1. Larger numbers would wrap into other organs."""
    values = labels.sampled_on(grid, "nearest").values
    values = values.masked_fill((values < 0) | (values > 255), 0)
    return grid.with_values(torch.where(values == 255, 1, values).byte())


def _from_center(points_lps_mm: np.ndarray, case: Case) -> Tensor:
    assert case.lps_to_working_mm is not None
    homogeneous = np.vstack([points_lps_mm.T, np.ones(len(points_lps_mm))])
    cube = np.linalg.solve(case.frame.cube_to_lps_mm, case.lps_to_working_mm @ homogeneous)[:-1]
    return to_tensor(cube * case.frame.extent_mm[::-1, None] / 2)[None]
