"""A known ITK transform, brought into the scene, must do there what it does in SimpleITK."""

import numpy as np
import pytest
import slicer
import vtk
from known import GEOMETRIES, REPORT, addKnownResult, addPair
from scenes import addVolume, bend, matrix, mismatch, putUnder, saveAndReload, voxels, waves

from CascadeWarpLib.application import summary
from CascadeWarpLib.scene import colors, images, views
from CascadeWarpLib.scene.results import Result, removeResult


@pytest.mark.parametrize("affineOnly", [False, True])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_the_transform_reproduces_the_warped_volume_and_survives_reloading(scene, tmp_path, geometry, affineOnly):
    result = addKnownResult(*addPair(scene, **GEOMETRIES[geometry]), affineOnly)
    assert bool(result.transform.IsLinear()) == affineOnly
    result.moving.SetAndObserveTransformNodeID(result.transform.GetID())
    assert mismatch(result.moving, result.warped) < 1e-5

    reloadedScene = saveAndReload(scene, tmp_path)
    reloaded = Result(reloadedScene.GetFirstNodeByName("Transform prior to current"))
    assert mismatch(reloaded.moving, reloaded.warped) < 2e-3  # Slicer interpolates a loaded field cubically
    assert reloaded.report == REPORT
    assert reloaded.transform.GetNodeReference("spatialRegistrationFixed").GetName() == "current"
    assert reloaded.transform.GetNodeReference("spatialRegistrationMoving").GetName() == "prior"


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_the_inverted_transform_carries_the_warped_volume_back(scene, geometry):
    result = addKnownResult(*addPair(scene, **GEOMETRIES[geometry]))
    result.transform.Inverse()
    result.warped.SetAndObserveTransformNodeID(result.transform.GetID())
    assert mismatch(result.warped, result.moving, overlap=0.1, average=np.nanmedian) < 2e-3


# Slicer hardens on the volume's own axes, which makes a staircase of a picture that has turned out of its plane.
@pytest.mark.parametrize("geometry", ["pictures", "oblique volumes"])
def test_the_transform_hardens(scene, geometry):
    result = addKnownResult(*addPair(scene, **GEOMETRIES[geometry]))
    result.moving.SetAndObserveTransformNodeID(result.transform.GetID())
    assert result.moving.HardenTransform()
    assert result.moving.GetParentTransformNode() is None
    assert images.dimensionOf(result.moving) == images.dimensionOf(result.fixed)
    assert mismatch(result.moving, result.warped, average=np.nanmedian) < 5e-3  # the borders are padded


@pytest.mark.parametrize("slices", [1, 20])
@pytest.mark.parametrize("parent", [lambda: matrix((0, 0, 20), shift=(9, 5, 4)), lambda: bend((9, 5, 4))])
def test_the_transform_takes_the_place_of_the_moving_volumes_parent(scene, tmp_path, slices, parent):
    fixed, moving = addPair(scene, slices)
    putUnder(fixed, matrix((0, 0, -15), shift=(0, 30, 8)))
    oldParent = putUnder(moving, parent())
    result = addKnownResult(fixed, moving)
    assert moving.GetParentTransformNode() is oldParent
    oldParent.Inverse()  # later edits of the parent must not reach the result
    moving.SetAndObserveTransformNodeID(result.transform.GetID())
    assert mismatch(moving, result.warped) < 3e-3
    reloadedScene = saveAndReload(scene, tmp_path)
    reloaded = Result(reloadedScene.GetFirstNodeByName(result.transform.GetName()))
    assert mismatch(reloaded.moving, reloaded.warped) < 3e-3


def test_outputs_say_their_direction_and_sit_in_the_fixed_images_study(scene):
    fixed, moving = addPair(scene)
    hierarchy = scene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "patient"), "study")
    hierarchy.CreateItem(study, fixed)
    outputs = addKnownResult(fixed, moving).outputs
    assert [node.GetName() for node in outputs] == [
        "Transform prior to current",
        "prior warped to current",
        "Jacobian prior to current",
        "current minus warped prior",
    ]
    (folder,) = {hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) for node in outputs}
    assert (hierarchy.GetItemName(folder), hierarchy.GetItemParent(folder)) == ("prior on current", study)
    removeResult(addKnownResult(fixed, moving))
    assert hierarchy.GetNumberOfItemChildren(study) == 1


def test_registering_again_replaces_the_result_and_leaks_no_node(scene):
    pair = addPair(scene)
    name, count = addKnownResult(*pair).warped.GetName(), scene.GetNumberOfNodes()
    for _ in range(3):
        assert addKnownResult(*pair).warped.GetName() == name
    assert scene.GetNumberOfNodes() == count


@pytest.mark.parametrize(
    "use",
    [
        lambda result: result.warped.SetName("mine"),
        lambda result: result.moving.SetAndObserveTransformNodeID(result.transform.GetID()),
        lambda result: addKnownResult(result.fixed, result.warped),
    ],
)
def test_a_result_that_the_user_renamed_or_uses_is_kept(scene, use):
    pair = addPair(scene)
    first = addKnownResult(*pair)
    use(first)
    second = addKnownResult(*pair)
    assert len(first.outputs) == 4
    assert first.transform.GetScene() is scene
    assert first.transform.GetName() != second.transform.GetName()


def test_a_failed_result_is_marked_and_replaces_no_good_one(scene):
    pair = addPair(scene)
    good, failed = addKnownResult(*pair), addKnownResult(*pair, report=REPORT | {"verdict": "failed"})
    assert good.transform.GetScene() is scene
    assert all(node.GetName().startswith("FAILED") for node in failed.outputs)
    assert views.firstView(failed) is views.View.BLEND
    text = summary.describeReport(failed.report)
    assert "Registered" not in text
    assert "&lt;d&gt;" in text


@pytest.mark.parametrize(("negatives", "inverted"), [([], False), (["moving"], True), (["fixed", "moving"], False)])
def test_the_warped_image_is_shown_in_the_fixed_images_polarity(scene, negatives, inverted):
    result = addKnownResult(*addPair(scene), report=REPORT | {"negatives": negatives})
    assert result.warped.GetDisplayNode().GetInvertDisplayScalarRange() == inverted


def displayedRgba(jacobian, values):
    display = jacobian.GetDisplayNode()
    source = vtk.vtkTrivialProducer()
    source.SetOutput(images.imageDataFromArray(np.array([[values]], np.float32)))
    display.SetInputImageDataConnection(source.GetOutputPort())
    producer = display.GetOutputImageDataConnection().GetProducer()
    producer.Update()
    return np.array([producer.GetOutput().GetPointData().GetScalars().GetTuple(i) for i in range(len(values))])


def test_the_jacobian_diverges_from_one_and_the_air_is_clear_also_after_reloading(scene, tmp_path):
    result = addKnownResult(*addPair(scene))
    reloadedScene = saveAndReload(scene, tmp_path)
    for jacobian in (result.jacobian, reloadedScene.GetFirstNodeByName(result.jacobian.GetName())):
        colors.reapplyThreshold(jacobian)
        air, tiny, smaller, same, larger, huge = displayedRgba(jacobian, [np.nan, 0.1, 0.8, 1, 1.25, 9])
        assert np.ptp(same[:3]) < 10
        assert all(blue > red + 100 for red, _, blue, _ in (tiny, smaller))
        assert all(red > blue + 100 for red, _, blue, _ in (larger, huge))
        assert (air[3], tiny[3], huge[3]) == (0, 255, 255)
        assert jacobian.GetDisplayNode().GetWindowLevelMin() == 0.5
        assert "moving/fixed" in slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(jacobian).GetTitleText()


def test_a_linked_view_takes_over_only_what_the_last_one_showed_of_the_image(scene):
    image = addVolume(scene, np.zeros((10, 100, 200), np.uint8), np.eye(4))
    panned = views.Viewpoint(np.eye(4), (180, 50, 0), (300, 400)).within(image)
    assert (*panned.panMm[:2], *panned.fieldOfViewMm) == pytest.approx((114.75, 49.5, 169.5, 100))
    beside = views.Viewpoint(np.eye(4), (900, 50, 0), (300, 400))
    assert beside.within(image) is beside


def test_each_view_puts_its_volume_over_the_fixed_one(scene):
    layers = scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    result = addKnownResult(*addPair(scene))
    for view, volume in zip(views.View, (result.jacobian, result.subtraction, result.warped)):
        views.show(result, view)
        assert layers.GetBackgroundVolumeID() == result.fixed.GetID()
        assert layers.GetForegroundVolumeID() == volume.GetID()
        assert views.shownView(result, layers) is view
    window = result.subtraction.GetDisplayNode()
    assert window.GetLevel() == 0
    contrast = np.ptp(np.percentile(voxels(result.fixed), [1, 99]))
    assert window.GetWindow() / 2 == pytest.approx(0.3 * contrast, rel=0.05)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_picture_with_alpha_is_shown_through_a_gray_copy(scene, channels):
    layers, gray = scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode"), (40 * waves((1, 40, 50))).astype(np.uint8)
    moving = addPair(scene)[1]
    picture = np.stack([gray] * (channels - 1) + [gray if channels == 3 else np.full_like(gray, 255)], -1)
    fixed = addVolume(scene, picture, name="picture", className="vtkMRMLVectorVolumeNode")
    views.show(addKnownResult(fixed, moving), views.View.JACOBIAN)
    back = layers.GetNodeReference("backgroundVolume")
    assert np.array_equal(voxels(back), picture if channels == 3 else gray)
    count = scene.GetNumberOfNodes()
    addKnownResult(fixed, moving)
    assert scene.GetNumberOfNodes() == count


def test_the_view_faces_a_picture_in_any_plane(scene):
    sliceNode = scene.AddNewNodeByClass("vtkMRMLSliceNode")
    views.faceImage(sliceNode, addVolume(scene, waves((6, 1, 8)), matrix(shift=(0, 12, 0))))
    coronal = [[-1, 0, 0, 0], [0, 0, 1, 12], [0, 1, 0, 0], [0, 0, 0, 1]]
    assert np.allclose(slicer.util.arrayFromVTKMatrix(sliceNode.GetSliceToRAS()), coronal)
