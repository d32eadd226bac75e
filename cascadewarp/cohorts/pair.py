"""One pair of files, with what steers and scores it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.tables import FILE_COLUMNS, SCORING_COLUMNS
from cascadewarp.options import Options
from cascadewarp.pipeline import register
from cascadewarp.progress import Progress
from cascadewarp.results.result import Result

_EXCHANGED_POLARITY = {"invert-fixed": "invert-moving", "invert-moving": "invert-fixed"}


@dataclass(frozen=True)
class Phase:
    """One volume of a 4D file."""

    path: Path
    number: int  # from 1
    image: sitk.Image


@dataclass(frozen=True)
class Pair:
    inputs: Mapping[str, Path | Phase]  # by the column names of a pairs table

    @property
    def files(self) -> dict[str, Path]:
        return {column: given.path if isinstance(given, Phase) else given for column, given in self.inputs.items()}

    def source(self, column: str) -> Path | sitk.Image:
        given = self.inputs[column]
        return given.image if isinstance(given, Phase) else given

    def title(self, column: str, with_folder: bool = False) -> str:
        if column not in self.inputs:
            return ""
        given, path = self.inputs[column], self.files[column]
        name = str(path) if with_folder else path.resolve().name
        return f"{name}, phase {given.number}" if isinstance(given, Phase) else name


def register_pair(pair: Pair, options: Options, both_ways: bool = False, progress: Progress | None = None) -> Result:
    """Registers and scores `pair`."""
    _check_files(pair.files)
    settings = asdict(options)
    result = _register(pair, "fixed", "moving", settings, progress)
    scoring: dict[str, Any] = {column: pair.files[column] for column in SCORING_COLUMNS if column in pair.files}
    if both_ways:
        settings["polarity"] = _EXCHANGED_POLARITY.get(options.polarity, options.polarity)
        scoring["reverse"] = _register(pair, "moving", "fixed", settings, progress)
    if scoring:
        result = result.scored(**scoring)
    titles = {column: pair.title(column) for column in FILE_COLUMNS if column in pair.files}
    return replace(result, report=replace(result.report, inputs=titles))


def _check_files(files: dict[str, Path]) -> None:
    """What scoring would refuse only after the wait."""
    if "fixed" not in files or "moving" not in files:
        raise InputError("The row lacks a fixed or a moving image; name both.")
    if ("fixed_landmarks" in files) != ("moving_landmarks" in files):
        raise InputError("There are landmarks for one image only; give them for both, or for neither.")
    for column in SCORING_COLUMNS:
        if column in files and not files[column].exists():
            raise InputError(f"The {column.replace('_', ' ')} {files[column]} do not exist; check the path.")


def _register(pair: Pair, fixed: str, moving: str, settings: dict[str, Any], progress: Progress | None) -> Result:
    return register(
        pair.source(fixed),
        pair.source(moving),
        fixed_mask=pair.files.get(f"{fixed}_mask"),
        moving_mask=pair.files.get(f"{moving}_mask"),
        progress=progress,
        **settings,
    )
