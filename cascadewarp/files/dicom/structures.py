"""RT Structure Sets and DICOM Segmentations, as segments with their names and colors."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from cascadewarp.errors import InputError
from cascadewarp.files.dicom.contours import covered_share
from cascadewarp.files.dicom.frames import frames_of, read_file_header
from cascadewarp.files.dicom.pixels import stored_planes
from cascadewarp.files.dicom.series import parsing
from cascadewarp.files.formats import explaining_faults
from cascadewarp.files.limits import check_size
from cascadewarp.files.segmentation import (
    Color,
    Segment,
    cropped_mask,
    ijk_to_lps_mm,
    mask_of_same_volume,
)
from cascadewarp.files.stacks import usual_gap_mm

_SAME_PLANE = 0.05  # of a slice
_THICKEST_SLICE_MM = 10.5


@dataclass(frozen=True)
class Marker:
    """Points of a structure set that enclose nothing, such as an isocenter or a catheter."""

    name: str
    color: Color | None
    contours: list[tuple[str, np.ndarray]]  # the geometric type, and points ``(count, 3)`` in LPS millimeters
    dicom_item: Dataset | None


@dataclass(frozen=True)
class Structures:
    """Each segment has a small layer of its own."""

    segments: list[Segment]
    modality: str = "RTSTRUCT"
    frame_of_reference: str | None = None
    markers: list[Marker] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def holds_structures(path: Path) -> bool:
    with explaining_faults(str(path)), parsing(str(path)):
        header = read_file_header(path) if path.is_file() else None
        return header is not None and header.get("Modality") in ("RTSTRUCT", "SEG")


def read_structures(path: Path, image: sitk.Image) -> Structures:
    """The structures in a file that `holds_structures`. Contours are filled on the lattice of `image`."""
    name = f"The structure file {path}"
    if image.GetDimension() != 3:
        raise InputError(f"{name} belongs to a volume, and the registered images are 2D; pick another.")
    with explaining_faults(name), parsing(name):
        header = read_file_header(path)
        if header is None:
            raise OSError("not DICOM")
        found = _segmentation(header, name) if header.Modality == "SEG" else _structure_set(header, image, name)
    if not found.segments and not found.markers:
        raise InputError(f"{name} holds no outlines; pick another.")
    return found


def _structure_set(header: Dataset, image: sitk.Image, name: str) -> Structures:
    drawn = {item.ReferencedROINumber: item for item in header.get("ROIContourSequence", ())}
    kinds = {item.get("ReferencedROINumber"): item for item in header.get("RTROIObservationsSequence", ())}
    contours = {number: _contours(item) for number, item in drawn.items()}
    closed = {number: [points for kind, points in each if "CLOSED" in kind] for number, each in contours.items()}
    everywhere_mm = np.array([points[0] for each in closed.values() for points in each])
    frames = {roi.get("ReferencedFrameOfReferenceUID") for roi in header.StructureSetROISequence} - {None, ""}
    if len(frames) > 1:
        raise InputError(f"{name} has structures on several scans; export those of one.")
    found = Structures([], "RTSTRUCT", next(iter(frames), None))
    empty = []
    for roi in header.StructureSetROISequence:
        number, title = roi.ROINumber, roi.get("ROIName") or f"Structure {roi.ROINumber}"
        shades = drawn[number].get("ROIDisplayColor") if number in drawn else None
        color = tuple(int(shade) / 255 for shade in shades) if shades else None
        if closed.get(number) and (layer := _filled(closed[number], everywhere_mm, image, name)) is not None:
            found.segments.append(Segment(layer, 1, title, color, kinds.get(number)))
        elif contours.get(number) and not closed[number]:
            found.markers.append(Marker(title, color, contours[number], kinds.get(number)))
        elif closed.get(number):
            found.notes.append(f"The contours of {title!r} are not parallel, or enclose nothing; it was left out.")
        else:
            empty.append(title)
    found.notes.extend(_left_out(empty))
    return found


def _left_out(empty: list[str]) -> list[str]:
    return [f"Left out, because they are empty: {', '.join(map(repr, empty))}."] if empty else []


def _contours(item: Dataset) -> list[tuple[str, np.ndarray]]:
    contours = []
    for contour in item.get("ContourSequence") or ():
        # pydicom would make an object of each of a million numbers.
        if "ContourData" in contour and (text := contour.get_item("ContourData").value):
            points_mm = np.array(text.rstrip(b"\0 ").split(b"\\"), float).reshape(-1, 3)
            contours.append((contour.ContourGeometricType, points_mm))
    return contours


def _filled(
    contours_mm: list[np.ndarray], everywhere_mm: np.ndarray, image: sitk.Image, name: str
) -> sitk.Image | None:
    """`everywhere_mm` has a point of every contour in the file, which show how thick the slices were."""
    lattice_mm = _lattice_along(max(contours_mm, key=lambda points: np.ptp(points, axis=0).sum()), everywhere_mm, image)
    to_index = np.linalg.inv(lattice_mm)[:3]
    contours = [points @ to_index[:, :3].T + to_index[:, 3] for points in contours_mm]
    if any(np.ptp(points[:, 2]) > 0.5 for points in contours):
        return None
    planes = _distinct(everywhere_mm @ to_index[2, :3] + to_index[2, 3])
    by_plane: dict[int, list[np.ndarray]] = {}
    points = np.concatenate(contours)[:, :2]
    start = np.floor(points.min(0)) - 1
    shape = (np.ceil(points.max(0)) - start + 2).astype(int).tolist()[::-1]
    check_size((*shape[::-1], int(np.ptp(planes)) + 2), 1, name)
    for points in contours:
        by_plane.setdefault(int(np.abs(planes - points[0, 2]).argmin()), []).append(points[:, :2] - start)
    lattice_mm[:3, 3] += lattice_mm[:3, :2] @ start
    shares = {plane: covered_share(each, shape) for plane, each in by_plane.items()}
    return _stacked(shares, _slabs(planes, lattice_mm), lattice_mm)


def _lattice_along(contour_mm: np.ndarray, everywhere_mm: np.ndarray, image: sitk.Image) -> np.ndarray:
    """The lattice of `image` with the contour in a slice, or else a lattice of the contour's own."""
    lattice_mm = ijk_to_lps_mm(image)
    extents_mm = np.ptp(contour_mm @ np.linalg.inv(lattice_mm[:3, :3]).T, axis=0) * image.GetSpacing()
    across = 2 - int(extents_mm[::-1].argmin())
    if extents_mm[across] < 0.02 + 0.0002 * extents_mm.max():  # what rounding explains
        return lattice_mm[:, [*(axis for axis in range(3) if axis != across), across, 3]]
    axes, step_mm = np.linalg.svd(np.cov(contour_mm.T))[0], min(image.GetSpacing())
    places_mm = _distinct(everywhere_mm @ axes[:, 2], 0.3)
    thickness_mm = usual_gap_mm(places_mm) if len(places_mm) > 1 else np.inf
    lattice_mm[:3, :3] = axes * (step_mm, step_mm, thickness_mm if thickness_mm < _THICKEST_SLICE_MM else step_mm)
    lattice_mm[:3, 3] = contour_mm[0]
    return lattice_mm


def _segmentation(header: Dataset, name: str) -> Structures:
    from highdicom.color import CIELabColor  # slow to import

    frames = frames_of(header, name)
    first = frames[0]
    if not all(frame.is_placed for frame in frames):
        raise InputError(f"{name} does not say where its frames lie; export it again from its volume.")
    places_mm = np.array([frame.corner_mm - first.corner_mm for frame in frames]) @ first.normal
    steps_mm = [abs(float(first.get("SpacingBetweenSlices", 0) or first.get("SliceThickness", 0)))]
    if len(distinct_mm := _distinct(places_mm)) > 1:
        steps_mm.append(usual_gap_mm(distinct_mm))
    lattice_mm = np.eye(4)
    step_mm = min(filter(None, steps_mm), default=1)
    lattice_mm[:3] = np.column_stack([*first.steps_mm, step_mm * first.normal, first.corner_mm])
    indices = np.linalg.solve(lattice_mm[:3, :3], np.transpose([frame.corner_mm - first.corner_mm for frame in frames]))
    starts, planes = indices[:2].T.round().astype(int), _distinct(indices[2])
    lattice_mm[:3, 3] += lattice_mm[:3, :2] @ starts.min(0)  # under a tilted gantry each frame has its own corner
    margins = np.stack([starts - starts.min(0), starts.max(0) - starts], -1)[:, ::-1]
    check_size((*first.shape[::-1], int(np.ptp(planes)) + 2), 1, name)

    masks: dict[int, dict[int, np.ndarray]] = {}
    threshold = header.get("MaximumFractionalValue", 1) / 2
    for index, stored in stored_planes(frames):
        if header.SegmentationType == "LABELMAP":
            parts = {int(number): stored == number for number in np.unique(stored) if number}
        else:
            parts = {frames[index].get("ReferencedSegmentNumber"): stored >= threshold}
        for number, mask in parts.items():
            plane = int(np.abs(planes - indices[2, index]).argmin())
            masks.setdefault(number, {})[plane] = np.pad(mask, margins[index])
    found = Structures([], "SEG", header.get("FrameOfReferenceUID"))
    slabs, empty = _slabs(planes, lattice_mm), []
    for item in header.SegmentSequence:
        number, lab = item.SegmentNumber, item.get("RecommendedDisplayCIELabValue")
        color = tuple(shade / 255 for shade in CIELabColor.from_dicom_value(lab).to_rgb(clip=True)) if lab else None
        if number in masks and (layer := _stacked(masks.pop(number), slabs, lattice_mm)) is not None:
            found.segments.append(Segment(layer, 1, item.get("SegmentLabel"), color, item))
        elif number:  # 0 is the background of a label map
            empty.append(item.get("SegmentLabel"))
    found.notes.extend(_left_out(empty))
    return found


def _distinct(places: np.ndarray, tolerance: float = _SAME_PLANE) -> np.ndarray:
    rising = np.sort(places)
    return rising[np.diff(rising, prepend=-np.inf) > tolerance]


def _slabs(planes: np.ndarray, lattice_mm: np.ndarray) -> np.ndarray:
    """Where the slab of each plane begins and ends, ``(planes, 2)``, in slices of the lattice.

    A slab reaches halfway to the next plane, unless empty slices lie between them. Wider gaps that repeat are the
    thicker slices of an uneven series.
    """
    gaps = np.diff(planes, prepend=-np.inf, append=np.inf)
    alike = np.isclose(gaps[1:], gaps[:-1], rtol=0.05)
    repeated = np.r_[alike, False] | np.r_[False, alike]
    bridged = (gaps < 1.3) | (repeated & (gaps * np.linalg.norm(lattice_mm[:3, 2]) < _THICKEST_SLICE_MM))
    below = np.where(bridged[:-1], gaps[:-1], np.where(bridged[1:], gaps[1:], 1))
    above = np.where(bridged[1:], gaps[1:], below)
    return np.column_stack([planes - below / 2, planes + above / 2])


def _stacked(shares: dict[int, np.ndarray], slabs: np.ndarray, lattice_mm: np.ndarray) -> sitk.Image | None:
    """The mask of a structure, from how much of each pixel it covers in the slabs that it reaches. None if empty."""
    first, last = int(np.floor(slabs[min(shares), 0])), int(np.ceil(slabs[max(shares), 1]))
    slices = np.arange(first, last + 1)
    coverage = np.zeros((len(slices), *shares[min(shares)].shape), np.float32)
    for plane, share in shares.items():
        overlaps = np.minimum(slabs[plane, 1], slices + 0.5) - np.maximum(slabs[plane, 0], slices - 0.5)
        for index in np.flatnonzero(overlaps > 1e-3):
            coverage[index] += np.float32(overlaps[index]) * share
    mask = mask_of_same_volume(coverage)
    from_first = lattice_mm.copy()
    from_first[:3, 3] += first * lattice_mm[:3, 2]
    return cropped_mask(mask, from_first) if mask.any() else None
