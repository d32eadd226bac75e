"""A square slice through the patient, as a picture with contours and orientation letters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.files.segments import Segment
from cascadewarp.results.display.palettes import Rgb

SIDE_PIXELS = 400
# The LPS directions of right, down and into the picture, as radiologists view them.
AXES = {
    "coronal": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "axial": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "sagittal": [[0, 1, 0], [0, 0, -1], [-1, 0, 0]],
    "film": [[1, 0], [0, 1]],
}
_LETTERS = "RL", "AP", "IS"  # at the low and the high end of each LPS axis


@dataclass(frozen=True)
class Plane:
    name: str  # a key of `AXES`
    center_mm: np.ndarray
    side_mm: float
    pixels: int = SIDE_PIXELS

    @classmethod
    def across(cls, image: sitk.Image, name: str, through_mm: np.ndarray | None = None) -> Self:
        """The whole cross-section of `image`, through a point or through its middle."""
        n, cube, axes = image.GetDimension(), cube_to_lps_mm(image), np.array(AXES[name])
        center_mm = cube[:n, n]
        if n == 3 and through_mm is not None:
            center_mm = center_mm + axes[2] * (axes[2] @ (through_mm - center_mm))
        elif name == "sagittal":  # the midline shows little but spine and mediastinum
            center_mm = center_mm + np.abs(cube[0, :3]).sum() * np.array([-0.35, 0, 0])
        return cls(name, center_mm, 2 * float(np.abs(axes @ cube[:n, :n]).sum(1)[:2].max()))

    @cached_property
    def grid(self) -> sitk.Image:
        axes, spacing_mm = np.array(AXES[self.name], float), self.side_mm / self.pixels
        grid = sitk.Image([self.pixels, self.pixels, 1][: len(axes)], sitk.sitkFloat32)
        grid.SetOrigin((self.center_mm - axes[:2].sum(0) * spacing_mm * (self.pixels - 1) / 2).tolist())
        grid.SetSpacing([spacing_mm] * len(axes))
        grid.SetDirection(axes.T.ravel().tolist())
        return grid

    @property
    def title(self) -> str:
        """Such as "axial, S 41 mm": where Slicer's slider stands for this slice."""
        if self.name == "film":
            return self.name
        axis = int(np.flatnonzero(AXES[self.name][2])[0])
        return f"{self.name}, {_LETTERS[axis][int(self.center_mm[axis] > 0)]} {abs(self.center_mm[axis]):.0f} mm"

    def view(self, image: sitk.Image, transform: sitk.Transform | None = None) -> np.ndarray:
        """The values of `image` where `transform` takes the plane's pixels; NaN beyond the image."""
        return self._resampled(shrunk(image), transform, sitk.sitkLinear, np.nan)

    def edges(self, segments: Sequence[Segment], transform: sitk.Transform | None = None) -> np.ndarray:
        """True along the inside of each segment's boundary, two pixels wide."""
        edges = np.zeros((self.pixels, self.pixels), bool)
        for layer in {id(segment.layer): segment.layer for segment in segments}.values():
            labels = self._resampled(layer, transform, sitk.sitkNearestNeighbor, 0)
            padded, size = np.pad(labels, 2, mode="edge"), self.pixels
            differs = [
                labels != padded[row : row + size, column : column + size]
                for row, column in ((0, 2), (4, 2), (2, 0), (2, 4))
            ]
            edges |= np.any(differs, 0) & np.isin(labels, [each.value for each in segments if each.layer is layer])
        return edges

    def picture(self, values: np.ndarray, contours: Sequence[tuple[np.ndarray, Rgb]] = ()) -> Image.Image:
        """From gray or RGB values of 0 to 255. A film gets no letters: which way it faces is not known."""
        rgb = np.broadcast_to(np.atleast_3d(values), (self.pixels, self.pixels, 3)).astype(np.uint8)
        for edges, color in contours:
            rgb[edges] = color
        picture = Image.fromarray(rgb)
        if self.name != "film":
            pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(12, self.pixels // 22))
            for direction, along in zip(AXES[self.name], np.eye(2)):
                axis = int(np.flatnonzero(direction)[0])
                for end, letter in zip((-1, 1), _LETTERS[axis][:: direction[axis]]):
                    x, y = self.pixels / 2 + along * end * (self.pixels / 2 - 11)
                    pen.text((x, y), letter, "white", font, "mm", stroke_width=2, stroke_fill="black")
        return picture

    def _resampled(
        self, image: sitk.Image, transform: sitk.Transform | None, method: int, outside: float
    ) -> np.ndarray:
        transform = transform or sitk.AffineTransform(image.GetDimension())
        plane = sitk.Resample(image, self.grid, transform, method, outside, sitk.sitkFloat32)
        return sitk.GetArrayFromImage(plane).reshape(self.pixels, self.pixels)


def shrunk(image: sitk.Image) -> sitk.Image:
    """Block means of a large film, which would otherwise alias."""
    blocks = [max(1, size // SIDE_PIXELS) for size in image.GetSize()]
    return sitk.BinShrink(image, blocks) if image.GetDimension() == 2 and max(blocks) > 1 else image
