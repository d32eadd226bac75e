"""The error map, and corrections by guides with undo and redo."""

import numpy as np
import pytest
import slicer
from known import GEOMETRIES, REPORT, addKnownResult, addPair
from scenes import matrix, mismatch, putUnder, saveAndReload, voxels
from test_analysis import addPoints, addSegmentation, positions
from test_priors import addFilms

from cascadewarp import InputError
from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.jobs.correction import Corrections
from CascadeWarpLib.scene import carried, frames, guides, images, placement, review
from CascadeWarpLib.scene.results import Result, resultsOfPair


def gapMm(result):
    """On the moving image, between its guide point and where Slicer itself takes the fixed one."""
    fixed, moving = (guides.pointsOf(result, side).GetNthControlPointPosition(0) for side in ("fixed", "moving"))
    return np.linalg.norm(np.subtract(result.transform.GetTransformFromParent().TransformPoint(fixed), moving))


@pytest.mark.parametrize(("geometry", "affineOnly"), [("different planes", False), ("oblique volumes", True)])
def test_a_pair_of_points_corrects_a_result_and_can_be_undone_redone_and_saved(
    scene, worker, tmp_path, geometry, affineOnly
):
    fixed, moving = addPair(scene, **GEOMETRIES[geometry])
    putUnder(moving, matrix((0, 0, 20), shift=(9, 5, 4)))
    result = addKnownResult(fixed, moving, affineOnly)
    copy, corrections = Analysis(worker, result).carry(addPoints(moving)).wait(), Corrections(worker, result)
    before = voxels(result.warped).copy(), positions(copy)
    point = before[1][0]
    guides.addPair(result, point, point + 3 * frames.engineToWorld(images.worldGrid(fixed))[:3, 0], onWarped=True)
    assert gapMm(result) > 2

    corrections.correct().wait()
    assert gapMm(result) < 0.5
    assert (carried.isOutdated(copy), placement.whyOutdated(result)) == (False, "")
    assert np.abs(positions(copy) - before[1]).max() > 0.5
    corrections.undo().wait()
    assert not guides.read(result)
    assert np.median(np.abs(voxels(result.warped) - before[0])) < 1e-3
    assert positions(copy) == pytest.approx(before[1], abs=0.01)
    corrections.redo().wait()

    reloadedScene = saveAndReload(scene, tmp_path)
    result = Result(reloadedScene.GetFirstNodeByName(result.transform.GetName()))
    assert gapMm(result) < 0.6
    assert ([row["status"] for row in result.report["guides"]], Corrections(worker, result).hasNewGuides) == (
        ["met"],
        False,
    )
    addKnownResult(result.fixed, result.moving)
    assert len(resultsOfPair(result.fixed, result.moving)) == 2  # a new run does not discard the user's work
    result.moving.SetAndObserveTransformNodeID(result.transform.GetID())
    assert mismatch(result.moving, result.warped) < 3e-3


def test_new_guides_are_taken_back_at_once_and_a_lost_segment_is_named(scene, worker):
    fixed, moving = addPair(scene, 20)
    result, organs = addKnownResult(fixed, moving), addSegmentation(fixed)
    carried.setImage(organs, fixed)
    corrections = Corrections(worker, result)
    guides.addSegment(result, "tumor", "rigid")
    assert corrections.undo() is None
    assert not corrections.canUndo
    guides.addSegment(result, "tumor", "rigid")
    assert [(row["name"], row["kind"]) for row in corrections.correct().wait().report["guides"]] == [("tumor", "rigid")]
    scene.RemoveNode(organs)
    with pytest.raises(InputError, match="'tumor' is empty or gone"):
        corrections.correct()


def test_three_pairs_give_a_failed_result_a_new_start_and_its_names_follow(scene, worker):
    fixed, moving = addFilms(scene)
    moving.SetOrigin(500, 0, 0)
    result = addKnownResult(
        fixed, moving, report=REPORT | {"verdict": "failed", "task": "chest-xray", "weights": "built-in"}
    )
    result.transform.SetMatrixTransformFromParent(
        slicer.util.vtkMatrixFromArray(matrix((0, 0, 150), shift=(200, -300, 0)))
    )
    for point in np.array([[-100.0, -100, 0], [-260, -100, 0], [-180, -250, 0]]):
        guides.addPair(result, point, np.add(point, (500, 0, 0)), onWarped=False)
    corrections = Corrections(worker, result)
    corrections.correct().wait()
    assert (result.failed, result.warped.GetName()) == (False, "prior warped to current")
    corrections.undo().wait()
    assert result.warped.GetName() == "FAILED prior warped to current"


def test_the_error_map_leads_to_places_within_the_image_and_carried_data_get_their_figure(scene, worker):
    fixed, moving = addPair(scene, **GEOMETRIES["oblique volumes"])
    result = Analysis(worker, addKnownResult(fixed, moving)).addImages("uncertainty").wait()
    (point, error), *_others = review.worstPlaces(result)
    index = np.linalg.solve(images.worldGrid(result.uncertainty).ijkToWorld, [*point, 1])[2::-1].round().astype(int)
    assert voxels(result.uncertainty)[*index] == pytest.approx(float(error.removesuffix(" mm")), rel=0.2)
    assert "liver" in Analysis(worker, result).carry(addSegmentation(moving)).wait().GetDescription()
