"""Registration of chest radiographs (CABN) and of CT and MR volumes (PCNet)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cascadewarp.errors import InputError
from cascadewarp.hardware.runtime import tune_runtime

if TYPE_CHECKING:
    from cascadewarp.cohorts.batch import register_batch
    from cascadewarp.cohorts.follow_up import follow_up
    from cascadewarp.cohorts.phases import register_phases
    from cascadewarp.correction.guides import Guides
    from cascadewarp.export.study import export_dicom
    from cascadewarp.files.reading import read_image
    from cascadewarp.pipeline import correct, register
    from cascadewarp.results.deformation import Deformation
    from cascadewarp.results.loading import load
    from cascadewarp.results.result import Result
    from cascadewarp.results.volumes import lung_segments, volume_change

__all__ = [
    "Deformation",
    "Guides",
    "InputError",
    "Result",
    "correct",
    "export_dicom",
    "follow_up",
    "load",
    "lung_segments",
    "read_image",
    "register",
    "register_batch",
    "register_phases",
    "tune_runtime",
    "volume_change",
]
__version__ = "0.1.0"

_DEFERRED = {
    "Deformation": "results.deformation",
    "Guides": "correction.guides",
    "Result": "results.result",
    "correct": "pipeline",
    "follow_up": "cohorts.follow_up",
    "export_dicom": "export.study",
    "load": "results.loading",
    "lung_segments": "results.volumes",
    "read_image": "files.reading",
    "register": "pipeline",
    "register_batch": "cohorts.batch",
    "register_phases": "cohorts.phases",
    "volume_change": "results.volumes",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes a second, which `--help` and Slicer's own process must not pay.
    if name in _DEFERRED:
        return getattr(import_module(f"{__name__}.{_DEFERRED[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
