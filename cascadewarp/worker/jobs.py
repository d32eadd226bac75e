"""What a host can ask of the worker. Each job is a function named after the kind of its request.

A request lists under `needs` the session's keys that it uses, and under `keys` which of them is the "fixed" study, the
"moving" study and the "result".
"""

import warnings
from dataclasses import replace
from typing import Any

from cascadewarp import pipeline
from cascadewarp.correction.guides import Guides
from cascadewarp.doctor import diagnose
from cascadewarp.errors import InputError, InputWarning
from cascadewarp.hardware.devices import choose_device, describe_device
from cascadewarp.options import SIDES
from cascadewarp.results.follow_up.outline import Outline
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.results.volumes import lung_segments, volume_change
from cascadewarp.worker import courses, exchange
from cascadewarp.worker.call import Call, Send
from cascadewarp.worker.conversion import (
    image_arrays,
    outline_arrays,
    take_field,
    take_image,
    take_layers,
    take_segments,
    transform_arrays,
)
from cascadewarp.worker.messages import Message
from cascadewarp.worker.session import Session


def run(request: Message, session: Session, send: Send) -> None:
    """Sends the progress and last the result, or else the keys that the session lacks."""
    if request.values.get("is_latest"):
        session.name_latest(request.values["keys"]["result"])
    session.latest = None
    if missing := session.missing(request.values["needs"]):
        send(Message("missing", {"keys": missing}))
        return
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", InputWarning)
            _JOBS[request.kind](Call(request, session, send, warned))
    finally:
        session.trim()


def register(call: Call) -> None:
    """With `options`, and perhaps the images `fixed_mask` and `moving_mask` and the arrays of a starting transform."""
    options, arrays = call.values["options"], call.request.arrays
    fixed, moving = call.session.studies(call.values["keys"])
    masks: dict[str, Any] = {name: take_image(arrays, name) for name in ("fixed_mask", "moving_mask") if name in arrays}
    device = choose_device(options.get("device", "auto"), fixed.dimension)
    call.send(Message("device", {"name": describe_device(device)}))
    if "affine" in arrays:
        options["start"] = to_transform(arrays["affine"], take_field(arrays))
    result = pipeline.register(fixed, moving, **masks, **options, progress=call.progress)
    call.session.latest = result
    call.answer_with_images(result, transform_arrays(result.transform), report=result.report)


def correct(call: Call) -> None:
    """By `fixed_points` and `moving_points` with their `names`, and by the segments `fixed_contours` and so on."""
    call.progress(0.1, "Correcting")
    request, studies = call.request, call.session.studies(call.values["keys"])
    segments: dict[str, Any] = {
        kind: tuple(take_segments(request, f"{side}_{kind}") for side in SIDES)
        for kind in ("contours", "rigid", "unmatched")
    }
    points = request.arrays.get("fixed_points", ()), request.arrays.get("moving_points", ())
    guides = Guides(points_mm=points, point_names=call.values["names"], **segments)
    call.session.latest = result = pipeline.correct(call.result, guides, studies)
    call.answer_with_images(result, transform_arrays(result.transform), report=result.report)


def doctor(call: Call) -> None:
    diagnosis = diagnose(call.progress)
    call.answer(ok=diagnosis.ok, lines=diagnosis.lines)


def images(call: Call) -> None:
    call.answer_with_images(call.result, {})


def inverse(call: Call) -> None:
    call.progress(0.3, "Inverting")
    forward = call.result.deformation
    residual = forward.round_trip_error(forward.inverse)
    call.answer(transform_arrays(forward.inverse.transform), residual=residual, unit=forward.distance_unit)


def carry(call: Call) -> None:
    """Takes `points`, `segments` or the layers `source`, to the image `to`. The first two get their likely `errors`."""
    call.progress(0.3, "Carrying across")
    deformation, arrays, to = call.result.deformation, call.request.arrays, call.values["to"]
    if "points" in arrays:
        points_mm = deformation.carry_points(arrays["points"], to)
        on_fixed_mm = points_mm if to == "fixed" else arrays["points"]
        call.answer({"points": points_mm}, errors=call.error_map.at(on_fixed_mm).tolist(), unit=call.error_map.unit)
        return
    if "segments" in call.values:
        given = take_segments(call.request, "segments")
        segments = deformation.carry_segments(given, to)
        on_fixed = (Outline.of([segment]) for segment in (segments if to == "fixed" else given))
        errors = [outline and float(call.error_map.at(outline.points_mm).mean()) for outline in on_fixed]
        call.answer(outline_arrays(segment.layer for segment in segments), errors=errors, unit=call.error_map.unit)
        return
    carried = deformation.carry_layers(take_layers(arrays, "source"), to, call.values["labels"])
    parts = (image_arrays(f"carried.{index}", layer, copy=False) for index, layer in enumerate(carried))
    call.answer({name: array for part in parts for name, array in part.items()}, layers=len(carried))


def volumes(call: Call) -> None:
    """Of the segments `fixed_labels` and `moving_labels`, or without either of the lungs."""
    call.progress(0.3, "Measuring")
    result, scoring = call.result, _scoring(call.request)
    if scoring["fixed_labels"] or scoring["moving_labels"]:
        report = result.scored(**scoring).report
        if report.volume_change is None:  # the outlines have shown that it failed
            raise InputError(" ".join(report.warnings))
        call.answer(rows=report.volume_change)
    elif lungs := lung_segments(result.fixed):
        call.answer(rows=volume_change(result.deformation, lungs))
    else:
        raise InputError("Choose the segments to measure; only in a chest CT are the lungs found without them.")


def quality(call: Call) -> None:
    """Scored by any labels, landmarks and `reverse` result in the request; with `page`, also as HTML."""
    call.progress(0.3, "Measuring")
    reverse = call.values["reverse"] and call.session.result(call.values["reverse"])
    scored = call.result.scored(**_scoring(call.request), reverse=reverse)
    scored = replace(scored, report=replace(scored.report, inputs=call.values["names"]))
    call.answer(record=scored.record, page=scored.page(call.values["slices"]) if call.values["page"] else None)


def _scoring(request: Message) -> dict[str, Any]:
    scoring: dict[str, Any] = {name: take_segments(request, name) or None for name in ("fixed_labels", "moving_labels")}
    return scoring | {name: request.arrays.get(name) for name in ("fixed_landmarks", "moving_landmarks")}


_JOBS = {
    job.__name__: job
    for job in (register, correct, doctor, images, inverse, carry, volumes, quality, *courses.JOBS, *exchange.JOBS)
}
