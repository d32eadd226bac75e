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


def giveName(node: slicer.vtkMRMLNode, name: str, scene: slicer.vtkMRMLScene) -> None:
    # GenerateUniqueName alone would also count the names of removed nodes.
    node.SetName(name if scene.GetFirstNodeByName(name) in (None, node) else scene.GenerateUniqueName(name))
    node.SetAttribute(_GIVEN_NAME_ATTRIBUTE, node.GetName())


def referenced(node: slicer.vtkMRMLNode, role: str) -> list[slicer.vtkMRMLNode]:
    found = (node.GetNthNodeReference(role, index) for index in range(node.GetNumberOfNodeReferences(role)))
    return [each for each in found if each is not None]


def setReferenced(node: slicer.vtkMRMLNode, role: str, others: list[slicer.vtkMRMLNode]) -> None:
    with slicer.util.NodeModify(node):
        node.RemoveNodeReferenceIDs(role)
        for other in others:
            node.AddNodeReferenceID(role, other.GetID())


def addBeside(node: slicer.vtkMRMLNode, neighbor: slicer.vtkMRMLNode, name: str) -> slicer.vtkMRMLNode:
    """Names an output, and puts it in the scene and in the study or folder of `neighbor`."""
    scene = neighbor.GetScene()
    giveName(node, name, scene)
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


def putInFolder(node: slicer.vtkMRMLNode, name: str) -> None:
    """Moves a node into a new folder where it was. The folder goes when `remove` takes its last node."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    folder = hierarchy.CreateFolderItem(hierarchy.GetItemParent(item), name)
    hierarchy.SetItemAttribute(folder, _GIVEN_NAME_ATTRIBUTE, name)
    hierarchy.SetItemExpanded(folder, False)
    hierarchy.SetItemParent(item, folder)


def renameFolder(node: slicer.vtkMRMLNode, name: str) -> None:
    """The one that `putInFolder` made, unless the user has renamed it."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    folder = hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node))
    if hierarchy.GetItemAttribute(folder, _GIVEN_NAME_ATTRIBUTE) == hierarchy.GetItemName(folder):
        hierarchy.SetItemName(folder, name)
        hierarchy.SetItemAttribute(folder, _GIVEN_NAME_ATTRIBUTE, name)


def remove(node: slicer.vtkMRMLNode) -> None:
    """With its display and storage nodes."""
    scene, helpers = node.GetScene(), [node.GetStorageNode()] if node.IsA("vtkMRMLStorableNode") else []
    hierarchy = scene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    folder = item and hierarchy.GetItemParent(item)
    if node.IsA("vtkMRMLDisplayableNode"):
        helpers += [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
    scene.RemoveNode(node)
    for helper in helpers:
        if helper is not None and helper.GetScene() is not None:
            scene.RemoveNode(helper)
    if item and hierarchy.GetItemByDataNode(node):  # the application does this by itself
        hierarchy.RemoveItem(item, False, False)
    if (
        folder
        and hierarchy.HasItemAttribute(folder, _GIVEN_NAME_ATTRIBUTE)
        and not hierarchy.GetNumberOfItemChildren(folder)
    ):
        hierarchy.RemoveItem(folder)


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
    fillTable(table, rows)
    table.SetUseColumnTitleAsColumnHeader(True)
    table.SetLocked(True)
    return table


def fillTable(table: slicer.vtkMRMLTableNode, rows: list[list[str]]) -> None:
    content = vtk.vtkTable()
    for title, *cells in zip(*rows):
        column = vtk.vtkStringArray()
        column.SetName(title)
        for cell in cells:
            column.InsertNextValue(cell)
        content.AddColumn(column)
    table.SetAndObserveTable(content)
