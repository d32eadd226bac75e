import numpy as np
import pytest
import torch

from cascadewarp.anatomy.coverage import covers_organs_unequally
from cascadewarp.anatomy.organs import sizes_of, with_shared_organs
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.optimization.agreement import outline_agreement
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.raster import Raster


def scan_with(*sizes_ml):
    """A cube of one liter in voxels of one milliliter, with a channel for each organ."""
    values = (torch.arange(1000) < torch.tensor(sizes_ml)[:, None]).float().view(1, -1, 10, 10, 10)
    organs = Raster(values, np.diag([50.0, 50, 50, 1]))
    return Scan(organs.with_values(values[:, :1]), np.eye(4), anatomy=organs, organ_sizes=sizes_of(organs))


@pytest.mark.parametrize(
    ("fixed", "moving", "fixed_after", "moving_after"),
    [
        pytest.param((900, 150), (700, 40), (900, 150), (700, 40), id="smaller, but there"),
        pytest.param((900, 150), (700, 20), (900, 0), (700, 0), id="a remnant in the moving scan"),
        pytest.param((0, 150), (700, 160), (0, 150), (0, 160), id="missing from the fixed scan"),
        pytest.param((900, 0), (0, 160), (900, 0), (0, 160), id="none shared"),
    ],
)
def test_an_organ_that_one_scan_lacks_is_matched_in_neither(fixed, moving, fixed_after, moving_after):
    scans = with_shared_organs(scan_with(*fixed), scan_with(*moving), least_ratio=0.2)
    assert [sizes_of(scan.anatomy) for scan in scans] == [pytest.approx(fixed_after), pytest.approx(moving_after)]


@pytest.mark.parametrize(
    ("fixed_ml", "moving_ml", "shift_cube", "unequal"),
    [(600, 500, 0, False), (600, 200, 0, True), (200, 600, 0, True), (600, 600, 0.2, False), (600, 600, 0.8, True)],
)
def test_organs_that_one_scan_shows_only_in_part_are_noticed(fixed_ml, moving_ml, shift_cube, unequal):
    for sign in (-1, 1):  # out of the moving scan, or out of the fixed one
        affine = torch.eye(4)[None]
        affine[0, 2, 3] = sign * shift_cube
        pair = ScanPair(scan_with(fixed_ml), scan_with(moving_ml))
        assert covers_organs_unequally(pair, Mapping(affine)) == unequal


@pytest.mark.parametrize(("shift_cube", "dice"), [(0, 2 * 400 / 1000), (0.4, 2 * 200 / 800), (-0.4, 1)])
def test_outlines_are_compared_only_where_the_scans_overlap(shift_cube, dice):
    affine = torch.eye(4)[None]
    affine[0, 2, 3] = shift_cube
    pair = ScanPair(scan_with(600), scan_with(400))
    assert outline_agreement(pair, Mapping(affine)) == pytest.approx(dice, abs=0.01)
