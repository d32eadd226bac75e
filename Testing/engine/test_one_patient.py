"""One patient's volumes: the situation, the least motion, the start, and what has no counterpart."""

import numpy as np
import pytest
import SimpleITK as sitk
from measures import array, determinants, inner_points, known_warp, like, mean_distance, moved
from nilearn import datasets
from scipy import ndimage

import cascadewarp
from cascadewarp.networks.weights import Weights, build_network, save_weights


@pytest.fixture(scope="module")
def head():
    return sitk.BinShrink(sitk.ReadImage(datasets.MNI152_FILE_PATH, sitk.sitkFloat32), [2, 2, 2])


@pytest.fixture(scope="module")
def chest(chests):
    return chests[1]


def rigid(image, degrees=(4, -3, 6), shift_mm=(7, -9, 6)):
    return sitk.Euler3DTransform(inner_points(image, 0, 1)[0].tolist(), *np.radians(degrees), shift_mm)


def rescanned(image, move, outside=0, noise=0):
    values = array(sitk.Resample(image, move, sitk.sitkBSpline, outside, sitk.sitkFloat32))
    return like(values + np.random.default_rng(1).normal(0, noise, values.shape), image)


def errors_mm(result, truth, points):
    return np.linalg.norm(moved(result.transform, points) - moved(truth, points), axis=1)


def positions(image):
    geometry = image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    return array(sitk.PhysicalPointSource(sitk.sitkVectorFloat32, *geometry))


def as_field(vectors_mm, image):
    field = sitk.GetImageFromArray(vectors_mm, isVector=True)
    field.CopyInformation(image)
    return sitk.DisplacementFieldTransform(field)


def tagged(image, **tags):
    keys = {"patient": "0010|0020", "date": "0008|0020", "modality": "0008|0060", "part": "0018|0015"}
    image = sitk.Image(image)
    for name, value in tags.items():
        image.SetMetaData(keys[name], value)
    return image


@pytest.mark.parametrize("quality", ["fast", "standard"])
@pytest.mark.parametrize(("name", "task"), [("chest", "auto"), ("chest", "general"), ("head", "auto")])
def test_a_volume_against_itself_does_not_move(name, task, quality, request):
    image = request.getfixturevalue(name)
    result = cascadewarp.register(image, image, task=task, quality=quality)
    assert errors_mm(result, sitk.Transform(), inner_points(image, 0.9)).max() < 0.01


def test_a_noisy_moved_chest_gives_the_move(chest):
    move = rigid(chest, (2, -1, 3))
    result = cascadewarp.register(rescanned(chest, move, -1000, noise=25), chest)
    assert (result.report.motion, result.report.region, result.report.verdict) == ("rigid", "chest", "ok")
    assert errors_mm(result, move, inner_points(chest, 0.7)).max() < 0.1 * chest.GetSpacing()[0]


def test_a_head_of_two_contrasts_is_rigid_and_says_so(head):
    move, values = rigid(head), array(head) / array(head).max()
    other = like(np.interp(values, [0, 0.3, 0.6, 1], [0, 100, 70, 30]), head)
    result = cascadewarp.register(rescanned(other, move, noise=1), head)
    assert result.report.situation == "Head, MR, one patient: rigid"
    assert isinstance(result.transform, sitk.AffineTransform)
    assert errors_mm(result, move, inner_points(head)).max() < 0.5


def test_a_slab_of_thick_slices_is_turned_rigidly(head):
    move = rigid(head, (8, -6, 4), (3, -4, 2))
    slab = sitk.BinShrink(rescanned(head, move)[:, :, 38:53], [1, 1, 3])
    result = cascadewarp.register(slab, head, rigid_only=True)
    assert np.linalg.svd(np.reshape(result.transform.GetMatrix(), (3, 3)))[1] == pytest.approx(1, abs=1e-5)
    assert errors_mm(result, move, inner_points(slab)).max() < 1


def test_a_lesion_that_has_grown_stays_whole_in_the_subtraction(head):
    radius_mm = np.linalg.norm(positions(head) - inner_points(head, 0, 1)[0] - (25, 0, 20), axis=-1)
    bright, move = 1.3 * array(head).max(), rigid(head)
    earlier, later = (like(np.where(radius_mm < size, bright, array(head)), head) for size in (10, 14))
    result = cascadewarp.register(later, rescanned(earlier, move))
    rim = (radius_mm > 11) & (radius_mm < 14)
    assert array(result.subtraction)[rim].mean() > 0.8 * (bright - array(head)[rim].mean())


def test_a_cavity_keeps_its_volume_in_a_brain_that_has_shifted(head):
    radius_mm = np.linalg.norm(positions(head) - inner_points(head, 0, 1)[0] - (25, 0, 15), axis=-1)
    bright, shift = array(head).max(), known_warp(head, 3)
    tumor = like(np.select([radius_mm < 14, radius_mm < 20], [0.5 * bright, 1.3 * bright], array(head)), head)
    cavity = like((radius_mm < 22).astype(np.float32), head)
    result = cascadewarp.register(tumor, sitk.Resample(like(array(head) * (1 - 0.8 * array(cavity)), head), shift))
    assert result.report.motion == "deformable"
    carried = sitk.Resample(sitk.Resample(cavity, shift), tumor, result.transform)
    assert array(carried).sum() == pytest.approx(array(cavity).sum(), rel=0.15)


def test_best_is_finer_than_standard_on_one_patients_head():
    head = sitk.ReadImage(datasets.MNI152_FILE_PATH, sitk.sitkFloat32)[20:177, 20:213, 60:160]
    move = rigid(head)
    fixed, points = sitk.Resample(head, move), inner_points(head)
    standard, best = (cascadewarp.register(fixed, head, quality=quality) for quality in ("standard", "best"))
    assert mean_distance(moved(standard.transform, points), moved(best.transform, points)) > 0
    assert errors_mm(best, move, points).max() < 0.1


def test_an_organ_slides_along_a_wall_that_stays():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 56, 56)), 1.2)
    moving = sitk.GetImageFromArray((100 + 25 * texture / texture.std()).clip(1).astype(np.float32))
    moving.SetSpacing([2.5] * 3)
    offsets_mm = positions(moving) - inner_points(moving, 0, 1)[0]
    radius_mm = np.linalg.norm(offsets_mm[..., :2], axis=-1)
    slide = as_field((radius_mm < 42)[..., None] * np.array([0, 0, 10.0]), moving)
    result = cascadewarp.register(sitk.Resample(moving, slide, sitk.sitkLinear, 100), moving)
    away_from_seam = (np.abs(radius_mm - 42) > 8) & (np.abs(offsets_mm[..., 2]) < 50)
    errors = errors_mm(result, slide, positions(moving)[away_from_seam][::200])
    assert np.percentile(errors, 95) < 1
    assert determinants(result.transform, moving).min() > 0


def test_the_chest_wall_follows_its_own_motion_and_not_the_lungs(chest):
    offsets_mm = positions(chest) - inner_points(chest, 0, 1)[0]
    x, y, z = np.moveaxis(offsets_mm / (np.multiply(chest.GetSize(), chest.GetSpacing()) / 2), -1, 0)
    cage = (x / 0.76) ** 2 + (y / 0.68) ** 2 + (np.clip(z + 0.3, 0, None) / 1.12) ** 3
    breath = as_field(
        ((cage < 1.04) * 14 * np.exp(-(((z + 0.4) / 0.7) ** 2)))[..., None] * np.array([0, 0, 1.0]), chest
    )
    fixed = sitk.Resample(chest, breath, sitk.sitkLinear, -1000)
    result = cascadewarp.register(fixed, chest)
    ribs, lungs = (array(fixed) > 300) & (cage > 1.15), (array(fixed) < -600) & (cage < 0.8)
    assert errors_mm(result, breath, positions(chest)[lungs][::300]).mean() < 1
    assert errors_mm(result, breath, positions(chest)[ribs][::40]).mean() < 2
    heart_and_liver = (array(fixed) > -100) & (array(fixed) < 200) & (cage < 0.8) & (z > -0.8)
    assert errors_mm(result, breath, positions(chest)[heart_and_liver][::100]).mean() < 5


def test_the_edge_of_a_small_field_of_view_does_not_pull(chest):
    move = rigid(chest, (2, -1, 3))
    scan = rescanned(chest, move, -1000, noise=20)
    radius_mm = np.linalg.norm((positions(scan) - inner_points(scan, 0, 1)[0] - (50, 0, 0))[..., :2], axis=-1)
    result = cascadewarp.register(like(np.where(radius_mm < 95, array(scan), -1000), scan), chest)
    assert errors_mm(result, move, positions(scan)[30:80][radius_mm[30:80] < 90][::500]).max() < 2


def test_a_cone_beam_in_a_frame_of_its_own_is_found_by_its_interior():
    grid = sitk.Image([120, 80, 40], sitk.sitkFloat32)
    grid.SetSpacing([4, 4, 4])
    x, y, _ = np.moveaxis(positions(grid) - (240, 160, 0), -1, 0)
    rng = np.random.default_rng(0)
    organs = 30 * np.sign(ndimage.gaussian_filter(rng.normal(size=x.shape), 3))
    plan = like(np.where(np.hypot(x / 200, y / 135) < 1, organs, -1000), grid)
    radius_mm = np.hypot(x - 50, y)
    shading = 0.015 * radius_mm**2 - 250 + rng.normal(0, 25, x.shape)
    cone_beam = like(np.where(radius_mm < 105, organs + shading, -1000), grid)[42:104, 9:71, 5:35]
    shift_mm = np.array([400, -300, 250])
    cone_beam.SetOrigin((cone_beam.GetOrigin() - shift_mm).tolist())
    result = cascadewarp.register(cone_beam, plan, rigid_only=True)
    assert errors_mm(result, sitk.TranslationTransform(3, shift_mm.tolist()), inner_points(cone_beam)).max() < 3


def test_a_chest_stored_upside_down_is_found_and_reported(chest):
    move = rigid(chest, (2, -1, 177))
    result = cascadewarp.register(rescanned(chest, move, -1000), chest)
    assert errors_mm(result, move, inner_points(chest)).max() < 1
    assert "turned by 17" in " ".join(result.report.warnings)


def test_a_head_that_is_turned_far_is_still_one_patients(head):
    move = rigid(head, (0, 0, 35), (5, 0, 0))
    result = cascadewarp.register(rescanned(head, move), head)
    assert result.report.situation == "Head, MR, one patient: rigid"
    assert errors_mm(result, move, inner_points(head)).max() < 0.3


def test_padding_round_a_cut_chest_changes_nothing(chests):
    cut = chests[0][25:, :, 30:90]
    plain, padded = (
        cascadewarp.register(fixed, chests[1]) for fixed in (cut, sitk.ConstantPad(cut, [9, 0, 12], [0, 0, 7], -1000))
    )
    assert errors_mm(padded, plain.transform, inner_points(cut, 0.8)).max() < 0.05


def test_a_ct_stored_with_an_offset_gives_the_same_result(chests, chest_result):
    result = cascadewarp.register(chests[0] + 1000, chests[1])
    assert result.report.task == "lung-ct"
    assert errors_mm(result, chest_result.transform, inner_points(chests[0])).max() < 0.3


def test_a_mask_outside_the_lungs_steers_the_lung_task(chest):
    move = rigid(chest, (0, 0, 2), (2, 3, 4))
    fixed = rescanned(chest, move, -1000)
    spine = np.zeros(array(fixed).shape, np.uint8)
    spine[10:-10, 52:72, 55:65] = 1
    result = cascadewarp.register(fixed, chest, task="lung-ct", fixed_mask=like(spine, fixed))
    assert errors_mm(result, move, positions(fixed)[spine > 0][::100]).mean() < 1


def test_the_verdict_looks_only_within_the_moving_mask(head):
    spoiled, mask = array(head), np.zeros(array(head).shape, np.uint8)
    spoiled[:, :, 38:] = np.random.default_rng(0).random(spoiled[:, :, 38:].shape) * spoiled.max()
    mask[:, :, :34] = 1
    masked, whole = (
        cascadewarp.register(head, like(spoiled, head), moving_mask=each, rigid_only=True).report.local_correlation
        for each in (like(mask, head), None)
    )
    assert masked > 0.8 > 2 * whole


def test_a_body_of_pure_noise_is_not_ok(chest):
    noise = np.where(array(chest) > -990, np.random.default_rng(0).normal(40, 80, array(chest).shape), -1000)
    for task in ("auto", "abdomen-ct-mr"):
        assert cascadewarp.register(like(noise, chest), chest, task=task, quality="fast").report.verdict != "ok"


def test_as_placed_only_deforms_and_a_file_is_gone_on_from(head, tmp_path):
    move = rigid(head, (0, 0, 70), (20, 0, 0))
    fixed, points = rescanned(head, move), inner_points(head, 0.4)
    assert errors_mm(cascadewarp.register(fixed, head, start="as-placed"), move, points).mean() > 10
    sitk.WriteTransform(rigid(head, (2, 0, 67), (17, 2, 0)), tmp_path / "near.tfm")
    for rigid_only in (False, True):
        result = cascadewarp.register(fixed, head, start=tmp_path / "near.tfm", rigid_only=rigid_only)
        assert errors_mm(result, move, points).mean() < 0.7


def test_a_start_that_cannot_be_improved_is_returned(chests, chest_result):
    result = cascadewarp.register(chests[1], rescanned(chests[1], sitk.Transform(), noise=20))
    assert (result.report.start, result.report.verdict) == ("as-placed", "ok")
    assert "the result is the start" in " ".join(result.report.warnings)
    again = cascadewarp.register(*chests, start=chest_result.transform)
    assert errors_mm(again, chest_result.transform, inner_points(chests[0])).mean() < 1


def test_a_start_that_is_no_transform_is_refused(head, tmp_path):
    (tmp_path / "notes.tfm").write_text("nothing")
    with pytest.raises(cascadewarp.InputError, match="no ITK transform"):
        cascadewarp.register(head, head, start=tmp_path / "notes.tfm")
    with pytest.raises(cascadewarp.InputError, match="2D transform"):
        cascadewarp.register(head, head, start=sitk.Euler2DTransform())


def test_headers_come_before_pixels_and_the_user_before_both(head):
    knee = head[30:70, 30:80, 30:60]
    fixed = tagged(knee, patient="A17", date="20200101", modality="MR", part="KNEE")
    moving = tagged(rescanned(knee, rigid(knee, (1, 0, 2), (1, 2, 0))), patient="A17", date="20210101", modality="MR")
    report = cascadewarp.register(fixed, moving, rigid_only=True).report
    assert (report.situation, report.earlier, report.days_apart) == ("Knee, MR, one patient: rigid", "fixed", 366)
    assert not cascadewarp.register(fixed, moving, patients="different", quality="fast").report.same_patient
    stranger = cascadewarp.register(fixed, tagged(moving, patient="B52"), quality="fast").report
    assert (stranger.same_patient, stranger.verdict) == (False, "check")
    assert "B52" not in str(dict(stranger))


def test_weights_that_hold_nan_are_refused(head, tmp_path):
    network = build_network("pcnet", {"widths": [8, 8, 8], "full_resolution": False})
    network.head.bias.data[0] = np.nan
    save_weights(Weights("general", {"pcnet": network}), tmp_path / "own.npz")
    with pytest.raises(cascadewarp.InputError, match="NaN"):
        cascadewarp.register(head, head, weights=tmp_path / "own.npz")
