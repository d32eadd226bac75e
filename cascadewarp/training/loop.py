"""The training loop: schedule, validation, checkpoints, resuming, and several processes under torchrun."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from pickle import UnpicklingError
from statistics import fmean
from typing import Protocol

import torch
from torch import Tensor, distributed, nn

from cascadewarp.errors import InputError
from cascadewarp.files.folders import new_file
from cascadewarp.hardware.processes import process_count, process_rank
from cascadewarp.networks.weights import Weights, save_weights
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.optimizer import make_optimizers

StepReport = Callable[[int, dict[str, float]], None]


class Objective(Protocol):
    def losses(self) -> dict[str, Tensor]:
        """The weighted terms of the loss on a random batch."""

    def validate(self) -> dict[str, float]:
        """Figures on the cases that are held out."""


def fit(
    objective: Objective, weights: Weights, config: TrainingConfig, data_digest: str, folder: Path, report: StepReport
) -> None:
    """Train ``weights.networks[config.network]``, going on from a checkpoint in `folder` of the same run."""
    network = weights.networks[config.network].train().requires_grad_()
    optimizers = make_optimizers(network, config.learning_rate)
    rank = process_rank()
    recent: dict[str, list[float]] = defaultdict(list)
    for step in range(_resume(folder / "checkpoint.pt", config, data_digest, network, optimizers), config.steps):
        torch.manual_seed(hash((config.seed, rank, step)))  # so that a resumed run sees the same batches
        losses = objective.losses()
        network.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        _average_gradients(network)
        nn.utils.clip_grad_norm_(network.parameters(), 2.0, error_if_nonfinite=True)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * _schedule(step, config.steps)
            optimizer.step()
        for name, value in losses.items():
            recent[name].append(value.item())
        figures = {name: fmean(values) for name, values in recent.items()}
        if rank == 0 and config.is_checkpoint(step + 1):
            network.eval()
            with torch.no_grad():
                figures |= objective.validate()
            network.train()
            _save(folder, step + 1, config, data_digest, weights, optimizers, figures)
            recent.clear()
        if rank == 0:
            report(step + 1, figures)


def _schedule(step: int, steps: int) -> float:
    """A short warm-up, a plateau, and a linear fall over the last 60 %."""
    return min(1.0, (step + 1) / min(50, steps / 10), (steps - step) / (0.6 * steps))


def _average_gradients(network: nn.Module) -> None:
    if process_count() == 1:
        return
    gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
    total = torch.cat([gradient.flatten() for gradient in gradients]) / process_count()
    distributed.all_reduce(total)
    for gradient, mean in zip(gradients, total.split([gradient.numel() for gradient in gradients])):
        gradient.copy_(mean.view(gradient.shape))


def _identity_of(config: TrainingConfig) -> dict[str, object]:
    """What must stay the same for a run to go on; its length may change."""
    return {key: value for key, value in asdict(config).items() if key not in ("steps", "checkpoint_steps")}


def _is_same_run(stored: object, wanted: object) -> bool:
    """A key that is newer than the checkpoint must be off."""
    if not (isinstance(stored, dict) and isinstance(wanted, dict)):
        return stored == wanted
    return all(_is_same_run(stored.get(key, 0), value) for key, value in wanted.items())


def _resume(
    path: Path, config: TrainingConfig, data_digest: str, network: nn.Module, optimizers: list[torch.optim.Optimizer]
) -> int:
    if not path.exists():
        return 0
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, OSError, RuntimeError, UnpicklingError) as error:
        raise InputError(f"{path} is damaged; start a new run, with start_from set to its weights.npz.") from error
    if checkpoint.get("data", data_digest) != data_digest:
        raise InputError(f"{path.parent} holds a run on other data; pick a new output folder, or restore the table.")
    if not _is_same_run(checkpoint.get("config"), _identity_of(config)):
        raise InputError(f"{path.parent} holds a run with another config; pick a new output folder.")
    network.load_state_dict(checkpoint["network"])
    for optimizer, state in zip(optimizers, checkpoint["optimizers"]):
        optimizer.load_state_dict(state)
    return checkpoint["step"]


def _save(
    folder: Path,
    step: int,
    config: TrainingConfig,
    data_digest: str,
    weights: Weights,
    optimizers: list[torch.optim.Optimizer],
    figures: dict[str, float],
) -> None:
    checkpoint = {
        "step": step,
        "config": _identity_of(config),
        "data": data_digest,
        "network": weights.networks[config.network].state_dict(),
        "optimizers": [optimizer.state_dict() for optimizer in optimizers],
    }
    with new_file(folder / "weights.npz", overwrite=True) as staged:  # a fault must not cost the last good files
        save_weights(weights, staged)
        torch.save(checkpoint, staged.with_name("checkpoint.pt"))
    with (folder / "log.jsonl").open("a") as log:
        print(json.dumps({"step": step} | {name: round(value, 4) for name, value in figures.items()}), file=log)
