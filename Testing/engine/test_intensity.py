"""Telling CT from other volumes, and finding its Hounsfield scale."""

import numpy as np
import pytest
import SimpleITK as sitk

from cascadewarp.files.header import TAGS
from cascadewarp.files.intensity import background_value, hounsfield_offset, is_ct


@pytest.mark.parametrize("shift", [0, 1000, 1024])
def test_a_shifted_ct_is_known_by_its_pixels(chests, shift):
    stored = chests[1] + shift
    assert hounsfield_offset(stored) == -shift
    assert background_value(stored) == shift - 1000


def test_an_image_with_values_spread_round_1000_is_no_ct():
    values = np.random.default_rng(0).gamma(8, 125, (40, 40, 40))
    values[:15] = 0
    assert not is_ct(sitk.GetImageFromArray(values))


def test_a_stated_modality_goes_before_the_pixels(chests):
    phase_map, uncalibrated = sitk.Image(chests[1]), sitk.Abs(chests[1] + 1000) // 8
    phase_map.SetMetaData(TAGS["Modality"], "MR")
    uncalibrated.SetMetaData(TAGS["Modality"], "CT")
    assert not is_ct(phase_map)
    assert is_ct(uncalibrated)
