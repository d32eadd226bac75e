import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, inner_points, known_warp, like, mean_distance, moved

import cascadewarp

PIXEL_MM = 0.8
QUALITIES = "fast", "standard", "best"


def turn_and_shift(film, angle=0.06, shift_mm=(7.3, -5.1)):
    return sitk.Euler2DTransform(inner_points(film, 0, 1)[0].tolist(), angle, shift_mm)


def noisy(film, seed):
    return like(array(film) + np.random.default_rng(seed).normal(0, 40, array(film).shape), film)


def moved_copy(film, move):
    return noisy(sitk.Resample(film, move, sitk.sitkBSpline, 0, sitk.sitkFloat32, True), 1)


def worst_pixels(result, truth):
    points = inner_points(result.fixed, 0.7)
    return np.linalg.norm(moved(result.transform, points) - moved(truth, points), axis=1).max() / PIXEL_MM


@pytest.mark.parametrize("quality", QUALITIES)
def test_a_film_against_itself_stays_where_it_is(films, quality):
    result = cascadewarp.register(films[1], films[1], quality=quality)
    assert worst_pixels(result, sitk.AffineTransform(2)) < 0.1


@pytest.mark.parametrize("quality", QUALITIES)
def test_a_noisy_moved_copy_gives_the_move(films, quality):
    move = turn_and_shift(films[1])
    result = cascadewarp.register(moved_copy(films[1], move), noisy(films[1], 2), quality=quality)
    assert worst_pixels(result, move) < 0.1


def test_a_small_local_motion_is_not_taken_for_noise(films):
    rows, columns = np.indices(array(films[1]).shape)
    drop_mm = 4 * np.exp(-((rows - 250) ** 2 + (columns - 120) ** 2) / (2 * 40**2))
    field = sitk.Compose(like(0 * drop_mm, films[1]), like(drop_mm, films[1]))
    move = sitk.DisplacementFieldTransform(field)
    assert worst_pixels(cascadewarp.register(moved_copy(films[1], move), films[1]), move) < 1.5


@pytest.mark.parametrize("quality", ["fast", "standard"])
@pytest.mark.parametrize("motion", ["rigid", "affine"])
def test_a_linear_fit_gives_the_move(films, motion, quality):
    move = turn_and_shift(films[1])
    if motion == "affine":
        move = sitk.AffineTransform([1.05, 0.04, -0.02, 0.96], move.GetTranslation(), move.GetCenter())
    result = cascadewarp.register(moved_copy(films[1], move), films[1], quality=quality, **{f"{motion}_only": True})
    assert (result.report.motion, result.report.verdict) == (motion, "ok")
    assert worst_pixels(result, move) < 0.2


def test_rigid_only_stays_rigid_between_films_that_differ_in_scale_and_shape(films):
    assert cascadewarp.register(films[0][20:, 10:-50], films[1], rigid_only=True).report.motion == "rigid"


def test_a_start_is_gone_on_from(films):
    truth, points = known_warp(films[1], 8), inner_points(films[1], 0.6)
    start = truth.GetNthTransform(0)
    result = cascadewarp.register(sitk.Resample(films[1], truth), films[1], start=start)
    assert mean_distance(moved(result.transform, points), moved(truth, points)) < 0.7 * PIXEL_MM
    assert result.report.start == "file"


def test_a_film_that_is_trusted_as_placed_is_not_moved_from_there(films):
    result = cascadewarp.register(noisy(films[1], 1), films[1], start="as-placed")
    assert result.report.start == "as-placed"
    assert worst_pixels(result, sitk.AffineTransform(2)) < 0.5
