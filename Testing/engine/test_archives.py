"""Volumes as archives and neuroimaging programs export them. Each must lie where the patient did."""

import gzip
import shutil
import subprocess
from pathlib import Path

import data_store
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import dose, enhanced, instance, item, plane_fields, save, slices
from pydicom import uid
from pydicom.fileset import FileSet

import cascadewarp
from cascadewarp.errors import InputError
from cascadewarp.files.header import TAGS, read_header
from cascadewarp.files.reading import read_image, read_phases

GRADIENT = np.array([7, -11, 13])  # per millimeter, so that a voxel's value tells where it belongs
RAS = np.diag([-1, -1, 1, 1])
NIBABEL_FILES = Path(nibabel.__file__).parent
SAMPLES = Path(data_store.__file__).parent / "data"


def index_to_lps(image):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()])
    return matrix


def slope_at(image):
    indices = np.indices(image.GetSize()).T
    return 2000 + (indices @ index_to_lps(image)[:3, :3].T + image.GetOrigin()) @ GRADIENT


def scan(seed=0, lean=0.0):
    """An oblique volume of the slope; `lean` shears it as a tilted gantry does."""
    grid = sitk.Image([18, 20, 12], sitk.sitkInt16)
    turn = np.reshape(
        sitk.Euler3DTransform((0, 0, 0), *np.random.default_rng(seed).uniform(-3, 3, 3)).GetMatrix(), (3, 3)
    )
    grid.SetDirection((turn @ [[1, 0, 0], [0, 1, np.sin(lean)], [0, 0, np.cos(lean)]]).ravel())
    grid.SetSpacing((1.5, 2, 3))
    grid.SetOrigin((-10, 5, 20))
    image = sitk.GetImageFromArray(slope_at(grid).round().astype(np.int16))
    image.CopyInformation(grid)
    return image


def assert_in_place(found, original, scale=1.0):
    """`found` has square axes, and the slope's value at the place of every inner voxel of `original`."""
    axes = np.reshape(found.GetDirection(), (3, 3))
    assert axes.T @ axes == pytest.approx(np.eye(3), abs=1e-5)
    inner = original[2:-2, 2:-2, 1:-1]
    values = sitk.GetArrayFromImage(sitk.Resample(found, inner, outputPixelType=sitk.sitkFloat64))
    assert np.abs(values / scale - slope_at(inner)).max() < 1.5  # a tenth of a millimeter


def notes(image):
    return " ".join(read_header(image).notes)


@pytest.mark.parametrize("seed", range(3))
def test_a_regular_series_reads_exactly_whatever_its_stated_spacing(tmp_path, seed):
    found = read_image(save(slices(scan(seed), SpacingBetweenSlices=-5, SliceThickness=1), tmp_path))
    assert np.array_equal(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(scan(seed)))
    assert index_to_lps(found) == pytest.approx(index_to_lps(scan(seed)), abs=1e-4)
    assert set(found.GetMetaDataKeys()) <= set(TAGS.values())


@pytest.mark.parametrize(
    ("lean", "kept", "note"),
    [
        (0, [0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11], "The image has 1 missing slice"),
        (0, [0, 1, 2, 3, 5, 7, 9, 11], "unevenly spaced slices, 3 to 6 mm"),
        (0.3, range(12), "lean by 17°"),
        (-0.3, [0, 1, 2, 3, 5, 7, 9, 11], "tilted gantry"),
    ],
)
def test_gaps_and_tilt_are_resampled_and_told(tmp_path, lean, kept, note):
    image = scan(1, lean)
    found = read_image(save([slices(image)[index] for index in kept], tmp_path))
    assert_in_place(found, image)
    assert note in notes(found)


def test_a_wide_gap_is_not_made_up(tmp_path):
    files = slices(scan())
    with pytest.raises(InputError, match="gap of 24 mm"):
        read_image(save(files[:3] + files[10:], tmp_path))


def test_the_one_volume_on_a_disc_is_found(tmp_path):
    scout = slices(scan(1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    report = instance(uid.SecondaryCaptureImageStorage, "CT", np.eye(64, dtype=np.uint16), series=2, InstanceNumber=1)
    disc = FileSet()
    for file in [*slices(scan()), *scout, report]:
        file.StudyTime, file.StudyID = "1200", "1"
        disc.add(file)
    disc.write(tmp_path)
    save(dose(scan() / 100), tmp_path / "dose.dcm")
    shutil.copytree(tmp_path / "PT000000", tmp_path / "copy")
    for path in (tmp_path, tmp_path / "DICOMDIR"):
        assert_in_place(read_image(path), scan())
    assert "1 localizer" in notes(read_image(tmp_path))


def test_a_series_goes_before_those_in_its_subfolders(tmp_path):
    save(slices(scan(1), series=2), tmp_path / "older")
    assert read_image(save(slices(scan()), tmp_path)).GetDirection() == pytest.approx(scan().GetDirection(), abs=1e-5)


@pytest.mark.parametrize("keyword", ["series", "EchoNumbers", "TemporalPositionIdentifier", "AcquisitionNumber", None])
def test_several_volumes_are_listed_and_can_be_chosen(tmp_path, keyword):
    files = [slices(scan() * number, "MR", **{keyword: number} if keyword else {}) for number in (1, 2)]
    for file in files[1]:
        file.InstanceNumber += 12
    save(files[1] + files[0], tmp_path)
    with pytest.raises(InputError, match=r"several volumes: #1 MR .*\(18 x 20 x 12\), #2 MR"):
        read_image(tmp_path)
    assert_in_place(read_image(f"{tmp_path}#2"), scan(), 2)
    assert_in_place(read_phases(tmp_path, "scan")[1], scan(), 2)
    with pytest.raises(InputError, match="from 1 to 2"):
        read_image(f"{tmp_path}#3")


def test_two_passes_between_each_others_slices_are_not_shuffled_together(tmp_path):
    later = scan() * 2
    later.SetOrigin(later.TransformContinuousIndexToPhysicalPoint((0, 0, 0.3)))
    save(slices(scan(), AcquisitionNumber=1) + slices(later, AcquisitionNumber=2), tmp_path)
    assert_in_place(read_image(f"{tmp_path}#1"), scan())


def test_phases_that_cannot_be_told_apart_are_never_mixed(tmp_path):
    save(slices(scan())[1:] + slices(scan() * 2), tmp_path)
    with pytest.raises(InputError, match="fewer at others"):
        read_image(f"{tmp_path}#1")


def test_pet_is_in_its_own_units_under_each_slices_slope(tmp_path):
    files = slices(scan(), "PT", Units="BQML")
    for index, file in enumerate(files):
        file.RescaleSlope, file.RescaleIntercept = 100 / (1 + index % 4), 0
        file.PixelData = (file.pixel_array * (1 + index % 4)).astype(np.int16).tobytes()
        file.RescaleSlope = f"{file.RescaleSlope:.6f}"
    found = read_image(save(files, tmp_path))
    assert_in_place(found, scan(), 100)
    assert read_header(found).units == "BQML"


def test_enhanced_frames_are_sorted_and_keep_their_slopes(tmp_path):
    order, doubled = np.r_[0:12:2, 11:0:-2], scan()
    doubled[:, :, 0:1] = doubled[:, :, 0:1] * 2

    def slopes(number):
        return {"PixelValueTransformationSequence": [item(RescaleSlope=1 if number else 0.5, RescaleIntercept=0)]}

    found = read_image(save(enhanced(doubled, order, slopes), tmp_path / "a.dcm"))
    assert np.array_equal(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(scan()))
    assert_in_place(found, scan())


def test_one_file_gives_its_first_echo_but_asks_for_its_phase(tmp_path):
    order = np.arange(12).repeat(2)
    echoes = enhanced(scan(), order, lambda number: {"MREchoSequence": [item(EffectiveEchoTime=9.0 - number % 2)]})
    assert "#1 echo time 8, #2 echo time 9" in notes(read_image(save(echoes, tmp_path / "a.dcm")))
    phases = enhanced(scan(), order, lambda number: {"FrameContentSequence": [item(TemporalPositionIndex=number % 2)]})
    with pytest.raises(InputError, match="#2 MR phase 1"):
        read_image(save(phases, tmp_path / "b.dcm"))


@pytest.mark.parametrize("absolute", [False, True])
def test_a_dose_is_in_gray_on_its_uneven_planes(tmp_path, absolute):
    file = dose(sitk.Cast(scan(), sitk.sitkFloat64) / 100, [0, 1, 2, 3, 5, 8, 11], absolute)
    assert_in_place(read_image(save(file, tmp_path / "dose.dcm")), scan(), 0.01)


def test_a_spect_volume_follows_the_sign_of_its_spacing(tmp_path):
    fields = plane_fields(scan(), 11)
    file = instance(uid.NuclearMedicineImageStorage, "NM", sitk.GetArrayFromImage(scan())[::-1])
    file.PixelSpacing, file.SpacingBetweenSlices = fields.pop("PixelSpacing"), -3
    file.ImageType, file.DetectorInformationSequence = ["ORIGINAL", "PRIMARY", "RECON TOMO"], [item(**fields)]
    assert_in_place(read_image(save(file, tmp_path / "spect.dcm")), scan())


def test_a_cine_loop_is_no_volume(tmp_path):
    file = instance(uid.XRayAngiographicImageStorage, "XA", sitk.GetArrayFromImage(scan()), FrameTime=33)
    with pytest.raises(InputError, match="frames without positions"):
        read_image(save(file, tmp_path / "loop.dcm"))


@pytest.mark.filterwarnings("ignore:The DICOM readers")
def test_a_real_mosaic_lies_where_nibabel_puts_it(tmp_path):
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    path = tmp_path / "mosaic.dcm"
    path.write_bytes(gzip.decompress((NIBABEL_FILES / "nicom/tests/data/siemens_dwi_1000.dcm.gz").read_bytes()))
    found, peer = read_image(path), wrapper_from_file(path)
    assert np.array_equal(sitk.GetArrayFromImage(found), peer.get_data().transpose(2, 0, 1))
    assert index_to_lps(found) == pytest.approx(peer.affine[:, [1, 0, 2, 3]], abs=1e-3)


@pytest.mark.parametrize("name", ["RLE", "big_endian", "jpeg_2k_lossless", "jpeg_ls_lossless"])
def test_a_compressed_file_of_many_frames_has_the_plain_ones_values(name):
    found, plain = (read_image(SAMPLES / f"emri_small{end}.dcm") for end in (f"_{name}", ""))
    assert np.array_equal(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(plain))


@pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="dcmtk is not installed")
@pytest.mark.parametrize("command", ["dcmcjpeg", "dcmcjpls", "dcmcrle", "dcmconv +td", "dcmconv +tb", "dcmconv +ti -F"])
def test_a_series_reads_alike_in_every_transfer_syntax(tmp_path, command):
    image = scan()[:, :, :4] - 2000
    for file in save(slices(image, RescaleSlope=2, RescaleIntercept=-1024), tmp_path).iterdir():
        subprocess.run([*command.split(), file, file], check=True)
    assert np.array_equal(sitk.GetArrayFromImage(read_image(tmp_path)), 2 * sitk.GetArrayFromImage(image) - 1024)


@pytest.mark.parametrize(("lean", "qform"), [(0.002, False), (0.26, False), (0.26, True)])
def test_a_sheared_sform_is_followed(tmp_path, lean, qform):
    image = scan(2, lean)
    file = nibabel.Nifti1Image(sitk.GetArrayFromImage(image).T, RAS @ index_to_lps(image))
    file.set_qform(file.affine, int(qform))
    file.set_sform(RAS @ index_to_lps(image), "scanner")
    file.to_filename(tmp_path / "a.nii.gz")
    assert_in_place(read_image(tmp_path / "a.nii.gz"), image)


def test_sheared_labels_gain_no_values(tmp_path):
    labels = 9 * (sitk.GetArrayFromImage(scan()).T > 2000).astype(np.uint8)
    nibabel.Nifti1Image(labels, index_to_lps(scan(0, 0.3))).to_filename(tmp_path / "a.nii")
    assert set(np.unique(sitk.GetArrayFromImage(read_image(tmp_path / "a.nii")))) == {0, 9}


@pytest.mark.parametrize(("name", "kind"), [("a.mgz", nibabel.MGHImage), ("a.nii.gz", nibabel.Nifti2Image)])
def test_freesurfer_and_nifti_2_files_are_read_unless_cut(tmp_path, name, kind):
    image = sitk.Flip(scan(), [False, False, True])  # left-handed
    kind(sitk.GetArrayFromImage(image).T, RAS @ index_to_lps(image)).to_filename(tmp_path / name)
    assert_in_place(read_image(tmp_path / name), image)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-200])
    with pytest.raises(InputError, match="incomplete"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["phantom_EPI_asc_CLEAR_2_1.PAR", "example4d+orig.HEAD", "example4d+orig.BRIK.gz"])
def test_a_volume_of_a_philips_or_afni_file_can_be_chosen(name):
    path = NIBABEL_FILES / "tests/data" / name
    with pytest.raises(InputError, match="#1 to #3"):
        read_image(path)
    found, peer = read_image(f"{path}#2"), nibabel.load(path)
    assert pytest.approx(peer.get_fdata()[..., 1], rel=1e-6) == sitk.GetArrayFromImage(found).T
    assert index_to_lps(found) == pytest.approx(RAS @ peer.affine, abs=1e-3)


def test_minc_2_through_itk_lies_where_minc_1_does_through_nibabel():
    one, two = (read_image(f"{NIBABEL_FILES}/tests/data/minc{version}_4d.mnc#2") for version in (1, 2))
    one, two = (sitk.DICOMOrient(image, "LPS") for image in (one, two))
    assert index_to_lps(two) == pytest.approx(index_to_lps(one))
    assert sitk.GetArrayFromImage(two) == pytest.approx(sitk.GetArrayFromImage(one), abs=1e-4)


def test_linked_series_are_followed_but_not_links_that_lead_back(tmp_path):
    image = scan()
    save(slices(image), tmp_path / "store")
    save(slices(scan(1), series=2), tmp_path / "another patient")
    (study := tmp_path / "study").mkdir()
    try:
        (study / "series").symlink_to(tmp_path / "store")
    except OSError:
        pytest.skip("This user may not make symbolic links.")
    (study / "up").symlink_to(tmp_path)
    (tmp_path / "store" / "study").symlink_to(study)
    assert np.array_equal(sitk.GetArrayFromImage(read_image(study)), sitk.GetArrayFromImage(image))


def test_one_file_of_a_ct_is_read_with_a_pointer_to_its_folder(tmp_path):
    (note,) = read_header(read_image(save(slices(scan())[3], tmp_path / "slice.dcm"))).notes
    assert "single slice" in note


@pytest.mark.parametrize(
    ("name", "packed", "remedy"),
    [
        ("study.zip", False, "archive; unpack it"),
        ("study.tar.gz", True, "archive; unpack it"),
        ("scan.nii (1).gz", True, "end its name in .nii.gz"),
        ("packed.nii", True, "end its name in .nii.gz"),
        ("unpacked.nii.gz", False, "remove .gz"),
    ],
)
def test_a_download_under_a_misleading_name_is_told_from_a_damaged_file(tmp_path, name, packed, remedy):
    sitk.WriteImage(scan(), tmp_path / "scan.nii")
    content = (tmp_path / "scan.nii").read_bytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if packed else content)
    with pytest.raises(InputError, match=remedy):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("patient_id", "identifies"),
    [("ANONYMOUS", False), ("Anonymized ID", False), ("000000", False), ("N/A", False), ("ANON17", True), ("Li", True)],
)
def test_an_anonymizers_placeholder_identifies_no_patient(patient_id, identifies):
    image = sitk.Image(4, 4, sitk.sitkUInt8)
    image.SetMetaData(TAGS["PatientID"], patient_id)
    assert bool(read_header(image).patient_key) == identifies


def test_two_single_slices_of_a_ct_are_not_taken_for_films(chests, tmp_path):
    paths = []
    for side, chest in zip("fm", chests):
        middle = chest.GetDepth() // 2
        (plane,) = slices(sitk.Cast(chest[:, :, middle : middle + 1], sitk.sitkInt16), BodyPartExamined="CHEST")
        paths.append(save(plane, tmp_path / f"{side}.dcm"))
    report = cascadewarp.register(*paths, quality="fast").report
    assert (report.task, *report.modalities) == ("general", "CT", "CT")
