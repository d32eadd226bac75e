"""The part of the self-test that follows the manual's walk-throughs."""

import numpy as np
import slicer

from CascadeWarpLib.application import layouts, sliceviews
from CascadeWarpLib.application.captions import writtenIn
from CascadeWarpLib.application.clicking import PanelTest, difference
from CascadeWarpLib.scene import guides, images, lesions, views
from CascadeWarpLib.scene.review import worstPlaces


class Walkthroughs(PanelTest):
    def test_severalPriorsAreReadSideBySide(self) -> None:
        ui, older = self.ui, self.addPrior("older", shiftMm=12)
        ui.allButton.click()
        self.assertEqual(ui.registerButton.text, "Register 2 images")
        first = self.register("Fast")
        self.assertEqual((first.moving, ui.resultList.topLevelItemCount), (self.moving, 2))
        offered = set(map(ui.moving.nodeFromIndex, range(ui.moving.nodeCount())))
        self.assertEqual(offered & {first.overlay, first.subtraction, first.warped}, {first.warped})

        red = self.view("Red").mrmlSliceNode()
        red.SetFieldOfView(*np.multiply(red.GetFieldOfView(), (0.4, 0.4, 1)))
        red.JumpSliceByCentering(-100, -120, 90 * (self.dimension == 3))
        place = red.GetFieldOfView(), red.GetSliceOffset(), layouts.current()
        for button in (ui.subtractionButton, ui.fusionButton, ui.checkerboardButton, ui.jacobianButton):
            self.clickAndWait(button)
            self.assertEqual((red.GetFieldOfView(), red.GetSliceOffset(), layouts.current()), place)

        ui.readingButton.click()
        current, prior, review = map(self.view, views.READING_VIEWS)
        self.assertAlmostEqual(prior.mrmlSliceNode().GetSliceOffset(), place[1])
        current.sliceController().setSliceOffsetValue(place[1] + 6)
        self.assertAlmostEqual(review.mrmlSliceNode().GetSliceOffset(), current.mrmlSliceNode().GetSliceOffset())
        self.assertNotAlmostEqual(review.mrmlSliceNode().GetSliceOffset(), place[1])
        self.widget.shortcuts["PgDown"].activated()
        second = self.widget.result
        self.assertEqual((second.moving, ui.registerButton.text), (older, "Register 2 images"))
        self.assertEqual(prior.mrmlSliceCompositeNode().GetBackgroundVolumeID(), second.warped.GetID())
        self.assertEqual(review.mrmlSliceCompositeNode().GetForegroundVolumeID(), second.subtraction.GetID())
        self.assertLess(difference(second.warped, first.warped), 0.5 * difference(older, self.moving))
        ui.compareButton.click()
        self.assertEqual(len(sliceviews.visibleViews()), 3)
        self.assertTrue(all(map(sliceviews.isOnScreen, (self.fixed, first.warped, second.warped))))

        self.saveCloseAndReload()
        self.assertEqual((ui.resultList.topLevelItemCount, self.widget.result.moving.GetName()), (2, "older"))
        ui.moving.setCurrentNode(slicer.util.getNode(self.moving.GetName()))
        self.assertEqual(self.widget.result.moving.GetName(), self.moving.GetName())
        ui.deleteButton.click()
        self.assertEqual((ui.resultList.topLevelItemCount, self.widget.result.moving.GetName()), (1, "older"))

    def test_theWorstPlaceIsFoundCorrectedUndoneAndSaved(self) -> None:
        ui, result = self.ui, self.register("Fast")
        self.clickAndWait(ui.worstButton)
        self.assertTrue(ui.errorButton.checked)
        place = views.Viewpoint.of(self.view("Red").mrmlSliceNode()).centerWorld
        np.testing.assert_allclose(place, worstPlaces(result)[0][0], atol=0.1)

        ui.pairButton.click()
        self.clickAt(views.CURRENT, place)
        self.waitUntil(lambda: "view 2" in ui.guidesLabel.text)
        self.clickAt(views.PRIOR, np.add(place, (6, 0, 0)))
        self.waitUntil(lambda: ui.correctButton.enabled)
        self.assertAlmostEqual(self.guideGapMm(), 6, delta=2)
        self.clickAndWait(ui.correctButton)
        self.assertLess(self.guideGapMm(), 1.5, ui.noteLabel.text)
        self.assertTrue(ui.errorButton.checked)
        self.clickAndWait(ui.undoButton)
        self.assertEqual((result.report.get("guides"), ui.correctButton.enabled), (None, False))
        self.clickAndWait(ui.redoButton)
        self.saveCloseAndReload()
        self.assertLess(self.guideGapMm(), 1.5)
        self.assertIn("Corrected by one pair", ui.guidesLabel.text)

    def guideGapMm(self) -> float:
        nodes = (guides.pointsOf(self.widget.result, side) for side in ("fixed", "moving"))
        return float(np.linalg.norm(np.subtract(*(node.GetNthControlPointPositionWorld(0) for node in nodes if node))))


class VolumeWalkthroughs(PanelTest):
    def test_aNoduleIsClickedMeasuredAndRepainted(self) -> None:
        from cascadewarp.examples import NODULE_CUBE  # not at the top, which would slow the start of Slicer

        ui = self.ui
        self.register("Fast")
        size = np.array(self.fixed.GetImageData().GetDimensions())
        ijk = (np.multiply(NODULE_CUBE, (1, 1, -1)) + 1) / 2 * (size - 1)
        nodule = np.array(images.ijkToLocal(self.fixed).MultiplyPoint([*ijk, 1])[:3])
        sliceviews.centerOn(nodule)
        ui.lesionButton.click()
        self.clickAt("Red", nodule)
        self.waitUntil(lambda: layouts.isFollowingLesion() or ui.noteLabel.text)
        self.waitForJob()
        (lesion,) = lesions.allLesions(slicer.mrmlScene)
        before = lesion.stored["rows"]
        self.assertEqual([row["status"] for row in before], ["not yet present", "measured"])

        ui.paintButton.click()
        self.clickAt(views.STUDY_VIEWS[1], np.add(nodule, (11, 0, 0)))
        self.waitUntil(lambda: lesion.stored["rows"] != before or ui.noteLabel.text)
        self.assertEqual(lesion.stored["rows"][1]["status"], "outlined", ui.noteLabel.text)
        self.assertEqual(slicer.app.layoutManager().tableWidget(0).tableView().mrmlTableNode(), lesion.table)

        ui.compareButton.click()
        self.assertEqual(self.captions(), ["current CT", "prior CT, warped"])
        self.assertIsNone(lesions.followedLesion(slicer.mrmlScene))
        ui.compareButton.click()
        ui.moving.setCurrentNode(self.addPrior("older", shiftMm=12))
        self.register("Fast")
        ui.showLesionButton.click()
        self.waitUntil(lambda: len(self.captions()) == 3 or ui.noteLabel.text)
        self.waitForJob()
        expected = ["1: older", "2: prior CT", "3: current CT"]
        self.assertEqual(self.captions(), expected, ui.noteLabel.text)
        self.saveCloseAndReload()
        self.waitUntil(lambda: "Lesion 1" in ui.lesionLabel.text)
        self.assertEqual(self.captions(), expected)

    def test_aSequenceIsRegisteredThoughAnotherVolumeIsLoaded(self) -> None:
        sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "breath")
        for value, volume in (("0", self.fixed), ("50", self.moving)):
            sequence.SetDataNodeAtValue(volume, value)
        slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode").AddProxyNode(self.fixed, sequence, False)
        self.ui.quality.currentText = "Fast"
        self.waitUntil(lambda: self.ui.phasesButton.visible)
        self.clickAndWait(self.ui.phasesButton)
        self.assertTrue(self.ui.phasesSection.visible, self.ui.messageLabel.text)

    def captions(self) -> list[str]:
        return [writtenIn(view.sliceViewName) for view in sliceviews.visibleViews()]
