"""From the registered phases of a 4D scan to the motion of its contours and its ventilation map."""

import os
from pathlib import Path

import SimpleITK as sitk

from cascadewarp.cohorts.outputs import check_outputs, replacing_outputs
from cascadewarp.errors import InputError
from cascadewarp.files.folders import saved_report
from cascadewarp.files.reading import read_image
from cascadewarp.files.segments import read_segments
from cascadewarp.files.tables import read_sheet, table_text
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.display.palettes import CONTOUR_RGBS
from cascadewarp.results.follow_up.motion import Track, track, ventilation
from cascadewarp.results.follow_up.outline import painted
from cascadewarp.results.loading import describe_grid, load
from cascadewarp.results.volumes import lung_segments

type FilePath = str | os.PathLike[str]

MAX_CONTOURS = 50
_OUTPUTS = "motion.csv", "ventilation.nrrd", "union.seg.nrrd", "phase-*.seg.nrrd"
_COLUMNS = "segment", "phase", "x", "y", "z", "distance_mm", "volume_ml"
_HEADER = ",".join(_COLUMNS)


def write_motion(phases: FilePath, folder: FilePath, contours: FilePath | None = None) -> list[str]:
    """`phases` is the folder that `register_phases` wrote, and `contours` lie on its reference. Returns a summary."""
    inputs = [Path(contours)] if contours else []
    check_outputs(Path(folder), _OUTPUTS, _HEADER, inputs)
    deformations, results, sentences = _read_phases(Path(phases))
    reference = read_image(results[0] / "warped.nrrd", "warped phase")  # the reference's anatomy, on its grid
    segments = read_segments(contours, reference, "contours") if contours else []
    has_lungs = bool(lung_segments(reference))
    if not (segments or has_lungs) or len(segments) > MAX_CONTOURS:
        raise InputError(f"Give from 1 to {MAX_CONTOURS} contours; only a chest CT has a ventilation map without any.")
    tracks = [track(deformations, segment) for segment in segments]
    with replacing_outputs(Path(folder), _OUTPUTS, _HEADER, inputs) as staging:
        (staging / "motion.csv").write_bytes(
            table_text([row for each in tracks for row in each.rows()], _COLUMNS).encode()
        )
        if has_lungs:
            sitk.WriteImage(ventilation(deformations, reference), str(staging / "ventilation.nrrd"), True, 1)
        if tracks:
            _write_segmentation(tracks, [each.union for each in tracks], reference, staging / "union.seg.nrrd")
            for number, deformation in deformations.items():
                masks, grid = (
                    [each.outlines[number] for each in tracks],
                    deformation.moving_grid if deformation else reference,
                )
                _write_segmentation(tracks, masks, grid, staging / f"phase-{number}.seg.nrrd")
    return sentences + [each.sentence() for each in tracks]


def _read_phases(folder: Path) -> tuple[dict[int, Deformation | None], list[Path], list[str]]:
    """Each phase's deformation, the result folders, and their doubts. A phase that failed or is missing is refused."""
    if not (folder / "summary.csv").is_file():
        raise InputError(f"{folder} holds no registered phases; name the output folder of `cascadewarp phases`.")
    sheet = read_sheet(folder / "summary.csv", [("row", "fixed")])
    if len({row[sheet.columns.index("fixed")] for row in sheet.rows}) > 1:
        raise InputError(f"The rows in {folder} have different fixed images; name the output of `cascadewarp phases`.")
    results = {(number := int(row[sheet.columns.index("row")])): folder / f"{number:04d}" for row in sheet.rows}
    loaded = {number: load(result) for number, result in results.items()}
    doubts = [
        f"Phase {number} has the verdict check. {' '.join(report['warnings'])}"
        for number, result in results.items()
        if (report := saved_report(result)) and report["verdict"] == "check"
    ]
    # The reference has no row. It is one of the phases if it left a gap, or lies on their grid.
    first, gap = next(iter(loaded.values())), min(set(range(1, len(loaded) + 2)) - set(loaded))
    is_phase = gap < max(loaded) or describe_grid(first.fixed_grid) == describe_grid(first.moving_grid)
    return dict(sorted({**loaded, **({gap: None} if is_phase else {})}.items())), list(results.values()), doubts


def _write_segmentation(tracks: list[Track], masks: list[sitk.Image], grid: sitk.Image, path: Path) -> None:
    """In Slicer's format, with contours that overlap in different layers."""
    layers: list[sitk.Image] = []
    tags: dict[str, str] = {}
    for index, (each, mask) in enumerate(zip(tracks, masks)):
        own = painted({index + 1: mask}, grid)
        free = (n for n, layer in enumerate(layers) if not sitk.GetArrayViewFromImage(sitk.Minimum(layer, own)).any())
        if (number := next(free, len(layers))) == len(layers):
            layers.append(own)
        else:
            layers[number] += own
        values = {"ID": f"Segment_{index + 1}", "Name": each.name, "Layer": number, "LabelValue": index + 1}
        values |= {"Extent": " ".join(f"0 {size - 1}" for size in grid.GetSize())}
        values |= {"Color": " ".join(f"{level / 255:.3f}" for level in CONTOUR_RGBS[index % len(CONTOUR_RGBS)])}
        tags |= {f"Segment{index}_{key}": str(value) for key, value in values.items()}
    image = layers[0] if len(layers) == 1 else sitk.Compose(layers)
    for key, value in tags.items():
        image.SetMetaData(key, value)
    sitk.WriteImage(image, str(path), True, 1)
