"""One request, with the means to answer it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from warnings import WarningMessage

import SimpleITK as sitk

from cascadewarp.errors import InputWarning
from cascadewarp.files.conversion import to_image
from cascadewarp.results.result import Result
from cascadewarp.results.trust.uncertainty import ErrorMap, error_map
from cascadewarp.worker.conversion import image_arrays
from cascadewarp.worker.messages import Message
from cascadewarp.worker.overlays import film_marks, overlay
from cascadewarp.worker.session import Session

type Send = Callable[[Message], None]  # raises if the job was canceled

_STAGES = {
    "overlay": "Computing the Jacobian",
    "jacobian": "Computing the Jacobian",
    "warped": "Warping the image",
    "subtraction": "Subtracting",
    "marks": "Subtracting",
    "uncertainty": "Estimating the error",
}


@dataclass(frozen=True)
class Call:
    request: Message
    session: Session
    send: Send
    warned: list[WarningMessage]  # so far

    @property
    def values(self) -> dict[str, Any]:
        return self.request.values

    @property
    def result(self) -> Result:
        return self.session.result(self.values["keys"])

    @property
    def error_map(self) -> ErrorMap:
        """That of `result`."""
        (fixed, moving), result = self.session.studies(self.values["keys"]), self.result
        key = "error map", self.values["keys"]["result"]
        return fixed.prepared(key, lambda: error_map(fixed, moving, result.deformation, result.report))

    def progress(self, fraction: float, stage: str) -> None:
        self.send(Message("progress", {"fraction": float(fraction), "stage": stage}))

    def answer(self, arrays: dict[str, Any] | None = None, **values: Any) -> None:
        """Adds `notes`, the sentences that the engine has for the user."""
        notes = [str(each.message) for each in self.warned if issubclass(each.category, InputWarning)]
        self.send(Message("result", values | {"notes": [*values.get("notes", ()), *notes]}, arrays or {}))

    def answer_with_images(self, result: Result, arrays: dict[str, Any], **values: Any) -> None:
        """Adds those named under `images` that the result has, and under `facts` what there is to say of each."""
        names, made, facts = self.values["images"], {}, {}
        for index, name in enumerate(names):
            self.progress(0.95 if arrays else index / len(names), _STAGES[name])
            made[name], facts[name] = self._image(name, result)
        for name, image in made.items():  # `made` keeps each view valid
            arrays = arrays if image is None else arrays | image_arrays(name, image, copy=False)
        self.answer(arrays, facts=facts, **values)

    def _image(self, name: str, result: Result) -> tuple[sitk.Image | None, dict[str, Any]]:
        if name == "overlay":
            return overlay(result.coarse_jacobian, result), {}
        if name == "uncertainty":
            errors = self.error_map
            places_mm = errors.worst_places_mm()
            worst = list(zip(places_mm.tolist(), errors.at(places_mm).tolist())) if len(places_mm) else []
            facts = {"window": errors.shown_range, "unit": errors.unit, "worst": worst}
            return overlay(to_image(errors.raster), result), facts
        if name in ("subtraction", "marks") and (film := result.film_subtraction) is not None:
            return (film.image, {"window": film.window}) if name == "subtraction" else (film_marks(film), {})
        return None if name == "marks" else getattr(result, name), {}
