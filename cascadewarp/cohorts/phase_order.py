"""Which phases of a 4D scan are registered to what. It imports no torch, so that Slicer's panel can use it too."""

import re
import warnings
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path

from cascadewarp.errors import InputError, InputWarning


def pair_phases[Image](phases: Sequence[Image], reference: int | Image) -> tuple[Image, dict[int, Image]]:
    """The fixed image, and the moving ones by their number from 1. `reference` is such a number, or another image."""
    moving = dict(enumerate(phases, 1))
    if not isinstance(reference, int):
        return reference, moving
    if reference not in moving:
        raise InputError(f"There is no phase {reference}; give the reference a number from 1 to {len(phases)}.")
    return moving.pop(reference), moving


def warn_if_out_of_order(files: Sequence[Path]) -> None:
    """A shell lists phase_10 before phase_2. The count is the number at which the names begin to differ."""
    names = [str(file) for file in files]
    shared = "".join(letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*names)))
    start = len(re.sub(r"\d[\d.]*$", "", shared))
    counts = [(name, float(found[0])) for name in names if (found := re.match(r"\d+(\.\d+)?", name[start:]))]
    for (first, first_count), (second, second_count) in pairwise(counts):
        if first_count > second_count:
            sentence = (
                f"The phases' names count out of order: {first} comes before {second}. "
                "They are numbered in the order given; if that is wrong, list them in theirs."
            )
            warnings.warn(sentence, InputWarning, stacklevel=3)
            return
