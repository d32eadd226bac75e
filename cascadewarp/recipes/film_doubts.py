"""Why two films that match well may still be wrongly paired: cut off, mirrored, or of two people."""

from dataclasses import replace

from cascadewarp.anatomy.framing import cuts_off_lungs
from cascadewarp.anatomy.likeness import MAYBE_TWO_BELOW, SURELY_TWO_BELOW, likeness
from cascadewarp.anatomy.mirroring import seems_mirrored
from cascadewarp.anatomy.organs import shows_organs
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.networks.likeness import Likeness
from cascadewarp.options import SIDES
from cascadewarp.recipes.job import Fit, Job, Situation
from cascadewarp.recipes.outlines import outline_doubts


def with_doubts(job: Job, situation: Situation, fit: Fit, network: Likeness) -> Fit:
    """`fit` with its doubts and remarks. Only two whole chests can tell whether they are one patient's."""
    films = fit.pair
    doubts, same_patient = _doubts_of_the_views(films), None
    are_whole = bool(films.organ_features) and not doubts
    if is_mirrored := are_whole and seems_mirrored(films, network):
        doubts.append("One film seems to be mirrored: the heart lies on opposite sides in the two.")
    if are_whole and job.options.patients == "auto":
        alike = likeness(films, network, mirrored=is_mirrored)
        identifiers_agree = situation.same_patient and not situation.assumed
        if alike < (SURELY_TWO_BELOW if identifiers_agree else MAYBE_TWO_BELOW):
            doubts.append("The chests differ in their bones and build, so the films may show different people.")
            same_patient = False if alike < SURELY_TWO_BELOW else None
    doubts += outline_doubts(job, films, fit.mapping)
    return replace(fit, doubts=tuple(doubts), remarks=_remarks(films), same_patient=same_patient)


def _doubts_of_the_views(films: ScanPair) -> list[str]:
    sides = dict(zip(SIDES, films.scans))
    if unfit := [side for side, film in sides.items() if film.anatomy and not shows_organs(film, 100, 0.8)]:
        return [f"The {side} image does not look like the task chest-xray." for side in unfit]
    return [f"The {side} film cuts off part of the lungs." for side, film in sides.items() if cuts_off_lungs(film)]


def _remarks(films: ScanPair) -> tuple[str, ...]:
    remarks = []
    for side, film in zip(SIDES, films.scans):
        if film.inverted:
            remarks.append(f"The {side} film was read as a negative.")
        if film.quarter_turns:
            remarks.append(f"The {side} film was turned by {90 * film.quarter_turns}° to stand upright.")
    return tuple(remarks)
