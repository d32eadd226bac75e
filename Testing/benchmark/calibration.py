"""Calibrates the error map on known deformations of any images: python -m Testing.benchmark.calibration IMAGE..."""

from collections.abc import Iterator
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
from cascadewarp.results.points import values_at
from cascadewarp.results.trust.error_evidence import gather_evidence
from cascadewarp.results.trust.uncertainty import CALIBRATION_FILE, QUANTILES, predict
from cascadewarp.results.trust.views import plain_pair
from cascadewarp.tensors.arrays import to_array, to_tensor
from Testing.benchmark.known_pairs import KnownPair, Scanner, known_pair, results_on

LARGE_ERROR_MM = 3
_LEAST_POINTS = 300
# Between a real T2 and FLAIR, half a head fits 0.16 mm (at most 0.3) from where the whole does.
_DISTORTION_MM = 0.14  # for each axis
_HIDDEN_UNITS = 24
_STEPS, _BATCH = 1500, 512
# Noise, in units of each feature's spread. By the features of the whole pair, a fit would learn the pairs by heart.
_LOCAL_JITTER, _OVERALL_JITTER = 0.25, 0.7
_DEFAULT_WEIGHT = 3  # so that default results count for more than all the poor ones together
_FOLDS = 4


@dataclass(frozen=True)
class Sample:
    """Points of one result."""

    source: str
    is_default: bool
    local: np.ndarray  # (count, feature)
    overall: np.ndarray  # (feature,)
    errors_mm: np.ndarray


def calibrate(
    images: Annotated[list[Path], Argument(help="Each gives a pair; none may be kept for evaluation.", exists=True)],
    hard: Annotated[list[Path] | None, Option(help="Gives a pair as from an archive.", exists=True)] = None,
    pet: Annotated[list[Path] | None, Option(help="A CT that gives a pair with a PET.", exists=True)] = None,
    cone_beam: Annotated[list[Path] | None, Option(help="Likewise, with a cone beam.", exists=True)] = None,
    output: Path = CALIBRATION_FILE,
) -> None:
    """Write the calibration, and print how it ranks the errors of images that it has not seen."""
    samples: dict[int, list[Sample]] = {2: [], 3: []}
    groups: list[tuple[list[Path] | None, bool, Scanner | None]]
    groups = [(images, False, None), (hard, True, None), (pet, False, "uptake"), (cone_beam, False, "cone beam")]
    jobs = [(path, is_hard, scanner) for paths, is_hard, scanner in groups for path in paths or []]
    for seed, (path, is_hard, scanner) in enumerate(jobs):
        torch.manual_seed(seed)
        with torch.inference_mode():
            pair = known_pair(Study(path), is_hard, scanner)
            if len(pair.points_mm) >= _LEAST_POINTS:
                samples[pair.fixed.GetDimension()] += _samples(str(path), pair)
    arrays = dict(np.load(CALIBRATION_FILE))  # a dimension without images keeps what it has
    for dimension, of_dimension in samples.items():
        if of_dimension:
            layers, predictions = cross_fit(of_dimension)
            errors_mm = np.concatenate([each.errors_mm for each in of_dimension])
            print(f"{dimension}D: AUC {coverage_and_auc(np.concatenate(predictions)[:, 1], errors_mm)[1]:.3f}")
            arrays |= {f"{dimension}d_{number}": to_array(layer) for number, layer in enumerate(layers)}
    np.savez(output, **arrays)


def true_errors_mm(misses_mm: np.ndarray) -> np.ndarray:
    """With the distortion that two scans made from one lack."""
    return np.linalg.norm(misses_mm + np.random.default_rng(0).normal(0, _DISTORTION_MM, misses_mm.shape), axis=1)


def cross_fit(samples: list[Sample]) -> tuple[list[Tensor], list[np.ndarray]]:
    """The mean of fits that each leave some images out, widened until it covers those; and what they gave for them."""
    sources = sorted({each.source for each in samples})
    if len(sources) < _FOLDS:
        raise typer.BadParameter(f"Give at least {_FOLDS} images of a dimension, or none.")
    folds = [sources.index(each.source) % _FOLDS for each in samples]
    fits = [fit([each for each, own in zip(samples, folds) if own != fold]) for fold in range(_FOLDS)]
    logarithms = [
        to_array(predict(fits[fold], to_tensor(each.local), to_tensor(each.overall)))
        for each, fold in zip(samples, folds)
    ]
    defaults = [(each, found) for each, found in zip(samples, logarithms) if each.is_default]
    misses = np.concatenate([np.log(each.errors_mm)[:, None] - found for each, found in defaults])
    widening = np.array([np.quantile(column, share) for column, share in zip(misses.T, QUANTILES)])
    *inner, outer, outer_bias = zip(*fits)
    last_bias = torch.stack(outer_bias).mean(0) + to_tensor(widening)
    layers = [*map(torch.cat, inner), torch.cat(outer, 1) / _FOLDS, last_bias]
    return layers, [np.exp(each + widening) for each in logarithms]


def fit(samples: list[Sample]) -> list[Tensor]:
    """Quantile regression of the logarithm of the error, by the pinball loss."""
    torch.manual_seed(0)
    local = to_tensor(np.concatenate([each.local for each in samples]))
    overall = to_tensor(np.stack([each.overall for each in samples]))
    targets = to_tensor(np.concatenate([each.errors_mm for each in samples])).clamp(0.1, 30).log()[:, None]
    counts = torch.tensor([len(each.errors_mm) for each in samples])
    weights = to_tensor([_DEFAULT_WEIGHT if each.is_default else 1 for each in samples])
    (local_mean, local_spread), (overall_mean, overall_spread) = (
        (each.mean(0), each.std(0).clamp(min=0.02)) for each in (local, overall)
    )
    linear = torch.nn.Linear(len(overall_mean), _HIDDEN_UNITS), torch.nn.Linear(_HIDDEN_UNITS, len(QUANTILES))
    layers: list[Tensor] = [torch.nn.Linear(len(local_mean), _HIDDEN_UNITS).weight]
    layers += [parameter for each in linear for parameter in each.parameters()]
    optimizer, quantiles = torch.optim.AdamW(layers, weight_decay=0.1), torch.tensor(QUANTILES)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=_STEPS)
    for _ in range(_STEPS):
        results = torch.multinomial(weights, _BATCH, replacement=True)
        points = (counts.cumsum(0) - counts)[results] + (torch.rand(_BATCH) * counts[results]).long()
        here = _jittered((local[points] - local_mean) / local_spread, _LOCAL_JITTER)
        whole = _jittered((overall[results] - overall_mean) / overall_spread, _OVERALL_JITTER)
        misses = targets[points] - predict(layers, here, whole)
        optimizer.zero_grad()
        torch.maximum(quantiles * misses, (quantiles - 1) * misses).mean().backward()
        optimizer.step()
        schedule.step()
    local_weight, overall_weight, bias, *outer = (layer.detach() for layer in layers)
    local_weight, overall_weight = local_weight / local_spread, overall_weight / overall_spread
    return [local_weight, overall_weight, bias - local_weight @ local_mean - overall_weight @ overall_mean, *outer]


def coverage_and_auc(bounds: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """The share of errors within their bound, and the chance that a large error has a higher bound than another."""
    large, small = bounds[errors > LARGE_ERROR_MM], bounds[errors <= LARGE_ERROR_MM]
    pairings = len(large) * len(small)
    return float((errors <= bounds).mean()), mannwhitneyu(large, small).statistic / pairings if pairings else np.nan


def _samples(source: str, pair: KnownPair) -> Iterator[Sample]:
    studies = Study(pair.fixed), Study(pair.moving)
    truth_mm = pair.truth.carry_points(pair.points_mm, "moving")
    for kind, deformation, report in results_on(pair, *studies):
        evidence = gather_evidence(plain_pair(*studies, report), deformation)
        misses_mm = deformation.carry_points(pair.points_mm, "moving") - truth_mm
        features = values_at(evidence.local, pair.points_mm), to_array(evidence.overall)
        yield Sample(source, kind == "default", *features, true_errors_mm(misses_mm))


def _jittered(features: Tensor, sigma: float) -> Tensor:
    return features + sigma * torch.randn_like(features)


if __name__ == "__main__":
    typer.run(calibrate)
