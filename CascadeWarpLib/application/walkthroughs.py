"""The part of the self-test that follows the manual's walk-throughs."""

import numpy as np
import slicer

from CascadeWarpLib.application import layouts
from CascadeWarpLib.application.clicking import PanelTest, difference
from CascadeWarpLib.scene import views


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
        self.assertEqual(len(layouts.visibleViews()), 3)
        self.assertTrue(all(map(layouts.isOnScreen, (self.fixed, first.warped, second.warped))))

        self.saveCloseAndReload()
        self.assertEqual((ui.resultList.topLevelItemCount, self.widget.result.moving.GetName()), (2, "older"))
        ui.moving.setCurrentNode(slicer.util.getNode(self.moving.GetName()))
        self.assertEqual(self.widget.result.moving.GetName(), self.moving.GetName())
        ui.deleteButton.click()
        self.assertEqual((ui.resultList.topLevelItemCount, self.widget.result.moving.GetName()), (1, "older"))

    def addPrior(self, name: str, shiftMm: float) -> slicer.vtkMRMLScalarVolumeNode:
        """The example's prior once more, lying a little to the side."""
        prior = slicer.modules.volumes.logic().CloneVolume(self.moving, name)
        prior.SetOrigin(np.add(prior.GetOrigin(), (shiftMm, 0, 0)))
        self.waitUntil(lambda: self.ui.allButton.visible)
        return prior
