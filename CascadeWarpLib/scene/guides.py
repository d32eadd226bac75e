"""The points and segments by which the user corrects a result. They are saved with the scene."""

import json
from dataclasses import dataclass

import numpy as np
import slicer

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import frames, images, nodes, placement, views
from CascadeWarpLib.scene.placement import PlacedImage
from CascadeWarpLib.scene.points import transformPoints
from CascadeWarpLib.scene.results import GUIDE_ROLES, Result

type Points = slicer.vtkMRMLMarkupsFiducialNode

KINDS = {"contours": _("Match its outlines"), "rigid": _("Keep it rigid"), "unmatched": _("It has no counterpart")}

_SEGMENTS_ATTRIBUTE, _APPLIED_ATTRIBUTE = "CascadeWarp.GuideSegments", "CascadeWarp.AppliedGuides"
_RGB = {"fixed": (0.2, 1.0, 0.4), "moving": (1.0, 0.6, 0.1)}


@dataclass(frozen=True)
class Guides:
    """Points as [label, x, y, z] in their own node's coordinates, and the kind of each segment by its name."""

    fixed: list[list]
    moving: list[list]
    segments: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.fixed or self.moving or self.segments)


def pointsOf(result: Result, side: str) -> Points | None:
    return result.transform.GetNodeReference(GUIDE_ROLES[side])


def read(result: Result) -> Guides:
    """As they are in the scene now."""

    def listed(node: Points | None) -> list[list]:
        if node is None:
            return []
        return [
            [node.GetNthControlPointLabel(index), *np.round(node.GetNthControlPointPosition(index), 4).tolist()]
            for index in range(node.GetNumberOfControlPoints())
        ]

    segments = json.loads(result.transform.GetAttribute(_SEGMENTS_ATTRIBUTE) or "{}")
    return Guides(listed(pointsOf(result, "fixed")), listed(pointsOf(result, "moving")), segments)


def write(result: Result, guides: Guides) -> None:
    result.transform.SetAttribute(_SEGMENTS_ATTRIBUTE, json.dumps(guides.segments))
    for side in GUIDE_ROLES:
        if getattr(guides, side) or pointsOf(result, side) is not None:
            node = _points(result, side)
            with slicer.util.NodeModify(node):
                node.RemoveAllControlPoints()
                for label, *position in getattr(guides, side):
                    node.AddControlPoint(position, label)
    display(result)


def applied(result: Result) -> Guides:
    """Those that the transform follows."""
    text = result.transform.GetAttribute(_APPLIED_ATTRIBUTE)
    return Guides(**json.loads(text)) if text else Guides([], [], {})


def setApplied(result: Result, guides: Guides) -> None:
    result.transform.SetAttribute(_APPLIED_ATTRIBUTE, json.dumps(vars(guides)))


def sideClicked(result: Result, volume: slicer.vtkMRMLVolumeNode | None) -> str | None:
    """Which image's anatomy the user points at in a view with this background."""
    if volume is not None and volume is result.displayable("fixed"):
        return "fixed"
    return "moving" if volume is not None and volume in (result.warped, result.displayable("moving")) else None


def addPair(result: Result, fixedWorld: np.ndarray, movingWorld: np.ndarray, onWarped: bool) -> None:
    """Two points as the user clicked them. The second is on the warped image, or else on the moving one itself."""
    PlacedImage.of(result, "fixed").checkPlace()
    if onWarped:
        movingWorld = placement.toMoving(result, movingWorld)
        toMoving = PlacedImage.of(result, "moving").worldToAnchor
    else:
        toMoving = images.localToWorld(_anchor(result)).GetInverse()
    old = read(result)
    label = str(1 + max((int(name) for name, *_place in old.fixed if name.isdecimal()), default=0))
    moving = transformPoints(toMoving, np.array([movingWorld]))[0]
    write(result, Guides([*old.fixed, [label, *fixedWorld]], [*old.moving, [label, *moving]], old.segments))


def addSegment(result: Result, name: str, kind: str) -> None:
    old = read(result)
    write(result, Guides(old.fixed, old.moving, old.segments | {name: kind}))


def pointsToEngine(fixed: PlacedImage, moving: PlacedImage) -> tuple[list[str], dict[str, np.ndarray]]:
    """The names of the pairs, and their points. A point whose partner was deleted is left out."""
    guides = read(fixed.result)
    onFixed, onMoving = ({name: place for name, *place in points} for points in (guides.fixed, guides.moving))
    if len(onFixed) < len(guides.fixed) or len(onMoving) < len(guides.moving):
        raise InputError(_("Two guide points have the same label; give each pair its own."))
    if not (names := [name for name in onFixed if name in onMoving]):
        return [], {}
    fixedWorld = np.array([onFixed[name] for name in names])
    movingWorld = transformPoints(moving.anchorToWorld, np.array([onMoving[name] for name in names]))
    return names, {
        "fixed_points": frames.pointsToEngine(fixedWorld, fixed.grid),
        "moving_points": frames.pointsToEngine(movingWorld, moving.grid),
    }


def display(result: Result, isVisible: bool = True) -> None:
    """The moving points show in the reading layout's second view: where they land, unless the result has failed."""
    scene = result.transform.GetScene()
    movingView = scene.GetSingletonNode(views.PRIOR, "vtkMRMLSliceNode")
    if (fixed := pointsOf(result, "fixed")) is not None:
        fixed.GetDisplayNode().SetViewNodeIDs(views.idsWithout(scene, views.PRIOR, *views.STUDY_VIEWS))
        fixed.SetDisplayVisibility(isVisible)
    if (moving := pointsOf(result, "moving")) is not None and result.moving is not None:
        moving.SetAndObserveTransformNodeID(
            _anchor(result).GetTransformNodeID() if result.failed else result.transform.GetID()
        )
        moving.GetDisplayNode().SetViewNodeIDs([movingView.GetID()] if movingView else [])
        moving.SetDisplayVisibility(isVisible and movingView is not None)


def _anchor(result: Result) -> slicer.vtkMRMLTransformableNode:
    return images.anchor(result.moving)


def _points(result: Result, side: str) -> Points:
    if (node := pointsOf(result, side)) is None:
        name = _("Guides on {image}").format(image=getattr(result, side).GetName())
        node = nodes.addBeside(slicer.vtkMRMLMarkupsFiducialNode(), result.transform, name)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetSelectedColor(_RGB[side])
        node.GetDisplayNode().SetGlyphType(slicer.vtkMRMLMarkupsDisplayNode.Cross2D)
        result.transform.SetNodeReferenceID(GUIDE_ROLES[side], node.GetID())
    return node
