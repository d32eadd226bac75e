"""Scene look-ups that, unlike those of `slicer.util`, need no application."""

import slicer


def nodesOfClass(className: str, scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLNode]:
    return [node for node in scene.GetNodes() if node.IsA(className)]
