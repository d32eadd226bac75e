"""The images on the fixed grid: their files, their threads and their device."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import array, like
from planting import planted
from second_device import DEVICE, SecondDevice, is_there
from test_figures import known_result
from test_growth import tissue
from test_scores import shifted_result

from cascadewarp.results import resampling
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.full_size import subtract_in_memory, warp_file_tasks, warp_in_memory, write_smooth_map
from cascadewarp.results.resampling import Warp, upsampled
from cascadewarp.results.subtraction import Subtraction


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr(resampling, "_SLAB_VOXELS", 11_000)
    monkeypatch.setattr(resampling, "_BAND_VOXELS", 4_500)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("dtype", "orientation"), [("int16", "LPS"), ("uint32", "SAL"), ("float64", "PIR")])
def test_files_written_in_slabs_hold_what_itk_resamples(small_slabs, tmp_path, dtype, orientation):
    result = known_result()
    result = replace(
        result, moving=sitk.DICOMOrient(like(array(result.moving).astype(dtype), result.moving), orientation)
    )
    result.save(tmp_path)
    stored = {name: sitk.ReadImage(tmp_path / f"{name}.nrrd") for name in ("warped", "subtraction", "jacobian")}
    assert np.allclose(array(sitk.ReadImage(tmp_path / "uncertainty.nrrd")), array(result.uncertainty), rtol=0.032)
    for name, image in stored.items():
        for get in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
            assert getattr(image, get)() == pytest.approx(getattr(result.fixed, get)(), abs=1e-9)
        assert np.allclose(array(image), array(getattr(result, name)), rtol=0.002, atol=1e-3)
    assert stored["warped"].GetPixelID() == result.moving.GetPixelID()
    exact = array(
        sitk.Resample(result.moving, result.fixed, result.transform, sitk.sitkLinear, np.nan, sitk.sitkFloat64)
    )
    assert np.nanpercentile(np.abs(array(stored["warped"]) - exact), 99) < 0.55


@pytest.mark.parametrize("to", ["fixed", "moving"])
def test_large_label_numbers_are_carried_as_itk_would(to):
    deformation = known_result().deformation
    own, way = (
        (deformation.moving_grid, deformation) if to == "fixed" else (deformation.fixed_grid, deformation.inverse)
    )
    numbers = np.random.default_rng(0).integers(614_454_270, 614_454_278, own.GetSize()[::-1], np.uint32)
    exact = sitk.Resample(like(numbers, own), deformation.grid(to), way.transform, sitk.sitkNearestNeighbor)
    assert np.mean(array(deformation.carry(like(numbers, own), to, labels=True)) != array(exact)) < 0.003


def test_labels_on_a_grid_twice_as_fine_take_the_same_neighbor_everywhere():
    fine = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 9, (12, 40, 512), np.uint8))
    coarse = sitk.BinShrink(fine, [2, 2, 2])
    carried = Deformation(np.eye(4), None, coarse, fine).carry(fine, labels=True)
    assert np.array_equal(array(carried), array(fine)[1::2, 1::2, 1::2])


def test_a_carried_map_keeps_its_gaps_and_may_have_one_slice():
    values = np.ones((1, 20, 20), np.float32)
    values[0, :8] = np.nan
    grid = sitk.Image([20, 20, 4], sitk.sitkUInt8)
    carried = array(Deformation(np.eye(4), None, grid, grid).carry(sitk.GetImageFromArray(values), labels=False))
    assert np.isnan(carried[0, :8]).all()
    assert np.allclose(carried[0, 9:], 1)


def test_two_cts_are_subtracted_in_whole_hounsfield_units_however_they_are_stored(chests, tmp_path):
    shifted_result(chests[0], chests[1] + 1000).save(tmp_path)
    stored = sitk.ReadImage(tmp_path / "subtraction.nrrd")
    assert stored.GetPixelID() == sitk.sitkInt16
    assert np.abs(array(stored) - array(chests[0]).clip(-1000) + array(chests[1]).clip(-1000)).max() <= 1


def test_matching_the_tones_of_an_mr_keeps_the_rim_of_a_growing_lesion():
    later, outer = planted(tissue("brain", 0), (0, 0, 0), 28, 900)
    earlier, inner = planted(tissue("brain", 0), (0, 0, 0), 20, 900)
    rim = array(outer - inner) == 1
    found = array(shifted_result(later, 0.4 * earlier).subtraction)
    assert found[rim].mean() == pytest.approx(array(later - earlier)[rim].mean(), rel=0.05)
    assert abs(np.median(found[array(inner) == 1])) < 0.15 * found[rim].mean()


@pytest.mark.parametrize("field_degrees", [20, 45])
def test_the_work_stays_on_the_device_of_the_registration(field_degrees, tmp_path):
    result = known_result(field_degrees=field_degrees)
    warp = Warp(result.moving, result.deformation)
    subtraction = Subtraction.between(result.fixed, result.moving, result.transform, False)
    with SecondDevice():
        assert all(is_there(values) for _, values, _ in warp.bands(slice(0, 4), DEVICE))
        warped, overlap = warp_in_memory(warp, result.fixed, DEVICE)
        difference = subtract_in_memory(subtraction, result.fixed, warped, overlap, DEVICE)
        jacobian = upsampled(result.deformation.jacobian, result.fixed, DEVICE)
        write_smooth_map(tmp_path / "jacobian.nrrd", result.deformation.jacobian, 8, result.fixed, DEVICE)
        for task in warp_file_tasks(warp, result.fixed, subtraction, tmp_path, DEVICE):
            task()
    assert np.allclose(array(sitk.ReadImage(tmp_path / "jacobian.nrrd")), array(jacobian), rtol=0.002)
    assert np.array_equal(array(sitk.ReadImage(tmp_path / "warped.nrrd")), warped)
    assert np.abs(warped - array(result.warped)).max() <= 1
    assert np.abs(difference - array(result.subtraction)).max() < 3
    assert np.allclose(array(jacobian), array(result.jacobian), atol=1e-3)


def test_a_result_from_a_gpu_opens_on_a_computer_without_one():
    assert array(known_result(device="cuda (a card)").warped) == pytest.approx(array(known_result().warped), abs=1)


def test_the_coarse_jacobian_lies_where_the_full_one_does():
    result = known_result()
    assert np.abs(array(sitk.Resample(result.coarse_jacobian, result.fixed)) - array(result.jacobian)).mean() < 1e-3
