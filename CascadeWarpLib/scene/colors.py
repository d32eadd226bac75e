"""How each output volume is displayed: windows, color tables and legends."""

import numpy as np
import slicer

from cascadewarp.results.display import film_legend, palettes
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene.nodes import nodesOfClass

type Volume = slicer.vtkMRMLScalarVolumeNode

_TABLE_ATTRIBUTE = "CascadeWarp.Palette"
_PET_WINDOW = 5  # times the body's usual uptake, which is about the customary SUV from 0 to 5
_LEGEND_ATTRIBUTE = "CascadeWarp.Legend"
_LEGEND_PIXELS = 34, 200
_SUBTRACTION_SHARE = 0.3
_SAMPLES = 100_000


def displayWarped(warped: Volume, moving: Volume, oppositePolarity: bool) -> None:
    """As the moving volume is displayed, but in the fixed one's polarity: a film and its negative blend to gray."""
    source = moving.GetDisplayNode()
    if source is None or moving.IsA("vtkMRMLVectorVolumeNode"):
        display = addDisplay(warped, *warped.GetImageData().GetScalarRange())
    else:
        display = addDisplay(warped, source.GetWindowLevelMin(), source.GetWindowLevelMax())
        display.SetAndObserveColorNodeID(source.GetColorNodeID())
    display.SetInvertDisplayScalarRange(oppositePolarity)


def offerWindow(volume: Volume, window: tuple[float, float]) -> None:
    """Replaces Slicer's automatic window, which suits no organ. One that the user or the scanner has set stays."""
    display = volume.GetDisplayNode()
    if display is not None and display.GetAutoWindowLevel():
        with slicer.util.NodeModify(display):
            display.AutoWindowLevelOff()
            display.SetWindowLevelMinMax(*window)


def displaySubtraction(subtraction: Volume, fixed: Volume, window: tuple[float, float] | None) -> None:
    """No difference is mid gray. `window` is the engine's for chest films: black and white, in either order."""
    if window is not None:
        addDisplay(subtraction, *sorted(window)).SetInvertDisplayScalarRange(window[0] > window[1])
        return
    # By the image's contrast: a window that followed the differences would make the best match look the worst.
    limit = _SUBTRACTION_SHARE * float(np.ptp(np.percentile(sampleValues(fixed), [1, 99]))) or 1.0
    addDisplay(subtraction, -limit, limit)


def displayMarks(marks: slicer.vtkMRMLLabelMapVolumeNode) -> None:
    """Dims what is outside the lungs, and colors their outline and the hatching."""
    entries = {
        _("Lung"): (0, 0, 0, 0),
        _("Outside the lungs"): (0, 0, 0, 1 - film_legend.DIMMED_TO),
        _("Lung outline"): (*np.divide(film_legend.OUTLINE_RGB, 255), 1),
        _("Poor match"): (*np.divide(film_legend.UNREADABLE_RGB, 255), 1),
    }
    marks.CreateDefaultDisplayNodes()
    marks.GetDisplayNode().SetAndObserveColorNodeID(_table(marks.GetScene(), _("Subtraction marks"), entries).GetID())


def displayJacobian(jacobian: Volume, dimension: int) -> None:
    title = _("Area, moving/fixed") if dimension == 2 else _("Volume, moving/fixed")
    _displayMap(jacobian, palettes.JACOBIAN, _("Jacobian"), title, labels=7, labelFormat="%.2f")


def displayUncertainty(uncertainty: Volume, window: tuple[float, float], unit: str) -> None:
    title = _("Possible error ({unit})").format(unit=unit)
    _displayMap(uncertainty, palettes.ERROR, _("Error"), title, labels=6, labelFormat="%.1f")
    uncertainty.GetDisplayNode().SetWindowLevelMinMax(*window)


def displayVentilation(ventilation: Volume) -> None:
    title = _("Expansion")
    _displayMap(ventilation, palettes.VENTILATION, _("Ventilation"), title, labels=6, labelFormat="%.2f")


def displayFusion(fusion: Volume, isPet: bool, window: tuple[float, float]) -> None:
    """In color, and clear where it is darkest. A PET gets a window of its own, in which ordinary tissue is dark."""
    if isPet and (uptake := (sample := sampleValues(fusion))[sample > sample.mean()]).size:
        window = 0, _PET_WINDOW * float(np.median(uptake))
    display = addDisplay(fusion, *window)
    palette, name = (palettes.HEAT, _("Heat")) if isPet else (palettes.AMBER, _("Amber"))
    display.SetAndObserveColorNodeID(_colorTable(fusion.GetScene(), palette, name).GetID())
    display.SetThreshold(window[0] + 0.05 * (window[1] - window[0]), float(np.finfo(np.float32).max))
    display.ApplyThresholdOn()


def addDisplay(volume: Volume, black: float, white: float) -> slicer.vtkMRMLScalarVolumeDisplayNode:
    display = slicer.vtkMRMLScalarVolumeDisplayNode()
    display.AutoWindowLevelOff()  # before it meets the voxels, whose histogram is slow to compute
    display.SetWindowLevelMinMax(black, white)
    volume.GetScene().AddNode(display)
    display.SetDefaultColorMap()
    volume.SetAndObserveDisplayNodeID(display.GetID())
    return display


def reapplyThreshold(volume: Volume) -> None:
    """Slicer loads a scene's thresholds without putting them into effect."""
    display = volume.GetDisplayNode()
    if isinstance(display, slicer.vtkMRMLScalarVolumeDisplayNode) and display.GetApplyThreshold():
        with slicer.util.NodeModify(display):
            display.ApplyThresholdOff()
            display.ApplyThresholdOn()


def fitLegend(legend: slicer.vtkMRMLColorLegendDisplayNode, columns: int, rows: int) -> None:
    """Its size is a share of the view, and its text follows its size, so one of ours is fitted to each layout."""
    if legend.GetAttribute(_LEGEND_ATTRIBUTE):
        legend.SetSize(min(0.3, _LEGEND_PIXELS[0] / columns), min(0.55, _LEGEND_PIXELS[1] / rows))


def renewLegends(scene: slicer.vtkMRMLScene) -> None:
    """A view shows only those legends that were added after it was made."""
    for legend in nodesOfClass("vtkMRMLColorLegendDisplayNode", scene):
        if legend.GetAttribute(_LEGEND_ATTRIBUTE) and (display := legend.GetPrimaryDisplayNode()) is not None:
            scene.RemoveNode(legend)
            slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display).CopyContent(legend)


def sampleValues(volume: Volume) -> np.ndarray:
    """Enough of its finite values for any statistic."""
    values = slicer.util.arrayFromVolume(volume).ravel()
    sample = values[np.random.default_rng(0).integers(values.size, size=_SAMPLES)]
    return sample[np.isfinite(sample)]


def _displayMap(
    volume: Volume, palette: palettes.Palette, name: str, title: str, labels: int, labelFormat: str
) -> None:
    """Values in the colors of `palette`, with a legend, and clear where they are NaN. Updates an existing display."""
    display = volume.GetDisplayNode() or addDisplay(volume, *palette.window)
    with slicer.util.NodeModify(display):
        display.SetWindowLevelMinMax(*palette.window)
        display.SetAndObserveColorNodeID(_colorTable(volume.GetScene(), palette, name).GetID())
        display.SetThreshold(-1e30, 1e30)
        display.ApplyThresholdOn()
    reapplyThreshold(volume)
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display)
    with slicer.util.NodeModify(legend):
        legend.SetTitleText(title)
        legend.SetNumberOfLabels(labels)
        legend.SetLabelFormat(labelFormat)
        legend.SetPosition(0.96, 0.6)
        legend.SetAttribute(_LEGEND_ATTRIBUTE, "true")
        for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
            text.SetFontFamilyToArial()


def _colorTable(scene: slicer.vtkMRMLScene, palette: palettes.Palette, name: str) -> slicer.vtkMRMLColorTableNode:
    return _table(scene, name, {str(index): (*rgb, 1) for index, rgb in enumerate(palette.table(256) / 255)})


def _table(
    scene: slicer.vtkMRMLScene, name: str, entries: dict[str, tuple[float, ...]]
) -> slicer.vtkMRMLColorTableNode:
    """The scene's table of that name, made from RGBA `entries` if there is none."""
    for table in nodesOfClass("vtkMRMLColorTableNode", scene):
        if table.GetAttribute(_TABLE_ATTRIBUTE) == name:
            return table
    table = slicer.vtkMRMLColorTableNode()
    table.SetName(_("{name} colors").format(name=name))
    table.SetAttribute(_TABLE_ATTRIBUTE, name)
    table.SetTypeToUser()
    table.HideFromEditorsOff()  # hidden nodes are not saved with the scene
    table.SetNumberOfColors(len(entries))
    for index, (title, rgba) in enumerate(entries.items()):
        table.SetColor(index, title, *rgba)
    return scene.AddNode(table)
