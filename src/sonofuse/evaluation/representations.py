"""What each method sees of a pair, for the paper's picture of them side by side."""

from collections.abc import Sequence

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import doubt_about_cone, find_cone
from sonofuse.filters.resample import resample
from sonofuse.registration.methods.intensity.measures import GRADIENT, ORIENTATION, PHASE, SSC
from sonofuse.registration.methods.intensity.pyramids import FINE, Pyramids
from sonofuse.registration.methods.intensity.tuning import IntensityTuning

_TITLES = {
    GRADIENT: "Gradient magnitude",
    PHASE: "Local phase",
    SSC: "SSC, 1 of 12",
    ORIENTATION: "Orientation, 1 of 5",
}


def side_by_side(
    echo: Image, scan: Image, pose: Affine, edge_maps: Sequence[Image], scan_is_echo: bool
) -> dict[str, np.ndarray]:
    """For each representation, one plane of the echo and of the scan laid on it. NaN is outside either's view.

    `edge_maps` are those of the echo and the scan, or none. There are no planes if they could show a name.
    """
    pair = Pyramids.from_images(echo, scan, pose, scan_is_echo, IntensityTuning())
    if pair is None or any(doubt_about_cone(image, find_cone(image)) for image in (echo, scan)):
        return {}
    views = pair.echoes[FINE], pair.scan_at(FINE, pose, 0)
    volumes = {"Image": [view.volume for view in views]}
    if edge_maps:
        volumes["Edge map"] = [
            resample(m.volume, m.grid, v.grid) for m, v in zip(edge_maps, views, strict=True)
        ]
    for measure, title in _TITLES.items():
        volumes[title] = [measure.echo(views[0])[0], measure.scan(views[1])[0]]
    known = np.array([view.known for view in views])
    weights = volumes["Edge map"][0] + 1e-6 * known[0] if edge_maps else known[0]
    row = round(np.average(np.arange(known.shape[2]), weights=weights.sum(axis=(0, 2)) + 1e-9))
    return {title: np.where(known, both, np.nan)[:, :, row] for title, both in volumes.items()}
