"""Files from and for other systems: radiotherapy objects in, and DICOM or a displacement field out."""

import itertools
from pathlib import Path
from typing import Any

import slicer
import vtk

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.job import Steps
from CascadeWarpLib.jobs.subjects import Arrays, Subject, addOutlines, takeOutline
from CascadeWarpLib.scene import carried, dicom, frames, images, nodes, outlines, transforms
from CascadeWarpLib.scene.placement import PlacedImage
from CascadeWarpLib.scene.results import Result

type Node = slicer.vtkMRMLNode

FIELD_SUFFIXES = ".nrrd", ".nii", ".nii.gz", ".mha"

_DOSE_ATTRIBUTE = "DicomRtImport.DoseVolume"  # as SlicerRT marks one


def isDose(node: Node) -> bool:
    return bool(node.IsA("vtkMRMLScalarVolumeNode") and node.GetAttribute(_DOSE_ATTRIBUTE))


def load(result: Result, path: Path) -> Steps[Node]:
    """An RT Structure Set, DICOM SEG or RT Dose, beside the image that it belongs to. Its description has any notes."""
    answer = yield Subject.of(result).request("load_radiotherapy", path=str(path.absolute()))
    image = PlacedImage.of(result, answer.values["side"])
    if "dose" in answer.arrays:
        node = images.newVolume(*frames.fromEngine("dose", answer.arrays, image.grid))
        node.SetAttribute(_DOSE_ATTRIBUTE, "1")
        name = _("Dose (Gy) on {image}")
    else:
        node, name = outlines.newSegmentation(image.grid), _("Structures on {image}")
        for number, (title, color) in enumerate(answer.values["segments"]):
            if (found := takeOutline(answer.arrays, f"outline.{number}", image.grid)) is not None:
                outlines.put(node, outlines.Outline(found.voxels, found.grid, title, color))
    nodes.addBeside(node, image.volume, name.format(image=image.volume.GetName())).CreateDefaultDisplayNodes()
    node.SetAndObserveTransformNodeID(images.anchor(image.volume).GetTransformNodeID())
    node.SetDescription(" ".join(answer.values["notes"]))
    carried.setImage(node, image.volume)
    return node


def sourceFiles(result: Result) -> dict[str, list[str]]:
    """Those of the "fixed" and the "moving" image."""
    found = {}
    for side in ("fixed", "moving"):
        volume = getattr(result, side)
        if not (files := dicom.sourceFiles(volume)):
            text = _("The DICOM files of '{name}' are not known; load it from DICOM, and register again.")
            raise InputError(text.format(name=volume.GetName()))
        found[side] = list(map(str, files))
    return found


def freeFolder(chosen: Path) -> Path:
    """`chosen` if it is empty, or else a new folder within it."""
    if not any(chosen.iterdir()):
        return chosen
    candidates = (chosen / f"CascadeWarp export {number}" for number in itertools.count(1))
    return next(folder for folder in candidates if not folder.exists())


def exportDicom(result: Result, folder: Path, data: list[Node]) -> Steps[list[str]]:
    """Returns sentences for the user. Of `data`, segmentations lie on either image, and doses on the moving one."""
    arrays: Arrays = {}
    values: dict[str, Any] = {"data": [], **sourceFiles(result)}
    for index, node in enumerate(data):
        key, image = f"data{index}", PlacedImage.of(result, carried.sideOf(node, result) or "moving")
        if isDose(node) and image.side == "moving":
            toWorld = images.linearMatrix(image.nodeToWorld(node))
            grid = images.worldGrid(node) if toWorld is None else images.gridUnder(node, toWorld)
            arrays |= frames.toEngine(key, images.readVoxels(node, grid), grid)
        elif node.IsA("vtkMRMLSegmentationNode") and (found := outlines.read(node, image)):
            values[key] = addOutlines(arrays, key, found)
        else:
            text = _("'{name}' cannot be exported; choose visible segments, or a dose of the moving image.")
            raise InputError(text.format(name=node.GetName()))
        values["data"].append([key, image.side])
    answer = yield Subject.of(result).request("export", arrays, folder=str(folder.absolute()), **values)
    wrote = _("Wrote {count} DICOM files to {folder}.").format(count=answer.values["count"], folder=folder)
    return [wrote, *answer.values["warnings"]]


def exportedWith(result: Result, chosen: Node | None) -> list[Node]:
    """What goes along with an export: all that was carried to the fixed image, and else the data that are chosen.

    Contours go as they are on the fixed image, with the user's edits. A dose goes from its source.
    """
    data = []
    for copy in carried.copiesOf(result):
        source = carried.sourceOf(copy)
        if carried.sideOf(copy, result) == "fixed" and not carried.isOutdated(copy):
            if copy.IsA("vtkMRMLSegmentationNode"):
                data.append(copy)
            elif source is not None and isDose(source):
                data.append(source)
    sources = [carried.sourceOf(copy) for copy in data]
    isNew = chosen is not None and chosen not in (*data, *sources) and carried.sideOf(chosen, result) == "moving"
    if chosen is not None and isNew and (chosen.IsA("vtkMRMLSegmentationNode") or isDose(chosen)):
        data.append(chosen)
    return list(dict.fromkeys(data))


def saveField(result: Result, path: Path) -> Steps[Path]:
    """The whole transform as vectors on the fixed grid, in LPS millimeters, to the moving volume's own coordinates."""
    fixed, moving = PlacedImage.of(result, "fixed"), PlacedImage.of(result, "moving")
    if fixed.grid.dimension != 3 or not path.name.lower().endswith(FIELD_SUFFIXES):
        text = _("A displacement field is for volumes, and needs a name that ends in {suffixes}.")
        raise InputError(text.format(suffixes=", ".join(FIELD_SUFFIXES)))
    fromWorld = vtk.vtkGeneralTransform()
    result.transform.GetTransformFromWorld(fromWorld)
    arrays = transforms.toEngine(fromWorld, fixed.grid, moving.grid)
    yield Subject.of(result).request("save_field", arrays, path=str(path.absolute()))
    return path
