"""Scoring a transform against labels and landmarks, which never steer it."""

from functools import lru_cache
from statistics import fmean
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

from cascadewarp.errors import InputError
from cascadewarp.files.segments import Segment
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.metrics import stages
from cascadewarp.results.points import check_points, spread

_MAX_SURFACE_SAMPLES = 20_000


def score_segments(fixed: list[Segment], moving: list[Segment], deformation: Deformation) -> dict[str, Any]:
    """Dice and HD95 on the fixed image's grid, before and after, of each segment that both have, and their means."""
    by_name = all(segment.name for segment in (*fixed, *moving))
    pairs = [(a, b) for a in fixed for b in moving if (a.name == b.name if by_name else a.value == b.value)]
    grid, transforms = deformation.fixed_grid, stages(deformation)
    spacing = np.array(grid.GetSpacing()[::-1]) / deformation.unit_mm("fixed")
    layers = {id(segment.layer): segment.layer for segment in (*fixed, *moving)}

    @lru_cache(maxsize=3)
    def placed(layer: int, stage: str) -> np.ndarray:
        return sitk.GetArrayFromImage(sitk.Resample(layers[layer], grid, transforms[stage], sitk.sitkNearestNeighbor))

    rows = []
    for a, b in pairs:
        row: dict[str, Any] = {"segment": a.name or b.title}
        if (reference := placed(id(a.layer), "before") == a.value).any():
            for stage in transforms:
                overlap, distance = dice_and_hd95(reference, placed(id(b.layer), stage) == b.value, spacing)
                row |= {f"dice_{stage}": overlap, f"hd95_{stage}": distance}
            rows.append(row)
    if not rows:
        kind = "name" if by_name else "number"
        raise InputError(f"The fixed and the moving labels share no {kind} within the fixed image; {kind} them alike.")
    columns = {name: [row[name] for row in rows] for name in rows[0] if name != "segment"}
    means = {name: None if None in values else round(fmean(values), 4) for name, values in columns.items()}
    return means | {"segments": rows}


def dice_and_hd95(a: np.ndarray, b: np.ndarray, spacing: np.ndarray) -> tuple[float, float | None]:
    """HD95 is the larger of the two directed 95th percentiles of the distance between boundary voxels."""
    if not (a.any() and b.any()):
        return 0.0, None
    (box,) = ndimage.find_objects((a | b).view(np.uint8))
    a, b = a[box], b[box]
    surfaces = [np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing for mask in (a, b)]
    distance = max(
        np.percentile(KDTree(other).query(own[:: 1 + len(own) // _MAX_SURFACE_SAMPLES])[0], 95)
        for own, other in (surfaces, surfaces[::-1])
    )
    return round(float(2 * (a & b).sum() / (a.sum() + b.sum())), 4), round(float(distance), 3)


def score_landmarks(fixed_mm: np.ndarray, moving_mm: np.ndarray, deformation: Deformation) -> dict[str, Any]:
    """The distance in the moving image between each moving landmark and its fixed one, before and after."""
    if len(fixed_mm) != len(moving_mm) or not len(fixed_mm):
        raise InputError(f"There are {len(fixed_mm)} fixed and {len(moving_mm)} moving landmarks; give the same ones.")
    check_points(fixed_mm, deformation.fixed_grid, "fixed landmarks")
    check_points(moving_mm, deformation.moving_grid, "moving landmarks")
    places = {"before": fixed_mm, "after": deformation.carry_points(fixed_mm, "moving")}
    errors = {stage: np.linalg.norm(points - moving_mm, axis=1) for stage, points in places.items()}
    return {"count": len(fixed_mm)} | {name: spread(mm / deformation.unit_mm("moving")) for name, mm in errors.items()}
