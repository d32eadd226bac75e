"""What an image's numbers mean: its range, its background, and whether it is CT."""

import numpy as np
import SimpleITK as sitk

AIR_HU = -1000
_SAMPLES = 200_000


def sample_array(values: np.ndarray) -> np.ndarray:
    """The values on a sparse regular grid, which is enough for any statistic."""
    step = max(1, round((values.size / _SAMPLES) ** (1 / values.ndim)))
    return values[(slice(None, None, step),) * values.ndim].astype(np.float32).ravel()


def sample_values(image: sitk.Image) -> np.ndarray:
    sparse = sample_array(sitk.GetArrayViewFromImage(image))
    return sparse[np.isfinite(sparse)]


def is_ct(image: sitk.Image) -> bool:
    """Whether a volume has both soft tissue and fat or air at their Hounsfield values."""
    if image.GetDimension() == 2 or not (values := sample_values(image)).size:
        return False
    return bool((values < -60).mean() > 0.02 and ((values > 15) & (values < 200)).mean() > 0.01)


def background_value(image: sitk.Image) -> float:
    """What lies beyond the image: air in CT, else its darkest value."""
    darkest = float(sample_values(image).min())
    return max(darkest, AIR_HU) if is_ct(image) else darkest
