"""Teaching the likeness network, from follow-up pairs: each film should pick its own patient out of the batch."""

from dataclasses import dataclass

import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from torch.nn import functional

from cascadewarp.anatomy.likeness import MAYBE_TWO_BELOW, chest_points, framed_chest
from cascadewarp.errors import InputError
from cascadewarp.networks.likeness import Likeness
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import sample
from cascadewarp.training.augmentation import random_points_mm
from cascadewarp.training.cases import Case
from cascadewarp.training.config import Pose, TrainingConfig
from cascadewarp.training.dataset import Dataset
from cascadewarp.training.views import draw_view

_REGION_CELLS = 4
_REGION_SHARPNESS = 12
_OVERALL_SHARPNESS = 30


@dataclass
class LikenessObjective:
    network: Likeness
    config: TrainingConfig
    spacing_mm: float
    data: Dataset  # with the lungs as labels, like `held_out`
    held_out: Dataset
    device: torch.device

    def __post_init__(self) -> None:
        self._patients = [films for films in _by_patient(self.data) if len(films) > 1]
        if len(self._patients) < 2:
            raise InputError("The likeness network learns from pairs of at least two patients; fill the moving column.")
        if len(_by_patient(self.held_out)) < 3 or not self.held_out.pairs:
            raise InputError("The likeness network is calibrated on pairs of three other patients; give --validation.")

    def losses(self) -> dict[str, Tensor]:
        """Each region is judged alone too, or the few cells that tell the training patients apart would suffice."""
        shares = torch.tensor([len(films) - 1.0 for films in self._patients]).sqrt()
        chosen = torch.multinomial(shares, min(max(2, self.config.batch_size), len(shares))).tolist()
        films = [films[k] for films in (self._patients[n] for n in chosen) for k in torch.randperm(len(films))[:2]]
        shared = self._random_points(self.config.augmentation)  # by the whole batch, or it would give each pair away
        descriptors = self.network(torch.cat([self._view(film, shared) for film in films]))
        cosines = self.network.compare_cells(descriptors[::2], descriptors[1::2])
        regions = functional.avg_pool2d(cosines, _REGION_CELLS)
        return {
            "regions": _contrastive_loss(_REGION_SHARPNESS * regions.flatten(2)),
            "overall": 0.3 * _contrastive_loss(_OVERALL_SHARPNESS * self.network.overall(cosines)[..., None]),
        }

    def validate(self) -> dict[str, float]:
        """Calibrates the network on the held-out strangers, and gives the shares of pairs that then raise no doubt."""
        patients, network = _by_patient(self.held_out), self.network
        cases = [case for films in patients for case in films]
        patient = torch.tensor([number for number, films in enumerate(patients) for _ in films])
        chests = torch.cat([framed_chest(case.frame, _lungs(case), network.architecture.side) for case in cases])
        scores = network.table(chests.to(self.device)).cpu()
        strangers = scores[patient[:, None] != patient]
        own = torch.stack([scores[cases.index(pair.fixed), cases.index(pair.moving)] for pair in self.held_out.pairs])
        network.stranger_mean.copy_(strangers.mean())
        network.stranger_deviation.copy_(strangers.std())
        limit = strangers.mean() + MAYBE_TWO_BELOW * strangers.std()
        return {
            "validation_pairs_passed": float((own >= limit).float().mean()),
            "validation_strangers_passed": float((strangers >= limit).float().mean()),
        }

    def _view(self, film: Case, shared: Tensor) -> Tensor:
        points = chest_points(_lungs(film).to(self.device), sample(shared, self._random_points(self.config.motion)))
        half_extent_mm = to_tensor(film.frame.extent_mm[::-1] / 2).view(1, 2, 1, 1).to(self.device)
        return draw_view(film, points * half_extent_mm, self.spacing_mm, self.config)[0]

    def _random_points(self, pose: Pose) -> Tensor:
        """In the cube of a framed chest."""
        side = self.network.architecture.side
        return random_points_mm((side, side), self.spacing_mm, pose, self.device) / (side * self.spacing_mm / 2)


def _by_patient(data: Dataset) -> list[list[Case]]:
    """Films that a chain of pairs connects are of one patient."""
    groups = DisjointSet(range(len(data.cases)))
    number_of = {case: number for number, case in enumerate(data.cases)}
    for pair in data.pairs:
        groups.merge(number_of[pair.fixed], number_of[pair.moving])
    return [[data.cases[number] for number in sorted(group)] for group in groups.subsets()]


def _lungs(film: Case) -> Tensor:
    assert film.labels is not None
    return (film.labels.values > 0).float()


def _contrastive_loss(logits: Tensor) -> Tensor:
    """`logits` is ``(patient, patient, region)``. Each true pair meets all strangers, since one limit serves all."""
    count = len(logits)
    is_own = torch.eye(count, dtype=torch.bool, device=logits.device)
    strangers = (logits[~is_own].exp().sum(0) / count).log()
    return functional.softplus(strangers - logits[is_own]).mean()
