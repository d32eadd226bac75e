"""The temporal subtraction of two chest films, with all that it takes to read it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from cascadewarp.anatomy.films import as_standard_film, rib_detail
from cascadewarp.anatomy.framing import cuts_off_lungs, unstretched
from cascadewarp.anatomy.preparation import FILM_SIDE_MM, prepare
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.anatomy.study import Study
from cascadewarp.files.conversion import to_image, to_raster
from cascadewarp.networks.weights import load_weights, shipped_weights
from cascadewarp.options import SIDES, Side
from cascadewarp.recipes.films import TASK
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.display.film_legend import DIMMED_TO, OUTLINE_RGB, UNREADABLE_RGB
from cascadewarp.results.display.palettes import gray
from cascadewarp.results.display.planes import shrunk
from cascadewarp.results.film_tones import ToneMatch
from cascadewarp.results.resampling import CPU, image_like, warped_values
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.correlation import weighted_mean
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.jacobian import jacobian_determinant
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.raster import Raster

_TONE_SPACING_MM = 3
_WINDOW_SHARE = 0.45  # of the contrast between lung and mediastinum, to either side of 0
_MATCH_SIGMA_MM = 14
_LEAST_CORRELATION = 0.2  # of the ribs and vessels
_MOST_STRETCH = 3  # area ratio, either way
_HATCH_PIXELS = 9


@dataclass(frozen=True)
class FilmSubtraction:
    image: sitk.Image  # on the fixed grid, in the fixed film's units; 0 outside the overlap
    window: tuple[float, float]  # the values shown black and white; reversed for a negative, so that bright is denser
    lungs: sitk.Image  # 0 or 1, on a small grid of its own in the fixed film's space
    unreadable: sitk.Image  # likewise: the lung where the films match too poorly, or the moving one has no view

    def picture(self, grid: sitk.Image) -> np.ndarray:
        """``(row, column, 3)`` from 0 to 255 on `grid`: the lungs outlined, the rest dimmed, a poor match hatched."""

        def view(image: sitk.Image, outside: float = 0) -> np.ndarray:
            resampled = sitk.Resample(image, grid, sitk.AffineTransform(2), sitk.sitkLinear, outside, sitk.sitkFloat32)
            return sitk.GetArrayFromImage(resampled)

        lungs, unreadable = (
            to_array(blur(to_tensor(view(mask))[None, None], 2))[0, 0] > 0.5 for mask in (self.lungs, self.unreadable)
        )
        shades = gray(view(shrunk(self.image), np.nan), self.window) * np.where(lungs, 1, DIMMED_TO)
        rgb = np.repeat(shades[..., None], 3, -1).astype(np.uint8)
        rgb[unreadable & (np.indices(lungs.shape).sum(0) % _HATCH_PIXELS == 0)] = UNREADABLE_RGB
        rgb[np.diff(lungs, axis=0, prepend=False) | np.diff(lungs, axis=1, prepend=False)] = OUTLINE_RGB
        return rgb


@torch.inference_mode()
def subtract_films(
    fixed: sitk.Image, moving: sitk.Image, deformation: Deformation, negatives: Collection[Side]
) -> FilmSubtraction:
    """The fixed film minus the warped one in its tones. `negatives` are the films that show dense tissue dark."""
    films = ScanPair(_outlined(fixed, "fixed" in negatives), _outlined(moving, "moving" in negatives))
    field = deformation.field and deformation.field.with_values(deformation.field.values.cpu())
    mapping = films.from_patient(deformation.affine_mm, field)
    own_lungs = films.fixed.all_organs
    points = mapping.points(own_lungs.shape)
    # Disease can hide a piece of lung from the segmenter, and must not then be taken for tissue that stays the same.
    either_lungs = own_lungs.values.maximum(sample(films.moving.all_organs.values, points) * inside(points))

    fixed_sign, moving_sign = (-1 if side in negatives else 1 for side in SIDES)
    film = to_raster(fixed)
    values, warped = fixed_sign * film.values, moving_sign * to_tensor(warped_values(moving, deformation))[None, None]
    overlap = (values + warped).isfinite()
    values, warped = values.where(overlap, 0), warped.where(overlap, 0)
    small = _small_grid(film, films.fixed)
    seen, *sums = (resize(each, small.shape) for each in (overlap.float(), values, warped))
    small_fixed, small_warped = (each / seen.clamp(min=1e-3) for each in sums)
    lungs = Raster(either_lungs, films.fixed.cube_to_lps_mm).sampled_on(small).values
    seen = (seen > 0.9).float() + 1e-6
    tones = ToneMatch.fit(small_fixed, small_warped, seen, lungs)
    difference = values.sub_(tones(warped)).mul_(overlap).mul_(fixed_sign)

    def mask(region: Tensor) -> sitk.Image:
        return sitk.Cast(to_image(Raster(region.float(), films.fixed.cube_to_lps_mm)), sitk.sitkUInt8)

    reach = fixed_sign * _WINDOW_SHARE * _chest_contrast(small_fixed, lungs, seen)
    in_lungs = own_lungs.values > 0.5
    return FilmSubtraction(
        image=image_like(to_array(difference)[0, 0], fixed),
        window=(-reach, reach),
        lungs=mask(in_lungs),
        unreadable=mask(in_lungs & _poorly_matched(films, mapping)),
    )


def _outlined(image: sitk.Image, is_negative: bool) -> Scan:
    segmenter = load_weights(shipped_weights(TASK.name), TASK.name, CPU).networks["segmenter"]
    film = as_standard_film(prepare(Study(image), TASK), segmenter, TASK.network_spacing_mm, is_negative)
    return unstretched(film, segmenter, TASK.network_spacing_mm) if cuts_off_lungs(film) else film


def _small_grid(whole: Raster, film: Scan) -> Raster:
    """The whole image, frame and all, in pixels of `_TONE_SPACING_MM` of the working frame."""
    in_working_frame = Raster(whole.values, np.linalg.solve(film.working_to_lps_mm, whole.cube_to_lps_mm))
    shape = in_working_frame.shape_at(_TONE_SPACING_MM, most_voxels=(2 * FILM_SIDE_MM // _TONE_SPACING_MM) ** 2)
    return whole.with_values(torch.empty(1, 0, *shape))


def _chest_contrast(film: Tensor, lungs: Tensor, seen: Tensor) -> float:
    """From dark lung to the heart and the diaphragm, which neither markers nor the air round the body change."""
    chest = (blur(lungs, 3) > 0.2) & (seen > 0.5)
    low, high = np.percentile(to_array(film[chest] if chest.any() else film), [5, 95])
    return float(high - low) or 1


def _poorly_matched(films: ScanPair, mapping: Mapping) -> Tensor:
    """On the grid of the fixed outline: where ribs disagree, the moving film is torn, or it has no view."""
    lungs = films.fixed.all_organs
    fixed, moving = (rib_detail(film.intensity).resized(film.all_organs.shape).values for film in films.scans)
    points, sigma_pixels = mapping.points(lungs.shape), round(_MATCH_SIGMA_MM / lungs.voxel_mm, 1)
    warped = sample(moving, points)
    weight = lungs.values + 1e-3
    ab, aa, bb = (blur(product * weight, sigma_pixels) for product in (fixed * warped, fixed**2, warped**2))
    ratios = blur(jacobian_determinant(mapping.displacement_on(lungs.shape)), 2)
    ratios = ratios / weighted_mean(ratios, weight)
    torn = (ratios > _MOST_STRETCH) | (ratios < 1 / _MOST_STRETCH)
    return (ab < _LEAST_CORRELATION * (aa * bb).sqrt()) | torn | (inside(points) == 0)
