"""What one volume shows and how it was taken: from its header where that says, and else from its shape and values."""

import numpy as np
import torch

from cascadewarp.anatomy.lungs import LUNG_BELOW_HU, find_lungs
from cascadewarp.anatomy.masks import connected_parts, dilated, eroded, reaching_a_corner
from cascadewarp.anatomy.organs import sizes_of
from cascadewarp.anatomy.preparation import TISSUE_ABOVE, prepare, reduced
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.tensors.arrays import to_array

LEAST_LUNG_ML = 900

_SPACING_MM = 5
_HEAD_WIDTH_MM, _HEAD_LENGTH_MM = (122, 200), (140, 240)  # from a small brain to a large head
_SECTIONAL = "CT", "MR", "PT", "NM", "US"  # a single picture of these is no film
_STATED_REGIONS = {"HEAD": "head", "BRAIN": "head", "SKULL": "head", "LUNG": "chest", "THORAX": "chest"}


def modality(study: Study, device: torch.device, beside_ct: bool) -> str:
    """One of X-ray, CT, MR and PET, or the header's own code. PET is likelier beside a CT, and needs less proof."""
    stated = study.header.modality
    if study.dimension == 2 and stated not in _SECTIONAL:
        return "X-ray"
    if stated:
        return {"PT": "PET"}.get(stated, stated)
    if study.hounsfield_offset is not None:
        return "CT"
    return (
        "PET" if study.prepared("hot spots", lambda: _hot_spot_ratio(study, device)) > (5 if beside_ct else 9) else "MR"
    )


def stated_region(study: Study) -> str | None:
    part = study.header.body_part
    return part and _STATED_REGIONS.get(part.upper(), part.lower())


def is_chest(study: Study, device: torch.device) -> bool:
    """Whether a CT shows much of the lungs, and not only their bases above an abdomen."""

    def look() -> bool:
        lungs = find_lungs(reduced(study, GENERAL.finest_spacing_mm, device), LUNG_BELOW_HU)
        if lungs is None or sum(sizes_of(lungs)) < LEAST_LUNG_ML:
            return False
        areas = to_array(lungs.values.sum((0, 1, 3, 4)))
        return bool(areas[-1] < 0.5 * areas.max() or (areas > 0.2 * areas.max()).mean() > 0.5)

    return study.hounsfield_offset is not None and study.prepared("chest", look)


def is_head(study: Study, device: torch.device) -> bool:
    return study.prepared("head", lambda: _has_a_dome(study, device))


def _has_a_dome(study: Study, device: torch.device) -> bool:
    """Whether the body is as large as a head across, and closes towards the top, which no limb does."""
    volume = prepare(study, GENERAL, device=device).intensity.at_spacing(_SPACING_MM)
    tissue = eroded(dilated(to_array(volume.values)[0, 0] > TISSUE_ABOVE, range(3)), range(3))
    solid, in_slice = ~reaching_a_corner(~np.pad(tissue, 1)), (1, 2)
    core = eroded(eroded(solid, in_slice), in_slice)  # without ears, cables and a couch
    parts = connected_parts(dilated(dilated(core, in_slice), in_slice))
    if not parts.any():
        return False
    body = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    areas = body.sum((1, 2))
    levels = np.flatnonzero(areas)
    widest = int(areas.argmax())
    length_mm, width_mm = (_SPACING_MM * body[widest].any(axis).sum() for axis in (1, 0))
    is_oval = 0.66 < areas[widest] * _SPACING_MM**2 / (length_mm * width_mm) < 0.86 and length_mm > 1.04 * width_mm
    fits = _HEAD_WIDTH_MM[0] < width_mm < _HEAD_WIDTH_MM[1] and _HEAD_LENGTH_MM[0] < length_mm < _HEAD_LENGTH_MM[1]
    is_cut = max(body[widest, :, 1].sum(), body[widest, :, -2].sum()) * _SPACING_MM > 0.5 * length_mm
    near_top = areas[max(levels[0], levels[-1] - 80 // _SPACING_MM) : levels[-1] + 1]
    closes = near_top[-1] < 0.62 * near_top.max() and near_top.max() > 0.8 * areas[widest]
    return bool(fits and is_oval and closes and not is_cut)


def _hot_spot_ratio(study: Study, device: torch.device) -> float:
    """How far the brightest spots outshine the body; 0 if the voxels are too fine for PET."""
    if min(study.image.GetSpacing()) < 1.9:
        return 0
    values = to_array(reduced(study, GENERAL.finest_spacing_mm, device).no_finer_than(_SPACING_MM).values)
    body = values[values > values.mean()] - values.min()
    return float(np.percentile(body, 99.9) / np.median(body))
