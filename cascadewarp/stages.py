"""align -> network -> refine: from two prepared scans to a mapping. Tensors only."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from cascadewarp.anatomy.scan import SURROUNDINGS_FROM_MM, ScanPair
from cascadewarp.hardware.threads import side_by_side
from cascadewarp.networks.cabn import CABN
from cascadewarp.networks.pcnet import PCNet
from cascadewarp.networks.prediction import predict
from cascadewarp.networks.weights import Weights
from cascadewarp.optimization.alignment import align, alignment_spacings_mm, polish
from cascadewarp.optimization.deformable import refine
from cascadewarp.optimization.kinship import share_contrast, show_one_patient
from cascadewarp.optimization.matching import Matcher
from cascadewarp.options import Options
from cascadewarp.progress import Progress
from cascadewarp.tasks import TASKS, Level, Task
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping

Starts = dict[str, Mapping]


def find_mapping(
    pair: ScanPair, task: Task, weights: Weights, options: Options, progress: Progress
) -> tuple[ScanPair, str, Mapping]:
    """The pair with its contrast settled, the start that won ("network" or "alignment"), and the mapping."""
    network, fast = weights.registration_network, options.quality == "fast"
    if task.partial_views and not fast:  # CABN knows whole chests, and adds nothing to the refinement of a part
        network = None
    if task.least_organ_size and not pair.organ_features:
        network = None
        if task.dimension == 3:  # a task's supple schedule counts on organ outlines to keep it straight
            task = TASKS["general"]

    def refined(starts: Starts, levels: Sequence[Level], begin: float, end: float) -> tuple[str, Mapping]:
        def on_step(done: float) -> None:
            progress(begin + (end - begin) * done, "Refining")

        return refine(pair, task, starts, levels, options.smoothness, on_step)

    progress(0.15, "Aligning")
    if network and network.aligns and not task.partial_views:
        starts = _independent_starts(network, pair, task, options)
    else:
        starts = {"alignment": Mapping(align(pair, task))}
    if pair.same_contrast is None:
        pair = replace(pair, same_contrast=share_contrast(pair, starts["alignment"]))
    if task.follow_up and pair.same_contrast and not (fast or options.affine_only):
        name, stiff = refined(starts, task.follow_up[:1], 0.2, 0.25)
        if show_one_patient(pair, stiff):
            return pair, *refined({name: stiff}, task.follow_up[1:], 0.25, 0.9)
    if network and "network" not in starts and not options.affine_only:
        progress(0.25, "Running the network")
        starts["network"] = _network_start(network, pair, task, starts["alignment"].affine, options)
    if fast:
        return pair, *starts.popitem()  # the network's, if it ran
    if options.affine_only:
        matcher = Matcher(pair, task, alignment_spacings_mm(pair, task)[-1], task.alignment_anatomy_strength)
        return pair, *matcher.choose({name: Mapping(polish(matcher, start.affine)) for name, start in starts.items()})
    if network and task.start_sigma_mm:
        starts["network"] = _coarsened(starts["network"], pair, task.start_sigma_mm)
    return pair, *refined(starts, task.best if options.quality == "best" else task.standard, 0.35, 0.9)


def _independent_starts(network: CABN, pair: ScanPair, task: Task, options: Options) -> Starts:
    """For a network that aligns, the alignment is only a second start."""

    def by_network() -> Mapping:
        return _network_start(network, pair, task, pair.fixed.intensity.cube_to_cube(pair.moving.intensity), options)

    if options.quality == "fast":
        return {"network": by_network()}
    predicted, affine = side_by_side(by_network, lambda: align(pair, task, roughly=not options.affine_only))
    return {"alignment": Mapping(affine), "network": predicted}


def _network_start(network: CABN | PCNet, pair: ScanPair, task: Task, affine: Tensor, options: Options) -> Mapping:
    mapping = predict(network, pair, task, affine, options)[0 if options.affine_only else -1]
    if task.surroundings_weight < 1:  # arms and necks differ too much for its detail to mean anything there
        return _smoothed_away_from_organs(mapping, pair)
    return mapping


def _smoothed_away_from_organs(mapping: Mapping, pair: ScanPair) -> Mapping:
    if mapping.displacement is None:
        return mapping
    field = pair.fixed.intensity.with_values(mapping.displacement)
    smooth = field.blurred(SURROUNDINGS_FROM_MM).values
    return Mapping(mapping.affine, smooth.lerp(field.values, resize(pair.fixed.near_organs, field.shape)))


def _coarsened(mapping: Mapping, pair: ScanPair, sigma_mm: float) -> Mapping:
    """Smoothed, and on no finer a grid than it then needs: every step of the refinement pays for that grid."""
    assert mapping.displacement is not None
    field = pair.fixed.intensity.with_values(mapping.displacement)
    return Mapping(mapping.affine, field.blurred(sigma_mm).no_finer_than(sigma_mm / 2).values)
