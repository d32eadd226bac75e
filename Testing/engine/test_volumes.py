import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, determinants, inner_points, known_warp, like, mean_distance, moved
from nilearn import datasets

import cascadewarp
from cascadewarp.networks.weights import Weights, build_network, save_weights


@pytest.fixture(scope="module")
def brain():
    return sitk.BinShrink(sitk.ReadImage(datasets.MNI152_FILE_PATH, sitk.sitkFloat32), [2, 2, 2])


def lung_points(chest):
    points = inner_points(chest, 0.8, 2000)
    values = np.array([chest[chest.TransformPhysicalPointToIndex(point)] for point in points.tolist()])
    return points[(values > -920) & (values < -600)]


def error_mm(result, truth, points):
    assert mean_distance(points, moved(truth, points)) > 5
    return mean_distance(moved(result.transform, points), moved(truth, points))


@pytest.mark.parametrize(("quality", "limit_mm"), [("fast", 3), ("standard", 1)])
def test_a_known_warp_of_the_lungs_is_recovered(chests, quality, limit_mm):
    truth = known_warp(chests[1], 12)
    fixed = sitk.Resample(chests[1], truth, sitk.sitkLinear, -1000)
    result = cascadewarp.register(fixed, chests[1], quality=quality)
    assert result.report["task"] == "lung-ct"
    assert error_mm(result, truth, lung_points(fixed)) < limit_mm
    assert determinants(result.transform, fixed).min() > 0


def test_a_known_warp_of_a_brain_is_recovered(brain):
    truth = known_warp(brain, 6)
    result = cascadewarp.register(sitk.Resample(brain, truth), brain)
    assert (result.report["task"], result.report["verdict"]) == ("brain-mr", "ok")
    assert error_mm(result, truth, inner_points(brain, 0.4)) < 1
    assert result.subtraction is not None


def test_another_contrast_is_noticed_and_matched_by_structure(brain):
    values = array(brain) / array(brain).max()
    truth = known_warp(brain, 4)
    fixed = sitk.Resample(like(np.interp(values, [0, 0.3, 0.6, 1], [0, 100, 70, 30]), brain), truth)
    result = cascadewarp.register(fixed, brain, task="general")
    assert error_mm(result, truth, inner_points(brain, 0.4)) < 1.5
    assert result.subtraction is None


def in_another_axis_order(volume):
    return sitk.DICOMOrient(volume, "IRA")


def with_scanner_padding(volume):
    return sitk.ConstantPad(volume, [9, 14, 0], [5, 2, 0], -3024)


def with_gaps(volume):
    return like(np.where(np.random.default_rng(0).random(array(volume).shape) < 0.002, np.nan, array(volume)), volume)


@pytest.mark.parametrize("store", [in_another_axis_order, with_scanner_padding, with_gaps])
def test_storage_does_not_change_the_answer(chests, chest_result, store):
    result, points = cascadewarp.register(store(chests[0]), chests[1]), lung_points(chests[0])
    assert mean_distance(moved(result.transform, points), moved(chest_result.transform, points)) < 0.2


def test_an_oblique_scan_a_metre_away_is_found(chests, chest_result):
    header_change = sitk.Euler3DTransform((0, 0, 0), 0.15, -0.1, 0.2, (1000, -300, 500))
    result, points = (
        cascadewarp.register(chests[0], sitk.TransformGeometry(chests[1], header_change.GetInverse())),
        lung_points(chests[0]),
    )
    assert (
        mean_distance(moved(result.transform, points), moved(header_change, moved(chest_result.transform, points)))
        < 0.3
    )


def test_a_scan_that_lies_far_from_its_headers_direction_is_not_ok(chests):
    header_change = sitk.Euler3DTransform((0, 0, 0), 0, 0, np.radians(43))
    report = cascadewarp.register(chests[0], sitk.TransformGeometry(chests[1], header_change), quality="fast").report
    assert report["verdict"] == "check"
    assert "had to be turned by 4" in " ".join(report["warnings"])


def in_other_units(volume, factor):
    scaled = sitk.Image(volume)
    scaled.SetSpacing(np.multiply(volume.GetSpacing(), factor).tolist())
    scaled.SetOrigin(np.multiply(volume.GetOrigin(), factor).tolist())
    return scaled


def test_a_chest_as_small_as_a_mouses_registers_alike(chests, chest_result):
    factor = 0.06
    result, points = cascadewarp.register(*(in_other_units(chest, factor) for chest in chests)), lung_points(chests[0])
    assert mean_distance(moved(result.transform, factor * points) / factor, moved(chest_result.transform, points)) < 1


def test_volumes_in_different_units_are_refused(chests):
    with pytest.raises(cascadewarp.InputError, match="correct the spacing"):
        cascadewarp.register(chests[0], in_other_units(chests[1], 0.01))


def test_partial_coverage_still_aligns(chests, chest_result):
    part = chests[0][:, :, 55:]
    result, points = cascadewarp.register(part, chests[1]), lung_points(part)
    assert mean_distance(moved(result.transform, points), moved(chest_result.transform, points)) < 1


def test_what_lies_outside_a_moving_ct_is_air(chests):
    result = cascadewarp.register(chests[0], chests[1][:, :, :80], quality="fast")
    assert (array(result.warped)[-5:] == -1000).all()


def test_images_that_do_not_fit_the_task_are_not_ok(chests):
    report = cascadewarp.register(*chests, task="brain-mr", quality="fast").report
    assert report["verdict"] != "ok"
    assert "brain-mr" in report["warnings"][0]


def test_a_dicom_series_reads_and_two_are_named(chests, tmp_path):
    def write_series(volume, uid, title):
        writer = sitk.ImageFileWriter()
        writer.KeepOriginalImageUIDOn()
        for index in range(volume.GetDepth()):
            picture = volume[:, :, index]
            position = "\\".join(map(str, volume.TransformIndexToPhysicalPoint((0, 0, index))))
            tags = {"0020|000e": uid, "0008|103e": title, "0008|0060": "CT", "0020|0032": position}
            for tag, value in (tags | {"0020|0037": "1\\0\\0\\0\\1\\0"}).items():
                picture.SetMetaData(tag, value)
            writer.SetFileName(str(tmp_path / f"{title}{index}.dcm"))
            writer.Execute(picture)

    write_series(chests[1], "1.2.3", "Thorax")
    moving = cascadewarp.register(chests[0], tmp_path, quality="fast", affine_only=True).moving
    assert np.array_equal(array(moving), array(chests[1]))
    assert moving.GetSpacing() == chests[1].GetSpacing()
    write_series(chests[1][:, :, :5], "1.2.4", "Abdomen")
    with pytest.raises(cascadewarp.InputError, match=r"several volumes.*Thorax.*Abdomen"):
        cascadewarp.register(chests[0], tmp_path)


def test_own_weights_without_a_segmenter_are_really_used(brain, tmp_path):
    network = build_network("pcnet", {"widths": [8, 8, 8], "full_resolution": False})
    network.blocks[-1].head[-1].bias.data[0] = 2  # two cells of 3.2 mm along x
    save_weights(Weights("brain-mr", {"pcnet": network}), tmp_path / "own.npz")
    result, points = (
        cascadewarp.register(brain, brain, weights=tmp_path / "own.npz", quality="fast"),
        inner_points(brain),
    )
    assert np.mean(moved(result.transform, points) - points, 0) == pytest.approx([6.4, 0, 0], abs=0.5)


def test_general_takes_pictures_that_are_not_chests(brain):
    picture = brain[:, :, 45]
    truth = known_warp(picture, 6)
    result = cascadewarp.register(sitk.Resample(picture, truth), picture, task="general")
    assert (result.report["task"], result.report["verdict"]) == ("general", "ok")
    assert error_mm(result, truth, inner_points(picture, 0.4)) < 1


def test_a_volume_of_three_centimeters_registers(brain):
    part = brain[40:55, 50:65, 40:55]
    result, points = cascadewarp.register(part, part), inner_points(part)
    assert mean_distance(moved(result.transform, points), points) < 1


@pytest.mark.parametrize("spacing", [0.002, 2000], ids=["meters", "micrometers"])
def test_a_spacing_in_another_unit_is_refused(brain, spacing):
    other = sitk.Image(brain)
    other.SetSpacing([spacing] * 3)
    with pytest.raises(cascadewarp.InputError, match=r"moving image measures .* correct its spacing"):
        cascadewarp.register(brain, other)
