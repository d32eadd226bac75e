import numpy as np
import pytest
import SimpleITK as sitk
import torch
from measures import array, determinants, inner_points, moved
from scipy import ndimage

from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.files.conversion import to_image, to_raster
from cascadewarp.results.itk_transform import covering_field, to_transform
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import apply_affine, compose, identity_points, integrate, sample
from cascadewarp.tensors.filters import blur, evaluate_bspline, gradient, resize
from cascadewarp.tensors.jacobian import SMALLEST_VOLUME_RATIO, jacobian_determinant, smallest_cell_determinant, unfold
from cascadewarp.tensors.mapping import Mapping

CPU = torch.device("cpu")
pytestmark = [pytest.mark.parametrize("dimension", [2, 3]), pytest.mark.parametrize("seed", range(5))]


def oblique_image(rng, dimension):
    """Random size, spacing, origin and orientation, mirrored ones included."""
    image = sitk.GetImageFromArray(rng.random(rng.integers(12, 30, dimension)).astype(np.float32))
    image.SetSpacing(rng.uniform(0.4, 5, dimension).tolist())
    image.SetOrigin(rng.uniform(-500, 500, dimension).tolist())
    image.SetDirection((np.linalg.qr(rng.normal(size=(dimension,) * 2))[0] * rng.choice([-1, 1])).ravel().tolist())
    return image


def smooth_field(rng, shape, amplitude):
    return evaluate_bspline(to_tensor(rng.normal(0, amplitude, (1, len(shape), *[6] * len(shape)))), shape)


def test_upright_and_cropped_rasters_keep_every_voxel_in_place(dimension, seed):
    image = oblique_image(np.random.default_rng(seed), dimension)
    upright = to_raster(image).upright()
    part = to_image(upright.cropped([slice(2, size - 3) for size in upright.shape]))
    assert np.allclose(array(sitk.Resample(image, part)), array(part), atol=1e-5)
    assert (np.diag(upright.cube_to_lps_mm) > 0).all()


def test_the_transform_moves_points_as_the_mapping_does(dimension, seed):
    rng = np.random.default_rng(seed)
    fixed, moving = oblique_image(rng, dimension), oblique_image(rng, dimension)
    upright = to_raster(fixed).upright()
    part = upright.cropped([slice(1, size - 2) for size in upright.shape])
    pair = ScanPair(Scan(part, np.eye(dimension + 1)), Scan(to_raster(moving).upright(), np.eye(dimension + 1)))
    affine = torch.eye(dimension + 1)[None]
    affine[0, :-1] += to_tensor(rng.normal(0, 0.1, (dimension, dimension + 1)))
    mapping = Mapping(affine, smooth_field(rng, part.shape, 0.05))

    affine_mm, field = pair.to_patient(mapping)
    transform = to_transform(affine_mm, covering_field(field, fixed))

    points = mapping.points(part.shape)
    by_itk, by_torch = (
        array(sitk.Resample(moving, to_image(part), transform)),
        sample(pair.moving.intensity.values, points),
    )
    within = to_array(points.abs().amax(1))[0] < 0.9
    assert np.allclose(by_itk[within], to_array(by_torch)[0, 0][within], atol=1e-3)


def test_a_folding_field_on_part_of_an_image_gives_a_transform_that_folds_nowhere(dimension, seed):
    rng = np.random.default_rng(seed)
    fixed = oblique_image(rng, dimension)
    raster = to_raster(fixed)
    scan = Scan(raster.cropped([slice(3, size - 3) for size in raster.shape]), np.eye(dimension + 1))
    mapping = Mapping(torch.eye(dimension + 1)[None], smooth_field(rng, [14] * dimension, 2))
    assert smallest_cell_determinant(mapping.displacement).min() < 0
    transform = to_transform(np.eye(dimension + 1), covering_field(ScanPair(scan, scan).to_patient(mapping)[1], fixed))
    assert determinants(transform, sitk.Expand(fixed, [2] * dimension)).min() > 0
    points = inner_points(fixed)
    assert np.abs(moved(transform, points) - points).max() > 1


def test_a_mapping_is_the_same_in_any_preparation_of_its_images(dimension, seed):
    rng = np.random.default_rng(seed)
    rasters, frame = [to_raster(oblique_image(rng, dimension)) for _ in range(2)], np.eye(dimension + 1)
    stored = ScanPair(*(Scan(raster, frame) for raster in rasters))
    cropped = ScanPair(*(Scan(r.cropped([slice(2, size - 3) for size in r.shape]).upright(), frame) for r in rasters))
    affine = torch.eye(dimension + 1)[None]
    affine[0, :-1] += to_tensor(rng.normal(0, 0.1, (dimension, dimension + 1)))
    given = stored.to_patient(Mapping(affine, smooth_field(rng, rasters[0].shape, 0.05)))
    points = inner_points(to_image(cropped.fixed.intensity), 0.7)
    before, after = (
        moved(to_transform(*each), points) for each in (given, cropped.to_patient(cropped.from_patient(*given)))
    )
    assert np.allclose(before, after, atol=1e-2)


def test_unfolding_leaves_a_sound_field_alone(dimension, seed):
    field = smooth_field(np.random.default_rng(seed), [20] * dimension, 0.1)
    assert unfold(field).equal(field)


def test_unfolding_changes_nothing_far_from_a_fold(dimension, seed):
    shape, near = [32] * dimension, (..., *[slice(12)] * dimension)
    field = smooth_field(np.random.default_rng(seed), shape, 0.1)
    field[0, 0, *[4] * dimension] += 3 * 2 / 32  # one voxel jumps over its neighbors
    assert smallest_cell_determinant(field).min() < 0
    mended = unfold(field)
    assert smallest_cell_determinant(mended).min() >= SMALLEST_VOLUME_RATIO
    mended[near] = field[near]
    assert mended.equal(field)


def test_jacobian_of_a_quadratic_field_is_its_analytic_value(dimension, seed):
    rng = np.random.default_rng(seed)
    linear, square = rng.normal(0, 0.2, (2, dimension, dimension))
    points = np.moveaxis(to_array(identity_points(rng.integers(8, 20, dimension).tolist(), CPU))[0], 0, -1)
    field = to_tensor(np.moveaxis(points @ linear.T + points**2 @ square.T, -1, 0))[None]
    expected = np.linalg.det(np.eye(dimension) + linear + 2 * square * points[..., None, :])
    inner = (slice(1, -1),) * dimension
    assert np.allclose(to_array(jacobian_determinant(field))[0, 0][inner], expected[inner], atol=1e-4)


def test_opposite_velocities_integrate_to_inverse_fields(dimension, seed):
    velocity = smooth_field(np.random.default_rng(seed), [40] * dimension, 0.25)
    there, back = integrate(velocity, 7), integrate(-velocity, 7)
    inner = (..., *[slice(10, -10)] * dimension)
    assert compose(there, back)[inner].abs().max() < 0.05 * (there + back)[inner].abs().max() + 1e-3


def test_bspline_and_blur_agree_with_scipy(dimension, seed):
    control, shape = np.random.default_rng(seed).normal(size=[15] * dimension), [24, 36, 30][:dimension]
    positions = np.meshgrid(*((np.arange(size) + 0.5) / size * 12 + 1 for size in shape), indexing="ij")
    tensor, inner = to_tensor(control)[None, None], (slice(5, -5),) * dimension
    expected = ndimage.map_coordinates(control, positions, order=3, prefilter=False)
    assert np.allclose(to_array(evaluate_bspline(tensor, shape))[0, 0], expected, atol=1e-5)
    assert np.allclose(
        to_array(blur(tensor, 1.2))[0, 0][inner], ndimage.gaussian_filter(control, 1.2)[inner], atol=1e-3
    )


def test_affine_coordinates_resize_exactly(dimension, seed):
    rng = np.random.default_rng(seed)
    affine = to_tensor(rng.normal(size=(1, dimension + 1, dimension + 1)))
    old, new = rng.integers(4, 50, (2, dimension)).tolist()
    resized = resize(apply_affine(affine, identity_points(old, CPU)), new, extrapolate=True)
    assert torch.allclose(resized, apply_affine(affine, identity_points(new, CPU)), atol=1e-4)


def test_the_fast_paths_agree_with_the_differentiable_ones(dimension, seed):
    rng = np.random.default_rng(seed)
    values = to_tensor(rng.random((1, 2, *rng.integers(*{2: (300, 500), 3: (55, 70)}[dimension], dimension))))
    points, shape = (
        to_tensor(rng.uniform(-1.2, 1.2, (1, dimension, *[9] * dimension))),
        rng.integers(40, 150, dimension).tolist(),
    )
    for operation in (lambda v: sample(v, points), lambda v: blur(v, 1.7), lambda v: resize(v, shape)):
        assert torch.allclose(operation(values), operation(values.clone().requires_grad_()), atol=1e-3)


def test_short_filters_on_large_images_agree_with_numpy_and_scipy_up_to_the_edges(dimension, seed):
    rng = np.random.default_rng(seed)
    image = rng.random(rng.integers(*{2: (300, 500), 3: (55, 70)}[dimension], dimension))
    values = to_tensor(image)[None, None]
    assert np.allclose(to_array(gradient(values))[0, 0], np.gradient(image)[::-1], atol=1e-5)
    blurred, weight = (ndimage.gaussian_filter(a, 0.7, mode="constant", radius=2) for a in (image, np.ones_like(image)))
    assert np.allclose(to_array(blur(values, 0.7))[0, 0], blurred / weight, atol=1e-5)


def test_no_working_grid_outgrows_its_budget(dimension, seed):
    raster = to_raster(oblique_image(np.random.default_rng(seed), dimension))
    assert np.prod(raster.shape_at(1e-3)) == pytest.approx(7e6, rel=0.05)
    assert np.prod(raster.shape_at(1e-3, most_voxels=100_000)) == pytest.approx(100_000, rel=0.1)
    assert np.allclose(raster.shape_at(1), raster.extent_mm, atol=0.5)
