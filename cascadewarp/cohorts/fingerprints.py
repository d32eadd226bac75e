"""Checksums that tell whose a saved result is, and whether it still answers to its inputs.

They cover content, because a copy or a restored backup can bring other content under the same size and date.
"""

import hashlib
import os
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import SimpleITK as sitk

from cascadewarp.cohorts.pair import Input, Pair, Phase
from cascadewarp.errors import InputError
from cascadewarp.files.choice import stored_files, stored_path
from cascadewarp.files.folders import RESULT_FILES
from cascadewarp.files.formats import read_path
from cascadewarp.options import Options

_ENGINE = Path(__file__).parents[1]
_SPLIT_FORMATS = (".mhd", ".nhdr")  # the header may name any file for its pixels


class Fingerprint(NamedTuple):
    batch: str  # where the table or the 4D file lies; empty if the rows came from no file
    pair: str  # where the two images lie
    content: str  # all that decides the result: files, options, weights and engine

    def __str__(self) -> str:
        return "-".join(self)

    @classmethod
    def parse(cls, text: str) -> "Fingerprint":
        """Version 0.1 stored the content alone."""
        return cls(*["", "", *text.split("-")][-3:])


class Fingerprints:
    """The fingerprints of one run into `folder`. Each file is read once."""

    def __init__(self, folder: Path, source: Path | None, choices: Mapping[str, Any], both_ways: bool) -> None:
        self._folder, self._content = folder, cache(partial(_content, output=folder.resolve()))
        self.batch = self._place(source) if source else ""
        engine = map(_file_content, sorted([*_ENGINE.rglob("*.py"), *_ENGINE.rglob("*.npz")]))
        options = Options(**choices)
        values = asdict(options) | {"start": options.start_file or options.start, "both_ways": both_ways}
        if isinstance(choices.get("start"), sitk.Transform):
            values["start"] = hashlib.sha256(pickle.dumps(choices["start"])).hexdigest()
        self.option_files = [value for value in values.values() if isinstance(value, Path)]
        self._recipe = _digest([*engine, *(_choice(name, value) for name, value in values.items())])

    def of(self, pair: Pair) -> Fingerprint:
        places = map(self._place, pair.images)
        parts = (f"{name} {pair.title(name)} {self._content(pair.inputs[name])}" for name in sorted(pair.inputs))
        return Fingerprint(self.batch, _digest(places)[:16], _digest([self._recipe, *parts]))

    def _place(self, given: Input) -> str:
        """As seen from the output folder, so that moving the whole project changes nothing."""
        path, number = (given.path, given.number) if isinstance(given, Phase) else (given, 0)
        same_drive = path.absolute().drive == self._folder.absolute().drive
        return _digest([os.path.relpath(path, self._folder) if same_drive else str(path), str(number)])[:16]


def _choice(name: str, value: object) -> str:
    if not isinstance(value, Path):
        return repr(value)
    if not value.is_file():
        raise InputError(f"The {name} file {value} does not exist; check its path.")
    return _file_content(value)


def _content(given: Input, output: Path) -> str:
    if isinstance(given, Phase):
        return _image_content(given.image)
    try:
        if (stored := stored_path(given)).name.lower().endswith(_SPLIT_FORMATS):
            return _image_content(read_path(stored, f"The image {given}"))
        files = stored_files(given)
        if output.is_relative_to(stored.resolve()):  # results inside a study's folder are no part of it
            files = [file for file in files if not _is_output(file.resolve(), output)]
        return _digest(map(_file_content, files))
    except (OSError, ValueError):  # the row meets this again when it runs, and reports it
        return "unreadable"


def _is_output(file: Path, output: Path) -> bool:
    return file.is_relative_to(output) and (file.name in RESULT_FILES or file.match("summary*.csv"))


def _file_content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _image_content(image: sitk.Image) -> str:
    pixels = hashlib.sha256(sitk.GetArrayViewFromImage(image).data).hexdigest()
    return _digest([pixels, repr((image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()))])


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()
