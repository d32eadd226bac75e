"""Image pairs to try CascadeWarp on. Each follow-up is simulated: a new pose, a breath and a new nodule."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cascadewarp.errors import InputError

NODULE_CUBE = (-0.42, -0.1, -0.1)  # x, y, z in the fixed image, from -1 to 1


def radiograph_pair() -> tuple[sitk.Image, sitk.Image]:
    """A simulated follow-up (fixed) of the real radiograph RG1 (moving), from the package pydicom-data."""
    package = find_spec("data_store")
    if package is None or package.origin is None:
        raise InputError("The example radiograph is not installed; run `pip install pydicom-data`.")
    film = sitk.ReadImage(str(Path(package.origin).parent / "data" / "RG1_UNCR.dcm"), sitk.sitkFloat32)
    earlier = sitk.GetArrayFromImage(film)[0]
    earlier = np.interp(earlier, np.percentile(earlier[::8, ::8], [0.1, 99.9]), [0, 4095]).astype(np.float32)
    later = 3700 * (_follow_up(earlier, nodule_contrast=550, coverage=0.91) / 4095) ** 1.15  # another exposure
    return _image(later.astype(np.uint16), 0.2), _image(earlier.astype(np.uint16), 0.2)


def phantom_pair(dimension: int) -> tuple[sitk.Image, sitk.Image]:
    """Fixed and moving image of a generated chest: a CT in 3D, and its frontal projection in 2D."""
    hounsfield = _chest((112, 80, 120))
    if dimension == 3:
        later = _follow_up(hounsfield[::-1], nodule_contrast=800)[::-1]
        return _image(later.astype(np.int16), 3), _image(hounsfield.astype(np.int16), 3)
    thickness = ndimage.zoom((hounsfield + 1000).sum(1)[::-1], 4, order=3).clip(0)
    film = 1000 * thickness / thickness.max()
    return _image(_follow_up(film, nodule_contrast=150).astype(np.uint16), 0.75), _image(film.astype(np.uint16), 0.75)


def _image(values: np.ndarray, spacing_mm: float) -> sitk.Image:
    image = sitk.GetImageFromArray(values)
    image.SetSpacing([spacing_mm] * values.ndim)
    return image


def _cube_axes(shape: tuple[int, ...]) -> list[np.ndarray]:
    return list(
        np.meshgrid(*(np.linspace(-1, 1, size, dtype=np.float32) for size in shape), indexing="ij", sparse=True)
    )


def _follow_up(earlier: np.ndarray, nodule_contrast: float, coverage: float = 1) -> np.ndarray:
    """`earlier` runs from head to foot along its first axis, and from right to left along its last.

    A `coverage` below 1 narrows the view, so that only a corner of it lies beyond the edges of `earlier`.
    """
    axes = _cube_axes(earlier.shape)
    down, across = axes[0], axes[-1]
    breath = 0.07 * np.exp(-(((down - 0.45) / 0.45) ** 2)) * np.exp(-((across / 0.9) ** 2))
    source = [1.03 * down - 0.05 * across + 0.02 + breath, *axes[1:-1], 1.04 * across + 0.05 * down - 0.04]
    indices = np.broadcast_arrays(*((coverage * axis + 1) / 2 * (n - 1) for axis, n in zip(source, earlier.shape)))
    squared_radius = sum((axis - center) ** 2 for axis, center in zip(axes[::-1], NODULE_CUBE)) / 0.04**2
    later = ndimage.map_coordinates(earlier, indices, order=1, mode="nearest")
    return later + nodule_contrast * np.sqrt(np.clip(1 - squared_radius, 0, None))


def _chest(shape: tuple[int, int, int]) -> np.ndarray:
    z, y, x = _cube_axes(shape)
    girth = (x / (0.9 - 0.5 * np.clip(z - 0.7, 0, None))) ** 2 + (y / 0.85) ** 2
    dome = z + 0.45 + 1.1 * (abs(x) - 0.35) ** 2 + 0.3 * y**2
    heart = ((x - 0.13) / 0.3) ** 2 + ((y + 0.2) / 0.4) ** 2 + ((z + 0.3) / 0.33) ** 2 < 1
    cage = (x / 0.76) ** 2 + (y / 0.68) ** 2 + (np.clip(z + 0.3, 0, None) / 1.12) ** 3
    lungs = (cage < 1) & (abs(x) > 0.1) & (dome > 0) & ~heart
    ribs = (abs(cage - 1.17) < 0.1) & (np.sin(32 * (z - 0.25 * y + 0.2 * x**2)) > 0.3) & (z > -0.7)
    spine = ((x / 0.11) ** 2 + ((y - 0.5) / 0.17) ** 2 < 1) & (np.sin(40 * z) < 0.8)
    noise = np.random.default_rng(0).standard_normal((2, *shape))
    ridges = ndimage.gaussian_filter(noise, (0, 2.5, 2.5, 2.5))
    vessels = np.exp(-((ridges / ridges.std()) ** 2).sum(0) / 0.12)  # where two random surfaces cross
    tissues = np.select([lungs, ribs | spine, girth < 0.88, girth < 1], [700 * vessels - 870, 600, 50, -100], -1000)
    return ndimage.gaussian_filter(tissues + 15 * noise[0], 0.6).astype(np.float32)
