"""Trying the models' detections until one pair fits, and deforming it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Chain, Transform, distance, fit_rigid
from sonofuse.models.detection import Detection, Prediction
from sonofuse.registration.engine.bspline import Stiffness, fit_deformation
from sonofuse.registration.engine.rigid import RigidFit
from sonofuse.registration.engine.similarity import Level
from sonofuse.registration.methods.anatomical.chambers import Chambers, ChamberTuning
from sonofuse.registration.methods.anatomical.evidence import estimate_fit
from sonofuse.registration.methods.anatomical.search import Poses, PoseSearch
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.quality.estimate import Estimate

MIRRORED = (
    "The echo looks mirrored: its mirror image fits the scan better. One of its axes, or of the scan's, may have been "
    "flipped on export; export it again, or flip it back."
)
_SLIPPED = (
    "The scan's slices moved between breath-holds. Give its whole DICOM study, whose long axes put them back."
)
_NOT_RIGID = (
    "The organ differs in shape between the images, and a rigid result leaves that as error. Drop --rigid."
)


@dataclass(frozen=True, eq=False)
class Attempt:
    """One detection in each image, and the poses that they lead to."""

    echo: Detection
    scan: Detection
    poses: Poses


@dataclass(frozen=True)
class AnatomicalMethod:
    """Lengths are in organ sizes."""

    name: str = "regions"
    chambers: ChamberTuning = field(default_factory=ChamberTuning)
    search: PoseSearch = field(default_factory=PoseSearch)

    retries: int = 3
    convincing: float = 0.11
    """Other pairs of detections are tried until the walls match this well."""
    hint_allowance: float = 4.0
    """How much less confident than the best a detection may be, where the header points to it."""
    confidence_bonus: float = 0.03
    """Of the score, for each unit of the detections' log-odds up to `full_confidence`."""
    full_confidence: float = 7.0
    slips_left: float = 0.8
    """Of the mean shift of realigned slices: what all share, or share as a steady drift, cannot be seen."""
    mirror_leads: tuple[float, float] = (1.04, 1.12)
    """An echo may be mirrored if its mirror image scores this many times as much, and probably is."""
    mirror_scores: tuple[float, float] = (0.05, 0.11)
    """What that image must score too, in a view of the LV and of a valve. Else neither fits, as with another heart."""

    stiffness: Stiffness = field(default_factory=lambda: Stiffness(knots=0.33, bending=0.1, stretching=3.0))
    iterations: int = 16

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        attempts: list[Attempt] = []
        for pair in self._detections(echo.detection, scan.detection, start or Affine()):
            attempts.append(self._attempt(*pair, (echo, scan), start))
            best = max(attempts, key=self._merit)
            # A stack that was realigned is tried as it is stored too.
            if best.poses.match > self.convincing and not (len(attempts) == 1 and best.scan.notes):
                break
        seen, poses = best.echo.prediction, best.poses
        mirrored = self.search.mirrored(seen, poses)
        lead = mirrored.score / max(poses.match, 1e-3)
        others = [attempt.poses.best for attempt in attempts if attempt is not best]
        estimate = estimate_fit(best.echo, best.scan, poses, others, lead, scan.image.grid.step.max())
        slips = distance(scan.detection.in_line, Affine(), poses.best.linear(seen.pool_points[::50]))
        estimate = estimate.plus(self.slips_left * slips, _SLIPPED)
        transform: Transform = poses.best.linear
        if lead > self.mirror_leads[0]:
            transform, estimate = self._if_mirrored(seen, poses, mirrored, estimate)
        elif not rigid:
            level = poses.walls.as_scan_shows(poses.best)
            transform = self.deform(level, poses.best.linear, echo.image.grid, seen.pose.size)
        rival = poses.rival(others, seen.wall_points)
        found = Alignment(
            self, Affine(), transform, estimate, best.echo, best.scan, (transform, estimate), rival=rival
        )
        return rigid_part(found, seen.wall_points, rigid)

    def deform(self, level: Level, linear: Affine, extent: Grid, size: float) -> Transform:
        """The deformation spans `extent`, the echo's grid."""
        spline = fit_deformation(
            [level], linear, extent, self.stiffness.at_size(size), iterations=self.iterations
        )
        return Chain((spline, linear))

    def _if_mirrored(
        self, echo: Prediction, poses: Poses, mirrored: RigidFit, estimate: Estimate
    ) -> tuple[Affine, Estimate]:
        """A result is never a mirror image, but a view of a valve is small enough to come near one."""
        linear, points, is_valve = poses.best.linear, echo.wall_points, len(echo.pools) > 1
        if is_valve:
            points = echo.pool_points[:: 1 + len(echo.pool_points) // 500]
            linear = fit_rigid(points, mirrored.linear(points))
        gap, moved = (distance(linear, fit.linear, points) for fit in (mirrored, poses.best))
        is_likely = mirrored.score > max(self.mirror_leads[1] * poses.match, self.mirror_scores[is_valve])
        wider = estimate.plus(gap if is_likely else min(gap, moved) / 2, MIRRORED)
        return linear, wider.doubted(MIRRORED, gap)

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
        fitted = sides[0].fitted(ours), sides[1].fitted(theirs)
        chambers = Chambers.from_pair(*fitted, sides[1].is_echo, self.chambers)
        return Attempt(echo, scan, self.search.run((ours, theirs), chambers, start))

    def _merit(self, attempt: Attempt) -> float:
        """The score, with the models' opinion of their detections. Where walls are missing, a fit alone can err."""
        confidence = np.minimum(
            [attempt.echo.confidence, attempt.scan.confidence], self.full_confidence
        ).sum()
        return attempt.poses.best.score * float(np.exp(self.confidence_bonus * confidence))


def rigid_part(found: Alignment, walls: np.ndarray, alone: bool) -> Alignment:
    """The nearest rigid pose to a transform is better than a rigid fit, which clings to one wall."""
    pose = fit_rigid(walls, found.transform(walls))
    if not alone:
        return replace(found, rigid=pose)
    left_over = found.estimate.plus(distance(pose, found.transform, walls), _NOT_RIGID)
    return replace(found, rigid=pose, transform=pose, estimate=left_over)
