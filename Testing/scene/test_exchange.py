"""Radiotherapy objects into the scene, and DICOM and a displacement field out of it."""

import sys
from pathlib import Path

import pydicom
import pytest
import SimpleITK as sitk
from known import GEOMETRIES, addKnownResult, addPair
from scenes import AS_PNG, matrix, putUnder, voxels
from test_analysis import addPoints, positions

from cascadewarp import InputError
from CascadeWarpLib.jobs import exchange
from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.scene import carried, outlines
from CascadeWarpLib.scene.placement import Placed

sys.path.append(str(Path(__file__).parents[1] / "engine"))
import planning


def loadSeries(scene, folder):
    """With Slicer's own reader, from a list of files in order, as its DICOM module does."""
    files = sorted(folder.iterdir(), key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2])
    volume = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", folder.name)
    volume.AddDefaultStorageNode(str(files[0]))
    for file in files:
        volume.GetStorageNode().AddFileName(str(file))
    assert volume.GetStorageNode().ReadData(volume)
    return volume


def volumesMm3(node, image):
    found = outlines.read(node, Placed.onScreen(image))
    return {each.name: each.voxels.sum() * each.grid.spacingMm.prod() for each in found}


def test_structures_and_a_dose_are_loaded_carried_edited_and_exported(scene, worker, tmp_path):
    case = planning.case(tmp_path)
    fixed, moving = loadSeries(scene, case.fixed), loadSeries(scene, case.moving)
    result = addKnownResult(fixed, moving, affineOnly=True)
    analysis = Analysis(worker, result)
    structures, dose = (analysis.loadRadiotherapy(path).wait() for path in (case.structures, case.dose))
    assert volumesMm3(structures, moving) == pytest.approx(planning.VOLUMES_MM3, rel=0.03)
    assert structures.GetSegmentation().GetNthSegment(0).GetColor() == pytest.approx((1, 0, 0))
    assert (carried.sideOf(structures, result), voxels(dose).max()) == ("moving", pytest.approx(59, abs=1))
    with pytest.raises(InputError, match="is no RT Structure Set"):
        analysis.loadRadiotherapy(min(case.fixed.iterdir())).wait()

    copy = analysis.carry(structures).wait()
    assert exchange.isDose(analysis.carry(dose).wait())
    copy.GetSegmentation().GetNthSegment(0).SetName("Edited")
    assert exchange.exportedWith(result, structures) == [copy, dose]
    folder = exchange.freeFolder(tmp_path)
    analysis.exportDicom(folder, [copy, dose]).wait()
    written = {each.Modality: each for each in map(pydicom.dcmread, folder.glob("*.dcm"))}
    assert written.keys() == {"REG", "RTSTRUCT", "RTDOSE"}
    assert written["RTSTRUCT"].StructureSetROISequence[0].ROIName == "Edited"
    assert written["REG"].StudyInstanceUID == pydicom.dcmread(min(case.fixed.iterdir())).StudyInstanceUID
    back = analysis.loadRadiotherapy(next(folder.glob("rtstruct*"))).wait()
    assert volumesMm3(back, fixed) == pytest.approx(volumesMm3(copy, fixed), rel=0.02)


def test_images_that_are_not_from_dicom_are_not_exported(scene, worker, tmp_path):
    with pytest.raises(InputError, match="DICOM files of 'current' are not known"):
        Analysis(worker, addKnownResult(*addPair(scene, 20))).exportDicom(tmp_path)


def test_a_saved_field_does_in_simpleitk_what_the_node_does(scene, worker, tmp_path):
    fixed, moving = addPair(scene, **GEOMETRIES["oblique volumes"])
    putUnder(moving, matrix((0, 0, 20), shift=(9, 5, 4)))
    result, point = addKnownResult(fixed, moving), positions(addPoints(fixed))[0]
    path = Analysis(worker, result).saveField(tmp_path / "field.nii.gz").wait()
    field, toLps = sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64)), AS_PNG[:3, :3]
    expected = result.transform.GetTransformFromParent().TransformPoint(point)
    assert toLps @ field.TransformPoint(toLps @ point) == pytest.approx(expected, abs=0.05)
