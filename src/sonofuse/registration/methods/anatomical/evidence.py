"""How far to trust a fit of two models' chambers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Transform, distance, fit_rigid, rotation
from sonofuse.filters.resample import sample
from sonofuse.models.detection import ABSENT, Detection, Prediction
from sonofuse.registration.engine.bspline import jacobians
from sonofuse.registration.engine.rigid import LEAST_POINTS, RigidFit, RigidObjective
from sonofuse.registration.methods.anatomical.search import Poses, roll_between, tilt_between
from sonofuse.registration.methods.anatomical.walls import Walls
from sonofuse.registration.quality.calibration import Kind, estimate_from
from sonofuse.registration.quality.checks import MEANINGS
from sonofuse.registration.quality.estimate import Estimate

# Lengths are in organ sizes.
_USUAL_MATCH = 0.85  # of two models' cavities, where the pose is right
_NEARLY = 0.12  # of a score: a pose that fits this much worse counts 1/e as much
_NUDGE = 0.08, 0.04  # a part's start is rolled by this many radians, and shifted along the long axis
_STEP = 0.04  # over which the fit's curvature is taken: wider than the ripples of speckle
_STANDS_OUT = 0.4  # of the looseness


def estimate_fit(
    echo: Detection,
    scan: Detection,
    poses: Poses,
    others: Sequence[RigidFit],
    mirror_match: float,
    thickness: float,
) -> Estimate:
    """`others` are the fits that other detections led to."""
    ours, theirs, best = echo.prediction, scan.prediction, poses.best
    rough, probes = poses.survey.fit(best.linear), ours.wall_points
    spread = _pose_spread(poses.survey, rough)
    evidence = {
        "wall_match": poses.match,
        "scan_confidence": scan.confidence,
        **anatomy(echo, scan, best.linear),
        **_proportions(ours, theirs, best.linear),
        **_rivals(best, [*poses.finalists, *others], rough, poses.surveyed, probes, poses.distinct),
        "wall_offset": float(best.offsets.std()),
        "looseness": sum(spread.values()) ** 0.5,
        "disagreement": _disagreement(poses.survey, best.linear, ours),
        "mirror_match": mirror_match,
        "slice_thickness": thickness,
    }
    found = estimate_of("regions", evidence, theirs.pose.size)
    return replace(found, loose=_loosest(spread, found.error_bound, best.linear(probes), theirs.pose))


def estimate_of(kind: Kind, evidence: dict[str, float], size: float) -> Estimate:
    found = estimate_from(kind, evidence, size)
    for name in "echo_confidence", "scan_confidence":
        if evidence.get(name, 0) < ABSENT:
            return Estimate.unrelated(
                max(size, 2 * found.expected_error), MEANINGS[name].advice, found.checks
            )
    return found


def anatomy(echo: Detection, scan: Detection, transform: Transform) -> dict[str, float]:
    """Whether the echo's model found the organ, and whether the transform lays it on the scan's."""
    ours, theirs = echo.prediction, scan.prediction
    inside = ours.pool_points[:: 1 + len(ours.pool_points) // 3000]
    landed, growth = transform(inside), np.abs(np.median(jacobians(transform, inside[::15])))
    covered = sample(theirs.known, theirs.grid, landed) > 0.5
    whole_cavity = len(ours.pools) == 1 or not theirs.is_heart
    rows = [(ours.roles.cavity, theirs.roles.cavity)] if whole_cavity else [(row, row) for row in ours.pools]
    alike = sum(
        (sample(ours.probability(row), ours.grid, inside) > 0.3)
        * sample(theirs.probability(other), theirs.grid, landed)
        for row, other in rows
    )
    on_cavity, overlap = np.greater(alike, 0.5), covered.mean()
    if whole_cavity:
        shared = on_cavity.mean() * len(ours.pool_points) * ours.grid.step.prod() * growth
        overlap = min(overlap, shared / (len(theirs.pool_points) * theirs.grid.step.prod()) / _USUAL_MATCH)
    probes = ours.wall_points
    return {
        "echo_confidence": echo.confidence,
        "overlap": float(overlap),
        "chamber_match": float(on_cavity.sum() / max(covered.sum(), 1)),
        "contraction": distance(fit_rigid(probes, transform(probes)), transform, probes),
        "chambers": len(ours.pools),
    }


def _proportions(echo: Prediction, scan: Prediction, linear: Affine) -> dict[str, float]:
    """Whether the two organs are of one size and shape, and lie as the models have them."""
    sizes = echo.pose.size, scan.pose.size
    lengths = [np.std(seen.pool_points @ seen.pose.axes[:, 2]) + 1 for seen in (echo, scan)]
    angles = np.degrees([between(echo.pose, scan.pose, linear) for between in (roll_between, tilt_between)])
    if len(echo.pools) > 1:  # the LV is a guess
        sizes, lengths, angles = (1, 1), [1, 1], np.zeros(2)
    fitted = abs(np.linalg.det(linear.linear)) ** (1 / 3)
    return {
        "size_mismatch": max(fitted, 1 / fitted, max(sizes) / min(sizes)),
        "length_mismatch": max(lengths) / min(lengths),
        "roll_mismatch": abs(angles[0]),
        "tilt_mismatch": angles[1],
    }


def _rivals(
    best: RigidFit,
    finalists: Sequence[RigidFit],
    rough: RigidFit,
    surveyed: Sequence[RigidFit],
    probes: np.ndarray,
    distinct: float,
) -> dict[str, float]:
    """A rough fit's score compares only with another's."""
    leads, gaps = [0.0], [0.0]
    for own, fits in (best, finalists), (rough, surveyed):
        apart = np.array([distance(fit.linear, best.linear, probes) for fit in fits])
        scores = np.array([fit.score for fit in fits])
        top = scores[apart < distinct].max() if (apart < distinct).any() else own.score
        leads, gaps = [*leads, *(1 - scores / max(top, 1e-3))], [*gaps, *apart]
    return {
        "margin": float(np.min(leads, initial=1, where=np.greater(gaps, distinct))),
        "rivals": float(np.average(gaps, weights=np.exp(-np.maximum(leads, -1) / _NEARLY))),
    }


def _disagreement(walls: Walls, linear: Affine, echo: Prediction) -> float:
    """Fit halves of the walls on their own, from starts on either side of the result."""
    x, y, z = echo.pose.frame.inverse()(walls.level.points).T // (0.5 * echo.pose.size)

    def half(part: tuple[np.ndarray, int]) -> float:
        (kept, side), pose = part, walls.scan
        axis = side * pose.axes[:, 2]
        nudge = Affine.from_linear(rotation(_NUDGE[0] * axis), _NUDGE[1] * pose.size * axis, pose.centre)
        found = replace(walls, level=walls.level.only(kept % 2 == (side > 0))).fit(nudge @ linear)
        return distance(found.linear, linear, echo.wall_points)

    return float(np.mean(thread_map(half, [(kept, side) for kept in (x + y + z, z) for side in (1, -1)])))


def _pose_spread(walls: Walls, fit: RigidFit) -> dict[str, float]:
    """For each kind of motion, the square of how many mm of it cost a tenth of the score, if the offsets follow."""
    match, size = walls.as_scan_shows(fit).overlap(fit.linear), walls.scan.size
    if len(match.points) < LEAST_POINTS:
        return {"": size**2}
    objective = RigidObjective.around(match, fit.linear, (), walls.offsets)
    steps = _STEP * size * np.eye(len(objective.costs))
    curvature = np.array([objective(step)[1] - objective(-step)[1] for step in steps]) / (2 * _STEP * size)
    firmness, directions = np.linalg.eigh((curvature + curvature.T) / (2 * max(fit.score, 1e-3)))
    spread = (directions * 0.2 / np.maximum(firmness, 2 / size**2)) @ directions.T
    shift, turn = (
        np.diag(walls.scan.axes.T @ spread[part, part] @ walls.scan.axes) for part in (slice(3), slice(3, 6))
    )
    return {"slide": shift[2], "shift": shift[:2].sum(), "roll": turn[2], "tilt": turn[:2].sum()}


def _loosest(spread: dict[str, float], bound: float, walls: np.ndarray, pose: Pose) -> str:
    motion = max(spread, key=spread.__getitem__)
    share = spread[motion] / sum(spread.values())
    if not motion or share < _STANDS_OUT or bound > pose.size / 2:
        return ""
    reach, arms = bound * share**0.5, (walls - walls.mean(axis=0)) @ pose.axes
    words = {
        "slide": f"sliding along the long axis, ±{reach:.0f} mm",
        "shift": f"a shift across the long axis, ±{reach:.0f} mm",
        "roll": f"roll about the long axis, ±{np.degrees(reach / np.abs(arms[:, :2]).max()):.0f}°",
        "tilt": f"tilt of the long axis, ±{np.degrees(reach / np.linalg.norm(arms, axis=1).mean()):.0f}°",
    }
    return f"The loosest direction is {words[motion]}."
