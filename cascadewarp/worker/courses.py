"""The worker's jobs that span several scans: a lesion over time, and a 4D CT."""

from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.results.deformation import Deformation
from cascadewarp.results.follow_up import motion
from cascadewarp.results.follow_up.course import Visit, follow_lesion
from cascadewarp.results.follow_up.page import follow_up_html
from cascadewarp.results.resampling import image_like
from cascadewarp.worker.call import Call
from cascadewarp.worker.conversion import image_arrays, outline_arrays, place, take_field, take_segments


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
    call.answer(outline_arrays(finding.outline for finding in findings), rows=courses[0].rows(), centers=centers)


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
