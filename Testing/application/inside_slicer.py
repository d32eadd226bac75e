"""Run by Slicer: the two self-tests, and what only a freshly started application can show."""

import sys
import unittest

import slicer

import CABNRegistration
import PCNetRegistration
from CascadeWarpLib.application.logic import sharedWorker

slicer.util.selectModule("SampleData")
slicer.util.findChild(slicer.util.mainWindow(), "Radiograph phantomsPushButton").click()
logic = CABNRegistration.CABNRegistrationLogic()
result = logic.register(slicer.util.getNode("current film"), slicer.util.getNode("prior film"), quality="fast")
assert not result.failed
assert not hasattr(slicer.modules, "CABNRegistrationWidget"), "the logic must not need the panel"
sharedWorker().stop()

for module in (CABNRegistration, PCNetRegistration):
    slicer.util.selectModule(module.__name__)
assert sharedWorker().processId is None, "opening a module must not start the engine"
panel = slicer.util.getModuleWidget("PCNetRegistration").ui
chosen = [panel.fixed.currentNode()]
slicer.util.selectModule("CABNRegistration")
chosen.append(slicer.util.getModuleWidget("CABNRegistration").ui.fixed.currentNode())
assert chosen == [None, result.fixed], "a module must suggest the loaded images of its own kind"

suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, (CABNRegistration, PCNetRegistration)))
outcome = unittest.TextTestRunner(verbosity=2).run(suite)
assert outcome.wasSuccessful()
assert outcome.testsRun
assert "torch" not in sys.modules
print("All checks passed")
