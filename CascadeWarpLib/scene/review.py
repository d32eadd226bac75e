"""Aids to judging a result that are made only when asked for: the checkerboard and the deformation grid."""

import numpy as np
import slicer
import vtk

from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import colors, images, nodes, placement, results
from CascadeWarpLib.scene.results import Result

_TILES_ACROSS = 8
_GRID_LINES_ACROSS = 16
_GRID_RGB = (0.3, 1.0, 0.3)
_GRID_ATTRIBUTE = "CascadeWarp.GridOf"


def updateCheckerboard(result: Result) -> None:
    """Tiles of the fixed and the warped image in turn, each in the window that it has now."""
    fixed, warped = placement.PlacedImage.of(result, "fixed"), result.warped
    grid = images.worldGrid(warped)
    fixedVoxels = fixed.voxels
    if not np.allclose(fixed.grid.ijkToWorld, grid.ijkToWorld, atol=1e-3):
        fixedVoxels = images.resample(fixed.volume, grid)
    tileVoxels = grid.extentMm.max() / _TILES_ACROSS / (grid.extentMm / grid.sizeIjk)
    i, j, k = ((np.arange(size) // tile % 2).astype(bool) for size, tile in zip(grid.sizeIjk, tileVoxels))
    inPlane, board = j[:, None] ^ i, np.empty(grid.sizeIjk[::-1], np.uint8)
    for index, (fixedSlice, warpedSlice) in enumerate(zip(fixedVoxels, slicer.util.arrayFromVolume(warped))):
        board[index] = np.where(inPlane ^ k[index], _asShown(fixedSlice, fixed.volume), _asShown(warpedSlice, warped))
    colors.addDisplay(results.attach(result, "checkerboard", images.newVolume(board, grid)), 0, 255)


def showGrid(result: Result) -> None:
    """Draws a regular grid as the local deformation bends it.

    The affine part is left out: with it, Slicer would draw the grid of two distant images off the screen.
    """
    scene, field = result.transform.GetScene(), placement.fieldTransform(result)
    hideGrids(scene)
    if field is None:
        return
    spacingMm = placement.PlacedImage.of(result, "fixed").grid.extentMm.max() / _GRID_LINES_ACROSS
    bend = slicer.vtkOrientedGridTransform()
    bend.DeepCopy(field)
    if bend.GetInverseFlag():  # the user has inverted the result
        bend.Inverse()
    node, display = slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformDisplayNode()
    node.SetAndObserveTransformFromParent(bend)
    node.SetName(_("Deformation grid"))
    node.SetAttribute(_GRID_ATTRIBUTE, result.transform.GetID())
    for each in (node, display):
        each.SaveWithSceneOff()
        each.HideFromEditorsOn()
        scene.AddNode(each)
    plain = vtk.vtkColorTransferFunction()
    plain.AddRGBPoint(0, *_GRID_RGB)
    plain.AddRGBPoint(1, *_GRID_RGB)
    display.SetColorMap(plain)
    display.GetColorNode().SaveWithSceneOff()
    display.SetVisualizationMode(display.VIS_MODE_GRID)
    display.SetGridSpacingMm(spacingMm)
    display.SetGridResolutionMm(spacingMm / 4)
    display.Visibility3DOff()
    display.Visibility2DOn()
    display.VisibilityOn()
    node.SetAndObserveDisplayNodeID(display.GetID())


def hasGrid(result: Result) -> bool:
    return any(
        node.GetAttribute(_GRID_ATTRIBUTE) == result.transform.GetID() for node in _grids(result.transform.GetScene())
    )


def hideGrids(scene: slicer.vtkMRMLScene) -> None:
    for node in _grids(scene):
        colorNode = node.GetDisplayNode().GetColorNode() if node.GetDisplayNode() else None
        nodes.remove(node)
        if colorNode is not None:
            scene.RemoveNode(colorNode)


def _grids(scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLTransformNode]:
    return [node for node in nodes.nodesOfClass("vtkMRMLTransformNode", scene) if node.GetAttribute(_GRID_ATTRIBUTE)]


def _asShown(values: np.ndarray, volume: slicer.vtkMRMLScalarVolumeNode) -> np.ndarray:
    display = volume.GetDisplayNode()
    if display is None or values.ndim == 3:
        black, white = volume.GetImageData().GetScalarRange()
    else:
        black, white = display.GetWindowLevelMin(), display.GetWindowLevelMax()
    if display is not None and display.GetInvertDisplayScalarRange():
        black, white = white, black
    gray = values[..., 0] if values.ndim == 3 else values
    return np.nan_to_num((gray.astype(np.float32) - black) * (255 / (white - black or 1))).clip(0, 255)
