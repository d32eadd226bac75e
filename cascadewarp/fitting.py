"""From a recognized pair to the mapping that fits it, by a second way if the first is in doubt."""

from dataclasses import dataclass, replace
from functools import cached_property

import SimpleITK as sitk

from cascadewarp.anatomy.films import without_nodules
from cascadewarp.anatomy.framing import oddly_proportioned
from cascadewarp.anatomy.preparation import with_mask
from cascadewarp.anatomy.recognition import Recognized, as_partial_views
from cascadewarp.options import Options
from cascadewarp.results.agreement import agreement, attainable_share
from cascadewarp.stages import Progress, find_mapping
from cascadewarp.tensors.mapping import Mapping

Masks = list[sitk.Image | None]  # fixed and moving

_FIRST_LEAD = 0.03  # in agreement; a search over scales finds some patch that matches in any picture


@dataclass(frozen=True)
class Fit:
    found: Recognized  # with its masks, and its contrast settled
    start: str
    mapping: Mapping

    @cached_property
    def agreement(self) -> float:
        return agreement(self.found.pair, self.mapping, self.found.task.judged_spacing_mm)


def best_fit(found: Recognized, masks: Masks, options: Options, progress: Progress) -> Fit:
    first = _fit(found, masks, options, progress)
    if not found.has_square_films:
        return first
    matches_well = first.agreement >= found.task.least_agreement[0] * attainable_share(options)
    if matches_well and not oddly_proportioned(found.pair):
        return first
    second = _fit(as_partial_views(found), masks, options, lambda *_: progress(0.9, "Trying other scales"))
    return second if second.agreement > first.agreement + _FIRST_LEAD else first


def _fit(found: Recognized, masks: Masks, options: Options, progress: Progress) -> Fit:
    pair = replace(
        found.pair,
        fixed=with_mask(found.pair.fixed, masks[0], "fixed mask"),
        moving=with_mask(found.pair.moving, masks[1], "moving mask"),
    )
    finder = found.weights.networks.get("spots")
    steering = without_nodules(pair, finder) if finder else pair
    steering, start, mapping = find_mapping(steering, found.task, found.weights, options, progress)
    return Fit(replace(found, pair=replace(pair, same_contrast=steering.same_contrast)), start, mapping)
