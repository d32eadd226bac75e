"""How the subtraction of two chest films is shown and explained. It needs no torch, so Slicer can import it."""

from dataclasses import dataclass

from cascadewarp.options import Side

OUTLINE_RGB = 70, 200, 220
UNREADABLE_RGB = 255, 190, 40
DIMMED_TO = 0.45  # of its brightness, for all that lies outside the lungs


@dataclass(frozen=True)
class Legend:
    brighter: str
    darker: str
    hatched: str = "Hatched: the films match too poorly to read"


def legend(earlier: Side) -> Legend:
    """`earlier` is the film that was taken first. Bright is always what is denser in the fixed film."""
    if earlier == "moving":
        return Legend("Brighter: denser now", "Darker: clearer now")
    return Legend("Brighter: clearer now", "Darker: denser now")
