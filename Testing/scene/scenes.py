"""Building scenes, and looking at them through Slicer's own resampling."""

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from scipy.spatial.transform import Rotation
from vtk.util.numpy_support import vtk_to_numpy

from CascadeWarpLib.scene.images import imageDataFromArray

AS_PNG = np.diag([-1.0, -1.0, 1.0, 1.0])


def newScene():
    scene = slicer.vtkMRMLScene()
    scene.RegisterNodeClass(slicer.vtkMRMLColorLegendDisplayNode())
    slicer.vtkMRMLColorLogic().SetMRMLScene(scene)  # adds the default color tables
    slicer.vtkSlicerSegmentationsModuleLogic().SetMRMLScene(scene)  # registers the conversions between representations
    scene.RegisterNodeClass(slicer.vtkMRMLMarkupsJsonStorageNode())
    return scene


def saveAndReload(scene, folder):
    assert scene.SaveSceneToSlicerDataBundleDirectory(str(folder))
    reloaded = newScene()
    reloaded.SetURL(str(next(folder.glob("*.mrml"))))
    assert reloaded.Connect()
    return reloaded


def matrix(degrees=(0, 0, 0), scale=(1, 1, 1), shift=(0, 0, 0)):
    result = np.eye(4)
    result[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale
    result[:3, 3] = shift
    return result


def addVolume(scene, voxels, ijkToRas=AS_PNG, name="volume", className="vtkMRMLScalarVolumeNode"):
    volume = scene.AddNewNodeByClass(className, name)
    volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijkToRas))
    volume.SetAndObserveImageData(imageDataFromArray(voxels))
    return volume


def addImage(scene, image, name):
    image = sitk.JoinSeries(image) if image.GetDimension() == 2 else image
    ijkToLps = matrix(shift=image.GetOrigin())
    ijkToLps[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return addVolume(scene, sitk.GetArrayFromImage(image), AS_PNG @ ijkToLps, name)


def addSequence(proxy, phases, change):
    """Makes `proxy` show a sequence, in which `change(amount)` has made each of `phases`, an amount by index value.

    Returns the browser, and a function that shows an item.
    """
    scene, logic = proxy.GetScene(), slicer.vtkSlicerSequencesLogic()
    logic.SetMRMLScene(scene)
    sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode", proxy.GetName())
    for value, amount in phases.items():
        change(amount)
        sequence.SetDataNodeAtValue(proxy, value)
    browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.AddProxyNode(proxy, sequence, False)

    def show(item):
        browser.SetSelectedItemNumber(item)
        logic.UpdateProxyNodesFromSequences(browser)

    return browser, show


def putUnder(node, toParent):
    """`toParent` is a 4x4 array or a VTK transform."""
    parent = node.GetScene().AddNewNodeByClass("vtkMRMLTransformNode")
    if isinstance(toParent, np.ndarray):
        parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(toParent))
    else:
        parent.SetAndObserveTransformToParent(toParent)
    node.SetAndObserveTransformNodeID(parent.GetID())
    return parent


def bend(shift=(0, 0, 0)):
    """A smooth non-linear transform of a few millimeters within the axial plane, plus `shift`."""
    x, y = np.meshgrid(*[np.linspace(-200, 200, 41)] * 2)
    field = np.stack([3 * np.sin(y / 25), 3 * np.cos(x / 30), 0 * x], axis=-1) + shift
    displacements = imageDataFromArray(np.stack([field, field]))
    displacements.SetOrigin(-200, -200, -500)
    displacements.SetSpacing(10, 10, 1000)
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(displacements)
    transform.SetGridDirectionMatrix(vtk.vtkMatrix4x4())
    return transform


def onScreen(volume, reference):
    """What Slicer shows of `volume` at the voxels of `reference`, which has no parent. NaN where it shows nothing."""
    ijkToRas, rasToIjk, fromWorld = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4(), vtk.vtkGeneralTransform()
    reference.GetIJKToRASMatrix(ijkToRas)
    volume.GetRASToIJKMatrix(rasToIjk)
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(None, volume.GetParentTransformNode(), fromWorld)
    chain = vtk.vtkGeneralTransform()
    for step in (rasToIjk, fromWorld, ijkToRas):
        chain.Concatenate(step)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(volume.GetImageData())
    reslice.SetInformationInput(reference.GetImageData())
    reslice.SetResliceTransform(chain)
    reslice.SetInterpolationModeToLinear()
    reslice.SetOutputScalarType(vtk.VTK_FLOAT)
    reslice.SetBackgroundLevel(np.nan)
    reslice.Update()
    return vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars()).reshape(voxels(reference).shape).copy()


def voxels(volume):
    return slicer.util.arrayFromVolume(volume)


def mismatch(volume, reference, overlap=0.5, average=np.nanmean):
    """Mean difference on screen, as a share of the reference's range; `overlap` is the least share covered."""
    difference = np.abs(onScreen(volume, reference) - voxels(reference))
    assert np.isfinite(difference).mean() > overlap
    return average(difference) / np.ptp(voxels(reference).astype(float))


def waves(shape):
    """Smooth voxels [k, j, i] with no symmetry."""
    k, j, i = np.indices(shape)
    return (np.sin(i / 5) + np.cos(j / 7 + i / 11) + np.sin(k / 6 + j / 9) + 3).astype(np.float32)
