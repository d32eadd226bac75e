"""The top of the panel: choosing images and options, and the Register button."""

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from cascadewarp import InputError
from cascadewarp.options import SIDES
from CascadeWarpLib.application import controls, samples, summary
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.application.parameters import BELONGINGS
from CascadeWarpLib.jobs.job import Job
from CascadeWarpLib.jobs.phases import PhaseResult, findSequence
from CascadeWarpLib.jobs.registration import MODULE_FOR_DIMENSION, Results, checkInputs
from CascadeWarpLib.scene import choosing, nodes
from CascadeWarpLib.scene.images import dimensionOf
from CascadeWarpLib.scene.results import Result


class Inputs:
    """`show` puts a new result in the views."""

    def __init__(self, desk: Desk, show: Callable[[Result], None]) -> None:
        self._desk, self._show, self._dimension = desk, show, desk.logic.dimension
        self._ui = ui = desk.ui
        self._first: Result | None = None  # of the running job
        self._suggested: list[slicer.vtkMRMLNode | None] = [None, None]
        self._isUpdating = False
        for selector, parameter in ((ui.fixed, "fixed"), (ui.moving, "moving"), (ui.others, None)):
            selector.nodeTypes, selector.hideChildNodeTypes = ["vtkMRMLScalarVolumeNode"], choosing.NO_IMAGES
            selector.showChildNodeTypes = True
            controls.bindSelector(selector, parameter)
        form = controls.Form(ui, ui.advancedSection)
        controls.addOptions(form, self._dimension)
        toolTip = _("Say which device will do the work and why, and test it on the examples.")
        form.row(form.button("doctorButton", _("Check this computer"), toolTip, desk.action(self._onDoctor)))
        ui.others.connect("checkedNodesChanged()", self._onOthersTicked)
        ui.registerButton.connect("clicked()", self._onRegister)
        ui.phasesButton.connect("clicked()", self._onPhases)
        ui.exampleButton.connect("clicked()", self._onExample)
        ui.swapButton.connect("clicked()", self._onSwap)
        ui.allButton.connect("clicked()", self._onAll)
        ui.otherModuleButton.connect("clicked()", self._onOtherModule)

    @property
    def isReady(self) -> bool:
        return self._ui.registerButton.enabled or self._desk.phasedVolume is not None

    def suggest(self) -> None:
        """Fills empty selectors with images of the right kind, and with a segmentation."""
        parameters, scene = self._desk.parameters, slicer.mrmlScene
        if self._desk.result is None and self._desk.isIdle:
            # An earlier suggestion gives way when a later study is loaded. The user's own choice does not.
            own = [None if chosen is offered else chosen for chosen, offered in zip(parameters.pair(), self._suggested)]
            pair = choosing.suggestPair(choosing.loadedImages(scene, self._dimension), *own)
            self._suggested = [None if chosen else offered for chosen, offered in zip(own, pair)]
            if pair != parameters.pair():
                with slicer.util.NodeModify(parameters):
                    parameters.fixed, parameters.moving = pair
        if parameters.carried is None:
            parameters.carried = next(iter(choosing.ownSegmentations(scene)), None)

    def update(self) -> None:
        ui, parameters, isIdle = self._ui, self._desk.parameters, self._desk.isIdle
        try:
            checkInputs(parameters.fixed, parameters.moving, self._dimension)
            obstacle = ""
        except InputError as error:
            obstacle = str(error)
        dimensions = {dimensionOf(volume) if volume else 0 for volume in parameters.pair()}
        ui.otherModuleButton.visible = dimensions == set(MODULE_FOR_DIMENSION) - {self._dimension}
        phased = findSequence(self._desk.phasedVolume)
        ui.exampleButton.visible = (None in parameters.pair() and not phased) or ui.otherModuleButton.visible
        controls.setText(ui.obstacleLabel, "" if phased and parameters.moving in (None, parameters.fixed) else obstacle)
        ui.phasesButton.visible = bool(phased) and isIdle
        if phased:
            ui.phasesButton.text = _("Register all {count} phases").format(count=phased[1].GetNumberOfDataNodes())
        count = 1 + len(parameters.others())
        ui.registerButton.text = _("Register") if count == 1 else _("Register {count} images").format(count=count)
        ui.registerButton.enabled, ui.registerButton.visible = (
            not obstacle and isIdle,
            isIdle and not (phased and obstacle),
        )
        ui.inputsFrame.enabled = ui.advancedSection.enabled = isIdle
        ui.smoothness.enabled = not (parameters.affineOnly or parameters.rigidOnly)
        ui.start.enabled = parameters.startTransform is None
        self._updateLists(parameters)

    def _updateLists(self, parameters: Any) -> None:
        ui, candidates = self._ui, self._candidates()
        volumes = nodes.nodesOfClass("vtkMRMLScalarVolumeNode", slicer.mrmlScene)
        pictures = [node for node in choosing.pictures(slicer.mrmlScene) if node not in parameters.pair()]
        self._isUpdating = True
        for selector, hidden in (
            (ui.fixed, pictures),
            (ui.moving, pictures),
            *(
                (getattr(ui, name), [node for node in pictures if node is not parameters.getValue(name)])
                for name in ("carried", "fixedMask", "movingMask", "fixedLabels", "movingLabels")
            ),
            (ui.others, [node for node in volumes if node not in candidates]),
        ):
            if list(selector.sortFilterProxyModel().hiddenNodeIDs) != (ids := [node.GetID() for node in hidden]):
                selector.sortFilterProxyModel().hiddenNodeIDs = ids
        for volume in candidates:
            (ui.others.check if volume in parameters.others() else ui.others.uncheck)(volume)
        self._isUpdating = False
        ui.others.visible = ui.othersLabel.visible = ui.allButton.visible = bool(candidates)
        ui.allButton.enabled = bool(self._allOthers(candidates))

    def _candidates(self) -> list[slicer.vtkMRMLScalarVolumeNode]:
        pair = self._desk.parameters.pair()
        loaded = [] if None in pair else choosing.loadedImages(slicer.mrmlScene, self._dimension)
        return [volume for volume in loaded if volume not in pair]

    def _allOthers(self, candidates: list[slicer.vtkMRMLScalarVolumeNode]) -> list[slicer.vtkMRMLScalarVolumeNode]:
        """With a pair of one patient, only that patient's."""
        fixed, moving = self._desk.parameters.pair()
        return (
            choosing.ofPatient(fixed, candidates) if candidates and choosing.ofPatient(fixed, [moving]) else candidates
        )

    def _onOthersTicked(self) -> None:
        if not self._isUpdating and self._desk.parameters is not None and not slicer.mrmlScene.IsBatchProcessing():
            self._desk.parameters.setOthers(list(self._ui.others.checkedNodes()))

    def _onAll(self) -> None:
        wanted, parameters = self._allOthers(self._candidates()), self._desk.parameters
        parameters.setOthers([] if set(wanted) <= set(parameters.others()) else wanted)

    def _onRegister(self) -> None:
        logic, parameters = self._desk.logic, self._desk.parameters
        movings = [parameters.moving, *parameters.others()]
        options = parameters.options() | {"fullJacobian": False, "likeWithLike": True}
        self._start(lambda: logic.startAll(parameters.fixed, movings, **options))

    def _onPhases(self) -> None:
        logic, parameters = self._desk.logic, self._desk.parameters
        options = parameters.options() | {"fixedMask": None, "movingMask": None}
        self._start(lambda: logic.startPhases(parameters.fixed, self._desk.phasedVolume, **options))

    def _start(self, begin: Callable[[], Job[Any]]) -> None:
        self._first, self._suggested = None, [None, None]
        self.say("")
        self._desk.say()
        self._ui.advancedSection.collapsed = True  # or the verdict would be out of sight
        try:
            with slicer.util.WaitCursor():
                job = begin()
            self._desk.runner.start(job, self._onDone, self._onFailed, self._onArrived)
        except Exception as error:
            self._onFailed(error)
            self._desk.changed()

    def _onArrived(self, result: Result) -> None:
        """The first is shown, and shown again once it has its images. The others only join the list."""
        if self._first is None:
            self._first = result
            self._desk.choose(result)
        if result.exists and result == self._desk.result:
            self._show(result)

    def _onDone(self, outcome: Results | PhaseResult) -> None:
        if isinstance(outcome, PhaseResult):
            self.say(summary.describePhases(outcome))
            self._desk.logic.show(outcome)
        else:
            self.say(summary.describeRefusals(outcome))

    def _onFailed(self, error: Exception) -> None:
        self.say(summary.describeError(error, _("Not registered.") if self._first is None else _("Not finished.")))

    def say(self, richText: str) -> None:
        controls.setText(self._ui.messageLabel, richText)

    def _onDoctor(self) -> None:
        self._ui.advancedSection.collapsed = True
        self._desk.start(
            self._desk.logic.diagnose(), lambda found: self.say(summary.describeDiagnosis(found["ok"], found["lines"]))
        )

    def _onExample(self) -> None:
        parameters = self._desk.parameters
        fixed, moving = samples.loadExample(self._dimension)
        with slicer.util.NodeModify(parameters):
            parameters.fixed, parameters.moving = fixed, moving

    def _onSwap(self) -> None:
        parameters = self._desk.parameters
        chosen = {kind: [parameters.getValue(side + kind) for side in SIDES] for kind in ("", *BELONGINGS)}
        for kind, (fixed, moving) in chosen.items():  # the images first, which unchooses the rest
            with slicer.util.NodeModify(parameters):
                parameters.setValue("fixed" + kind, moving)
                parameters.setValue("moving" + kind, fixed)

    def _onOtherModule(self) -> None:
        name = MODULE_FOR_DIMENSION[dimensionOf(self._desk.parameters.fixed)]
        if name not in slicer.util.moduleNames():
            self.say(summary.describeNote(_("The module {name} is not loaded.").format(name=name)))
            return
        other = slicer.util.getModuleWidget(name).parameters
        other.fixed, other.moving = self._desk.parameters.pair()
        slicer.util.selectModule(name)
