"""What the user does to the scene after a registration must not make a result show or export the wrong thing."""

import numpy as np
import pydicom
import pytest
from known import REPORT, addKnownResult, addPair
from scenes import matrix, putUnder, voxels
from test_analysis import addLike, addPoints, addSegmentation, positions
from test_courses import CENTER, addScans, volumesMl
from test_exchange import loadSeries, planning
from test_priors import addFilms, fileAsDicom

from cascadewarp import InputError
from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.jobs.correction import Corrections
from CascadeWarpLib.jobs.followup import FollowUp
from CascadeWarpLib.jobs.registration import startRegistration
from CascadeWarpLib.scene import carried, choosing, guides, images, labels, outlines, placement, review, views
from CascadeWarpLib.scene.captions import captionOf
from CascadeWarpLib.scene.results import removeResult


def apply(result, *others):
    for node in (result.moving, *others):
        node.SetAndObserveTransformNodeID(result.transform.GetID())


def plan(scene, folder):
    case = planning.case(folder)
    return case, addKnownResult(loadSeries(scene, case.fixed), loadSeries(scene, case.moving))


def test_a_dose_that_was_put_under_the_transform_is_exported_warped_only_once(scene, worker, tmp_path):
    case, result = plan(scene, tmp_path)
    dose = Analysis(worker, result).loadRadiotherapy(case.dose).wait()

    def exported(name):
        Analysis(worker, result).exportDicom(tmp_path / name, [dose]).wait()
        written = pydicom.dcmread(next((tmp_path / name).glob("rtdose*")))
        return written.pixel_array * float(written.DoseGridScaling)

    before = exported("before")
    apply(result, dose)
    assert np.abs(exported("after") - before).max() < 0.01


def test_a_canceled_export_leaves_no_files(scene, worker, tmp_path):
    _case, result = plan(scene, tmp_path)
    worker.forget()  # so that it cannot begin before the job is polled
    job = Analysis(worker, result).exportDicom(tmp_path / "out")
    (tmp_path / "out/.writing-0123abcd/new").mkdir(parents=True)  # as a worker leaves it that is killed while writing
    job.cancel()
    assert list((tmp_path / "out").iterdir()) == []


def test_a_copy_lands_on_its_image_where_that_is_now(scene, worker):
    fixed, moving = addPair(scene, 20)
    putUnder(moving, matrix((0, 0, 20), shift=(9, 5, 4)))
    result, points, organs = addKnownResult(fixed, moving), addPoints(fixed), addSegmentation(fixed)
    apply(result)
    analysis = Analysis(worker, result)
    assert positions(analysis.carry(points, "moving").wait()) == pytest.approx(positions(points), abs=0.05)
    masks = [
        labels.readMask(node, images.worldGrid(fixed)) for node in (organs, analysis.carry(organs, "moving").wait())
    ]
    assert np.logical_and(*masks).sum() / np.logical_or(*masks).sum() > 0.8


def test_a_lesion_is_clicked_and_outlined_on_a_prior_that_was_put_under_the_transform(scene, worker):
    followUp = FollowUp(worker, addScans(scene))
    apply(result := followUp.results[0])
    lesion = followUp.atPoint(result.moving, CENTER).wait()
    assert volumesMl(lesion) == pytest.approx(np.pi / 6000 * np.array([8, 10, 14]) ** 3, rel=0.15)
    mask = labels.readMask(lesion.segmentation(1), images.worldGrid(result.moving))
    assert voxels(result.moving)[mask > 0].mean() > -200


def test_a_lesion_leaves_no_outline_of_a_scan_that_is_no_longer_registered(scene, worker):
    followUp = FollowUp(worker, fixed := addScans(scene))
    lesion = followUp.atPoint(fixed, CENTER).wait()
    removeResult(followUp.results[0])
    FollowUp(worker, fixed).update(lesion).wait()
    assert scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == len(volumesMl(lesion)) == 2


def test_scans_that_were_registered_to_the_fixed_image_in_two_places_are_not_mixed(scene, worker):
    first, _second = FollowUp(worker, fixed := addScans(scene)).results
    putUnder(fixed, matrix(shift=(15, 0, 0)))
    addKnownResult(fixed, first.moving, True, first.report)
    with pytest.raises(InputError, match="register 'oldest' again"):
        FollowUp(worker, fixed)


def test_the_verdict_says_when_an_image_has_other_voxels_or_the_fixed_one_was_moved(scene):
    result = addKnownResult(*addPair(scene, 20))
    apply(result)
    assert placement.whyOutdated(result) == ""
    putUnder(result.fixed, matrix(shift=(15, 0, 0)))
    assert "'current' was moved" in placement.whyOutdated(result)
    with pytest.raises(InputError, match="'current' was moved"):
        guides.addPair(result, np.zeros(3), np.zeros(3), onWarped=True)
    result.fixed.SetAndObserveTransformNodeID(None)
    voxels(result.moving)[:] += 1
    assert "'prior' has changed" in placement.whyOutdated(result)


def test_a_result_that_a_segment_corrected_keeps_its_copies_and_survives_a_new_run(scene, worker):
    fixed, moving = addFilms(scene)
    result = addKnownResult(fixed, moving, report=REPORT | {"guides": [{"name": "tumor", "kind": "rigid"}]})
    copy = Analysis(worker, result).carry(addPoints(moving)).wait()
    before = positions(copy)
    new = startRegistration(worker, fixed, moving, quality="fast").wait()
    assert result.exists
    assert (carried.copiesOf(result), carried.copiesOf(new)) == ([copy], [])
    assert positions(copy) == pytest.approx(before)


def test_a_carried_contour_that_was_edited_stays_a_guide_and_the_grid_follows(scene, worker):
    fixed, moving = addPair(scene, 20)
    result, organs = addKnownResult(fixed, moving), addSegmentation(moving)
    carried.setImage(organs, moving)
    copy, corrections = Analysis(worker, result).carry(organs).wait(), Corrections(worker, result)
    Analysis(worker, result).carry(organs).wait()  # a later copy, which nobody edits
    liver = outlines.read(copy, placement.PlacedImage.of(result, "fixed"))[0]
    outlines.put(
        copy,
        outlines.Outline(
            liver.voxels,
            images.Grid(liver.grid.sizeIjk, matrix(shift=(3, 0, 0)) @ liver.grid.ijkToWorld),
            "liver",
            id=liver.id,
        ),
    )
    guides.addSegment(result, "liver", "contours")
    review.showGrid(result)
    (first,) = corrections.correct().wait().report["guides"]
    assert first["before"] < 0.9 < first["after"]
    assert [row["after"] > 0.9 for row in corrections.correct().wait().report["guides"]] == [True]
    ways = scene.GetFirstNodeByName("Deformation grid").GetTransformFromParent(), placement.fieldTransform(result)
    point = positions(addPoints(fixed))[0]
    assert ways[0].TransformPoint(point) == pytest.approx(ways[1].TransformPoint(point))


def test_another_patients_image_is_not_suggested_as_a_prior(scene):
    fixed, prior = addPair(scene)
    stranger = addLike(prior, voxels(prior), "stranger")
    fileAsDicom(fixed, "20260301")
    fileAsDicom(prior, "20240101")
    fileAsDicom(stranger, "20260101", patient="Roe-4")
    assert choosing.suggestPair(choosing.loadedImages(scene, 2), None, None) == (fixed, prior)
    assert choosing.suggestPair(choosing.loadedImages(scene, 2), stranger, None) == (stranger, fixed)


def test_a_views_caption_names_what_it_shows(scene):
    fixed, moving = addPair(scene)
    good = addKnownResult(fixed, moving, report=REPORT | {"earlier": "moving", "days_apart": 30})
    failed = addKnownResult(fixed, addLike(moving, voxels(moving), "other"), report=REPORT | {"verdict": "failed"})
    layers = scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    layers.SetLayoutName(views.STUDY_VIEWS[1])
    for volume, caption in (
        (good.warped, "Prior, 30 days earlier\n(prior), warped"),
        (failed.warped, "other\nnot registered"),
        (fixed, "current"),
    ):
        views.setLayers(layers, volume, None, 0)
        assert captionOf(layers) == caption
