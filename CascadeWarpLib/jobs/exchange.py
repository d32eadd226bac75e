"""Files from and for other systems: radiotherapy objects in, and DICOM, a field or a web page out."""

import itertools
from pathlib import Path
from typing import Any

import slicer
import vtk

from cascadewarp import InputError
from cascadewarp.files.folders import new_file
from cascadewarp.files.staging import recover
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.job import Request, Steps
from CascadeWarpLib.jobs.subjects import Arrays, Subject, addOutlines, readVolume, takeOutline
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
            arrays |= frames.toEngine(key, *readVolume(node, image))
        elif node.IsA("vtkMRMLSegmentationNode") and (found := outlines.read(node, image)):
            values[key] = addOutlines(arrays, key, found)
        else:
            text = _("'{name}' cannot be exported; choose visible segments, or a dose of the moving image.")
            raise InputError(text.format(name=node.GetName()))
        values["data"].append([key, image.side])
    try:
        answer = yield Subject.of(result).request("export", arrays, folder=str(folder.absolute()), **values)
    finally:
        recover(folder)  # a worker that is killed leaves its half-written files in a hidden folder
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


def leftOut(result: Result) -> list[Node]:
    """The copies on the fixed image that do not go along, because an earlier transform made them."""
    outdated = filter(carried.isOutdated, carried.copiesOf(result))
    return [copy for copy in outdated if carried.sideOf(copy, result) == "fixed"]


def saveField(result: Result, path: Path) -> Steps[Path]:
    """The whole transform as vectors on the fixed grid, in LPS millimeters, to the moving volume's own coordinates."""
    fixed, moving = PlacedImage.of(result, "fixed"), PlacedImage.of(result, "moving")
    if fixed.grid.dimension != 3 or not path.name.lower().endswith(FIELD_SUFFIXES):
        text = _("A displacement field is for volumes, and needs a name that ends in {suffixes}.")
        raise InputError(text.format(suffixes=", ".join(FIELD_SUFFIXES)))
    fromWorld = vtk.vtkGeneralTransform()
    result.transform.GetTransformFromWorld(fromWorld)
    arrays = transforms.toEngine(fromWorld, fixed.grid, moving.grid)
    try:
        yield Subject.of(result).request("save_field", arrays, path=str(path.absolute()))
    finally:
        recover(path.parent)
    return path


def savePage(path: str | Path, request: Request) -> Steps[Path]:
    """Writes the `page` with which the worker answers."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(_("A report is a web page; give it a name that ends in .html."))
    answer = yield request
    with new_file(Path(path), overwrite=True) as file:
        file.write_text(answer.values["page"], encoding="utf-8")
    return Path(path)
