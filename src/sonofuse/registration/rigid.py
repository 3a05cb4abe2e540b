"""Fitting a rigid motion by following the similarity's gradient."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sonofuse.core.transforms import Affine, cross_matrix, rotation
from sonofuse.registration.optimise import Objective, quasi_newton
from sonofuse.registration.similarity import Level, Match

LEAST_POINTS = 50
"""With less overlap than this there is nothing to fit."""


class Stretch(NamedTuple):
    """A freedom beyond the rigid ones."""

    directions: np.ndarray
    """The 3×3 projection, in the scan's space, onto what may stretch."""
    cost: float
    """In similarity, per squared logarithm of the factor."""


class Spring(NamedTuple):
    """A pull of a point of the echo towards a plane of the scan, which lets go when they are far apart."""

    point: np.ndarray
    target: np.ndarray
    normal: np.ndarray
    strength: float
    """In similarity, for a gap of about `reach`."""
    reach: float


def refine_rigid(
    level: Level,
    start: Affine,
    stretches: Sequence[Stretch] = (),
    springs: Sequence[Spring] = (),
    iterations: int = 25,
) -> Affine:
    """The nearest best pose to `start`. The directions of the stretches must be at right angles."""
    match = level.overlap(start)
    if len(match.points) < LEAST_POINTS:
        return start
    objective, transform = rigid_objective(match, start, stretches, springs)
    voxel = float(level.scan.grid.step.min())
    return transform(
        quasi_newton(objective, np.zeros(6 + len(stretches)), 1.5 * voxel, 0.01 * voxel, iterations)
    )


def rigid_objective(
    match: Match, start: Affine, stretches: Sequence[Stretch] = (), springs: Sequence[Spring] = ()
) -> tuple[Objective, Callable[[np.ndarray], Affine]]:
    """The negated similarity and the transform, as functions of a shift, a turn and the stretches.

    All are in mm of motion at the points' mean radius, so that they are equally sensitive.
    """
    placed = start(match.points)
    centre = placed.mean(axis=0)
    arms = np.column_stack([placed - centre, np.ones(len(placed))])
    radius = np.sqrt((arms[:, :3] ** 2).mean() * 2)
    directions = np.array([stretch.directions for stretch in stretches]).reshape(-1, 3, 3)
    costs = np.array([stretch.cost for stretch in stretches]) / radius**2

    def linear(parameters: np.ndarray) -> np.ndarray:
        growth = (np.expm1(parameters[6:] / radius)[:, None, None] * directions).sum(axis=0)
        return rotation(parameters[3:6] / radius) @ (np.eye(3) + growth)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = np.vstack([linear(parameters).T, centre + parameters[:3]])
        score, moments = match.evaluate(
            lambda rows: (arms[rows] @ matrix, lambda forces: arms[rows].T @ forces)
        )
        for point, target, normal, strength, reach in springs:
            arm = np.append(start(point) - centre, 1)
            gap = (arm @ matrix - target) @ normal / reach
            score -= strength * np.log1p(gap**2)
            moments -= np.outer(arm, normal) * (2 * strength * gap / (1 + gap**2) / reach)
        turned = matrix[:3].T @ moments[:3]
        torque = (turned - turned.T)[(1, 2, 0), (2, 0, 1)] @ _turn_rate(parameters[3:6] / radius)
        tension = (directions * (moments[:3] @ matrix[:3].T)).sum(axis=(1, 2))
        slope = np.concatenate([moments[3], torque / radius, tension / radius - 2 * costs * parameters[6:]])
        return costs @ parameters[6:] ** 2 - score, -slope

    return objective, lambda parameters: Affine.of(linear(parameters), parameters[:3], centre) @ start


def _turn_rate(vector: np.ndarray) -> np.ndarray:
    """The small rotation that a small change of a rotation vector amounts to."""
    angle, cross = max(float(np.linalg.norm(vector)), 1e-3), cross_matrix(vector)
    return (
        np.eye(3)
        + (1 - np.cos(angle)) / angle**2 * cross
        + (angle - np.sin(angle)) / angle**3 * cross @ cross
    )
