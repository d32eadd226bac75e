"""What the engine receives is what is on screen."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from scenes import AS_PNG, addVolume, bend, matrix, mismatch, putUnder, voxels, waves

from cascadewarp import InputError
from cascadewarp.worker.conversion import take_image
from CascadeWarpLib.jobs.registration import checkInputs
from CascadeWarpLib.scene import frames, images, labels


def engineImage(volume):
    grid = images.checkedGrid(volume)
    return take_image(frames.toEngine("image", images.readVoxels(volume, grid), grid), "image")


def test_a_color_picture_arrives_as_simpleitk_reads_it(scene):
    pixels = np.random.default_rng(0).integers(256, size=(1, 5, 7, 3), dtype=np.uint8)
    image = engineImage(addVolume(scene, pixels, className="vtkMRMLVectorVolumeNode"))
    assert (image.GetSize(), image.GetDirection(), image.GetOrigin()) == ((7, 5), (1, 0, 0, 1), (0, 0))
    assert np.array_equal(sitk.GetArrayFromImage(image), pixels[0])


def test_a_coronal_slice_stored_feet_first_arrives_head_up(scene):
    image = engineImage(addVolume(scene, waves((6, 1, 8)), np.diag([2.0, 1, 3, 1])))  # i to the right, k to the head
    assert image.GetSize() == (8, 6)
    assert image.TransformIndexToPhysicalPoint((1, 1)) == pytest.approx((-2, -3))


def test_an_oblique_volume_under_two_parents_arrives_in_lps(scene):
    ijkToRas, inner, outer = matrix((10, 20, 30), (1, -2, 3), (5, 6, 7)), matrix((0, 40, 0)), matrix(scale=(2, 1, 1))
    volume = addVolume(scene, waves((4, 5, 6)), ijkToRas)
    putUnder(putUnder(volume, inner), outer)
    expected = AS_PNG @ outer @ inner @ ijkToRas @ (1, 2, 3, 1)
    assert engineImage(volume).TransformIndexToPhysicalPoint((1, 2, 3)) == pytest.approx(expected[:3])


@pytest.mark.parametrize("shape", [(1, 50, 60), (20, 50, 60)])
def test_a_non_linear_parent_is_honored(scene, shape):
    volume = addVolume(scene, waves(shape))
    putUnder(putUnder(volume, bend()), matrix((70, 0, 20), shift=(100, 0, 0)))
    grid = images.checkedGrid(volume)
    assert (grid.flatAxis is None) == (shape[0] > 1)
    assert mismatch(volume, addVolume(scene, images.readVoxels(volume, grid), grid.ijkToWorld)) < 1e-4
    assert np.array_equal(voxels(volume), waves(shape))


@pytest.mark.parametrize("scale", [(0, 1, 1), (1, 1, 0), (np.nan, 1, 1)])
def test_a_degenerate_parent_is_refused(scene, scale):
    volume = addVolume(scene, waves((1, 50, 60)), name="film")
    putUnder(volume, matrix(scale=scale))
    with pytest.raises(InputError, match="'film' is squashed flat"):
        engineImage(volume)


def test_a_film_bent_out_of_its_plane_is_refused(scene):
    volume = addVolume(scene, waves((1, 100, 100)), matrix((90, 0, 0)), "film")
    putUnder(volume, bend())
    with pytest.raises(InputError, match="'film' bends it out of its plane"):
        engineImage(volume)


def addBox(scene, first, last):
    """A label map at half the resolution of the image that the mask tests use."""
    labels = np.zeros((10, 10, 10), np.uint8)
    labels[first:last, first:last, first:last] = 7
    return addVolume(scene, labels, matrix(scale=(2, 2, 2), shift=(0.5, 0.5, 0.5)), "box", "vtkMRMLLabelMapVolumeNode")


def test_a_label_map_on_another_grid_and_under_a_parent_is_a_mask(scene):
    box = addBox(scene, 1, 3)
    putUnder(box, matrix(shift=(4, 0, 0)))
    expected = np.zeros((20, 20, 20))
    expected[2:6, 2:6, 6:10] = 1
    assert np.array_equal(labels.readMask(box, images.Grid((20, 20, 20), np.eye(4))), expected)


def test_only_visible_segments_count(scene):
    segmentation = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "lungs")
    segmentation.CreateDefaultDisplayNodes()
    for box in (addBox(scene, 1, 3), addBox(scene, 6, 8)):
        slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(box, segmentation)
    first, second = segmentation.GetSegmentation().GetSegmentIDs()
    grid, expected = images.Grid((20, 20, 20), np.eye(4)), np.zeros((20, 20, 20))
    expected[12:16, 12:16, 12:16] = 1

    segmentation.GetDisplayNode().SetSegmentVisibility(first, False)
    assert np.array_equal(labels.readMask(segmentation, grid), expected)
    segmentation.GetDisplayNode().SetSegmentVisibility(second, False)
    with pytest.raises(InputError, match="'lungs' covers no part"):
        labels.readMask(segmentation, grid)


def test_a_surface_segment_is_a_mask_and_stays_a_surface(scene):
    sphere = vtk.vtkSphereSource(radius=6, center=(10, 10, 10), theta_resolution=40, phi_resolution=40)
    sphere.Update()
    segmentation = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    segmentation.SetSourceRepresentationToClosedSurface()
    segmentation.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "ball")
    mask = labels.readMask(segmentation, images.Grid((20, 20, 20), np.eye(4)))
    assert mask.sum() == pytest.approx(4 / 3 * np.pi * 6**3, rel=0.05)
    assert not segmentation.GetSegmentation().ContainsRepresentation("Binary labelmap")


def test_a_mask_beside_its_image_is_refused(scene):
    with pytest.raises(InputError, match="'box' covers no part"):
        labels.readMask(addBox(scene, 1, 3), images.Grid((20, 20, 20), matrix(shift=(500, 0, 0))))


@pytest.mark.parametrize(
    ("slices", "dimension", "sentence"),
    [((1, 1), 3, "CABN Registration"), ((4, 4), 2, "PCNet Registration"), ((4, 1), 3, "'b' is a 2D image")],
)
def test_the_wrong_kind_of_image_points_to_the_remedy(scene, slices, dimension, sentence):
    fixed, moving = (addVolume(scene, waves((count, 5, 5)), name=name) for count, name in zip(slices, "ab"))
    with pytest.raises(InputError, match=sentence):
        checkInputs(fixed, moving, dimension)


def test_an_empty_or_repeated_volume_is_refused(scene):
    volume = addVolume(scene, waves((1, 5, 5)))
    with pytest.raises(InputError, match="'empty' holds no image"):
        checkInputs(volume, scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "empty"), 2)
    with pytest.raises(InputError, match="are the same"):
        checkInputs(volume, volume, 2)
