"""The shape of boolean volumes, against SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from cascadewarp.anatomy.masks import dilated, eroded, reaching_a_corner, signed_distances

IN_SLICE = ndimage.generate_binary_structure(3, 1) * np.array([0, 1, 0])[:, None, None]


@pytest.fixture(params=range(4))
def mask(request):
    return ndimage.gaussian_filter(np.random.default_rng(request.param).normal(size=(9, 30, 24)), 1) > -0.03


def test_masks_grow_and_shrink_along_the_chosen_axes(mask):
    assert np.array_equal(dilated(mask, (1, 2)), ndimage.binary_dilation(mask, IN_SLICE))
    assert np.array_equal(eroded(mask, range(3)), ndimage.binary_erosion(mask, border_value=1))


def test_what_reaches_no_corner_is_a_hole_in_its_slice(mask):
    mask = np.pad(mask, 1)
    filled = ~reaching_a_corner(~mask)
    assert filled.sum() > mask.sum()
    assert np.array_equal(filled, ndimage.binary_fill_holes(mask, IN_SLICE))


def test_distances_beyond_a_mask_are_euclidean(mask):
    assert np.allclose(signed_distances(mask).clip(0), ndimage.distance_transform_edt(~mask), atol=1e-5)


def test_all_is_far_from_an_empty_mask_and_nothing_from_a_full_one():
    assert signed_distances(np.zeros((4, 5, 6), bool)).min() > 100
    assert signed_distances(np.ones((4, 5, 6), bool)).max() <= 0
