"""Getting PyTorch, the one package that the engine needs and Slicer does not bundle."""

import importlib
import importlib.util
import sys

import slicer
from slicer.i18n import tr as _

from cascadewarp import InputError
from cascadewarp.worker.process import OLDEST_TORCH


def ensureTorch() -> None:
    """Installs a missing PyTorch, after asking. An installed one is not imported."""
    if hasTorch():
        return
    question = _(
        "CascadeWarp needs PyTorch. Download and install it now?\n\n"
        "This happens once, takes some minutes and needs up to several gigabytes of disk space."
    )
    if not slicer.app.testingEnabled() and slicer.util.confirmOkCancelDisplay(question):
        _installTorch()
    if not hasTorch():
        raise InputError(
            _(
                "PyTorch is not installed; install the PyTorch extension in the Extensions Manager, "
                "restart Slicer and click Register again. For an offline computer, see the installation guide."
            )
        )


def hasTorch() -> bool:
    importlib.invalidate_caches()
    spec = importlib.util.find_spec("torch")
    return spec is not None and spec.origin is not None  # an uninstallation can leave a bare folder


def _installTorch() -> None:
    requirement = f">={OLDEST_TORCH}"
    if sys.platform == "darwin":  # there is no GPU build to pick, and the extension would downgrade Slicer's NumPy
        slicer.util.pip_install([f"torch{requirement}"])
    elif hasattr(slicer.modules, "pytorchutils"):
        from PyTorchUtils import PyTorchUtilsLogic

        with slicer.util.WaitCursor():
            PyTorchUtilsLogic().installTorch(torchVersionRequirement=requirement)
    elif hasattr(slicer.app, "extensionsManagerModel"):
        slicer.app.extensionsManagerModel().installExtensionFromServer("PyTorch")  # asks, then restarts Slicer
