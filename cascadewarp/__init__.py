"""Registration of chest radiographs (CABN) and of CT and MR volumes (PCNet)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cascadewarp.errors import InputError

if TYPE_CHECKING:
    from cascadewarp.pipeline import register
    from cascadewarp.result import Result

__all__ = ["InputError", "Result", "register"]
__version__ = "0.1.0"

_DEFERRED = {"register": "cascadewarp.pipeline", "Result": "cascadewarp.result"}


def __getattr__(name: str) -> Any:
    # Importing torch takes a second, which `--help` and Slicer's own process must not pay.
    if name in _DEFERRED:
        return getattr(import_module(_DEFERRED[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
