"""`points`: the rigid fit of the user's pairs alone; and how pairs hold the result of any other method."""

from dataclasses import dataclass, replace

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, Transform, distance, fit_rigid
from sonofuse.filters.regrid import shown_points
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.point_pairs import Pairs
from sonofuse.registration.quality.checks import Checks
from sonofuse.registration.quality.estimate import Estimate

_MORE = "The point pairs hold the pose only roughly. Add more, far apart and around the whole organ."
_UNCHECKED = "Three pairs fit almost any pose, so nothing checks them. Add a fourth."
_DISPUTED = "The images fit well in another pose than the point pairs do. Compare the two in the report."
_CONTRADICT = "The point pairs contradict each other. Check each, and that both images show the same phase."


@dataclass(frozen=True)
class PointsMethod:
    name: str = "points"
    not_rigid: float = 1.0
    """What a rigid fit leaves of an organ's own change of shape, in mm, where the pairs do not show it."""
    margin: float = 1.55
    """Of the bound over the estimate: nine in ten of random sets of clicks stay within it."""
    sloppy: float = 3.5
    """Pairs that scatter by more mm along each axis contradict each other."""
    tolerance: float = 22.5
    """Of another method's misfit beyond the pairs' own, in their variances. Chance exceeds it once in a thousand."""

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        if echo.pairs is None:
            remedy = "Give --echo-points and --scan-points, or a file of pairs with --start."
            raise InputError(None, "The method points needs pairs of points", remedy)
        return Alignment(
            self, echo.pairs.pose, echo.pairs.pose, self.estimate(echo.pairs, _probes(echo.image))
        )

    def estimate(self, pairs: Pairs, probes: np.ndarray) -> Estimate:
        """The pairs' scatter, carried to the `probes` (Fitzpatrick, West and Maurer, 1998)."""
        spreads = np.trace(pairs.spread_at(probes), axis1=1, axis2=2)
        error = float(np.hypot(0.9 * np.sqrt(pairs.variance * spreads).mean(), self.not_rigid))
        count, residual = pairs.used.sum(), pairs.residuals(pairs.pose)[pairs.used].mean()
        found = Estimate(
            error, self.margin * error, _MORE, Checks.from_values({"pairs": count, "pair_residual": residual})
        )
        if pairs.variance > self.sloppy**2:
            return found.doubted(_CONTRADICT)
        return found.doubted(_UNCHECKED) if count < 4 else found

    def hold(self, pairs: Pairs, echo: Image, found: Alignment) -> Alignment:
        """Weigh another method's result against the pairs, each by its precision. One that they rule out is dropped."""
        probes = found.echo.prediction.wall_points if found.echo else _probes(echo)
        own, theirs = self.estimate(pairs, probes), found.estimate
        excess = (pairs.misfit(found.transform) - pairs.misfit(pairs.pose)) / pairs.variance
        if excess > self.tolerance or theirs.verdict == "failed":
            gap = distance(found.transform, pairs.pose, pairs.echo[pairs.used])
            why = "failed" if excess <= self.tolerance else f"moved the pairs {gap:.0f} mm apart"
            note = f"The fit by {found.method.name} {why}, so this is the fit of the pairs alone."
            own = own.doubted(_DISPUTED, gap / 2) if theirs.verdict == "good" else own
            alone = Alignment(self, pairs.pose, pairs.pose, own, found.echo, found.scan, notes=(note,))
            return replace(alone, wall_fit=found.wall_fit and (pairs.pose, own), rival=found.rigid)
        placed = found.transform(np.vstack([pairs.echo[pairs.used], probes]))
        count = int(pairs.used.sum())
        weights = np.repeat([1 / pairs.variance, 1 / theirs.expected_error**2], [count, len(probes)])
        pull = fit_rigid(placed, np.vstack([pairs.scan[pairs.used], placed[count:]]), weights)
        estimate = replace(
            min(theirs, own, key=lambda one: one.error_bound), checks=Checks(own.checks + theirs.checks)
        )
        return replace(
            found,
            rigid=pull @ found.rigid,
            transform=_then(found.transform, pull),
            estimate=estimate,
            wall_fit=found.wall_fit and (_then(found.wall_fit[0], pull), estimate),
        )


def _then(transform: Transform, pull: Affine) -> Transform:
    if isinstance(transform, Chain):
        return Chain((*transform.steps[:-1], _then(transform.steps[-1], pull)))
    return pull @ transform if isinstance(transform, Affine) else Chain((transform, pull))


def _probes(echo: Image) -> np.ndarray:
    """Six points about the middle of the field of view, where an organ's walls usually are."""
    points = shown_points(echo)
    reach = np.diag(points.std(axis=0))
    return points.mean(axis=0) + np.vstack([reach, -reach])
