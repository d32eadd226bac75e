"""Run by Slicer: the modules of an unpacked archive work with nothing from a checkout."""

from pathlib import Path

import slicer

import cascadewarp
from CABNRegistration import CABNRegistrationTest

assert Path(cascadewarp.__file__).parents[1] == Path(slicer.modules.pcnetregistration.path).parent
test = CABNRegistrationTest()
test.setUp()
assert not test.register("Fast").failed
assert test.save(test.ui.reportButton, Path("report.html").absolute()).is_file()
print("All checks passed")
