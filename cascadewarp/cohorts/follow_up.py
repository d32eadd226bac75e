"""One patient's scans and lesions, from files to lesions.csv."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from cascadewarp.anatomy.study import Study
from cascadewarp.cohorts.outputs import check_outputs, replacing_outputs
from cascadewarp.errors import InputError
from cascadewarp.files.landmarks import PointFile
from cascadewarp.files.reading import ImageSource
from cascadewarp.files.segments import Segment, read_segments
from cascadewarp.files.tables import table_text
from cascadewarp.pipeline import register
from cascadewarp.progress import Progress
from cascadewarp.results.follow_up.course import Course, Mark, Visit, follow_lesion
from cascadewarp.results.follow_up.outline import Outline, painted
from cascadewarp.results.follow_up.page import follow_up_html
from cascadewarp.results.points import check_points

type FilePath = str | os.PathLike[str]

MAX_LESIONS = 200
_POINT_SUFFIXES = ".csv", ".tsv", ".txt", ".fcsv", ".json"
_OUTPUTS = "lesions.csv", "lesions.html", "outlines-*.nrrd"
_HEADER = "lesion,scan,days,"


def follow_up(
    scans: Iterable[ImageSource],
    lesions: FilePath,
    folder: FilePath,
    *,
    on: int = 1,
    corrections: Mapping[int, FilePath] | None = None,
    progress: Progress | None = None,
    on_remark: Callable[[str], None] | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Finds each lesion in every scan, and returns the rows of ``folder/lesions.csv``.

    Args:
        scans: Of one patient. They are numbered from 1 by date or, unless all have one, as given.
        lesions: Points in the lesions, or their labels, on the scan numbered `on`.
        corrections: By scan number, labels that take the place of the outlines found there.
        on_remark: Called with each sentence on the order of the scans or on a doubtful registration.
        options: Those of `register`.
    """
    sources, corrections, progress = list(scans), corrections or {}, progress or (lambda fraction, stage: None)
    if len(sources) < 2:
        raise InputError("A follow-up needs two or more scans; name the others too.")
    if strangers := [number for number in (on, *corrections) if not 1 <= number <= len(sources)]:
        raise InputError(f"There is no scan {strangers[0]}; give a number from 1 to {len(sources)}.")
    inputs = [Path(each) for each in (*sources, lesions, *corrections.values()) if not isinstance(each, sitk.Image)]
    check_outputs(Path(folder), _OUTPUTS, _HEADER, inputs)
    progress(0, "Reading")
    given = [Study(source, "scan") for source in sources]
    if any(study.dimension != 3 for study in given):
        raise InputError("Lesions are followed in CT and MR volumes; a film shows no volume.")
    studies, days = _by_date(given)
    remarks = [] if studies == given else [f"The scans were put in the order of their dates, and scan {on} is marked."]
    marks = _read_marks(Path(lesions), studies[on - 1].image)
    corrected = {
        number: read_segments(file, studies[number - 1].image, "corrected outlines")
        for number, file in corrections.items()
    }
    _check_corrections(corrected, marks)

    if options.get("patients", "auto") == "auto":
        options["patients"] = "same"
    visits = []
    for number, (study, day) in enumerate(zip(studies, days), 1):
        if number == on:
            visits.append(Visit(study.image, day))
            continue
        progress(0.8 * number / len(studies), f"Registering scan {number}")
        result = register(studies[on - 1], study, **options)
        study.forget()
        report = result.report
        visits.append(Visit(study.image, day, result.deformation, report.verdict != "failed", report.same_contrast))
        if report.verdict != "ok":
            remarks.append(
                f"The registration of scan {number} has the verdict {report.verdict}. {' '.join(report.warnings)}"
            )
    if on_remark:
        for remark in remarks:
            on_remark(remark)

    courses = {}
    for value, (name, mark) in marks.items():
        progress(0.9, f"Measuring {name}")
        own = {on - 1: mark} | {
            number - 1: segment
            for number, segments in corrected.items()
            for segment in segments
            if _is_of(segment, value, name)
        }
        courses[value] = follow_lesion(visits, name, own)
    rows = [row for course in courses.values() for row in course.rows()]
    names = [f"Scan {number}: {_title(study.source)}" for number, study in enumerate(studies, 1)]
    with replacing_outputs(Path(folder), _OUTPUTS, _HEADER, inputs) as staging:
        (staging / "lesions.csv").write_bytes(table_text(rows).encode())
        page = follow_up_html(list(courses.values()), [*names, *remarks])
        (staging / "lesions.html").write_text(page, "utf-8", errors="replace")
        for index, study in enumerate(studies):
            sitk.WriteImage(
                _label_map(courses, index, study.image), str(staging / f"outlines-{index + 1}.nrrd"), True, 1
            )
    return rows


def _by_date(studies: list[Study]) -> tuple[list[Study], Sequence[int | None]]:
    """The studies from the oldest, and the days since that one."""
    dated = [(date, study) for study in studies if (date := study.header.acquired)]
    if len(dated) < len(studies):
        return studies, [None] * len(studies)
    dated.sort(key=lambda each: each[0])
    return [study for _, study in dated], [(date - dated[0][0]).days for date, _ in dated]


def _read_marks(file: Path, image: sitk.Image) -> dict[int, tuple[str, Mark]]:
    """Each lesion's name and mark, by its value in the label maps that are written."""
    marks: list[tuple[str, Mark]] = []
    values: list[int] = []
    if file.suffix.lower() in _POINT_SUFFIXES:
        points = PointFile(file, 3)
        check_points(points.points_mm, image, f"points in {file}")
        marks += [(name or f"Lesion {index + 1}", points.points_mm[index]) for index, name in enumerate(points.names)]
    else:
        for segment in read_segments(file, image, "lesions"):
            outline = Outline.of([segment])
            for piece in outline.pieces() if outline else ():
                marks.append((segment.title, Segment(piece.mask, 1)))
                values.append(segment.value)
    if not 0 < len(marks) <= MAX_LESIONS:
        raise InputError(f"{file} holds {len(marks)} lesions; give from 1 to {MAX_LESIONS}.")
    if len({value for value in values if 0 < value < 256}) < len(marks):
        values = list(range(1, len(marks) + 1))
    names = [name for name, _ in marks]
    return {
        value: (name if names.count(name) == 1 else f"{name} ({names[:number].count(name)})", mark)
        for number, (value, (name, mark)) in enumerate(zip(values, marks), 1)
    }


def _is_of(segment: Segment, value: int, name: str) -> bool:
    return segment.name == name if segment.name else segment.value == value


def _check_corrections(corrected: dict[int, list[Segment]], marks: dict[int, tuple[str, Mark]]) -> None:
    for number, segments in corrected.items():
        for segment in segments:
            if not any(_is_of(segment, value, name) for value, (name, _) in marks.items()):
                raise InputError(
                    f"{segment.title} of the corrections for scan {number} is none of the lesions; "
                    f"give it the name of one, or one of the numbers {', '.join(map(str, marks))}."
                )


def _title(source: ImageSource) -> str:
    return "an image in memory" if isinstance(source, sitk.Image) else Path(source).name or os.fspath(source)


def _label_map(courses: dict[int, Course], index: int, image: sitk.Image) -> sitk.Image:
    outlines = {value: course.findings[index].outline for value, course in courses.items()}
    return painted({value: outline for value, outline in outlines.items() if outline is not None}, image)
