"""Everything that follows from a transform, on transforms whose answers are known."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, determinants, inner_points, like, moved
from scipy import ndimage, stats
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from test_command_line import assert_refused, contents, run

import cascadewarp
from cascadewarp.files.landmarks import read_landmarks
from cascadewarp.results.itk_transform import field_raster, to_transform
from cascadewarp.results.metrics import mutual_information_bits
from cascadewarp.results.report import Report
from cascadewarp.results.scores import compare_masks

REPORT = {
    "cascadewarp": "0",
    "verdict": "ok",
    "warnings": [],
    "task": "general",
    "weights": "mine.npz",
    "calibrated": True,
    "negatives": [],
    "same_contrast": True,
    "jacobian_divided_by": 1.0,
    "seconds": 1.0,
    "device": "cpu",
    "start": "alignment",
    "quality": "standard",
    "affine_only": False,
    "smoothness": 0.5,
    "weights_sha256": None,
    "masks": [],
    "created": "2020-01-01T00:00:00+00:00",
    "versions": {},
    "overlap": 1.0,
    "local_correlation": 0.9,
}


def centered(values, spacing, degrees=0, is_vector=False):
    image = sitk.GetImageFromArray(values, is_vector)
    n = image.GetDimension()
    image.SetSpacing(spacing[:n])
    image.SetDirection((Rotation.from_euler("z", degrees, degrees=True).as_matrix() * [1, -1, 1])[:n, :n].ravel())
    image.SetOrigin(-inner_points(image, 0, 1)[0])
    return image


def known_result(n=3, amplitude_mm=4.0, scale=1.1, field_degrees=20, **report):
    """Oblique, anisotropic images under a turn, a scaling and a wave."""
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(50, 60, 56)[-n:]), 2)
    moving = centered((2000 + 300 * texture / texture.std()).astype(np.int16), [2, 1.8, 2.2], -10)
    affine_mm = np.eye(n + 1)
    affine_mm[:n, :n] = scale * Rotation.from_euler("z", 0.2).as_matrix()[:n, :n]
    affine_mm[:n, n] = 3
    steps = np.indices([40] * n)
    waves = np.stack([amplitude_mm * np.sin(steps[-1 - axis] / 4 + steps[axis] / 9) for axis in range(n)], -1)
    field = field_raster(centered(waves, [3, 3, 3], field_degrees, is_vector=True))
    transform = to_transform(affine_mm, field)
    fixed = sitk.Resample(
        moving, centered(np.zeros((36, 50, 44)[-n:]), [2, 1.5, 2.5], 20), transform, sitk.sitkLinear, 1000
    )
    return cascadewarp.Result(fixed, moving, transform, Report.from_json(REPORT | report), affine_mm, field)


def ball(image, radius_mm, center_mm=0):
    places = array(
        sitk.PhysicalPointSource(
            sitk.sitkVectorFloat32, image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
        )
    )
    return like((np.linalg.norm(places - center_mm, axis=-1) < radius_mm).astype(np.uint8), image)


def dice(a, b):
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(a, b)
    return overlap.GetDiceCoefficient()


@pytest.fixture(scope="module")
def result():
    return known_result()


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    result.save(folder := tmp_path_factory.mktemp("result"))
    return folder


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("field_degrees", [20, 110, 45])
def test_the_warped_image_and_the_jacobian_agree_with_itk(n, field_degrees):
    result = known_result(n, field_degrees=field_degrees, amplitude_mm=2.0, scale=1.4)
    expected = array(
        sitk.Resample(result.moving, result.fixed, result.transform, sitk.sitkLinear, np.nan, sitk.sitkFloat32)
    )
    seen = np.isfinite(expected)
    assert 0.3 < seen.mean() < 1
    assert np.mean(np.abs(array(result.warped) - np.round(expected))[seen] == 0) > 0.99
    assert np.ptp(array(result.warped)[~seen]) == 0
    assert np.median(np.abs(array(result.jacobian) / determinants(result.transform, result.fixed) - 1)) < 0.01


@pytest.mark.parametrize("n", [2, 3])
def test_the_inverse_undoes_a_strong_deformation_and_knows_its_residual(n):
    result = known_result(n, amplitude_mm=7.0)
    deformation, points = result.deformation, inner_points(result.fixed, 0.6)
    there = moved(result.transform, points)
    assert np.abs(deformation.carry_points(points, to="moving") - there).max() < 0.001
    assert np.abs(deformation.carry_points(there) - points).max() < 0.02
    missed = np.linalg.norm(moved(deformation.inverse.transform, there) - points, axis=1).mean()
    assert missed < 0.2
    assert deformation.round_trip_error(deformation.inverse)["mean"] == pytest.approx(missed, rel=0.35)


def test_similarities_match_numpy_and_scipy(result):
    metrics = result.record["metrics"]
    other = array(
        sitk.Resample(result.moving, result.fixed, sitk.Transform(), sitk.sitkLinear, np.nan, sitk.sitkFloat64)
    )
    a, b = array(result.fixed)[np.isfinite(other)], other[np.isfinite(other)]
    assert metrics["before"]["mse"] == pytest.approx(np.mean((a - b) ** 2))
    assert metrics["before"]["ncc"] == pytest.approx(stats.pearsonr(a, b)[0], abs=1e-4)
    assert metrics["after"]["mse"] < 1
    assert metrics["after"]["ncc"] == pytest.approx(1, abs=1e-3)
    assert metrics["inverse_consistency"]["max"] < 0.02
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    assert mutual_information_bits(x, 0.6 * x + 0.8 * y) == pytest.approx(-np.log2(0.8), abs=0.01)
    assert mutual_information_bits(x, y) < 0.01


def test_jacobian_figures_match_the_derivative_of_the_transform(result):
    figures, expected = result.record["metrics"]["jacobian"], determinants(result.transform, result.fixed)
    assert figures["sd_log"] == pytest.approx(np.log(expected).std(), rel=0.05)
    assert figures["median"] == pytest.approx(np.median(expected), rel=0.02)
    assert figures["folding_percent"] == 0
    folded = known_result(2, amplitude_mm=20.0)
    field = sitk.DisplacementFieldTransform(folded.transform.GetNthTransform(1))
    share = 100 * np.mean(determinants(field, field.GetDisplacementField()) <= 0)
    assert share > 10
    assert folded.record["metrics"]["jacobian"]["folding_percent"] == pytest.approx(share, abs=0.5)


def test_dice_and_hd95_match_itk_and_brute_force(result):
    a, b = ball(result.fixed, 14), ball(result.fixed, 10, (9, 0, 0))
    spacing = result.fixed.GetSpacing()[::-1]
    surfaces = [np.argwhere(array(sitk.BinaryContour(mask))) * spacing for mask in (a, b)]
    distances = cdist(*surfaces)
    expected = dice(a, b), max(np.percentile(distances.min(axis), 95) for axis in (0, 1))
    expected += (np.mean([distances.min(axis).mean() for axis in (0, 1)]),)
    assert compare_masks(array(a) > 0, array(b) > 0, np.array(spacing)) == pytest.approx(expected, abs=0.001)


def test_labels_and_landmarks_are_scored_before_and_after(result):
    moving = ball(result.moving, 25)
    fixed = sitk.Resample(moving, result.fixed, result.transform, sitk.sitkNearestNeighbor)
    points = inner_points(result.fixed)
    targets = moved(result.transform, points) + np.array([0, 3, 4])
    report = result.scored(fixed, moving, points, targets).report
    unmoved = sitk.Resample(moving, fixed, sitk.Transform(), sitk.sitkNearestNeighbor)
    assert report["labels"]["dice_before"] == pytest.approx(dice(fixed, unmoved), abs=1e-4)
    assert report["labels"]["dice_after"] >= 0.9999  # single precision may settle a near tie otherwise than ITK
    assert report["labels"]["hd95_after"] == 0
    assert report["landmarks"]["before"]["max"] == pytest.approx(
        np.linalg.norm(points - targets, axis=1).max(), abs=1e-3
    )
    assert report["landmarks"]["after"]["mean"] == pytest.approx(5, abs=1e-3)
    with pytest.raises(cascadewarp.InputError, match="share no number"):
        result.scored(fixed, 2 * moving)


@pytest.mark.parametrize("on", ["fixed", "moving"])
def test_volume_change_matches_the_counted_voxels(result, on):
    labels = {"moving": ball(result.moving, 20, (12, 0, 0))}
    labels["fixed"] = sitk.Resample(labels["moving"], result.fixed, result.transform, sitk.sitkNearestNeighbor)
    (row,) = cascadewarp.volume_change(result.deformation, labels[on], on)
    for side, image in labels.items():
        assert row[f"{side}_ml"] == pytest.approx(array(image).sum() * np.prod(image.GetSpacing()) / 1000, rel=0.015)
    assert row["ratio"] == pytest.approx(row["moving_ml"] / row["fixed_ml"], abs=1e-3)
    assert row["larger_in"] == ("moving" if row["ratio"] > 1 else "fixed")


def test_the_lungs_are_found_and_told_apart(chests):
    right, left = cascadewarp.lung_segments(sitk.DICOMOrient(chests[1], "RAI"))
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(sitk.Cast(right.layer, sitk.sitkUInt8))
    assert (right.name, left.name) == ("Right lung", "Left lung")
    assert shapes.GetCentroid(right.value)[0] < 180 < shapes.GetCentroid(left.value)[0]  # LPS


def test_a_radiograph_reports_no_millimeters_and_no_magnification(tmp_path):
    film = known_result(2, amplitude_mm=0.0, calibrated=False, jacobian_divided_by=1.1**2)
    points = inner_points(film.fixed)
    targets = moved(film.transform, points) + np.array([2 * np.sqrt(2 * 1.8), 0])
    film.scored(ball(film.fixed, 20), ball(film.moving, 22), points, targets).save(tmp_path)
    record = json.loads((tmp_path / "report.json").read_text("utf-8"))
    assert (record["distance_unit"], record["landmarks"]["after"]["mean"]) == ("px", pytest.approx(2, abs=1e-3))
    assert record["volume_change"][0]["ratio"] == pytest.approx(1, abs=0.02)
    text = re.sub(r"base64,[^\"]+", "", (tmp_path / "report.html").read_text("utf-8")) + (
        tmp_path / "volumes.csv"
    ).read_text("utf-8")
    assert not re.search(r"\bmm\b|\bmL\b|_ml\b", text)


def test_the_report_is_self_contained_and_text_stays_text(tmp_path):
    hostile = known_result(warnings=["<script>a</script>"], inputs={"fixed": "<script>.nii"})
    hostile.fixed.SetMetaData("0010|0010", "Patient^Name")
    labels = ball(hostile.fixed, 20)
    labels.SetMetaData("Segment0_Name", "=<b>liver")
    hostile.scored(labels).save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("&lt;script&gt;", "=&lt;b&gt;liver", "<svg", "SDlogJ"))
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "'=<b>liver" in (tmp_path / "volumes.csv").read_text("utf-8")
    assert not any(b"Patient^Name" in content for content in contents(tmp_path).values())


def test_another_exposure_does_not_tint_the_overlay():
    film = known_result(2)
    darker = like(((array(film.moving) / 2000) ** 4).astype(np.float32), film.moving)
    overlay = np.asarray(replace(film, moving=darker).pictures()["film"]["after"], float)[150:250, 150:250]
    assert np.abs(overlay[..., 0] - overlay[..., 1]).mean() < 8


def test_apply_carries_an_image_as_register_did(result, saved, tmp_path):
    sitk.WriteImage(result.moving, tmp_path / "moving.nii.gz")
    assert run("apply", saved, tmp_path / "moving.nii.gz", "-o", tmp_path / "out.nrrd").exit_code == 0
    assert np.percentile(np.abs(array(sitk.ReadImage(tmp_path / "out.nrrd")) - array(result.warped)), 99.9) <= 1


def test_apply_carries_overlapping_segments_there_and_back_with_names_and_colors(result, saved, tmp_path):
    layers = [ball(result.moving, 25) * 7, ball(result.moving, 15)]
    segmentation = sitk.Compose(layers)
    tags = {"Segment0_Name": "liver", "Segment0_Color": "1 0 0", "Segment0_LabelValue": "7", "Segment1_Name": "tumor"}
    for key, value in tags.items():
        segmentation.SetMetaData(key, value)
    first, there, back = (tmp_path / f"{name}.seg.nrrd" for name in "abc")
    sitk.WriteImage(segmentation, first)
    assert run("apply", saved, first, "-o", there).exit_code == 0
    assert run("apply", saved, there, "-o", back, "--to", "moving").exit_code == 0
    returned = sitk.ReadImage(back)
    assert {key: returned.GetMetaData(key) for key in tags} == tags
    assert all(dice(sitk.VectorIndexSelectionCast(returned, i), layer) > 0.93 for i, layer in enumerate(layers))
    assert re.search(r"liver .*\ntumor .*\nSum", run("volumes", saved, there).stdout)


def test_a_label_map_is_known_by_its_pixels_and_gains_no_new_label(result):
    labels = sitk.Cast(ball(result.moving, 25) * 9 + ball(result.moving, 12) * 30, sitk.sitkFloat32)
    assert set(np.unique(array(result.deformation.carry(labels)))) == {0, 9, 39}


MARKUP = {"coordinateSystem": "RAS", "controlPoints": [{"label": "apex", "position": [-5, 6, 7]}]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", "name;x;y;z\napex;5,0;-6;7\n"),
        ("p.fcsv", "# CoordinateSystem = RAS\n1,-5,6,7,0,0,0,1,1,1,0,apex\n"),
        ("p.mrk.json", json.dumps({"markups": [MARKUP]})),
    ],
)
def test_apply_moves_points_and_keeps_their_names(result, saved, tmp_path, name, text):
    source, output = tmp_path / name, tmp_path / "out" / name
    source.write_text(text)
    assert run("apply", saved, source, "-o", output, "--to", "moving").exit_code == 0
    assert read_landmarks(output, 3)[0] == pytest.approx(result.transform.TransformPoint([5, -6, 7]), abs=1e-3)
    assert "apex" in output.read_text("utf-8")
    assert_refused(run("apply", saved, source, "-o", source, "--overwrite"), "overwrite the input")
    assert_refused(run("apply", saved, source, "-o", output), "exists already")
    assert source.read_text("utf-8") == text


def test_points_beyond_the_field_move_on_smoothly_and_come_back(result, saved, tmp_path):
    line = np.linspace([0, 0, 0], [0, 0, 100], 201)  # the field ends at 60
    there = result.deformation.carry_points(line, "moving")
    assert np.linalg.norm(np.diff(moved(result.transform, line), axis=0), axis=1).max() > 2
    assert np.linalg.norm(np.diff(there, axis=0), axis=1).max() < 1
    assert result.deformation.carry_points(there) == pytest.approx(line, abs=0.02)
    (tmp_path / "p.csv").write_text("x,y,z\n0,0,0\n0,0,100\n")
    assert "1 of 2 points" in run("apply", saved, tmp_path / "p.csv", "-o", tmp_path / "q.csv").stderr


def test_landmarks_in_another_frame_are_refused(result):
    with pytest.raises(cascadewarp.InputError, match="None of the moving landmarks"):
        result.scored(fixed_landmarks=np.zeros((3, 3)), moving_landmarks=np.full((3, 3), 256))


def test_apply_writes_no_format_that_loses_the_orientation(result, saved, tmp_path):
    assert_refused(run("apply", saved, saved / "warped.nrrd", "-o", tmp_path / "out.vtk"), ".nrrd")


def test_invert_writes_a_transform_that_itk_reads(result, saved, tmp_path):
    assert "Residual error of the inverse: mean 0.0" in run("invert", saved, "-o", tmp_path / "back.h5").stdout
    points = inner_points(result.fixed)
    assert np.abs(moved(sitk.ReadTransform(tmp_path / "back.h5"), moved(result.transform, points)) - points).max() < 0.3


def test_a_failed_or_missing_result_carries_nothing(tmp_path):
    assert_refused(run("invert", tmp_path, "-o", tmp_path / "back.h5"), "no complete result")
    known_result(2, verdict="failed").save(tmp_path)
    assert_refused(run("invert", tmp_path, "-o", tmp_path / "back.h5"), "failed")
