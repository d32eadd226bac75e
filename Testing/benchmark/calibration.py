"""Calibrates the error map on known deformations of any images: python -m Testing.benchmark.calibration IMAGE..."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from scipy.stats import mannwhitneyu
from torch import Tensor
from typer import Argument, Option

from cascadewarp.anatomy.study import Study
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.points import values_at
from cascadewarp.results.report import Report
from cascadewarp.results.trust.error_evidence import gather_evidence
from cascadewarp.results.trust.uncertainty import CALIBRATION_FILE, QUANTILES, predict
from cascadewarp.results.trust.views import plain_pair
from cascadewarp.tensors.arrays import to_array, to_tensor
from Testing.benchmark.known_pairs import Kind, known_pair, results_on

LARGE_ERROR_MM = 3
_HIDDEN_UNITS = 24
_STEPS, _BATCH = 2000, 512
_JITTER = 0.25  # of each feature's spread: real pairs differ from made ones in ways that no one has foreseen
_FOLDS = 4


@dataclass(frozen=True)
class Sample:
    """Points of one result."""

    image_number: int
    features: np.ndarray  # (count, feature)
    errors_mm: np.ndarray


def calibrate(
    images: Annotated[list[Path], Argument(help="Volumes and films, none kept for evaluation.", exists=True)],
    rigid: Annotated[list[Path] | None, Option(help="Gives a further, rigid pair.", exists=True)] = None,
    cone_beam: Annotated[list[Path] | None, Option(help="A CT that gives a further pair.", exists=True)] = None,
    output: Path = CALIBRATION_FILE,
) -> None:
    """Write the calibration, and print how it ranks the errors of images that it has not seen."""
    samples: dict[int, list[Sample]] = {2: [], 3: []}
    by_kind: dict[Kind, list[Path]] = {"any": images, "rigid": rigid or [], "cone beam": cone_beam or []}
    jobs = [(path, kind) for kind, paths in by_kind.items() for path in paths]
    for seed, (path, kind) in enumerate(jobs):
        torch.manual_seed(seed)
        with torch.inference_mode():
            pair = known_pair(Study(path), kind)
            studies, truth_mm = (
                (Study(pair.fixed), Study(pair.moving)),
                pair.truth.carry_points(pair.points_mm, "moving"),
            )
            for _, deformation, report in results_on(pair, *studies):
                found = sample_of(
                    [each for each, _ in jobs].index(path), studies, deformation, report, pair.points_mm, truth_mm
                )
                samples[pair.fixed.GetDimension()].append(found)
    arrays = dict(np.load(CALIBRATION_FILE))  # a dimension without images keeps what it has
    for dimension, of_dimension in samples.items():
        if of_dimension:
            layers, predictions = cross_fit(of_dimension)
            errors_mm = np.concatenate([each.errors_mm for each in of_dimension])
            print(f"{dimension}D: AUC {coverage_and_auc(np.concatenate(predictions)[:, 1], errors_mm)[1]:.3f}")
            arrays |= {f"{dimension}d_{number}": to_array(layer) for number, layer in enumerate(layers)}
    np.savez(output, **arrays)


def cross_fit(samples: list[Sample]) -> tuple[list[Tensor], list[np.ndarray]]:
    """The mean of fits that each leave some images out, widened until it covers those; and what they gave for them."""
    images = sorted({each.image_number for each in samples})
    if len(images) < _FOLDS:
        raise typer.BadParameter(f"Give at least {_FOLDS} images of a dimension, or none.")
    folds = [images.index(each.image_number) % _FOLDS for each in samples]
    fits = [fit([each for each, own in zip(samples, folds) if own != fold]) for fold in range(_FOLDS)]
    logarithms = [to_array(predict(fits[fold], to_tensor(each.features))) for each, fold in zip(samples, folds)]
    misses = np.log(np.concatenate([each.errors_mm for each in samples]))[:, None] - np.concatenate(logarithms)
    widening = np.array([np.quantile(column, share) for column, share in zip(misses.T, QUANTILES)])
    inner, inner_bias, outer, outer_bias = zip(*fits)
    last_bias = torch.stack(outer_bias).mean(0) + to_tensor(widening)
    layers = [torch.cat(inner), torch.cat(inner_bias), torch.cat(outer, 1) / _FOLDS, last_bias]
    return layers, [np.exp(each + widening) for each in logarithms]


def sample_of(
    image_number: int,
    studies: tuple[Study, Study],
    deformation: Deformation,
    report: Report,
    points_mm: np.ndarray,
    truth_mm: np.ndarray,
) -> Sample:
    """Real tissue also moves in ways finer than a voxel, so a deformation's truth is blurred by the finer image's."""
    features = values_at(gather_evidence(plain_pair(*studies, report), deformation).features, points_mm)
    voxel_mm = min((study.image.GetSpacing() for study in studies), key=np.prod)
    rounding_mm = (
        np.random.default_rng(image_number).uniform(-0.5, 0.5, truth_mm.shape)
        * voxel_mm
        * (deformation.field is not None)
    )
    errors_mm = np.linalg.norm(deformation.carry_points(points_mm, "moving") - truth_mm - rounding_mm, axis=1)
    return Sample(image_number, features, errors_mm)


def fit(samples: list[Sample]) -> list[Tensor]:
    """Quantile regression of the logarithm of the error, by the pinball loss."""
    torch.manual_seed(0)
    features = to_tensor(np.concatenate([each.features for each in samples]))
    targets = to_tensor(np.concatenate([each.errors_mm for each in samples])).clamp(0.1, 30).log()[:, None]
    mean, spread = features.mean(0), features.std(0).clamp(min=0.02)
    standard, quantiles = (features - mean) / spread, torch.tensor(QUANTILES)
    linear = torch.nn.Linear(len(mean), _HIDDEN_UNITS), torch.nn.Linear(_HIDDEN_UNITS, len(QUANTILES))
    layers: list[Tensor] = [parameter for each in linear for parameter in each.parameters()]
    optimizer = torch.optim.AdamW(layers, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=_STEPS)
    for _ in range(_STEPS):
        chosen = torch.randint(len(targets), (_BATCH,))
        misses = targets[chosen] - predict(layers, standard[chosen] + _JITTER * torch.randn(_BATCH, len(mean)))
        optimizer.zero_grad()
        torch.maximum(quantiles * misses, (quantiles - 1) * misses).mean().backward()
        optimizer.step()
        schedule.step()
    inner, inner_bias, outer, outer_bias = (layer.detach() for layer in layers)
    return [inner / spread, inner_bias - (inner / spread) @ mean, outer, outer_bias]


def coverage_and_auc(bounds: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """The share of errors within their bound, and the chance that a large error has a higher bound than another."""
    large, small = bounds[errors > LARGE_ERROR_MM], bounds[errors <= LARGE_ERROR_MM]
    pairings = len(large) * len(small)
    return float((errors <= bounds).mean()), mannwhitneyu(large, small).statistic / pairings if pairings else np.nan


if __name__ == "__main__":
    typer.run(calibrate)
