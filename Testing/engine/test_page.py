"""What the report shows: its slices, contours, letters and tolerances."""

import numpy as np
import pytest
import SimpleITK as sitk
from test_figures import ball, centered, known_result
from test_scores import shifted_result

import cascadewarp
from cascadewarp.results.display.palettes import CONTOUR_RGBS, jacobian_rgb
from cascadewarp.results.display.planes import Plane
from cascadewarp.results.trust.quality import quality_table

SPOT_MM = 20, -14, 10  # to the patient's left, front and head


@pytest.fixture(scope="module")
def grid():
    return centered(np.random.default_rng(0).random((40, 40, 40), np.float32), [2, 2, 2], 30)


@pytest.mark.parametrize(("name", "right", "up"), [("axial", 1, 1), ("coronal", 1, 1), ("sagittal", -1, 1)])
def test_slices_are_shown_as_radiologists_view_them(grid, name, right, up):
    spot = sitk.DICOMOrient(ball(grid, 5, SPOT_MM), "PIR")
    plane = Plane.across(spot, name, np.array(SPOT_MM))
    row, column = np.argwhere(plane.view(spot) > 0.5).mean(0) - 200
    assert (np.sign(column), np.sign(-row)) == (right, up)
    assert (
        plane.title == {"axial": "axial, S 10 mm", "coronal": "coronal, A 14 mm", "sagittal": "sagittal, L 20 mm"}[name]
    )


def test_the_report_shows_the_outlined_segment_or_the_chosen_slices(grid):
    result = shifted_result(grid, grid, situation="Head, <CT>").scored(ball(grid, 6, SPOT_MM), ball(grid, 9, SPOT_MM))
    assert all(text in result.page() for text in ("Axial, S 10 mm", "Head, &lt;CT&gt;"))
    chosen = result.page([{"axial": (0, 0, -22)}])
    assert (chosen.count("<h3>"), "Axial, I 22 mm" in chosen) == (1, True)
    picture = np.asarray(result.pictures([SPOT_MM])["axial, S 10 mm"]["warped"])
    fixed, carried = (np.ptp(np.argwhere((picture == rgb).all(-1))[:, 0]) for rgb in CONTOUR_RGBS[:2])
    assert carried / fixed == pytest.approx(1.5, abs=0.25)
    with pytest.raises(cascadewarp.InputError, match="through a point"):
        result.page([{"oblique": SPOT_MM}])


def test_figures_stand_beside_their_tolerances(grid):
    points = np.array([[0.0, 0, 0], [10, 5, 0]])
    record = shifted_result(grid, grid).scored(ball(grid, 20), ball(grid, 19), points, np.add(points, (3, 0, 0))).record
    tolerances = {row[0]: row[3] for row in quality_table(record) if row[3]}
    assert tolerances == {
        "Measure": "TG-132 tolerance",
        "Error of 2 landmarks, mean (mm)": "≤ 2 mm: NOT met",
        "Dice, Label 1": "≥ 0.8: met",
        "MDA, Label 1 (mm)": "≤ 2 mm: met",
        "Folding (% with J ≤ 0)": "none: met",
    }
    assert len(quality_table(known_result(2, calibrated=False).record)[0]) == 3


def test_a_guide_is_listed_and_is_no_evidence(grid):
    guides = [
        {"name": "<apex>", "kind": "point", "status": "met", "before": 4.0, "after": 0.1, "fixed_mm": [0, 0, 0]},
        {"name": "Label 1", "kind": "contour", "status": "met", "before": 0.6, "after": 0.95},
    ]
    points, labels = np.array([[0.0, 0, 0.5], [10, 5, 0]]), ball(grid, 20)
    result = shifted_result(grid, grid, guides=guides).scored(
        labels, labels, points, points + [[0], [1]] * np.eye(3)[0]
    )
    assert (result.report.landmarks["count"], result.report.landmarks["after"]["mean"]) == (1, 1)
    assert "dice_after" not in result.report.labels
    assert all(text in result.page() for text in ("&lt;apex&gt;", "no evidence", "Dice, Label 1, a guide"))


def test_folding_has_a_color_of_its_own():
    negative, zero, tiny, huge = jacobian_rgb(np.array([-3, 0, 0.1, 9]))
    assert np.array_equal(negative, zero)
    assert min(zero[:2]) > 200 > max(zero[2], tiny[1], huge[1])
