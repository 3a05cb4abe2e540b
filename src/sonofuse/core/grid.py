"""Where voxels lie in space.

Points are (x, y, z) in LPS millimetres. Sizes, spacings and voxel indices are x first too; only arrays of
voxels are ordered (z, y, x), as in SimpleITK. A 2D image is a volume one slice thick.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.transforms import Affine, affine_map

RAS_SIGNS = np.array([-1.0, -1.0, 1.0])
"""Turns RAS coordinates into LPS, and back."""
RAS_TO_LPS = np.diag([*RAS_SIGNS, 1.0])


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of an image lie: a lattice of their centres. Everything here is ordered x first.

    Parameters
    ----------
    size : tuple of int
        The number of voxels along each axis. A 2D grid is one slice thick.
    spacing : tuple of float, optional
        The distance between voxels, in mm. It is None where unknown, and lengths are then in pixels.
    origin : array of shape (3,), optional
        The centre of the first voxel, in LPS mm.
    direction : array of shape (3, 3), optional
        Its columns are the unit vectors along the x, y and z indices.

    Examples
    --------
    >>> grid = sf.Grid((10, 20, 30), (0.5, 0.5, 2))
    >>> grid
    Grid(10×20×30, 0.5×0.5×2 mm)
    >>> grid.to_points([4, 0, 3]).tolist()
    [2.0, 0.0, 6.0]
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...] | None = None
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    direction: np.ndarray = field(default_factory=lambda: np.eye(3))

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", tuple(int(n) for n in (*self.size, 1)[:3]))
        if self.spacing is not None:
            object.__setattr__(self, "spacing", tuple(float(s) for s in (*self.spacing, 1)[:3]))
        origin = np.array([*self.origin, 0][:3], float)
        direction = np.eye(3)
        direction[: len(self.direction), : len(self.direction)] = self.direction
        for name, value in ("origin", origin), ("direction", direction):
            value.flags.writeable = False
            object.__setattr__(self, name, value)

    @classmethod
    def from_affine(cls, size: Sequence[int] | np.ndarray, affine: np.ndarray) -> Grid:
        """The grid with a 4×4 matrix from voxel indices to points."""
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        return cls(tuple(size), tuple(spacing), affine[:3, 3], affine[:3, :3] / spacing)

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return 2 if self.size[2] == 1 else 3

    @property
    def is_flat(self) -> bool:
        """Whether a 2D header says all there is to say: one slice, in the plane z = 0."""
        affine = self.affine
        return self.ndim == 2 and np.allclose(affine[2], [0, 0, 1, 0]) and np.allclose(affine[:2, 2], 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an array of voxels: (z, y, x)."""
        return self.size[::-1]

    @property
    def step(self) -> np.ndarray:
        """The spacing, or one pixel where it is unknown."""
        return np.array(self.spacing or (1.0, 1.0, 1.0))

    @cached_property
    def affine(self) -> np.ndarray:
        """The 4×4 matrix from a voxel index to a point."""
        affine = np.eye(4)
        affine[:3, :3] = self.direction * self.step
        affine[:3, 3] = self.origin
        return affine

    @cached_property
    def to_index(self) -> np.ndarray:
        """The 4×4 matrix from a point to a voxel index."""
        return np.linalg.inv(self.affine)

    @property
    def centre(self) -> np.ndarray:
        """The point in the middle."""
        return self.to_points((np.array(self.size) - 1) / 2)

    @property
    def middle_points(self) -> np.ndarray:
        """The corners of the middle third, where an echo's organ usually lies."""
        return self.centre + (self.corners - self.centre) / 3

    @property
    def corners(self) -> np.ndarray:
        """The centres of the eight corner voxels."""
        return self.to_points(list(product(*((0, n - 1) for n in self.size))))

    def to_points(self, indices: ArrayLike) -> np.ndarray:
        """Voxel indices of shape (..., 3), whole or not, as points in LPS mm."""
        return affine_map(self.affine, indices)

    def to_indices(self, points: ArrayLike) -> np.ndarray:
        """Points of shape (..., 3) as fractional voxel indices."""
        return affine_map(self.to_index, points)

    def contains(self, points: ArrayLike) -> np.ndarray:
        """Whether each point lies within a voxel."""
        indices = self.to_indices(points) + 0.5
        return ((indices >= 0) & (indices < self.size)).all(axis=-1)

    def points(self, mask: np.ndarray | None = None) -> np.ndarray:
        """The centres of the voxels in a mask, or of all voxels, in raster order."""
        if mask is not None:
            return self.to_points(np.argwhere(mask)[:, ::-1])
        x, y, z = (
            np.outer(np.arange(count), axis)
            for count, axis in zip(self.size, self.affine.T[:3, :3], strict=True)
        )
        return ((y[:, None] + x).ravel() + np.tile(z + self.origin, len(x) * len(y))).reshape(-1, 3)

    def with_step(self, step: ArrayLike) -> Grid:
        """The same box and centre with another spacing. A 2D grid stays one slice thick."""
        steps = np.where(np.arange(3) < self.ndim, step, self.step)
        size = np.maximum(np.round(np.array(self.size) * self.step / steps), np.minimum(self.size, 2))
        origin = self.centre - self.direction @ ((size - 1) / 2 * steps)
        return Grid(tuple(size), tuple(steps), origin, self.direction)

    def in_blocks(self, factors: np.ndarray) -> Grid:
        """The grid of whole blocks of so many voxels (x, y, z)."""
        to_fine = Affine.from_linear(np.diag(factors), (factors - 1) / 2)
        return Grid.from_affine(np.array(self.size) // factors, self.affine @ to_fine.matrix)

    def moved(self, matrix: np.ndarray) -> Grid:
        """This grid after a 4×4 transform of space."""
        return Grid.from_affine(self.size, matrix @ self.affine)

    def cropped(self, box: Sequence[slice]) -> Grid:
        """The grid of `volume[box]`, where the slices are ordered (z, y, x) and have no stride."""
        spans = [range(n)[part] for n, part in zip(self.size, box[::-1], strict=True)]
        origin = self.to_points([span.start for span in spans])
        return replace(self, size=tuple(len(span) for span in spans), origin=origin)

    def matches(self, other: Grid) -> bool:
        """Whether the voxels coincide, up to the rounding of file headers."""
        return self.size == other.size and np.allclose(self.corners, other.corners, 0, 0.01 * self.step.min())

    def __reduce__(self) -> tuple[Any, ...]:
        return Grid, (self.size, self.spacing, self.origin, self.direction)

    def __repr__(self) -> str:
        size = "×".join(map(str, self.size[: self.ndim]))
        if self.spacing is None:
            return f"Grid({size}, spacing unknown)"
        return f"Grid({size}, {'×'.join(f'{s:.3g}' for s in self.spacing[: self.ndim])} mm)"


def bounding_box(mask: np.ndarray, margin: ArrayLike = 0) -> tuple[slice, ...]:
    """The smallest box around a volume's true voxels, widened by `margin` voxels (z, y, x) where there is room."""
    plane = np.logical_or.reduce(mask)
    spans = (np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)))
    return tuple(
        slice(max(int(span[0] - more), 0), int(span[-1] + more + 1))
        for span, more in zip(spans, np.broadcast_to(margin, 3), strict=True)
    )


def box_between(low: np.ndarray, high: np.ndarray) -> tuple[slice, ...]:
    """The slices (z, y, x) from one voxel index (x, y, z) up to another."""
    return tuple(map(slice, low[::-1], high[::-1], strict=True))


def thinning(shape: tuple[int, ...], most: int) -> tuple[slice, ...]:
    """Slices that take evenly spread voxels, up to `most` along each axis."""
    return tuple(slice(None, None, 1 + n // most) for n in shape)


def some_voxels(mask: np.ndarray, most: int) -> np.ndarray:
    """The indices (z, y, x) of those true voxels that `thinning` takes."""
    kept = thinning(mask.shape, most)
    return np.argwhere(mask[kept]) * [part.step for part in kept]


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous view. Numba compiles a kernel again for every other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
