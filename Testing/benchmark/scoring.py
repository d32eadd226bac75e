"""Any method's transform, scored by the engine's own measures."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.deformation import Deformation, field_raster
from cascadewarp.quality.scores import score_landmarks, score_segments
from cascadewarp.segments import read_segments
from cascadewarp.tables import read_landmark_pair
from Testing.benchmark.timing import read_pair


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
        errors = score_landmarks(*landmarks, deformation)
        scores |= {"landmark_error": errors["after"]["mean"], "landmark_error_before": errors["before"]["mean"]}
    return scores
