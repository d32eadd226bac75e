"""Structure sets, DICOM segmentations and doses, carried across a result."""

import json
from dataclasses import replace

import dicom_files
import numpy as np
import pytest
import SimpleITK as sitk
from planning import COLORS, VOLUMES_MM3, case, gray, image_of, known_result, positions
from scipy import ndimage

from cascadewarp.cli.saved import apply
from cascadewarp.errors import InputError, InputWarning
from cascadewarp.files.dicom.contours import covered_share, outlines
from cascadewarp.files.identity import image_digests
from cascadewarp.files.intensity import are_labels
from cascadewarp.files.reading import read_image, read_overlay
from cascadewarp.files.segments import read_segments

pytestmark = pytest.mark.filterwarnings("ignore::cascadewarp.errors.InputWarning")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return case(tmp_path_factory.mktemp("planning"))


def mask_of(segment):
    return sitk.GetArrayFromImage(segment.layer) == segment.value


def volume_mm3(segment):
    return mask_of(segment).sum() * np.prod(segment.layer.GetSpacing())


@pytest.mark.parametrize("seed", range(5))
def test_outlines_enclose_exactly_the_pixels_of_any_mask(seed):
    mask = np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 40)), seed / 3) > 0, 3)
    shares = [covered_share([contour], mask.shape) for contour in outlines(mask)]
    assert np.array_equal(sum(shares) > 0.5, mask)
    assert sum(shares).sum() == pytest.approx(mask.sum(), rel=0.01)


@pytest.mark.parametrize("target", ["moving", "fixed"])
def test_structures_keep_their_holes_islands_names_colors_and_volumes(files, tmp_path, target):
    result = known_result(getattr(files, target), files.moving, "identity")
    result.save(tmp_path / "result")
    with pytest.warns(InputWarning) as told:
        apply(tmp_path / "result", files.structures, tmp_path / "carried.seg.nrrd")
    assert ["Unused" in str(told[0].message), "Isocenter" in str(told[1].message)] == [True, True]
    segments = read_segments(tmp_path / "carried.seg.nrrd", result.fixed, "labels")
    assert {each.name: tuple(round(255 * part) for part in each.color) for each in segments} == COLORS
    assert {each.name: volume_mm3(each) for each in segments} == pytest.approx(VOLUMES_MM3, rel=0.02)
    assert [ndimage.label(mask_of(each))[1] for each in segments] == [2, 2, 1]
    assert segments[0].layer[result.fixed.TransformPhysicalPointToIndex((7.3, 0.4, 0))] != segments[0].value
    assert b"73519" not in (tmp_path / "carried.seg.nrrd").read_bytes()


def test_contours_are_filled_alike_whatever_the_order_or_spacing_of_the_images_voxels(files):
    moving = read_image(files.moving)
    finer = image_of(gray, [50, 50, 40], (1.7, 1.7, 1.1), (-40, -40, -21))
    for image in (sitk.DICOMOrient(moving, "SAR"), finer, read_image(files.fixed)):
        segments = read_segments(files.structures, image, "labels")
        assert {each.name: volume_mm3(each) for each in segments} == pytest.approx(VOLUMES_MM3, rel=0.02)
    assert set(np.unique(sitk.GetArrayFromImage(read_overlay(files.structures, moving, "mask")))) == {0, 1, 2, 3}


def test_islands_on_distant_slices_are_not_joined(files, tmp_path):
    apart = {"Seeds": ((1, 2, 3), [dicom_files.circle((0, 0, z), 8) for z in (-6, 0)])}
    path = dicom_files.save(dicom_files.structure_set(apart), tmp_path / "a.dcm")
    (segment,) = read_segments(path, read_image(files.moving), "labels")
    assert ndimage.label(mask_of(segment))[1] == 2


def test_a_dicom_segmentation_survives_the_identity_voxel_for_voxel(files):
    result = known_result(files.moving, files.moving, "identity")
    segments = read_segments(result.deformation.carry(files.segments), result.fixed, "labels")
    assert [each.name for each in segments] == list(files.masks)
    for segment, (color, mask) in zip(segments, files.masks.values()):
        assert np.array_equal(mask_of(segment), mask)
        assert 255 * np.array(segment.color) == pytest.approx(color, abs=1.5)


@pytest.mark.parametrize("to", ["fixed", "moving"])
def test_structures_follow_the_transform_either_way(files, to):
    deformation = known_result(files.fixed, files.moving).deformation
    (lesion,) = deformation.carry_segments(read_segments(files.structures, deformation.moving_grid, "labels")[2:], to)
    expected = deformation.carry_points(np.array([[15.0, 1, 3]]), to)[0]
    assert positions(lesion.layer)[mask_of(lesion)].mean(0) == pytest.approx(expected, abs=0.4)


def test_a_dose_stays_in_gray_and_is_zero_beyond_its_grid(files):
    result = known_result(files.fixed, files.moving)
    carried = result.deformation.carry(files.dose)
    sources = result.deformation.carry_points(positions(result.fixed).reshape(-1, 3), "moving")
    assert sitk.GetArrayFromImage(carried).ravel() == pytest.approx(gray(sources), abs=1.2)
    assert carried[0, 0, 0] == 0
    assert carried.GetMetaDataKeys() == ()


def test_what_belongs_to_another_scan_is_refused(files, tmp_path):
    result = known_result(files.fixed, files.moving)
    digests = {"fixed": image_digests(result.fixed), "moving": image_digests(result.moving)}
    deformation = replace(result.deformation, digests=digests)
    for source in (files.structures, files.segments, files.dose, files.moving):
        with pytest.raises(InputError, match="the other way"):
            deformation.carry(source, "moving")
    stranger = dicom_files.dose(image_of(gray, [9] * 3, [3] * 3, [0] * 3, dtype=float), study=3)
    with pytest.raises(InputError, match="neither"):
        deformation.carry(dicom_files.save(stranger, tmp_path / "a.dcm"))


@pytest.mark.parametrize(("peak", "voxel_mm"), [(12, 2), (60, 0.8), (60, 3), (800, 1)])
def test_a_dose_in_whole_numbers_is_no_label_map(files, peak, voxel_mm):
    size = [round(60 / voxel_mm)] * 3
    dose = image_of(lambda points: (gray(points) * peak / 60).round(), size, [voxel_mm] * 3, [-30] * 3)
    assert not are_labels(sitk.GetArrayViewFromImage(dose))
    deformation = known_result(files.fixed, files.moving, "rigid").deformation
    exact = sitk.GetArrayFromImage(deformation.carry(sitk.Cast(dose, sitk.sitkFloat32), labels=False))
    assert sitk.GetArrayFromImage(deformation.carry(dose)) == pytest.approx(exact, abs=peak / 1000)


def test_labels_that_are_nested_or_numbered_in_order_stay_labels():
    z, y, x = np.indices((40, 40, 40))
    nested = (4 - np.linalg.norm([z - 20, y - 20, x - 20], axis=0) // 5).clip(0)
    blocks = 1 + x // 5 + 8 * (y // 5) + 64 * (z // 5)
    assert all(are_labels(labels) for labels in (nested, blocks, np.random.default_rng(0).permutation(600)[blocks]))


def test_each_carried_structure_and_point_is_given_its_own_error(files, tmp_path, capsys):
    result = known_result(files.moving, files.moving, "identity")
    result.save(tmp_path / "result")
    errors = sitk.GetImageFromArray((positions(result.fixed)[..., 0] + 40).astype(np.float32) / 10)
    errors.CopyInformation(result.fixed)
    sitk.WriteImage(errors, tmp_path / "result/uncertainty.nrrd")
    report = json.loads((tmp_path / "result/report.json").read_text())
    report["files"]["uncertainty.nrrd"] = (tmp_path / "result/uncertainty.nrrd").stat().st_size
    (tmp_path / "result/report.json").write_text(json.dumps(report))
    (tmp_path / "points.csv").write_text("x,y,z\n-20,0,0\n")
    apply(tmp_path / "result", files.structures, tmp_path / "carried.seg.nrrd")
    apply(tmp_path / "result", tmp_path / "points.csv", tmp_path / "carried.csv")
    printed = capsys.readouterr().out
    assert "Läsion: within 5.5 mm" in printed
    assert "Point 1: within 2.0 mm" in printed
