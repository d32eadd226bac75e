"""A segment, and a list of them as the layers and tags of a Slicer segmentation file."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.voxels import index_to_lps_mm

type Color = tuple[float, ...]  # red, green and blue, from 0 to 1


@dataclass(frozen=True)
class Segment:
    """The voxels of `layer` that have `value`. Segments that overlap lie in different layers."""

    layer: sitk.Image
    value: int
    name: str | None = None
    color: Color | None = None
    dicom_item: Any = field(default=None, repr=False)  # what a DICOM source says of its kind, such as PTV

    @property
    def title(self) -> str:
        return self.name or f"Label {self.value}"

    def cropped(self) -> sitk.Image:
        """Its own mask, in the box round it."""
        return cropped_mask(sitk.GetArrayViewFromImage(self.layer) == self.value, ijk_to_lps_mm(self.layer))


def ijk_to_lps_mm(image: sitk.Image) -> np.ndarray:
    """The homogeneous matrix from column, row and slice to the patient."""
    n = image.GetDimension()
    return index_to_lps_mm(image)[:, [*reversed(range(n)), n]]


def placed_image(values: np.ndarray, lattice_mm: np.ndarray, start: Any = 0) -> sitk.Image:
    """`values` on the lattice of an `ijk_to_lps_mm` matrix, with its first voxel at the index `start`."""
    axes_mm = lattice_mm[:-1, :-1]
    spacing_mm = np.linalg.norm(axes_mm, axis=0)
    image = sitk.GetImageFromArray(values, isVector=False)
    image.SetSpacing(spacing_mm.tolist())
    image.SetDirection((axes_mm / spacing_mm).ravel().tolist())
    image.SetOrigin((lattice_mm[:-1, -1] + axes_mm @ np.broadcast_to(start, values.ndim)).tolist())
    return image


def corners_mm(image: sitk.Image) -> np.ndarray:
    """The centers of an image's corner voxels, ``(count, dimension)``."""
    indices = itertools.product(*((0, side - 1) for side in image.GetSize()))
    return np.array([image.TransformIndexToPhysicalPoint(index) for index in indices])


def cropped_mask(mask: np.ndarray, lattice_mm: np.ndarray) -> sitk.Image:
    """The box round what is set in `mask`, with a margin of one empty voxel."""
    box: list[slice] = []
    for axis in range(mask.ndim):  # each within the sides found so far, so that only the first reads all of it
        used = np.flatnonzero(mask[*box].any(tuple(other for other in range(mask.ndim) if other != axis)))
        box.append(slice(used[0], used[-1] + 1) if used.size else slice(0, 1))
    return placed_image(np.pad(mask[*box], 1).astype(np.uint8), lattice_mm, [part.start - 1 for part in box[::-1]])


def mask_of_same_volume(coverage: np.ndarray, voxels: float | None = None) -> np.ndarray:
    """The voxels that are covered most, as many as `voxels`, or else as `coverage` adds up to. It is from 0 to 1.

    A threshold of one half would shrink small structures, and wipe out thin ones.
    """
    mask = coverage > 0.999
    partly = np.nonzero((coverage > 0.001) & ~mask)
    count = round(float(coverage[partly].sum(dtype=float)) if voxels is None else max(0, voxels - mask.sum()))
    # Where both sides of a structure are covered alike, one whole side is taken rather than some voxels of each.
    scores = coverage[partly] + sum(1e-3 * index / side for index, side in zip(partly, coverage.shape))
    best = np.argsort(-scores)[: count if mask.any() else max(count, 1)]
    mask[tuple(index[best] for index in partly)] = True
    return mask


def packed_layers(segments: list[Segment], grid: sitk.Image) -> tuple[list[sitk.Image], dict[str, str]]:
    """Segments that lie on the lattice of `grid`, numbered from 1 in as few layers as hold them, and Slicer's tags."""
    shape, dtype = grid.GetSize()[::-1], np.min_scalar_type(len(segments))
    layers, tags = [np.zeros(shape, dtype)], {"Segmentation_MasterRepresentation": "Binary labelmap"}
    for number, segment in enumerate(segments):
        start = np.array(grid.TransformPhysicalPointToIndex(segment.layer.GetOrigin())[::-1])
        low, high = start.clip(0, shape), (start + segment.layer.GetSize()[::-1]).clip(0, shape)
        box, part = (tuple(map(slice, low - origin, high - origin)) for origin in (0, start))
        mask = sitk.GetArrayViewFromImage(segment.layer)[part] == segment.value
        free = next((index for index, layer in enumerate(layers) if not layer[box][mask].any()), len(layers))
        if free == len(layers):
            layers.append(np.zeros(shape, dtype))
        layers[free][box][mask] = number + 1
        fields = {"ID": f"Segment_{number + 1}", "Name": segment.title, "Layer": free, "LabelValue": number + 1}
        fields["Extent"] = " ".join(f"0 {side - 1}" for side in grid.GetSize())
        if segment.color:
            fields["Color"] = " ".join(f"{part:.6g}" for part in segment.color)
        tags |= {f"Segment{number}_{key}": str(value) for key, value in fields.items()}
    return [placed_image(layer, ijk_to_lps_mm(grid)) for layer in layers], tags
