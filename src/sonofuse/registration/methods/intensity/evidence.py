"""How far to trust an intensity registration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sonofuse.core.transforms import Affine, Transform, distance
from sonofuse.registration.engine.blocks import trimmed_rigid_fit
from sonofuse.registration.engine.bspline import jacobians
from sonofuse.registration.methods.intensity.measures import SURVEY
from sonofuse.registration.methods.intensity.pyramids import COARSE, FINE, Pyramids
from sonofuse.registration.methods.intensity.search import match_each_block
from sonofuse.registration.quality.calibration import estimate_from
from sonofuse.registration.quality.checks import CLOSER, MEANINGS
from sonofuse.registration.quality.estimate import Estimate

APART = f"The echo and the scan hardly overlap, or one of them shows nothing where they do. {CLOSER}"
_TINY = "The echo covers only a few of the scan's voxels. Check both spacings."
_LEAST_VOXELS = 8  # of the scan, across the echo
_SHIFTS = 4  # voxels over which each block looks for itself
_LEAST_OVERLAP, _CHANCE = 0.05, 0.065  # noise and unrelated organs share less structure than this


def estimate_fit(
    pair: Pyramids, pose: Affine, transform: Transform, candidates: Sequence[tuple[float, Affine]]
) -> Estimate:
    """`pose` is the rigid result, and `candidates` are the poses that the search led to, with their scores."""
    evidence = {
        "overlap": float(pair.scans[COARSE].covers(pose(pair.probes)).mean()),
        **_blocks(pair, pose, transform),
        **_lead(pair, pose, candidates),
        "volume_change": np.exp(np.abs(np.log(np.maximum(jacobians(transform, pair.probes), 1e-3))).max()),
    }
    found = estimate_from("intensity", evidence, pair.size)
    if evidence["overlap"] < _LEAST_OVERLAP:
        return Estimate.unrelated(pair.size, APART, found.checks)
    if pair.size < _LEAST_VOXELS * pair.scans[FINE].grid.step.prod() ** (1 / 3):
        return Estimate.unrelated(pair.size, _TINY, found.checks)
    if evidence["shared_structure"] < _CHANCE:
        return Estimate.unrelated(pair.size, MEANINGS["shared_structure"].advice, found.checks)
    # A small view's error does not shrink with it below what the scanners resolve.
    blur = min(pair.tuning.finest_mm, pair.echoes[FINE].grid.step[0])
    expected, bound = np.hypot((found.expected_error, found.error_bound), (blur, 2 * blur)).tolist()
    return replace(found, expected_error=expected, error_bound=bound)


def _blocks(pair: Pyramids, pose: Affine, transform: Transform) -> dict[str, float]:
    """Whether the echo's blocks, each searching alone, land where the result puts them."""
    centres, matches = match_each_block(pair, SURVEY, pose, _SHIFTS)
    step, placed = pair.echoes[COARSE].grid.step[0], transform(centres)
    close = np.linalg.norm(matches - placed, axis=1) < np.clip(2.5, 1.4 * step, 2.3 * step)
    drift = distance(trimmed_rigid_fit(placed, matches), Affine(), placed) if len(placed) >= 6 else pair.size
    return {"agreement": close.sum() / (len(close) + 5), "block_drift": drift}


def _lead(pair: Pyramids, pose: Affine, candidates: Sequence[tuple[float, Affine]]) -> dict[str, float]:
    """How far the result stands above chance, and by what share the best other pose scores less."""
    gaps = np.array([distance(other, pose, pair.probes) for _, other in candidates])
    scores, same = np.array([score for score, _ in candidates]), gaps < 0.1 * pair.size
    own, rival = scores[same].max(initial=0), scores[~same].max(initial=0)
    return {
        "shared_structure": own,
        "margin": (own - rival) / max(own, rival, 1e-9),
        "disagreement": gaps[scores.argmax()],
    }
