"""Removing what surrounds a picture or a volume without being part of it: frames, collimators and padding."""

import numpy as np

from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.raster import Raster

_FLAT_BORDER = 0.02  # of the intensity range
_FRAME_NOISE = 0.04  # likewise
_CUT_FACE_SHARE = 0.15  # of a plane; a body that ends by itself begins with less


def unpadded_box(values: np.ndarray) -> tuple[slice, ...]:
    """The part of a volume within the flat planes that were added round it. Empty space round a body stays."""
    inner = [_varied_planes(np.moveaxis(values, axis, 0)) for axis in range(3)]
    box = []
    for axis, (side, size) in enumerate(zip(inner, values.shape)):
        planes = np.moveaxis(values[*inner[:axis], :, *inner[axis + 1 :]], axis, 0)
        is_cut = [
            (planes[first] != planes[outer].flat[0]).mean() > _CUT_FACE_SHARE
            for first, outer in ((side.start, 0), (side.stop - 1, -1))
        ]
        box.append(slice(side.start if is_cut[0] else 0, side.stop if is_cut[1] else size))
    return tuple(box)


def _varied_planes(planes: np.ndarray) -> slice:
    def flat_count(ordered: np.ndarray) -> int:
        return next((number for number, plane in enumerate(ordered) if plane.min() != plane.max()), 0)

    return slice(flat_count(planes), len(planes) - flat_count(planes[::-1]))


def without_frame(picture: Raster, intensity_range: float) -> Raster:
    return _without_marked_frame(_without_flat_border(picture), _FRAME_NOISE * intensity_range)


def _without_flat_border(raster: Raster) -> Raster:
    """Drop the black or white frame that screenshots and collimators leave round a film."""
    inner = raster.cropped(_varied_box(raster))
    # Once the sides are gone, a frame of another shade may show at the top.
    return raster if inner.shape == raster.shape else inner.cropped(_varied_box(inner))


def _varied_box(raster: Raster) -> list[slice]:
    box = []
    for axis, size in enumerate(raster.shape):
        spread = np.ptp(_lines(raster, axis), axis=1)
        varied = np.flatnonzero(spread > _FLAT_BORDER * spread.max())
        box.append(slice(int(varied[0]), int(varied[-1]) + 1) if len(varied) > size // 8 else slice(0, size))
    return box


def _without_marked_frame(raster: Raster, noise: float) -> Raster:
    """Drop a frame that is not flat, because it is noisy or bears a viewer's lettering."""
    box = []
    for axis, size in enumerate(raster.shape):
        lines = _lines(raster, axis)
        before, after = (_frame_width(side[: size // 3], noise) for side in (lines, lines[::-1]))
        box.append(slice(before, size - after))
    return raster.cropped(box)


def _lines(raster: Raster, axis: int) -> np.ndarray:
    """The rows (axis 0) or columns of a picture, each thinned to a few hundred pixels."""
    lines = raster.values[0, 0].movedim(axis, 0)
    return to_array(lines[:, :: max(1, lines.shape[1] // 256)])


def _frame_width(lines: np.ndarray, noise: float) -> int:
    """How many lines are mostly of one shade up to a straight edge. Air beside the body ends gradually."""
    filled = (np.abs(lines - np.median(lines[0])) > noise).mean(1)
    edge = int(np.argmax(filled > 0.3))
    return edge if edge > len(lines) // 10 and filled[edge] - filled[edge - 1] > 0.25 else 0
