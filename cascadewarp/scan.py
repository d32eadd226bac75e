"""One image as the stages of the pipeline see it."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from cascadewarp.geometry.raster import Raster


@dataclass(frozen=True)
class Scan:
    """Its rasters share one cube, each at its own resolution."""

    intensity: Raster  # in [0, 1]
    working_to_lps_mm: np.ndarray  # the identity, but for radiographs, whose working frame has a nominal size
    is_ct: bool = False
    anatomy: Raster | None = None  # organ probabilities, as `encode_organs` gives them
    organ_sizes: tuple[float, ...] = ()  # in millilitres, or square centimetres of the working frame
    inverted: bool = False  # a film that was stored as a negative
    mask: Raster | None = None  # where the image should steer the registration

    @property
    def cube_to_lps_mm(self) -> np.ndarray:
        return self.working_to_lps_mm @ self.intensity.cube_to_lps_mm

    def to(self, device: torch.device) -> "Scan":
        return replace(self, intensity=self.intensity.with_values(self.intensity.values.to(device)))


@dataclass(frozen=True)
class ScanPair:
    fixed: Scan
    moving: Scan
    same_contrast: bool | None = True  # whether what is bright in one is bright in the other; None: not yet known
