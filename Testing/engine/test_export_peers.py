"""The export as other programs see it: dicom3tools, dcmtk, plastimatch and Orthanc."""

import base64
import json
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import dicom_files
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from planning import body, case, image_of, known_result
from pydicom.tag import Tag

from cascadewarp.export.study import export_dicom
from cascadewarp.files.reading import read_image
from cascadewarp.files.segments import read_segments

values = sitk.GetArrayFromImage
MOTIONS = {"CT": "deformable", "MR": "rigid", "PT": "affine"}
ORTHANC = shutil.which("Orthanc") or "/usr/sbin/Orthanc"  # where Debian puts it, off most users' PATH


def needs(*programs):
    absent = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(absent), reason=f"{' and '.join(absent)} is not installed")


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True, text=True, errors="replace")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """By the moving series' modality."""
    made = {}
    for modality, motion in MOTIONS.items():
        folder = tmp_path_factory.mktemp(modality)
        files = made[modality] = case(folder, modality)
        files.result, files.out = known_result(files.fixed, files.moving, motion), folder / "out"
        dose = read_image(files.dose)  # as an image, it has no plan to refer to
        carry = [files.structures, files.segments, files.dose, dose] if modality == "CT" else []
        files.exported = export_dicom(files.result, files.fixed, files.moving, files.out, carry).files
    return made


def errors_in(path):
    checked = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    errors = [line for line in checked.stderr.splitlines() if line.startswith("Error")]
    return errors or (checked.stderr if checked.returncode else [])


@needs("dciodvfy")
def test_dciodvfy_finds_no_error_in_any_object(cases):
    for files in cases.values():
        for path in files.exported:
            if not path.stem.isdigit() or path.stem in ("0001", "0009", "0016"):  # slices differ only in their values
                assert errors_in(path) == [], path
    assert errors_in(cases["CT"].structures)  # which lacks required fields, so the check can fail


@needs("dciodvfy")
@pytest.mark.parametrize("kind", ["film", "enhanced", "spect"])
def test_dciodvfy_finds_no_error_for_other_sources(cases, tmp_path, kind):
    image, carry = image_of(body, [40, 40, 4], (2, 2, 3), (-40, -40, -3)), []
    if kind == "film":
        source = dicom_files.instance(pydicom.uid.ComputedRadiographyImageStorage, "CR", values(image)[0])
    else:
        source = dicom_files.enhanced(image, np.arange(4), Modality="NM" if kind == "spect" else "MR", study=2)
        carry = [cases["CT"].structures, cases["CT"].segments]
    path = dicom_files.save(source, tmp_path / "source.dcm")
    for made in export_dicom(known_result(path, path, "identity"), path, path, tmp_path / "out", carry).files:
        assert errors_in(made) == [], made


def by_dcmtk(path, *steps):
    """A field of a DICOM file, as dcmtk decodes it. `steps` are keywords, and the indices of items."""
    found = json.loads(run("dcm2json", path).stdout)
    for step in steps:
        found = found[step] if isinstance(step, int) else found[f"{Tag(step):08X}"]
        if not isinstance(step, int):
            found = found.get("Value") or np.frombuffer(base64.b64decode(found["InlineBinary"]), "<f4")
    return found


def stated_matrix(path):
    steps = "RegistrationSequence", -1, "MatrixRegistrationSequence", 0, "MatrixSequence", 0
    return np.reshape(by_dcmtk(path, *steps, "FrameOfReferenceTransformationMatrix"), (4, 4))


def stated_vectors(path):
    def grid(keyword):
        return by_dcmtk(path, "DeformableRegistrationSequence", -1, "DeformableRegistrationGridSequence", 0, keyword)

    vectors = sitk.GetImageFromArray(grid("VectorGridData").reshape(*grid("GridDimensions")[::-1], 3))
    row, column = np.reshape(grid("ImageOrientationPatient"), (2, 3))
    vectors.SetDirection(np.column_stack([row, column, np.cross(row, column)]).ravel())
    vectors.SetSpacing(grid("GridResolution"))
    vectors.SetOrigin(grid("ImagePositionPatient"))
    return vectors


def write_for_plastimatch(registration, motion, folder):
    """plastimatch writes registration objects but reads none, so their numbers go into a file that it does read."""
    if motion == "deformable":  # from Registered points to Source points, as resampling needs
        sitk.WriteImage(stated_vectors(registration), folder / "stated.mha")
        return folder / "stated.mha"
    to_moving = np.linalg.inv(stated_matrix(registration))  # a matrix is stated the other way
    sitk.WriteTransform(sitk.AffineTransform(to_moving[:3, :3].ravel(), to_moving[:3, 3]), folder / "stated.tfm")
    return folder / "stated.tfm"


@needs("plastimatch", "dcm2json")
@pytest.mark.parametrize("modality", MOTIONS)
def test_plastimatch_reproduces_the_warped_image_from_the_registration_object(cases, tmp_path, modality):
    files = cases[modality]
    stated = write_for_plastimatch(files.out / "registration.dcm", MOTIONS[modality], tmp_path)
    sitk.WriteImage(files.result.fixed, tmp_path / "fixed.mha")
    options = "--fixed", tmp_path / "fixed.mha", "--default-value", -1000, "--algorithm", "itk"
    run("plastimatch", "warp", "--input", files.moving, "--xf", stated, *options, "--output-img", tmp_path / "a.mha")
    theirs, ours = values(sitk.ReadImage(tmp_path / "a.mha")), values(read_image(files.out / "warped"))
    assert np.percentile(np.abs(theirs - ours), 99.5) <= 1.5


@needs("plastimatch", "dcm2json")
@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_plastimatch_states_our_transform_in_the_same_direction(cases, tmp_path, modality):
    files, transform = cases[modality], cases[modality].result.transform
    ours, given = files.out / "registration.dcm", tmp_path / ("given.mha" if modality == "CT" else "given.tfm")
    if modality == "CT":
        to_field = sitk.TransformToDisplacementFieldFilter()
        to_field.SetReferenceImage(stated_vectors(ours))
        sitk.WriteImage(sitk.Cast(to_field.Execute(transform), sitk.sitkVectorFloat32), given)
    else:
        sitk.WriteTransform(transform, given)
    series = "--fixed-rcs", files.fixed, "--moving-rcs", files.moving
    run("plastimatch", "xf-convert", "--input", given, *series, "--output-dicom", tmp_path / "theirs")
    (theirs,) = (tmp_path / "theirs").rglob("?ro*.dcm")
    if modality == "CT":
        assert values(stated_vectors(ours)) == pytest.approx(values(stated_vectors(theirs)), abs=1e-3)
        source = "DeformableRegistrationSequence", -1, "SourceFrameOfReferenceUID"
    else:
        assert stated_matrix(ours) == pytest.approx(stated_matrix(theirs), abs=1e-4)
        source = "RegistrationSequence", -1, "FrameOfReferenceUID"
    for steps in (source, ["FrameOfReferenceUID"]):
        assert by_dcmtk(ours, *steps) == by_dcmtk(theirs, *steps)


@needs("plastimatch")
def test_plastimatch_reads_the_structures_with_their_holes_and_the_dose_in_gray(cases, tmp_path):
    files = cases["CT"]
    fixed = read_image(files.moving)  # plastimatch fills contours on axial slices only
    result = known_result(fixed, files.moving)
    export_dicom(result, files.moving, files.moving, tmp_path / "out", [files.structures, files.dose])
    outputs = "--output-prefix", tmp_path / "masks", "--referenced-ct", files.moving
    run("plastimatch", "convert", "--input", tmp_path / "out/rtstruct-1.dcm", *outputs)
    for segment in result.deformation.carry_segments(read_segments(files.structures, fixed, "labels")[:2]):
        theirs = sitk.ReadImage(tmp_path / f"masks/{segment.name}.mha")
        ours = sitk.Resample(segment.layer, theirs, sitk.Transform(), sitk.sitkNearestNeighbor)
        assert (values(theirs) != values(ours)).sum() < 0.01 * values(segment.layer).sum()
    run("plastimatch", "convert", "--input", tmp_path / "out/rtdose-2.dcm", "--output-dose-img", tmp_path / "dose.mha")
    theirs = sitk.ReadImage(tmp_path / "dose.mha")
    assert values(theirs) == pytest.approx(
        values(sitk.Resample(result.deformation.carry(files.dose), theirs)), abs=0.05
    )


@pytest.fixture
def orthanc(tmp_path):
    """Sends a request to an Orthanc of its own, which has no DICOM port and answers this computer only."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"HttpPort": port, "HttpBindAddresses": ["127.0.0.1"], "RemoteAccessAllowed": False}
    settings |= {"DicomServerEnabled": False, "StorageDirectory": str(tmp_path), "SyncStorageArea": False}
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))

    def request(path, body=None):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST" if body else "GET", path, body)
            return json.load(connection.getresponse())

    with subprocess.Popen([ORTHANC, tmp_path / "orthanc.json"], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, "Orthanc stopped"
                with suppress(ConnectionError):
                    request("/system")
                    break
                time.sleep(0.1)
            yield request
        finally:
            server.kill()


@needs(ORTHANC)
def test_orthanc_accepts_everything_and_files_it_under_the_fixed_study(cases, orthanc):
    for modality in ("CT", "PT"):
        files = cases[modality]
        fixed, moving = (
            orthanc("/instances", next(side.iterdir()).read_bytes()) for side in (files.fixed, files.moving)
        )
        answers = [orthanc("/instances", path.read_bytes()) for path in files.exported]
        assert {(answer["Status"], answer["ParentStudy"]) for answer in answers} == {("Success", fixed["ParentStudy"])}
        assert moving["ParentStudy"] != fixed["ParentStudy"]
        assert len({answer["ParentSeries"] for answer in answers}) == (7 if modality == "CT" else 3)
    assert len(orthanc("/patients")) == 1
