"""Finding the frame of a sequence that shows the scan's phase."""

from dataclasses import replace

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.progress import Progress
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import erode
from sonofuse.filters.phase import gradient
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.plan import Plan
from sonofuse.registration.tracking.follower import BLANK, Follower

_WIDEST_STRIDE = 6  # frames: about a quarter of a heartbeat
_ACROSS = 64  # voxels, where grey values are compared


def best_frame(sequence: Image, plan: Plan, progress: Progress) -> int:
    """Try every few frames, then those around the best. A rigid fit leaves the heartbeat's own change."""
    count, follower, at_best = sequence.frames, Follower(replace(plan, rigid=True)), None
    stride, ranks = min(round((count / 2) ** 0.5), _WIDEST_STRIDE), dict[int, tuple[bool, bool, float]]()
    indices, best, expected = list(range(0, count, stride)), 0, count / stride + 4
    while indices:
        for index in indices:
            progress("Choosing the frame", min(1, len(ranks) / expected))
            frame = sequence.frame(index)
            ranks[index] = _rank(frame, follower.step(frame), plan.scan.image)
            if ranks[index] <= ranks[best]:
                best, at_best = index, follower.last
        follower.last, stride = at_best, -(-stride // 2)
        indices = [
            index for index in (best - stride, best + stride) if 0 <= index < count and index not in ranks
        ]
    return best


def _rank(frame: Image, alignment: Alignment, scan: Image) -> tuple[bool, bool, float]:
    """Lowest is best. The two mismatches do not compare, so frames that a model could read come first."""
    if alignment.estimate.cause == BLANK:
        mismatch = np.inf
    elif alignment.echo is None:
        mismatch = _grey_mismatch(frame, scan, alignment.rigid)
    else:
        mismatch = _cavity_mismatch(alignment)
    return alignment.estimate.verdict == "failed", alignment.echo is None, mismatch


def _cavity_mismatch(alignment: Alignment) -> float:
    """How much the two cavities differ in volume, where both images see them."""
    assert alignment.echo and alignment.scan
    echo, scan = alignment.echo.prediction, alignment.scan.prediction
    cavity, known = (
        resample(volume, scan.grid, echo.grid, alignment.rigid)
        for volume in (scan.probability(scan.roles.cavity), scan.known)
    )
    both = echo.known & (known > 0.5)
    return abs(
        float(np.log((echo.probability(echo.roles.cavity)[both].sum() + 1) / (cavity[both].sum() + 1)))
    )


def _grey_mismatch(echo: Image, scan: Image, pose: Affine) -> float:
    """How far from parallel the two images' slopes are, whichever of blood and wall is the brighter."""
    step = float((echo.grid.step * echo.grid.size).prod() ** (1 / 3) / _ACROSS)
    voxels, grid = shrink(echo.volume, echo.grid, step)
    other = resample(*shrink(scan.volume, scan.grid, step), grid, pose, outside=np.nan)
    both = erode(find_cone(Image(voxels, grid)) & np.isfinite(other), 2)
    if not both.any():
        return 1.0
    slopes = [
        gradient(gaussian(volume, 0.8))[:, both].astype(float) for volume in (voxels, np.nan_to_num(other))
    ]
    first, second = ((slope**2).sum(axis=0) + 1e-30 for slope in slopes)
    weights = 1 / ((first + 4 * first.mean()) * (second + 4 * second.mean()))  # no one strong edge may decide
    return 1 - float(weights @ (slopes[0] * slopes[1]).sum(axis=0) ** 2 / (weights @ (first * second)))
