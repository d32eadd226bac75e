"""One pair of files, with what steers and scores it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from cascadewarp.anatomy.study import Study
from cascadewarp.errors import InputError
from cascadewarp.files.choice import stored_path
from cascadewarp.files.paths import itk_path
from cascadewarp.files.tables import FILE_COLUMNS, GUIDE_COLUMNS, SCORING_COLUMNS
from cascadewarp.options import NAMED_STARTS, SIDES
from cascadewarp.pipeline import register
from cascadewarp.progress import Progress
from cascadewarp.results.result import Result

_GUIDES = "guide_landmarks", "guide_labels"
_EXCHANGED_POLARITY = {"invert-fixed": "invert-moving", "invert-moving": "invert-fixed"}


@dataclass(frozen=True, eq=False)
class Phase:
    """One volume of a 4D file."""

    path: Path
    number: int  # from 1
    image: sitk.Image


type Input = Path | Phase


@dataclass(frozen=True)
class Pair:
    inputs: Mapping[str, Input]  # by the column names of a pairs table

    @property
    def files(self) -> dict[str, Path]:
        return {column: given.path if isinstance(given, Phase) else given for column, given in self.inputs.items()}

    @property
    def images(self) -> list[Input]:
        return [self.inputs[side] for side in SIDES if side in self.inputs]

    def title(self, column: str, with_folder: bool = False) -> str:
        """The name as it was given: a symbolic link is how people hide a patient's name."""
        if column not in self.inputs:
            return ""
        given, path = self.inputs[column], self.files[column]
        name = str(path) if with_folder else path.name or str(path)
        return f"{name}, phase {given.number}" if isinstance(given, Phase) else name


def read_study(given: Input, role: str) -> Study:
    return Study(given.image if isinstance(given, Phase) else given, role)


def register_pair(
    pair: Pair,
    choices: Mapping[str, Any],
    both_ways: bool = False,
    progress: Progress | None = None,
    study_of: Callable[[Input, str], Study] = read_study,
) -> Result:
    """Registers and scores `pair`. `choices` are the options of `register`."""
    files = pair.files
    _check_files(files)
    reverse_choices = _exchanged(choices) if both_ways else {}
    studies = {side: study_of(pair.inputs[side], f"{side} image") for side in SIDES}

    def run(fixed: Any, moving: Any, choices: Mapping[str, Any]) -> Result:
        masks = {"fixed_mask": files.get(f"{fixed}_mask"), "moving_mask": files.get(f"{moving}_mask")}
        guides = {
            kind: (files[f"{fixed}_{kind}"], files[f"{moving}_{kind}"]) for kind in _GUIDES if f"fixed_{kind}" in files
        }
        return register(studies[fixed], studies[moving], progress=progress, **{**masks, **guides, **choices})

    result = run("fixed", "moving", choices)
    scoring: dict[str, Any] = {column: files[column] for column in SCORING_COLUMNS if column in files}
    if both_ways:
        scoring["reverse"] = run("moving", "fixed", reverse_choices)
    if scoring:
        result = result.scored(**scoring)
    titles = {column: pair.title(column) for column in FILE_COLUMNS if column in files}
    return replace(result, report=replace(result.report, inputs=(result.report.inputs or {}) | titles))


def _check_files(files: dict[str, Path]) -> None:
    """What would be refused only after the wait."""
    if "fixed" not in files or "moving" not in files:
        raise InputError("The row lacks a fixed or a moving image; name both.")
    for kind in ("landmarks", *_GUIDES):
        if (f"fixed_{kind}" in files) != (f"moving_{kind}" in files):
            raise InputError(
                f"There are {kind.replace('_', ' ')} for one image only; give them for both, or for neither."
            )
    for column in (*SCORING_COLUMNS, *GUIDE_COLUMNS):
        if column in files and not stored_path(files[column]).exists():
            raise InputError(f"The {column.replace('_', ' ')} {files[column]} do not exist; check the path.")


def _exchanged(choices: Mapping[str, Any]) -> dict[str, Any]:
    """The same choices for registering the fixed image to the moving one."""
    polarity, start = choices.get("polarity", "auto"), choices.get("start", "auto")
    if start not in NAMED_STARTS:
        try:
            transform = start if isinstance(start, sitk.Transform) else sitk.ReadTransform(itk_path(Path(start)))
            start = transform.GetInverse()
        except RuntimeError as error:
            raise InputError("To register both ways, the start must be a linear ITK transform; give one.") from error
    return {**choices, "polarity": _EXCHANGED_POLARITY.get(polarity, polarity), "start": start}
