"""Run by Slicer: the self-tests, the walk-throughs, and what only a freshly started application can show."""

import importlib
import sys
import time
import unittest
from pathlib import Path

import slicer

import CABNRegistration
import PCNetRegistration
from CascadeWarpLib.application.logic import sharedWorker


def engineStarts(seconds):
    deadline = time.monotonic() + seconds
    while sharedWorker().processId is None and time.monotonic() < deadline:
        time.sleep(0.02)
    return sharedWorker().processId is not None


slicer.util.selectModule("SampleData")
slicer.util.findChild(slicer.util.mainWindow(), "Radiograph phantomsPushButton").click()
logic = CABNRegistration.CABNRegistrationLogic()
result = logic.register(slicer.util.getNode("current film"), slicer.util.getNode("prior film"), quality="fast")
assert not result.failed
assert not hasattr(slicer.modules, "CABNRegistrationWidget"), "the logic must not need the panel"
sharedWorker().stop()

slicer.util.selectModule("PCNetRegistration")
assert slicer.util.getModuleWidget("PCNetRegistration").ui.fixed.currentNode() is None
assert not engineStarts(1), "without a pair to register, opening a module must not start the engine"
slicer.util.selectModule("CABNRegistration")
assert slicer.util.getModuleWidget("CABNRegistration").ui.fixed.currentNode() is result.fixed
assert engineStarts(120), "with a pair, the engine must start ahead of the click"

sys.path.append(str(Path(CABNRegistration.__file__).parents[1] / "Testing" / "application"))
modules = CABNRegistration, PCNetRegistration, importlib.import_module("manual")
suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, modules))
outcome = unittest.TextTestRunner(sys.stdout, verbosity=2).run(suite)  # Slicer logs all of stderr as errors
assert outcome.wasSuccessful()
assert outcome.testsRun
assert "torch" not in sys.modules
print("All checks passed")
