"""Several priors, the list of results, and results that stay true as the scene changes."""

import numpy as np
import pydicom
import pytest
import slicer
import vtk
from known import GEOMETRIES, REPORT, addKnownResult, addPair
from pydicom.data import get_testdata_file
from scenes import addImage, addVolume, bend, matrix, mismatch, putUnder, saveAndReload, voxels, waves
from test_analysis import addLike, addPoints, addSegmentation, box, positions

from cascadewarp import InputError
from cascadewarp.examples import phantom_pair
from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.jobs.registration import startRegistration, startRegistrations
from CascadeWarpLib.jobs.subjects import Study
from CascadeWarpLib.scene import carried, choosing, dicom, images, labels, placement, review, transforms, views
from CascadeWarpLib.scene.links import Links
from CascadeWarpLib.scene.placement import Placed
from CascadeWarpLib.scene.points import transformPoints
from CascadeWarpLib.scene.results import Result, allResults


def addFilms(scene):
    return [addImage(scene, image, name) for image, name in zip(phantom_pair(2), ("current", "prior"))]


def fileAsDicom(volume, date, frame="1.2.3", patient="Doe-17"):
    """With the attributes that Slicer's DICOM module leaves in the subject hierarchy."""
    hierarchy = volume.GetScene().GetSubjectHierarchyNode()
    subject = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "patient")
    study = hierarchy.CreateStudyItem(subject, "study")
    series = hierarchy.CreateItem(study, volume)
    volume.SetAttribute("DICOM.instanceUIDs", "1.2.3.4")
    hierarchy.SetItemAttribute(subject, "DICOM.PatientID", patient)
    hierarchy.SetItemAttribute(study, "DICOM.StudyDate", date)
    hierarchy.SetItemAttribute(series, "DICOM.FrameOfReferenceUID", frame)
    return study


@pytest.fixture
def supplied(worker, monkeypatch):
    """The names of the arrays of each study or result that has crossed the pipe."""
    found, submit = [], worker.submit

    def recording(request, supplies=()):
        found.extend(next(iter(each.arrays)) for each in supplies)
        submit(request, supplies)

    worker.forget()
    monkeypatch.setattr(worker, "submit", recording)
    return found


def test_an_image_crosses_once_until_it_is_edited_or_the_worker_forgets(scene, worker, supplied):
    fixed, moving = addFilms(scene)
    startRegistration(worker, fixed, moving, quality="fast").wait()
    result = startRegistration(worker, fixed, moving, quality="fast").wait()
    before = positions(Analysis(worker, result).carry(addPoints(moving)).wait())
    assert supplied == ["image", "image"]
    worker.forget()
    assert positions(Analysis(worker, result).carry(addPoints(moving)).wait()) == pytest.approx(before, abs=0.01)
    assert supplied[2:] == ["image", "image", "affine"]
    voxels(moving)[0, 101, 103] += 1
    startRegistration(worker, fixed, moving, quality="fast").wait()
    assert supplied[5:] == ["image"]


def test_priors_arrive_latest_first_and_a_refused_one_does_not_stop_the_rest(scene, worker, tmp_path):
    fixed, old = addFilms(scene)
    blank, recent = (addLike(old, voxels(old) * gain, name) for name, gain in (("blank", 0), ("recent", 2)))
    for volume, date in ((fixed, "20260301"), (old, "20240101"), (blank, "20250101"), (recent, "20260101")):
        fileAsDicom(volume, date)
    assert choosing.suggestPair(choosing.loadedImages(scene, 2), None, None) == (fixed, recent)
    job = startRegistrations(worker, fixed, [old, blank, recent], fullJacobian=False, quality="fast")
    while not job.interim:
        assert job.poll(0.001) is None
    assert (job.interim[0].moving, job.interim[0].overlay is not None) == (recent, True)
    outcome = job.wait()
    assert ([result.moving for result in outcome.results], list(outcome.refusals)) == ([recent, old], [blank])
    overlay = voxels(outcome.results[0].overlay)[0]
    assert np.isnan(overlay[200, 5])  # beside the chest
    assert np.isfinite(overlay[200, 140])  # in the lung

    reloaded = saveAndReload(scene, tmp_path)
    assert {result.moving.GetName() for result in choosing.listedResults(reloaded, 2)} == {"recent", "prior"}
    assert {node.GetName() for node in choosing.pictures(reloaded)} >= {"current minus warped prior"}
    assert all("Doe-17" not in result.transform.GetAttribute("CascadeWarp.Report") for result in outcome.results)


def test_the_header_of_a_dicom_file_reaches_the_worker_and_a_filed_output_has_none(scene):
    fixed, moving = addPair(scene)
    path = get_testdata_file("CT_small.dcm")
    moving.AddDefaultStorageNode(path)
    assert Study.of(Placed.onScreen(moving)).frameOfReference == pydicom.dcmread(path).FrameOfReferenceUID
    fileAsDicom(fixed, "20260301")
    assert dicom.tags(fixed) == {"StudyDate": "20260301", "PatientID": "Doe-17", "FrameOfReferenceUID": "1.2.3"}
    assert dicom.tags(addKnownResult(fixed, moving).warped) == {}


def test_each_prior_series_is_paired_with_the_current_one_of_its_contrast(scene, tmp_path):
    def add(name, date, repetitionMs, echoMs, inversionMs=None, agent=""):
        header = pydicom.dcmread(get_testdata_file("MR_small.dcm"))
        header.StudyDate = header.AcquisitionDate = date
        header.RepetitionTime, header.EchoTime, header.InversionTime = repetitionMs, echoMs, inversionMs
        header.ContrastBolusAgent = agent
        header.save_as(tmp_path / name)
        volume = addVolume(scene, np.zeros((4, 4, 4), np.int16), name=name)
        volume.AddDefaultStorageNode(str(tmp_path / name))
        return volume

    t1, flair = add("T1", "20260301", 500, 10), add("FLAIR", "20260301", 9000, 120, 2500)
    oldFlair, oldT2 = add("old FLAIR", "20250101", 11000, 100, 2800), add("old T2", "20250101", 4000, 100)
    oldEnhanced, oldT1 = add("old T1 Gd", "20250101", 450, 12, agent="Gd"), add("old T1", "20250101", 2300, 3, 900)
    assert choosing.suggestPair(choosing.loadedImages(scene, 3), None, None) == (t1, oldT1)
    movings = [flair, oldT2, oldFlair, oldEnhanced, oldT1]
    assert choosing.priorsFirst(t1, movings)[-1] is flair
    assert choosing.likeWithLike(t1, movings) == [(flair, oldFlair)]


def test_a_pair_gets_its_own_result_and_a_failed_run_leaves_the_good_one_within_reach(scene):
    fixed, first = addPair(scene)
    second = addLike(first, voxels(first), "second")
    good, other = addKnownResult(fixed, first), addKnownResult(fixed, second)
    assert choosing.resultFor(fixed, first, other) == good
    assert choosing.resultFor(first, second, other) is None
    failed = addKnownResult(fixed, first, report=REPORT | {"verdict": "failed"})
    assert choosing.listedResults(scene, 2) == [good, failed, other]
    assert (choosing.resultFor(fixed, first, failed), choosing.resultFor(fixed, first, other)) == (failed, good)


def test_a_reopened_result_moves_points_exactly_as_before(scene, tmp_path):
    result = addKnownResult(*addPair(scene, **GEOMETRIES["oblique volumes"]))
    points = positions(addPoints(result.fixed))
    (reopened,) = allResults(saveAndReload(scene, tmp_path))

    def shiftMm():
        moved = [transformPoints(each.transform.GetTransformFromParent(), points) for each in (result, reopened)]
        return np.abs(moved[1] - moved[0]).max()

    assert shiftMm() > 1e-3
    placement.restoreInterpolation(reopened)
    assert shiftMm() < 1e-4


def nudge(result):
    putUnder(result.transform, matrix((0, 0, 3), shift=(4, -2, 0)))


def nudgeAndHarden(result):
    nudge(result)
    result.transform.HardenTransform()


@pytest.mark.parametrize("edit", [nudge, nudgeAndHarden, lambda result: putUnder(result.transform, bend())])
@pytest.mark.parametrize(("geometry", "affineOnly"), [("pictures", False), ("oblique volumes", True)])
def test_carrying_follows_an_edited_transform_and_measuring_refuses_it(scene, worker, edit, geometry, affineOnly):
    fixed, moving = addPair(scene, **GEOMETRIES[geometry])
    result, points = addKnownResult(fixed, moving, affineOnly), addPoints(moving)
    Analysis(worker, result).carry(points).wait()
    edit(result)
    copy = Analysis(worker, result).carry(points).wait()
    points.SetAndObserveTransformNodeID(result.transform.GetID())
    assert np.abs(positions(copy) - positions(points)).max() < 0.1
    assert "edited" in placement.whyOutdated(result)
    with pytest.raises(InputError, match="was edited"):
        Analysis(worker, result).quality()


@pytest.mark.parametrize("affineOnly", [False, True])
def test_inverting_the_node_is_no_edit(scene, worker, affineOnly):
    fixed, moving = addPair(scene)
    result, points = addKnownResult(fixed, moving, affineOnly), addPoints(moving)
    before = positions(Analysis(worker, result).carry(points).wait())
    result.transform.Inverse()
    assert not placement.whyOutdated(result)
    assert positions(Analysis(worker, result).carry(points).wait()) == pytest.approx(before)


def test_data_going_the_wrong_way_are_refused(scene, worker):
    fixed, moving = addPair(scene, **GEOMETRIES["pictures"])
    result, drawn, filed = addKnownResult(fixed, moving), addSegmentation(fixed), addPoints(fixed)
    drawn.SetReferenceImageGeometryParameterFromVolumeNode(fixed)
    scene.GetSubjectHierarchyNode().CreateItem(fileAsDicom(fixed, "20260301"), filed)
    labelMap = addLike(fixed, box(fixed, 0.3), "lungs", "vtkMRMLLabelMapVolumeNode")
    analysis = Analysis(worker, result)
    for node in (drawn, filed, labelMap, fixed, result.warped, analysis.carry(addPoints(moving)).wait()):
        with pytest.raises(InputError, match="belongs to 'current'"):
            analysis.carry(node, "fixed")
    with pytest.raises(InputError, match="belongs to 'current'"):
        analysis.volumeChange(drawn, on="moving")


def test_a_new_run_renews_carried_copies_and_marks_one_that_was_edited(scene, worker, tmp_path):
    fixed, moving = addFilms(scene)
    analysis, organs = Analysis(worker, addKnownResult(fixed, moving)), addSegmentation(moving)
    for node in (organs, addPoints(moving), addPoints(moving)):
        last = analysis.carry(node).wait()
    last.SetNthControlPointPosition(0, 1, 2, 0)
    scene = saveAndReload(scene, tmp_path)
    fixed, moving, organs = map(scene.GetFirstNodeByName, ("current", "prior", "organs"))

    result = startRegistration(worker, fixed, moving, quality="fast").wait()
    contours, points, edited = carried.copiesOf(result)
    assert [carried.isOutdated(node) for node in (contours, points, edited)] == [False, False, True]
    assert positions(edited)[0] == pytest.approx([1, 2, 0])
    fresh, grid = Analysis(worker, result).carry(organs).wait(), images.worldGrid(fixed)
    assert np.array_equal(labels.readMask(contours, grid), labels.readMask(fresh, grid))
    assert carried.sideOf(contours, result) == "fixed"


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_any_transform_reaches_the_engine_as_it_acts_on_screen(scene, geometry):
    fixed, moving = addPair(scene, **GEOMETRIES[geometry])
    node, grids = addKnownResult(fixed, moving).transform, [images.worldGrid(each) for each in (fixed, moving)]
    twice = images.chain(node.GetTransformFromParent(), node.GetTransformToParent(), node.GetTransformFromParent())
    probes = positions(addPoints(fixed))
    for transform in (node.GetTransformFromParent(), twice):
        rebuilt = transforms.createTransformNode(transforms.toEngine(transform, *grids), *grids)
        assert transformPoints(rebuilt.GetTransformFromParent(), probes) == pytest.approx(
            transformPoints(transform, probes), abs=0.05
        )


def acquire(volume, offsets):
    """Puts each slice where the DICOM module would: under a grid transform with a vector at each of its corners."""
    columns, rows, _slices = volume.GetImageData().GetDimensions()
    vectors = images.imageDataFromArray(np.tile(np.array(offsets, float)[:, None, None], (1, 2, 2, 1)))
    vectors.SetOrigin(volume.GetOrigin())
    vectors.SetSpacing(np.multiply(volume.GetSpacing(), (columns, rows, 1)))
    transform, directions = slicer.vtkOrientedGridTransform(), vtk.vtkMatrix4x4()
    volume.GetIJKToRASDirectionMatrix(directions)
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(vectors)
    return putUnder(volume, transform)


@pytest.mark.parametrize("tilt", [0, 0.36])
@pytest.mark.parametrize("gapsAbove", [1, 2])
def test_a_tilted_gantry_and_uneven_slices_are_geometry_and_no_warp(scene, worker, tmp_path, tilt, gapsAbove):
    fixed, moving = addPair(scene, 20)
    heights = np.cumsum([0] + [1] * 14 + [gapsAbove] * 15)
    correction = acquire(moving, np.outer(heights, (0, tilt, 1)) - np.outer(range(30), (0, 0, 1)))
    placed = Placed.onScreen(moving)
    assert placed.toWorld is not None
    assert mismatch(moving, addVolume(scene, placed.voxels, placed.grid.ijkToWorld)) < 1e-3

    result = addKnownResult(fixed, moving, affineOnly=True)
    assert result.transform.IsLinear()
    correction.SetAndObserveTransformNodeID(result.transform.GetID())
    assert mismatch(moving, result.warped) < 1e-3
    reloadedScene = saveAndReload(scene, tmp_path)
    result = Result(reloadedScene.GetFirstNodeByName(result.transform.GetName()))
    assert mismatch(Analysis(worker, result).carry(result.moving).wait(), result.warped) < 1e-3


def test_windows_stay_linked_across_exposures(scene):
    fixed, moving = addPair(scene)
    voxels(moving)[:] = waves((1, 70, 60)) * 100
    fixed.CreateDefaultDisplayNodes()
    result = addKnownResult(fixed, moving)
    own, other = fixed.GetDisplayNode(), result.warped.GetDisplayNode()
    links = Links([result])
    own.AutoWindowLevelOff()
    own.SetWindowLevel(2, 3)
    assert (other.GetWindow(), other.GetLevel()) == pytest.approx((200, 300), rel=0.2)
    other.SetWindow(other.GetWindow() / 2)
    assert own.GetWindow() == pytest.approx(1)
    links.end()
    other.SetWindow(5)
    assert own.GetWindow() == pytest.approx(1)


@pytest.mark.parametrize("modalities", [["CT", "PET"], ["PET", "CT"]])
def test_a_fusion_has_the_pet_in_color_over_the_other_image(scene, modalities):
    layers = scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    result = addKnownResult(*addPair(scene, 20), report=REPORT | {"same_contrast": False, "modalities": modalities})
    review.prepare(result, views.firstView(result))
    views.show(result, views.firstView(result))
    back, front = (layers.GetNodeReference(f"{layer}groundVolume") for layer in ("back", "fore"))
    anatomy, pet = (result.fixed, result.warped)[:: 1 if modalities[1] == "PET" else -1]
    assert (back, front.GetImageData()) == (anatomy, pet.GetImageData())
    assert front.GetDisplayNode().GetColorNode().GetName() == "Heat colors"


def test_a_transform_node_is_a_start_and_a_rigid_result_is_a_linear_node(scene, worker):
    fixed, _moving = addFilms(scene)
    moving = addLike(fixed, voxels(fixed), "turned")
    moving.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(turn := matrix((0, 0, 90), shift=(400, 70, 0))))
    putUnder(moving, matrix(shift=(0, -300, 0)))
    start = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    start.SetMatrixTransformFromParent(slicer.util.vtkMatrixFromArray(turn @ matrix(shift=(3, -2, 0))))
    result = startRegistration(worker, fixed, moving, start=start, rigid_only=True).wait()
    assert (result.transform.GetClassName(), result.report["motion"]) == ("vtkMRMLLinearTransformNode", "rigid")
    assert mismatch(result.warped, fixed) < 0.01


def test_series_of_one_frame_share_a_start_and_each_is_refitted(scene, worker, monkeypatch):
    image = phantom_pair(3)[1][::2, ::2, ::2]
    fixed, first, second = (addImage(scene, image, name) for name in ("current", "first", "second"))
    for volume, date, frame, shift in (
        (fixed, "20260301", "1", 0),
        (first, "20250101", "2", 90),
        (second, "20250101", "2", 96),
    ):
        fileAsDicom(volume, date, frame)
        volume.SetOrigin(shift, 0, 0)
        voxels(volume)[:] += np.random.default_rng(shift).integers(-9, 9, voxels(volume).shape, np.int16)
    starts, submit = [], worker.submit

    def recording(request, supplies=()):
        if request.kind == "register" and not supplies:
            starts.append(request.arrays.get("affine"))
        submit(request, supplies)

    monkeypatch.setattr(worker, "submit", recording)
    outcome = startRegistrations(worker, fixed, [first, second], rigid_only=True).wait()
    assert starts[0] is None
    assert [start[0, 3] for start in starts[1:]] == [pytest.approx(-90, abs=1)]
    assert mismatch(outcome.results[1].warped, fixed) < 0.005
    assert outcome.results[1].title == "Prior, 14 months earlier (second)"


def test_a_subtraction_of_films_has_its_lungs_marked_only_while_it_is_shown(scene, worker):
    layers = scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    result = startRegistration(worker, *addFilms(scene), quality="fast").wait()
    assert (voxels(result.marks)[0, 200, 5], voxels(result.marks)[0, 200, 140] in (0, 3)) == (1, True)
    for view, marks in ((views.View.SUBTRACTION, result.marks), (views.View.BLEND, None)):
        views.show(result, view)
        assert layers.GetNodeReference("labelVolume") is marks
