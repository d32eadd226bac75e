"""Between the closed contours of one plane and its pixels. Points are ``(count, 2)``: column and row."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

_LINES_PER_ROW = 32
_HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


def covered_share(contours: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """How much of each pixel lies within an odd number of `contours`, so that a contour within another is a hole."""
    starts, ends = np.concatenate(contours), np.concatenate([np.roll(points, -1, 0) for points in contours])
    start_lines, end_lines = ((points[:, 1] + 0.5) * _LINES_PER_ROW - 0.5 for points in (starts, ends))
    first = np.ceil(np.minimum(start_lines, end_lines)).astype(int)
    counts = np.ceil(np.maximum(start_lines, end_lines)).astype(int) - first
    edge = np.repeat(np.arange(len(starts)), counts)
    line = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
    along = (line - start_lines[edge]) / (end_lines - start_lines)[edge]
    across = starts[edge, 0] + along * (ends - starts)[edge, 0] + 0.5
    width = shape[1] + 1
    order = np.argsort(line * width + across)  # each line is crossed an even number of times: in, out, in, out
    line, across = line[order], across[order]
    column = across.astype(int)
    pixel, weight = line // _LINES_PER_ROW * width + column, np.tile([1, -1], len(order) // 2) / _LINES_PER_ROW
    beyond = weight * (across - column)
    changes = np.bincount(np.r_[pixel, pixel + 1], np.r_[weight - beyond, beyond], shape[0] * width)
    return changes.reshape(-1, width).cumsum(1)[:, :-1].astype(np.float32)


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """One contour for each island, with the area of its pixels.

    Holes are joined to it by channels without width. That is the standard's keyhole technique, which is read alike by
    programs that add nested contours and by those that subtract them.
    """
    islands, _ = ndimage.label(mask)
    contours = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(islands), 1):
        contour, *holes = sorted(_loops(islands[rows, columns] == number), key=_area, reverse=True)
        for hole in holes:
            distances, nearest = KDTree(contour).query(hole)
            inner, outer = distances.argmin(), nearest[distances.argmin()]
            contour = np.concatenate([contour[: outer + 1], hole[inner:], hole[: inner + 1], contour[outer:]])
        contours.append(contour + np.array([columns.start, rows.start]))
    return contours


def _loops(island: np.ndarray) -> list[np.ndarray]:
    """The borders of an island, through the middles of its pixels' edges. Those of holes have a negative area."""
    padded = np.pad(island, 1)
    beyond = padded[:-2, 1:-1], padded[1:-1, 2:], padded[2:, 1:-1], padded[1:-1, :-2]
    first_corners = (0, 0), (1, 0), (1, 1), (0, 1)
    # Each edge between the island and the rest, as the corner where it starts and its heading.
    edges = {
        (column + right, row + down, heading)
        for heading, (neighbor, (right, down)) in enumerate(zip(beyond, first_corners))
        for row, column in np.argwhere(island & ~neighbor).tolist()
    }
    steps, left, loops = _HEADINGS.tolist(), set(edges), []
    for edge in sorted(edges):
        walk = []
        while edge in left:
            left.remove(edge)
            walk.append(edge)
            x, y, heading = edge
            turns = ((x + steps[heading][0], y + steps[heading][1], (heading + turn) % 4) for turn in (1, 0, 3))
            edge = next(turn for turn in turns if turn in edges)
        if walk:
            loops.append(_smoothed(np.array(walk)))
    return loops


def _smoothed(walk: np.ndarray) -> np.ndarray:
    """A walk along pixel edges without its corners, and widened by the half pixel of area that they held."""
    corners = walk[:, :2] - 0.5
    middles = corners + _HEADINGS[walk[:, 2]] / 2
    bends = (np.roll(middles, 1, 0) + np.roll(middles, -1, 0) != 2 * middles).any(1)
    middles, center = middles[bends], middles.mean(0)
    return center + (middles - center) * np.sqrt(_area(corners) / _area(middles))


def _area(points: np.ndarray) -> float:
    x, y = points.T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
