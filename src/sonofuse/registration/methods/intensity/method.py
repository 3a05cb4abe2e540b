"""From a rough pose to a deformation: search, rank the likely poses, refine and deform the best, judge it."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sonofuse.core.bspline import BSpline
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Chain, Transform, distance, fit_rigid
from sonofuse.registration.engine.blocks import trimmed_rigid_fit
from sonofuse.registration.engine.bspline import fit_deformation, unfolded
from sonofuse.registration.engine.rigid import refine_rigid
from sonofuse.registration.engine.similarity import Level
from sonofuse.registration.methods.intensity import measures
from sonofuse.registration.methods.intensity.evidence import APART, estimate_fit
from sonofuse.registration.methods.intensity.measures import SURVEY, Measure
from sonofuse.registration.methods.intensity.pyramids import COARSE, FINE, Pyramids
from sonofuse.registration.methods.intensity.search import likely_poses, match_each_block
from sonofuse.registration.methods.intensity.tuning import IntensityTuning
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.quality.estimate import Estimate


@dataclass(frozen=True)
class IntensityMethod:
    name: str
    measures: tuple[Measure, ...]
    """Each makes its own fit, and the result is their mean: they err in different directions."""
    discrete: bool = False
    """Whether blocks try every displacement before the gradient is followed."""
    tuning: IntensityTuning = field(default_factory=IntensityTuning)

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        start = start or Affine()
        pair = Pyramids.from_images(echo.fitted_image, scan.fitted_image, start, scan.is_echo, self.tuning)
        poses = [] if pair is None else likely_poses(pair, start)
        if pair is None or not poses:
            return Alignment(
                self,
                start,
                start,
                Estimate.unrelated(float(np.ptp(echo.image.grid.corners, axis=0).mean()), APART),
            )
        candidates = thread_map(partial(self._scored, pair), [start, *poses])
        _, pose = max(candidates, key=lambda candidate: candidate[0])
        fits = thread_map(partial(self._rigid_fit, pair, pose), self.measures)
        pose = fit_rigid(pair.probes, np.mean([own(pair.probes) for own, _ in fits], axis=0))
        transform: Transform = pose
        if not rigid:
            stiffness = self.tuning.stiffness.at_size(
                pair.size, self.tuning.echo_firmness if scan.is_echo else 1.0
            )
            splines = thread_map(
                lambda fit: fit_deformation(fit[1], pose, pair.echoes[FINE].grid, stiffness), fits
            )
            mean = BSpline(splines[0].knots, np.mean([spline.coefficients for spline in splines], axis=0))
            transform = Chain((unfolded(mean), pose))
        others = [
            one
            for one in candidates
            if distance(one[1], pose, pair.probes) > self.tuning.distinct * pair.size
        ]
        rival = max(others, key=lambda other: other[0])[1] if others else None
        return Alignment(self, pose, transform, estimate_fit(pair, pose, transform, candidates), rival=rival)

    def _scored(self, pair: Pyramids, pose: Affine) -> tuple[float, Affine]:
        """The best pose near one, and a score that a chance match over a small overlap cannot win."""
        found = refine_rigid(SURVEY.level(pair, COARSE, pose), pose, iterations=12)
        return found.score * found.covered**self.tuning.overlap_power, found.linear

    def _rigid_fit(self, pair: Pyramids, pose: Affine, measure: Measure) -> tuple[Affine, list[Level]]:
        starts = [pose, self._discrete_fit(pair, pose, measure)] if self.discrete else [pose]
        levels = thread_map(lambda level: measure.level(pair, level, pose), [COARSE, FINE])
        return max(
            (refine_rigid(levels[-1], rough).linear for rough in starts), key=levels[-1].overlap(pose).score
        ), levels

    def _discrete_fit(self, pair: Pyramids, pose: Affine, measure: Measure) -> Affine:
        """The pose that best explains where the clearer half of the echo's blocks match."""
        centres, matches = match_each_block(pair, measure, pose, self.tuning.block_shifts)
        half = len(centres) // 2
        return trimmed_rigid_fit(centres[:half], matches[:half]) if half >= 6 else pose


COMBINED = IntensityMethod(
    "combined", (measures.ORIENTATION, measures.LC2, measures.PHASE, measures.GRADIENT)
)
LC2 = IntensityMethod("lc2", (measures.LC2,))
INTENSITY_METHODS = (
    COMBINED,
    LC2,
    IntensityMethod("ssc", (measures.SSC,), discrete=True),
    IntensityMethod("lnmi", (measures.LNMI,)),
    IntensityMethod("gradient", (measures.GRADIENT,)),
    IntensityMethod("phase", (measures.PHASE,)),
    IntensityMethod("orientation", (measures.ORIENTATION,)),
)
