"""Lesions over visits, and contours over the phases of a breath."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array
from planting import planted
from test_command_line import assert_refused, run
from test_figures import ball, centered
from test_growth import WALL_MM, tissue
from test_scores import shifted_result

import cascadewarp
from cascadewarp.cohorts.summary import summarize
from cascadewarp.files.segments import Segment, read_segments
from cascadewarp.files.tables import table_text
from cascadewarp.results.display.sheets import course_sentence, lesion_table
from cascadewarp.results.follow_up.course import Course, Finding, Visit, follow_lesion
from cascadewarp.results.follow_up.motion import track, ventilation
from cascadewarp.results.follow_up.shape import blurred_share
from cascadewarp.results.itk_transform import field_raster

PLACE_MM = np.array([5.0, 10, 0])


def ball_ml(diameter_mm):
    return np.pi / 6000 * diameter_mm**3


def visit(diameter_mm, days, shift_mm=None):
    """With its origin moved by `shift_mm`, which the registration finds but for 2 mm."""
    image = tissue("lung", days)
    if diameter_mm:
        image = planted(image, PLACE_MM, diameter_mm, 30, noise=12)[0]
    if shift_mm is None:
        return Visit(image, days)
    image.SetOrigin(np.add(image.GetOrigin(), shift_mm))
    return Visit(image, days, shifted_result(tissue("lung", 0), image, np.add(shift_mm, 1.2)).deformation)


@pytest.fixture(scope="module")
def visits():
    return [visit(0, 0, (9, 0, 0)), visit(7, 100, (0, -8, 3)), visit(14, 400), visit(0, 500, (2, 2, 2))]


def test_a_click_on_any_study_finds_the_lesion_in_all(visits):
    rows = follow_lesion(visits, "Nodule", {1: np.add(PLACE_MM, (1, -9, 3))}).rows()
    assert [row["status"] for row in rows] == ["not yet present", "measured", "measured", "gone"]
    assert [row["volume_ml"] for row in rows] == pytest.approx([0, ball_ml(7), ball_ml(14), 0], rel=0.1)
    assert [row["longest_diameter_mm"] for row in rows] == pytest.approx([0, 7, 14, 0], abs=0.7)
    assert [rows[2][axis] for axis in "xyz"] == pytest.approx(PLACE_MM, abs=0.4)
    assert rows[2]["doubling_days"] == pytest.approx(100, rel=0.06)
    assert (rows[0]["growth_percent"], rows[3]["growth_percent"]) == (None, -100)
    assert course_sentence(rows).endswith("Scan 1: not yet present. Scan 4: gone.")


def test_a_change_within_the_error_of_measurement_gets_no_doubling_time_in_words():
    findings = [Finding("measured", volume_ml=volume_ml) for volume_ml in (3.4521, 3.6893)]
    rows = Course("Nodule", [Visit(None, 0), Visit(None, 680)], findings).rows()
    assert course_sentence(rows).endswith("from 3.5 to 3.7 mL. That is within the error of measurement.")
    assert lesion_table(rows)[2][3:7] == ["3.7", "", "+7", "7093"]


def test_the_figures_follow_a_corrected_outline(visits):
    corrected = Segment(ball(visits[2].image, 10, PLACE_MM), 1)
    first, second = follow_lesion(visits[1:3], "Nodule", {0: np.add(PLACE_MM, (0, -8, 3)), 1: corrected}).rows()
    assert (first["status"], second["status"]) == ("measured", "outlined")
    assert (second["volume_ml"], second["longest_diameter_mm"]) == pytest.approx((ball_ml(20), 20), rel=0.04)
    assert second["growth_percent"] == pytest.approx(100 * (second["volume_ml"] / first["volume_ml"] - 1), abs=1)


def test_a_generous_outline_carries_over_to_the_other_scans(visits):
    generous = Segment(ball(visits[2].image, 8.5, PLACE_MM), 1)
    earlier, later = follow_lesion(visits[1:3], "Nodule", {1: generous}).rows()
    assert later["volume_ml"] / earlier["volume_ml"] == pytest.approx(8, rel=0.1)


def test_a_lesion_too_doubtful_where_it_was_clicked_is_still_measured_elsewhere():
    thick, thin = (planted(tissue("liver", mm), PLACE_MM, mm, 55, noise=12)[0] for mm in (10, 16))
    rows = follow_lesion([Visit(sitk.BinShrink(thick, [1, 1, 4])), Visit(thin)], "Lesion", {0: PLACE_MM}).rows()
    assert [row["volume_ml"] for row in rows] == [None, pytest.approx(ball_ml(16), rel=0.1)]


def test_a_lesion_that_a_study_cuts_off_or_cannot_place_has_no_volume(visits):
    again = visit(14, 600, (0, 0, 0))
    others = [replace(again, image=again.image[:, :, :end]) for end in (15, 26)] + [replace(again, registered=False)]
    rows = follow_lesion([visits[2], *others], "Nodule", {0: PLACE_MM}).rows()[1:]
    assert [row["status"] for row in rows] == ["out of view", "out of view", "not registered"]
    assert {row["volume_ml"] for row in rows} == {None}


def test_a_click_on_a_vessel_or_on_nothing_measures_nothing(visits):
    for point_mm in (-15, 0, 0), (-30, -20, 10):
        assert follow_lesion(visits[2:3], "Spot", {0: point_mm}).findings[0].status == "unclear"


@pytest.mark.parametrize("center_mm", [(-15, 1, 0.7), (WALL_MM - 3.5, 5, 0.3)], ids=["on a vessel", "on the wall"])
def test_a_small_nodule_is_told_from_what_it_touches(center_mm):
    image = planted(tissue("lung", 0), center_mm, 8, 30, 5, 12)[0]
    (finding,) = follow_lesion([Visit(image)], "Nodule", {0: np.array(center_mm)}).findings
    assert finding.volume_ml == pytest.approx(ball_ml(8), rel=0.15)


def test_a_nodule_that_is_half_hidden_in_the_wall_gets_no_volume():
    image = planted(tissue("lung", 0), (WALL_MM + 1, 0, 0), 18, 30, noise=12)[0]
    (finding,) = follow_lesion([Visit(image)], "Nodule", {0: np.array([WALL_MM - 3, 0, 0])}).findings
    assert (finding.status, finding.volume_ml) == ("unclear", None)


def test_the_blurred_ball_keeps_its_volume_and_its_slopes_are_true():
    distances_mm, step = np.arange(0.005, 12, 0.01), 1e-5
    share, by_radius, by_blur = blurred_share(3, distances_mm, 1.5)
    assert 4e-5 * np.pi * share @ distances_mm**2 == pytest.approx(ball_ml(6))
    assert (blurred_share(3 * (1 + step), distances_mm, 1.5)[0] - share) / step == pytest.approx(by_radius, abs=1e-3)
    assert (blurred_share(3, distances_mm, 1.5 * (1 + step))[0] - share) / step == pytest.approx(by_blur, abs=1e-3)


def test_the_command_takes_scans_by_date_and_writes_what_can_be_corrected(tmp_path):
    scans = []
    for name, date, diameter_mm in ("later", "20260720", 15), ("earlier", "20260101", 10):
        image = planted(tissue("lung", diameter_mm), PLACE_MM, diameter_mm, 30, noise=12)[0]
        image.SetMetaData("0008|0020", date)
        sitk.WriteImage(image, path := tmp_path / f"{name}.nrrd")
        scans.append(path)
    (points := tmp_path / "lesions.csv").write_text("x,y,z\n5,11,1\n")
    arguments = "follow-up", *scans, "--lesions", points, "--rigid-only", "-o"
    assert "in 7 months" in run(*arguments, tmp_path / "out").stdout
    rows = list(csv.DictReader((tmp_path / "out" / "lesions.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["scan"], row["days"]) for row in rows] == [("1", "0"), ("2", "200")]
    assert [float(row["volume_ml"]) for row in rows] == pytest.approx([ball_ml(10), ball_ml(15)], rel=0.1)
    outlines = tmp_path / "out" / "outlines-2.nrrd"
    assert array(sitk.ReadImage(outlines)).sum() * 2.88e-3 == pytest.approx(float(rows[1]["volume_ml"]), rel=0.01)
    assert_refused(run(*arguments, tmp_path), "overwrite the input")
    assert_refused(run(*arguments, tmp_path / "out", "--on", "3"), "no scan 3")
    corrected = cascadewarp.follow_up(scans, points, tmp_path / "again", corrections={2: outlines}, rigid_only=True)
    assert [row["status"] for row in corrected] == ["measured", "outlined"]


def test_a_contour_is_carried_to_every_phase_with_its_union_and_path(tmp_path):
    grid = centered(np.random.default_rng(0).random((40, 40, 40), np.float32), [2, 2, 2])
    results = {number: shifted_result(grid, grid, (0, 0, mm)) for number, mm in ((1, -4), (3, 6))}
    tumor = ball(grid, 10)
    found = track({2: None} | {number: each.deformation for number, each in results.items()}, Segment(tumor, 1))
    assert [row["distance_mm"] for row in found.rows()] == [4, 0, 6]
    assert "moves by 10.0 mm from head to foot" in found.sentence()

    for number, result in results.items():
        result.save(tmp_path / f"000{number}")
    lines = [{"row": number, "fixed": "scan"} | summarize(result.record) for number, result in results.items()]
    (tmp_path / "summary.csv").write_text(table_text(lines), "utf-8", newline="")
    sitk.WriteImage(tumor, tmp_path / "tumor.nrrd")
    assert run("motion", tmp_path, "--contours", tmp_path / "tumor.nrrd", "-o", tmp_path / "out").exit_code == 0
    (union,) = read_segments(tmp_path / "out" / "union.seg.nrrd", grid, "union")
    assert np.array_equal(array(union.layer), array(tumor | ball(grid, 10, (0, 0, -4)) | ball(grid, 10, (0, 0, 6))))
    assert np.array_equal(
        array(sitk.ReadImage(tmp_path / "out" / "phase-3.seg.nrrd")), array(ball(grid, 10, (0, 0, 6)))
    )
    (tmp_path / "0003" / "transform.h5").unlink()
    assert_refused(run("motion", tmp_path, "--contours", tmp_path / "tumor.nrrd", "-o", tmp_path / "out"), "0003")


def test_ventilation_is_the_expansion_from_exhale_to_inhale(chests):
    chest = chests[1]

    def stretched(factor):
        """Along z, and only on the patient's left."""
        z, _, x = np.indices((30, 22, 32)) * 12.0
        vectors = sitk.GetImageFromArray(np.stack([0 * z, 0 * z, (factor - 1) * z * (x > 180)], -1), isVector=True)
        vectors.SetSpacing([12] * 3)
        return cascadewarp.Deformation(np.eye(4), field_raster(vectors), chest, chest)

    found = ventilation({1: stretched(0.9), 2: None, 3: stretched(1.08)}, chest)
    right, left = (found[found.TransformPhysicalPointToIndex((x, 130, 200))] for x in (100, 260))
    assert (right, left, found[0, 0, 0]) == pytest.approx((0, 0.2, 0), abs=0.005)
