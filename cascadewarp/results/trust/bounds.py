"""How far off each carried point or segment may be, in words, from the error map of a saved result.

A result from before there were error maps gives no sentences.
"""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.folders import complete_report
from cascadewarp.files.intensity import are_labels
from cascadewarp.files.paths import itk_path
from cascadewarp.files.segmentation import ijk_to_lps_mm
from cascadewarp.files.segments import Segment, read_segments
from cascadewarp.options import Side
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.points import transformed, voxel_centers_mm

_FILE = "uncertainty.nrrd"
_MOST_SENTENCES = 30
_SAMPLE_POINTS = 2000


def point_bounds(folder: Path, fixed_points_mm: np.ndarray) -> list[str]:
    return _sentences(folder, [(f"Point {number}", point[None]) for number, point in enumerate(fixed_points_mm, 1)])


def segment_bounds(folder: Path, segments: list[Segment]) -> list[str]:
    """`segments` lie on the fixed image."""
    return _sentences(folder, [(segment.title, _points_mm(segment)) for segment in segments])


def label_bounds(folder: Path, carried: sitk.Image, deformation: Deformation, to: Side) -> list[str]:
    """For what was carried to the image `to`, if it is labels."""
    if not complete_report(folder, [_FILE]):
        return []
    if not carried.HasMetaDataKey("Segment0_Name") and not are_labels(sitk.GetArrayViewFromImage(carried)):
        return []
    places = [(each.title, _points_mm(each)) for each in read_segments(carried, deformation.grid(to), "labels")]
    if to == "moving":
        places = [
            (title, deformation.carry_points(points_mm, "fixed")) for title, points_mm in places if len(points_mm)
        ]
    return _sentences(folder, places)


def _points_mm(segment: Segment) -> np.ndarray:
    values = sitk.GetArrayViewFromImage(segment.layer)
    inside = np.flatnonzero(values == segment.value)
    inside = inside[:: max(1, len(inside) // _SAMPLE_POINTS)]
    return voxel_centers_mm(segment.layer, np.column_stack(np.unravel_index(inside, values.shape)))


def _sentences(folder: Path, places: list[tuple[str, np.ndarray]]) -> list[str]:
    """One for each title and its points in the fixed image; of many, those that are least certain."""
    if not places or not (report := complete_report(folder, [_FILE])):
        return []
    errors = sitk.ReadImage(itk_path(folder / _FILE))
    to_index, values = np.linalg.inv(ijk_to_lps_mm(errors)), sitk.GetArrayViewFromImage(errors)
    bounds = []
    for title, points_mm in places:
        indices = transformed(to_index, points_mm).round().astype(int)
        if len(indices := indices[((indices >= 0) & (indices < errors.GetSize())).all(1)]):
            bounds.append((title, float(values[tuple(indices.T[::-1])].mean())))
    if len(bounds) > _MOST_SENTENCES:
        bounds = sorted(bounds, key=lambda bound: -bound[1])[:_MOST_SENTENCES]
    return [f"{title}: within {bound:.1f} {report['distance_unit']}, 9 times in 10" for title, bound in bounds]
