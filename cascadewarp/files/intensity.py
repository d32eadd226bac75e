"""What an image's numbers mean: its range, its background, and whether it is CT."""

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.header import read_header

AIR_HU = -1000
MAX_LABELS = 1000
LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)  # a mean would merge red and green labels
_SAMPLES = 200_000


def sample_array(values: np.ndarray) -> np.ndarray:
    """The values on a sparse regular grid, which is enough for any statistic."""
    step = max(1, round((values.size / _SAMPLES) ** (1 / values.ndim)))
    return values[(slice(None, None, step),) * values.ndim].astype(np.float32).ravel()


def sample_values(image: sitk.Image) -> np.ndarray:
    sparse = sample_array(sitk.GetArrayViewFromImage(image))
    return sparse[np.isfinite(sparse)]


def hounsfield_offset(image: sitk.Image) -> float | None:
    """What to add to a CT's values to get Hounsfield units: 0, -1000 or -1024. None for any other image.

    A stated modality decides whether it is CT; without one the pixels do.
    """
    stated = read_header(image).modality
    if image.GetDimension() == 2 or stated not in (None, "OT", "CT") or not (values := sample_values(image)).size:
        return None
    if _is_shifted_ct(values):
        return -_stored_shift(values)
    has_tissues = (values < -60).mean() > 0.02 and _share(values, 15, 200) > 0.01  # fat or air, and soft tissue
    return 0.0 if stated == "CT" or has_tissues else None


def is_ct(image: sitk.Image) -> bool:
    return hounsfield_offset(image) is not None


def background_value(image: sitk.Image) -> float:
    """What lies beyond the image, in its own units: air in CT, else its darkest value."""
    darkest, offset = float(sample_values(image).min()), hounsfield_offset(image)
    return darkest if offset is None else max(darkest, AIR_HU - offset)


def are_labels(voxels: np.ndarray) -> bool:
    """Whether an array has few values, all whole, in flat regions that are not the steps of a smooth slope."""
    rows = voxels.reshape(-1, voxels.shape[-1])
    rows = rows[rows.any(1)]
    rows = rows[:: max(1, len(rows) // 500)]
    values = np.unique(rows)
    if len(values) > MAX_LABELS or (values % 1 != 0).any() or (len(values) >= 8 and _is_graded(rows)):
        return False
    filled = rows[:, 1:] != 0
    return len(values) <= 16 or bool((rows[:, 1:] == rows[:, :-1])[filled].mean() > 0.6)


def _is_graded(rows: np.ndarray) -> bool:
    """Whether values climb and fall through their neighbors in long runs, as a dose in whole numbers does.

    Labels follow each other in any order, or else rise across the image without falling again.
    """
    changes = np.diff(rows.astype(np.float32))
    row, column = changes.nonzero()
    signs = np.sign(changes[row, column])
    runs = (signs[2:] + signs[1:-1] + signs[:-2])[row[2:] == row[:-2]]
    if not runs.size:
        return False
    rising, falling = (runs == 3).mean(), (runs == -3).mean()
    has_single_steps = (np.abs(changes[row, column]) == 1).mean() > 0.75
    return bool(min(rising, falling) > 0.05 and (rising + falling > 0.4 or has_single_steps))


def _share(values: np.ndarray, low: float, high: float) -> float:
    return float(((values > low) & (values < high)).mean())


def _is_shifted_ct(values: np.ndarray) -> bool:
    """Whether the body lies in one narrow band round 1000, with some bone beyond it.

    An MR may have its tissues there too, but they spread over the whole scale.
    """
    values = values[(values > values.min()) & (values > 450)]  # the lowest is padding, or the end of a window
    if values.size < 100:
        return False
    tissue = _share(values, 850, 1150)
    return (
        tissue > 0.55
        and _share(values, 600, 850) < 0.15 * tissue
        and _share(values, 1000, 1120) > 0.12 * tissue
        and _share(values, 1250, 4200) > 0.004 * tissue
    )


def _stored_shift(values: np.ndarray) -> float:
    """1000 or 1024, by the air if that lies at 0, and else by the peak of fat, which lies near -100 HU."""
    air = values[(np.abs(values) < 60) & (values != 0)]  # 0 may be padding under either shift
    if air.size > 0.02 * values.size and abs(np.median(air)) < 8:
        return 1000.0
    counts, edges = np.histogram(values[values > values.min()], np.arange(840, 981))
    fat = edges[np.convolve(counts, np.hanning(31), "same").argmax()]
    return 1024.0 if fat > 911 else 1000.0
