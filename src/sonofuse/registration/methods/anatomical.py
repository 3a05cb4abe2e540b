"""`regions`, the default for hearts: search on the models' chambers, then fit the grey values near the walls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Chain, Transform, fit_rigid, rotation
from sonofuse.models.detection import SURE, Detection, Prediction
from sonofuse.registration.engine.bspline import Stiffness, fit_deformation
from sonofuse.registration.engine.rigid import refine_rigid, refine_with_walls
from sonofuse.registration.engine.similarity import Level
from sonofuse.registration.methods.chambers import Chambers, ChamberTuning, stretches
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
    rolls: int = 18
    tilt: float = 0.45
    """In a view of a valve, the search starts this many radians to each side instead."""
    finalists: int = 5
    alike: float = 0.065
    """The distance within which two starts lead to the same fit."""
    distinct: float = 0.17
    """The distance between two poses that count as rivals."""
    header_reach: float = 0.6
    """The header's pose is a finalist if it is this near a pose that the search found."""
    retries: int = 3
    """Other pairs of detections to try while the checks are in doubt."""
    hint_allowance: float = 4.0
    """How much less confident than the best a detection may be, where the header points to it."""
    search_iterations: int = 8

    # The choice among poses.
    overlap_power: float = 0.1
    """A score is multiplied by the share of its points that the scan covers, to this power."""
    roll_penalty: float = 0.2
    """Of the score, for a pose that is rolled a quarter turn from a right ventricle that the echo shows clearly."""
    tilt_penalty: float = 1.0
    """The same, times one less the cosine of the angle between the models' long axes."""
    header_bonus: float = 1.12
    """A header that agrees with the anatomy is evidence too."""
    confidence_bonus: float = 0.03
    """Of the score, for each unit of the detections' log-odds up to `full_confidence`."""
    full_confidence: float = 7.0

    # The fit.
    contracted: float = 0.03
    contraction_ease: float = 30.0
    contraction_gain: float = 1.12
    """A fit whose size changes beyond that logarithm is made again, held back that many times less. If its score then
    grows by this factor, the change is a heartbeat."""
    stiffness: Stiffness = field(default_factory=lambda: Stiffness(knots=0.33, bending=0.1, stretching=3.0))
    fit_iterations: int = 16
    tolerance: float = 0.05
    """Real texture leaves many shallow optima. Those near the best are averaged, by their scores on this scale."""

    # The check that two halves of the walls agree.
    nudge: tuple[float, float] = (0.08, 0.04)
    """Their starts' roll in radians, and shift along the long axis."""
    agreement: float = 0.062

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        attempts: list[Attempt] = []
        for pair in self._detections(echo.detection, scan.detection, start or Affine()):
            attempts.append(self._attempt(*pair, (echo, scan), start))
            best = max(attempts, key=self._merit)
            checks, margin = _evidence(best, best.fit.linear), self._margin(best, attempts)
            # A stack that was realigned is tried as it is stored too.
            is_realigned = len(attempts) == 1 and bool(best.scan.notes)
            if Checks((*checks, margin)).verdict == "good" and not is_realigned:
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
        points = echo.prediction.wall_points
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

    def _attempt(
        self, echo: Detection, scan: Detection, sides: tuple[Source, Target], start: Affine | None
    ) -> Attempt:
        ours, theirs = thread_map(lambda seen: seen.prediction, (echo, scan))
        in_echo, in_scan = Chambers.from_pair(ours, theirs, sides[1].is_echo, self.chambers)
        coarse = in_echo.search_level(in_scan)
        if any(side.mask for side in sides):
            in_echo, in_scan = Chambers.from_pair(
                sides[0].fitted(ours), sides[1].fitted(theirs), sides[1].is_echo, self.chambers
            )
        fine, probes, size = in_echo.fit_level(in_scan), ours.wall_points, theirs.pose.size

        def roughly(pose: Affine) -> PoseFit:
            freedoms = stretches(theirs.pose, *self.chambers.stretch_costs)
            linear = refine_rigid(coarse, pose, freedoms, self.search_iterations)
            return PoseFit(linear, coarse, self._score(coarse, linear))

        poses = self._starts(ours, theirs.pose)
        # Where the header and two sure detections agree, the search need only find a rival to measure against.
        settled = (
            distance(poses[0], Affine(), probes) < 2 * self.distinct * size
            and min(echo.confidence, scan.confidence) > SURE
        )
        found = thread_map(roughly, poses[:: 2 if settled else 1])
        header_is_near = (
            min(distance(fit.linear, Affine(), probes) for fit in found) < self.header_reach * size
        )
        finalists = [roughly(start or Affine()).linear] if start or header_is_near else []
        for fit in found[0], *sorted(found[1:], key=lambda fit: -fit.score):
            is_new = all(distance(fit.linear, other, probes) > self.alike * size for other in finalists)
            if is_new and len(finalists) < self.finalists:
                finalists.append(fit.linear)
        fits = thread_map(lambda linear: self._fit(fine, linear, theirs.pose), finalists)
        moves = [distance(fit.linear, fits[0].linear, probes) for fit in fits]
        favoured = np.less(moves, self.distinct * size) & (bool(start) or header_is_near)
        bonuses = np.where(favoured, self.header_bonus, 1.0) * [
            self._prior(ours, theirs.pose, fit.linear) for fit in fits
        ]
        fits = [replace(fit, score=fit.score * bonus) for fit, bonus in zip(fits, bonuses, strict=True)]
        best = max(range(len(fits)), key=lambda index: (bool(start) and favoured[index], fits[index].score))
        return Attempt(
            echo, scan, self._averaged(fits[best], fits, probes, self.distinct * size), tuple(fits)
        )

    def _starts(self, echo: Prediction, scan: Pose) -> list[Affine]:
        """First the pose that lays one model's heart on the other's, where the echo shows it."""
        if len(echo.pools) == 1:
            # The models agree on the long axis far more surely than on the roll about it.
            rolls = rotation(np.outer(np.arange(self.rolls), (0, 0, 2 * np.pi / self.rolls)))
            return [scan.frame @ Affine.from_linear(roll) @ echo.pose.frame.inverse() for roll in rolls]
        # Three points of the base meet even if one image is a mirror image, which a small view leaves in doubt.
        target, mirrors = _base_points(scan), (echo.pose.mirrored, not echo.pose.mirrored)
        first, second = (
            fit_rigid(_base_points(replace(echo.pose, mirrored=side)), target) for side in mirrors
        )
        tilts, middle = (
            rotation(self.tilt * np.vstack([scan.axes.T, -scan.axes.T])),
            first(echo.wall_points).mean(axis=0),
        )
        return [first, second, *(Affine.from_linear(tilt, about=middle) @ first for tilt in tilts)]

    def _prior(self, echo: Prediction, scan: Pose, linear: Affine) -> float:
        """How well a pose agrees with the models' own. A view of a valve has enough else to hold it."""
        if len(echo.pools) > 1:
            return 1.0
        sure = np.count_nonzero(echo.probability(echo.roles.adjacent) > 0.8) * echo.grid.step.prod()
        seen = np.clip(sure / (0.25 * echo.pose.size**3), 0.2, 1)
        roll, axis = evidence.roll_between(echo.pose, scan, linear), linear.linear @ echo.pose.axes[:, 2]
        tilt = 1 - axis @ scan.axes[:, 2] / np.linalg.norm(axis)
        return float(
            np.exp(-self.roll_penalty * seen * min(1 - np.cos(roll), 1.3) - self.tilt_penalty * tilt)
        )

    def _averaged(self, best: PoseFit, fits: list[PoseFit], probes: np.ndarray, reach: float) -> PoseFit:
        near = [fit for fit in fits if distance(fit.linear, best.linear, probes) < reach]
        leads = np.minimum([fit.score - best.score for fit in near], 0) / (
            self.tolerance * abs(best.score) + 1e-9
        )
        mean = np.average([fit.linear.matrix[:3] for fit in near], 0, np.exp(leads))
        return replace(best, linear=Affine.from_linear(mean[:, :3], mean[:, 3]))

    def _fit(self, level: Level, start: Affine, pose: Pose) -> PoseFit:
        """Small changes of size are mostly error, and are held back. A large one is a heartbeat, and is let go."""

        def fit_from(start: Affine, ease: float) -> PoseFit:
            radial, axial = self.chambers.stretch_costs
            linear, moved = refine_with_walls(
                level, start, stretches(pose, radial / ease, axial / ease**0.5), self.fit_iterations
            )
            return PoseFit(linear, moved, self._score(moved, linear))

        held = fit_from(start, 1)
        if np.abs(np.log(np.linalg.svd(held.linear.linear, compute_uv=False))).max() < self.contracted:
            return held
        eased = fit_from(held.linear, self.contraction_ease)
        return eased if eased.score > self.contraction_gain * held.score else held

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
        probes, apart = best.echo.prediction.wall_points, self.distinct * best.scan.pose.size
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
            distance(one, other, attempt.echo.prediction.wall_points), self.agreement * pose.size
        )


def _base_points(pose: Pose) -> np.ndarray:
    """Where the outflow tract, the aortic root and the left atrium usually lie."""
    places = np.array([(0.15, 0.12, 0.4), (0.5, 0.33, 0.8), (0.08, 0, 1)])
    return pose.frame(places * (1, -1 if pose.mirrored else 1, 1) * pose.size)


def _evidence(attempt: Attempt, transform: Transform) -> list[Check]:
    echo, scan, fit = attempt.echo, attempt.scan, attempt.fit
    inliers = evidence.inliers(fit.level.overlap(fit.linear), fit.linear)
    return [*evidence.anatomy(echo, scan, transform), *evidence.proportions(echo, scan, transform), inliers]
