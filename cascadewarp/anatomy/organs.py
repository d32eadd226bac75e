"""Outlining a scan's organs with its task's segmenter."""

from dataclasses import replace

from torch import Tensor

from cascadewarp.geometry.arrays import to_array
from cascadewarp.geometry.filters import blur, resize
from cascadewarp.geometry.raster import Raster
from cascadewarp.networks.segmenter import Segmenter
from cascadewarp.scan import Scan
from cascadewarp.similarity.correlation import weighted_mean
from cascadewarp.tasks import Task


def with_organs(scan: Scan, segmenter: Segmenter, task: Task) -> Scan:
    image = scan.intensity.at_spacing(task.network_spacing_mm)
    organs = segmenter.outline(image.values, mirrored_too=task.symmetric)
    if task.solid_mm:
        organs *= _near_solid(image.with_values(organs.sum(1, keepdim=True)), task.solid_mm)
    return replace(scan, anatomy=image.with_values(organs), organ_sizes=sizes_of(image.with_values(organs)))


def _near_solid(outline: Raster, radius_mm: float) -> Tensor:
    """0 on scattered specks, which a segmenter leaves in parts of the body that it does not know."""
    coarse = outline.no_finer_than(radius_mm / 2).values
    core = (blur(coarse, 2) > 0.7).float()
    return resize((blur(core, 2) > 0.01).float(), outline.shape)


def sizes_of(organs: Raster) -> tuple[float, ...]:
    """Per channel, in milliliters or square centimeters."""
    return tuple((to_array(organs.values.flatten(2).mean(2))[0] * (organs.extent_mm / 10).prod()).tolist())


def as_positive_film(scan: Scan, segmenter: Segmenter, task: Task, invert: bool | None) -> Scan:
    """The film with bone bright, and its lungs. The segmenter finds them in negatives too."""
    if not invert:
        stored = with_organs(scan, segmenter, task)
        if invert is False or _lung_brightness(stored) < 0:
            return stored
    negative = replace(scan, intensity=scan.intensity.with_values(1 - scan.intensity.values), inverted=True)
    return with_organs(negative, segmenter, task)


def _lung_brightness(film: Scan) -> float:
    """Above 0 if the lungs are brighter than the mediastinum between them and the abdomen below."""
    assert film.anatomy is not None
    lungs, image = film.anatomy.values, film.intensity.resized(film.anatomy.shape).values
    left, right, above = lungs.cummax(3).values, lungs.flip(3).cummax(3).values.flip(3), lungs.cummax(2).values
    dense = (left * right).maximum(above * (blur(lungs, 5) > 0.1)) * (1 - lungs)
    return float(weighted_mean(image, lungs) - weighted_mean(image, dense))
