"""Pictures of a result, for the report and the demo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from cascadewarp.errors import InputError
from cascadewarp.files.conversion import to_image
from cascadewarp.files.intensity import background_value, hounsfield_offset, sample_values
from cascadewarp.files.segments import Segment
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.display.palettes import CONTOUR_RGBS, ERROR, checkerboard, gray, jacobian_rgb
from cascadewarp.results.display.planes import SIDE_PIXELS, Plane, shrunk
from cascadewarp.results.film_subtraction import FilmSubtraction
from cascadewarp.results.subtraction import Subtraction
from cascadewarp.results.trust.uncertainty import ErrorMap
from cascadewarp.tensors.arrays import to_array, to_tensor

type Panels = dict[str, Image.Image]
type Slices = ArrayLike | Mapping[str, ArrayLike]  # a point for all three planes, or one for each plane named

_PLANES = "coronal", "axial", "sagittal"
_MOST_SLICES = 60
_OPACITY = 0.55
_CAPTION_PIXELS = 28
_SOFT_TISSUE_HU = -250, 350
_OVERVIEW_CAPTIONS = {
    "fixed": "Fixed",
    "moving": "Moving",
    "warped": "Moving, warped",
    "checkerboard": "Checkerboard",
    "subtraction": "Fixed minus warped (bright: higher in fixed)",
    "jacobian": "Jacobian (in moving: blue half, red twice the size)",
}


@dataclass(frozen=True, kw_only=True)
class Subject:
    fixed: sitk.Image
    moving: sitk.Image
    deformation: Deformation
    error_map: ErrorMap
    subtraction: Subtraction | None  # None across contrasts
    film_subtraction: FilmSubtraction | None  # any other is made for each plane alone
    opposite_polarity: bool
    shows_lungs: bool
    fixed_segments: Sequence[Segment]
    moving_segments: Sequence[Segment]

    @cached_property
    def windows(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """Black and white of the fixed and of the moving image."""
        fixed, moving = (_window(image, self.shows_lungs) for image in (self.fixed, self.moving))
        return fixed, moving[::-1] if self.opposite_polarity else moving


def draw(subject: Subject, through_mm: Sequence[Slices] = ()) -> dict[str, Panels]:
    """The panels of a film, or of the slices through a volume, by their titles. By default those are named by plane."""
    if subject.fixed.GetDimension() == 2:
        return {"film": _panels(subject, Plane.across(subject.fixed, "film"))}
    if not len(through_mm):
        return {name: _panels(subject, Plane.across(subject.fixed, name)) for name in _PLANES}
    chosen = [each if isinstance(each, Mapping) else dict.fromkeys(_PLANES, each) for each in through_mm]
    points = [(name, np.asarray(point, float)) for each in chosen for name, point in each.items()]
    if len(points) > _MOST_SLICES or any(name not in _PLANES or point.shape != (3,) for name, point in points):
        raise InputError(f"Choose at most {_MOST_SLICES} slices, each {', '.join(_PLANES)} through a point x, y, z.")
    planes = (Plane.across(subject.fixed, name, point) for name, point in points)
    return {plane.title: _panels(subject, plane) for plane in planes}


def overview(panels: Panels) -> Image.Image:
    """One captioned sheet: the images before and after, a checkerboard, the subtraction and the Jacobian."""
    height = SIDE_PIXELS + _CAPTION_PIXELS
    sheet = Image.new("RGB", (3 * SIDE_PIXELS, 2 * height))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for number, name in enumerate(name for name in _OVERVIEW_CAPTIONS if name in panels):
        left, top = number % 3 * SIDE_PIXELS, number // 3 * height
        sheet.paste(panels[name], (left, top + _CAPTION_PIXELS))
        pen.text((left + 6, top + 6), _OVERVIEW_CAPTIONS[name], "white", font)
    return sheet


def _panels(subject: Subject, plane: Plane) -> Panels:
    (window, moving_window), transform, small = subject.windows, subject.deformation.transform, shrunk(subject.moving)
    fixed_view, before_view, warped_view = plane.view(subject.fixed), plane.view(small), plane.view(small, transform)
    shown, overlap = ~np.isnan(fixed_view), ~np.isnan(fixed_view + warped_view)

    def as_fixed(view: np.ndarray) -> np.ndarray:
        """Within one modality in the fixed image's tones, or another exposure would tint the whole overlay."""
        if subject.subtraction is None:
            return shown * gray(view, moving_window)
        matched = to_array(subject.subtraction.matched(to_tensor(np.nan_to_num(view))))
        return (shown & ~np.isnan(view)) * gray(matched, window)

    fixed, before, warped = gray(fixed_view, window), as_fixed(before_view), as_fixed(warped_view)
    colors = jacobian_rgb(plane.view(to_image(subject.deformation.jacobian)))
    errors = np.nan_to_num(plane.view(to_image(subject.error_map.raster))) / subject.error_map.shown_range[1]
    body = shown if plane.name == "film" else _body(fixed)

    def tinted(rgb: np.ndarray, where: np.ndarray) -> np.ndarray:
        return fixed[..., None] + _OPACITY * where[..., None] * (rgb - fixed[..., None])

    panels = {
        "before": np.stack([before, fixed, before], -1),
        "after": np.stack([warped, fixed, warped], -1),
        "checkerboard": np.where(checkerboard(fixed.shape, (1, 1)), fixed, warped),
        "jacobian": tinted(colors, body & overlap),
        "uncertainty": tinted(ERROR.rgb(errors), body),
    }
    if subject.film_subtraction is not None:
        panels["subtraction"] = subject.film_subtraction.picture(plane.grid)
    elif subject.subtraction is not None:
        views = (to_tensor(np.nan_to_num(view)) for view in (fixed_view, warped_view, overlap))
        difference = np.where(shown, to_array(subject.subtraction(*views)), np.nan)
        reach = 0.3 * (window[1] - window[0])
        panels["subtraction"] = gray(difference, (-reach, reach))
    edges = plane.edges(subject.fixed_segments), plane.edges(subject.moving_segments, transform)
    contours = list(zip(edges, CONTOUR_RGBS))
    own_center_mm = subject.deformation.carry_points(plane.center_mm[None], "moving")[0]
    own_plane = Plane.across(subject.moving, plane.name, own_center_mm)
    return {name: plane.picture(panel) for name, panel in panels.items()} | {
        "fixed": plane.picture(fixed, contours),
        "moving": own_plane.picture(gray(own_plane.view(small), moving_window)),
        "warped": plane.picture(warped, contours),
    }


def _body(shades: np.ndarray) -> np.ndarray:
    """In each row, from the first pixel of tissue to the last: with the lungs, but not the air round the body."""
    tissue = shades > 40
    return np.logical_or.accumulate(tissue, 1) & np.logical_or.accumulate(tissue[:, ::-1], 1)[:, ::-1]


def _window(image: sitk.Image, shows_lungs: bool) -> tuple[float, float]:
    if not shows_lungs and (offset := hounsfield_offset(image)) is not None:
        return _SOFT_TISSUE_HU[0] - offset, _SOFT_TISSUE_HU[1] - offset
    low, high = np.percentile(sample_values(image), [0.5, 99.5])
    low = max(low, background_value(image))
    return float(low), float(max(high, low + 1e-6))
