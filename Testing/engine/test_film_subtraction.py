import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import array, like
from scipy import ndimage

import cascadewarp
from cascadewarp.optimization.cost_volume import LocalSearch, search_locally
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.display.film_legend import OUTLINE_RGB, UNREADABLE_RGB, legend
from cascadewarp.results.film_subtraction import subtract_films
from cascadewarp.tensors.arrays import to_array, to_tensor


def on_film(mask, film):
    return array(sitk.Resample(mask, film, interpolator=sitk.sitkNearestNeighbor)) > 0


def in_place(fixed, moving, negatives=()):
    return subtract_films(fixed, moving, Deformation(np.eye(3), None, fixed, moving), negatives)


def blob(film, x, y, sigma_pixels):
    rows, columns = np.indices(array(film).shape)
    return np.exp(-((columns - x * film.GetWidth()) ** 2 + (rows - y * film.GetHeight()) ** 2) / (2 * sigma_pixels**2))


@pytest.fixture(scope="module")
def unchanged(films):
    return in_place(films[1], films[1])


def test_a_film_minus_itself_is_blank_and_readable(unchanged):
    assert np.abs(array(unchanged.image)).max() < 1
    assert not array(unchanged.unreadable).any()
    assert 0.2 < array(unchanged.lungs).mean() < 0.7


def test_another_exposure_and_sharpening_leave_the_lungs_blank(films, unchanged):
    values = 3000 * (array(films[1]) / 4095) ** 0.8 + np.linspace(0, 200, films[1].GetWidth())
    sharpened = like(1.6 * values - 0.6 * ndimage.gaussian_filter(values, 6), films[1])
    found = in_place(sharpened, films[1])
    assert np.sqrt(np.mean(array(found.image)[on_film(unchanged.lungs, films[1])] ** 2)) < 0.07 * found.window[1]


@pytest.mark.parametrize("side", ["fixed", "moving"])
@pytest.mark.parametrize("finding", ["opacity", "haze"])
def test_a_wide_finding_keeps_its_contrast_whether_it_comes_or_goes(films, film_result, unchanged, finding, side):
    pair = dict(zip(("fixed", "moving"), films))
    film = pair[side]
    lungs = on_film((film_result.film_subtraction if side == "fixed" else unchanged).lungs, film)
    shape = blob(film, 0.27, 0.4, 22) if finding == "opacity" else ndimage.gaussian_filter(lungs * 1.0, 4)
    pair[side] = like(array(film) + 250 * shape, film)
    change = array(cascadewarp.register(**pair).subtraction) - array(film_result.subtraction)
    if side == "moving":
        shape, change = array(sitk.Resample(like(shape, film), films[0], film_result.transform)), -change
    assert 0.6 < change[shape > 0.8].mean() / (250 * shape[shape > 0.8].mean()) < 1.1


@pytest.mark.parametrize("scale", [1, 1 / 16, -1])
def test_the_picture_is_the_same_however_the_films_are_stored(films, scale):
    later = array(films[1]) + 400 * blob(films[1], 0.27, 0.4, 8)
    plain, stored = (
        in_place(like(factor * later + 5000, films[1]), films[1], ["fixed"] * (factor < 0)).picture(films[1])
        for factor in (1, scale)
    )
    assert np.abs(stored.astype(float) - plain).mean() < 0.5
    row, column = round(0.4 * films[1].GetHeight()), round(0.27 * films[1].GetWidth())
    assert stored[row, column, 0] > 170
    assert stored[row - 50, column, 0] == pytest.approx(128, abs=8)
    assert stored[-10, 10, 0] < 70
    assert (stored == OUTLINE_RGB).all(-1).sum() > 1000


def test_only_the_lung_whose_ribs_are_off_is_hatched(films, unchanged):
    values, half = array(films[1]), films[1].GetWidth() // 2
    shifted = like(np.hstack([np.roll(values, 11, 0)[:, :half], values[:, half:]]), films[1])
    found = in_place(films[1], shifted)
    unreadable, lungs = on_film(found.unreadable, films[1]), on_film(found.lungs, films[1])
    assert unreadable[:, :half].sum() > 0.6 * lungs[:, :half].sum()
    assert not unreadable[:, half + 40 :].any()
    assert (found.picture(films[1]) == UNREADABLE_RGB).all(-1).any()


def test_lung_that_the_moving_film_does_not_show_is_hatched(films):
    found = in_place(films[1], films[1][:, :230])
    unreadable, lungs = on_film(found.unreadable, films[1]), on_film(found.lungs, films[1])
    assert np.array_equal(unreadable[240:], lungs[240:])
    assert lungs[240:].any()
    assert np.abs(array(found.image)).max() < 1


def test_the_legend_follows_the_dates():
    assert legend("moving").brighter == "Brighter: denser now"
    assert legend("fixed").darker == "Darker: denser now"


@pytest.mark.parametrize("shift", [(2, -4), (-1, 5)])
def test_the_search_finds_a_shift_of_more_than_half_a_period(shift):
    rng = np.random.default_rng(0)
    stripes = np.sin(np.arange(60) * 2 * np.pi / 7)[:, None] + 4 * ndimage.gaussian_filter(rng.normal(size=(60, 48)), 1)
    fixed, moving = (to_tensor(each)[None, None] for each in (stripes, np.roll(stripes, shift, (1, 0))))
    with torch.inference_mode():
        found = search_locally(fixed, moving, LocalSearch(reach_pixels=(3, 6), sharpness=8, field_sigma_cells=1))
    assert to_array(found)[0, :, 4:-4, 4:-4].mean((1, 2)) * (24, 30) == pytest.approx(shift, abs=0.2)
