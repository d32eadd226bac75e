"""Where the voxels of a SimpleITK image lie, and boxes of them."""

import numpy as np
import SimpleITK as sitk


def index_to_lps_mm(image: sitk.Image) -> np.ndarray:
    """Homogeneous, for indices in the order of the image's array. It is sheared where the gantry was tilted."""
    n = image.GetDimension()
    matrix = np.eye(n + 1)
    matrix[:n, :n] = (np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing())[:, ::-1]
    matrix[:n, n] = image.GetOrigin()
    return matrix


def voxel_mm3(image: sitk.Image) -> float:
    return abs(float(np.linalg.det(index_to_lps_mm(image))))


def box_around(image: sitk.Image, center_mm: np.ndarray, reach_mm: float) -> tuple[slice, ...]:
    """The voxels of the image's array that hold a ball; the box is empty where the ball misses the image."""
    to_index, shape = np.linalg.inv(index_to_lps_mm(image)), image.GetSize()[::-1]
    middle = to_index[:-1] @ [*center_mm, 1]
    reach = reach_mm * np.linalg.norm(to_index[:-1, :-1], axis=1) + 1
    low, high = np.clip(middle - reach, 0, shape).astype(int), np.clip(middle + reach + 1, 0, shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist()))


def image_in_box(values: np.ndarray, image: sitk.Image, box: tuple[slice, ...]) -> sitk.Image:
    """`values` as an image that lies on those voxels of `image`."""
    piece = sitk.GetImageFromArray(values, isVector=False)
    piece.SetSpacing(image.GetSpacing())
    piece.SetDirection(image.GetDirection())
    piece.SetOrigin((index_to_lps_mm(image) @ [*(side.start for side in box), 1])[:-1].tolist())
    return piece
