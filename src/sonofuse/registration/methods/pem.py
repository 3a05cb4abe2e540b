"""`pem`: the method of Oktay et al. (2015), on probabilistic edge maps alone."""

from dataclasses import dataclass, field, replace

import numpy as np

from sonofuse.core.transforms import Affine, Chain, Transform, distance, fit_rigid
from sonofuse.filters.phase import gradient, magnitude
from sonofuse.filters.resample import resample, sample, shrink
from sonofuse.filters.smooth import gaussian, masked_gaussian
from sonofuse.models.detection import Prediction
from sonofuse.registration.engine.blocks import block_products, peak_shifts, trimmed_rigid_fit
from sonofuse.registration.engine.bspline import Stiffness, fit_deformation
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.optimise import conjugate_gradients
from sonofuse.registration.engine.rigid import WallOffsets, refine_rigid
from sonofuse.registration.engine.similarity import Level, LocalCorrelation
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source, Target

_SLID = "The edge maps have slid from where the grey values fit. Use the default method."


@dataclass(frozen=True)
class EdgeMapMethod:
    """Block matching from the landmarks, then a B-spline on the local correlation. Lengths are in organ sizes."""

    name: str = "pem"

    block_voxels: int = 8
    block_shifts: int = 2
    most_blocks: int = 400
    least_correlation: float = 0.3
    peak_width: float = 0.04
    """Shifts within about this much of a block's best correlation share its vote: along a smooth wall, all do."""
    rounds: int = 8
    overlap_power: float = 0.3
    """The landmarks' pose and the header's compete by their scores, times their overlaps to this power."""

    similarity: LocalCorrelation = field(default=LocalCorrelation(weights=(1.0,), floors=(0.04,)))
    cell: float = 0.3
    least_edge: float = 0.1
    most_offset: float = 0.045
    stiffness: Stiffness = field(default_factory=lambda: Stiffness(knots=0.4, bending=1.5))
    iterations: int = 8

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        in_echo, in_scan, size = echo.detection, scan.detection, echo.detection.pose.size
        pyramid = list(
            zip(
                edge_pyramid(echo.fitted(in_echo.prediction)),
                edge_pyramid(scan.fitted(in_scan.prediction)),
                strict=True,
            )
        )
        levels = [
            Level.from_band(
                ours, ours.values[..., 0] > self.least_edge, self.cell * size, theirs, self.similarity
            )
            for ours, theirs in pyramid
        ]

        def matched(pose: Affine) -> tuple[float, Affine]:
            for edges in pyramid:
                pose = self.match_blocks(*edges, pose)
            match = levels[-1].overlap(pose)
            return match.score(pose) * len(match.points) ** self.overlap_power, pose

        starts = [start] if start else [landmark_start(in_echo.prediction, in_scan.prediction), Affine()]
        _, pose = max(map(matched, starts), key=lambda found: found[0])
        transform: Transform = pose
        if not rigid:
            levels, stiffness = (
                self._without_offset(levels, in_echo.prediction, pose),
                self.stiffness.at_size(size),
            )
            spline = fit_deformation(
                levels, pose, echo.image.grid, stiffness, conjugate_gradients, self.iterations
            )
            # Left free, a spline also slides the whole heart along its smooth walls. The pose stays the blocks'.
            walls = levels[-1].overlap(pose).points
            transform = Chain((spline, fit_rigid(spline(walls), pose(walls)) if len(walls) else pose))
        # Smooth edges can slide along each other unseen, so the estimate asks the grey values where they would go.
        by_grey = AnatomicalMethod().align(echo, scan, start, rigid=False)
        gap = distance(transform, by_grey.transform, in_echo.prediction.wall_points)
        return Alignment(
            self, pose, transform, by_grey.estimate.plus(gap, _SLID), in_echo, in_scan, rival=by_grey.rival
        )

    def _without_offset(self, levels: list[Level], echo: Prediction, pose: Affine) -> list[Level]:
        """Two models draw a cavity's wall a little apart all round. A deformation would take that for motion."""
        slopes = gradient(gaussian(echo.probability(echo.roles.cavity), 1.5))
        slopes /= np.hypot(magnitude(slopes), 0.02)
        normals = [
            np.column_stack([sample(slope, echo.grid, level.points) for slope in slopes])
            @ echo.grid.direction.T
            for level in levels
        ]
        fine, most = replace(levels[-1], normals=normals[-1]), self.most_offset * echo.pose.size
        found = refine_rigid(fine, pose, iterations=15, walls=WallOffsets.smooth(fine, echo.pose.size, 0, 0))
        offset = np.clip(found.offsets.mean(), -most, most)
        return [
            replace(level, points=level.points + offset * own)
            for level, own in zip(levels, normals, strict=True)
        ]

    def match_blocks(self, echo: Features, scan: Features, pose: Affine) -> Affine:
        """Match blocks of the edge maps and fit a pose to them, until it stops moving."""
        edges, scan_edges = echo.values[..., 0], np.ascontiguousarray(scan.values[..., 0])
        corners = self._busy_blocks(edges * echo.known)
        centres = echo.grid.to_points(corners[:, ::-1] + (self.block_voxels - 1) / 2)
        for _ in range(self.rounds):
            known = resample(scan.known, scan.grid, echo.grid, pose, nearest=True) * echo.known
            warped = np.pad(
                resample(scan_edges, scan.grid, echo.grid, pose, outside=None), self.block_shifts, "edge"
            )
            scores = block_correlations(edges, warped, known, corners, self.block_voxels)
            best = scores.max(axis=(1, 2, 3), initial=0, keepdims=True)
            if (matched := best.ravel() > self.least_correlation).sum() < 6:
                break
            shifts = (
                peak_shifts(np.exp((scores - best)[matched] / self.peak_width)) @ echo.grid.affine[:3, :3].T
            )
            correction = trimmed_rigid_fit(centres[matched], centres[matched] + shifts)
            pose = pose @ correction
            if np.abs(correction(centres) - centres).max() < 0.05 * echo.grid.step.min():
                break
        return pose

    def _busy_blocks(self, edges: np.ndarray) -> np.ndarray:
        """Corners (z, y, x) of half-overlapping blocks that hold structure. Most of an edge map holds none."""
        if min(edges.shape) < self.block_voxels:
            return np.zeros((0, 3), int)
        stride, blocks = (
            self.block_voxels // 2,
            np.lib.stride_tricks.sliding_window_view(edges, (self.block_voxels,) * 3),
        )
        spread = blocks[::stride, ::stride, ::stride].std(axis=(3, 4, 5))
        corners = stride * np.argwhere(spread > 0.5 * spread.max())
        return corners[:: 1 + len(corners) // self.most_blocks]


def block_correlations(
    echo: np.ndarray, scan: np.ndarray, known: np.ndarray, corners: np.ndarray, side: int
) -> np.ndarray:
    """The correlation over each block's known voxels, for each shift. 0 where it is flat or mostly unknown."""
    masked = echo * known
    own = block_products(
        np.array([known, masked, masked * echo]), np.ones((3, *echo.shape), np.float32), corners, side
    )
    joint = block_products(
        np.array([known, known, masked]), np.array([scan, scan * scan, scan]), corners, side
    )
    (count, e, ee), (s, ss, es) = own.astype(float).swapaxes(0, 1), joint.astype(float).swapaxes(0, 1)
    enough, count = count >= side**3 / 2, np.maximum(count, 1)
    variances = np.maximum((ee - e * e / count) * (ss - s * s / count), 0)
    return enough * (es - e * s / count) / np.sqrt(variances + 1e-7 * count**2)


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


def edge_pyramid(prediction: Prediction) -> list[Features]:
    """The edge map at half its resolution, then in full."""
    edges, grid = masked_gaussian(prediction.edges, prediction.known, 0.7), prediction.grid
    (halved, coarse), (share, _) = (
        shrink(volume, grid, 2 * grid.step[0]) for volume in (edges, prediction.known)
    )
    return [
        Features.from_channels([gaussian(halved, 0.5)], share > 0.5, coarse),
        Features.from_channels([edges], prediction.known, grid),
    ]
