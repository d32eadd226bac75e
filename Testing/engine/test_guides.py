import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, determinants, inner_points, like, mean_distance, moved
from scipy import ndimage

import cascadewarp
from cascadewarp import Guides, InputError, correct
from cascadewarp.files.segments import Segment
from cascadewarp.results.result import Result


def ball(image, center, radius_mm, name=None, stretch=1):
    geometry = image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    offsets = (array(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry)) - center) / stretch
    return Segment(like((np.linalg.norm(offsets, axis=-1) < radius_mm).astype(np.uint8), image), 1, name)


def pulled(result, points, shifts):
    return Guides(points_mm=(points, moved(result.transform, points) + shifts))


@pytest.fixture(scope="module")
def middle(chests):
    return inner_points(chests[0], 0, 1)


@pytest.mark.parametrize("shift_mm", [2, 10, 25, 40])
def test_a_point_is_reached_without_a_fold_and_nothing_far_from_it_moves(chest_result, middle, shift_mm):
    direction = np.random.default_rng(shift_mm).normal(size=3)
    guides = pulled(chest_result, middle, shift_mm * direction / np.linalg.norm(direction))
    corrected = correct(chest_result, guides)
    assert mean_distance(moved(corrected.transform, middle), guides.points_mm[1]) < 0.2
    points = inner_points(chest_result.fixed, 0.9, 3000)
    far = points[np.linalg.norm(points - middle, axis=1) > 60]
    assert np.linalg.norm(moved(corrected.transform, far) - moved(chest_result.transform, far), axis=1).max() < 0.5
    assert determinants(corrected.transform, corrected.fixed).min() > 0
    assert chest_result.report.guides is None


def test_a_point_beside_a_sliding_surface_moves_only_its_own_side(chest_result):
    values = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 1500, (60, 50, 60)), 1.2) + 500
    slid = values.copy()
    slid[:, :, 30:] = np.roll(values[:, :, 30:], 4, 0)  # 12 mm toward the head, for all x above 88.5 mm
    fixed, moving = (sitk.GetImageFromArray(each) for each in (values, slid))
    for image in (fixed, moving):
        image.SetSpacing([3, 3, 3])
    still = Result(fixed, moving, sitk.AffineTransform(3), chest_result.report, np.eye(4), None)
    point, slide = np.array([[97.0, 75, 90]]), np.array([0, 0, 12])
    corrected = correct(still, Guides(points_mm=(point, point + slide)))
    beside, wall = point + np.array([[18, 0, 0], [8, 15, 0]]), point - np.array([[18, 0, 0], [18, 0, 15]])
    assert mean_distance(moved(corrected.transform, beside), beside + slide) < 2
    assert mean_distance(moved(corrected.transform, wall), wall) < 1


def test_points_on_a_film_are_reached(film_result):
    points, pixel = inner_points(film_result.fixed, 0.6, 8), film_result.moving.GetSpacing()[0]
    guides = pulled(film_result, points, np.random.default_rng(1).normal(0, 3 * pixel, points.shape))
    corrected = correct(film_result, guides)
    assert np.linalg.norm(moved(corrected.transform, points) - guides.points_mm[1], axis=1).max() < pixel / 2
    assert determinants(corrected.transform, corrected.fixed).min() > 0


def test_points_that_change_places_are_named_and_left_out(chest_result, middle):
    points = middle + np.array([[0, 0, 0], [12, 0, 0], [0, 70, 0]])
    targets = moved(chest_result.transform, points)[[1, 0, 2]] + [0, 0, 3]
    corrected = correct(chest_result, Guides(points_mm=(points, targets), point_names=["Apex", "Hilum", "Rib"]))
    assert corrected.report.verdict == "check"
    assert "contradict one another: Apex and Hilum" in corrected.report.warnings[0]
    assert [row["status"] for row in corrected.report.guides] == ["left out", "left out", "met"]
    mended = correct(corrected, Guides(points_mm=(points[2:], targets[2:])))
    assert (mended.report.verdict, mended.report.warnings) == ("ok", chest_result.report.warnings)


def test_guides_never_improve_the_verdict(chest_result, middle):
    doubted = replace(chest_result, report=replace(chest_result.report, verdict="check"))
    assert correct(doubted, pulled(doubted, middle, 1)).report.verdict == "check"


@pytest.mark.parametrize("shift_mm", [4, 24])
def test_a_contour_is_laid_on_its_counterpart(chest_result, middle, shift_mm):
    fixed = ball(chest_result.fixed, middle[0], 24, "Mass")
    center = moved(chest_result.transform, middle)[0] + [shift_mm, 0, 0]
    moving = ball(chest_result.moving, center, 20, "Mass", stretch=[1, 1.3, 0.9])
    corrected = correct(chest_result, Guides(contours=([fixed], [moving])))
    a, b = (
        array(fixed.layer),
        array(sitk.Resample(moving.layer, fixed.layer, corrected.transform, sitk.sitkNearestNeighbor)),
    )
    assert 2 * (a * b).sum() / (a.sum() + b.sum()) > 0.93
    assert determinants(corrected.transform, corrected.fixed).min() > 0


def test_a_rigid_segment_keeps_its_shape_and_one_without_a_counterpart_follows_its_surroundings(chest_result, middle):
    dented = correct(chest_result, pulled(chest_result, middle, [8, 0, 0]))
    segment = ball(chest_result.fixed, middle[0], 25)
    points = middle + np.random.default_rng(0).uniform(-14, 14, (60, 3))

    def strain_mm(result):
        ends = moved(result.transform, points)
        return np.abs(np.subtract(*(np.linalg.norm(each[1:] - each[:-1], axis=1) for each in (points, ends)))).max()

    assert strain_mm(dented) > 2
    assert strain_mm(correct(dented, Guides(rigid=([segment], [])))) < 0.3
    released = correct(dented, Guides(unmatched=([segment], [])))
    assert mean_distance(moved(released.transform, middle), moved(chest_result.transform, middle)) < 3


def test_three_rough_points_rescue_a_failed_alignment(chests):
    fixed = sitk.BinShrink(chests[0], [2, 2, 2])
    truth = sitk.Euler3DTransform(inner_points(fixed, 0, 1)[0].tolist(), 1.0, 0.3, 0.8, [40, 0, 0])
    moving = sitk.Image(fixed)
    moving.SetOrigin(truth.TransformPoint(fixed.GetOrigin()))
    moving.SetDirection((np.reshape(truth.GetMatrix(), (3, 3)) @ np.reshape(fixed.GetDirection(), (3, 3))).ravel())
    clicks, others = np.split(inner_points(fixed, 0.6), [3])
    rough = moved(truth, clicks) + np.random.default_rng(0).normal(0, 2, (3, 3))
    choices = {"start": "as-placed", "task": "general", "quality": "fast", "patients": "same"}
    result = cascadewarp.register(fixed, moving, guide_landmarks=(clicks, rough), **choices)
    assert result.report.start == "guides"
    assert mean_distance(moved(result.transform, others), moved(truth, others)) < 1


def test_guides_from_files_are_listed_in_the_saved_report(films, film_result, tmp_path):
    point = inner_points(films[0], 0.3, 1)
    files = tmp_path / "here.csv", tmp_path / "there.csv"
    for path, points in zip(files, pulled(film_result, point, 2 * films[1].GetSpacing()[0]).points_mm):
        np.savetxt(path, points, delimiter=",", header="x,y", comments="")
    cascadewarp.register(*films, guide_landmarks=files).save(tmp_path / "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    (row,) = report["guides"]
    assert (row["status"], row["before"]) == ("met", pytest.approx(8**0.5, abs=0.2))
    assert report["inputs"]["moving_guide_landmarks"] == "there.csv"


def test_a_rigid_only_result_stays_rigid(chests, middle):
    rigid = cascadewarp.register(*chests, rigid_only=True, quality="fast")
    guides = pulled(rigid, middle, [3, 0, 0])
    corrected = correct(rigid, guides)
    assert (corrected.report.motion, corrected.transform.IsLinear()) == ("rigid", True)
    assert mean_distance(moved(corrected.transform, middle), guides.points_mm[1]) < 0.01


def test_unusable_guides_are_refused(chest_result, middle):
    liver, spleen = (ball(chest_result.fixed, middle[0], 20, name) for name in ("Liver", "Spleen"))
    empty = ball(chest_result.fixed, middle[0], 0, "Liver")
    for guides, message in [
        (Guides(points_mm=(middle, np.vstack([middle, middle]))), "1 fixed and 2 moving"),
        (Guides(points_mm=(middle, middle + 5000)), "Point 1 lies outside the moving image"),
        (Guides(points_mm=(middle[:, :2], middle[:, :2])), r"give \(count, 3\)"),
        (Guides(points_mm=(middle, middle), only_start=True), "three pairs"),
        (Guides(contours=([liver], [spleen])), "No guide contour is on both"),
        (Guides(contours=([liver], [empty])), "Liver is empty on the moving image"),
    ]:
        with pytest.raises(InputError, match=message):
            correct(chest_result, guides)
