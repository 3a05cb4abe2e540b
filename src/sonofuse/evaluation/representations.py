"""What each method sees of a pair, for the paper's picture of them side by side."""

from collections.abc import Sequence

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.resample import resample
from sonofuse.registration.unlearned.methods import RECIPES
from sonofuse.registration.unlearned.scene import FINE, Scene

_TITLES = {
    "gradient": "Gradient magnitude",
    "phase": "Local phase",
    "ssc": "SSC, 1 of 12",
    "orientation": "Orientation, 1 of 5",
}


def side_by_side(
    echo: Image, scan: Image, pose: Affine, edge_maps: Sequence[Image], scan_is_echo: bool
) -> dict[str, np.ndarray]:
    """For each representation, one plane of the echo and of the scan laid on it. NaN is outside either's view.

    `edge_maps` are those of the echo and the scan, or none.
    """
    scene = Scene.of(echo, scan, pose, scan_is_echo)
    if scene is None:
        return {}
    views = scene.echoes[FINE], scene.scan_at(FINE, pose, 0)
    volumes = {"Image": [view.volume for view in views]}
    if edge_maps:
        volumes["Edge map"] = [
            resample(m.volume, m.grid, v.grid) for m, v in zip(edge_maps, views, strict=True)
        ]
    for name, title in _TITLES.items():
        volumes[title] = [RECIPES[name].echo(views[0])[0], RECIPES[name].scan(views[1])[0]]
    known = np.array([view.known for view in views])
    weights = volumes["Edge map"][0] + 1e-6 * known[0] if edge_maps else known[0]
    row = round(np.average(np.arange(known.shape[2]), weights=weights.sum(axis=(0, 2)) + 1e-9))
    return {title: np.where(known, pair, np.nan)[:, :, row] for title, pair in volumes.items()}
