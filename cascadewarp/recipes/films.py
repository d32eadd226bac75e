"""Two frontal chest radiographs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cascadewarp.anatomy.films import as_standard_film, without_nodules, without_shading
from cascadewarp.anatomy.framing import cuts_off_lungs, oddly_proportioned, unstretched
from cascadewarp.anatomy.organs import focused_on_organs
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import Task
from cascadewarp.hardware.threads import for_both, side_by_side
from cascadewarp.optimization.agreement import agreement
from cascadewarp.optimization.deformable import Level, refine
from cascadewarp.optimization.objective import Objective, Starts
from cascadewarp.optimization.terms import LocalCorrelation, Term, TermFactory, organ_overlap
from cascadewarp.recipes import stages
from cascadewarp.recipes.film_doubts import with_doubts
from cascadewarp.recipes.job import Criterion, Fit, Job, Recipe, Situation
from cascadewarp.recipes.ribs import match_ribs
from cascadewarp.recipes.stages import Alignment, Schedule, gaussian_level
from cascadewarp.tensors.mapping import Mapping

TASK = Task(name="chest-xray", dimension=2, finest_spacing_mm=1, network_spacing_mm=3)


def _terms(outline_strength: float, **settings: Any) -> list[TermFactory]:
    correlation = partial(LocalCorrelation, window_sigma_voxels=3.2, noise=0.07, robust=True, **settings)
    return [correlation, partial(organ_overlap, strength=outline_strength)]


def _edges(films: ScanPair, spacing_mm: float) -> Term:
    edges = without_shading(films, sigma_mm=20)
    return LocalCorrelation(edges, spacing_mm, window_sigma_voxels=3.2, noise=0.05, robust=True)


_WHOLE = Alignment(spacings_mm=(12, 6), terms=_terms(3))
# A part of a lung is outlined less surely, and may be shown at any scale.
_PARTS = Alignment(spacings_mm=(12, 6), terms=_terms(0.5), zooms=tuple(2 ** (step / 6) for step in range(-6, 7)))

_level = partial(gaussian_level, momentum=0.7, damping=0.3)
_first_level = partial(_level, spacing_mm=6, control_spacing_mm=12, iterations=8, sigmas_cells=(2.4, 0.8))
# Broad shades would draw the heart or the diaphragm onto a new opacity, so outlines lead wherever they are sure.
_BY_OUTLINES = _first_level([partial(organ_overlap, strength=1.2)])
_BY_SHADES = _first_level(_terms(1.2, hidden_spots_mm=42))
_EDGES: list[TermFactory] = [_edges, partial(organ_overlap, strength=0.5)]
_BY_EDGES = _level(_EDGES, spacing_mm=4, control_spacing_mm=8, iterations=7, sigmas_cells=(2.8, 0.9))
# Ribs and vessels pull only where they already nearly match, or a rib would be drawn onto a new nodule.
_DETAIL = [partial(LocalCorrelation, window_sigma_voxels=3.2, noise=0.001, robust=True, trusted_between=(0.7, 0.9))]
_AFTER_RIBS = Schedule(
    standard=(_level(_DETAIL, spacing_mm=1.5, control_spacing_mm=4, iterations=4, sigmas_cells=(5, 0.6)),),
    best=(
        _level(_DETAIL, spacing_mm=1.5, control_spacing_mm=4, iterations=8, sigmas_cells=(5, 0.6)),
        _level(_DETAIL, spacing_mm=1, control_spacing_mm=4, iterations=10, sigmas_cells=(4.5, 0.6)),
    ),
)
_LINEAR = Alignment(spacings_mm=(3, 1.5), terms=_DETAIL)
_NEARLY_LINEAR_MM = 1.2  # noise alone bends a film by less
_CHECK_BELOW = 0.52
_OUTLINED_CHECK_BELOW = 0.44  # lines and disease bring good pairs of bedside films down to this
_SQUARES_LEAD = 0.03  # in agreement; a search over scales finds some patch that matches in any picture


def register(job: Job, situation: Situation) -> Fit:
    # The user's weights may be older than the likeness network, or lack it.
    networks = job.with_shipped_weights().weights(TASK).networks | job.weights(TASK).networks
    return with_doubts(job, situation, _fit_by_framing(job), networks["likeness"])


def _fit_by_framing(job: Job) -> Fit:
    """As two squares; but as parts of a chest if a film cuts off the lungs, or if the squares match poorly."""
    segmenter, spacing_mm = job.weights(TASK).networks.get("segmenter"), TASK.network_spacing_mm
    if segmenter is None:
        return _fit(job, job.scans(TASK), _WHOLE)
    squares = job.scans(
        TASK, lambda film, side: as_standard_film(film, segmenter, spacing_mm, job.options.inverts(side))
    )

    def as_parts() -> Fit:
        fixed, moving = for_both(lambda film: unstretched(film, segmenter, spacing_mm), squares.scans)
        return _fit(job, replace(squares, fixed=fixed, moving=moving), _PARTS)

    if any(map(cuts_off_lungs, squares.scans)):
        return as_parts()
    first = _fit(job, squares, _WHOLE)
    first_agreement = agreement(first.pair, first.mapping, 6)
    if first_agreement >= _CHECK_BELOW * job.options.attainable_share and not oddly_proportioned(squares):
        return first
    second = as_parts()
    return second if agreement(second.pair, second.mapping, 6) > first_agreement + _SQUARES_LEAD else first


def _fit(job: Job, films: ScanPair, alignment: Alignment) -> Fit:
    films, finder = job.masked(films), job.weights(TASK).networks.get("spots")
    steering = focused_on_organs(without_nodules(films, finder) if finder else films, weight_elsewhere=0.15)
    is_outlined = alignment is _WHOLE and bool(films.organ_features) and not films.has_mask
    name, mapping = _deformed(job, steering, _starts(job, steering, alignment), is_outlined)
    if mapping.displacement is None and not (job.keeps_start or job.options.weights):
        mapping = stages.polish(job, films, mapping.affine, _LINEAR)
    mapping = stages.least_motion(job, films, mapping, _LINEAR, within_mm=_NEARLY_LINEAR_MM, least_gain=0.005)
    check_below = _OUTLINED_CHECK_BELOW if is_outlined else _CHECK_BELOW
    criterion = Criterion(pair=films, spacing_mm=6, check_below=check_below, failed_below=0.3)
    return Fit(pair=films, mapping=mapping, start=name, criteria=(criterion,))


def _deformed(job: Job, films: ScanPair, starts: Starts, is_outlined: bool) -> tuple[str, Mapping]:
    """The start that fits best, by name, refined if the options ask for that: outlines, edges, ribs, then detail."""
    options = job.options
    if not options.deforms or options.quality == "fast":
        return stages.choose_and_refine(job, films, starts, [_BY_SHADES])
    name, mapping = Objective(films, _BY_SHADES.spacing_mm, _BY_SHADES.terms).choose(starts)
    first = _BY_OUTLINES if is_outlined else _BY_SHADES

    def refined(start: Mapping, levels: Sequence[Level], done_before: float) -> Mapping:
        def on_step(done: float) -> None:
            job.progress(done_before + 0.25 * done, "Refining")

        return refine(films, {name: start}, levels, options.smoothness, on_step)[1]

    mapping = match_ribs(films, refined(mapping, [first, _BY_EDGES], 0.35), options.smoothness)
    return name, refined(mapping, _AFTER_RIBS.levels(job), 0.65)


def _starts(job: Job, films: ScanPair, alignment: Alignment) -> Starts:
    """CABN needs no alignment between two whole chests, and adds nothing to the refinement of a part."""
    options, is_fast = job.options, job.options.quality == "fast"
    if job.start or options.rigid_only or not job.weights(TASK).registration_network:
        starts = stages.align(job, films, alignment)
        return stages.with_network(job, films, TASK, starts) if is_fast else starts

    def predicted(start: Mapping) -> Mapping:
        mappings = stages.predict(job, films, TASK, start, blank_outside=alignment is _PARTS)
        if options.affine_only:
            is_scored = is_fast and options.weights  # the user's own network
            return mappings[0] if is_scored else stages.polish(job, films, mappings[0].affine, alignment)
        mapping = stages.smoothed_away_from_organs(mappings[-1], films)
        if is_fast and options.weights:
            return mapping
        return stages.smoothed(mapping, films, sigma_mm=10 if is_fast else 14)  # or its detail follows a new nodule

    if alignment is _PARTS:
        starts = stages.align(job, films, alignment)
        return starts | {"network": predicted(starts["alignment"])} if is_fast and options.deforms else starts
    squares = Mapping(films.fixed.intensity.cube_to_cube(films.moving.intensity))
    if is_fast:
        return {"network": predicted(squares)}
    rough = replace(alignment, spacings_mm=alignment.spacings_mm[:1]) if options.deforms else alignment
    starts, by_network = side_by_side(lambda: stages.align(job, films, rough), lambda: predicted(squares))
    return starts | {"network": by_network}


def suits(job: Job, situation: Situation) -> bool:
    return situation.modalities == ("X-ray", "X-ray") or job.options.chooses_task


RECIPE = Recipe(task=TASK, suits=suits, run=register)
