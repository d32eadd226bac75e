"""What the rows of a training table mean: pairs, single images, label maps to paint from, or samples of breathing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cascadewarp.anatomy.task import Task
from cascadewarp.errors import InputError
from cascadewarp.files.landmarks import read_landmark_pair
from cascadewarp.files.tables import read_file_table
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import identity_points
from cascadewarp.tensors.filters import evaluate_bspline
from cascadewarp.training.cases import Case, CasePair, load_cases, pair_up

Row = dict[str, Path]
_BREATH_CELLS = 9
_LUNG_SHARE_OF_CUBE = 0.85
_KEYPOINT_SIGMA_CUBE = 0.13


@dataclass(frozen=True)
class Dataset:
    cases: list[Case] = field(default_factory=list)
    pairs: list[CasePair] = field(default_factory=list)
    breaths: list[Tensor] = field(default_factory=list)

    def with_cases(self, cases: Sequence[Case]) -> "Dataset":
        """Each case replaced, in the pairs too, by the one at its position in `cases`."""
        new = dict(zip(self.cases, cases))
        pairs = [replace(p, fixed=new.get(p.fixed, p.fixed), moving=new.get(p.moving, p.moving)) for p in self.pairs]
        return Dataset(list(cases), pairs, self.breaths)


def load_datasets(table: Path, validation: Path | None, task: Task, validation_share: float) -> tuple[Dataset, Dataset]:
    """The training and the validation data. Without a table for it, validation takes the last rows."""
    rows = read_file_table(table, ["fixed"])
    if validation:
        held_out = read_file_table(validation, ["fixed"])
    else:
        held_out = [row for row in rows[len(rows) - int(validation_share * len(rows)) :] if _images(row)]
        unseen = set().union(*map(_images, held_out))
        rows = [row for row in rows if not _images(row) & unseen]
    data = _load(rows, task)
    if not data.cases:
        raise InputError(f"{table} leaves no images to train on; add rows, or lower validation_share.")
    return data, _load(held_out, task)


def digest_of(table: Path) -> str:
    """Of the rows and of the files that they name, wherever those are stored."""

    @cache
    def content(path: Path) -> str:
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        return "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)

    rows = [
        sorted((column, content(path)) for column, path in row.items()) for row in read_file_table(table, ["fixed"])
    ]
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def _images(row: Row) -> set[Path]:
    return {row[side] for side in ("fixed", "moving") if side in row}


def _load(rows: Sequence[Row], task: Task) -> Dataset:
    data, seen = Dataset(), set[Case]()
    load = cache(partial(load_cases, task=task))  # an image may be in many pairs
    for row in rows:
        sides = [side for side in ("fixed", "moving") if side in row or f"{side}_labels" in row]
        cases = [load(row.get(side), row.get(f"{side}_labels")) for side in sides]
        landmarks_mm = read_landmark_pair(row, task.dimension)
        if len(cases) == 2:
            data.pairs.append(pair_up(cases[0][0], cases[1][0], landmarks_mm, task))
            data.cases.extend(case for case, *_ in cases if case not in seen)
            seen.update(case for case, *_ in cases)
        elif cases:
            data.cases.extend(cases[0])  # listing a single image again draws it more often
        elif landmarks_mm:
            data.breaths.extend([_breath_mm(*landmarks_mm), _breath_mm(*landmarks_mm[::-1])])
    return data


def _breath_mm(start_mm: np.ndarray, end_mm: np.ndarray) -> Tensor:
    """A smooth field through the motion of lung keypoints, laid over the cube of any scan cropped to its lungs."""
    low, high, n = start_mm.min(0), start_mm.max(0), start_mm.shape[1]
    points = to_tensor((2 * (start_mm - low) / (high - low) - 1) * _LUNG_SHARE_OF_CUBE)
    knots = identity_points([_BREATH_CELLS + 3] * n, points.device) * (_BREATH_CELLS + 3) / _BREATH_CELLS
    nearness = (-torch.cdist(knots[0].flatten(1).T, points).square() / (2 * _KEYPOINT_SIGMA_CUBE**2)).softmax(1)
    return evaluate_bspline((nearness @ to_tensor(end_mm - start_mm)).T.reshape(knots.shape), [32] * n)
