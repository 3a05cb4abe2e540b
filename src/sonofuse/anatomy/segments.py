"""The 17 segments of the left ventricle's wall, after the American Heart Association (Cerqueira et al., 2002)."""

import numpy as np

from sonofuse.anatomy.pose import Pose

_SIXTHS = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
SEGMENTS = (
    *(f"{ring} {side}" for ring in ("basal", "mid") for side in _SIXTHS),
    *(f"apical {side}" for side in ("anterior", "septal", "inferior", "lateral")),
    "apex",
)


def segment_numbers(wall: np.ndarray, cavity: np.ndarray, pose: Pose) -> np.ndarray:
    """From 1 to 17 for each point of the wall, given the cavity's points. The septum's middle is the pose's x axis."""
    (x, y, z), heights = pose.frame.inverse()(wall).T, pose.frame.inverse()(cavity)[:, 2]
    apex, base = heights.min(), np.percentile(heights, 98)  # the outflow tract rises higher than the base
    thirds = 3 * (z - apex) / max(base - apex, 1e-6)
    turns = 0.25 - np.arctan2(-y if pose.mirrored else y, x) / (
        2 * np.pi
    )  # from the anterior wall to the septum
    sixth, quarter = (np.rint(turns * count).astype(int) % count for count in (6, 4))
    return np.select([thirds < 0, thirds < 1, thirds < 2], [17, 13 + quarter, 7 + sixth], 1 + sixth)
