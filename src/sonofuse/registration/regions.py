"""The default method: search on the models' regions, then fit the grey values near the walls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Chain, Transform, fit_rigid, rotation
from sonofuse.edges.sighting import SURE, Sighting
from sonofuse.filters.organ import Pose
from sonofuse.registration import evidence
from sonofuse.registration.chambers import Chambers
from sonofuse.registration.deformation import Stiffness, fit_deformation
from sonofuse.registration.evidence import distance
from sonofuse.registration.outcome import Outcome
from sonofuse.registration.rigid import Stretch, refine_rigid, refine_with_walls
from sonofuse.registration.similarity import Level
from sonofuse.registration.verdict import Alignment, Check, worst

_ROLLS = 12
_FINALISTS = 4
_DISTINCT = 0.17  # organ sizes between two poses that count as different
_RADIAL_COST, _AXIAL_COST = 1.0, 5.0  # a heart narrows far more than it shortens
_CONTRACTED = 0.08
_HEADER_BONUS = 1.12  # a header that agrees with the anatomy is evidence too
_ROLL_DOUBT, _ROLL_PENALTY = (
    (30, 70),
    0.15,
)  # degrees from the locators' roll, and the share of the score lost
_ODDS_BONUS = 0.03  # of the score, for each unit of the locators' log-odds
_STIFFNESS = (0.33, 0.1, 3.0)  # as in `Stiffness`, with lengths in organ sizes


@dataclass(frozen=True, eq=False)
class Fit:
    linear: Affine
    level: Level
    """With the echo's walls moved to where the scan sees them."""
    score: float


@dataclass(frozen=True, eq=False)
class Attempt:
    """One reading of each image, and the poses that it leads to."""

    echo: Sighting
    scan: Sighting
    fit: Fit
    rivals: tuple[Fit, ...]

    @property
    def merit(self) -> float:
        return _merit(self.fit, self.echo, self.scan)


def align_regions(
    echo: Sighting, scan: Sighting, extent: Grid, start: Affine | None, *, rigid: bool, scan_is_echo: bool
) -> Outcome:
    """Search every pose, unless given a `start`. The deformation spans `extent`, the echo's grid."""
    attempts: list[Attempt] = []
    for readings in _readings(echo, scan, start or Affine()):
        attempts.append(_attempt(*readings, start, scan_is_echo))
        best = max(attempts, key=lambda attempt: attempt.merit)
        checks = [*_evidence(best, best.fit.linear), margin := _margin(best, attempts)]
        if worst([check.verdict for check in checks]) == "good":
            break
    level, linear, pose = best.fit.level, best.fit.linear, best.echo.pose
    transform: Transform = linear if rigid else Chain((deform(level, linear, extent, pose.size), linear))
    checks = [*_evidence(best, transform), margin, _agreement(best)]
    return Outcome(conclude(transform, pose, checks, rigid), best.echo, best.scan, fitted=transform)


def conclude(transform: Transform, echo: Pose, checks: list[Check], rigid: bool) -> Alignment:
    """The nearest rigid pose to a transform is better than a rigid fit, which clings to one wall."""
    points = wall_points(echo)
    pose = fit_rigid(points, transform(points))
    if rigid:
        return Alignment(
            "regions", pose, pose, (*checks, evidence.rigidity(distance(pose, transform, points)))
        )
    return Alignment("regions", pose, transform, tuple(checks))


def deform(level: Level, linear: Affine, extent: Grid, size: float) -> Transform:
    knots, bending, stretching = _STIFFNESS
    return fit_deformation(
        [level], linear, extent, Stiffness(knots * size, bending * size**2, stretching), iterations=20
    )


def _readings(echo: Sighting, scan: Sighting, header: Affine) -> Iterator[tuple[Sighting, Sighting]]:
    """The likeliest pose of the organ in each image, then others for as long as the result is in doubt."""
    yield echo, scan
    others = [(other, scan) for other in echo.contenders()] + [(echo, other) for other in scan.contenders()]
    # Where one image is clear, the header may say where the organ lies in the other.
    clear, unclear, onto = (
        (scan, echo, header.inverse()) if scan.confidence > echo.confidence else (echo, scan, header)
    )
    hinted = unclear.near(clear.pose.moved(onto))
    if hinted.confidence > unclear.confidence - 4 and not unclear.guesses.near(hinted.pose, 0.25, 0.5)[0]:
        others.append((hinted, scan) if unclear is echo else (echo, hinted))
    yield from sorted(others, key=lambda pair: -pair[0].confidence - pair[1].confidence)[:3]


def _attempt(echo: Sighting, scan: Sighting, start: Affine | None, scan_is_echo: bool) -> Attempt:
    predictions = [(echo.prediction, True), (scan.prediction, scan_is_echo)]
    in_echo, in_scan = thread_map(lambda seen: Chambers.of(*seen), predictions)
    coarse, fine = thread_map(lambda level: level(in_scan), (in_echo.search_level, in_echo.fit_level))
    probes, apart = wall_points(echo.pose), _DISTINCT * scan.pose.size

    def roughly(pose: Affine) -> Fit:
        linear = refine_rigid(coarse, pose, stretches(scan.pose), iterations=12)
        return Fit(linear, coarse, _score(coarse, linear))

    # The locators agree on the long axis far more surely than on the roll about it.
    rolls = [Affine.of(rotation((0, 0, 2 * np.pi * turn / _ROLLS))) for turn in range(_ROLLS)]
    poses = [scan.pose.frame @ roll @ echo.pose.frame.inverse() for roll in rolls]
    # Where the header and two sure locators agree, the search need only find a rival to measure against.
    settled = (
        distance(poses[0], Affine(), probes) < 2 * apart and min(echo.confidence, scan.confidence) > 2 * SURE
    )
    found = thread_map(roughly, poses[:: 3 if settled else 1])
    header_is_near = min(distance(fit.linear, Affine(), probes) for fit in found) < 0.6 * scan.pose.size
    finalists = [roughly(start or Affine()).linear] if start or header_is_near else []
    for fit in sorted(found, key=lambda fit: -fit.score):
        if len(finalists) < (2 if settled else _FINALISTS) and all(
            distance(fit.linear, other, probes) > apart for other in finalists
        ):
            finalists.append(fit.linear)
    fits = thread_map(lambda linear: _fit(fine, linear, scan.pose), finalists)
    if not start:
        moves = [distance(fit.linear, Affine(), probes) for fit in fits]
        agree = [header_is_near and move < moves[0] + apart for move in moves]
        fits = [
            replace(fit, score=fit.score * _HEADER_BONUS**near) for fit, near in zip(fits, agree, strict=True)
        ]
        fits.sort(key=lambda fit: -_merit(fit, echo, scan))
    return Attempt(echo, scan, fits[0], tuple(fits[1:]))


def _fit(level: Level, start: Affine, pose: Pose) -> Fit:
    """Small changes of size are mostly error, and are held back. A large one is a heartbeat, and is let go."""
    linear, moved = refine_with_walls(level, start, stretches(pose), iterations=20)
    if np.abs(np.log(np.linalg.svd(linear.linear, compute_uv=False))).max() > _CONTRACTED:
        linear, moved = refine_with_walls(
            level, linear, stretches(pose, radial=_RADIAL_COST / 10), iterations=20
        )
    return Fit(linear, moved, _score(moved, linear))


def _merit(fit: Fit, echo: Sighting, scan: Sighting) -> float:
    """The score, with the locators' opinion of the pose. Where walls are missing, grey values alone can err."""
    x, y, _ = np.linalg.solve(fit.linear.linear, scan.pose.axes[:, 0]) @ echo.pose.axes
    rolled = np.interp(abs(np.degrees(np.arctan2(y, x))), _ROLL_DOUBT, (0, _ROLL_PENALTY))
    return fit.score * float(
        np.exp(_ODDS_BONUS * np.minimum([echo.confidence, scan.confidence], 7).sum() - rolled)
    )


def _score(level: Level, linear: Affine) -> float:
    """The similarity, marked down a little for the points that the scan does not cover."""
    match = level.overlap(linear)
    return match.score(linear) * (len(match.points) / max(len(level.points), 1)) ** 0.3


def stretches(pose: Pose, radial: float = _RADIAL_COST, axial: float = _AXIAL_COST) -> list[Stretch]:
    along = np.outer(pose.axes[:, 2], pose.axes[:, 2])
    return [Stretch(np.eye(3) - along, radial), Stretch(along, axial)]


def wall_points(pose: Pose) -> np.ndarray:
    """Six points about as far from the centre as the core's wall is."""
    return pose.frame(np.vstack([np.eye(3), -np.eye(3)]) * (0.45, 0.45, 0.6) * pose.size)


def _margin(best: Attempt, attempts: list[Attempt]) -> Check:
    probes, apart = wall_points(best.echo.pose), _DISTINCT * best.scan.pose.size
    fits = [*best.rivals, *(attempt.fit for attempt in attempts)]
    scores = [fit.score for fit in fits if distance(fit.linear, best.fit.linear, probes) > apart]
    return evidence.margin(1 - max(scores, default=0) / max(best.fit.score, 1e-3))


def _agreement(attempt: Attempt) -> Check:
    """Fit two halves of the walls on their own, from starts on either side of the result."""
    fit, pose = attempt.fit, attempt.scan.pose
    x, y, z = attempt.echo.pose.frame.inverse()(fit.level.points).T // (0.5 * attempt.echo.pose.size)

    def half(side: int) -> Affine:
        nudge = Affine.of(
            rotation(0.08 * side * pose.axes[:, 2]), 0.04 * side * pose.size * pose.axes[:, 2], pose.centre
        )
        return refine_rigid(fit.level.only((x + y + z) % 2 == (side > 0)), nudge @ fit.linear, iterations=10)

    one, other = thread_map(half, (1, -1))
    return evidence.agreement(distance(one, other, wall_points(attempt.echo.pose)), 0.062 * pose.size)


def _evidence(attempt: Attempt, transform: Transform) -> list[Check]:
    echo, scan, fit = attempt.echo, attempt.scan, attempt.fit
    inliers = evidence.inliers(fit.level.overlap(fit.linear), fit.linear)
    return [*evidence.anatomy(echo, scan, transform), *evidence.proportions(echo, scan, transform), inliers]
