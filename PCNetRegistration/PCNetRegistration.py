"""The Slicer module for CT and MR volumes."""

import sys
from pathlib import Path

from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# Installed, the shared packages lie beside this file. In a checkout they are one folder up.
if ((checkout := Path(__file__).resolve().parents[1]) / "CascadeWarpLib").is_dir() and str(checkout) not in sys.path:
    sys.path.insert(0, str(checkout))

from CascadeWarpLib.application import arrangements, logic, panel, samples, selftest, walkthroughs


class PCNetRegistration(ScriptedLoadableModule):
    def __init__(self, parent: object) -> None:
        super().__init__(parent)
        self.parent.title = _("PCNet Registration")
        self.parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        self.parent.dependencies = ["SampleData"]
        self.parent.contributors = ["CascadeWarp developers"]
        self.parent.helpText = _(
            "Aligns two volumes: lung CT, abdominal CT and MR, brain MR or others. Choose them and click Register "
            "to get a transform, the warped volume and a color map of local change in volume. "
            "For research use; not a medical device."
        )
        self.parent.acknowledgementText = _("Part of the CascadeWarp extension, whose README cites methods and data.")

    def setup(self) -> None:
        arrangements.registerLayouts()
        samples.registerSample(3, self.resourcePath("Icons/PCNetRegistration.png"))


class PCNetRegistrationLogic(logic.RegistrationLogic):
    dimension = 3


class PCNetRegistrationWidget(panel.RegistrationWidget):
    logicClass = PCNetRegistrationLogic


class PCNetRegistrationTest(selftest.RegistrationTest, walkthroughs.VolumeWalkthroughs):
    dimension = 3
