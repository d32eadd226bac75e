"""Run by Slicer: the manual's walk-throughs, on generated DICOM files.

With CASCADEWARP_SCREENSHOTS set to a folder, it also takes the manual's pictures, which need the package pydicom-data.
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import ctk
import numpy as np
import pydicom
import SimpleITK as sitk
import slicer
import vtk
from phantoms import NODULE_LPS, PLAQUE_LPS, ball, chest, head, like, moved
from PIL import Image

from cascadewarp.examples import phantom_pair, radiograph_pair
from CascadeWarpLib.application import clicking, layouts, sliceviews
from CascadeWarpLib.scene import lesions, views

sys.path.append(str(Path(sys.modules["cascadewarp"].__file__).parents[1] / "Testing" / "engine"))
import dicom_files

SCREENSHOTS = os.environ.get("CASCADEWARP_SCREENSHOTS")
WINDOW_PIXELS = 1366, 768
TIMINGS_MS = {
    "T1": {"RepetitionTime": 500, "EchoTime": 10},
    "FLAIR": {"RepetitionTime": 9000, "EchoTime": 120, "InversionTime": 2500},
}


class Manual(clicking.PanelTest):
    def begin(self, module):
        slicer.mrmlScene.Clear()
        slicer.util.mainWindow().setGeometry(0, 0, *WINDOW_PIXELS)
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        slicer.util.selectModule(module)
        self.widget = slicer.util.getModuleWidget(module)
        self.ui = self.widget.ui
        self.ui.tabs.currentIndex = 0
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.complaints, log = [], slicer.app.errorLogModel()

        def onEntry(level):
            if level >= ctk.ctkErrorLogLevel.Warning:
                self.complaints.append(log.logEntryDescription(log.logEntryCount() - 1))

        log.connect("entryAdded(ctkErrorLogLevel::LogLevel)", onEntry)
        self.addCleanup(log.disconnect, "entryAdded(ctkErrorLogLevel::LogLevel)", onEntry)

    def setUp(self):
        pass

    def tearDown(self):
        super().tearDown()
        self.assertEqual(self.complaints, [], "Slicer's log must stay clear, or its icon turns red")

    def load(self, image, name, study, date, modality="CT", **fields):
        folder = self.folder / name
        folder.mkdir()
        if image.GetDimension() == 2:
            pixels, spacing = sitk.GetArrayFromImage(image), dicom_files.decimals(image.GetSpacing())
            kind = pydicom.uid.ComputedRadiographyImageStorage
            files = [dicom_files.instance(kind, "CR", pixels, study, StudyDate=date, PixelSpacing=spacing)]
        else:
            files = dicom_files.slices(image, modality, study=study, StudyDate=date, **fields)
        names = vtk.vtkStringArray()
        for number, each in enumerate(files):
            names.InsertNextValue(str(dicom_files.save(each, folder / f"{number:04}.dcm")))
        # As the DICOM module does. "Add Data" first tries a series as a vector image, and logs that as an error.
        volume = slicer.modules.volumes.logic().AddArchetypeScalarVolume(names.GetValue(0), name, 0, names)
        slicer.util.setSliceViewerLayers(background=volume, fit=True)
        return volume

    def clickLesion(self, pointLps):
        self.showTab(self.ui.lesionButton)
        sliceviews.centerOn(point := pointLps * (-1, -1, 1))
        self.ui.lesionButton.click()
        self.clickAt(sliceviews.visibleViews()[0].sliceViewName, point)
        self.waitUntil(lambda: layouts.isFollowingLesion() or self.ui.noteLabel.text)
        self.waitForJob()
        self.assertTrue(layouts.isFollowingLesion(), self.ui.noteLabel.text)
        (lesion,) = lesions.allLesions(slicer.mrmlScene)
        return [row["volume_ml"] for row in lesion.stored["rows"]]

    def registerAll(self, count):
        self.waitUntil(lambda: self.ui.registerButton.enabled and self.ui.allButton.visible == (count > 1))
        self.ui.allButton.click()
        result = self.register()
        self.assertEqual(len(self.widget.logic.results()), count, self.ui.messageLabel.text)
        return result

    def showTab(self, button):
        self.ui.tabs.setCurrentWidget(button.parent())

    def screenshot(self, name=None):
        """Checks that all fits the screen, and takes the manual's picture of that name."""
        deadline = time.monotonic() + 0.6
        self.waitUntil(lambda: time.monotonic() > deadline)  # for the panel to settle
        window, verdict = slicer.util.mainWindow(), self.ui.verdictLabel
        self.assertEqual(verdict.visibleRegion().boundingRect().height(), verdict.height)
        self.assertEqual((window.width, window.height), WINDOW_PIXELS)
        if SCREENSHOTS and name:
            slicer.util.forceRenderAllViews()
            window.grab().save(str(self.folder / "window.png"))
            picture = Image.open(self.folder / "window.png").convert("RGB")
            picture.save(Path(SCREENSHOTS) / f"{name}.png", optimize=True)

    def test_films(self):
        self.begin("CABNRegistration")
        current, prior = radiograph_pair() if SCREENSHOTS else phantom_pair(2)
        for study, (date, shift, degrees) in enumerate(
            (("20230412", 6, 2), ("20250630", 0, 0), ("20241105", -5, -2)), 2
        ):
            self.load(moved(prior, (shift, 0), degrees, outside=0), f"PA {date[:4]}", study, date)
        self.load(current, "PA 2026", 1, "20260901")
        self.waitUntil(lambda: self.ui.fixed.currentNode() is slicer.util.getNode("PA 2026"))
        result = self.registerAll(3)
        self.assertEqual(result.title, "Prior, 14 months earlier (PA 2025)")
        self.clickAndWait(self.ui.readingButton)
        self.screenshot("films")
        self.widget.shortcuts["PgDown"].activated()
        self.assertEqual(self.widget.result.moving.GetName(), "PA 2024")
        picture = np.array(Image.open(self.save(self.ui.pictureButton, self.folder / "picture.png")).convert("L"))
        for third in np.array_split(picture[picture.shape[0] // 3 : -picture.shape[0] // 3], 3, axis=1):
            self.assertGreater(third.std(), 10)  # each view is in it

    def test_lesion(self):
        self.begin("PCNetRegistration")
        self.load(chest(15, 0), "CT 2026", 1, "20260901")
        self.load(moved(chest(11, 1), (6, -4, 9), 3, 1.04), "CT 2025", 2, "20251110")
        self.load(moved(chest(8, 2), (-8, 3, -6), -2, 0.97), "CT 2024", 3, "20241020")
        self.registerAll(2)
        volumesMl = self.clickLesion(NODULE_LPS)
        self.screenshot("lesion")
        np.testing.assert_allclose(volumesMl, np.pi / 6000 * np.array([8**3 / 0.97, 11**3 / 1.04, 15**3]), rtol=0.15)
        self.assertIn(
            "Its volume doubles", self.save(self.ui.lesionPageButton, self.folder / "lesions.html").read_text("utf-8")
        )

        self.ui.showLesionButton.click()
        sliceviews.centerOn((-100, -120, 150))
        page = self.save(self.ui.reportButton, self.folder / "report.html").read_text("utf-8")
        slices = ["Axial, S 150 mm", "Coronal, P 120 mm", "Sagittal, L 100 mm"]
        self.assertEqual(sorted(re.findall("<h3>(.*?)</h3>", page)), slices)

    def test_brain(self):
        self.begin("PCNetRegistration")
        for series, (sequence, timing) in enumerate(TIMINGS_MS.items(), 1):
            prior = moved(head(sequence, 12, series), (5, -7, 4), 6, outside=0)
            self.load(prior, f"{sequence} 2025", 2, "20250630", "MR", series=series, **timing)
            self.load(head(sequence, 17, 2 + series), f"{sequence} 2026", 1, "20260901", "MR", series=series, **timing)
        self.waitUntil(lambda: self.ui.moving.currentNode() is slicer.util.getNode("T1 2025"))
        self.registerAll(4)
        self.clickAndWait(self.ui.readingButton)
        sliceviews.centerOn(PLAQUE_LPS * (-1, -1, 1))
        review, seen = self.view(views.REVIEW), []
        for _step in range(4):
            result = self.widget.result
            shown = views.shownView(result, review.mrmlSliceCompositeNode())
            seen.append((result.fixed.GetName(), result.moving.GetName(), shown.name, result.failed))
            self.assertAlmostEqual(review.mrmlSliceNode().GetSliceOffset(), PLAQUE_LPS[2])
            if len(seen) < 4:
                self.widget.shortcuts["PgDown"].activated()
        expected = [
            ("T1 2026", "T1 2025", "SUBTRACTION", False),
            ("T1 2026", "FLAIR 2025", "FUSION", False),
            ("T1 2026", "FLAIR 2026", "FUSION", False),
            ("FLAIR 2026", "FLAIR 2025", "SUBTRACTION", False),
        ]
        self.assertEqual(seen, expected)
        self.screenshot()
        np.testing.assert_allclose(self.clickLesion(PLAQUE_LPS), np.pi / 6000 * np.array([12, 17]) ** 3, rtol=0.15)

    def test_fusion(self):
        self.begin("PCNetRegistration")
        anatomy = chest(20, 0, spacingMm=3)
        values = sitk.GetArrayFromImage(anatomy)
        uptake = 3 * (values.clip(-1000, 60) + 1000) * (values < 200) + 14000 * ball(anatomy, 20)
        pet = sitk.BinShrink(sitk.SmoothingRecursiveGaussian(like(uptake, anatomy), 3), [2] * 3)
        self.load(anatomy, "CT", 1, "20260901")
        self.load(sitk.Cast(moved(pet, (12, -9, 15), 4, outside=0), sitk.sitkInt16), "PET", 2, "20260825", "PT")
        result = self.registerAll(1)
        self.assertEqual(views.shownView(result, self.view("Red").mrmlSliceCompositeNode()), views.View.FUSION)
        sliceviews.centerOn(NODULE_LPS * (-1, -1, 1))
        self.screenshot("fusion")
        hottest = np.unravel_index(slicer.util.arrayFromVolume(result.warped).argmax(), values.shape)
        np.testing.assert_allclose(np.multiply(hottest[::-1], 3), NODULE_LPS, atol=6)

    def test_planning(self):
        self.begin("PCNetRegistration")
        planning = chest(20, 0, spacingMm=3)
        coneBeam = moved(chest(20, 1, spacingMm=3), (7, -5, 6), 2)[:, :, 35:90]
        self.load(coneBeam, "Cone beam", 1, "20260901")
        self.load(planning, "Planning CT", 2, "20260810")
        outlined = {
            name: (
                color,
                [
                    dicom_files.circle((*NODULE_LPS[:2], z), np.sqrt(radius**2 - (z - NODULE_LPS[2]) ** 2))
                    for z in range(0, 330, 3)
                    if abs(z - NODULE_LPS[2]) < radius
                ],
            )
            for name, color, radius in (("GTV", (255, 60, 60), 10), ("PTV", (60, 160, 255), 18))
        }
        structures = dicom_files.save(dicom_files.structure_set(outlined, study=2), self.folder / "structures.dcm")
        result, desk = self.registerAll(1), self.widget.desk
        self.showTab(self.ui.loadButton)
        with mock.patch.object(desk, "askForExistingFile", return_value=str(structures)):  # in place of the dialog
            self.clickAndWait(self.ui.loadButton)
        self.clickAndWait(self.ui.toFixedButton)
        copy = slicer.util.getNode("* carried to *")
        center = copy.GetSegmentCenterRAS(copy.GetSegmentation().GetNthSegmentID(0))
        index = coneBeam.TransformPhysicalPointToIndex(np.multiply(center, (-1, -1, 1)))
        self.assertGreater(coneBeam[index], -100)
        sliceviews.centerOn(center)
        self.screenshot("planning")
        with mock.patch.object(desk, "askForFolder", return_value=str(self.folder)):
            self.clickAndWait(self.ui.exportButton)
        written = [pydicom.dcmread(file) for file in self.folder.glob("CascadeWarp export 1/**/*.dcm")]
        self.assertEqual({each.StudyInstanceUID for each in written}, {"2.25.11"}, self.ui.noteLabel.text)
        self.assertGreaterEqual({each.Modality for each in written}, {"CT", "REG", "RTSTRUCT"})
        self.assertFalse(result.failed)
