"""Exporting a result: everything that goes into the fixed image's study, written whole or not at all."""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from cascadewarp.errors import InputError
from cascadewarp.export import sources
from cascadewarp.export.dose import dose_object
from cascadewarp.export.images import write_subtraction, write_warped
from cascadewarp.export.objects import Series, save
from cascadewarp.export.registration import registration_object
from cascadewarp.export.sources import DicomFiles, FilePath, find_series
from cascadewarp.export.structures import structure_set
from cascadewarp.files.choice import stored_path
from cascadewarp.files.dicom.frames import Frame, quietly
from cascadewarp.files.dicom.series import Contents
from cascadewarp.files.dicom.structures import Structures
from cascadewarp.files.folders import check_folder, complete_report
from cascadewarp.files.header import read_header
from cascadewarp.files.identity import check_frame, frame_digest
from cascadewarp.files.intensity import are_labels
from cascadewarp.files.paths import itk_path
from cascadewarp.files.reading import read_layers, structures_in
from cascadewarp.files.segments import Segment, read_segments
from cascadewarp.files.staging import recover, staging_in
from cascadewarp.options import SIDES, Side
from cascadewarp.results.carrying import carry_segments
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.loading import load
from cascadewarp.results.result import Result

type Carried = FilePath | list[Segment] | sitk.Image

_FIRST_CARRIED_SERIES = 9004


@dataclass(frozen=True)
class Export:
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)  # as they arrived on the fixed image


@dataclass(frozen=True)
class _Registered:
    """A result, from memory or from its folder, beside the series that it was made from."""

    fixed: Series
    moving: Series
    deformation: Deformation
    warped: sitk.Image
    subtraction: sitk.Image | None
    report: dict[str, Any]


def export_dicom(
    result: Result | FilePath,
    fixed: DicomFiles,
    moving: DicomFiles,
    output: FilePath,
    carry: Iterable[Carried] = (),
    on_fixed: Iterable[list[Segment]] = (),
) -> Export:
    """Write a result as DICOM into the new or empty folder `output`, for the study of the fixed image.

    `result` is a `Result` or its folder. `fixed` and `moving` are the registered series, each a path or a list of
    files. All in `carry` lies on the moving image: the path of an RT Structure Set, DICOM SEG, RT Dose or label map, a
    list of segments, or a SimpleITK image of a dose in gray. Each list in `on_fixed` already lies on the fixed image,
    as carried segments do that were then corrected.
    """
    output = Path(output)
    _check_output(output, [fixed, moving])
    with quietly():
        if isinstance(result, Result):
            found = _from_memory(result, fixed, moving)
        else:
            found = _from_folder(result, fixed, moving)
        exported = Export(warnings=_doubts(found))
        objects = _other_objects(found, list(carry), list(on_fixed), exported)
        with staging_in(output) as staging:
            with staging.writing() as folder:
                for name, made in objects.items():
                    save(made, folder / name)
                write_warped(found.warped, found.fixed, found.moving, found.deformation, folder / "warped")
                if found.subtraction is not None:
                    write_subtraction(found.subtraction, found.fixed, folder / "subtraction")
            staging.commit()
    return replace(exported, files=sorted(output.rglob("*.dcm")))


def _check_output(output: Path, series: list[DicomFiles]) -> None:
    check_folder(output)
    recover(output)
    if output.exists() and any(output.iterdir()):
        raise InputError(f"The output {output} is not empty; name a new folder.")
    for source in series:
        if isinstance(source, str | os.PathLike) and output.resolve().is_relative_to(
            stored_path(Path(source)).resolve()
        ):
            raise InputError(f"The output {output} lies within the input {source}; name a folder beside it.")


def _from_memory(result: Result, fixed: DicomFiles, moving: DicomFiles) -> _Registered:
    if result.report["verdict"] == "failed":
        raise InputError("The registration failed; register the images again before you export it.")
    series = [
        find_series(files, side, partial(sources.shows, registered=image))
        for files, side, image in zip((fixed, moving), SIDES, (result.fixed, result.moving))
    ]
    return _Registered(series[0], series[1], result.deformation, result.warped, result.subtraction, result.report)


def _from_folder(result: FilePath, fixed: DicomFiles, moving: DicomFiles) -> _Registered:
    deformation, folder = load(result), Path(result)
    report = complete_report(folder, ["warped.nrrd"])
    has_subtraction = report is not None and "subtraction.nrrd" in report["files"]
    if report is None or (has_subtraction and not complete_report(folder, ["subtraction.nrrd"])):
        raise InputError(f"The images of the result in {folder} are missing or changed; register again.")
    warped = sitk.ReadImage(str(itk_path(folder) / "warped.nrrd"))
    subtraction = sitk.ReadImage(str(itk_path(folder) / "subtraction.nrrd")) if has_subtraction else None

    def is_registered(side: Side, image: sitk.Image) -> bool:
        if digests := report.get("digests"):
            return sources.has_digest(image, digests[side])
        if not sources.has_grid(image, deformation.grid(side)):
            return False
        if side == "moving":
            return sources.gives_warped(image, warped, deformation)
        return subtraction is None or sources.gives_subtraction(image, warped, subtraction)

    series = [find_series(files, side, partial(is_registered, side)) for files, side in zip((fixed, moving), SIDES)]
    return _Registered(series[0], series[1], deformation, warped, subtraction, report)


def _doubts(found: _Registered) -> list[str]:
    doubts = []
    if found.report["verdict"] == "check":
        doubts.append(f"The verdict of this registration is check. {' '.join(found.report['warnings'])}")
    if found.fixed.first.get("PatientID") != found.moving.first.get("PatientID"):
        doubts.append("The two series have different patient IDs. All is filed under the fixed series' patient.")
    return doubts


def _other_objects(
    found: _Registered, carry: list[Carried], on_fixed: list[list[Segment]], exported: Export
) -> dict[str, Dataset]:
    """All but the images, by file name. Films have no frame of reference for any of it."""
    if found.fixed.image.GetDimension() == 2:
        if carry or on_fixed:
            raise InputError("Structures and doses belong to volumes; carry a film's labels with `apply`.")
        return {}
    registration = registration_object(found.deformation, found.fixed, found.moving)
    numbers = itertools.count(_FIRST_CARRIED_SERIES)
    carried = [_carried_object(source, found, registration, next(numbers), exported) for source in carry]
    identity = Deformation(np.eye(4), None, found.fixed.image, found.fixed.image)  # brings them onto its slices
    carried += [
        _structures_object(Structures(each), identity, found.fixed, next(numbers), exported) for each in on_fixed
    ]
    names = (f"{made.Modality.lower()}-{number}.dcm" for number, made in enumerate(carried, 1))
    return {"registration.dcm": registration, **dict(zip(names, carried))}


def _carried_object(
    source: Carried, found: _Registered, registration: Dataset, number: int, exported: Export
) -> Dataset:
    deformation = replace(found.deformation, fixed_grid=found.fixed.image)
    if isinstance(source, sitk.Image):
        return dose_object(source, Frame(Dataset()), deformation, found.fixed, registration, number)
    if isinstance(source, list):
        return _structures_object(Structures(source), deformation, found.fixed, number, exported)
    name, moving = f"The file to carry {os.fspath(source)}", found.moving.image
    own, other = (frame_digest(each.first.get("FrameOfReferenceUID")) for each in (found.moving, found.fixed))
    if (structures := structures_in(source, moving)) is None:
        layers, tags = read_layers(source, moving, "file to carry")
        header = read_header(layers[0])
        if header.modality == "RTDOSE":
            check_frame(header.frame_of_reference, own, other, "moving", name)
            first = Contents.of_path(stored_path(Path(source)), name).choices[0].frames[0]
            return dose_object(layers[0], first, deformation, found.fixed, registration, number)
        if not tags and not are_labels(sitk.GetArrayViewFromImage(layers[0])):
            raise InputError(f"{name} is neither structures nor an RT Dose; carry other images with `apply`.")
        structures = Structures(read_segments(source, moving, "labels to carry"))
    check_frame(structures.frame_of_reference, own, other, "moving", name)
    return _structures_object(structures, deformation, found.fixed, number, exported)


def _structures_object(
    structures: Structures, deformation: Deformation, fixed: Series, number: int, exported: Export
) -> Dataset:
    segments, notes = carry_segments(structures.segments, deformation)
    exported.warnings.extend([*structures.notes, *notes])
    exported.segments.extend(segments)
    if not structures.markers and not any(sitk.GetArrayViewFromImage(each.layer).any() for each in segments):
        raise InputError("None of the structures lands on the fixed image; check that they belong to the moving one.")
    if structures.modality == "SEG":
        from cascadewarp.export.segmentation import segmentation  # highdicom is slow to import

        return segmentation(segments, fixed, number)
    markers = [
        replace(
            marker, contours=[(kind, deformation.carry_points(points, "fixed")) for kind, points in marker.contours]
        )
        for marker in structures.markers
    ]
    return structure_set(segments, markers, fixed, number)
