"""Scoring a transform against labels and landmarks, which never steer it."""

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError


def dice(fixed_labels: sitk.Image, moving_labels: sitk.Image, transform: sitk.Transform) -> float:
    """The mean over the labels that both maps have."""
    fixed = sitk.GetArrayViewFromImage(fixed_labels)
    warped = sitk.GetArrayFromImage(sitk.Resample(moving_labels, fixed_labels, transform, sitk.sitkNearestNeighbor))
    shared = set(np.intersect1d(fixed, sitk.GetArrayViewFromImage(moving_labels)).tolist()) - {0}
    if not shared:
        raise InputError("The fixed and the moving labels have no label number in common; number them alike.")
    regions = ((fixed == label, warped == label) for label in shared)
    return float(
        np.mean([2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b)) for a, b in regions])
    )


def landmark_error(fixed_points: np.ndarray, moving_points: np.ndarray, transform: sitk.Transform) -> float:
    """The mean distance, in the units of the moving image."""
    moved = np.array([transform.TransformPoint(point) for point in fixed_points.tolist()])
    return float(np.linalg.norm(moved - moving_points, axis=1).mean())
