"""Keeping the window and the cursor in step across the views that show one patient's studies."""

import numpy as np
import slicer
import vtk

from CascadeWarpLib.scene import colors
from CascadeWarpLib.scene.results import Result


class Links:
    """Links the warped images of `results` with their fixed image, and the crosshair with the mouse, until `end`."""

    def __init__(self, results: list[Result], role: str = "warped") -> None:
        """With the `role` "moving" it is the moving images' windows, and not the cursor, since they lie elsewhere."""
        self._observed: list[tuple[vtk.vtkObject, int]] = []
        self._applying = False
        self._ranges = _equivalentRanges(results, role)
        for display in self._ranges:
            self._observe(display, vtk.vtkCommand.ModifiedEvent, self._onWindow)
        if self._ranges:
            self._onWindow(next(iter(self._ranges)))
        scene = results[0].transform.GetScene()
        self._crosshair = scene.GetFirstNodeByClass("vtkMRMLCrosshairNode") if role == "warped" else None
        if self._crosshair is not None:
            self._modeBefore = self._crosshair.GetCrosshairMode()
            self._observe(self._crosshair, self._crosshair.CursorPositionModifiedEvent, self._onCursor)

    def end(self) -> None:
        while self._observed:
            node, tag = self._observed.pop()
            node.RemoveObserver(tag)
        if self._crosshair is not None:
            self._crosshair.SetCrosshairMode(self._modeBefore)

    def _observe(self, node: vtk.vtkObject, event: int, callback: object) -> None:
        self._observed.append((node, node.AddObserver(event, callback)))

    def _onWindow(self, source: slicer.vtkMRMLScalarVolumeDisplayNode, *_event: object) -> None:
        if self._applying:
            return
        dark, bright = self._ranges[source]
        shares = (np.array([source.GetWindowLevelMin(), source.GetWindowLevelMax()]) - dark) / (bright - dark)
        self._applying = True
        try:
            for display, (dark, bright) in self._ranges.items():
                window = np.sort(dark + shares * (bright - dark))
                if not np.allclose(window, (display.GetWindowLevelMin(), display.GetWindowLevelMax())):
                    with slicer.util.NodeModify(display):
                        display.AutoWindowLevelOff()
                        display.SetWindowLevelMinMax(*window)
        finally:
            self._applying = False

    def _onCursor(self, crosshair: slicer.vtkMRMLCrosshairNode, _event: object) -> None:
        position = [0.0, 0.0, 0.0]
        inView = crosshair.GetCursorPositionRAS(position)
        crosshair.SetCrosshairMode(crosshair.ShowSmallBasic if inView else self._modeBefore)
        if inView:
            crosshair.SetCrosshairRAS(position)


def _equivalentRanges(
    results: list[Result], role: str
) -> dict[slicer.vtkMRMLScalarVolumeDisplayNode, tuple[float, float]]:
    """For the fixed image and then each other one of its contrast, two values that should look alike in all."""
    fixed = results[0].displayable("fixed")
    if fixed.GetDisplayNode() is None:
        return {}
    ranges = {fixed.GetDisplayNode(): _range(fixed)}
    for result in results:
        report, display = result.report, getattr(result, role) and getattr(result, role).GetDisplayNode()
        if display is None or result.moving is None or not report["same_contrast"]:
            continue
        # Hounsfield units mean the same everywhere. Other values depend on the exposure or the scanner's gain.
        dark, bright = _range(fixed if report.get("modalities") == ["CT", "CT"] else result.displayable("moving"))
        ranges[display] = (bright, dark) if len(report["negatives"]) == 1 else (dark, bright)
    return ranges


def _range(volume: slicer.vtkMRMLScalarVolumeNode) -> tuple[float, float]:
    dark, bright = np.percentile(colors.sampleValues(volume), [2, 98])
    return float(dark), float(max(bright, dark + 1e-6))
