"""Aids to judging a result that are made only when asked for: the checkerboard, the fusion and the grid."""

import numpy as np
import slicer
import vtk

from cascadewarp.results.display import palettes
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import colors, frames, images, nodes, placement, results
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import View, isFixedInColor

_GRID_LINES_ACROSS = 16
_GRID_RGB = (0.3, 1.0, 0.3)
_GRID_ATTRIBUTE = "CascadeWarp.GridOf"


def prepare(result: Result, view: View) -> None:
    """Makes the picture for a view, if it is one that is made here."""
    if result.warped is None:
        return
    if view is View.CHECKERBOARD:
        _updateCheckerboard(result)
    elif view is View.FUSION and result.fusion is None:
        _addFusion(result)


def worstPlaces(result: Result) -> list[tuple[np.ndarray, str]]:
    """By its error map, where a result is least sure: each a point in the world, and the error there with its unit."""
    facts, grid = results.factsOf(result.uncertainty), placement.PlacedImage.of(result, "fixed").grid
    return [
        (frames.pointsFromEngine(np.array([point]), grid)[0], f"{error:.1f} {facts['unit']}")
        for point, error in facts["worst"]
    ]


def _updateCheckerboard(result: Result) -> None:
    """Tiles of the fixed and the warped image in turn, each in the window that it has now."""
    fixed, warped = placement.PlacedImage.of(result, "fixed"), result.warped
    grid = images.worldGrid(warped)
    sameGrid = np.allclose(fixed.grid.ijkToWorld, grid.ijkToWorld, atol=1e-3)
    fixedVoxels = fixed.voxels if sameGrid else images.resample(fixed.volume, grid)
    if fixedVoxels.ndim == 4:
        fixedVoxels = fixedVoxels[..., 0]
    tiles = palettes.checkerboard(grid.sizeIjk[::-1], grid.spacingMm[::-1].tolist())
    board, windows = np.empty(tiles.shape, np.uint8), (_window(fixed.volume), _window(warped))
    for index, pair in enumerate(zip(fixedVoxels, slicer.util.arrayFromVolume(warped))):
        board[index] = np.where(tiles[index], *map(palettes.gray, pair, windows))
    colors.addDisplay(results.attach(result, "checkerboard", images.newVolume(board, grid)), 0, 255)


def _addFusion(result: Result) -> None:
    """A second node on the same voxels, so that the image can be in color here and gray in another view."""
    source = result.fixed if isFixedInColor(result) else result.warped
    fusion = slicer.vtkMRMLScalarVolumeNode()
    fusion.CopyOrientation(source)
    fusion.SetAndObserveImageData(source.GetImageData())
    results.attach(result, "fusion", fusion).SetAndObserveTransformNodeID(source.GetTransformNodeID())
    black, white = sorted(_window(source))
    colors.displayFusion(fusion, "PET" in result.report.get("modalities", ()), (black, white))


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


def _window(volume: slicer.vtkMRMLScalarVolumeNode) -> tuple[float, float]:
    """The values that are shown as black and as white."""
    display = volume.GetDisplayNode()
    if display is None or volume.IsA("vtkMRMLVectorVolumeNode"):
        black, white = volume.GetImageData().GetScalarRange()
    else:
        black, white = display.GetWindowLevelMin(), display.GetWindowLevelMax()
    return (white, black) if display is not None and display.GetInvertDisplayScalarRange() else (black, white)
