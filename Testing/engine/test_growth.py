"""The growth of a lesion, from one outline or two."""

import csv

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, like
from planting import planted
from test_figures import ball, centered
from test_scores import shifted_result

import cascadewarp
from cascadewarp.results.display.sheets import growth_sentences

SHIFT_MM = np.array([4.0, -3, 2])
MISREGISTERED_MM = SHIFT_MM + np.array([1.5, 1, -1])
WALL_MM = 30


def tissue(kind, seed):
    """Lung with a chest wall at `WALL_MM` and a vessel through (-15, 0, z), or liver, or brain."""
    grid = centered(np.zeros((48, 72, 80), np.float32), [1.2, 1.2, 2])
    x, y = np.arange(80) * 1.2 - 48, (np.arange(72)[:, None] * 1.2 - 43.2)
    plane = {
        "lung": np.where((x > WALL_MM) | (np.hypot(x + 15, y) < 1.8), 40, -850),
        "liver": np.where(x + 0 * y > 40, -100, 110),
        "brain": 500 + 40 * np.sin(x / 3) * np.sin(y / 4),
    }[kind]
    return like((plane + np.random.default_rng(seed).normal(0, 12, (48, 72, 80))).astype(np.float32), grid)


def visit_pair(kind, center_mm, earlier_mm, later_mm, **report):
    """A result whose transform is 2 mm off, and the outlines on its fixed (later) and moving image."""
    value = {"lung": 30, "liver": 55, "brain": 850}[kind]
    fixed, on_fixed = (
        planted(tissue(kind, 0), center_mm, later_mm, value, 1, 12) if later_mm else (tissue(kind, 0), None)
    )
    moving, on_moving = (
        planted(tissue(kind, 1), center_mm, earlier_mm, value, 2, 12) if earlier_mm else (tissue(kind, 1), None)
    )
    if kind == "brain":
        moving = 3 * moving  # MR has no fixed scale
    for image in filter(lambda each: each is not None, (moving, on_moving)):
        image.SetOrigin(image.GetOrigin() + SHIFT_MM)
    return shifted_result(fixed, moving, MISREGISTERED_MM, **report), on_fixed, on_moving


def test_a_segment_outlined_on_both_images_is_counted_on_both(tmp_path):
    result, on_fixed, on_moving = visit_pair("lung", (0, 0, 0), 9, 13, days_apart=426)
    result.scored(on_fixed, on_moving).save(tmp_path)
    (row,) = csv.DictReader((tmp_path / "volumes.csv").read_text("utf-8-sig").splitlines())
    assert (row["measured_by"], row["larger_in"]) == ("outlines", "fixed")
    assert float(row["ratio"]) == pytest.approx(array(on_moving).sum() / array(on_fixed).sum(), abs=1e-4)
    assert float(row["growth_percent"]) == pytest.approx(201, abs=3)
    assert float(row["uncertainty_mm"]) == pytest.approx(array(result.uncertainty)[array(on_fixed) > 0].mean(), abs=0.1)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index(" % in 14 months, from 0.38 to 1.15 mL") < page.index("<img")


def test_growth_runs_from_the_earlier_image():
    result, on_fixed, on_moving = visit_pair("lung", (0, 0, 0), 9, 13, earlier="fixed")
    (row,) = result.scored(on_fixed, on_moving).report["volume_change"]
    assert row["growth_percent"] == row["change_percent"] == pytest.approx(-67, abs=1)
    assert growth_sentences([row]) == ["Label 1 shrank by 67 %, from 1.15 to 0.38 mL (outlined on both images)."]


@pytest.mark.parametrize(
    ("kind", "center_mm", "earlier_mm", "later_mm", "side"),
    [
        ("lung", (0, 20, 0), 6, 9, "fixed"),
        ("lung", (-14, 0, 0), 9, 13, "moving"),  # on the vessel
        ("lung", (WALL_MM - 7, 0, 0), 11, 16, "fixed"),  # against the wall
        ("lung", (5, 0, 0), 40, 25, "fixed"),
        ("liver", (0, 0, 0), 10, 18, "moving"),
        ("brain", (0, 0, 0), 20, 14, "fixed"),
    ],
)
def test_with_one_outline_the_other_volume_comes_from_the_images(kind, center_mm, earlier_mm, later_mm, side):
    result, on_fixed, on_moving = visit_pair(kind, center_mm, earlier_mm, later_mm)
    (row,) = result.scored(**{f"{side}_labels": on_fixed if side == "fixed" else on_moving}).report["volume_change"]
    assert row["measured_by"] == "images"
    assert row["moving_ml"] == pytest.approx(np.pi / 6000 * earlier_mm**3, rel=0.15)
    assert row["fixed_ml"] == pytest.approx(np.pi / 6000 * later_mm**3, rel=0.15)


def test_a_new_lesion_is_not_mistaken_for_the_vessel_beside_it():
    result, on_fixed, _ = visit_pair("lung", (-12, 0, 0), 0, 12)
    rows = result.scored(on_fixed).report["volume_change"]
    assert (rows[0]["moving_ml"], rows[0]["growth_percent"]) == (0, None)
    assert growth_sentences(rows)[0].startswith("Label 1 is new, at 0.9")


def test_a_faint_remnant_in_the_liver_is_not_called_gone():
    result, on_fixed, _ = visit_pair("liver", (0, 0, 0), 0, 14)
    faint = planted(result.moving, SHIFT_MM, 7, 85)[0]
    (row,) = shifted_result(result.fixed, faint, SHIFT_MM).scored(on_fixed).report["volume_change"]
    assert row["moving_ml"] is None


def test_what_cannot_be_measured_is_left_empty_with_the_reason():
    result, on_fixed, _ = visit_pair("liver", (0, 0, 0), 10, 14)
    elsewhere = shifted_result(result.fixed, result.moving, (0, 0, 80))
    other_kind = shifted_result(result.fixed, result.moving, SHIFT_MM, same_contrast=False)
    for each, labels, reason in [
        (result, ball(result.fixed, 6, (-25, 20, 0)), "does not stand out"),
        (elsewhere, on_fixed, "does not show all"),
        (other_kind, on_fixed, "different kinds"),
    ]:
        (row,) = each.scored(labels).report["volume_change"]
        assert {row[key] for key in ("moving_ml", "ratio", "growth_percent", "measured_by")} == {None}
        assert reason in row["note"]


def test_without_images_only_an_organ_has_a_growth():
    result, on_fixed, _ = visit_pair("lung", (0, 0, 0), 9, 13)
    (row,) = cascadewarp.volume_change(result.deformation, on_fixed)
    assert (row["ratio"], row["growth_percent"], row["measured_by"]) == (1, None, "deformation")
    assert "does not follow a lesion" in row["note"]
    grid = centered(np.random.default_rng(0).random((40, 40, 40), np.float32), [5, 5, 5])
    assert cascadewarp.volume_change(shifted_result(grid, grid).deformation, ball(grid, 70))[0]["growth_percent"] == 0


def test_an_organ_that_one_image_cuts_off_has_no_growth():
    grid = centered(np.random.default_rng(0).random((40, 40, 40), np.float32), [5, 5, 5])
    organ = ball(grid, 70)
    (row,) = shifted_result(grid, grid[:, :, :26]).scored(organ, organ[:, :, :26]).report["volume_change"]
    assert row["growth_percent"] is None
    assert "do not both show all" in row["note"]


def test_a_voxel_of_a_tilted_gantry_has_its_true_volume():
    grid = sitk.Image([30, 30, 30], sitk.sitkUInt8)
    grid[5:15, 5:15, 5:15] = 1
    grid.SetDirection([1, 0, 0, 0, 1, 0.6, 0, 0, 0.8])
    scan = like(np.random.default_rng(0).random((30, 30, 30), np.float32), grid)
    assert shifted_result(scan, scan).scored(grid, grid).report["volume_change"][0]["fixed_ml"] == 0.8


def test_one_label_over_two_distant_lesions_is_not_taken_for_an_organ():
    def scan(diameter_mm):
        image = sitk.ConstantPad(tissue("liver", diameter_mm), [0, 0, 15], [0, 0, 15], 110)
        image, upper = planted(image, (0, 0, 55), diameter_mm, 55)
        image, lower = planted(image, (0, 0, -55), 12, 55)
        return image, upper + lower

    (later, labels), (earlier, _) = scan(15), scan(12)
    (row,) = shifted_result(later, earlier).scored(labels).report["volume_change"]
    assert row["growth_percent"] == pytest.approx(100 * (15**3 - 12**3) / (2 * 12**3), abs=8)


def test_a_poor_registration_or_thick_slices_give_no_volume():
    result, on_fixed, _ = visit_pair("liver", (0, 0, 0), 10, 10)
    misplaced = shifted_result(result.fixed, result.moving, np.add(SHIFT_MM, (0, 13, 0)))
    thick = shifted_result(result.fixed, sitk.BinShrink(result.moving, [1, 1, 5]), SHIFT_MM)
    for each, reason in (misplaced, "lies nearby"), (thick, "too small"):
        (row,) = each.scored(on_fixed).report["volume_change"]
        assert (row["moving_ml"], reason in row["note"]) == (None, True)
