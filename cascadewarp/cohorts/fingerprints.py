"""Checksums that tell whether a saved result still answers to its inputs.

They cover content, because a copy or a restored backup can bring other content under the same size and date.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from cascadewarp.cohorts.pair import Pair
from cascadewarp.errors import InputError
from cascadewarp.files.formats import read_path
from cascadewarp.options import Options

_ENGINE = Path(__file__).parents[1]
_SPLIT_FORMATS = (".mhd", ".nhdr", ".hdr", ".hdr.gz", ".img", ".img.gz")  # header and pixels lie apart


def recipe_fingerprint(options: Options, both_ways: bool) -> str:
    """All that decides a result apart from a pair's files: the options, the weights and the engine itself."""
    if options.weights and not options.weights.is_file():
        raise InputError(f"The weights file {options.weights} does not exist; check its path.")
    files = sorted([*_ENGINE.rglob("*.py"), *_ENGINE.rglob("*.npz")])
    if options.weights:
        files.append(options.weights)
    return _digest([repr((replace(options, weights=None), both_ways)), *map(_content, files)])


def pair_fingerprint(pair: Pair, recipe: str) -> str:
    parts = [f"{column} {pair.title(column)} {_content(pair.source(column))}" for column in sorted(pair.files)]
    return _digest([recipe, *parts])


def _content(source: Path | sitk.Image) -> str:
    if isinstance(source, sitk.Image):
        return _digest([sitk.Hash(source), repr((source.GetOrigin(), source.GetSpacing(), source.GetDirection()))])
    if source.is_dir():
        return _digest(_content(file) for file in sorted(source.iterdir()) if file.is_file())
    if not source.exists():
        return "absent"
    if source.name.lower().endswith(_SPLIT_FORMATS):
        return _content(read_path(source, f"The image {source}"))
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()
