"""Whether to trust a training-free registration."""

import numpy as np

from sonofuse.core.transforms import Affine, Transform
from sonofuse.registration.unlearned.methods import describe
from sonofuse.registration.unlearned.representations import orientation
from sonofuse.registration.unlearned.scene import MEDIUM, Scene
from sonofuse.registration.unlearned.search import block_displacements
from sonofuse.registration.verdict import Check


def checks(
    scene: Scene, method: str, pose: Affine, transform: Transform, ranked: list[tuple[float, Affine]]
) -> tuple[Check, ...]:
    echo = describe(scene.echoes[MEDIUM], orientation)
    scan = describe(scene.scan_at(MEDIUM, pose, 4), orientation)
    centres, moves = block_displacements(echo, scan, 4)
    misses = np.linalg.norm(pose(centres + moves) - transform(centres), axis=1) / echo.grid.step[0]
    rivals = [score for score, other in ranked if scene.gap(other, pose) > 0.1 * scene.size]
    return (
        overlap(float(scan.covers(pose(echo.grid.points(echo.known))).mean())),
        Check(
            "agreement",
            float((misses < 1.5).sum() / (len(misses) + 2)),
            0.5,
            0.2,
            "Parts of the echo disagree.",
        ),
        Check(
            "margin", 1 - max(rivals, default=0) / max(ranked[0][0], 1e-9), 0.15, -1, "Another pose fits too."
        ),
    )


def overlap(share: float) -> Check:
    return Check(
        "overlap",
        share,
        0.15,
        0.03,
        "The images hardly overlap. Give a rough alignment with --start, or check their headers.",
    )
