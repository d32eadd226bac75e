"""What a host can ask of the worker. Each job is a function named after the kind of its request.

A request lists under `needs` the session's keys that it uses, and under `keys` which of them is the "fixed" study, the
"moving" study and the "result".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import SimpleITK as sitk

from cascadewarp import pipeline
from cascadewarp.errors import InputError
from cascadewarp.files.conversion import to_image
from cascadewarp.hardware.devices import choose_device, describe_device
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.results.page import report_html
from cascadewarp.results.result import Result
from cascadewarp.results.volumes import lung_segments, volume_change
from cascadewarp.worker.conversion import (
    image_arrays,
    take_field,
    take_image,
    take_layers,
    take_segments,
    transform_arrays,
)
from cascadewarp.worker.messages import Message
from cascadewarp.worker.overlays import overlay
from cascadewarp.worker.session import Session

type Send = Callable[[Message], None]  # raises if the job was canceled

_IMAGES: dict[str, tuple[str, Callable[[Result], sitk.Image | None]]] = {
    "overlay": ("Computing the Jacobian", lambda result: overlay(to_image(result.deformation.jacobian), result)),
    "jacobian": ("Computing the Jacobian", lambda result: result.jacobian),
    "warped": ("Warping the image", lambda result: result.warped),
    "subtraction": ("Subtracting", lambda result: result.subtraction),
}


@dataclass(frozen=True)
class Call:
    """One request, with the means to answer it."""

    request: Message
    session: Session
    send: Send

    @property
    def values(self) -> dict[str, Any]:
        return self.request.values

    @property
    def result(self) -> Result:
        return self.session.result(self.values["keys"])

    def progress(self, fraction: float, stage: str) -> None:
        self.send(Message("progress", {"fraction": float(fraction), "stage": stage}))

    def answer(self, arrays: dict[str, Any] | None = None, **values: Any) -> None:
        self.send(Message("result", values, arrays or {}))

    def answer_with_images(self, result: Result, arrays: dict[str, Any], **values: Any) -> None:
        """Adds those named under `images` that the result has."""
        names, made = self.values["images"], []
        for index, name in enumerate(names):
            stage, make = _IMAGES[name]
            self.progress(max(index / len(names), 0.95 * bool(arrays)), stage)
            if (image := make(result)) is not None:
                made.append(image)  # which keeps its view valid
                arrays = arrays | image_arrays(name, image, copy=False)
        self.answer(arrays, **values)


def run(request: Message, session: Session, send: Send) -> None:
    """Sends the progress and last the result, or else the keys that the session lacks."""
    if request.values.get("is_latest"):
        session.name_latest(request.values["keys"]["result"])
    session.latest = None
    if missing := session.missing(request.values["needs"]):
        send(Message("missing", {"keys": missing}))
        return
    try:
        _JOBS[request.kind](Call(request, session, send))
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


def images(call: Call) -> None:
    call.answer_with_images(call.result, {})


def inverse(call: Call) -> None:
    call.progress(0.3, "Inverting")
    forward = call.result.deformation
    residual = forward.round_trip_error(forward.inverse)
    call.answer(transform_arrays(forward.inverse.transform), residual=residual, unit=forward.distance_unit)


def carry(call: Call) -> None:
    """Takes `points`, or the layers `source`, to the image `to`."""
    call.progress(0.3, "Carrying across")
    deformation, arrays, to = call.result.deformation, call.request.arrays, call.values["to"]
    if "points" in arrays:
        call.answer({"points": deformation.carry_points(arrays["points"], to)})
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
        call.answer(rows=volume_change(result.deformation, lungs, earlier=result.report.earlier))
    else:
        raise InputError("Choose the segments to measure; only in a chest CT are the lungs found without them.")


def quality(call: Call) -> None:
    """Scored by any labels, landmarks and `reverse` result in the request; with `page`, also as HTML."""
    call.progress(0.3, "Measuring")
    reverse = call.values["reverse"] and call.session.result(call.values["reverse"])
    scored = call.result.scored(**_scoring(call.request), reverse=reverse)
    scored = replace(scored, report=replace(scored.report, inputs=call.values["names"]))
    call.answer(
        record=scored.record, page=report_html(scored.record, scored.pictures()) if call.values["page"] else None
    )


def _scoring(request: Message) -> dict[str, Any]:
    scoring: dict[str, Any] = {name: take_segments(request, name) or None for name in ("fixed_labels", "moving_labels")}
    return scoring | {name: request.arrays.get(name) for name in ("fixed_landmarks", "moving_landmarks")}


_JOBS = {job.__name__: job for job in (register, images, inverse, carry, volumes, quality)}
