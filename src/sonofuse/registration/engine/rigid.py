"""Fitting a rigid motion, and a few freedoms beyond it, by following the similarity's gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonofuse.core.lanes import lane, put, quad
from sonofuse.core.parallel import kernel
from sonofuse.core.transforms import Affine, cross_matrix
from sonofuse.registration.engine.optimise import quasi_newton
from sonofuse.registration.engine.similarity import Level, Match

LEAST_POINTS = 50
"""With less overlap than this there is nothing to fit."""
_UNIT, _TURNS = np.eye(3), cross_matrix(np.eye(3)) / 2
_ANCHORS = 80  # cells, which are enough to span a smooth field


class Stretch(NamedTuple):
    """A freedom beyond the rigid ones."""

    directions: np.ndarray
    """The 3×3 projection, in the scan's space, onto what may stretch."""
    cost: float
    """In similarity, per squared logarithm of the factor."""


class WallOffsets(NamedTuple):
    """The freedom of each cell's wall to move along its normal.

    Two modalities place the same wall differently: echo blurs a bright wall into the cavity and loses a faint one, and
    trabeculae hide both. The offset changes slowly along a wall. Left unexplained, it tilts and slides the fit; once
    it is explained, the wall's finer shape decides the pose.
    """

    modes: np.ndarray
    """(cell, mode)."""
    costs: np.ndarray
    """Of each mode, in similarity per square of its amount."""

    @classmethod
    def smooth(cls, level: Level, reach: float, count: int, cost: float) -> WallOffsets:
        """One offset for all walls, which is free, and the leading modes of a Gaussian process, `reach` mm wide."""
        sizes = np.maximum(np.bincount(level.cell_of, minlength=1), 1)
        centres = np.column_stack([np.bincount(level.cell_of, axis, 1) / sizes for axis in level.points.T])
        chosen = np.random.default_rng(0).permutation(len(centres))[:_ANCHORS]
        centres = (centres - centres.mean(axis=0)) / reach
        squares = (centres**2).sum(axis=1)
        likeness = np.exp(centres @ centres[chosen].T - (squares[:, None] + squares[chosen]) / 2)
        variances, shapes = (part[..., : -count - 1 : -1] for part in np.linalg.eigh(likeness[chosen]))
        modes = likeness @ (shapes / np.sqrt(np.maximum(variances, 1e-6)))
        units = 1.7 * np.sqrt((modes**2).mean(axis=0)) + 0.15  # so that all converge alike
        return cls(np.column_stack([np.ones(len(modes)), modes / units]), np.append(0, cost / units**2))


class RigidFit(NamedTuple):
    linear: Affine
    score: float
    """The mean similarity, less the costs of the freedoms that were used."""
    covered: float
    """The share of the level's points that the scan covers."""
    offsets: np.ndarray
    """Of each cell's wall, in mm."""


def refine_rigid(
    level: Level,
    start: Affine,
    stretches: Sequence[Stretch] = (),
    iterations: int = 25,
    walls: WallOffsets | None = None,
) -> RigidFit:
    """The nearest best pose to `start`. The directions of the stretches must be at right angles."""
    match = level.overlap(start)
    if len(match.points) < LEAST_POINTS:
        return RigidFit(start, 0.0, 0.0, np.zeros(level.cell_of.max(initial=0) + 1))
    objective = RigidObjective.around(match, start, stretches, walls)
    voxel = float(level.scan.grid.step.min())
    found = quasi_newton(objective, np.zeros(len(objective.costs)), 1.5 * voxel, 0.015 * voxel, iterations)
    covered = len(match.points) / len(level.points)
    return RigidFit(objective.transform(found), -objective(found)[0], covered, objective.offsets(found))


@dataclass(frozen=True, eq=False)
class RigidObjective:
    """The negated similarity, as a function of a shift, a turn, the stretches and the wall offsets.

    All are in mm of motion at the points' mean radius, so that they are equally sensitive.
    """

    match: Match
    start: Affine
    centre: np.ndarray
    arms: np.ndarray
    normals: np.ndarray
    radius: float
    directions: np.ndarray
    modes: np.ndarray
    costs: np.ndarray

    @classmethod
    def around(
        cls, match: Match, start: Affine, stretches: Sequence[Stretch] = (), walls: WallOffsets | None = None
    ) -> RigidObjective:
        middle = np.full(len(match.points), 1 / len(match.points)) @ match.points
        arms = (match.points - middle) @ start.linear.T
        normals = arms if match.normals is None else match.normals @ start.linear.T
        radius = float(np.sqrt(2 * np.vdot(arms, arms) / arms.size))
        modes, costs = walls or (np.zeros((match.cell_of[-1] + 1, 0)), np.zeros(0))
        directions = np.array([stretch.directions for stretch in stretches]).reshape(-1, 3, 3)
        costs = np.array([0] * 6 + [stretch.cost / radius**2 for stretch in stretches] + list(costs))
        return cls(match, start, start(middle), arms, normals, radius, directions, modes, costs)

    def transform(self, parameters: np.ndarray) -> Affine:
        linear = self._linear(parameters)[0]
        return Affine.from_linear(linear, parameters[:3], self.centre) @ self.start

    def offsets(self, parameters: np.ndarray) -> np.ndarray:
        return self.modes @ parameters[6 + len(self.directions) :]

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        linear, rates = self._linear(parameters)
        offsets, shift = self.offsets(parameters), self.centre + parameters[:3]

        def motion(rows: slice) -> tuple:
            walls = self.arms[rows], self.normals[rows], self.match.cell_of[rows], offsets, linear
            return _moved(*walls, shift), lambda forces: _pulls(*walls, forces)

        score, pulls = self.match.evaluate(motion)
        slope = np.concatenate([pulls[:3], rates @ pulls[3:12], pulls[12:] @ self.modes])
        return self.costs @ parameters**2 - score, 2 * self.costs * parameters - slope

    def _linear(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stretch and then the turn, in Cayley's form, and how their nine entries change with each parameter."""
        own = parameters[3 : 6 + len(self.directions)] / self.radius
        half = np.linalg.inv(_UNIT - (own[:3] @ _TURNS.reshape(3, 9)).reshape(3, 3))
        growth = np.exp(own[3:, None, None]) * self.directions
        turn, stretch = 2 * half - _UNIT, _UNIT + (growth - self.directions).sum(axis=0)
        rates = np.concatenate([half @ _TURNS @ (2 * half @ stretch), turn @ growth])
        return turn @ stretch, rates.reshape(-1, 9) / self.radius


@kernel
def _moved(
    arms: np.ndarray,
    normals: np.ndarray,
    cell_of: np.ndarray,
    offsets: np.ndarray,
    m: np.ndarray,
    shift: np.ndarray,
) -> np.ndarray:
    points, columns = np.empty_like(arms), m.T.copy()
    along_x, along_y, along_z, centre = (
        quad(columns, 0, 3),
        quad(columns, 3, 3),
        quad(columns, 6, 3),
        quad(shift, 0, 3),
    )
    for row in range(len(arms)):
        arm = quad(arms, 3 * row, 3) + offsets[cell_of[row]] * quad(normals, 3 * row, 3)
        put(
            points,
            3 * row,
            3,
            centre + lane(arm, 0) * along_x + lane(arm, 1) * along_y + lane(arm, 2) * along_z,
        )
    return points


@kernel
def _pulls(
    arms: np.ndarray,
    normals: np.ndarray,
    cell_of: np.ndarray,
    offsets: np.ndarray,
    m: np.ndarray,
    forces: np.ndarray,
) -> np.ndarray:
    """The gradient with respect to the shift, the nine entries of `m` and each cell's offset."""
    pulls = np.zeros(12 + len(offsets))
    of_x = of_y = of_z = total = along = quad(pulls, 0, 0)
    first, second, third = quad(m, 0, 3), quad(m, 3, 3), quad(m, 6, 3)
    for row in range(len(arms)):
        cell, normal, a, b, c = (
            cell_of[row],
            quad(normals, 3 * row, 3),
            forces[row, 0],
            forces[row, 1],
            forces[row, 2],
        )
        arm = quad(arms, 3 * row, 3) + offsets[cell] * normal
        of_x, of_y, of_z, total = (
            of_x + a * arm,
            of_y + b * arm,
            of_z + c * arm,
            total + quad(forces, 3 * row, 3),
        )
        along = along + normal * (a * first + b * second + c * third)
        if row == len(arms) - 1 or cell_of[row + 1] != cell:
            pulls[12 + cell], along = lane(along, 0) + lane(along, 1) + lane(along, 2), quad(pulls, 0, 0)
    put(pulls, 0, 3, total)
    put(pulls, 3, 3, of_x)
    put(pulls, 6, 3, of_y)
    put(pulls, 9, 3, of_z)
    return pulls
