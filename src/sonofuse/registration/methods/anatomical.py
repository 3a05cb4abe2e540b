"""`regions`, the default for hearts: search on the models' chambers, then fit the grey values near the walls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Chain, Transform, fit_rigid, rotation
from sonofuse.models.detection import SURE, Detection
from sonofuse.registration.engine.bspline import Stiffness, fit_deformation
from sonofuse.registration.engine.rigid import refine_rigid, refine_with_walls
from sonofuse.registration.engine.similarity import Level
from sonofuse.registration.methods.chambers import Chambers, ChamberTuning, stretches, wall_points
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.quality import checks as evidence
from sonofuse.registration.quality.checks import distance
from sonofuse.registration.quality.verdict import Check, Checks


@dataclass(frozen=True, eq=False)
class PoseFit:
    linear: Affine
    level: Level
    """With the echo's walls moved to where the scan sees them."""
    score: float


@dataclass(frozen=True, eq=False)
class Attempt:
    """One detection in each image, and the poses that they lead to."""

    echo: Detection
    scan: Detection
    fit: PoseFit
    rivals: tuple[PoseFit, ...]


@dataclass(frozen=True)
class AnatomicalMethod:
    """Lengths are in organ sizes. `benchmarks/ablation.py` measures what each bonus and penalty earns."""

    name: str = "regions"
    chambers: ChamberTuning = field(default_factory=ChamberTuning)

    # The search.
    rolls: int = 12
    finalists: int = 4
    distinct: float = 0.17
    """The distance between two poses that count as different."""
    header_reach: float = 0.6
    """The header's pose is a finalist if it is this near a pose that the search found."""
    retries: int = 3
    """Other pairs of detections to try while the checks are in doubt."""
    hint_allowance: float = 4.0
    """How much less confident than the best a detection may be, where the header points to it."""
    search_iterations: int = 12

    # The choice among poses.
    overlap_power: float = 0.3
    """A score is multiplied by the share of its points that the scan covers, to this power."""
    header_bonus: float = 1.12
    """A header that agrees with the anatomy is evidence too."""
    confidence_bonus: float = 0.03
    """Of the score, for each unit of the detections' log-odds up to `full_confidence`."""
    full_confidence: float = 7.0

    # The fit.
    contracted: float = 0.08
    """A change of size beyond this logarithm is a heartbeat, and is held back `contraction_ease` times less."""
    contraction_ease: float = 10.0
    stiffness: Stiffness = field(default_factory=lambda: Stiffness(knots=0.33, bending=0.1, stretching=3.0))
    fit_iterations: int = 20

    # The check that two halves of the walls agree.
    nudge: tuple[float, float] = (0.08, 0.04)
    """Their starts' roll in radians, and shift along the long axis."""
    agreement: float = 0.062

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        attempts: list[Attempt] = []
        for pair in self._detections(echo.detection, scan.detection, start or Affine()):
            attempts.append(self._attempt(*pair, start, scan.is_echo))
            best = max(attempts, key=self._merit)
            checks, margin = _evidence(best, best.fit.linear), self._margin(best, attempts)
            if Checks((*checks, margin)).verdict == "good":
                break
        transform: Transform = best.fit.linear
        if not rigid:
            transform = self.deform(best.fit.level, best.fit.linear, echo.image.grid, best.echo.pose.size)
            checks = _evidence(best, transform)
        checks += margin, self._agreement(best), evidence.roll(best.echo, best.scan, best.fit.linear)
        return self.conclude(best.echo, best.scan, transform, checks, rigid)

    def deform(self, level: Level, linear: Affine, extent: Grid, size: float) -> Transform:
        """The deformation spans `extent`, the echo's grid."""
        spline = fit_deformation(
            [level], linear, extent, self.stiffness.at_size(size), iterations=self.fit_iterations
        )
        return Chain((spline, linear))

    def conclude(
        self, echo: Detection, scan: Detection, transform: Transform, checks: list[Check], rigid: bool
    ) -> Alignment:
        """The nearest rigid pose to a transform is better than a rigid fit, which clings to one wall."""
        points = wall_points(echo.pose)
        pose = fit_rigid(points, transform(points))
        left_over = [evidence.rigidity(distance(pose, transform, points))] if rigid else []
        return Alignment(
            self, pose, pose if rigid else transform, (*checks, *left_over), echo, scan, transform
        )

    def _detections(
        self, echo: Detection, scan: Detection, header: Affine
    ) -> Iterator[tuple[Detection, Detection]]:
        """The likeliest pose of the organ in each image, then others for as long as the result is in doubt."""
        yield echo, scan
        others = [(other, scan) for other in echo.contenders()] + [
            (echo, other) for other in scan.contenders()
        ]
        # Where one image is clear, the header may say where the organ lies in the other.
        clear, unclear, onto = (
            (scan, echo, header.inverse()) if scan.confidence > echo.confidence else (echo, scan, header)
        )
        hinted = unclear.near(clear.pose.moved(onto))
        is_new = not hinted.pose.is_near(unclear.pose.centre, unclear.pose.axes, apart=0.25, turned=0.5)
        if is_new and hinted.confidence > unclear.confidence - self.hint_allowance:
            others.append((hinted, scan) if unclear is echo else (echo, hinted))
        yield from sorted(others, key=lambda pair: -pair[0].confidence - pair[1].confidence)[: self.retries]

    def _attempt(self, echo: Detection, scan: Detection, start: Affine | None, scan_is_echo: bool) -> Attempt:
        predictions = [(echo.prediction, True), (scan.prediction, scan_is_echo)]
        in_echo, in_scan = thread_map(
            lambda seen: Chambers.from_prediction(*seen, self.chambers), predictions
        )
        coarse, fine = thread_map(lambda level: level(in_scan), (in_echo.search_level, in_echo.fit_level))
        probes, apart = wall_points(echo.pose), self.distinct * scan.pose.size

        def roughly(pose: Affine) -> PoseFit:
            freedoms = stretches(scan.pose, *self.chambers.stretch_costs)
            linear = refine_rigid(coarse, pose, freedoms, self.search_iterations)
            return PoseFit(linear, coarse, self._score(coarse, linear))

        # The detections agree on the long axis far more surely than on the roll about it.
        rolls = [
            Affine.from_linear(rotation((0, 0, 2 * np.pi * turn / self.rolls))) for turn in range(self.rolls)
        ]
        poses = [scan.pose.frame @ roll @ echo.pose.frame.inverse() for roll in rolls]
        # Where the header and two sure detections agree, the search need only find a rival to measure against.
        settled = (
            distance(poses[0], Affine(), probes) < 2 * apart
            and min(echo.confidence, scan.confidence) > 2 * SURE
        )
        found = thread_map(roughly, poses[:: 3 if settled else 1])
        nearest = min(distance(fit.linear, Affine(), probes) for fit in found)
        header_is_near = nearest < self.header_reach * scan.pose.size
        finalists = [roughly(start or Affine()).linear] if start or header_is_near else []
        for fit in sorted(found, key=lambda fit: -fit.score):
            is_new = all(distance(fit.linear, other, probes) > apart for other in finalists)
            if is_new and len(finalists) < (2 if settled else self.finalists):
                finalists.append(fit.linear)
        fits = thread_map(lambda linear: self._fit(fine, linear, scan.pose), finalists)
        if not start:
            moves = [distance(fit.linear, Affine(), probes) for fit in fits]
            bonuses = [
                self.header_bonus if header_is_near and move < moves[0] + apart else 1 for move in moves
            ]
            fits = [replace(fit, score=fit.score * bonus) for fit, bonus in zip(fits, bonuses, strict=True)]
            fits.sort(key=lambda fit: -fit.score)
        return Attempt(echo, scan, fits[0], tuple(fits[1:]))

    def _fit(self, level: Level, start: Affine, pose: Pose) -> PoseFit:
        """Small changes of size are mostly error, and are held back. A large one is a heartbeat, and is let go."""
        radial, axial = self.chambers.stretch_costs
        linear, moved = refine_with_walls(level, start, stretches(pose, radial, axial), self.fit_iterations)
        if np.abs(np.log(np.linalg.svd(linear.linear, compute_uv=False))).max() > self.contracted:
            eased = stretches(pose, radial / self.contraction_ease, axial)
            linear, moved = refine_with_walls(level, linear, eased, self.fit_iterations)
        return PoseFit(linear, moved, self._score(moved, linear))

    def _score(self, level: Level, linear: Affine) -> float:
        match = level.overlap(linear)
        return match.score(linear) * (len(match.points) / max(len(level.points), 1)) ** self.overlap_power

    def _merit(self, attempt: Attempt) -> float:
        """The score, with the models' opinion of their detections. Where walls are missing, a fit alone can err."""
        confidence = np.minimum(
            [attempt.echo.confidence, attempt.scan.confidence], self.full_confidence
        ).sum()
        return attempt.fit.score * float(np.exp(self.confidence_bonus * confidence))

    def _margin(self, best: Attempt, attempts: list[Attempt]) -> Check:
        probes, apart = wall_points(best.echo.pose), self.distinct * best.scan.pose.size
        fits = [*best.rivals, *(attempt.fit for attempt in attempts)]
        scores = [fit.score for fit in fits if distance(fit.linear, best.fit.linear, probes) > apart]
        return evidence.margin(1 - max(scores, default=0) / max(best.fit.score, 1e-3))

    def _agreement(self, attempt: Attempt) -> Check:
        """Fit two halves of the walls on their own, from starts on either side of the result."""
        fit, pose, (roll, shift) = attempt.fit, attempt.scan.pose, self.nudge
        x, y, z = attempt.echo.pose.frame.inverse()(fit.level.points).T // (0.5 * attempt.echo.pose.size)

        def half(side: int) -> Affine:
            axis = side * pose.axes[:, 2]
            nudge = Affine.from_linear(rotation(roll * axis), shift * pose.size * axis, pose.centre)
            return refine_rigid(
                fit.level.only((x + y + z) % 2 == (side > 0)), nudge @ fit.linear, iterations=10
            )

        one, other = thread_map(half, (1, -1))
        return evidence.agreement(
            distance(one, other, wall_points(attempt.echo.pose)), self.agreement * pose.size
        )


def _evidence(attempt: Attempt, transform: Transform) -> list[Check]:
    echo, scan, fit = attempt.echo, attempt.scan, attempt.fit
    inliers = evidence.inliers(fit.level.overlap(fit.linear), fit.linear)
    return [*evidence.anatomy(echo, scan, transform), *evidence.proportions(echo, scan, transform), inliers]
