"""The worker's jobs that span several scans: a lesion over time, and a 4D CT."""

from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.intensity import hounsfield_offset
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.follow_up import motion
from cascadewarp.results.follow_up.course import Course, Visit, follow_lesion
from cascadewarp.results.follow_up.page import follow_up_html, reading_window
from cascadewarp.results.follow_up.patch import Patch
from cascadewarp.results.resampling import image_like
from cascadewarp.worker.call import Call
from cascadewarp.worker.conversion import image_arrays, outline_arrays, place, take_field, take_segments

_SURROUNDINGS_MM = 25


def follow_up(call: Call) -> None:
    """Of `lesions` over `visits`. A mark is a point, or the name of a segment. Gives a `page`, or the first lesion."""
    visits = [_visit(call, each) for each in call.values["visits"]]
    courses = []
    for index, lesion in enumerate(call.values["lesions"]):
        call.progress((index + 0.3) / len(call.values["lesions"]), "Following the lesion")
        marks = {
            number: take_segments(call.request, mark)[0] if isinstance(mark, str) else np.array(mark)
            for number, mark in lesion["marks"]
        }
        courses.append(follow_lesion(visits, lesion["name"], marks))
    if call.values["page"]:
        call.answer(page=follow_up_html(courses))
        return
    findings = courses[0].findings
    centers = [_listed(finding.center_mm) for finding in findings]
    outlines = outline_arrays(finding.outline for finding in findings)
    call.answer(outlines, rows=courses[0].rows(), centers=centers, window=_window(courses[0]))


def track(call: Call) -> None:
    """Of the `segment` on the fixed study, over the `phases`."""
    call.progress(0.3, "Carrying to every phase")
    phases = _phases(call)
    found = motion.track(phases, take_segments(call.request, "segment")[0])
    arrays = outline_arrays(map(found.outlines.get, phases)) | image_arrays("union", found.union)
    call.answer(arrays, rows=found.rows(), sentence=found.sentence())


def ventilation(call: Call) -> None:
    call.progress(0.3, "Measuring the ventilation")
    image = motion.ventilation(_phases(call), call.session.studies(call.values["keys"])[0].image)
    values = sitk.GetArrayViewFromImage(image)
    call.answer(image_arrays("ventilation", image_like(np.where(values == 0, np.float32("nan"), values), image)))


def _window(course: Course) -> tuple[float, float] | None:
    """In which to read the lesion on the fixed image."""
    visit, finding = next(each for each in zip(course.visits, course.findings) if each[0].deformation is None)
    if finding.center_mm is None:
        return None
    around = Patch.around(visit.image, finding.center_mm, _SURROUNDINGS_MM, 0).values
    return reading_window(around, hounsfield_offset(visit.image)) if around.size else None


def _visit(call: Call, visit: dict[str, Any]) -> Visit:
    if visit["keys"] is None:
        return Visit(call.result.fixed, visit["days"])
    result = call.session.result(visit["keys"])
    return Visit(result.moving, visit["days"], result.deformation, registered=result.report.verdict != "failed")


def _phases(call: Call) -> dict[int, Deformation | None]:
    """Each but the reference comes as its `size` and `grid`, and as the arrays of its transform after its index."""
    reference, phases = call.session.studies(call.values["keys"])[0].image, dict[int, Deformation | None]()
    for index, phase in enumerate(call.values["phases"]):
        own = {name.removeprefix(f"{index}."): array for name, array in call.request.arrays.items()}
        grid = phase and place(sitk.Image(phase["size"], sitk.sitkUInt8), np.array(phase["grid"]))
        phases[index + 1] = phase and Deformation(own["affine"], take_field(own), reference, grid)
    return phases


def _listed(point: np.ndarray | None) -> list[float] | None:
    return None if point is None else np.asarray(point, float).tolist()


JOBS = follow_up, track, ventilation
