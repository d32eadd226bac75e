"""The Slicer module for chest radiographs."""

import sys
from pathlib import Path

from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# Installed, the shared packages lie beside this file. In a checkout they are one folder up.
if ((checkout := Path(__file__).resolve().parents[1]) / "CascadeWarpLib").is_dir() and str(checkout) not in sys.path:
    sys.path.insert(0, str(checkout))

from CascadeWarpLib.application import arrangements, logic, panel, samples, selftest


class CABNRegistration(ScriptedLoadableModule):
    def __init__(self, parent: object) -> None:
        super().__init__(parent)
        self.parent.title = _("CABN Registration")
        self.parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        self.parent.dependencies = ["SampleData"]
        self.parent.contributors = ["CascadeWarp developers"]
        self.parent.helpText = _(
            "Aligns two chest radiographs. Choose them and click Register to get a transform, the warped image, "
            "a temporal subtraction and a color map of local change in area. "
            "For research use; not a medical device."
        )
        self.parent.acknowledgementText = _("Part of the CascadeWarp extension, whose README cites methods and data.")

    def setup(self) -> None:
        arrangements.registerLayouts()
        samples.registerSample(2, self.resourcePath("Icons/CABNRegistration.png"))


class CABNRegistrationLogic(logic.RegistrationLogic):
    dimension = 2


class CABNRegistrationWidget(panel.RegistrationWidget):
    logicClass = CABNRegistrationLogic


class CABNRegistrationTest(selftest.RegistrationTest):
    dimension = 2
