"""What the parts of the panel share: the widgets, the settings, the chosen result and the one running job."""

import functools
from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from cascadewarp.options import SIDES
from CascadeWarpLib.application import controls, summary
from CascadeWarpLib.application.logic import RegistrationLogic
from CascadeWarpLib.application.parameters import BELONGINGS
from CascadeWarpLib.application.runner import Runner
from CascadeWarpLib.jobs.job import Job
from CascadeWarpLib.jobs.phases import findSequence
from CascadeWarpLib.scene import carried, choosing
from CascadeWarpLib.scene.results import Result


class Desk:
    """`changed` is called after each click and each step of a job, and should update every part of the panel."""

    def __init__(self, ui: Any, logic: RegistrationLogic, changed: Callable[[], None]) -> None:
        self.ui, self.logic, self.changed = ui, logic, changed
        self.parameters: Any = None
        self.runner = Runner(ui, changed)
        self._images: dict[str, slicer.vtkMRMLVolumeNode | None] = {}  # by side, at the last `dropStale`
        self._captions: list[qt.QLabel] = []
        ui.tabs.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Fixed)
        ui.tabs.connect("currentChanged(int)", self._onTab)

    @property
    def result(self) -> Result | None:
        """Always one of the two images that are chosen."""
        if self.parameters is None:
            return None
        transform = self.parameters.resultTransform
        return choosing.resultFor(self.parameters.fixed, self.parameters.moving, transform and Result(transform))

    @property
    def phasedVolume(self) -> slicer.vtkMRMLScalarVolumeNode | None:
        """The moving image if it shows a sequence, or else the fixed one if that does."""
        fixed, moving = self.parameters.pair()
        return next(filter(findSequence, (moving, fixed)), None) if fixed else None

    @property
    def isIdle(self) -> bool:
        return self.runner.job is None

    def choose(self, result: Result) -> None:
        parameters = self.parameters
        with slicer.util.NodeModify(parameters):
            if parameters.fixed is not result.fixed:
                parameters.setOthers([])
            elif result.moving in parameters.others() and parameters.moving is not None:
                parameters.setOthers([parameters.moving, *parameters.others()])  # the same images stay chosen
            parameters.fixed, parameters.moving = result.fixed, result.moving
            parameters.resultTransform = result.transform

    def connect(self, parameters: Any) -> None:
        """Takes the settings of another scene as they are, or with None lets go of them."""
        self.parameters, self._images = parameters, {}

    def dropStale(self) -> None:
        """Once an image has been replaced, unchooses its mask, segments and landmarks, and the start."""
        parameters, before = self.parameters, self._images
        self._images = dict(zip(SIDES, parameters.pair()))
        with slicer.util.NodeModify(parameters):
            for side, image in self._images.items():
                if before.get(side) in (None, image):
                    continue
                parameters.startTransform = None
                for name in (side + kind for kind in BELONGINGS):
                    if (node := parameters.getValue(name)) and not (image and carried.liesWith(node, image)):
                        parameters.setValue(name, None)

    def addTab(self, title: str, captionName: str = "") -> controls.Form:
        """Its caption is a label below the tabs, since within them Qt misjudges the height of wrapped text."""
        page, caption = qt.QWidget(), controls.wrapping(qt.QLabel(), qt.Qt.PlainText)
        self.ui.resultSection.layout().addWidget(caption)
        if captionName:
            setattr(self.ui, captionName, caption)
        self._captions.append(caption)
        self.ui.tabs.addTab(page, title)
        self._onTab(self.ui.tabs.currentIndex)
        return controls.Form(self.ui, page)

    def action(self, function: Callable[..., object], *arguments: Any) -> Callable[[], None]:
        """A slot that calls `function`, and says why if that fails."""
        return functools.partial(self._run, functools.partial(function, *arguments))

    def onResult(self, function: Callable[..., object], *arguments: Any) -> Callable[[], None]:
        """As `action`, with the chosen result as the last argument."""
        return self.action(lambda: self.result and function(*arguments, self.result))

    def start[Outcome](self, job: Job[Outcome], done: Callable[[Outcome], None]) -> None:
        self.runner.start(job, done, self.fail)

    def say(self, *sentences: str) -> None:
        controls.setText(self.ui.noteLabel, "".join(map(summary.describeNote, filter(None, sentences))))

    def fail(self, error: Exception) -> None:
        controls.setText(self.ui.noteLabel, summary.describeError(error, _("Not done.")))

    def askForFile(self, title: str, name: str, pattern: str) -> str:
        """Empty if the user cancels. A name without a suffix gets that of `name`."""
        dialog = qt.QFileDialog(self.ui.tabs, title, name, pattern)
        dialog.acceptMode, dialog.defaultSuffix = qt.QFileDialog.AcceptSave, name.rpartition(".")[2]
        return self._ask(dialog, qt.QFileDialog.AnyFile)

    def askForFolder(self, title: str) -> str:
        return self._ask(qt.QFileDialog(self.ui.tabs, title), qt.QFileDialog.Directory)

    def askForExistingFile(self, title: str) -> str:
        return self._ask(qt.QFileDialog(self.ui.tabs, title), qt.QFileDialog.ExistingFile)

    def _ask(self, dialog: qt.QFileDialog, mode: int) -> str:
        qt.QApplication.changeOverrideCursor(qt.QCursor(qt.Qt.ArrowCursor))
        dialog.setFileMode(mode)
        path = dialog.selectedFiles()[0] if dialog.exec_() else ""
        dialog.deleteLater()
        return path

    def _onTab(self, current: int) -> None:
        for index, caption in enumerate(self._captions):
            caption.visible = index == current and caption in vars(self.ui).values()

    def _run(self, function: Callable[[], object]) -> None:
        self.say()
        try:
            with slicer.util.WaitCursor():
                function()
        except Exception as error:
            self.fail(error)
        self.changed()
