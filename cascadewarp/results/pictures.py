"""Pictures of a result, for the report and the demo."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from cascadewarp.files.conversion import cube_to_lps_mm, to_image
from cascadewarp.files.intensity import background_value, sample_values
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.palettes import checkerboard, gray, jacobian_rgb
from cascadewarp.results.subtraction import tone_curve

_SIDE_PIXELS = 400
_CAPTION_PIXELS = 28
# The LPS directions of right, down and into the picture.
_PLANES = {
    "coronal": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "axial": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "sagittal": [[0, 1, 0], [0, 0, -1], [-1, 0, 0]],
}
_OVERVIEW_CAPTIONS = {
    "fixed": "Fixed",
    "moving": "Moving",
    "warped": "Moving, warped",
    "checkerboard": "Checkerboard",
    "subtraction": "Fixed minus warped (bright: higher in fixed)",
    "jacobian": "Jacobian (in moving: blue half, red twice the size)",
}
Panels = dict[str, Image.Image]


@dataclass(frozen=True)
class Subject:
    fixed: sitk.Image
    moving: sitk.Image
    deformation: Deformation
    subtraction: sitk.Image | None  # None across contrasts
    opposite_polarity: bool


def draw(subject: Subject) -> dict[str, Panels]:
    """The panels of a film, or of each of three planes through a volume."""
    if subject.fixed.GetDimension() == 2:
        return {"film": _panels(subject, np.eye(2), np.zeros(2))}
    # The midline shows little but spine and mediastinum, so the sagittal plane lies to the patient's right.
    right_mm = np.abs(cube_to_lps_mm(subject.fixed)[0, :3]).sum() * np.array([-0.35, 0, 0])
    return {
        name: _panels(subject, np.transpose(axes), right_mm * (name == "sagittal")) for name, axes in _PLANES.items()
    }


def overview(panels: Panels) -> Image.Image:
    """One captioned sheet: the images before and after, a checkerboard, the subtraction and the Jacobian."""
    height = _SIDE_PIXELS + _CAPTION_PIXELS
    sheet = Image.new("RGB", (3 * _SIDE_PIXELS, 2 * height))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for number, name in enumerate(name for name in _OVERVIEW_CAPTIONS if name in panels):
        left, top = number % 3 * _SIDE_PIXELS, number // 3 * height
        sheet.paste(panels[name], (left, top + _CAPTION_PIXELS))
        pen.text((left + 6, top + 6), _OVERVIEW_CAPTIONS[name], "white", font)
    return sheet


def _panels(subject: Subject, direction: np.ndarray, shift_mm: np.ndarray) -> Panels:
    grid = _plane(subject.fixed, direction, shift_mm)
    window, moving_window = _window(subject.fixed), _window(subject.moving)
    if subject.opposite_polarity:
        moving_window = moving_window[::-1]
    small = _shrunk(subject.moving)
    fixed_view, warped_view = _view(subject.fixed, grid), _view(small, grid, subject.deformation.transform)
    shown = ~np.isnan(fixed_view)
    fixed = gray(fixed_view, window)
    views, views_window = [_view(small, grid), warped_view], moving_window
    if subject.subtraction is not None and not np.isnan(fixed_view + warped_view).all():
        # Or another exposure would tint the whole overlay.
        matched = tone_curve(warped_view, fixed_view, -1 if subject.opposite_polarity else 1)
        views, views_window = [np.where(np.isnan(view), np.nan, matched(view)) for view in views], window
    before, warped = (shown * gray(view, views_window) for view in views)
    colors = jacobian_rgb(_view(to_image(subject.deformation.jacobian), grid))
    panels = {
        "fixed": fixed,
        "moving": gray(_view(small, _plane(subject.moving, direction, shift_mm)), moving_window),
        "warped": warped,
        "before": np.stack([before, fixed, before], -1),
        "after": np.stack([warped, fixed, warped], -1),
        "checkerboard": np.where(checkerboard(fixed.shape, (1, 1)), fixed, warped),
        "jacobian": (0.45 * fixed[..., None] + 0.55 * colors) * shown[..., None],
    }
    if subject.subtraction is not None:
        reach = 0.3 * (window[1] - window[0])
        panels["subtraction"] = gray(_view(subject.subtraction, grid), (-reach, reach))
    return {name: Image.fromarray(panel.astype(np.uint8)) for name, panel in panels.items()}


def _plane(image: sitk.Image, direction: np.ndarray, shift_mm: np.ndarray) -> sitk.Image:
    """A square grid that holds the image's cross-section, `shift_mm` from its center."""
    n, cube = image.GetDimension(), cube_to_lps_mm(image)
    spacing_mm = 2 * np.abs(direction.T @ cube[:n, :n]).sum(1)[:2].max() / _SIDE_PIXELS
    origin = cube[:n, n] + shift_mm - direction[:, :2].sum(1) * spacing_mm * (_SIDE_PIXELS - 1) / 2
    grid = sitk.Image([_SIDE_PIXELS, _SIDE_PIXELS, 1][:n], sitk.sitkFloat32)
    grid.SetOrigin(origin.tolist())
    grid.SetSpacing([spacing_mm] * n)
    grid.SetDirection(direction.astype(float).ravel().tolist())
    return grid


def _shrunk(image: sitk.Image) -> sitk.Image:
    """Block means of a large film, which would otherwise alias."""
    blocks = [max(1, size // _SIDE_PIXELS) for size in image.GetSize()]
    return sitk.BinShrink(image, blocks) if image.GetDimension() == 2 and max(blocks) > 1 else image


def _view(image: sitk.Image, grid: sitk.Image, transform: sitk.Transform | None = None) -> np.ndarray:
    """NaN beyond the image."""
    transform = transform or sitk.AffineTransform(grid.GetDimension())
    plane = sitk.Resample(_shrunk(image), grid, transform, sitk.sitkLinear, np.nan, sitk.sitkFloat32)
    return sitk.GetArrayFromImage(plane).reshape(_SIDE_PIXELS, _SIDE_PIXELS)


def _window(image: sitk.Image) -> tuple[float, float]:
    low, high = np.percentile(sample_values(image), [0.5, 99.5])
    low = max(low, background_value(image))
    return float(low), float(max(high, low + 1e-6))
