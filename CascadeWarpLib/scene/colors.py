"""How each output volume is displayed, with the Jacobian's color table and legend."""

import numpy as np
import slicer

from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene.nodes import nodesOfClass

JACOBIAN_WINDOW = (-0.25, 2.0)  # reaches below 0, so that the legend shows the color of folding
_FOLDING_RGB = (1.0, 0.95, 0.0)
# Blue against red, which stay apart in every common color blindness. Reciprocal ratios are equally strong.
_RGB_AT_RATIO = {
    1 / 2: (0.02, 0.12, 0.55),
    1 / 1.4: (0.05, 0.35, 0.90),
    1 / 1.15: (0.25, 0.58, 0.95),
    1: (0.62, 0.62, 0.62),
    1.15: (0.95, 0.50, 0.25),
    1.4: (0.90, 0.22, 0.08),
    2: (0.50, 0.00, 0.05),
}
_TABLE_ATTRIBUTE = "CascadeWarp.JacobianColors"


def displayWarped(
    warped: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, oppositePolarity: bool
) -> None:
    """As the moving volume is displayed, but in the fixed one's polarity: a film and its negative blend to gray."""
    source = moving.GetDisplayNode()
    if source is None or moving.IsA("vtkMRMLVectorVolumeNode"):
        display = addDisplay(warped, *warped.GetImageData().GetScalarRange())
    else:
        display = addDisplay(warped, source.GetWindowLevelMin(), source.GetWindowLevelMax())
        display.SetAndObserveColorNodeID(source.GetColorNodeID())
    display.SetInvertDisplayScalarRange(oppositePolarity)


def displaySubtraction(subtraction: slicer.vtkMRMLScalarVolumeNode) -> None:
    """No difference is mid gray."""
    values = slicer.util.arrayFromVolume(subtraction).ravel()
    sample = np.abs(values[np.random.default_rng(0).integers(values.size, size=100_000)])
    differences = sample[sample > 0]
    limit = float(np.percentile(differences, 99)) if differences.size else 1.0
    addDisplay(subtraction, -limit, limit)


def displayJacobian(jacobian: slicer.vtkMRMLScalarVolumeNode, dimension: int) -> None:
    display = addDisplay(jacobian, *JACOBIAN_WINDOW)
    display.SetAndObserveColorNodeID(_jacobianColors(jacobian.GetScene()).GetID())

    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display)
    quantity = _("Area") if dimension == 2 else _("Volume")
    legend.SetTitleText(_("{quantity}, moving/fixed\nRed: moving is larger").format(quantity=quantity))
    legend.SetNumberOfLabels(10)
    legend.SetLabelFormat("%.2f")
    legend.SetPosition(0.99, 0.75)
    legend.SetSize(0.035 if dimension == 2 else 0.065, 0.55)  # the text follows the width; a volume has 3 views
    legend.GetLabelTextProperty().SetFontFamilyToArial()


def addDisplay(
    volume: slicer.vtkMRMLScalarVolumeNode, black: float, white: float
) -> slicer.vtkMRMLScalarVolumeDisplayNode:
    display = slicer.vtkMRMLScalarVolumeDisplayNode()
    display.AutoWindowLevelOff()  # before it meets the voxels, whose histogram is slow to compute
    display.SetWindowLevelMinMax(black, white)
    volume.GetScene().AddNode(display)
    display.SetDefaultColorMap()
    volume.SetAndObserveDisplayNodeID(display.GetID())
    return display


def _jacobianColors(scene: slicer.vtkMRMLScene) -> slicer.vtkMRMLColorTableNode:
    for table in nodesOfClass("vtkMRMLColorTableNode", scene):
        if table.GetAttribute(_TABLE_ATTRIBUTE):
            return table
    table = slicer.vtkMRMLColorTableNode()
    table.SetName(_("Jacobian colors"))
    table.SetAttribute(_TABLE_ATTRIBUTE, "true")
    table.SetTypeToUser()
    table.HideFromEditorsOff()  # hidden nodes are not saved with the scene
    table.SetNumberOfColors(256)
    for index, ratio in enumerate(np.linspace(*JACOBIAN_WINDOW, table.GetNumberOfColors())):
        rgb = [np.interp(ratio, list(_RGB_AT_RATIO), channel) for channel in zip(*_RGB_AT_RATIO.values())]
        name, color = (f"{ratio:.3f}", rgb) if ratio > 0 else ("folding", _FOLDING_RGB)
        table.SetColor(index, name, *color, 1.0)
    return scene.AddNode(table)
