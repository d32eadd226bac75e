"""Finding, adding and removing nodes in ways that, unlike those of `slicer.util`, need no application."""

import slicer
import vtk

_GIVEN_NAME_ATTRIBUTE = "CascadeWarp.GivenName"


def nodesOfClass(className: str, scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLNode]:
    return [node for node in scene.GetNodes() if node.IsA(className)]


def isOutput(node: slicer.vtkMRMLNode) -> bool:
    return node.GetAttribute(_GIVEN_NAME_ATTRIBUTE) is not None


def isRenamed(output: slicer.vtkMRMLNode) -> bool:
    return output.GetName() != output.GetAttribute(_GIVEN_NAME_ATTRIBUTE)


def addBeside(node: slicer.vtkMRMLNode, neighbor: slicer.vtkMRMLNode, name: str) -> slicer.vtkMRMLNode:
    """Names an output, and puts it in the scene and the study of `neighbor`."""
    scene = neighbor.GetScene()
    # GenerateUniqueName alone would also count the names of removed nodes.
    node.SetName(scene.GenerateUniqueName(name) if scene.GetFirstNodeByName(name) else name)
    node.SetAttribute(_GIVEN_NAME_ATTRIBUTE, node.GetName())
    if node.GetScene() is None:
        scene.AddNode(node)
    hierarchy = scene.GetSubjectHierarchyNode()
    neighborItem = hierarchy.GetItemByDataNode(neighbor)
    folder = hierarchy.GetItemParent(neighborItem) if neighborItem else hierarchy.GetSceneItemID()
    if item := hierarchy.GetItemByDataNode(node):
        hierarchy.SetItemParent(item, folder)
    else:
        hierarchy.CreateItem(folder, node)
    return node


def remove(node: slicer.vtkMRMLStorableNode) -> None:
    """With its display and storage nodes."""
    scene, helpers = node.GetScene(), [node.GetStorageNode()]
    if node.IsA("vtkMRMLDisplayableNode"):
        helpers += [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
    scene.RemoveNode(node)
    for helper in helpers:
        if helper is not None and helper.GetScene() is not None:
            scene.RemoveNode(helper)


def copyOf(node: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
    """Its content, in no scene and under no parent."""
    copy = node.CreateNodeInstance()
    copy.UnRegister(None)  # Python holds the only reference
    copy.CopyContent(node)
    return copy


def copyDisplay(source: slicer.vtkMRMLDisplayableNode, target: slicer.vtkMRMLDisplayableNode) -> None:
    target.CreateDefaultDisplayNodes()
    if (display := source.GetDisplayNode()) is not None and target.GetDisplayNode() is not None:
        target.GetDisplayNode().CopyContent(display)
        if display.GetColorNodeID():
            target.GetDisplayNode().SetAndObserveColorNodeID(display.GetColorNodeID())
        target.GetDisplayNode().VisibilityOn()


def newTable(rows: list[list[str]]) -> slicer.vtkMRMLTableNode:
    """A read-only table, not yet in a scene. The first row is the header."""
    table = slicer.vtkMRMLTableNode()
    for title, *cells in zip(*rows):
        column = vtk.vtkStringArray()
        column.SetName(title)
        for cell in cells:
            column.InsertNextValue(cell)
        table.AddColumn(column)
    table.SetUseColumnTitleAsColumnHeader(True)
    table.SetLocked(True)
    return table
