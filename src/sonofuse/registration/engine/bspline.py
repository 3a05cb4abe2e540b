"""Fitting a B-spline deformation of the echo, ahead of a linear transform to the scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from sonofuse.core.bspline import BSpline, along_axes, displacements, spread
from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine, Chain, PointMap
from sonofuse.registration.engine.optimise import Objective, quasi_newton
from sonofuse.registration.engine.rigid import LEAST_POINTS
from sonofuse.registration.engine.similarity import Level, Match

_LEAST_JACOBIAN = 0.2
_DATA_CURVATURE = 0.02  # of a similarity, per mm² of displacement: roughly, for preconditioning only


@dataclass(frozen=True)
class Stiffness:
    """Weights of the energies that keep a deformation smooth, per volume of the compared region."""

    knots: float
    """The finest spacing of the knots, in mm."""
    bending: float
    """The paper's λ, in mm²: on the squared second derivatives."""
    stretching: float = 0.0
    """On the squared first derivatives. Bending alone leaves any shear or stretch free."""

    def at_size(self, size: float, firmness: float = 1.0) -> Stiffness:
        """In mm, from one whose unit of length is an organ of this size."""
        return Stiffness(self.knots * size, firmness * self.bending * size**2, firmness * self.stretching)


def fit_deformation(
    levels: Sequence[Level],
    linear: Affine,
    extent: Grid,
    stiffness: Stiffness,
    minimise: Callable[..., np.ndarray] = quasi_newton,
    iterations: int = 25,
) -> BSpline:
    """A deformation of `extent` that never folds. Its knots double in density from each level to the next."""
    coarsest = stiffness.knots * 2 ** (len(levels) - 1)
    size = np.ceil(np.array(extent.size) * extent.step / coarsest) + 3
    knots = Grid(
        tuple(size),
        (coarsest,) * 3,
        extent.centre - extent.direction @ ((size - 1) / 2 * coarsest),
        extent.direction,
    )
    spline = BSpline(knots, np.zeros((*knots.shape, 3)))
    for index, level in enumerate(levels):
        spline = _subdivided(spline) if index else spline
        match = level.overlap(Chain((spline, linear)))
        if len(match.points) >= LEAST_POINTS:
            objective, warp = deformation_objective(match, spline, linear, stiffness)
            spline = warp(minimise(objective, np.zeros(spline.coefficients.size), 1.0, 0.002, iterations))
    return unfolded(_faded(spline))


def unfolded(spline: BSpline) -> BSpline:
    """Scaled back until it comes nowhere near folding."""
    while _nearly_folds(spline):
        spline = BSpline(spline.knots, 0.8 * spline.coefficients)
    return spline


def deformation_objective(
    match: Match, start: BSpline, linear: Affine, stiffness: Stiffness
) -> tuple[Objective, Callable[[np.ndarray], BSpline]]:
    """-similarity + energy, and the spline, as functions of a change to `start`.

    The change is in smooth modes, each scaled by its stiffness, so that wide and fine motions converge alike.
    """
    knots, step = start.knots, start.knots.step[0]
    indices, placed = start.locate(match.points), linear(match.points)
    volume = (
        4 / 3 * np.pi * (5 / 3 * match.points.var(axis=0).sum()) ** 1.5
    )  # of a ball as spread as the points
    weights = np.array([stiffness.stretching * step, stiffness.bending / step]) / volume
    modes, squares = zip(*(_modes(n) for n in knots.shape), strict=True)
    frequency = squares[0][:, None, None] + squares[1][:, None] + squares[2]
    curvature = (
        2 * (weights[0] * frequency + weights[1] * frequency**2) + _DATA_CURVATURE * step**3 / volume / 8
    )
    scales = np.sqrt(curvature.min() / curvature)[..., None] * 12

    def coefficients(change: np.ndarray) -> np.ndarray:
        return start.coefficients + along_axes(list(modes), scales * change.reshape(start.coefficients.shape))

    def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
        current = coefficients(change)
        turned = current @ linear.linear.T
        score, pull = match.evaluate(
            lambda rows: (
                placed[rows] + displacements(turned, indices[rows]),
                lambda forces: spread(forces, indices[rows], knots),
            )
        )
        resistance = energy_gradient(current, *weights)
        slope = scales * along_axes([mode.T for mode in modes], resistance - pull @ linear.linear)
        return np.vdot(current, resistance) / 2 - score, slope.ravel()

    return objective, lambda change: BSpline(knots, coefficients(change))


def energy_gradient(coefficients: np.ndarray, stretching: float, bending: float) -> np.ndarray:
    """The gradient of the weighted integrals of squared first and second derivatives, in knot units."""
    (z0, z1, z2), (y0, y1, y2), (x0, x1, x2) = (_gram(n) for n in coefficients.shape[:3])
    terms = [
        [z0, y0, stretching * x1 + bending * x2],
        [z0, stretching * y1 + bending * y2, x0],
        [stretching * z1 + bending * z2, y0, x0],
        [2 * bending * z0, y1, x1],
        [2 * bending * z1, y0, x1],
        [2 * bending * z1, y1, x0],
    ]
    return 2 * sum((along_axes(matrices, coefficients) for matrices in terms), np.zeros(1))


def jacobians(transform: PointMap, points: np.ndarray) -> np.ndarray:
    """The factor by which a transform changes volume at each point. It folds where that is not positive."""
    here = transform(points)
    a, b, c = ((transform(points + 0.01 * axis) - here) / 0.01 for axis in np.eye(3))
    return (np.cross(a, b) * c).sum(axis=1)


@cache
def _gram(count: int) -> np.ndarray:
    """Integrals of the products of the basis functions, of their first and of their second derivatives."""
    powers = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
    integrals = 1 / (1 + np.add.outer(range(4), range(4)))
    grams = np.zeros((3, count, count))
    for order in range(3):
        for cell in range(count - 3):
            grams[order, cell : cell + 4, cell : cell + 4] += powers @ integrals @ powers.T
        powers = powers @ np.diag([1, 2, 3], -1)
    return grams


@cache
def _modes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal cosines over a row of knots, as columns, and their squared frequencies."""
    frequencies = np.pi * np.arange(count) / count
    cosines = np.cos(np.outer(np.arange(count) + 0.5, frequencies))
    return cosines / np.linalg.norm(cosines, axis=0), 2 - 2 * np.cos(frequencies)


def _subdivided(spline: BSpline) -> BSpline:
    """The same deformation on knots twice as dense."""
    matrices = []
    for count in spline.knots.shape:
        distance = np.abs(np.arange(2 * count - 3)[:, None] + 1 - 2 * np.arange(count))
        matrices.append(np.array([6, 4, 1, 0])[np.minimum(distance, 3)] / 8)
    affine = spline.knots.affine @ Affine.from_linear(np.eye(3) / 2, 0.5).matrix
    return BSpline(
        Grid.from_affine(2 * np.array(spline.knots.size) - 3, affine),
        along_axes(matrices, spline.coefficients),
    )


def _faded(spline: BSpline, rings: int = 3) -> BSpline:
    """With rings of still knots around it, so that it fades out instead of stopping dead at its border."""
    affine = spline.knots.affine @ Affine.from_linear(np.eye(3), -rings).matrix
    knots = Grid.from_affine(np.array(spline.knots.size) + 2 * rings, affine)
    return BSpline(knots, np.pad(spline.coefficients, [(rings, rings)] * 3 + [(0, 0)]))


def _nearly_folds(spline: BSpline) -> bool:
    """A spline is never steeper than its coefficients, which settles most cases without evaluating it."""
    step = spline.knots.step[0]
    steepest = (
        sum((np.diff(spline.coefficients, axis=axis) ** 2).sum(axis=3).max() for axis in range(3)) ** 0.5
        / step
    )
    if (1 - steepest) ** 3 > _LEAST_JACOBIAN:
        return False
    return bool(jacobians(spline, spline.knots.with_step(step / 2).points()).min() < _LEAST_JACOBIAN)
