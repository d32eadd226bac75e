"""Masks, names and verdicts that come from what the user gives beside the images."""

import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, inner_points, moved
from test_command_line import contents
from test_figures import REPORT, ball, centered, known_result

import cascadewarp
from cascadewarp.files.segments import Segment
from cascadewarp.results.display.palettes import JACOBIAN, checkerboard
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.results.report import Report


def shifted_result(fixed, moving, shift_mm=(0, 0, 0), **report):
    affine_mm = np.eye(4)
    affine_mm[:3, 3] = shift_mm
    report = Report.from_json(REPORT | report)
    return cascadewarp.Result(fixed, moving, to_transform(affine_mm, None), report, affine_mm, None)


@pytest.fixture(scope="module")
def grid():
    return centered(np.random.default_rng(0).random((40, 40, 40), np.float32), [2, 2, 2])


@pytest.mark.parametrize("shift_mm", [(0.6, 0.3, 1.5), (1, 0, 0), (1, 1, 1)])
def test_a_warped_mask_keeps_its_volume(grid, shift_mm):
    mask = ball(grid, 12)
    warped = shifted_result(mask, mask, shift_mm).warped
    assert warped.GetPixelID() == mask.GetPixelID()
    assert array(warped).sum() == pytest.approx(array(mask).sum(), rel=0.04)  # a small ball loses its corners


def test_two_segments_of_one_name_count_as_one(grid):
    layer = ball(grid, 8, (-20, 0, 0)) + 2 * ball(grid, 10, (20, 0, 0))
    segments = [Segment(layer, 1, "kidney"), Segment(layer, 2, "kidney")]
    labels = shifted_result(grid, grid).scored(segments, segments[::-1]).report["labels"]
    assert [(row["segment"], row["dice_after"], row["hd95_after"]) for row in labels["segments"]] == [("kidney", 1, 0)]


def test_overlapping_segments_of_one_number_cannot_pair_with_a_label_map(grid):
    segments = [Segment(ball(grid, 20), 1, "liver"), Segment(ball(grid, 8), 1, "tumor")]
    with pytest.raises(cascadewarp.InputError, match="liver and tumor share the number 1"):
        shifted_result(grid, grid).scored(segments, ball(grid, 20))


@pytest.mark.parametrize(("shift_mm", "verdict"), [(6, "ok"), (0, "ok"), (-3, "check"), (-15, "failed")])
def test_contours_that_come_apart_worsen_the_verdict(grid, shift_mm, verdict):
    report = shifted_result(grid, grid, (shift_mm, 0, 0)).scored(ball(grid, 12), ball(grid, 12, (6, 0, 0))).report
    assert report["labels"]["dice_before"] == pytest.approx(0.63, abs=0.02)
    assert report["verdict"] == verdict
    assert any("Dice fell" in sentence for sentence in report["warnings"]) == (verdict != "ok")
    assert ("volume_change" in report) == (verdict != "failed")


def test_landmarks_that_come_apart_fail_a_result():
    result = known_result()
    points = inner_points(result.fixed)
    assert result.scored(None, None, points, points).report["verdict"] == "failed"
    assert result.scored(None, None, points, moved(result.transform, points)).report["verdict"] == "ok"


def test_a_report_names_a_link_and_not_its_target(tmp_path):
    film, target, link = known_result(2), tmp_path / "Doe_Jane.nrrd", tmp_path / "case1.nrrd"
    sitk.WriteImage(ball(film.fixed, 20), target)
    link.symlink_to(target)
    film.made_from(fixed=link).scored(link).save(tmp_path / "out")
    written = contents(tmp_path / "out").values()
    assert any(b"case1.nrrd" in content for content in written)
    assert not any(b"Doe_Jane" in content for content in written)


def test_tiles_are_cubes_and_reciprocal_ratios_are_opposite_colors():
    board = checkerboard((8, 32, 64), (4, 1, 1))
    assert [np.flatnonzero(line)[0] for line in (board[:, 0, 0], board[0, :, 0], board[0, 0])] == [2, 8, 8]
    (red, _, blue), (other_red, _, other_blue) = JACOBIAN.rgb([1.4, 1 / 1.4])
    assert red == other_blue > 10 * max(blue, other_red)


def test_slicer_can_import_the_palettes_and_the_wording_without_torch():
    code = "import sys; from cascadewarp.results.display import palettes, sheets; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
