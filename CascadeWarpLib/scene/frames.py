"""Between Slicer's world (RAS) and the engine's physical space: LPS for a volume, the picture plane for a slice."""

import numpy as np

from CascadeWarpLib.scene.images import Grid

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

# World directions of "right" and "down" on screen in Slicer's sagittal, coronal and axial views.
_SCREEN_AXES = np.array([[[0, -1, 0], [0, 0, -1]], [[-1, 0, 0], [0, 0, -1]], [[-1, 0, 0], [0, -1, 0]]], float)


def engineToWorld(grid: Grid) -> np.ndarray:
    """A rigid 4x4 matrix. A single slice lies at z = 0, with x to the right and y down as the nearest view shows it."""
    if grid.flatAxis is None:
        return LPS_TO_RAS
    normal = _unit(np.cross(*np.delete(grid.ijkToWorld[:3, :3], grid.flatAxis, axis=1).T))
    right, down = _SCREEN_AXES[np.abs(normal).argmax()]
    normal *= np.sign(normal @ np.cross(right, down))
    right = _unit(right - (right @ normal) * normal)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([right, np.cross(normal, right), normal, (grid.ijkToWorld[:3, 3] @ normal) * normal])
    return matrix


def toEngine(name: str, voxels: np.ndarray, grid: Grid) -> dict[str, np.ndarray]:
    """The arrays that carry an image to the worker; a single slice loses its third axis."""
    indexToEngine = np.linalg.inv(engineToWorld(grid)) @ grid.ijkToWorld
    if grid.flatAxis is not None:
        voxels = voxels.squeeze(2 - grid.flatAxis)
        indexToEngine = np.delete(np.delete(indexToEngine, 2, axis=0), grid.flatAxis, axis=1)
    return {name: voxels, f"{name}.grid": indexToEngine}


def fromEngine(name: str, arrays: dict[str, np.ndarray], like: Grid) -> tuple[np.ndarray, Grid]:
    """Takes voxels [k, j, i] and their grid out of the worker's arrays. They lie with the image on `like`."""
    voxels, indexToEngine = arrays.pop(name), arrays.pop(f"{name}.grid")
    ijkToWorld = engineToWorld(like) @ liftMatrix(indexToEngine)
    if like.flatAxis is not None:
        voxels = np.expand_dims(voxels, 2 - like.flatAxis)
        across = like.ijkToWorld[:, like.flatAxis]
        ijkToWorld = np.insert(np.delete(ijkToWorld, 2, axis=1), like.flatAxis, across, axis=1)
    return voxels, Grid(voxels.shape[2::-1], ijkToWorld)


def pointsToEngine(pointsWorld: np.ndarray, grid: Grid) -> np.ndarray:
    """From [count, 3] to [count, dimension], for points that lie with the image on `grid`."""
    toWorld = engineToWorld(grid)  # rigid, so its transpose undoes it
    return (pointsWorld - toWorld[:3, 3]) @ toWorld[:3, : grid.dimension]


def pointsFromEngine(points: np.ndarray, grid: Grid) -> np.ndarray:
    toWorld = engineToWorld(grid)
    return points @ toWorld[:3, : grid.dimension].T + toWorld[:3, 3]


def flattenMatrix(matrix: np.ndarray, dimension: int) -> np.ndarray:
    """The reverse of `liftMatrix`."""
    return matrix if dimension == 3 else np.delete(np.delete(matrix, 2, axis=0), 2, axis=1)


def liftMatrix(matrix: np.ndarray) -> np.ndarray:
    """A homogeneous 2D or 3D matrix as a 3D one; a 2D one leaves z alone."""
    kept = [0, 1, 3] if len(matrix) == 3 else [0, 1, 2, 3]
    lifted = np.eye(4)
    lifted[np.ix_(kept, kept)] = matrix
    return lifted


def liftField(field: np.ndarray) -> np.ndarray:
    """Displacements [y, x, 2] or [z, y, x, 3] as [z, y, x, 3]."""
    return field if field.ndim == 4 else np.pad(field[np.newaxis], [(0, 0), (0, 0), (0, 0), (0, 1)])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
