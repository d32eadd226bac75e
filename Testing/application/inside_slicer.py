"""Run by Slicer: the two self-tests, and what only a freshly started application can show."""

import sys
import unittest

import slicer

import CABNRegistration
import PCNetRegistration
from CascadeWarpLib.logic import sharedWorker
from CascadeWarpLib.selftest import addPhantoms

logic = CABNRegistration.CABNRegistrationLogic()
result = logic.register(*addPhantoms(2), quality="fast")
assert not result.failed
assert not hasattr(slicer.modules, "CABNRegistrationWidget"), "the logic must not need the panel"
sharedWorker().stop()

for module in (CABNRegistration, PCNetRegistration):
    slicer.util.selectModule(module.__name__)
assert sharedWorker().processId is None, "opening a module must not start the engine"

suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, (CABNRegistration, PCNetRegistration)))
outcome = unittest.TextTestRunner(verbosity=2).run(suite)
assert outcome.wasSuccessful()
assert outcome.testsRun
assert "torch" not in sys.modules
print("All checks passed")
