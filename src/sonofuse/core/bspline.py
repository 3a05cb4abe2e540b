"""Free-form deformation by cubic B-splines, with ITK's conventions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import SimpleITK as sitk

from sonofuse.core.grid import Grid
from sonofuse.core.lanes import lane, put, quad
from sonofuse.core.parallel import in_chunks, inline, kernel

_INVERSE_ITERATIONS = 60
_INVERSE_TOLERANCE = 1e-3  # mm


@dataclass(frozen=True, eq=False, repr=False)
class BSpline:
    """Moves each point by a smooth displacement, which is zero where fewer than 4×4×4 knots surround it."""

    knots: Grid
    coefficients: np.ndarray
    """Shape (z, y, x, 3): a displacement in LPS millimetres for each knot."""

    def __call__(self, points: ArrayLike) -> np.ndarray:
        points = np.asarray(points, float)
        return points + displacements(self.coefficients, self.locate(points)).reshape(points.shape)

    def locate(self, points: np.ndarray) -> np.ndarray:
        """Points as the continuous knot indices that `displacements` and `spread` take."""
        return np.ascontiguousarray(self.knots.to_indices(points.reshape(-1, 3)))

    def inverse(self) -> BSpline:
        """The spline, on knots twice as dense, that undoes this one at each of its knots."""
        knots = Grid.from_affine(
            2 * np.array(self.knots.size) - 1, self.knots.affine @ np.diag([0.5] * 3 + [1])
        )
        targets = knots.points()
        sources, open_rows = targets.copy(), np.arange(len(targets))
        for _ in range(_INVERSE_ITERATIONS):
            miss = targets[open_rows] - self(sources[open_rows])
            sources[open_rows] += 0.7 * miss  # damped, so that it converges where space is stretched
            open_rows = open_rows[np.abs(miss).max(axis=1) > _INVERSE_TOLERANCE]
            if not len(open_rows):
                break
        values = (sources - targets).reshape(*knots.shape, 3)
        at_knots = [(4 * np.eye(n) + np.eye(n, k=1) + np.eye(n, k=-1)) / 6 for n in knots.shape]
        return BSpline(knots, along_axes([np.linalg.inv(matrix) for matrix in at_knots], values))

    def to_sitk(self) -> Any:
        knots, spline = self.knots, sitk.BSplineTransform(3)
        spline.SetFixedParameters([*knots.size, *knots.origin, *knots.step, *knots.direction.ravel()])
        spline.SetParameters(np.moveaxis(self.coefficients, 3, 0).ravel().tolist())
        return spline

    def __repr__(self) -> str:
        longest = np.linalg.norm(self.coefficients, axis=3).max()
        return f"BSpline(knots {self.knots.step.mean():.0f} mm apart, moves up to {longest:.1f} mm)"


def along_axes(matrices: list[np.ndarray], field: np.ndarray) -> np.ndarray:
    """Multiply a (z, y, x, 3) field by one matrix along each of its first three axes."""
    along_z, along_y, along_x = matrices
    field = along_x @ field
    field = (along_y @ field.reshape(*field.shape[:2], -1)).reshape(len(field), -1)
    return (along_z @ field).reshape(len(along_z), len(along_y), len(along_x), 3)


def displacements(coefficients: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The spline's value at continuous knot indices."""
    out = np.zeros((len(indices), 3))
    coefficients = np.require(coefficients, float, ("C", "W"))
    in_chunks(_gather, len(indices), coefficients, indices, out, chunks=1 + len(indices) // 20_000)
    return out


def spread(vectors: np.ndarray, indices: np.ndarray, knots: Grid) -> np.ndarray:
    """The transpose of `displacements`: turns a gradient at points into a gradient at the knots."""
    return _scatter(vectors, indices, knots.shape)


@inline
def _basis(index: float) -> tuple[int, tuple[float, float, float, float]]:
    """The first of the four knots around an index, and their weights."""
    cell = np.floor(index)
    t = index - cell
    s = 1 - t
    weights = (s * s * s / 6, t * t * (t / 2 - 1) + 2 / 3, s * s * (s / 2 - 1) + 2 / 3, t * t * t / 6)
    return int(cell) - 1, weights


@inline
def _surrounded(indices: np.ndarray, row: int, shape: tuple[int, ...]) -> bool:
    x, y, z = indices[row, 0], indices[row, 1], indices[row, 2]
    return 1 <= x < shape[2] - 2 and 1 <= y < shape[1] - 2 and 1 <= z < shape[0] - 2


@kernel
def _gather(start: int, stop: int, coefficients: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    """Four knots along x are twelve numbers in a row, so three quads."""
    _, ny, nx, _ = coefficients.shape
    for row in range(start, stop):
        if not _surrounded(indices, row, coefficients.shape):
            continue
        (x, wx), (y, wy), (z, wz) = _basis(indices[row, 0]), _basis(indices[row, 1]), _basis(indices[row, 2])
        a = b = c = quad(coefficients, 0, 0)
        for k in range(4):
            for j in range(4):
                at, weight = 3 * (((z + k) * ny + y + j) * nx + x), wz[k] * wy[j]
                a = a + weight * quad(coefficients, at, 4)
                b = b + weight * quad(coefficients, at + 4, 4)
                c = c + weight * quad(coefficients, at + 8, 4)
        out[row, 0] = wx[0] * lane(a, 0) + wx[1] * lane(a, 3) + wx[2] * lane(b, 2) + wx[3] * lane(c, 1)
        out[row, 1] = wx[0] * lane(a, 1) + wx[1] * lane(b, 0) + wx[2] * lane(b, 3) + wx[3] * lane(c, 2)
        out[row, 2] = wx[0] * lane(a, 2) + wx[1] * lane(b, 1) + wx[2] * lane(c, 0) + wx[3] * lane(c, 3)


@kernel
def _scatter(vectors: np.ndarray, indices: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    nz, ny, nx = shape
    sums, twelve = np.zeros((nz, ny, nx, 3)), np.empty(12)
    for row in range(len(indices)):
        if not _surrounded(indices, row, shape):
            continue
        (x, wx), (y, wy), (z, wz) = _basis(indices[row, 0]), _basis(indices[row, 1]), _basis(indices[row, 2])
        for i in range(12):
            twelve[i] = wx[i // 3] * vectors[row, i % 3]
        a, b, c = quad(twelve, 0, 4), quad(twelve, 4, 4), quad(twelve, 8, 4)
        for k in range(4):
            for j in range(4):
                at, weight = 3 * (((z + k) * ny + y + j) * nx + x), wz[k] * wy[j]
                put(sums, at, 4, quad(sums, at, 4) + weight * a)
                put(sums, at + 4, 4, quad(sums, at + 4, 4) + weight * b)
                put(sums, at + 8, 4, quad(sums, at + 8, 4) + weight * c)
    return sums
