"""How large an image may be. Readers ask with the size in the header, before they allocate anything."""

import math

from cascadewarp.errors import InputError

MAX_VALUES = {2: 150_000_000, 3: 1_500_000_000}  # pixels times channels; the phases of a 4D scan count together


def check_size(size: tuple[int, ...], channels: int, name: str) -> None:
    dimension = 3 if sum(side > 1 for side in size) > 2 else 2
    if math.prod(size) * channels > MAX_VALUES[dimension]:
        raise too_large(f"{name} is {spell_size(size)},", dimension)


def too_large(subject: str, dimension: int) -> InputError:
    limit = f"{MAX_VALUES[dimension] // 10**6} million"
    return InputError(f"{subject} past the limit of {limit} values; crop or downsample it.")


def spell_size(size: tuple[int, ...]) -> str:
    return " x ".join(map(str, size))
