"""The method of Oktay et al. (2015), on probabilistic edge maps alone."""

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine, Chain, Transform, fit_rigid
from sonofuse.edges.model import Prediction
from sonofuse.edges.sighting import Sighting
from sonofuse.filters.resample import shrink
from sonofuse.filters.smooth import gaussian, masked_gaussian
from sonofuse.registration import evidence
from sonofuse.registration.blocks import match_blocks
from sonofuse.registration.chambers import Chambers
from sonofuse.registration.deformation import Stiffness, fit_deformation
from sonofuse.registration.maps import Maps
from sonofuse.registration.optimise import conjugate_gradients
from sonofuse.registration.outcome import Outcome
from sonofuse.registration.regions import stretches, wall_points
from sonofuse.registration.rigid import refine_rigid
from sonofuse.registration.similarity import Level, LocalCorrelation
from sonofuse.registration.verdict import Alignment

_LCC = LocalCorrelation(weights=(1.0,), floors=(0.04,))
_CELL, _KNOTS, _BENDING = 0.3, 0.4, 1.5  # lengths in organ sizes
_ITERATIONS = 8


def align_edges(
    echo: Sighting, scan: Sighting, extent: Grid, start: Affine | None, *, rigid: bool
) -> Outcome:
    """Block matching from the landmarks, or from `start`, then a B-spline on the local correlation."""
    pyramid = list(zip(edge_pyramid(echo.prediction), edge_pyramid(scan.prediction), strict=True))
    pose = start or landmark_start(echo.prediction, scan.prediction)
    for maps in pyramid:
        pose = match_blocks(*maps, pose)
    transform = pose if rigid else Chain((deform_edges(pyramid, pose, extent, echo.pose.size), pose))

    # Smooth edges can slide along each other unseen, so the verdict asks the grey values where they would go.
    level = Chambers.of(echo.prediction, is_echo=True).fit_level(Chambers.of(scan.prediction, is_echo=False))
    by_grey = refine_rigid(level, pose, stretches(scan.pose))
    checks = (
        *evidence.anatomy(echo, scan, transform),
        *evidence.proportions(echo, scan, transform),
        evidence.inliers(level.overlap(by_grey), by_grey),
        evidence.agreement(
            evidence.distance(transform, by_grey, wall_points(echo.pose)), 0.075 * scan.pose.size
        ),
    )
    return Outcome(Alignment("pem", pose, transform, checks), echo, scan)


def landmark_start(echo: Prediction, scan: Prediction) -> Affine:
    """The rigid fit of the landmarks that both models found; without three of those, of their frames."""
    found = [dict(zip(seen.landmarks.names, seen.landmarks.positions, strict=True)) for seen in (echo, scan)]
    pairs = np.array([(at, found[1][name]) for name, at in found[0].items() if name in found[1]]).reshape(
        -1, 2, 3
    )
    pairs = pairs[np.isfinite(pairs).all(axis=(1, 2))]
    return (
        fit_rigid(pairs[:, 0], pairs[:, 1])
        if len(pairs) >= 3
        else scan.pose.frame @ echo.pose.frame.inverse()
    )


def edge_pyramid(prediction: Prediction) -> list[Maps]:
    """The edge map at half its resolution, then in full."""
    edges, grid = masked_gaussian(prediction.edges, prediction.known, 0.7), prediction.grid
    (halved, coarse), (share, _) = (
        shrink(volume, grid, 2 * grid.step[0]) for volume in (edges, prediction.known)
    )
    return [Maps.of([gaussian(halved, 0.5)], share > 0.5, coarse), Maps.of([edges], prediction.known, grid)]


def deform_edges(pyramid: list[tuple[Maps, Maps]], pose: Affine, extent: Grid, size: float) -> Transform:
    levels = [Level.of(echo, echo.values[..., 0] > 0.1, _CELL * size, scan, _LCC) for echo, scan in pyramid]
    stiffness = Stiffness(_KNOTS * size, _BENDING * size**2)
    return fit_deformation(levels, pose, extent, stiffness, conjugate_gradients, _ITERATIONS)
