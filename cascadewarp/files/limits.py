"""How large an image may be. Readers call `check_size` with the size in the header, before they allocate anything."""

import math

import SimpleITK as sitk

from cascadewarp.errors import InputError

MAX_VALUES = {2: 150_000_000, 3: 1_500_000_000}  # pixels times channels; the phases of a 4D scan count together
_SHORTEST_MM = 2.5  # a whole body in meters stays under this
_MAX_CUBIC_METERS = 2  # a whole-body scan has about 1
_MOST_SIZE_RATIO = 20


def check_size(size: tuple[int, ...], channels: int, name: str) -> None:
    dimension = 3 if sum(side > 1 for side in size) > 2 else 2
    if math.prod(size) * channels > MAX_VALUES[dimension]:
        raise too_large(f"{name} is {spell_size(size)},", dimension)


def check_extents(fixed: sitk.Image, moving: sitk.Image) -> None:
    """A volume in meters or micrometers would get wrong distances, or a working grid that shows nothing."""
    across_mm = []
    for side, image in (("fixed", fixed), ("moving", moving)):
        sides_mm = [count * step for count, step in zip(image.GetSize(), image.GetSpacing())]
        if max(sides_mm) < _SHORTEST_MM or math.prod(sides_mm) / 1000**3 > _MAX_CUBIC_METERS:
            extent = " x ".join(f"{length:g}" for length in sides_mm)
            raise InputError(
                f"The {side} image measures {extent} mm, which is no size of a patient; correct its spacing."
            )
        across_mm.append(math.cbrt(math.prod(sides_mm)))
    if max(across_mm) > _MOST_SIZE_RATIO * min(across_mm):
        raise InputError(
            f"The fixed image is about {across_mm[0]:.3g} mm across and the moving image {across_mm[1]:.3g} mm; "
            "correct the spacing of the one that is wrong."
        )


def too_large(subject: str, dimension: int) -> InputError:
    limit = f"{MAX_VALUES[dimension] // 10**6} million"
    return InputError(f"{subject} past the limit of {limit} values; crop or downsample it.")


def spell_size(size: tuple[int, ...]) -> str:
    return " x ".join(map(str, size))
