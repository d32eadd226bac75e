"""The commands that work on a saved result."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import cascadewarp
from cascadewarp.cli.console import warn
from cascadewarp.errors import InputError
from cascadewarp.files.choice import stored_files
from cascadewarp.files.folders import RESULT_FILES, new_file, saved_report
from cascadewarp.results.display.sheets import describe_residual, volume_notes, volume_table

if TYPE_CHECKING:
    import numpy as np
    import SimpleITK as sitk

Side = Literal["fixed", "moving"]
Folder = Annotated[Path, Argument(help="The output folder of `cascadewarp register`.")]
OutputFile = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]
_POINT_SUFFIXES = (".csv", ".tsv", ".txt", ".fcsv", ".json")
_VOLUME_ENDINGS = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd")  # ITK's other formats drop the orientation
_FILM_ENDINGS = (*_VOLUME_ENDINGS, ".png", ".tif", ".tiff")  # and JPEG would invent labels


def apply(
    result: Folder,
    source: Annotated[Path, Argument(help="An image, labels, RTSTRUCT, DICOM SEG, RT Dose, or points.")],
    output: OutputFile,
    to: Annotated[Side, Option(help="The image to carry it to, from the other.")] = "fixed",
    kind: Annotated[Literal["auto", "labels", "image"], Option(help="Labels keep their whole values.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Carry an image, contours or points from one registered image to the other.

    Volumes are written as NRRD, NIfTI or MetaImage, and films also as PNG or TIFF. A .seg.nrrd output keeps the
    segments' names and colors. Labels are recognized by their pixels; a dose in fewer than about ten whole levels
    needs --kind image.

    Points keep their format, names and other columns. Beyond the fixed image they follow the displacement at its edge,
    whereas ITK and Slicer drop to the affine part.
    """
    from cascadewarp.results.trust.bounds import label_bounds, point_bounds

    are_points = source.suffix.lower() in _POINT_SUFFIXES
    if are_points and output.suffix.lower() != source.suffix.lower():
        raise InputError(f"Points keep their format; give the output the ending {source.suffix}.")
    deformation = _load(result)
    with new_file(output, overwrite, [*stored_files(source), *_files_of(result)]) as path:
        if are_points:
            bounds = point_bounds(result, _carry_points(deformation, source, to, path))
        else:
            carried = _carry_image(deformation, source, to, None if kind == "auto" else kind == "labels", path)
            bounds = [] if kind == "image" else label_bounds(result, carried, deformation, to)
    print(f"Carried to the {to} image: {output}", *bounds, sep="\n")


def invert(result: Folder, output: OutputFile, overwrite: Overwrite = False) -> None:
    """Write the transform that takes moving points to fixed points, and print its residual error."""
    import SimpleITK as sitk

    if output.suffix != ".h5":
        raise InputError(f"{output} does not end in .h5; give it that ending.")
    deformation = _load(result)
    with new_file(output, overwrite, _files_of(result)) as path:
        sitk.WriteTransform(deformation.inverse.transform, str(path))
    print(describe_residual(deformation.round_trip_error(deformation.inverse), deformation.distance_unit))


def volumes(
    result: Folder,
    labels: Annotated[Path, Argument(help="A label map, .seg.nrrd, RTSTRUCT or DICOM SEG.")],
    on: Annotated[Side, Option(help="The image that the labels were drawn on.")] = "fixed",
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv file for the table.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print how much each segment changes in size."""
    from cascadewarp.files.tables import table_text

    rows = cascadewarp.volume_change(_load(result), labels, on)
    if output:
        with new_file(output, overwrite, [labels, *_files_of(result)]) as path:
            path.write_bytes(table_text(rows).encode())
    table = volume_table(rows)
    widths = [max(map(len, column)) for column in zip(*table)]
    for name, *cells in table:
        print(name.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(cells, widths[1:])), sep="  ")
    for note in volume_notes(rows):
        print(note)


def export(
    result: Folder,
    fixed: Annotated[Path, Option(help="The DICOM series that was registered as the fixed image.")],
    moving: Annotated[Path, Option(help="The DICOM series that was registered as the moving image.")],
    output: Annotated[Path, Option("--output", "-o", help="A new folder for the DICOM files.")],
    carry: Annotated[
        list[Path] | None, Option(help="An RTSTRUCT, DICOM SEG, RT Dose or labels of the moving image. May repeat.")
    ] = None,
) -> None:
    """Write a result as DICOM, into the study of the fixed image."""
    from cascadewarp.export.study import export_dicom
    from cascadewarp.results.trust.bounds import segment_bounds

    exported = export_dicom(result, fixed, moving, output, carry or ())
    for sentence in exported.warnings:
        warn(f"Warning: {sentence}")
    print(f"Exported {len(exported.files)} DICOM files: {output}", *segment_bounds(result, exported.segments), sep="\n")


def _carry_points(deformation: "cascadewarp.Deformation", source: Path, to: Side, path: Path) -> "np.ndarray":
    """Gives the points' places in the fixed image."""
    from cascadewarp.files.landmarks import PointFile
    from cascadewarp.results.points import check_points, within

    points = PointFile(source, deformation.fixed_grid.GetDimension())
    own_grid = deformation.grid("moving" if to == "fixed" else "fixed")
    check_points(points.points_mm, own_grid, f"points in {source}")
    carried_mm = deformation.carry_points(points.points_mm, to)
    seen = within(own_grid, points.points_mm) & within(deformation.grid(to), carried_mm)
    if not seen.all():
        warn(f"{(~seen).sum()} of {len(seen)} points lie where the images do not overlap; their places are estimates.")
    path.write_bytes(points.text_with(carried_mm).encode())
    return carried_mm if to == "fixed" else points.points_mm


def _carry_image(
    deformation: "cascadewarp.Deformation", source: Path, to: Side, labels: bool | None, path: Path
) -> "sitk.Image":
    import SimpleITK as sitk

    endings = _VOLUME_ENDINGS if deformation.fixed_grid.GetDimension() == 3 else _FILM_ENDINGS
    if path.suffix.lower() == ".dcm":
        raise InputError(f"{path.name} would need the fixed series; use `cascadewarp export --carry`, or a .nrrd file.")
    if not path.name.endswith(endings):
        raise InputError(f"{path.name} could not hold the image as it is; end the name in {', '.join(endings)}.")
    carried = deformation.carry(source, to, labels)
    if carried.HasMetaDataKey("Segment0_Name") and not path.name.endswith((".nrrd", ".nhdr")):
        warn(f"Warning: {path.name} cannot hold the segments' names and colors; a .seg.nrrd file can.")
    try:
        sitk.WriteImage(carried, str(path), useCompression=_compresses_well(carried))
    except RuntimeError as error:
        raise InputError(f"{path.name} cannot be written in that format or place; try a .nrrd file.") from error
    return carried


def _compresses_well(image: "sitk.Image") -> bool:
    """Labels do, and a dose that is mostly 0. Noise takes 8 s for a clinical CT, to save a fifth."""
    import SimpleITK as sitk

    planes = sitk.GetArrayViewFromImage(image)[::16]
    return image.GetDimension() == 2 or bool((planes[:, 1:] == planes[:, :-1]).mean() > 0.5)


def _load(folder: Path) -> "cascadewarp.Deformation":
    deformation, report = cascadewarp.load(folder), saved_report(folder)
    if report and report["verdict"] == "check":
        warn(f"The verdict of this registration is check. {' '.join(report['warnings'])}")
    return replace(deformation, digests=(report or {}).get("digests"))


def _files_of(folder: Path) -> list[Path]:
    return [folder / name for name in RESULT_FILES]


COMMANDS = apply, export, invert, volumes
