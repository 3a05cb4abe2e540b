"""From a rough pose to a deformation: search, rank the likely poses, refine and deform the best, judge it."""

from dataclasses import dataclass, field
from functools import partial

from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.registration.engine.blocks import trimmed_rigid_fit
from sonofuse.registration.engine.bspline import fit_deformation
from sonofuse.registration.engine.rigid import refine_rigid
from sonofuse.registration.methods.intensity import checks, similarities
from sonofuse.registration.methods.intensity import representations as shown
from sonofuse.registration.methods.intensity.measures import SURVEY, Measure
from sonofuse.registration.methods.intensity.pyramids import COARSE, FINE, Pyramids
from sonofuse.registration.methods.intensity.search import likely_poses, match_each_block
from sonofuse.registration.methods.intensity.tuning import IntensityTuning
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source, Target

_STRONG = 20.0  # an echo's brightness says little about an interface, but it shows only a scan's strong ones


@dataclass(frozen=True)
class IntensityMethod:
    name: str
    measure: Measure
    discrete: bool = False
    """Whether blocks try every displacement before the gradient is followed."""
    tuning: IntensityTuning = field(default_factory=IntensityTuning)

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        start = start or Affine()
        pair = Pyramids.from_images(echo.image, scan.image, start, scan.is_echo, self.tuning)
        poses = [] if pair is None else likely_poses(pair, start)
        if pair is None or not poses:
            return Alignment(self, start, start, (checks.overlap(0.0),))
        candidates = thread_map(partial(self._scored, pair), [start, *poses])
        _, pose = max(candidates, key=lambda candidate: candidate[0])
        starts = [pose, self._discrete_fit(pair, pose)] if self.discrete else [pose]
        levels = thread_map(lambda level: self.measure.level(pair, level, pose), [COARSE, FINE])
        pose = max((refine_rigid(levels[-1], rough) for rough in starts), key=levels[-1].overlap(pose).score)
        transform: Transform = pose
        if not rigid:
            stiffness = self.tuning.stiffness.at_size(
                pair.size, self.tuning.echo_firmness if scan.is_echo else 1.0
            )
            transform = Chain((fit_deformation(levels, pose, pair.echoes[FINE].grid, stiffness), pose))
        return Alignment(self, pose, transform, checks.checks(pair, pose, transform, candidates))

    def _scored(self, pair: Pyramids, pose: Affine) -> tuple[float, Affine]:
        """The best pose near one, and a score that a chance match over a small overlap cannot win."""
        level = SURVEY.level(pair, COARSE, pose)
        pose = refine_rigid(level, pose, iterations=12)
        match = level.overlap(pose)
        return match.score(pose) * (
            len(match.points) / max(len(level.points), 1)
        ) ** self.tuning.overlap_power, pose

    def _discrete_fit(self, pair: Pyramids, pose: Affine) -> Affine:
        """The pose that best explains where the clearer half of the echo's blocks match."""
        centres, matches = match_each_block(pair, self.measure, pose, self.tuning.block_shifts)
        half = len(centres) // 2
        return trimmed_rigid_fit(centres[:half], matches[:half]) if half >= 6 else pose


LC2 = IntensityMethod(
    "lc2",
    Measure(shown.brightness_and_gradient, shown.brightness_and_gradient, similarities.linear_combination),
)
ORIENTATION = IntensityMethod(
    "orientation", Measure(shown.orientation, partial(shown.orientation, floor=_STRONG), similarities.product)
)
SSC = IntensityMethod(
    "ssc",
    Measure(shown.self_similarity, partial(shown.self_similarity, floor=_STRONG), similarities.product),
    discrete=True,
)
LNMI = IntensityMethod(
    "lnmi", Measure(shown.brightness, shown.brightness, similarities.mutual_information, cell=10)
)
GRADIENT = IntensityMethod(
    "gradient", Measure(shown.gradient_magnitude, shown.gradient_magnitude, similarities.product, cell=10)
)
PHASE = IntensityMethod("phase", Measure(shown.phase, shown.phase, similarities.squared_correlation, cell=10))
INTENSITY_METHODS = (LC2, SSC, LNMI, GRADIENT, PHASE, ORIENTATION)
