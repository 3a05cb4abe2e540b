"""An echo and a scan of one heart, with points that truly correspond."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sonofuse.anatomy.structures import AORTA, LA, LV, RA, RV
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.filters.morphology import erode
from sonofuse.simulation.body import Acquisition, Body
from sonofuse.simulation.echo import scan_echo
from sonofuse.simulation.probe import ZOOMED
from sonofuse.simulation.scans import scan_ct, scan_mr

SCANNERS: dict[str, Any] = {"us": scan_echo, "ct": scan_ct, "mr": scan_mr}
_POINTS = 300


@dataclass(frozen=True, eq=False)
class Pair:
    echo: Image
    scan: Image
    echo_points: np.ndarray
    scan_points: np.ndarray

    def error(self, echo_to_scan: Transform) -> float:
        """The mean distance between corresponding points, in mm."""
        return float(np.linalg.norm(echo_to_scan(self.echo_points) - self.scan_points, axis=1).mean())


def simulate_pair(modality: str, rng: np.random.Generator, **echo_options: Any) -> Pair:
    """Both images of a random subject. The options are those of `scan_echo`."""
    return pair_of(Body.draw(rng), modality, rng, **echo_options)


def pair_of(body: Body, modality: str, rng: np.random.Generator, **echo_options: Any) -> Pair:
    scan = SCANNERS[modality](body, rng)
    return pair_between(scan_echo(body, rng, **echo_options), scan, rng, echo_options.get("view") in ZOOMED)


def pair_between(
    echo: Acquisition, scan: Acquisition, rng: np.random.Generator, zoomed: bool = False
) -> Pair:
    """Two images of one subject. In a view that is zoomed on a valve, the points lie on all the chambers' walls."""
    return _pair(echo, scan.image, scan.to_body.inverse(), rng, (LV, LA, RV, RA, AORTA) if zoomed else (LV,))


def pair_for_scan(scan: Image, labels: Image, rng: np.random.Generator, **echo_options: Any) -> Pair:
    """A real scan, and an echo simulated from its labels."""
    return _pair(scan_echo(Body.around(labels, rng), rng, **echo_options), scan, Affine(), rng)


def _pair(
    echo: Acquisition,
    scan: Image,
    body_to_scan: Transform,
    rng: np.random.Generator,
    labels: tuple[int, ...] = (LV,),
) -> Pair:
    cavity = np.isin(echo.labels.volume, labels)
    surface = echo.image.grid.points(cavity & ~erode(cavity) & (echo.image.volume > 0))
    surface = surface[rng.permutation(len(surface))[: 4 * _POINTS]]
    truth = Chain((echo.to_body, body_to_scan))(surface)
    seen = scan.grid.contains(truth)
    return Pair(echo.image, scan, surface[seen][:_POINTS], truth[seen][:_POINTS])
