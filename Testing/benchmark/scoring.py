"""Any method's transform, scored by the engine's own measures."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.landmarks import read_landmark_pair
from cascadewarp.files.segments import read_segments
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.itk_transform import field_raster
from cascadewarp.results.scores import score_segments
from Testing.benchmark.timing import read_pair

FILM_SIDE_MM = 360  # what a film's longer side counts as, where a test needs millimeters


def moved(transform: sitk.Transform, points_mm: np.ndarray) -> np.ndarray:
    return np.array([transform.TransformPoint(point) for point in points_mm.tolist()])


def score(row: dict[str, Path], transform: sitk.Transform) -> dict[str, float]:
    """Sampled at every fixed voxel, so that all methods are judged on one grid. Radiographs' distances are pixels."""
    fixed, moving = read_pair(row)
    n, grid = fixed.GetDimension(), (fixed.GetSize(), fixed.GetOrigin(), fixed.GetSpacing(), fixed.GetDirection())
    field = field_raster(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *grid))
    deformation = Deformation(np.eye(n + 1), field, fixed, moving, calibrated=n == 3)
    scores = {"folding_percent": 100 * float((deformation.jacobian.values <= 0).float().mean())}
    if "fixed_labels" in row and "moving_labels" in row:
        overlap = score_segments(
            read_segments(row["fixed_labels"], fixed, "fixed labels"),
            read_segments(row["moving_labels"], moving, "moving labels"),
            deformation,
        )
        scores |= {"dice": overlap["dice_after"], "dice_before": overlap["dice_before"]}
    if landmarks := read_landmark_pair(row, n):
        starts_mm, targets_mm = landmarks
        # By the transform itself, because a landmark may lie outside the fixed grid.
        ends_mm = moved(transform, starts_mm)
        for name, points_mm in {"landmark_error": ends_mm, "landmark_error_before": starts_mm}.items():
            scores[name] = float(np.linalg.norm(points_mm - targets_mm, axis=1).mean()) / deformation.unit_mm("moving")
    return scores
