"""What the worker remembers between requests: prepared studies and results, the least recently used dropped first.

The host names each by a key made from its content, so a key never goes stale. When the worker lacks one, because it
was dropped, the worker restarted or a scene was reopened, it says so and the host supplies it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import SimpleITK as sitk
from torch import Tensor

from cascadewarp.anatomy.study import Study
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.results.report import Report
from cascadewarp.results.result import Result
from cascadewarp.worker.conversion import take_field, take_image
from cascadewarp.worker.messages import Message

BUDGET_BYTES = 3 * 2**29


class Session:
    def __init__(self, budget_bytes: int = BUDGET_BYTES) -> None:
        self._budget_bytes = budget_bytes
        self._kept: dict[str, Study | Result] = {}  # the most recently used is last
        self._supplied: dict[str, Message] = {}
        self._in_use: set[str] = set()
        self.latest: Result | None = None  # just made; the host gives it a key with its next request

    def supply(self, message: Message) -> None:
        """A study is the image `image` with its DICOM `tags`. A result is `transform_arrays` with its `report`."""
        self._supplied[message.values["key"]] = message

    def missing(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key not in self._kept and key not in self._supplied]

    def name_latest(self, key: str) -> None:
        if self.latest is not None:
            self._kept[key], self.latest = self.latest, None

    def study(self, key: str, role: str) -> Study:
        if key not in self._kept:
            supplied = self._supplied.pop(key)
            image = take_image(supplied.arrays, "image")
            for tag, text in supplied.values["tags"].items():
                image.SetMetaData(tag, text)
            self._kept[key] = Study(image, role)
        study = self._used(key)
        study.role = role
        return study

    def studies(self, keys: Mapping[str, str]) -> tuple[Study, Study]:
        """Those under "fixed" and "moving"."""
        return self.study(keys["fixed"], "fixed image"), self.study(keys["moving"], "moving image")

    def result(self, keys: Mapping[str, str]) -> Result:
        """`keys` has those of the "fixed" and the "moving" study, and of the "result"."""
        fixed, moving = self.studies(keys)
        if (key := keys["result"]) not in self._kept:
            supplied = self._supplied.pop(key)
            arrays, report = supplied.arrays, Report.from_json(supplied.values["report"])
            field = take_field(arrays)
            transform = to_transform(arrays["affine"], field)
            self._kept[key] = Result(fixed.image, moving.image, transform, report, arrays["affine"], field)
        return self._used(key)

    def trim(self) -> None:
        """Ends a request. What it used stays even beyond the budget, since the next click most likely needs it."""
        self._supplied.clear()
        counted: set[int] = set()
        total_bytes = 0
        for key, item in reversed(list(self._kept.items())):
            if isinstance(item, Result):
                _drop_derived_images(item)
            total_bytes += _bytes_held(item, counted)
            if total_bytes > self._budget_bytes and key not in self._in_use:
                del self._kept[key]
        self._in_use.clear()

    def clear(self) -> None:
        self._kept.clear()
        self.latest = None

    def _used(self, key: str) -> Any:
        self._in_use.add(key)
        self._kept[key] = self._kept.pop(key)
        return self._kept[key]


def _drop_derived_images(result: Result) -> None:
    """They are as large as the fixed image, and the host has them."""
    for name in vars(result).keys() - {each.name for each in fields(result)}:
        if isinstance(vars(result)[name], sitk.Image | np.ndarray):
            del vars(result)[name]


def _bytes_held(item: object, counted: set[int]) -> int:
    """Of the images, arrays and tensors within `item` that are not yet `counted`."""
    if id(item) in counted:
        return 0
    counted.add(id(item))
    parts: Iterable[object] = ()
    match item:
        case sitk.Image():
            return item.GetNumberOfPixels() * item.GetNumberOfComponentsPerPixel() * item.GetSizeOfPixelComponent()
        case np.ndarray() | Tensor():
            return item.nbytes
        case dict():
            parts = item.values()
        case list() | tuple():
            parts = item
        case _ if type(item).__module__.startswith("cascadewarp."):
            parts = getattr(item, "__dict__", {}).values()
    return sum(_bytes_held(part, counted) for part in parts)
