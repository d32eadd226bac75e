import numpy as np
import pytest
import torch

from cascadewarp.anatomy.organs import sizes_of, with_shared_organs
from cascadewarp.geometry.raster import Raster
from cascadewarp.scan import Scan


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
