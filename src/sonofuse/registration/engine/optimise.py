"""Descent from a start, given analytic gradients. SciPy's optimisers take longer to import than these to run."""

from collections.abc import Callable

import numpy as np

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
_MEMORY = 8


def quasi_newton(
    objective: Objective, start: np.ndarray, step: float, tolerance: float, iterations: int
) -> np.ndarray:
    """Limited-memory BFGS. No parameter moves more than `step` at once; it stops below `tolerance`."""
    point = start
    value, slope = objective(point)
    history: list[tuple[np.ndarray, np.ndarray, float]] = []
    for _ in range(iterations):
        direction, shares = -slope, []
        for move, change, curvature in reversed(history):
            shares.append(move @ direction / curvature)
            direction = direction - shares[-1] * change
        if history:
            direction = direction * (history[-1][2] / (history[-1][1] @ history[-1][1]))
        for (move, change, curvature), share in zip(history, reversed(shares), strict=True):
            direction = direction + (share - change @ direction / curvature) * move
        longest = np.abs(direction).max()
        if not longest > 0:
            break
        found = _backtrack(
            objective, point, value, slope, direction * min(step / longest, 1 if history else np.inf)
        )
        if found is None:
            break
        move, value, new_slope = found
        change, slope, point = new_slope - slope, new_slope, point + move
        if move @ change > 0:
            history = [*history[1 - _MEMORY :], (move, change, move @ change)]
        if np.abs(move).max() < tolerance:
            break
    return point


def conjugate_gradients(
    objective: Objective, start: np.ndarray, step: float, tolerance: float, iterations: int
) -> np.ndarray:
    """Polak and Ribière's method, with a secant step along each direction. Arguments as in `quasi_newton`."""
    point = start
    value, slope = objective(point)
    direction, length = -slope, step / 2
    for _ in range(iterations):
        if not np.abs(direction).max() > 0:
            break
        trial = direction * (length / np.abs(direction).max())
        curvature = (objective(point + trial)[1] - slope) @ trial
        stretch = min(-(slope @ trial) / curvature if curvature > 0 else np.inf, step / length)
        found = _backtrack(objective, point, value, slope, stretch * trial)
        if found is None:
            break
        move, value, new_slope = found
        direction = -new_slope + max(0, new_slope @ (new_slope - slope) / (slope @ slope)) * direction
        point, slope, length = point + move, new_slope, np.abs(move).max()
        direction = direction if direction @ slope < 0 else -slope
        if length < tolerance:
            break
    return point


def _backtrack(
    objective: Objective, point: np.ndarray, value: float, slope: np.ndarray, move: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Shorten a move until it lowers the objective: the move, and the value and slope after it."""
    for _ in range(5):
        new_value, new_slope = objective(point + move)
        if new_value < value + 1e-4 * (slope @ move):
            return move, new_value, new_slope
        move = 0.35 * move
    return None
