"""Noticing a mirrored film. The lungs are so nearly symmetric that it registers well, with the sides exchanged."""

from dataclasses import replace

from cascadewarp.anatomy.recognition import Recognized
from cascadewarp.networks.prediction import predict
from cascadewarp.quality.agreement import agreement
from cascadewarp.scan import Scan

_LEAST_GAIN = 0.01  # in agreement


def seems_mirrored(found: Recognized) -> bool:
    """Whether CABN fits the films better after the moving one is mirrored. Volumes say in their header what is left."""
    pair, task, network = found.pair, found.task, found.weights.networks.get("cabn")
    if not (network and pair.organ_features):
        return False
    start = pair.fixed.intensity.cube_to_cube(pair.moving.intensity)
    as_stored, mirrored = (
        agreement(each, predict(network, each, task, start, smoothness=0.5)[-1], task.alignment_spacings_mm[-1])
        for each in (pair, replace(pair, moving=_mirrored(pair.moving)))
    )
    return mirrored > as_stored + _LEAST_GAIN


def _mirrored(film: Scan) -> Scan:
    assert film.anatomy is not None
    intensity, anatomy = (raster.with_values(raster.values.flip(-1)) for raster in (film.intensity, film.anatomy))
    return replace(film, intensity=intensity, anatomy=anatomy)
