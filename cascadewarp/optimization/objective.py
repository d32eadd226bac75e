"""The sum of several similarity terms, over the part of two scans that counts."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.optimization.terms import Residuals, Term, TermFactory
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping

type Starts = dict[str, Mapping]  # by the name that the report gives each

# The network and the headers know more than the fit shows, so their fit counts this many times.
_LEADS = {"network": 1.04, "as-placed": 1.04}


class Objective:
    def __init__(self, pair: ScanPair, spacing_mm: float, terms: Sequence[TermFactory]) -> None:
        self.pair = pair
        self.terms = [term for make in terms if (term := make(pair, spacing_mm))]
        self.shape = tuple(self.terms[0].fixed.shape[2:])
        self._fixed_weights = [resize(pair.fixed.weight_or_one, term.fixed.shape[2:]) for term in self.terms]

    def fit(self, mapping: Mapping) -> float:
        """Higher is better. What leaves the overlap counts as no match, so that fleeing it does not pay."""
        views = zip(self._views(mapping), self._fixed_weights)
        return float(sum(t.agreement(warped, w) * w.sum() / all_w.sum() for (t, warped, w), all_w in views))

    def choose(self, starts: Starts) -> tuple[str, Mapping]:
        """The start that fits best, with its name."""
        if len(starts) == 1:
            return next(iter(starts.items()))
        return max(starts.items(), key=lambda item: self.fit(item[1]) * _LEADS.get(item[0], 1))

    def residuals(self, mapping: Mapping) -> list[Residuals]:
        return [term.residuals(warped, weight) for term, warped, weight in self._views(mapping)]

    def _views(self, mapping: Mapping) -> Iterator[tuple[Term, Tensor, Tensor]]:
        """Each term, its moving features on the fixed grid, and how much each voxel counts."""
        shape, moving_weight = None, self.pair.moving.weight
        for term, fixed_weight in zip(self.terms, self._fixed_weights):
            if term.fixed.shape[2:] != shape:
                shape = term.fixed.shape[2:]
                points = mapping.points(shape)
                weight = inside(points).mul_(fixed_weight)
                if moving_weight is not None:
                    weight *= sample(moving_weight, points)
            yield term, sample(term.moving, points), weight
