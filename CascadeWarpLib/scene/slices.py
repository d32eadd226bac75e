"""Volumes from a tilted gantry or with uneven slices, which Slicer loads under a grid transform.

That transform only puts each slice where it was acquired. It is part of the volume's geometry, and no warp.
"""

from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from CascadeWarpLib.scene.points import transformPoints

_TOLERANCE_VOXELS = 0.1
_MOST_SLICES_PER_SLICE = 3


@dataclass(frozen=True)
class Stack:
    """Even slices along the line on which the acquired ones lie. A tilt is a shear of `ijkToPatient`."""

    sizeIjk: tuple[int, ...]
    ijkToPatient: np.ndarray
    sourceSlices: np.ndarray | None  # for each, its fractional index among the acquired ones; None if they are even

    def evened(self, voxels: np.ndarray) -> np.ndarray:
        if self.sourceSlices is None:
            return voxels
        evened = np.empty((len(self.sourceSlices), *voxels.shape[1:]), voxels.dtype)
        for index, source in enumerate(self.sourceSlices):
            below, share = int(source), np.float32(source % 1)
            if min(share, 1 - share) < 1e-3:
                evened[index] = voxels[round(source)]
            else:
                blend = (1 - share) * voxels[below] + share * voxels[below + 1]
                evened[index] = blend if voxels.dtype.kind == "f" else blend.round()
        return evened


def evenStack(volume: slicer.vtkMRMLVolumeNode) -> Stack | None:
    """None unless the volume's parent is such a correction, and leaves its slices parallel and in line."""
    columns, rows, count = volume.GetImageData().GetDimensions()
    parent = volume.GetParentTransformNode()
    if parent is None or count < 2 or not _hasVectorsAtSliceCorners(parent, count):
        return None
    ijkToLocal = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(ijkToLocal)
    cornersIjk = [[i, j, k, 1] for k in range(count) for j in (0, rows) for i in (0, columns)]
    cornersLocal = (cornersIjk @ slicer.util.arrayFromVTKMatrix(ijkToLocal).T)[:, :3]
    corners = transformPoints(parent.GetTransformToParent(), cornersLocal).reshape(count, 4, 3)

    origin, span = corners[0, 0], corners[-1, 0] - corners[0, 0]
    across, down = (corners[0, 1] - origin) / columns, (corners[0, 2] - origin) / rows
    shares = (corners[:, 0] - origin) @ span / (span @ span)
    inLine = corners[0] + shares[:, None, None] * span
    toleranceMm = _TOLERANCE_VOXELS * min(volume.GetSpacing())
    if not (np.diff(shares) > 0).all() or np.abs(corners - inLine).max() > toleranceMm:
        return None
    sourceSlices, gaps = None, count - 1
    if np.abs(shares * gaps - np.arange(count)).max() > _TOLERANCE_VOXELS:
        gaps = min(round(1 / np.diff(shares).min()), _MOST_SLICES_PER_SLICE * gaps)
        sourceSlices = np.interp(np.linspace(0, 1, gaps + 1), shares, np.arange(count))
    ijkToPatient = np.eye(4)
    ijkToPatient[:3] = np.column_stack([across, down, span / gaps, origin])
    return Stack((columns, rows, gaps + 1), ijkToPatient, sourceSlices)


def _hasVectorsAtSliceCorners(node: slicer.vtkMRMLTransformNode, count: int) -> bool:
    """As the DICOM module makes it: a grid of 2 x 2 vectors for each slice."""
    field = node.GetTransformToParentAs("vtkOrientedGridTransform", False)
    if field is None:
        return False
    field.Update()
    return field.GetDisplacementGrid() is not None and field.GetDisplacementGrid().GetDimensions() == (2, 2, count)
