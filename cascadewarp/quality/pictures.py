"""Pictures of a result, for the report and the demo."""

from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from cascadewarp.images.conversion import cube_to_lps_mm
from cascadewarp.images.intensity import sample_values

if TYPE_CHECKING:
    from cascadewarp.result import Result

JACOBIAN_RANGE = 2  # the colours run from 1/2 to 2
_SIDE_PIXELS = 400
_CAPTION_PIXELS = 28
_BLUE_WHITE_RED = np.array([[33, 102, 172], [247, 247, 247], [178, 24, 43]])


def overview(result: "Result") -> Image.Image:
    """Captioned panels: the images before and after, the subtraction or a checkerboard, and the Jacobian."""
    fixed, warped = (_grey(_view(image), image) for image in (result.fixed, result.warped))
    panels = {"Fixed": fixed, "Moving": _grey(_view(result.moving), result.moving), "Moving, warped": warped}
    rows, columns = np.indices(fixed.shape[:2]) // (_SIDE_PIXELS // 8)
    panels["Checkerboard"] = np.where((rows + columns)[..., None] % 2, fixed, warped)
    if result.subtraction is not None:
        low, high = _window(result.fixed)
        difference = 127.5 + 255 * np.nan_to_num(_view(result.subtraction)) / (0.6 * (high - low))
        panels["Fixed minus warped (bright: higher in fixed)"] = difference[..., None].repeat(3, -1)
    position = np.nan_to_num(np.log(np.abs(_view(result.jacobian))) / np.log(JACOBIAN_RANGE))
    colours = np.stack([np.interp(position, [-1, 0, 1], channel) for channel in _BLUE_WHITE_RED.T], -1)
    panels["Jacobian (in moving: blue half, red twice the size)"] = (0.45 * fixed + 0.55 * colours) * ~np.isnan(
        _view(result.fixed)
    )[..., None]
    return _sheet(panels)


def _view(image: sitk.Image) -> np.ndarray:
    """A square picture of a film, or of a volume's middle coronal plane; NaN beyond the image."""
    n, cube = image.GetDimension(), cube_to_lps_mm(image)
    direction = np.eye(2) if n == 2 else np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
    spacing_mm = 2 * np.abs(direction.T @ cube[:n, :n]).sum(1)[:2].max() / _SIDE_PIXELS
    if n == 2:  # block means, or a large film would alias
        image = sitk.BinShrink(image, [max(1, int(spacing_mm / own)) for own in image.GetSpacing()])
    origin = cube[:n, n] - direction[:, :2].sum(1) * spacing_mm * (_SIDE_PIXELS - 1) / 2
    grid = sitk.Image([_SIDE_PIXELS, _SIDE_PIXELS, 1][:n], sitk.sitkFloat32)
    grid.SetOrigin(origin.tolist())
    grid.SetSpacing([spacing_mm] * n)
    grid.SetDirection(direction.ravel().tolist())
    plane = sitk.Resample(image, grid, sitk.Transform(n, sitk.sitkIdentity), sitk.sitkLinear, np.nan, sitk.sitkFloat32)
    return sitk.GetArrayFromImage(plane).reshape(_SIDE_PIXELS, _SIDE_PIXELS)


def _window(image: sitk.Image) -> tuple[float, float]:
    low, high = np.percentile(sample_values(image), [0.5, 99.5])
    return float(low), float(max(high, low + 1e-6))


def _grey(view: np.ndarray, image: sitk.Image) -> np.ndarray:
    return np.nan_to_num(np.interp(view, _window(image), [0, 255]))[..., None].repeat(3, -1)


def _sheet(panels: dict[str, np.ndarray]) -> Image.Image:
    height = _SIDE_PIXELS + _CAPTION_PIXELS
    sheet = Image.new("RGB", (3 * _SIDE_PIXELS, 2 * height))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for number, (caption, panel) in enumerate(panels.items()):
        left, top = number % 3 * _SIDE_PIXELS, number // 3 * height
        sheet.paste(Image.fromarray(panel.clip(0, 255).astype(np.uint8)), (left, top + _CAPTION_PIXELS))
        pen.text((left + 6, top + 6), caption, "white", font)
    return sheet
