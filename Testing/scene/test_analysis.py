"""Carrying, inverting and measuring in the scene, through the real worker, on transforms whose answers are known."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from known import GEOMETRIES, REPORT, addKnownResult, addPair
from scenes import addImage, addSequence, addVolume, bend, matrix, mismatch, putUnder, saveAndReload, voxels

from cascadewarp import InputError
from cascadewarp.examples import phantom_pair
from cascadewarp.results.deformation import Deformation
from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.jobs.job import CanceledError
from CascadeWarpLib.jobs.phases import startPhases
from CascadeWarpLib.scene import images, labels, review
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import View


def addLike(volume, values, name, className="vtkMRMLScalarVolumeNode"):
    node = addVolume(volume.GetScene(), values, name=name, className=className)
    node.CopyOrientation(volume)
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    return node


def box(volume, margin):
    inside = np.zeros(voxels(volume).shape, np.uint8)
    inside[tuple(slice(round(margin * size - 0.1), size - round(margin * size - 0.1)) for size in inside.shape)] = 1
    return inside


def addSegmentation(volume):
    """Two segments, one within the other."""
    node = volume.GetScene().AddNewNodeByClass("vtkMRMLSegmentationNode", "organs")
    for name, margin, color in (("liver", 0.3, (1, 0, 0)), ("tumor", 0.4, (0, 0, 1))):
        labelmap = slicer.vtkOrientedImageData()
        labelmap.ShallowCopy(images.imageDataFromArray(box(volume, margin)))
        labelmap.SetImageToWorldMatrix(images.ijkToLocal(volume))
        node.AddSegmentFromBinaryLabelmapRepresentation(labelmap, name, color)
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    return node


def addPoints(volume):
    node = volume.GetScene().AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "points")
    for label, share in (("apex", 0.45), ("base", 0.55)):
        ijk = [*(share * (np.array(volume.GetImageData().GetDimensions()) - 1)), 1]
        node.AddControlPoint(images.ijkToLocal(volume).MultiplyPoint(ijk)[:3], label)
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    return node


def positions(node):
    return np.array([node.GetNthControlPointPositionWorld(i) for i in range(node.GetNumberOfControlPoints())])


def rows(table):
    return {
        table.GetCellText(row, 0): [table.GetCellText(row, column) for column in range(1, table.GetNumberOfColumns())]
        for row in range(table.GetNumberOfRows())
    }


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_volumes_and_points_go_where_slicer_itself_puts_them_also_after_reloading(scene, worker, tmp_path, geometry):
    fixed, moving = addPair(scene, **GEOMETRIES[geometry])
    putUnder(moving, matrix((0, 0, 20), shift=(9, 5, 4)))
    name = addKnownResult(fixed, moving).transform.GetName()
    reloadedScene = saveAndReload(scene, tmp_path)
    result = Result(reloadedScene.GetFirstNodeByName(name))
    analysis, points = Analysis(worker, result), addPoints(result.moving)
    assert mismatch(analysis.carry(result.moving).wait(), result.warped) < 1e-3

    before, carried = positions(points), analysis.carry(points).wait()
    assert (carried.GetName(), carried.GetNthControlPointLabel(1)) == ("points carried to current", "base")
    assert np.abs(positions(analysis.carry(carried, "moving").wait()) - before).max() < 0.01
    for node in (result.moving, points):
        node.SetAndObserveTransformNodeID(result.transform.GetID())
    assert np.abs(positions(points) - positions(carried)).max() < 0.3  # Slicer interpolates a loaded field cubically
    assert np.abs(positions(Analysis(worker, result).carry(points).wait()) - positions(carried)).max() < 0.01

    inverse = analysis.invert().wait()
    carried.SetAndObserveTransformNodeID(inverse.GetID())
    assert np.abs(positions(carried) - before).max() < 0.1
    assert inverse.GetNodeReference("spatialRegistrationFixed") is result.moving
    assert "Residual error" in inverse.GetDescription()


@pytest.mark.parametrize("slices", [1, 20])
@pytest.mark.parametrize("parent", [lambda: matrix(shift=(9, 5, 0)), lambda: bend((9, 5, 0))])
def test_overlapping_segments_keep_their_names_and_colors_and_are_measured(scene, worker, slices, parent):
    fixed, moving = addPair(scene, slices)
    putUnder(moving, parent())
    result, original = addKnownResult(fixed, moving), addSegmentation(moving)
    analysis = Analysis(worker, result)
    copy = analysis.carry(original).wait()
    segments = [copy.GetSegmentation().GetNthSegment(index) for index in range(2)]
    assert [(s.GetName(), s.GetColor()) for s in segments] == [("liver", (1, 0, 0)), ("tumor", (0, 0, 1))]

    original.SetAndObserveTransformNodeID(result.transform.GetID())
    mine, slicers = (labels.readMask(node, images.worldGrid(fixed)) for node in (copy, original))
    assert (mine & slicers).sum() / (mine | slicers).sum() > 0.93
    original.SetAndObserveTransformNodeID(moving.GetTransformNodeID())

    points = addPoints(moving)
    scoring = {"fixedLabels": copy, "movingLabels": original, "fixedLandmarks": analysis.carry(points).wait()}
    quality = rows(analysis.quality(**scoring, movingLandmarks=points).wait())
    # Not quite 1: carrying keeps the volume, while the score takes the nearest voxel.
    assert float(quality["Dice, tumor"][0]) < 0.98 < float(quality["Dice, tumor"][1])
    assert float(quality["Error of 2 landmarks, mean (mm)"][1]) < 0.01
    labelMap = addVolume(scene, box(moving, 0.3).astype(np.uint8), className="vtkMRMLLabelMapVolumeNode")
    labelMap.CopyOrientation(moving)
    labelMap.SetAndObserveTransformNodeID(moving.GetTransformNodeID())
    exact = rows(analysis.quality(fixedLabels=analysis.carry(labelMap).wait(), movingLabels=labelMap).wait())
    assert [float(cells[1]) for title, cells in exact.items() if title.startswith("Dice")] == [1]
    table = analysis.volumeChange(copy, "fixed", original).wait()
    assert table.GetDescription().startswith("liver grew")
    fixedMl, movingMl = (rows(table)["liver"][table.GetColumnIndex(f"{side} (mL)") - 1] for side in ("Fixed", "Moving"))
    assert float(fixedMl) == pytest.approx(mine.sum() / 1000, rel=0.002)
    assert float(movingMl) == pytest.approx(box(moving, 0.3).sum() / 1000, rel=0.06)


def test_a_result_under_a_non_linear_parent_is_usable_after_reloading_until_that_parent_moves(scene, worker, tmp_path):
    fixed, moving = addPair(scene, 20)
    rough = bend((1, 2, 0))  # Slicer interpolates it cubically once it is loaded, which moves the volume's corners
    images.arrayFromImageData(rough.GetDisplacementGrid())[:, ::2, :, 1] += 2
    putUnder(moving, rough)
    name = addKnownResult(fixed, moving).transform.GetName()
    reloadedScene = saveAndReload(scene, tmp_path)
    result = Result(reloadedScene.GetFirstNodeByName(name))
    assert mismatch(Analysis(worker, result).carry(result.moving).wait(), result.warped, average=np.nanmedian) < 0.02
    putUnder(result.moving.GetParentTransformNode(), matrix(shift=(4, 0, 0)))
    with pytest.raises(InputError, match="'prior' has changed"):
        Analysis(worker, result)


def addBall(volume):
    ball = vtk.vtkSphereSource(radius=6, center=positions(addPoints(volume))[0], theta_resolution=40, phi_resolution=40)
    ball.Update()
    model = volume.GetScene().AddNewNodeByClass("vtkMRMLModelNode", "ball")
    model.SetAndObserveMesh(ball.GetOutput())
    model.CreateDefaultDisplayNodes()
    model.GetDisplayNode().SetColor(0, 0, 1)
    return model


def test_a_model_goes_where_slicer_itself_puts_it(scene, worker):
    fixed, moving = addPair(scene, **GEOMETRIES["oblique volumes"])
    result, model = addKnownResult(fixed, moving), addBall(moving)
    putUnder(moving, matrix(shift=(50, 0, 0)))  # after the registration, and without the model
    before = slicer.util.arrayFromModelPoints(model).copy()
    copy = Analysis(worker, result).carry(model).wait()
    assert np.array_equal(slicer.util.arrayFromModelPoints(model), before)
    assert copy.GetDisplayNode().GetColor() == (0, 0, 1)

    model.SetAndObserveTransformNodeID(result.transform.GetID())
    model.HardenTransform()
    assert np.abs(slicer.util.arrayFromModelPoints(copy) - slicer.util.arrayFromModelPoints(model)).max() < 0.02
    mine, slicers = (np.array(node.GetMesh().GetPointData().GetNormals()) for node in (copy, model))
    assert (mine * slicers).sum(1).min() > 0.95


def test_a_model_is_not_flattened_onto_a_film(scene, worker):
    fixed, moving = addPair(scene)
    with pytest.raises(InputError, match="'ball' cannot be carried"):
        Analysis(worker, addKnownResult(fixed, moving)).carry(addBall(moving))


def test_an_analysis_that_is_interrupted_adds_nothing(scene, worker, tmp_path):
    fixed, moving = addPair(scene)
    analysis, organs = Analysis(worker, addKnownResult(fixed, moving)), addSegmentation(moving)
    job = analysis.carry(organs)
    organs.GetSegmentation().RemoveAllSegments()  # the user works on meanwhile
    assert job.wait().GetSegmentation().GetNthSegment(1).GetName() == "tumor"

    points = addPoints(moving)
    job = analysis.carry(points)
    scene.RemoveNode(points)
    with pytest.raises(CanceledError, match="'points' was deleted"):
        job.wait()
    assert scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode") == 0

    job = analysis.saveReport(tmp_path / "report.html")
    job.cancel()
    with pytest.raises(CanceledError):
        job.wait()
    assert not list(tmp_path.iterdir())
    assert "Residual error" in analysis.invert().wait().GetDescription()  # no stale answer


def test_a_label_map_stays_one_and_outputs_sit_in_their_images_study(scene, worker):
    fixed, moving = addPair(scene)
    hierarchy = scene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "patient"), "study")
    hierarchy.CreateItem(study, fixed)
    analysis = Analysis(worker, addKnownResult(fixed, moving))
    copy = analysis.carry(addLike(moving, 7 * box(moving, 0.3), "lungs", "vtkMRMLLabelMapVolumeNode")).wait()
    assert (copy.GetClassName(), set(np.unique(voxels(copy)))) == ("vtkMRMLLabelMapVolumeNode", {0, 7})
    outputs = copy, analysis.invert().wait(), analysis.volumeChange(copy).wait(), analysis.quality().wait()
    assert {hierarchy.GetItemAncestorAtLevel(hierarchy.GetItemByDataNode(node), "Study") for node in outputs} == {study}
    addKnownResult(fixed, moving)
    assert [node.GetScene() is scene for node in outputs] == [True, False, False, False]  # no stale figures


def test_a_registration_the_other_way_adds_its_consistency(scene, worker):
    fixed, moving = addPair(scene)
    result, title = addKnownResult(fixed, moving), "Consistency of both directions, mean (mm)"
    assert title not in rows(Analysis(worker, result).quality().wait())
    there, back = (each.transform.GetTransformFromParent() for each in (result, addKnownResult(moving, fixed)))
    starts = [(-i, -j, 0) for i in range(50) for j in range(40)]
    expected = np.mean([np.linalg.norm(np.subtract(back.TransformPoint(there.TransformPoint(p)), p)) for p in starts])
    assert float(rows(Analysis(worker, result).quality().wait())[title][1]) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("slices", [1, 20])
def test_slicer_reads_a_segmentation_file_that_the_engine_carried(scene, tmp_path, slices):
    volume, storage = addPair(scene, slices)[0], slicer.vtkMRMLSegmentationStorageNode()
    storage.SetFileName(str(tmp_path / "first.seg.nrrd"))
    assert storage.WriteData(addSegmentation(volume))
    grid = sitk.Image([50, 40, slices][: 2 + (slices > 1)], sitk.sitkUInt8)
    shift = np.eye(grid.GetDimension() + 1)
    shift[0, -1] = 5
    sitk.WriteImage(Deformation(shift, None, grid, grid).carry(tmp_path / "first.seg.nrrd"), tmp_path / "new.seg.nrrd")
    storage.SetFileName(str(tmp_path / "new.seg.nrrd"))
    loaded = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    assert storage.ReadData(loaded)
    layers, segments = labels.readLayers(loaded, images.localToWorld(loaded), images.worldGrid(volume))
    assert [segment.name for segment in segments] == ["liver", "tumor"]
    for segment, margin in zip(segments, (0.3, 0.4)):
        assert np.array_equal(layers[segment.layer] == segment.value, np.roll(box(volume, margin), -5, 2))


def test_a_changed_image_or_a_failed_result_is_refused(scene, worker, tmp_path):
    fixed, moving = addPair(scene)
    failed = Analysis(worker, addKnownResult(fixed, moving, report=REPORT | {"verdict": "failed"}))
    with pytest.raises(InputError, match="failed"):
        failed.carry(moving).wait()
    failed.saveReport(tmp_path / "report.html").wait()
    assert "Do not use this result" in (tmp_path / "report.html").read_text(encoding="utf-8")
    result = addKnownResult(fixed, moving)
    voxels(moving)[:] += 1
    with pytest.raises(InputError, match="'prior' has changed"):
        Analysis(worker, result).quality().wait()
    fixed.SetOrigin(5, 0, 0)
    with pytest.raises(InputError, match="'current' has changed"):
        Analysis(worker, result)


def test_the_checkerboard_alternates_and_the_grid_leaves_nothing_behind(scene):
    fixed, moving = addPair(scene, 20)
    voxels(fixed)[:], voxels(moving)[:] = 0, 9
    voxels(fixed)[0, 0, 0] = 1
    result = addKnownResult(fixed, moving)
    result.warped.GetDisplayNode().SetWindowLevelMinMax(-2, -1)
    review.prepare(result, View.CHECKERBOARD)
    assert voxels(result.checkerboard)[2, 2, 2:22:6].tolist() == [255, 0, 255, 0]
    count = scene.GetNumberOfNodes()
    review.showGrid(result)
    assert review.hasGrid(result)
    review.hideGrids(scene)
    assert scene.GetNumberOfNodes() == count


def test_every_phase_of_a_sequence_gets_its_transform(scene, worker):
    proxy = addImage(scene, phantom_pair(2)[1], "breath")
    browser, showPhase = addSequence(proxy, {"0": 30, "50": 0, "90": -20}, lambda shift: proxy.SetOrigin(shift, 0, 0))
    showPhase(1)
    putUnder(proxy, matrix(shift=(0, 100, 0)))

    result = startPhases(worker, proxy, proxy).wait()

    assert list(result.reports) == ["0", "90"]
    assert rows(result.table)["50"][0] == "reference"
    proxy.SetAndObserveTransformNodeID(browser.GetProxyNode(result.transforms).GetID())
    result.reference.HardenTransform()
    for item in range(3):
        showPhase(item)
        assert mismatch(proxy, result.reference) < 0.005
