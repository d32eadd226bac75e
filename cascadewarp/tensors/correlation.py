"""Normalized cross-correlation (NCC), over the whole image and in Gaussian windows."""

import torch
from torch import Tensor

from cascadewarp.tensors.filters import blur

_ROUNDING = 2e-6  # above the error of a variance in float32


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """One number per batch entry; `weight` has one channel."""
    return (values.mean(1, keepdim=True) * weight).flatten(1).sum(1) / weight.flatten(1).sum(1).clamp(min=1e-6)


def mean_and_deviation(image: Tensor, weight: Tensor) -> tuple[float, float]:
    """Of a single image, weighted."""
    mean = float(weighted_mean(image, weight))
    return mean, float(weighted_mean((image - mean).square(), weight).sqrt())


def global_ncc(fixed: Tensor, warped: Tensor, weight: Tensor) -> Tensor:
    """One number per batch entry."""
    a, b = (image - weighted_mean(image, weight).view(-1, *[1] * (image.ndim - 1)) for image in (fixed, warped))
    return weighted_mean(a * b, weight) * (weighted_mean(a * a, weight) * weighted_mean(b * b, weight) + 1e-12).rsqrt()


class LocalNCC:
    """Correlation with one fixed image, whose moments are computed once. Contrast below `noise` counts as none."""

    def __init__(self, fixed: Tensor, sigma_voxels: float, noise: float) -> None:
        self.fixed, self.sigma_voxels, self.noise = fixed, sigma_voxels, noise
        self.fixed_mean = blur(fixed, sigma_voxels)
        self.fixed_variance = self._variance(fixed, self.fixed_mean)

    def __call__(self, warped: Tensor) -> Tensor:
        """The correlation round each voxel, in [-1, 1]."""
        _, variance, covariance = self._moments(warped)
        return covariance * (variance * self.fixed_variance).rsqrt()

    def residual(self, warped: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As a least-squares problem: the residual of `warped`, the weight of each voxel, and the correlation.

        The residual is what is left of the fixed image after a linear fit of `warped` in each window. It is zero at a
        perfect match of any gain, so that identical images do not move.
        """
        mean, variance, covariance = self._moments(warped)
        inverse_spread = (variance * self.fixed_variance).rsqrt_()
        gain = (covariance + _ROUNDING).div_(variance - (self.noise**2 - _ROUNDING))
        residual = (self.fixed - self.fixed_mean).addcmul_(mean.sub_(warped), gain).mul_(variance)
        return residual.mul_(inverse_spread), variance.reciprocal_(), covariance.mul_(inverse_spread)

    def _moments(self, warped: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean = blur(warped, self.sigma_voxels)
        covariance = torch.addcmul(blur(self.fixed * warped, self.sigma_voxels), self.fixed_mean, mean, value=-1)
        return mean, self._variance(warped, mean), covariance

    def _variance(self, image: Tensor, mean: Tensor) -> Tensor:
        return torch.addcmul(blur(image * image, self.sigma_voxels), mean, mean, value=-1).add_(self.noise**2)
