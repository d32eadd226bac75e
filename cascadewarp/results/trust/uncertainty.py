"""The error map: at each place of the fixed image, the distance that the true error stays below nine times in ten."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.study import Study
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.hardware.threads import suitable_threads
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.points import transformed, values_at
from cascadewarp.results.report import Figures, Report
from cascadewarp.results.trust.error_evidence import gather_evidence
from cascadewarp.results.trust.views import plain_pair
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.filters import blur, blur_amid_zeros
from cascadewarp.tensors.raster import Raster

CALIBRATION_FILE = Path(__file__).parents[2] / "weights" / "error-map.npz"
QUANTILES = 0.5, 0.9

# In working millimeters
_SHOWN_MM = 0, 10
_LEAST_MM, _MOST_MM = 0.2, 50
_NOTHING_TO_MATCH_MM = 15  # at least, in the air, beyond the other image, and in a cavity
_BLANK_MM = 4, 20  # between these distances from any edge, featureless tissue comes to count as a cavity does
_PLACES_APART_MM = 40

_UNMATCHED_BELOW = 0.5  # of the usual match
_UNRESOLVED_SHARE = 0.4  # of its diagonal: nine tenths of a voxel lie within that of its center
_MOST_CELLS = 250_000


@dataclass(frozen=True)
class ErrorMap:
    """Its distances are in `unit`: millimeters, or pixels of the moving film."""

    raster: Raster  # coarse, over the whole fixed image
    unit: str
    scale: float  # so many of `unit` are a working millimeter
    _likely_mm: Tensor  # on the grid of `raster`: the error that is as likely exceeded as not, in working millimeters
    _shared: Tensor  # likewise: from 0 to 1 in the tissue that both images show
    _apart_mm: float

    def at(self, points_mm: np.ndarray) -> np.ndarray:
        """At points of the fixed image, ``(count, dimension)`` in LPS. Beyond it there is nothing to match."""
        points_mm = np.asarray(points_mm, float)
        is_beyond = np.abs(transformed(np.linalg.inv(self.raster.cube_to_lps_mm), points_mm)).max(1) > 1
        return np.maximum(values_at(self.raster, points_mm)[:, 0], is_beyond * _NOTHING_TO_MATCH_MM * self.scale)

    @property
    def shown_range(self) -> tuple[float, float]:
        """For a legend that is alike from pair to pair."""
        return _SHOWN_MM[0] * self.scale, _SHOWN_MM[1] * self.scale

    def likely_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Points all over the tissue that both images show, and at each the median error in working millimeters."""
        cells = np.argwhere(to_array(self._shared)[0, 0] > 0.5)
        return self._centers_mm(cells), to_array(self._likely_mm)[0, 0][*cells.T]

    def worst_places_mm(self, count: int = 5) -> np.ndarray:
        """Points of the fixed image, worst first and well apart, in tissue that both images show."""
        shared = blur(self._shared, 1)
        heights = to_array(blur(self.raster.values * self._shared, 1) / shared.clamp(min=1e-6))[0, 0]
        depth = to_array(blur_amid_zeros(self._shared, 2, margin_voxels=5))[0, 0]
        cells = np.argwhere((depth > 0) & (depth >= 0.9 * depth.max()))  # not on the skin, or at the edge of a field
        candidates_mm = self._centers_mm(cells[np.argsort(-heights[*cells.T], kind="stable")])
        places: list[np.ndarray] = []
        while len(candidates_mm) and len(places) < count:
            places.append(candidates_mm[0])
            candidates_mm = candidates_mm[np.linalg.norm(candidates_mm - places[-1], axis=1) > self._apart_mm]
        return np.reshape(places, (-1, self.raster.dimension))

    @property
    def summary(self) -> Figures:
        """Of the map, over the tissue that both images show; or over all of it, if they share none."""
        is_shared = self._shared > 0.5
        values = to_array(self.raster.values[is_shared] if is_shared.any() else self.raster.values)
        median, p90 = np.percentile(values, [50, 90]).tolist()
        worst = self.worst_places_mm(1).round(1).tolist()
        return {"median": round(median, 2), "p90": round(p90, 2), "worst_mm": worst[0] if worst else None}

    def _centers_mm(self, cells: np.ndarray) -> np.ndarray:
        return transformed(self.raster.cube_to_lps_mm, ((2 * cells + 1) / self.raster.shape - 1)[:, ::-1])


@torch.inference_mode()
def error_map(fixed: Study, moving: Study, deformation: Deformation, report: Report) -> ErrorMap:
    """From the images and the transform alone, so that neither a recipe nor a guide can vouch for itself."""
    n = fixed.dimension
    with suitable_threads(n, torch.device("cpu")):
        pair = plain_pair(fixed, moving, report)
        evidence = gather_evidence(pair, deformation)
        cells = evidence.local
        logarithms = predict(_calibration(n), cells.values[0].flatten(1).T, evidence.overall)
        logarithms = logarithms.T.reshape(1, -1, *cells.shape)
        likely, bound = blur(logarithms, 0.6).exp_().clamp_(_LEAST_MM, _MOST_MM).split(1, 1)
        bound = bound.square_().add_(_unresolved_mm(pair, deformation) ** 2).sqrt_()
        shared = evidence.tissue * evidence.seen
        unsupported = 1 - (3 * blur(evidence.tissue, 1)).clamp_(max=1) * (2 * evidence.seen).clamp(max=1)
        near_mm, far_mm = _BLANK_MM
        unmatched = (
            (1 - evidence.match / _UNMATCHED_BELOW)
            .maximum((evidence.blank_mm - near_mm) / (far_mm - near_mm))
            .clamp_(0, 1)
        )
        bound = bound.maximum(unsupported.maximum(unmatched) * _NOTHING_TO_MATCH_MM)

        whole = Raster(torch.empty(1, 0, *fixed.image.GetSize()[::-1]), cube_to_lps_mm(fixed.image))
        whole = whole.with_values(torch.empty(1, 0, *_shape_over(whole, cells)))
        layers = cells.with_values(torch.cat([bound, likely, shared], 1)).sampled_on(whole, outside="border")
        bound, likely, shared = layers.values.split(1, 1)
        in_scan = cells.with_values(torch.ones_like(evidence.seen)).sampled_on(whole, "nearest").values
    fixed_mm, moving_mm = (abs(np.linalg.det(scan.working_to_lps_mm)) ** (1 / n) for scan in pair.scans)
    scale = float(moving_mm / deformation.unit_mm("moving"))
    raster = whole.with_values(scale * bound.maximum((1 - in_scan) * _NOTHING_TO_MATCH_MM))
    return ErrorMap(raster, deformation.distance_unit, scale, likely, shared * in_scan, _PLACES_APART_MM * fixed_mm)


def predict(layers: list[Tensor], local: Tensor, overall: Tensor) -> Tensor:
    """The logarithm of each of the `QUANTILES` of the error, from ``(count, feature)`` and ``([count,] feature)``."""
    local_weight, overall_weight, bias, outer, outer_bias = layers
    hidden = functional.linear(local, local_weight) + functional.linear(overall, overall_weight, bias)
    return functional.linear(functional.silu(hidden), outer, outer_bias)


def _unresolved_mm(pair: ScanPair, deformation: Deformation) -> float:
    """Where tissue deforms, a place is known only to within a voxel of the finer volume."""
    if pair.dimension == 2 or deformation.field is None:
        return 0
    diagonal_mm = min(math.hypot(*grid.GetSpacing()) for grid in (deformation.fixed_grid, deformation.moving_grid))
    return _UNRESOLVED_SHARE * diagonal_mm / pair.fixed.working_to_lps_mm[0, 0]


@cache
def _calibration(dimension: int) -> list[Tensor]:
    with np.load(CALIBRATION_FILE) as stored:
        return [to_tensor(stored[f"{dimension}d_{number}"]) for number in range(5)]


def _shape_over(whole: Raster, cells: Raster) -> list[int]:
    shape = whole.shape_like(cells)
    coarsening = max(1, math.prod(shape) / _MOST_CELLS) ** (1 / len(shape))
    return [max(2, round(size / coarsening)) for size in shape]
