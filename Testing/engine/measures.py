"""Independent measures of a result, in SimpleITK and NumPy alone."""

import numpy as np
import SimpleITK as sitk


def array(image):
    return sitk.GetArrayFromImage(image).astype(float)


def like(values, image):
    new = sitk.GetImageFromArray(values)
    new.CopyInformation(image)
    return new


def inner_points(image, reach=0.5, count=200):
    """Seeded physical points within the middle `reach` of each side."""
    fractions = 0.5 + reach * (np.random.default_rng(0).random((count, image.GetDimension())) - 0.5)
    return np.array([image.TransformContinuousIndexToPhysicalPoint(f * image.GetSize()) for f in fractions])


def moved(transform, points):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


def mean_distance(a, b):
    return np.linalg.norm(a - b, axis=1).mean()


def determinants(transform, image):
    n = image.GetDimension()
    field = sitk.TransformToDisplacementField(
        transform, sitk.sitkVectorFloat64, image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    )
    voxels = array(field) @ np.linalg.inv(np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing()).T
    return np.linalg.det(np.stack(np.gradient(voxels, axis=tuple(reversed(range(n)))), -1) + np.eye(n))


def known_warp(image, amplitude_mm, seed=0):
    """A smooth random transform on the grid of `image`, with a turn and a shift."""
    n, rng = image.GetDimension(), np.random.default_rng(seed)
    bend = sitk.BSplineTransformInitializer(image, [3] * n)
    bend.SetParameters(rng.normal(0, amplitude_mm, bend.GetNumberOfParameters()).tolist())
    turn = sitk.AffineTransform(n)
    turn.SetCenter(inner_points(image, 0, 1)[0].tolist())
    turn.Rotate(0, 1, 0.08)
    turn.Translate([amplitude_mm] * n)
    return sitk.CompositeTransform([turn, bend])
