import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, determinants, inner_points, known_warp, like, mean_distance, moved

import cascadewarp
from cascadewarp.examples import NODULE_CUBE

PIXEL_MM = 0.8


@pytest.mark.parametrize(("quality", "limit_pixels"), [("fast", 3), ("standard", 0.7), ("best", 0.5)])
def test_a_known_warp_is_recovered(films, quality, limit_pixels):
    moving = films[1]
    truth, points = known_warp(moving, 12), inner_points(moving, 0.6)
    result = cascadewarp.register(sitk.Resample(moving, truth), moving, quality=quality)
    assert mean_distance(points, moved(truth, points)) > 15 * PIXEL_MM
    assert mean_distance(moved(result.transform, points), moved(truth, points)) < limit_pixels * PIXEL_MM
    assert result.report["verdict"] == "ok"
    assert result.report["task"] == "chest-xray"


def test_the_saved_transform_reproduces_the_warped_image(films, film_result, tmp_path):
    film_result.save(tmp_path)
    warped = sitk.ReadImage(tmp_path / "warped.nrrd")
    again = sitk.Resample(films[1], films[0], sitk.ReadTransform(tmp_path / "transform.h5"))
    inside = array(again) > 0
    assert np.abs(array(again) - array(warped))[inside].max() <= 1
    assert (warped.GetSize(), warped.GetPixelID()) == (films[0].GetSize(), films[1].GetPixelID())


def test_the_jacobian_is_the_transforms_without_the_magnification(films, film_result):
    expected = determinants(film_result.transform, films[0])
    assert expected.min() > 0
    assert np.abs(array(film_result.jacobian) * film_result.report["jacobian_divided_by"] - expected).mean() < 0.01
    assert array(film_result.jacobian).mean() == pytest.approx(1, abs=0.03)


def test_the_subtraction_shows_the_new_nodule_bright_and_blanks_the_non_overlap(films, film_result):
    difference = array(film_result.subtraction)
    column, row = ((np.array(NODULE_CUBE[:2]) + 1) / 2 * films[0].GetSize()).astype(int)
    assert difference[row - 2 : row + 3, column - 2 : column + 3].mean() > 0.8 * 500  # as planted, after the exposure
    assert np.abs(difference).mean() < 25
    outside = array(sitk.Resample(films[1] * 0 + 1, films[0], film_result.transform, sitk.sitkNearestNeighbor)) == 0
    assert outside.any()
    assert not difference[outside].any()


@pytest.mark.parametrize("quality", ["fast", "standard"])
def test_new_nodules_draw_no_tissue_towards_them(films, quality):
    rows, columns = np.indices(array(films[0]).shape)
    centers = np.array([(x, y) for x in (0.25, 0.7) for y in (0.25, 0.4, 0.55)]) * films[0].GetSize()
    distances_mm = [PIXEL_MM * np.hypot(columns - x, rows - y) for x, y in centers]
    nodules = sum(np.sqrt(np.maximum(1 - (distance_mm / 9) ** 2, 0)) for distance_mm in distances_mm)
    plain, planted = (
        cascadewarp.register(like(array(films[0]) + contrast * nodules, films[0]), films[1], quality=quality)
        for contrast in (0, 600)
    )
    points = np.array([films[0].TransformContinuousIndexToPhysicalPoint(center) for center in centers.tolist()])
    assert mean_distance(moved(plain.transform, points), moved(planted.transform, points)) < 0.5 * PIXEL_MM


def as_negative(film):
    return like((4095 - array(film)).astype(np.uint16), film)


def as_color(film):
    gray = sitk.Cast(film / 16, sitk.sitkUInt8)
    return sitk.Compose(gray, gray, gray, gray * 0 + 200)


def with_white_border(film):
    return sitk.ConstantPad(film, [60, 10], [90, 120], 4095)


def stored_sideways(film):
    return sitk.Flip(sitk.PermuteAxes(film, [1, 0]), [True, False])


def with_gaps(film):
    return like(np.where(np.random.default_rng(0).random(array(film).shape) < 0.01, np.nan, array(film)), film)


@pytest.mark.parametrize(
    "store", [as_negative, as_color, with_white_border, stored_sideways, with_gaps, sitk.JoinSeries]
)
def test_storage_does_not_change_the_answer(films, film_result, store):
    result, points = cascadewarp.register(films[0], store(films[1])), inner_points(films[0])
    assert mean_distance(moved(result.transform, points), moved(film_result.transform, points)) < 0.5 * PIXEL_MM
    assert result.report["negatives"] == (["moving"] if store is as_negative else [])
    assert np.abs(array(result.subtraction))[100:-100, 100:-100].mean() < 30


def test_spacing_means_nothing_on_a_film(films, film_result):
    moving = sitk.Image(films[1])
    moving.SetSpacing([1e-3, 25.4 / 72])
    assert np.abs(array(cascadewarp.register(films[0], moving).warped) - array(film_result.warped)).mean() < 0.5


def test_polarity_can_be_overridden(films):
    assert cascadewarp.register(*films, polarity="invert-both").report["negatives"] == ["fixed", "moving"]


@pytest.mark.parametrize("quality", ["fast", "standard"])
def test_affine_only_gives_an_affine(films, film_result, quality):
    result, points = cascadewarp.register(*films, affine_only=True, quality=quality), inner_points(films[0])
    assert isinstance(result.transform, sitk.AffineTransform)
    assert mean_distance(moved(result.transform, points), moved(film_result.transform, points)) < 8 * PIXEL_MM
    assert np.allclose(array(result.jacobian), 1, atol=1e-4)


@pytest.mark.parametrize("quality", ["fast", "standard"])
def test_smoothness_smooths(films, quality):
    fixed = sitk.Resample(films[1], known_warp(films[1], 25))
    flexible, stiff = (cascadewarp.register(fixed, films[1], smoothness=s, quality=quality) for s in (0, 1))
    assert array(stiff.jacobian).std() < 0.9 * array(flexible.jacobian).std()


def test_a_mask_decides_what_is_matched(films):
    """The two halves of the film move in opposite directions; the affine follows the masked one."""
    values, half = array(films[1]), films[1].GetWidth() // 2
    fixed = like(np.hstack([np.roll(values, 6, 0)[:, :half], np.roll(values, -6, 0)[:, half:]]), films[1])
    left = np.zeros(values.shape, np.uint8)
    left[:, : half - 30] = 1
    for mask, shift in [(left, -6), (left[:, ::-1], 6)]:
        transform = cascadewarp.register(fixed, films[1], fixed_mask=like(mask, fixed), affine_only=True).transform
        center = inner_points(fixed, 0, 1)
        assert (moved(transform, center) - center)[0, 1] == pytest.approx(shift * PIXEL_MM, abs=1.5 * PIXEL_MM)


def test_inputs_stay_as_they_were_and_give_the_same_result_again(films, film_result):
    fixed, moving = (sitk.Cast(film, sitk.sitkFloat32) for film in films)
    before = sitk.Hash(fixed), sitk.Hash(moving)
    result, points = cascadewarp.register(fixed, moving), inner_points(fixed)
    assert np.array_equal(moved(result.transform, points), moved(film_result.transform, points))
    assert (sitk.Hash(fixed), sitk.Hash(moving)) == before


def test_progress_rises_to_one_and_can_cancel(films):
    fractions = []
    cascadewarp.register(*films, progress=lambda fraction, stage: fractions.append(fraction))
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)

    def cancel(fraction, stage):
        if stage == "Refining":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        cascadewarp.register(*films, progress=cancel)


def test_unrelated_and_identical_images_are_not_ok(films):
    noise = like(np.random.default_rng(0).random(array(films[0]).shape), films[0])
    assert cascadewarp.register(films[0], noise).report["verdict"] == "failed"
    assert cascadewarp.register(films[0], films[0]).report["verdict"] == "check"


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_film_whose_pixels_are_turned_gives_the_same_answer(films, film_result, turns):
    """As from a scanner or a phone, where no header that ITK reads says which way is up."""
    turned = sitk.GetImageFromArray(np.rot90(array(as_negative(films[1])), turns))
    result = cascadewarp.register(films[0], turned)
    assert np.abs(4095 - array(result.warped) - array(film_result.warped))[60:-60, 60:-60].mean() < 5
    assert result.report["verdict"] == "ok"
    assert f"turned by {360 - 90 * turns}°" in " ".join(result.report["warnings"])
    assert array(result.jacobian).min() > 0


def test_a_mirrored_film_is_not_ok(films):
    report = cascadewarp.register(films[0], like(array(films[1])[:, ::-1], films[1])).report
    assert report["verdict"] == "check"
    assert "mirrored" in " ".join(report["warnings"])
