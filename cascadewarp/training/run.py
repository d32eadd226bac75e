"""From a table and a config to a trained weights file."""

from dataclasses import asdict, replace
from pathlib import Path

import torch

from cascadewarp.anatomy.task import Task
from cascadewarp.errors import InputError
from cascadewarp.files.folders import check_folder
from cascadewarp.hardware.devices import choose_device
from cascadewarp.hardware.processes import process_group
from cascadewarp.networks.weights import Weights, build_network, load_weights, shipped_weights
from cascadewarp.recipes.catalog import TASKS
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.dataset import Dataset, digest_of, load_datasets
from cascadewarp.training.likeness import LikenessObjective
from cascadewarp.training.loop import Objective, StepReport, fit
from cascadewarp.training.pairs import PairSource
from cascadewarp.training.registration import RegistrationObjective
from cascadewarp.training.segmentation import SegmentationObjective, with_outlines
from cascadewarp.training.spots import SpotObjective


def train(
    table: Path, config: TrainingConfig, folder: Path, validation: Path | None, device_name: str, report: StepReport
) -> None:
    """Write ``weights.npz``, ``checkpoint.pt`` and ``log.jsonl`` to `folder`, or go on with the run that is there."""
    task = TASKS[config.task]
    usual_spacing_mm = task.finest_spacing_mm if config.network == "spots" else task.network_spacing_mm
    task = replace(task, network_spacing_mm=config.spacing_mm or usual_spacing_mm)
    check_folder(folder)
    if (folder / "weights.npz").exists() and not (folder / "checkpoint.pt").exists():
        raise InputError(f"{folder} holds weights but no checkpoint to go on from; pick a new output folder.")
    device = choose_device(device_name, task.dimension)
    with process_group("nccl" if device.type == "cuda" else "gloo"):
        weights = _starting_weights(config, task, device)
        data, held_out = load_datasets(table, validation, task, config.validation_share)
        objective = _objective(weights, config, task, data, held_out, device)
        fit(objective, weights, config, digest_of(table), folder, report)


def _starting_weights(config: TrainingConfig, task: Task, device: torch.device) -> Weights:
    loaded = {}
    if config.start_from != "nothing":
        path = shipped_weights(task.name) if config.start_from == "shipped" else Path(config.start_from)
        loaded = load_weights(path, task.name, device).networks
    torch.manual_seed(config.seed)  # only now, because loading draws random numbers unless its cache answers
    networks = {}
    for name, shared in loaded.items():
        networks[name] = build_network(name, asdict(shared.architecture)).to(device).eval().requires_grad_(False)
        networks[name].load_state_dict(shared.state_dict())
    if config.from_scratch or config.network not in networks:
        implied = {"dimension": task.dimension, "classes": len(config.classes) + 1}
        architecture = config.architecture | (implied if config.network == "segmenter" else {})
        try:
            networks[config.network] = build_network(config.network, architecture).to(device)
        except (TypeError, ValueError) as error:
            raise InputError(f"The config's architecture cannot be built ({error}); see docs/training.md.") from error
    if config.network in ("cabn", "likeness") and "segmenter" not in networks:
        raise InputError('It needs a lung segmenter; set start_from to "shipped", or to weights that have one.')
    if "segmenter" in networks and networks["segmenter"].architecture.classes != len(config.classes) + 1:
        organs = networks["segmenter"].architecture.classes - 1
        raise InputError(f"The segmenter outlines {organs} organs; list as many under classes in the config.")
    return Weights(task.name, networks)


def _bytes_of(data: Dataset) -> int:
    return sum(raster.values.nbytes for case in data.cases for raster in (case.image, case.labels) if raster)


def _objective(
    weights: Weights, config: TrainingConfig, task: Task, data: Dataset, held_out: Dataset, device: torch.device
) -> Objective:
    network, segmenter = weights.networks[config.network], weights.networks.get("segmenter")
    spacing_mm = task.network_spacing_mm
    shape = config.patch or data.cases[0].frame.shape_at(spacing_mm, network.size_multiple)
    step = network.size_multiple
    # With fewer than four voxels at the coarsest level, oneDNN has returned garbage for bfloat16 weight gradients.
    if len(shape) != task.dimension or any(size % step or size < 4 * step for size in shape):
        raise InputError(f"Give the config a patch of {task.dimension} sides, multiples of {step} from {4 * step} up.")
    if config.network == "spots":
        return SpotObjective(network, config, spacing_mm, shape, data.cases, held_out.cases, device)
    if config.network == "segmenter":
        labeled, unlabeled = [c for c in data.cases if c.labels], [c for c in data.cases if not c.labels]
        untrained = network.training  # loaded networks come ready to evaluate
        outlined = [] if untrained else with_outlines(unlabeled, network, spacing_mm, config)
        return SegmentationObjective(network, config, spacing_mm, shape, labeled, outlined, held_out.cases, device)

    if config.network == "likeness":
        assert segmenter is not None
        data, held_out = (d.with_cases(with_outlines(d.cases, segmenter, spacing_mm, config)) for d in (data, held_out))
        return LikenessObjective(network, config, spacing_mm, data, held_out, device)

    def source(part: Dataset) -> PairSource:
        if segmenter:
            part = part.with_cases(with_outlines(part.cases, segmenter, spacing_mm, config))
        if device.type == "cuda" and _bytes_of(part) < torch.cuda.mem_get_info()[0] / 4:  # or each view uploads a scan
            part = part.with_cases([case.to(device) for case in part.cases])
        return PairSource(config, spacing_mm, device, part.pairs, part.cases, data.breaths)

    validation = source(held_out) if held_out.cases else None
    return RegistrationObjective(network, segmenter, config, source(data), validation, shape)
