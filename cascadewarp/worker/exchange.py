"""The worker's jobs that read or write files for other systems."""

from pathlib import Path
from typing import Any

import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.export.study import export_dicom
from cascadewarp.files.dicom.structures import holds_structures, read_structures
from cascadewarp.files.folders import new_file
from cascadewarp.files.header import read_header
from cascadewarp.files.paths import itk_path
from cascadewarp.files.reading import read_image
from cascadewarp.options import SIDES, Side
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.worker.call import Call
from cascadewarp.worker.conversion import image_arrays, outline_arrays, take_field, take_image, take_segments


def load_radiotherapy(call: Call) -> None:
    """The structures or the dose at `path`, and the `side` whose frame of reference they have."""
    call.progress(0.3, "Reading")
    path, result = Path(call.values["path"]), call.result
    if holds_structures(path):
        structures = read_structures(path, result.moving)
        if (side := _side_of(structures.frame_of_reference, call)) == "fixed":
            structures = read_structures(path, result.fixed)
        notes = [
            *structures.notes,
            *(f"{each.name!r} encloses nothing, and is left out." for each in structures.markers),
        ]
        segments = [[segment.title, segment.color] for segment in structures.segments]
        call.answer(
            outline_arrays(each.layer for each in structures.segments), side=side, segments=segments, notes=notes
        )
        return
    dose = read_image(path, "file")
    if (header := read_header(dose)).modality != "RTDOSE":
        raise InputError(f"{path} is no RT Structure Set, DICOM SEG or RT Dose; load other data with Add Data.")
    call.answer(image_arrays("dose", dose), side=_side_of(header.frame_of_reference, call), notes=header.notes)


def export(call: Call) -> None:
    """Into `folder`, for the DICOM files `fixed` and `moving`. Each of `data` is segments or a dose, and its side."""
    call.progress(0.3, "Writing DICOM")
    data: dict[str, list[Any]] = {"fixed": [], "moving": []}
    for key, side in call.values["data"]:
        data[side].append(take_segments(call.request, key) or take_image(call.request.arrays, key))
    fixed, moving = (list(map(Path, call.values[side])) for side in SIDES)
    done = export_dicom(call.result, fixed, moving, call.values["folder"], data["moving"], on_fixed=data["fixed"])
    call.answer(count=len(done.files), warnings=done.warnings)


def save_field(call: Call) -> None:
    """The transform in the request's arrays, at `path`, on the grid of the fixed study."""
    call.progress(0.3, "Writing the field")
    arrays, grid = call.request.arrays, call.result.fixed
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    transform = to_transform(arrays["affine"], take_field(arrays))
    field = sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *geometry)
    with new_file(Path(call.values["path"]), overwrite=True) as file:
        sitk.WriteImage(field, str(itk_path(file)))
    call.answer()


def _side_of(frame_of_reference: str | None, call: Call) -> Side:
    """The moving image, unless the frames of reference say otherwise."""
    fixed, moving = (study.header.frame_of_reference for study in call.session.studies(call.values["keys"]))
    if frame_of_reference is None or frame_of_reference == moving:
        return "moving"
    if frame_of_reference == fixed:
        return "fixed"
    if moving is None:
        return "moving"
    raise InputError("The file belongs to neither image: it has another frame of reference.")


JOBS = load_radiotherapy, export, save_field
