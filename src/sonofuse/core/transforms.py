"""Maps from points to points, in LPS millimetres."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
lazy import SimpleITK as sitk

_MANY = 600  # coordinates


class Transform(Protocol):
    def __call__(self, points: ArrayLike) -> np.ndarray:
        """Map one point, or a row of (x, y, z) for each of many."""

    def inverse(self) -> Transform:
        """The transform that maps the points back."""

    def to_sitk(self) -> Any:
        """The SimpleITK transform whose `TransformPoint` does the same."""


type PointMap = Callable[[np.ndarray], np.ndarray]
"""A transform of which only the mapping is needed."""


@dataclass(frozen=True, eq=False, repr=False)
class Affine:
    """A 4×4 matrix. `a @ b` applies `b` first."""

    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))

    @classmethod
    def from_linear(
        cls, linear: ArrayLike, shift: ArrayLike = 0.0, about: ArrayLike = (0.0, 0.0, 0.0)
    ) -> Affine:
        """Apply a 3×3 matrix about a point, then a shift."""
        matrix = np.eye(4)
        matrix[:3, :3] = linear
        matrix[:3, 3] = np.add(about, shift) - matrix[:3, :3] @ np.asarray(about, float)
        return cls(matrix)

    @property
    def linear(self) -> np.ndarray:
        return self.matrix[:3, :3]

    @property
    def shift(self) -> np.ndarray:
        return self.matrix[:3, 3]

    def __call__(self, points: ArrayLike) -> np.ndarray:
        return affine_map(self.matrix, points)

    def __matmul__(self, first: Affine) -> Affine:
        return Affine(self.matrix @ first.matrix)

    def inverse(self) -> Affine:
        return Affine(np.linalg.inv(self.matrix))

    @property
    def degrees(self) -> float:
        """The angle of the nearest rotation."""
        left, _, right = np.linalg.svd(self.linear)
        return float(np.degrees(np.arccos(np.clip((np.trace(left @ right) - 1) / 2, -1, 1))))

    def to_sitk(self) -> Any:
        return sitk.AffineTransform(self.linear.ravel().tolist(), self.shift.tolist())

    def __repr__(self) -> str:
        scales = np.linalg.svd(self.linear, compute_uv=False)
        scaling = "" if np.allclose(scales, 1) else f", scale {scales.min():.3g} to {scales.max():.3g}"
        turn = f"turn {self.degrees:.1f}°" if np.linalg.det(self.linear) > 0 else "mirror"
        return f"Affine({turn}, shift {np.linalg.norm(self.shift):.1f} mm{scaling})"


@dataclass(frozen=True, eq=False, repr=False)
class Chain:
    """Transforms applied in the order listed."""

    steps: tuple[Transform, ...]

    def __call__(self, points: ArrayLike) -> np.ndarray:
        mapped = np.asarray(points, float)
        for step in self.steps:
            mapped = step(mapped)
        return mapped

    def inverse(self) -> Chain:
        return Chain(tuple(step.inverse() for step in reversed(self.steps)))

    def to_sitk(self) -> Any:
        composite = sitk.CompositeTransform(3)
        for step in reversed(self.steps or (Affine(),)):  # ITK applies the last one first
            composite.AddTransform(step.to_sitk())
        composite.FlattenTransform()
        return composite

    def __repr__(self) -> str:
        return f"Chain({', then '.join(map(repr, self.steps))})"


def affine_map(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Points of shape (..., 3) through a 4×4 matrix."""
    mapped = np.asarray(points, float) @ np.ascontiguousarray(matrix[:3, :3].T)
    if mapped.size < _MANY:
        return mapped + matrix[:3, 3]
    for axis in range(3):  # NumPy would loop over each row of three, at several times the cost
        mapped[..., axis] += matrix[axis, 3]
    return mapped


def distance(one: PointMap, other: PointMap, points: np.ndarray) -> float:
    """How far apart two transforms put some points, on average."""
    return float(np.linalg.norm(one(points) - other(points), axis=1).mean())


def cross_matrix(vectors: ArrayLike) -> np.ndarray:
    """The matrices `m` for which `m @ w` is the cross product of each vector with `w`."""
    v = np.asarray(vectors, float)
    matrices = np.zeros((*v.shape, 3))
    matrices[..., (2, 0, 1), (1, 2, 0)] = v
    matrices[..., (1, 2, 0), (2, 0, 1)] = -v
    return matrices


def rotation(vectors: ArrayLike) -> np.ndarray:
    """The 3×3 rotations about each vector, by its length in radians."""
    cross = cross_matrix(vectors)
    turns = np.linalg.norm(np.asarray(vectors, float), axis=-1)[..., None, None] / np.pi
    return np.eye(3) + np.sinc(turns) * cross + np.sinc(turns / 2) ** 2 / 2 * (cross @ cross)


def random_rotation(rng: np.random.Generator) -> np.ndarray:
    """A rotation drawn uniformly from all rotations."""
    quaternion = rng.normal(size=4)
    sine = np.linalg.norm(quaternion[1:])
    return rotation(quaternion[1:] / sine * 2 * np.arctan2(sine, quaternion[0]))


def fit_rigid(source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None) -> Affine:
    """The rotation and shift that take `source` closest to `target`. Never a mirror image."""
    source_mean, target_mean = np.average(source, 0, weights), np.average(target, 0, weights)
    weighted = (target - target_mean).T * (1.0 if weights is None else weights)
    left, _, right = np.linalg.svd(weighted @ (source - source_mean))
    left[:, 2] *= np.linalg.det(left @ right)
    return Affine.from_linear(left @ right, target_mean - source_mean, source_mean)
