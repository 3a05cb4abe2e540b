"""Whether to trust an intensity registration.

The limits were set on provoked failures: noise, unrelated organs, and starts beyond the search.
`benchmarks/comparison.py` provokes them again.
"""

from collections.abc import Sequence

import numpy as np

from sonofuse.core.transforms import Affine, Transform
from sonofuse.registration.engine.bspline import jacobians
from sonofuse.registration.methods.intensity.measures import SURVEY
from sonofuse.registration.methods.intensity.pyramids import COARSE, Pyramids
from sonofuse.registration.methods.intensity.search import match_each_block
from sonofuse.registration.quality.verdict import Check

_SHIFTS = 4  # voxels over which each block looks for itself
_CLOSER = "Give a closer start with --start, and check that both images show the same anatomy."


def checks(
    pair: Pyramids, pose: Affine, transform: Transform, candidates: Sequence[tuple[float, Affine]]
) -> tuple[Check, ...]:
    """`pose` is the rigid result, and `candidates` are the poses that the search led to, with their scores."""
    seen = pair.scans[COARSE].covers(pose(pair.probes))
    return (
        overlap(float(seen.mean())),
        _agreement(pair, pose, transform),
        *_lead(pair, pose, candidates),
        Check(
            "volume change",
            float(np.exp(np.abs(np.log(np.maximum(jacobians(transform, pair.probes), 1e-3))).max())),
            2.0,
            4.0,
            "The deformation squeezes or stretches part of the echo more than tissue would. Try --rigid.",
        ),
    )


def overlap(share: float) -> Check:
    problem = f"The echo and the scan hardly overlap, or one of them shows nothing where they do. {_CLOSER}"
    return Check("overlap", share, 0.15, 0.05, problem)


def _agreement(pair: Pyramids, pose: Affine, transform: Transform) -> Check:
    """The share of the echo's blocks that, each searching alone, land where the result puts them."""
    centres, matches = match_each_block(pair, SURVEY, pose, _SHIFTS)
    step = pair.echoes[COARSE].grid.step[0]
    close = np.linalg.norm(matches - transform(centres), axis=1) < np.clip(2.5, 1.4 * step, 2.3 * step)
    problem = f"Few parts of the echo, matched on their own, agree with the result. {_CLOSER}"
    return Check("agreement", float(close.sum() / (len(close) + 5)), 0.22, 0.07, problem)


def _lead(pair: Pyramids, pose: Affine, candidates: Sequence[tuple[float, Affine]]) -> tuple[Check, Check]:
    """How far the result stands above chance, and by what share the best other pose scores less."""
    gaps = np.array([pair.gap(other, pose) for _, other in candidates])
    scores, same = np.array([score for score, _ in candidates]), gaps < 0.1 * pair.size
    own, rival = scores[same].max(initial=0), scores[~same].max(initial=0)
    margin = float((own - rival) / max(own, rival, 1e-9))
    return (
        Check("shared structure", float(own), 0.1, 0.065, f"The images have little in common. {_CLOSER}"),
        Check("margin", margin, 0.25, 0.0, f"A different pose fits about as well as the result. {_CLOSER}"),
    )
