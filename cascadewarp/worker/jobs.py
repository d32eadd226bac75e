"""What a host can ask of the worker: `register {options, transform_only}`, or something about a finished registration.

The worker keeps nothing, so each of the latter brings the registration along: the images `fixed` and `moving`, the
arrays of `transform_arrays`, and the `report`. Segments come as the images `name.0`, `name.1`, ... and as a list of
[layer, value, title] under `name`.
"""

from collections.abc import Callable
from typing import Any

import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.reading import read_image
from cascadewarp.files.segments import Segment
from cascadewarp.hardware.devices import choose_device, describe_device
from cascadewarp.pipeline import register
from cascadewarp.results.itk_transform import field_raster, to_transform
from cascadewarp.results.page import report_html
from cascadewarp.results.report import Report
from cascadewarp.results.result import Result
from cascadewarp.results.volumes import lung_segments, volume_change
from cascadewarp.worker.conversion import take_image, transform_arrays
from cascadewarp.worker.messages import Message

Send = Callable[[Message], None]

_INPUTS = ("fixed", "moving", "fixed_mask", "moving_mask")
_OUTPUTS = {"warped": "Warping the image", "jacobian": "Computing the Jacobian", "subtraction": "Subtracting"}
_REGISTRATION_SHARE = 0.75  # of the progress bar; the outputs take the rest


def run(request: Message, send: Send) -> None:
    """Sends the progress and last the result. `send` raises if the job was canceled."""
    if request.kind == "register":
        _register(request, send)
        return
    job, stage = {
        "inverse": (_inverse, "Inverting"),
        "carry": (_carry, "Carrying across"),
        "volumes": (_volumes, "Measuring"),
        "quality": (_quality, "Measuring"),
    }[request.kind]
    fixed, moving = (read_image(take_image(request.arrays, side), f"{side} image") for side in ("fixed", "moving"))
    send(_progress(0.3, stage))
    send(job(_result(request, fixed, moving), request))


def _progress(fraction: float, stage: str) -> Message:
    return Message("progress", {"fraction": float(fraction), "stage": stage})


def _register(request: Message, send: Send) -> None:
    options = request.values["options"]
    images: dict[str, Any] = {name: take_image(request.arrays, name) for name in _INPUTS if name in request.arrays}
    device = choose_device(options.get("device", "auto"), images["fixed"].GetDimension())
    send(Message("device", {"name": describe_device(device)}))
    result = register(
        **images, **options, progress=lambda fraction, stage: send(_progress(_REGISTRATION_SHARE * fraction, stage))
    )
    arrays = transform_arrays(result.transform)
    for index, (name, stage) in enumerate(() if request.values["transform_only"] else _OUTPUTS.items()):
        send(_progress(_REGISTRATION_SHARE + (1 - _REGISTRATION_SHARE) * index / len(_OUTPUTS), stage))
        if (image := getattr(result, name)) is not None:
            arrays[name] = sitk.GetArrayViewFromImage(image)  # valid while `result` keeps the image
    send(Message("result", {"report": result.report}, arrays))


def _result(request: Message, fixed: sitk.Image, moving: sitk.Image, prefix: str = "") -> Result:
    arrays, name = request.arrays, f"{prefix}field"
    affine_mm = arrays[f"{prefix}affine"]
    field = field_raster(take_image(arrays, name)) if name in arrays else None
    return Result(
        fixed, moving, to_transform(affine_mm, field), Report.from_json(request.values["report"]), affine_mm, field
    )


def _inverse(result: Result, _request: Message) -> Message:
    forward, inverse = result.deformation, result.deformation.inverse
    values = {"residual": forward.round_trip_error(inverse), "unit": forward.distance_unit}
    return Message("result", values, transform_arrays(inverse.transform))


def _carry(result: Result, request: Message) -> Message:
    """Takes `points`, or the images `source.0`, `source.1`, ..., to the image `to`."""
    deformation, to = result.deformation, request.values["to"]
    if "points" in request.arrays:
        return Message("result", {}, {"points": deformation.carry_points(request.arrays["points"], to)})
    carried = deformation.carry_layers(_layers(request, "source"), to, request.values["labels"])
    return Message("result", {}, {str(index): sitk.GetArrayFromImage(layer) for index, layer in enumerate(carried)})


def _volumes(result: Result, request: Message) -> Message:
    """Of the segments `labels` on the image `on`, or without them of the lungs."""
    segments = _segments(request, "labels") or lung_segments(result.fixed)
    if not segments:
        raise InputError("Choose the segments to measure; only in a chest CT are the lungs found without them.")
    return Message("result", {"rows": volume_change(result.deformation, segments, request.values.get("on", "fixed"))})


def _quality(result: Result, request: Message) -> Message:
    """Scored by any labels, landmarks and `reverse.` transform in the request; with `page`, also as HTML."""
    scoring: dict[str, Any] = {name: _segments(request, name) or None for name in ("fixed_labels", "moving_labels")}
    scoring |= {name: request.arrays.get(name) for name in ("fixed_landmarks", "moving_landmarks")}
    if "reverse.affine" in request.arrays:
        scoring["reverse"] = _result(request, result.moving, result.fixed, "reverse.")
    scored = result.scored(**scoring)
    page = report_html(scored.record, scored.pictures()) if request.values["page"] else None
    return Message("result", {"record": scored.record, "page": page})


def _layers(request: Message, name: str) -> list[sitk.Image]:
    layers: list[sitk.Image] = []
    while (key := f"{name}.{len(layers)}") in request.arrays:
        layers.append(take_image(request.arrays, key))
    return layers


def _segments(request: Message, name: str) -> list[Segment]:
    layers = _layers(request, name)
    return [Segment(layers[layer], value, title) for layer, value, title in request.values.get(name, [])]
