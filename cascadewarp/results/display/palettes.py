"""The colors and the checkerboard of every picture, in the report and in Slicer alike. Imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

type Rgb = tuple[int, int, int]

TILES_ACROSS = 8
FOLDING_RGB: Rgb = 255, 242, 0
# After Okabe and Ito, without the colors that vanish on a gray image.
CONTOUR_RGBS: tuple[Rgb, ...] = (230, 159, 0), (86, 180, 233), (0, 200, 140), (240, 228, 66), (224, 130, 185)


@dataclass(frozen=True)
class Palette:
    """Colors at rising values, blended linearly between them."""

    stops: dict[float, Rgb]

    @property
    def window(self) -> tuple[float, float]:
        """The values at the two ends of a legend."""
        return min(self.stops), max(self.stops)

    def rgb(self, values: ArrayLike) -> np.ndarray:
        """``(..., 3)``, from 0 to 255. Values beyond the window get the color of its end."""
        channels = zip(*self.stops.values())
        return np.stack([np.interp(np.asarray(values, float), list(self.stops), each) for each in channels], -1)

    def table(self, count: int = 256) -> np.ndarray:
        """``(count, 3)``, from 0 to 255, evenly spaced over the window."""
        return self.rgb(np.linspace(*self.window, count))


# Blue against red, which stay apart in every common color blindness. Reciprocal ratios are equally strong.
JACOBIAN = Palette(
    {
        1 / 2: (5, 31, 140),
        1 / 1.4: (13, 89, 230),
        1 / 1.15: (64, 148, 242),
        1: (158, 158, 158),
        1.15: (242, 128, 64),
        1.4: (230, 56, 20),
        2: (128, 0, 13),
    }
)
# For PET over anatomy, from none to the top of the window.
HEAT = Palette({0: (0, 0, 0), 0.35: (200, 20, 0), 0.7: (255, 190, 0), 1: (255, 255, 255)})
# For one anatomical image over another that stays gray.
AMBER = Palette({0: (0, 0, 0), 0.6: (215, 130, 30), 1: (255, 225, 160)})
# The error map, from none to the top of its range.
ERROR = Palette({0: (20, 90, 160), 0.2: (70, 170, 170), 0.4: (250, 225, 70), 0.7: (240, 120, 30), 1: (190, 0, 70)})
# The air that a piece of lung gains, as a share of its size in exhale.
VENTILATION = Palette({0: (40, 20, 110), 0.15: (30, 130, 160), 0.3: (90, 200, 100), 0.5: (253, 231, 37)})


def jacobian_rgb(ratios: np.ndarray) -> np.ndarray:
    """The colors of `JACOBIAN`, with folding marked, and NaN shown as no change."""
    return np.where((ratios <= 0)[..., None], FOLDING_RGB, JACOBIAN.rgb(np.nan_to_num(ratios, nan=1)))


def gray(values: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """From 0 to 255 between the values of black and of white, which may be in either order. NaN is black."""
    black, white = window
    return np.nan_to_num((values.astype(np.float32) - black) * (255 / (white - black or 1))).clip(0, 255)


def checkerboard(shape: Sequence[int], spacing_mm: Sequence[float]) -> np.ndarray:
    """True in every other square or cube of an array of `shape`. `spacing_mm` is in the same order."""
    tile_mm = np.multiply(shape, spacing_mm).max() / TILES_ACROSS
    board = np.zeros((), bool)
    for size, step_mm in zip(shape, spacing_mm):
        board = board[..., None] ^ (np.arange(size) * step_mm // tile_mm % 2 == 1)
    return board
