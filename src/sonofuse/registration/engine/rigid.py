"""Fitting a rigid motion, and a few freedoms beyond it, by following the similarity's gradient."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonofuse.core.transforms import Affine, cross_matrix, rotation
from sonofuse.registration.engine.optimise import Objective, quasi_newton
from sonofuse.registration.engine.similarity import Level, Match

LEAST_POINTS = 50
"""With less overlap than this there is nothing to fit."""


class Stretch(NamedTuple):
    """A freedom beyond the rigid ones."""

    directions: np.ndarray
    """The 3×3 projection, in the scan's space, onto what may stretch."""
    cost: float
    """In similarity, per squared logarithm of the factor."""


def refine_rigid(
    level: Level, start: Affine, stretches: Sequence[Stretch] = (), iterations: int = 25
) -> Affine:
    """The nearest best pose to `start`. The directions of the stretches must be at right angles."""
    return refine_with_walls(level, start, stretches, iterations)[0]


def refine_with_walls(
    level: Level, start: Affine, stretches: Sequence[Stretch] = (), iterations: int = 25
) -> tuple[Affine, Level]:
    """As `refine_rigid`, and the level with its points moved along their normals, if it has any, to fit.

    Two modalities place the same wall a little differently: echo blurs it into the cavity, and trabeculae
    hide it. Left unexplained, that offset makes a tapering chamber slide along its axis.
    """
    match = level.overlap(start)
    if len(match.points) < LEAST_POINTS:
        return start, level
    objective, transform = rigid_objective(match, start, stretches)
    voxel = float(level.scan.grid.step.min())
    found = quasi_newton(objective, np.zeros(7 + len(stretches)), 1.5 * voxel, 0.015 * voxel, iterations)
    return transform(found), level if level.normals is None else replace(
        level, points=level.points + found[6] * level.normals
    )


def rigid_objective(
    match: Match, start: Affine, stretches: Sequence[Stretch] = ()
) -> tuple[Objective, Callable[[np.ndarray], Affine]]:
    """The negated similarity and the transform, as functions of a shift, a turn, a wall offset and stretches.

    All are in mm of motion at the points' mean radius, so that they are equally sensitive.
    """
    placed = start(match.points)
    centre = placed.mean(axis=0)
    normals = np.zeros_like(placed) if match.normals is None else match.normals @ start.linear.T
    arms = np.column_stack([placed - centre, normals, np.ones(len(placed))])
    radius = np.sqrt((arms[:, :3] ** 2).mean() * 2)
    directions = np.array([stretch.directions for stretch in stretches]).reshape(-1, 3, 3)
    costs = np.array([0] * 7 + [stretch.cost / radius**2 for stretch in stretches])

    def linear(parameters: np.ndarray) -> np.ndarray:
        growth = (np.expm1(parameters[7:] / radius)[:, None, None] * directions).sum(axis=0)
        return rotation(parameters[3:6] / radius) @ (np.eye(3) + growth)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        shape, offset = linear(parameters).T, parameters[6]
        matrix = np.vstack([shape, offset * shape, centre + parameters[:3]])
        score, moments = match.evaluate(
            lambda rows: (arms[rows] @ matrix, lambda forces: arms[rows].T @ forces)
        )
        by_shape = moments[:3] + offset * moments[3:6]
        turned = shape.T @ by_shape
        torque = (turned - turned.T)[(1, 2, 0), (2, 0, 1)] @ _turn_rate(parameters[3:6] / radius)
        tension = (directions * (by_shape @ shape.T)).sum(axis=(1, 2))
        slope = np.concatenate(
            [moments[6], torque / radius, [np.vdot(moments[3:6], shape)], tension / radius]
        )
        return costs @ parameters**2 - score, 2 * costs * parameters - slope

    return (
        objective,
        lambda parameters: Affine.from_linear(linear(parameters), parameters[:3], centre) @ start,
    )


def _turn_rate(vector: np.ndarray) -> np.ndarray:
    """The small rotation that a small change of a rotation vector amounts to."""
    angle, cross = max(float(np.linalg.norm(vector)), 1e-3), cross_matrix(vector)
    return (
        np.eye(3)
        + (1 - np.cos(angle)) / angle**2 * cross
        + (angle - np.sin(angle)) / angle**3 * cross @ cross
    )
