"""A result as DICOM: its values, its places, its references, and what is refused."""

import json
import shutil

import dicom_files
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from planning import COLORS, body, case, gray, image_of, known_result, positions

from cascadewarp.cli.saved import export
from cascadewarp.errors import InputError
from cascadewarp.export.study import export_dicom
from cascadewarp.files.dicom.structures import read_structures
from cascadewarp.files.reading import read_image
from cascadewarp.files.segments import Segment

values = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The case, with a deformable result, its folder `saved`, and its export `out`."""
    folder = tmp_path_factory.mktemp("export")
    files = case(folder)
    files.result, files.saved, files.out = known_result(files.fixed, files.moving), folder / "result", folder / "out"
    files.result.save(files.saved)
    export(files.saved, files.fixed, files.moving, files.out, [files.structures, files.segments, files.dose])
    return files


def headers(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.rglob("*")) if path.is_file()]


def test_the_series_hold_the_results_values_at_the_fixed_slices(files):
    assert np.array_equal(values(read_image(files.out / "warped")), values(files.result.warped))
    assert values(read_image(files.out / "subtraction")) == pytest.approx(values(files.result.subtraction), abs=0.03)
    originals = {each.SOPInstanceUID: each for each in headers(files.fixed)}
    for made in headers(files.out / "warped") + headers(files.out / "subtraction"):
        original = originals[made.ReferencedImageSequence[0].ReferencedSOPInstanceUID]
        for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "InstanceNumber"):
            assert made.get(keyword) == pytest.approx(original.get(keyword), abs=1e-6)
        assert made.ImageType[0] == "DERIVED"


def test_every_object_is_new_in_the_fixed_study_and_refers_only_to_what_exists(files):
    sources, made = headers(files.fixed) + headers(files.moving), headers(files.out)
    assert len({each.SOPInstanceUID for each in sources + made}) == len(sources + made)
    assert len({each.SeriesInstanceUID for each in sources + made}) == 2 + 6
    known = {each.SOPInstanceUID for each in sources + made} | {"2.25.11", "2.25.9"}  # the study, and the dose's plan
    for each in made:
        assert (each.StudyInstanceUID, each.FrameOfReferenceUID) == ("2.25.11", "2.25.21")
        assert {keyword: str(each.get(keyword)) for keyword in dicom_files.PATIENT} == dicom_files.PATIENT
        assert "research" in each.SeriesDescription
        assert {field.value for field in each.iterall() if field.keyword == "ReferencedSOPInstanceUID"} <= known


def test_the_result_folder_holds_no_field_of_the_patient(files):
    for path in files.saved.iterdir():
        assert not any(text in path.read_bytes() for text in (b"Testfall", b"ID-73519", b"19470329", b"2.25.2"))


def test_structures_and_dose_arrive_where_the_transform_takes_them(files):
    deformation = files.result.deformation
    for made, source in (("rtstruct-1.dcm", files.structures), ("seg-2.dcm", files.segments)):
        found = read_structures(files.out / made, files.result.fixed).segments
        expected = deformation.carry_segments(read_structures(source, files.result.moving).segments)
        for one, other in zip(found, expected, strict=True):
            assert (one.name, one.color) == (other.name, pytest.approx(other.color, abs=0.005))
            assert (values(one.layer) != values(other.layer)).sum() <= 0.002 * values(other.layer).sum()
            assert one.layer.GetOrigin() == pytest.approx(other.layer.GetOrigin(), abs=0.01)
    structures = read_structures(files.out / "rtstruct-1.dcm", files.result.fixed)
    assert structures.segments[0].dicom_item.RTROIInterpretedType == "PTV"
    assert deformation.transform.TransformPoint(structures.markers[0].contours[0][1][0]) == pytest.approx(
        (4, 0, 0), abs=0.01
    )
    dose = read_image(files.out / "rtdose-3.dcm")
    expected = gray(deformation.carry_points(positions(dose).reshape(-1, 3), "moving"))
    assert values(dose).ravel() == pytest.approx(expected, abs=1.2)


@pytest.mark.parametrize("kind", ["tilted", "uneven", "enhanced"])
def test_an_irregular_fixed_series_gets_its_own_slices_back(files, tmp_path, kind):
    grid = sitk.Image([60, 60, 16], sitk.sitkUInt8)
    grid.SetSpacing((1.4, 1.4, 2))
    grid.SetOrigin((-41, -45, -15))
    grid.SetDirection([1, 0, 0, 0, 1, 0.28, 0, 0, 0.96] if kind == "tilted" else np.eye(3).ravel())
    image = sitk.GetImageFromArray(body(positions(grid)).round().astype(np.int16))
    image.CopyInformation(grid)
    kept = [0, 2, 4, 6, 7, 8, 9, 10, 12, 14] if kind == "uneven" else range(16)
    fixed = [dicom_files.slices(image)[index] for index in kept]
    if kind == "enhanced":
        fixed = [dicom_files.enhanced(image, np.r_[0:16:2, 1:16:2])]
    dicom_files.save(fixed, tmp_path / "fixed")
    result = known_result(tmp_path / "fixed", files.moving, "identity")
    export_dicom(result, tmp_path / "fixed", files.moving, tmp_path / "out", [files.structures, files.segments])
    for made, index in zip(headers(tmp_path / "out/warped"), kept, strict=True):
        assert made.ImagePositionPatient == pytest.approx(image.TransformIndexToPhysicalPoint((0, 0, index)))
        assert np.abs(made.pixel_array - values(image)[index]).mean() < 6
    drawn = pydicom.dcmread(tmp_path / "out/rtstruct-1.dcm").ROIContourSequence[0].ContourSequence
    middle = min(drawn, key=lambda each: (abs(each.ContourData[2]), -each.NumberOfContourPoints))
    x, y, z = np.reshape(middle.ContourData, (-1, 3)).T
    assert np.abs(z[0] - positions(image)[kept, 0, 0, 2]).min() < 0.001
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(np.pi * (20**2 - 9**2), rel=0.04)
    _, ball = read_structures(tmp_path / "out/seg-2.dcm", result.fixed).segments
    assert positions(ball.layer)[values(ball.layer) > 0].mean(0) == pytest.approx((2, 0, 0), abs=0.4)


def test_pet_keeps_its_units_and_what_suv_needs(files, tmp_path):
    drug = dicom_files.item(RadionuclideTotalDose=3e8, Radiopharmaceutical="Fluordésoxyglucose")
    fields = {
        "Units": "BQML",
        "RescaleSlope": 250.5,
        "RescaleIntercept": 0,
        "SeriesTime": "101500",
        "PatientWeight": 71,
    }
    pet = dicom_files.slices(
        read_image(files.moving) + 1000, "PT", RadiopharmaceuticalInformationSequence=[drug], **fields
    )
    result = known_result(files.fixed, dicom_files.save(pet, tmp_path / "pet"), "rigid", same_contrast=False)
    export_dicom(result, files.fixed, tmp_path / "pet", tmp_path / "out")
    assert values(read_image(tmp_path / "out/warped")) == pytest.approx(values(result.warped), abs=8)
    made = headers(tmp_path / "out/warped")[0]
    assert (made.Modality, made.Units, made.SeriesTime, made.PatientWeight) == ("PT", "BQML", "101500", 71)
    assert made.RadiopharmaceuticalInformationSequence[0].Radiopharmaceutical == "Fluordésoxyglucose"


def test_slicer_may_give_lists_of_files_another_voxel_order_and_its_own_segments_and_dose(files, tmp_path):
    images = [
        sitk.DICOMOrient(sitk.Cast(read_image(path), sitk.sitkFloat32), "RAI") for path in (files.fixed, files.moving)
    ]
    result, lists = known_result(*images, "rigid"), [list(path.iterdir()) for path in (files.fixed, files.moving)]
    dose = image_of(gray, [24, 24, 20], (3, 3, 2), (-33, -34, -19), dtype=float)
    corrected = Segment(images[0] > 500, 1)
    export_dicom(result, *lists, tmp_path, [[Segment(dose > 30, 1, "GTV\\2", (1, 0, 0))], dose], on_fixed=[[corrected]])
    warped = read_image(tmp_path / "warped")
    assert np.abs(values(warped) - values(sitk.Resample(result.warped, warped))).max() < 0.1
    (target,) = read_structures(tmp_path / "rtstruct-1.dcm", warped).segments
    assert (target.name, 255 * np.array(target.color)) == ("GTV/2", pytest.approx(COLORS["Ring"]))
    assert values(read_image(tmp_path / "rtdose-2.dcm")).max() == pytest.approx(59, abs=1)
    (kept,) = read_structures(tmp_path / "rtstruct-3.dcm", warped).segments
    assert values(sitk.Resample(kept.layer, images[0], sitk.Transform(), sitk.sitkNearestNeighbor)) == pytest.approx(
        values(corrected.layer)
    )
    images[1].SetOrigin(np.add(images[1].GetOrigin(), (1, 0, 0)))
    with pytest.raises(InputError, match="not the moving image"):
        export_dicom(known_result(*images), *lists, tmp_path / "again")


def test_films_become_secondary_captures(films, tmp_path):
    paths = []
    for study, film in enumerate(films, 1):
        made = dicom_files.instance(pydicom.uid.ComputedRadiographyImageStorage, "CR", values(film), study)
        paths.append(dicom_files.save(made, tmp_path / f"{study}.dcm"))
    result = known_result(*paths, "identity")
    result.save(tmp_path / "result")
    exported = export_dicom(tmp_path / "result", *paths, tmp_path / "out")
    assert [path.parent.name for path in exported.files] == ["subtraction", "warped"]
    assert np.array_equal(values(read_image(exported.files[1])), values(result.warped))


@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_another_scan_on_the_same_grid_is_refused(files, tmp_path, side, has_digests):
    saved = shutil.copytree(files.saved, tmp_path / "result")
    if not has_digests:  # as version 0.1 saved it
        report = json.loads((saved / "report.json").read_text())
        (saved / "report.json").write_text(json.dumps({key: report[key] for key in report.keys() - {"digests"}}))
        assert export_dicom(saved, files.fixed, files.moving, tmp_path / "right").files
    other = sitk.CyclicShift(getattr(files.result, side), (2, 0, 0))
    sources = {"fixed": files.fixed, "moving": files.moving}
    sources[side] = dicom_files.save(dicom_files.slices(other, study=1 + (side == "moving")), tmp_path / "other")
    with pytest.raises(InputError, match=f"not the {side} image that was registered"):
        export_dicom(saved, output=tmp_path / "out", **sources)
    assert not (tmp_path / "out").exists()


def test_a_failed_result_a_used_folder_and_what_is_not_to_be_carried_are_refused(files, tmp_path):
    series = files.fixed, files.moving
    failed = known_result(*series, verdict="failed")
    failed.save(tmp_path / "failed")
    for arguments, cause in [
        ((failed, *series, tmp_path / "out"), "failed"),
        ((tmp_path / "failed", *series, tmp_path / "out"), "failed"),
        ((files.saved, *series[::-1], tmp_path / "out"), "not the fixed image"),
        ((files.saved, files.saved / "warped.nrrd", files.moving, tmp_path / "out"), "is not DICOM"),
        ((files.saved, *series, files.out), "not empty"),
        ((files.saved, *series, files.fixed / "out"), "within the input"),
        ((files.saved, *series, tmp_path / "out", [files.out / "rtstruct-1.dcm"]), "belongs to the other image"),
        ((files.saved, *series, tmp_path / "out", [files.saved / "warped.nrrd"]), "neither structures nor"),
    ]:
        with pytest.raises(InputError, match=cause):
            export_dicom(*arguments)
    assert not (tmp_path / "out").exists()
