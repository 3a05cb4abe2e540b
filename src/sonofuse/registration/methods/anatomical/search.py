"""From one detection in each image to the poses that fit, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, distance, fit_rigid, rotation
from sonofuse.models.detection import Prediction
from sonofuse.registration.engine.rigid import RigidFit, refine_rigid
from sonofuse.registration.engine.similarity import Level, LocalCorrelation
from sonofuse.registration.methods.anatomical.chambers import Chambers
from sonofuse.registration.methods.anatomical.walls import Walls, WallTuning, stretches

_SURVEY = WallTuning(
    LocalCorrelation((0.15, 0.06, 0.1, 0.69), (0.1, 0.1, 0.1, 0.05), power=6),
    cell=0.26,
    sparse=True,
    iterations=10,
    offset_modes=10,
)


@dataclass(frozen=True, eq=False)
class Poses:
    best: RigidFit
    finalists: tuple[RigidFit, ...]
    surveyed: tuple[RigidFit, ...]
    """The scores of all these include the bonuses and penalties."""
    match: float
    """The best score without them."""
    walls: Walls
    survey: Walls
    coarse: Level | None
    distinct: float
    """The distance between two poses that count as rivals, in mm."""

    def rival(self, others: Sequence[RigidFit], probes: np.ndarray) -> Affine | None:
        """The best distinct pose. A rough fit's score does not compare with a full one's, so those come last."""
        for fits in (*self.finalists, *others), self.surveyed:
            if apart := [
                fit for fit in fits if distance(fit.linear, self.best.linear, probes) > self.distinct
            ]:
                return max(apart, key=lambda fit: fit.score).linear
        return None


@dataclass(frozen=True)
class PoseSearch:
    """Lengths are in organ sizes. `benchmarks/ablation.py` measures what each bonus and penalty earns."""

    survey: WallTuning = _SURVEY
    """Every start is fitted so, and the best of them in full."""
    fit: WallTuning = field(default_factory=WallTuning)

    rolls: int = 18
    beam_reach: float = 0.9
    """Where the beam runs within this many radians of the model's long axis, half the rolls are about the beam."""
    tilt: float = 0.45
    """In a view of a valve, the search starts this many radians to each side instead."""
    mirror_rolls: tuple[float, ...] = (0, -0.45, 0.45, -0.9, 0.9)
    finalists: int = 4
    alike: float = 0.065
    """The distance within which two starts lead to the same fit."""
    distinct: float = 0.17
    """The distance between two poses that count as rivals."""
    header_reach: float = 0.6
    """The header's pose is a finalist if it is this near a pose that the search found."""

    roll_penalty: float = 0.2
    """Of the score, for a pose that is rolled a quarter turn from a right ventricle that the echo shows clearly."""
    tilt_penalty: float = 1.0
    """The same, times one less the cosine of the angle between the long axes."""
    header_bonus: float = 1.12
    """A header that agrees with the anatomy is evidence too."""
    tolerance: float = 0.03
    """Real texture leaves many shallow optima. Those near the best are averaged, by their scores on this scale."""

    def run(
        self, seen: tuple[Prediction, Prediction], chambers: list[Chambers], start: Affine | None
    ) -> Poses:
        (echo, scan), (ours, theirs) = seen, chambers
        survey, walls = thread_map(lambda tuning: ours.walls_on(theirs, tuning), (self.survey, self.fit))
        probes, size = echo.wall_points, scan.pose.size
        coarse = ours.coarse_level(theirs) if len(echo.pools) > 1 else None
        prior = _Prior.from_echo(echo, scan.pose, self)

        surveyed = thread_map(
            lambda pose: prior.weigh(_surveyed(survey, coarse, pose)),
            self._starts(echo, scan.pose, prior.frames),
        )
        header_is_near = (
            min(distance(fit.linear, Affine(), probes) for fit in surveyed) < self.header_reach * size
        )
        given = [_surveyed(survey, coarse, start or Affine()).linear] if start or header_is_near else []
        plain = thread_map(walls.fit, self._finalists(given, surveyed, probes, size))
        favoured = [
            bool(given) and distance(fit.linear, plain[0].linear, probes) < self.distinct * size
            for fit in plain
        ]
        fits = [
            fit._replace(score=fit.score * (self.header_bonus if is_favoured else 1))
            for fit, is_favoured in zip(map(prior.weigh, plain), favoured, strict=True)
        ]
        chosen = max(range(len(fits)), key=lambda index: (bool(start) and favoured[index], fits[index].score))
        near = [
            fit for fit in fits if distance(fit.linear, fits[chosen].linear, probes) < self.distinct * size
        ]
        best = walls.let_go(self._averaged(fits[chosen], near)._replace(score=plain[chosen].score))
        weighed = best._replace(score=fits[chosen].score)
        return Poses(
            weighed, tuple(fits), tuple(surveyed), best.score, walls, survey, coarse, self.distinct * size
        )

    def mirrored(self, echo: Prediction, poses: Poses) -> RigidFit:
        """The best fit of the echo's mirror image, with the right ventricle left on its side."""
        scan, best = poses.walls.scan, poses.best.linear
        flip = scan.frame @ Affine.from_linear(np.diag([1, -1, 1])) @ scan.frame.inverse()
        if len(echo.pools) > 1:
            starts = [
                flip @ one for one in self._starts(echo, replace(scan, mirrored=not scan.mirrored), ())[:2]
            ]
        else:
            rolls = rotation(np.outer(self.mirror_rolls, scan.axes[:, 2]))
            starts = [Affine.from_linear(roll, about=scan.centre) @ flip @ best for roll in rolls]
        rough = thread_map(lambda pose: _surveyed(poses.survey, poses.coarse, pose), starts)
        first, second, *_ = sorted(rough, key=lambda fit: -fit.score)
        fits = thread_map(lambda fit: poses.walls.fit(fit.linear), (first, second))
        return max(fits, key=lambda fit: fit.score)

    def _finalists(
        self, given: list[Affine], surveyed: list[RigidFit], probes: np.ndarray, size: float
    ) -> list[Affine]:
        """Those that are `given`, and the best others that would not lead to the same fit."""
        starts = list(given)
        for fit in sorted(surveyed, key=lambda fit: -fit.score):
            is_new = all(distance(fit.linear, one, probes) > self.alike * size for one in starts)
            if is_new and len(starts) < self.finalists + len(given):
                starts.append(fit.linear)
        return starts

    def _starts(self, echo: Prediction, scan: Pose, frames: tuple[Pose, ...]) -> list[Affine]:
        if len(echo.pools) == 1:
            # The models agree on the long axis far more surely than on the roll about it.
            rolls = rotation(np.outer(np.arange(self.rolls), (0, 0, 2 * np.pi / self.rolls)))
            return [
                scan.frame @ Affine.from_linear(roll) @ frames[index % len(frames)].frame.inverse()
                for index, roll in enumerate(rolls)
            ]
        # Three points of the base meet even if one image is a mirror image, which a small view leaves in doubt.
        target, mirrors = _base_points(scan), (echo.pose.mirrored, not echo.pose.mirrored)
        first, second = (
            fit_rigid(_base_points(replace(echo.pose, mirrored=side)), target) for side in mirrors
        )
        tilts = rotation(self.tilt * np.vstack([scan.axes.T, -scan.axes.T]))
        middle = first(echo.wall_points).mean(axis=0)
        return [first, second, *(Affine.from_linear(tilt, about=middle) @ first for tilt in tilts)]

    def _averaged(self, best: RigidFit, near: list[RigidFit]) -> RigidFit:
        leads = np.minimum([fit.score - best.score for fit in near], 0) / (
            self.tolerance * abs(best.score) + 1e-9
        )
        mean = np.average([fit.linear.matrix[:3] for fit in near], 0, np.exp(leads))
        offsets = np.average([fit.offsets for fit in near], 0, np.exp(leads))
        return best._replace(linear=Affine.from_linear(mean[:, :3], mean[:, 3]), offsets=offsets)


@dataclass(frozen=True, eq=False)
class _Prior:
    """How well a pose agrees with the models' own. A view of a valve has enough else to hold it."""

    frames: tuple[Pose, ...]
    """The echo's pose as its model has it and, in an apical view, with its long axis along the beam."""
    scan: Pose
    roll_penalty: float = 0.0
    tilt_penalty: float = 0.0

    @classmethod
    def from_echo(cls, echo: Prediction, scan: Pose, search: PoseSearch) -> _Prior:
        pose, frames = echo.pose, [echo.pose]
        if len(echo.pools) > 1:
            return cls((pose,), scan)
        if echo.probe is not None:
            beam = (pose.centre - echo.probe) / (np.linalg.norm(pose.centre - echo.probe) + 1e-9)
            if (cosine := beam @ pose.axes[:, 2]) > np.cos(search.beam_reach):
                turn = np.cross(pose.axes[:, 2], beam) / np.sinc(np.arccos(min(cosine, 1)) / np.pi)
                frames.append(replace(pose, axes=rotation(turn) @ pose.axes))
        sure = np.count_nonzero(echo.probability(echo.roles.adjacent) > 0.8) * echo.grid.step.prod()
        seen = float(np.clip(sure / (0.25 * pose.size**3), 0.2, 1))
        return cls(tuple(frames), scan, search.roll_penalty * seen, search.tilt_penalty)

    def weigh(self, fit: RigidFit) -> RigidFit:
        roll = roll_between(self.frames[0], self.scan, fit.linear)
        tilt = min(1 - np.cos(tilt_between(frame, self.scan, fit.linear)) for frame in self.frames)
        penalty = self.roll_penalty * min(1 - np.cos(roll), 1.3) + self.tilt_penalty * tilt
        return fit._replace(score=fit.score * float(np.exp(-penalty)))


def roll_between(echo: Pose, scan: Pose, linear: Affine) -> float:
    """The angle about the long axis, in radians, that a transform leaves between two poses."""
    x, y, _ = np.linalg.solve(linear.linear, scan.axes[:, 0]) @ echo.axes
    return float(np.arctan2(y, x))


def tilt_between(echo: Pose, scan: Pose, linear: Affine) -> float:
    """The angle that it leaves between their long axes."""
    axis = linear.linear @ echo.axes[:, 2]
    return float(np.arccos(np.clip(axis @ scan.axes[:, 2] / np.linalg.norm(axis), -1, 1)))


def _surveyed(survey: Walls, coarse: Level | None, pose: Affine) -> RigidFit:
    """Chambers cannot be mistaken for each other, so they first bring in a start that may be far off."""
    if coarse is not None:
        pose = refine_rigid(
            coarse, pose, stretches(survey.scan, *survey.tuning.stretch_costs), iterations=8
        ).linear
    return survey.fit(pose)


def _base_points(pose: Pose) -> np.ndarray:
    """Where the outflow tract, the aortic root and the left atrium usually lie."""
    places = np.array([(0.15, 0.12, 0.4), (0.5, 0.33, 0.8), (0.08, 0, 1)])
    return pose.frame(places * (1, -1 if pose.mirrored else 1, 1) * pose.size)
