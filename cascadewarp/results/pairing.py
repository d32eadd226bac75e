"""Which segment of the fixed image is which of the moving one."""

from dataclasses import dataclass

from cascadewarp.errors import InputError
from cascadewarp.files.segments import Segment


@dataclass(frozen=True)
class Structure:
    """One thing in the patient, with its outlines on each image. Several on one image count as their union."""

    title: str
    fixed: list[Segment]
    moving: list[Segment]


def pair_segments(fixed: list[Segment], moving: list[Segment]) -> list[Structure]:
    """By name if all have names, and otherwise by number. A structure may be outlined on one image only."""
    by_name = all(segment.name for segment in (*fixed, *moving))
    groups: dict[str | int | None, tuple[list[Segment], list[Segment]]] = {}
    for side, segments in enumerate((fixed, moving)):
        for segment in segments:
            groups.setdefault(segment.name if by_name else segment.value, ([], []))[side].append(segment)
    structures = []
    for key, (on_fixed, on_moving) in groups.items():
        both = [*on_fixed, *on_moving]
        if not (on_fixed and on_moving):
            structures += [Structure(each.title, [each], []) for each in on_fixed]
            structures += [Structure(each.title, [], [each]) for each in on_moving]
        elif len(names := sorted({each.name for each in both if each.name})) > 1:
            raise InputError(
                f"The segments {' and '.join(names)} share the number {key}, and the other labels have no names; "
                "give both as segmentations with the same names."
            )
        else:
            structures.append(Structure(names[0] if names else both[0].title, on_fixed, on_moving))
    return structures
