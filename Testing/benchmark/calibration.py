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
from cascadewarp.results.error_evidence import gather_evidence
from cascadewarp.results.points import values_at
from cascadewarp.results.report import Report
from cascadewarp.results.uncertainty import CALIBRATION_FILE, QUANTILES, predict
from cascadewarp.results.views import plain_pair
from cascadewarp.tensors.arrays import to_array, to_tensor
from Testing.benchmark.known_pairs import known_pair, results_on

LARGE_ERROR_MM = 3
_HIDDEN_UNITS = 32
_STEPS, _BATCH = 3000, 1024
_JITTER = 0.2  # of each feature's spread: real pairs differ from made ones in ways that no one has foreseen
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Sample:
    """Points of one result."""

    image_number: int
    features: np.ndarray  # (count, feature)
    errors_mm: np.ndarray


def calibrate(
    images: Annotated[list[Path], Argument(help="Volumes and films, none kept for evaluation.", exists=True)],
    pairs: Annotated[int, Option(help="From each image.", min=1)] = 1,
    output: Path = CALIBRATION_FILE,
) -> None:
    """Print how the fit does on a quarter of the images that it has not seen, then fit to all and write the file."""
    samples: dict[int, list[Sample]] = {2: [], 3: []}
    for seed, path in enumerate(images * pairs):
        torch.manual_seed(seed)
        with torch.inference_mode():
            pair = known_pair(Study(path))
            studies, truth_mm = (
                (Study(pair.fixed), Study(pair.moving)),
                pair.truth.carry_points(pair.points_mm, "moving"),
            )
            for _, deformation, report in results_on(pair, *studies):
                found = sample_of(seed % len(images), studies, deformation, report, pair.points_mm, truth_mm)
                samples[pair.fixed.GetDimension()].append(found)
    arrays = dict(np.load(CALIBRATION_FILE))  # a dimension without images keeps what it has
    for dimension, found_all in samples.items():
        if held_out := [each for each in found_all if each.image_number % _HELD_OUT_EVERY == 0]:
            layers = fit([each for each in found_all if each.image_number % _HELD_OUT_EVERY] or held_out)
            bounds = np.concatenate(
                [to_array(predict(layers, to_tensor(each.features)).exp())[:, 1] for each in held_out]
            )
            covered, auc = coverage_and_auc(bounds, np.concatenate([each.errors_mm for each in held_out]))
            print(f"{dimension}D, {len(held_out)} results: {covered:.1%} covered, AUC {auc:.3f}")
        if found_all:
            arrays |= {f"{dimension}d_{number}": to_array(layer) for number, layer in enumerate(fit(found_all))}
    np.savez(output, **arrays)


def sample_of(
    image_number: int,
    studies: tuple[Study, Study],
    deformation: Deformation,
    report: Report,
    points_mm: np.ndarray,
    truth_mm: np.ndarray,
) -> Sample:
    """The truth is rounded as a reader's is: no one can name a place more finely than the finer image's voxel."""
    features = values_at(gather_evidence(plain_pair(*studies, report), deformation).features, points_mm)
    voxel_mm = min((study.image.GetSpacing() for study in studies), key=np.prod)
    rounding_mm = np.random.default_rng(image_number).uniform(-0.5, 0.5, truth_mm.shape) * voxel_mm
    errors_mm = np.linalg.norm(deformation.carry_points(points_mm, "moving") - truth_mm - rounding_mm, axis=1)
    return Sample(image_number, features, errors_mm)


def fit(samples: list[Sample]) -> list[Tensor]:
    """Quantile regression of the logarithm of the error, by the pinball loss."""
    torch.manual_seed(0)
    features = to_tensor(np.concatenate([each.features for each in samples]))
    targets = to_tensor(np.concatenate([each.errors_mm for each in samples])).clamp(0.2, 30).log()[:, None]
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
