"""Reading a chest film the right way: head up and bone bright, however it was stored, and past its nodules."""

from dataclasses import replace

import numpy as np

from cascadewarp.anatomy.framing import cuts_off_lungs
from cascadewarp.anatomy.organs import confidence, with_organs
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.hardware.threads import for_both
from cascadewarp.networks.segmenter import Segmenter
from cascadewarp.networks.spots import SpotFinder
from cascadewarp.tensors.correlation import weighted_mean
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.raster import Raster

_SURELY_UPRIGHT = 0.94  # the segmenter's confidence; on films that are upside down it reaches 0.93
_PLAUSIBLY_UPRIGHT = 0.85
_OVERCORRECTION = 1.25  # the spot finder takes about 0.7 of a faint nodule, and the rest would still draw a rib
_FAINTEST_DETAIL = 0.004  # of the intensity range
_QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])  # from the turned frame to the one before


def as_standard_film(scan: Scan, segmenter: Segmenter, spacing_mm: float, invert: bool | None) -> Scan:
    """The film with its lungs. The segmenter finds them in negatives too, but is less sure of a turned film."""
    film = with_organs(_negative(scan) if invert else scan, segmenter, spacing_mm)
    if confidence(film) < _SURELY_UPRIGHT:
        turned = max((with_organs(_turned(film, turns), segmenter, spacing_mm) for turns in (1, 2, 3)), key=confidence)
        doubtful = turned.quarter_turns == 2 and cuts_off_lungs(turned)  # bases alone, upside down, pass for apices
        if confidence(turned) > max(confidence(film), _PLAUSIBLY_UPRIGHT) and not doubtful:
            film = turned
    if invert is None and _lung_brightness(film) > 0:
        return with_organs(_negative(film), segmenter, spacing_mm)
    return film


def without_nodules(pair: ScanPair, finder: SpotFinder) -> ScanPair:
    """Or the registration would draw a rib onto a new nodule, which would then fade from the subtraction."""

    def cleaned(film: Scan) -> Scan:
        values = film.intensity.values
        return replace(film, intensity=film.intensity.with_values(values - _OVERCORRECTION * finder(values)))

    fixed, moving = for_both(cleaned, pair.scans)
    return replace(pair, fixed=fixed, moving=moving)


def rib_detail(film: Raster) -> Raster:
    """Ribs and vessels, with unit contrast everywhere, in pixels of 2 mm. Wide opacities and exposure are gone."""
    film = film.at_spacing(2)
    detail = film.blurred(1).values - film.blurred(5).values
    energy = film.with_values(detail.square()).blurred(10).values
    return film.with_values(detail * (energy + _FAINTEST_DETAIL**2).rsqrt())


def without_shading(pair: ScanPair, sigma_mm: float) -> ScanPair:
    """With edges, such as the heart's, but little of an opacity that is wider than `sigma_mm`."""

    def edges(film: Scan) -> Scan:
        raster = film.intensity.at_spacing(2)
        return replace(film, intensity=raster.with_values(raster.values - raster.blurred(sigma_mm).values))

    return replace(pair, fixed=edges(pair.fixed), moving=edges(pair.moving))


def _negative(film: Scan) -> Scan:
    return replace(film, intensity=film.intensity.with_values(1 - film.intensity.values), inverted=True)


def _turned(film: Scan, quarter_turns: int) -> Scan:
    """Only the working frame, a square about the origin, turns: each pixel keeps its place in the user's image."""
    return replace(
        film,
        intensity=film.intensity.with_values(film.intensity.values.rot90(quarter_turns, (2, 3)).contiguous()),
        working_to_lps_mm=film.working_to_lps_mm @ np.linalg.matrix_power(_QUARTER_TURN, quarter_turns),
        aspect=1 / film.aspect if quarter_turns % 2 else film.aspect,
        quarter_turns=quarter_turns,
    )


def _lung_brightness(film: Scan) -> float:
    """Above 0 if the lungs are brighter than the mediastinum between them and the abdomen below."""
    assert film.anatomy is not None
    lungs, image = film.anatomy.values, film.intensity.resized(film.anatomy.shape).values
    between = lungs.cummax(3).values * lungs.flip(3).cummax(3).values.flip(3)
    just_below = lungs.cummax(2).values * (blur(lungs, 5) > 0.1)
    dense = between.maximum(just_below) * (1 - lungs)
    return float(weighted_mean(image, lungs) - weighted_mean(image, dense))
