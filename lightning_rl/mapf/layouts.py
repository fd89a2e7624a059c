"""Generated maps: square bool grids, True where blocked, whose free cells are all connected."""

import numpy as np
from scipy import ndimage

SMALLEST = 5  # the side of a map with room for any of these
_STRAIGHT = 0.8  # the chance that a maze's wall keeps its direction
_HEADINGS = ((0, 1), (1, 0), (0, -1), (-1, 0))
_SHUT_DOORS = 0.25


def maze(rng: np.random.Generator, size: int, density: float) -> np.ndarray:
    """Straight and bent walls on a lattice, which leave one-cell corridors, dead ends and loops.

    Walls grow until they cover `density` of the map, or until every post of the lattice has one,
    at about 0.4. A wall never grows into another, so none encloses anything.
    """
    side = size - 1 + size % 2
    grid = np.ones((side + 2, side + 2), bool)  # with a frame, from which walls may grow too
    inside = grid[1:-1, 1:-1]
    inside[:] = False
    while inside.mean() < density and not grid[::2, ::2].all():
        row, column = (2 * rng.integers(side // 2 + 2, size=2)).tolist()
        grid[row, column], heading = True, int(rng.integers(4))
        for _ in range(rng.integers(2, 8)):
            if rng.random() > _STRAIGHT:
                heading = int(rng.integers(4))
            down, right = _HEADINGS[heading]
            y, x = row + 2 * down, column + 2 * right
            if 0 <= y < len(grid) and 0 <= x < len(grid) and not grid[y, x]:
                grid[row + down, column + right] = grid[y, x] = True
                row, column = y, x
    for axis in (0, 1) if side < size else ():  # an even side gets one corridor of double width
        wide = 2 * rng.integers(side // 2 + 1)
        inside = np.insert(inside, wide, inside.take(wide, axis), axis)
    return inside.copy()


def rooms(rng: np.random.Generator, size: int) -> np.ndarray:
    """Rooms of 3 to 6 cells a side, with a one-cell door in most of the walls between them."""
    grid, doors = np.zeros((size, size), bool), []
    pitch = int(rng.integers(4, 8))
    lines = [list(range(rng.integers(2, min(pitch, size - 1)), size - 1, pitch)) for _ in range(2)]
    grid[lines[0]] = grid[:, lines[1]] = True
    for axis in (0, 1):
        across = lines[1 - axis]
        for line in lines[axis]:
            for before, after in zip([-1, *across], [*across, size], strict=True):
                along = int(rng.integers(before + 1, after))
                doors.append((along, line) if axis else (line, along))
                grid[doors[-1]] = False
    for index in rng.permutation(len(doors))[: int(_SHUT_DOORS * len(doors))]:
        grid[doors[index]] = True
        grid[doors[index]] = ndimage.label(~grid)[1] == 1
    return grid


def warehouse(rng: np.random.Generator, size: int) -> np.ndarray:
    """Rows of shelves, 1 or 2 cells deep and 3 to 10 long, with open floor at both ends.

    Aisles are one cell wide, or on a quarter of the maps two.
    """
    depth, length = rng.integers(1, 3), rng.integers(3, 11)
    aisle, floor = 1 + (rng.random() < 0.25), rng.integers(1, size // 6 + 2)
    cells = np.arange(size)
    rows = (cells % (depth + aisle) >= aisle) & (cells < size - 1)
    columns = ((cells - floor) % (length + aisle) < length) & (floor <= cells)
    grid = np.outer(rows, columns & (cells < size - floor))
    return grid.T.copy() if rng.random() < 0.5 else grid
