"""Files as scanners, viewers and downloads leave them."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from measures import array, inner_points, mean_distance, moved
from PIL import Image
from PIL.PngImagePlugin import putchunk
from pydicom.data import get_testdata_file

import cascadewarp
from cascadewarp.anatomy.preparation import prepare
from cascadewarp.anatomy.study import Study
from cascadewarp.files.reading import read_image, read_overlay, read_phases
from cascadewarp.files.segments import read_segments
from cascadewarp.recipes.catalog import TASKS

SLICES = np.random.default_rng(0).integers(-1000, 1000, (8, 16, 16), np.int16)


def write_dicom(path, pixels, shades="MONOCHROME2", bits=16, **tags):
    file = pydicom.Dataset()
    file.set_pixel_data(pixels, shades, bits)
    file.update(tags)
    file.save_as(path, enforce_file_format=True)


def write_series(folder, tags_of):
    for index, pixels in enumerate(SLICES):
        tags = {"SOPClassUID": pydicom.uid.CTImageStorage, "SeriesInstanceUID": "1.2.3", "PixelSpacing": [1, 1]}
        tags |= {"ImagePositionPatient": [0, 0, 2 * index], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        write_dicom(folder / f"{3 * index % 8}.dcm", pixels, **tags | {"RescaleIntercept": 0} | tags_of(index))


@pytest.fixture(scope="module")
def gray(films):
    return (array(films[1]) / 16).astype(np.uint8)


def test_a_gray_png_with_alpha_keeps_all_its_16_bits(films, tmp_path):
    values = array(films[1])
    rows = np.dstack([values, np.full_like(values, 65535)]).astype(">u2")
    with (tmp_path / "film.png").open("wb") as file:  # neither ITK nor Pillow writes this kind
        file.write(b"\x89PNG\r\n\x1a\n")
        putchunk(file, b"IHDR", struct.pack(">2I5B", *films[1].GetSize(), 16, 4, 0, 0, 0))
        putchunk(file, b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
        putchunk(file, b"IEND")
    assert np.array_equal(array(read_image(tmp_path / "film.png", "film")), values)


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [
        ("alpha.png", "LA", "PNG"),
        ("alpha.tif", "LA", "TIFF"),
        ("palette.png", "P", "PNG"),
        ("color.tif", "RGBA", "TIFF"),
        ("misnamed.jpg", "L", "PNG"),
        ("misnamed.jpeg", "L", "GIF"),
        ("download.jfif", "L", "JPEG"),
        ("misnamed.png", "RGB", "JPEG"),
    ],
)
def test_a_picture_reads_as_its_gray_values(gray, tmp_path, name, mode, kind):
    Image.fromarray(gray).convert(mode).save(tmp_path / name, kind, quality=100 if kind == "JPEG" else None)
    assert np.abs(array(read_image(tmp_path / name, "film")) - gray).max() <= (2 if kind == "JPEG" else 0)


def test_a_twelve_bit_dicom_negative_matches_a_larger_png(films, film_result, gray, tmp_path):
    tags = {"SOPClassUID": pydicom.uid.ComputedRadiographyImageStorage, "PixelSpacing": [0, 0]}
    write_dicom(tmp_path / "fixed.dcm", (4095 - array(films[0])).astype(np.uint16), "MONOCHROME1", 12, **tags)
    Image.fromarray(gray.repeat(2, 0).repeat(2, 1)).save(tmp_path / "moving.png", dpi=(300, 72))
    result, points = cascadewarp.register(tmp_path / "fixed.dcm", tmp_path / "moving.png"), inner_points(films[0])

    def carried(points, source, target, scale=1):
        pixels = np.array([source.TransformPhysicalPointToContinuousIndex(point) for point in points.tolist()])
        return np.array([target.TransformContinuousIndexToPhysicalPoint(p) for p in (pixels + 0.5) * scale - 0.5])

    found = carried(moved(result.transform, carried(points, films[0], result.fixed)), result.moving, films[1], 0.5)
    assert mean_distance(found, moved(film_result.transform, points)) < 0.5 * films[1].GetSpacing()[0]
    assert result.report["negatives"] == []


@pytest.mark.parametrize(("shade", "noise"), [(0, 0), (255, 0), (8, 2)])
def test_a_frame_with_lettering_or_noise_is_cut_off(gray, shade, noise):
    framed = np.random.default_rng(0).normal(shade, noise, np.add(gray.shape, (80, 150))).clip(0, 255)
    framed[50:-30, 90:-60] = gray
    framed[10:22, 10:80:2] = framed[-20:-8, -55:-5:2] = 255 - shade
    image = sitk.GetImageFromArray(framed)
    image.SetOrigin((-90, -50))
    found, clean = (prepare(Study(film), TASKS["chest-xray"]) for film in (image, sitk.GetImageFromArray(gray)))
    assert found.cube_to_lps_mm == pytest.approx(clean.cube_to_lps_mm, abs=2)


def test_each_slice_of_a_series_keeps_its_own_rescale_slope(tmp_path):
    write_series(tmp_path, lambda index: {"RescaleSlope": 0.5 if index else 1})
    assert np.array_equal(array(read_image(tmp_path, "CT")), [SLICES[0], *SLICES[1:] / 2])


def test_an_analyze_pair_is_refused_only_when_its_voxels_are_cut(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(SLICES), tmp_path / "head.hdr")
    assert np.array_equal(array(read_image(tmp_path / "head.hdr", "MR")), SLICES)
    (tmp_path / "head.img").write_bytes(SLICES.tobytes()[:-2])
    with pytest.raises(cascadewarp.InputError, match="incomplete"):
        read_image(tmp_path / "head.hdr", "MR")


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    Image.new("1", (15_000, 15_000)).save(tmp_path / "huge.png")
    with pytest.raises(cascadewarp.InputError, match="past the limit of 150 million"):
        read_image(tmp_path / "huge.png", "film")


@pytest.mark.parametrize(
    ("name", "cause"), [("a.vtk", "VTK format"), ("a.gipl", "GIPL format"), ("a.mrc", "MRC format"), ("a.tif", "stack")]
)
def test_a_volume_format_that_could_be_misread_is_refused_by_name(tmp_path, name, cause):
    sitk.WriteImage(sitk.GetImageFromArray(SLICES), tmp_path / name)
    with pytest.raises(cascadewarp.InputError, match=cause):
        read_image(tmp_path / name, "CT")


@pytest.mark.parametrize("members", [1, 3])  # bgzip writes many
@pytest.mark.parametrize("intercept", [0, -1024])
def test_a_compressed_nifti_is_refused_only_when_it_is_cut(tmp_path, members, intercept):
    sitk.WriteImage(sitk.GetImageFromArray(SLICES), tmp_path / "a.nii")
    plain = bytearray((tmp_path / "a.nii").read_bytes())
    struct.pack_into("<ff", plain, 112, 1, intercept)
    content = b"".join(map(gzip.compress, np.array_split(np.frombuffer(plain, np.uint8), members)))
    (tmp_path / "b.nii.gz").write_bytes(content)
    assert np.array_equal(array(read_image(tmp_path / "b.nii.gz", "CT")), SLICES + intercept)
    (tmp_path / "b.nii.gz").write_bytes(content[:-40])
    with pytest.raises(cascadewarp.InputError, match="incomplete"):
        read_image(tmp_path / "b.nii.gz", "CT")


def test_a_flipped_bit_in_a_compressed_nifti_is_noticed(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(SLICES), tmp_path / "a.nii")
    content = bytearray(gzip.compress((tmp_path / "a.nii").read_bytes(), compresslevel=0))
    content[-100] ^= 1
    (tmp_path / "b.nii.gz").write_bytes(content)
    with pytest.raises(cascadewarp.InputError, match="damaged"):
        read_image(tmp_path / "b.nii.gz", "MR")


@pytest.mark.parametrize("name", ["MR_small_jp2klossless.dcm", "MR_small_RLE.dcm", "image_dfl.dcm"])
def test_a_cut_compressed_dicom_never_reaches_itk_which_may_hang_on_it(tmp_path, monkeypatch, name):
    whole = Path(get_testdata_file(name, download=False))
    assert read_image(whole, "MR").GetDimension() == 2
    (tmp_path / name).write_bytes(whole.read_bytes()[:-500])
    monkeypatch.delattr(sitk, "ImageFileReader")
    with pytest.raises(cascadewarp.InputError, match="incomplete"):
        read_image(tmp_path / name, "MR")


@pytest.mark.parametrize("kept", [0, 150, 400, -10])
def test_a_series_whose_last_slice_is_cut_is_refused(tmp_path, kept):
    write_series(tmp_path, lambda index: {})
    (tmp_path / "5.dcm").write_bytes((tmp_path / "5.dcm").read_bytes()[:kept])
    with pytest.raises(cascadewarp.InputError, match=r"incomplete file 5\.dcm"):
        read_image(tmp_path, "CT")


def test_contours_and_notes_beside_a_series_are_ignored(tmp_path):
    write_series(tmp_path, lambda index: {})
    (tmp_path / "plan.dcm").write_bytes(Path(get_testdata_file("rtplan.dcm", download=False)).read_bytes())
    for name in ("notes.txt", "._0.dcm"):
        (tmp_path / name).write_text("fasting")
    assert np.array_equal(array(read_image(tmp_path, "CT")), SLICES)


@pytest.mark.parametrize(("name", "join"), [("a.nii.gz", sitk.JoinSeries), ("a.seq.nrrd", sitk.Compose)])
def test_three_phases_are_read_apart_and_never_as_one_color_image(tmp_path, name, join):
    phases = [sitk.GetImageFromArray(SLICES + shift) for shift in range(3)]
    for phase in phases:
        phase.SetDirection([0, 1, 0, -1, 0, 0, 0, 0, 1])
        phase.SetOrigin([1, 2, 3])
    sitk.WriteImage(join(phases), tmp_path / name)
    for found, phase in zip(read_phases(tmp_path / name, "scan"), phases, strict=True):
        assert np.array_equal(array(found), array(phase))
        assert inner_points(found) == pytest.approx(inner_points(phase), abs=1e-4)
    with pytest.raises(cascadewarp.InputError, match="several volumes"):
        read_image(tmp_path / name, "CT")


def test_a_mask_has_every_layer_of_a_segmentation_however_thin(tmp_path):
    layers = SLICES[:1] > 500, SLICES[:1] < -500
    segmentation = sitk.GetImageFromArray(np.stack(layers, -1).astype(np.uint8), isVector=True)
    segmentation.SetMetaData("Segment0_Name", "liver")
    sitk.WriteImage(segmentation, tmp_path / "renamed.nrrd")
    mask = read_overlay(tmp_path / "renamed.nrrd", sitk.GetImageFromArray(SLICES), "mask")
    assert np.array_equal(array(mask), layers[0] | layers[1])


def test_labels_painted_in_pure_colors_stay_apart(tmp_path):
    Image.fromarray(255 * np.eye(3, dtype=np.uint8)[SLICES[0] % 3]).save(tmp_path / "labels.png")
    assert len(read_segments(tmp_path / "labels.png", sitk.GetImageFromArray(SLICES[0]), "labels")) == 3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_gray_png_with_a_transparent_shade_keeps_its_values(tmp_path, dtype):
    Image.fromarray(SLICES[0].astype(dtype)).save(tmp_path / "film.png", transparency=0)
    assert np.array_equal(array(read_image(tmp_path / "film.png", "film")), SLICES[0].astype(dtype))


def test_a_compressed_nifti_never_gets_the_voxels_of_its_namesake(tmp_path):
    for name in ("scan.nii.gz", "scan.nii"):
        sitk.WriteImage(sitk.GetImageFromArray(SLICES), tmp_path / name)
    assert np.array_equal(array(read_image(tmp_path / "scan.nii.gz", "CT")), SLICES)
    sitk.WriteImage(sitk.GetImageFromArray(-SLICES), tmp_path / "scan.nii")
    with pytest.raises(cascadewarp.InputError, match="rename one"):
        read_image(tmp_path / "scan.nii.gz", "CT")


def test_several_series_are_named(tmp_path):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "Spät"}
    write_series(tmp_path, lambda index: tags | {"SeriesInstanceUID": f"1.2.{index // 4}"})
    with pytest.raises(cascadewarp.InputError, match=r"volumes: #1 'Spät' \(16 x 16 x 4\), #2 'Spät' "):
        read_image(tmp_path, "CT")
