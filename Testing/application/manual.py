"""Run by Slicer: the manual's four walk-throughs, on generated DICOM files.

With CASCADEWARP_SCREENSHOTS set to a folder, it also takes the manual's pictures, which need the package pydicom-data.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pydicom
import SimpleITK as sitk
import slicer
from PIL import Image

from cascadewarp.examples import phantom_pair, radiograph_pair
from CascadeWarpLib.application import clicking, layouts
from CascadeWarpLib.scene import lesions, views

sys.path.append(str(Path(sys.modules["cascadewarp"].__file__).parents[1] / "Testing" / "engine"))
import dicom_files

SCREENSHOTS = os.environ.get("CASCADEWARP_SCREENSHOTS")
NODULE_LPS = np.array([105.0, 110, 190])


def moved(image, shift, degrees=0.0, scale=1.0, outside=-1000):
    n = image.GetDimension()
    transform = sitk.AffineTransform(n)
    transform.SetCenter(image.TransformIndexToPhysicalPoint([side // 2 for side in image.GetSize()]))
    transform.Rotate(0, 1, np.radians(degrees))
    transform.Scale([1] * (n - 1) + [scale])
    transform.Translate(shift)
    return sitk.Resample(image, transform, sitk.sitkLinear, outside)


def like(values, image):
    made = sitk.GetImageFromArray(values.astype(np.int16))
    made.CopyInformation(image)
    return made


def ball(image, diameterMm):
    """The share of each voxel that the nodule fills."""
    axes = np.ogrid[tuple(map(slice, image.GetSize()[::-1]))]
    squares = sum((axis * step - at) ** 2 for axis, step, at in zip(axes, image.GetSpacing()[::-1], NODULE_LPS[::-1]))
    return np.clip((diameterMm / 2 - np.sqrt(squares)) / image.GetSpacing()[0] + 0.5, 0, 1)


def chest(diameterMm, seed, spacingMm=2.0):
    coarse = phantom_pair(3)[1]
    size = [int(side * 3 / spacingMm) - 1 for side in coarse.GetSize()]
    image = sitk.Resample(coarse, size, outputSpacing=[spacingMm] * 3)
    values = sitk.GetArrayFromImage(image).astype(np.float32)
    values += (-850 - values) * ball(image, 26)  # clear of vessels
    values += (40 - values) * ball(image, diameterMm) + np.random.default_rng(seed).normal(0, 12, values.shape)
    return like(values, image)


class Manual(clicking.PanelTest):
    def begin(self, module):
        slicer.mrmlScene.Clear()
        slicer.util.mainWindow().setGeometry(0, 0, 1366, 768)
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        slicer.util.selectModule(module)
        self.widget = slicer.util.getModuleWidget(module)
        self.ui = self.widget.ui
        self.ui.tabs.currentIndex = 0
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def setUp(self):
        pass

    def load(self, image, name, study, date, modality="CT"):
        folder = self.folder / name
        folder.mkdir()
        if image.GetDimension() == 2:
            pixels, spacing = sitk.GetArrayFromImage(image), dicom_files.decimals(image.GetSpacing())
            kind = pydicom.uid.ComputedRadiographyImageStorage
            files = [dicom_files.instance(kind, "CR", pixels, study, StudyDate=date, PixelSpacing=spacing)]
        else:
            files = dicom_files.slices(image, modality, study=study, StudyDate=date)
        for number, each in enumerate(files):
            dicom_files.save(each, folder / f"{number:04}.dcm")
        return slicer.util.loadVolume(str(folder / "0000.dcm"), {"name": name, "singleFile": len(files) == 1})

    def registerAll(self, count):
        self.waitUntil(lambda: self.ui.registerButton.enabled and self.ui.allButton.visible == (count > 1))
        self.ui.allButton.click()
        result = self.register()
        self.assertEqual(len(self.widget.logic.results()), count, self.ui.messageLabel.text)
        return result

    def showTab(self, button):
        self.ui.tabs.setCurrentWidget(button.parent())

    def screenshot(self, name):
        deadline = time.monotonic() + 0.6
        self.waitUntil(lambda: time.monotonic() > deadline)  # for the panel to settle
        window, verdict = slicer.util.mainWindow(), self.ui.verdictLabel
        self.assertEqual(verdict.visibleRegion().boundingRect().height(), verdict.height)
        if SCREENSHOTS:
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

    def test_lesion(self):
        self.begin("PCNetRegistration")
        self.load(chest(15, 0), "CT 2026", 1, "20260901")
        self.load(moved(chest(11, 1), (6, -4, 9), 3, 1.04), "CT 2025", 2, "20251110")
        self.load(moved(chest(8, 2), (-8, 3, -6), -2, 0.97), "CT 2024", 3, "20241020")
        self.registerAll(2)
        self.showTab(self.ui.lesionButton)
        nodule = NODULE_LPS * (-1, -1, 1)
        layouts.centerOn(nodule)
        self.ui.lesionButton.click()
        self.clickAt("Red", nodule)
        self.waitUntil(lambda: layouts.isFollowingLesion() or self.ui.noteLabel.text)
        self.waitForJob()
        self.screenshot("lesion")
        (lesion,) = lesions.allLesions(slicer.mrmlScene)
        expected = np.pi / 6000 * np.array([8**3 / 0.97, 11**3 / 1.04, 15**3])
        np.testing.assert_allclose([row["volume_ml"] for row in lesion.stored["rows"]], expected, rtol=0.15)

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
        layouts.centerOn(NODULE_LPS * (-1, -1, 1))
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
        layouts.centerOn(center)
        self.screenshot("planning")
        with mock.patch.object(desk, "askForFolder", return_value=str(self.folder)):
            self.clickAndWait(self.ui.exportButton)
        written = [pydicom.dcmread(file) for file in self.folder.glob("CascadeWarp export 1/**/*.dcm")]
        self.assertEqual({each.StudyInstanceUID for each in written}, {"2.25.11"}, self.ui.noteLabel.text)
        self.assertGreaterEqual({each.Modality for each in written}, {"CT", "REG", "RTSTRUCT"})
        self.assertFalse(result.failed)
