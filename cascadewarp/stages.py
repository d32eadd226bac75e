"""align -> network -> refine: from two prepared scans to a mapping. Tensors only."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from cascadewarp.geometry.filters import blur, resize
from cascadewarp.geometry.mapping import Mapping
from cascadewarp.networks.prediction import predict
from cascadewarp.networks.weights import Weights
from cascadewarp.options import Options
from cascadewarp.refinement.alignment import align, polish
from cascadewarp.refinement.contrast import share_contrast
from cascadewarp.refinement.deformable import refine
from cascadewarp.refinement.matching import SURROUNDINGS_FROM_MM, Matcher, near_organs
from cascadewarp.scan import ScanPair
from cascadewarp.tasks import TASKS, Task

Progress = Callable[[float, str], None]


def find_mapping(
    pair: ScanPair, task: Task, weights: Weights, options: Options, progress: Progress
) -> tuple[ScanPair, str, Mapping]:
    """The pair with its contrast settled, the start that won ("network" or "alignment"), and the mapping."""
    has_anatomy = pair.fixed.anatomy is not None or not task.least_organ_sizes
    network = weights.registration_network if has_anatomy else None
    fast, starts = options.quality == "fast", {}
    if not (fast and network and network.aligns):
        progress(0.15, "Aligning")
        starts["alignment"] = Mapping(align(pair, task))
    if pair.same_contrast is None:
        pair = replace(pair, same_contrast=share_contrast(pair, starts["alignment"]))
    if network and (network.aligns or not options.affine_only):
        progress(0.25, "Running the network")
        by_header = pair.fixed.intensity.cube_to_cube(pair.moving.intensity)
        stages = predict(
            network, pair, task, by_header if network.aligns else starts["alignment"].affine, options.smoothness
        )
        starts["network"] = stages[0 if options.affine_only else -1]
        if task.surroundings_weight < 1:  # arms and necks differ too much for its detail to mean anything there
            starts["network"] = _smoothed(starts["network"], pair, SURROUNDINGS_FROM_MM, but=near_organs(pair.fixed))
    if fast:
        return pair, *starts.popitem()
    if options.affine_only:
        matcher = Matcher(pair, task, task.alignment_spacings_mm[-1], task.alignment_anatomy_strength)
        polished = {name: Mapping(polish(matcher, start.affine)) for name, start in starts.items()}
        return pair, *matcher.choose(polished)
    if network:
        starts["network"] = _smoothed(starts["network"], pair, task.start_sigma_mm)
    if not has_anatomy and task.dimension == 3:
        task = TASKS["general"]  # a task's own supple schedule counts on organ outlines to keep it straight
    levels = task.best if options.quality == "best" else task.standard
    return pair, *refine(
        pair, task, starts, levels, options.smoothness, lambda done: progress(0.35 + 0.6 * done, "Refining")
    )


def _smoothed(mapping: Mapping, pair: ScanPair, sigma_mm: float, but: Tensor | None = None) -> Mapping:
    """`but` is 1 where the field is to stay as it is."""
    if mapping.displacement is None:
        return mapping
    field = pair.fixed.intensity.with_values(mapping.displacement)
    smooth = blur(field.values, round(sigma_mm / field.voxel_mm, 1))
    return Mapping(mapping.affine, smooth if but is None else smooth.lerp(field.values, resize(but, field.shape)))
