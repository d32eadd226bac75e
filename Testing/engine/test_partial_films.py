import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, inner_points, like, mean_distance, moved

import cascadewarp

PIXEL_MM = 0.8
PARTS = {
    "no bases": np.s_[:, :230],
    "no apices": np.s_[:, 150:],
    "one lung": np.s_[:230, :],
    "enlarged": np.s_[20:300, 20:320],
}


def error_pixels(result, intact, points):
    return mean_distance(moved(result.transform, points), moved(intact.transform, points)) / PIXEL_MM


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_a_part_of_a_film_lands_where_the_whole_does(films, film_result, part, side):
    pair = dict(zip(("fixed", "moving"), films))
    pair[side] = pair[side][PARTS[part]]
    result = cascadewarp.register(**pair)
    assert error_pixels(result, film_result, inner_points(pair[side], 0.6)) < 1.5
    assert array(result.jacobian).min() > 0


def test_two_different_parts_are_matched_where_they_overlap(films, film_result):
    result = cascadewarp.register(films[0][:, :300], films[1][:, 130:])
    assert error_pixels(result, film_result, inner_points(films[0][:, 130:300], 0.6)) < 1.5


def test_a_part_may_be_stored_on_its_side(films):
    part = films[1][PARTS["no bases"]]
    upright, turned = (
        array(cascadewarp.register(films[0], sitk.GetImageFromArray(np.rot90(array(part), turns))).warped)
        for turns in (0, 1)
    )
    assert np.abs(turned - upright)[60:180, 60:-60].mean() < 10


@pytest.mark.parametrize("strip", [np.s_[:, 200:232], np.s_[100:132, :]])
def test_a_sliver_of_a_film_is_not_ok(films, strip):
    assert cascadewarp.register(films[0], films[1][strip]).report["verdict"] != "ok"
    assert cascadewarp.register(films[0][strip], films[1], quality="fast").report["verdict"] != "ok"


def test_a_mask_applies_to_a_part(films, film_result):
    part = films[0][PARTS["no bases"]]
    mask = np.zeros(array(films[0]).shape, np.uint8)
    mask[:, :230] = 1
    result = cascadewarp.register(part, films[1], fixed_mask=like(mask, films[0]))
    assert result.report["masks"] == ["fixed"]
    assert error_pixels(result, film_result, inner_points(part[:230, :], 0.6)) < 1.5


def test_a_whole_film_with_oblong_pixels_is_not_taken_for_a_part(films, film_result):
    narrow = sitk.GetImageFromArray(array(sitk.BinShrink(films[1], [2, 1])))
    fractions = []
    result = cascadewarp.register(films[0], narrow, progress=lambda fraction, stage: fractions.append(fraction))
    assert np.abs(array(result.warped) - array(film_result.warped))[60:-60, 60:-60].mean() < 20
    assert (result.report["verdict"], fractions) == ("ok", sorted(fractions))


@pytest.mark.parametrize("part", ["no bases", "no apices"])
def test_a_film_that_cuts_off_the_lungs_is_not_ok(films, part):
    report = cascadewarp.register(films[0], films[1][PARTS[part]]).report
    assert report["verdict"] != "ok"
    assert [warning for warning in report["warnings"] if "cuts off" in warning] == [
        "The moving film cuts off part of the lungs."
    ]


def test_the_report_shows_no_black_holes_in_the_lungs_of_a_part(films):
    """With no air in view, the darkest lung lies below the part's own display window."""
    panels = cascadewarp.register(films[0], films[1][50:425, 75:]).pictures()["film"]
    fixed, warped = (np.asarray(panels[name], float)[110:300, 90:330] for name in ("fixed", "warped"))
    assert (fixed - warped > 50).mean() < 0.003
