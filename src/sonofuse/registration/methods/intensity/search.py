"""Trying every displacement: of the whole echo, to find likely poses, and of its blocks."""

from itertools import product

import numpy as np

from sonofuse.core.parallel import kernel, thread_map
from sonofuse.core.transforms import Affine, distance, rotation
from sonofuse.filters.resample import shrink
from sonofuse.registration.engine.blocks import block_products, peak_shifts
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.rigid import LEAST_POINTS
from sonofuse.registration.methods.intensity.measures import SURVEY, Measure, describe
from sonofuse.registration.methods.intensity.pyramids import COARSE, Pyramids
from sonofuse.registration.methods.intensity.representations import TENSORS

_TURNS = np.array(
    [turn for turn in product(range(-2, 3), repeat=3) if sum(turn) % 2 == 0 and np.dot(turn, turn) <= 8]
)
"""A close packing of rotation vectors, in steps."""


def likely_poses(pair: Pyramids, start: Affine) -> list[Affine]:
    """Distinct poses around `start` in which the edges of the two images run the same way, best first.

    Orientations are tensors, so one set of them serves every rotation.
    """
    echo = _halved(describe(pair.echoes[COARSE], SURVEY.echo))
    shifts = round(pair.reach / echo.grid.step[0])
    scan = _halved(describe(pair.scan_at(COARSE, start, 2 * shifts), SURVEY.scan))
    voxels, values = np.argwhere(echo.known), echo.values[echo.known]
    if len(voxels) < LEAST_POINTS or min(pair.echoes[COARSE].grid.size) < 4:
        return []
    busiest = np.sort(np.argsort(-(values**2).sum(axis=1))[: pair.tuning.most_points])
    voxels, values = voxels[busiest], values[busiest]
    middle, axes = voxels.mean(axis=0), echo.grid.direction
    centre = echo.grid.to_points(middle[::-1])
    target = np.concatenate([scan.values, scan.known[..., None]], axis=-1)

    def best_shifts(turn: np.ndarray, every: int = 1) -> list[tuple[float, Affine]]:
        corners = np.rint((voxels[::every] - middle) @ turn[::-1, ::-1].T + middle).astype(int)
        turned = values[::every] @ np.einsum("aij,bij->ab", turn @ TENSORS @ turn.T, TENSORS)
        sums = shifted_products(corners, np.column_stack([turned, np.ones(len(turned))]), target, shifts)
        # Chance grows with the root of the overlap, and a sliver of overlap must not win by it.
        scores = sums[..., :-1].sum(axis=-1) / np.sqrt(sums[..., -1] + 0.2 * len(corners))
        peaks = []
        for _ in range(2):
            peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
            shift = echo.grid.affine[:3, :3] @ (peak[::-1] - shifts)
            peaks.append(
                (float(scores.max()), start @ Affine.from_linear(axes @ turn @ axes.T, shift, centre))
            )
            scores[tuple(slice(max(at - 2, 0), at + 3) for at in peak)] = 0
        return peaks

    # A quarter of the points is enough to rule most rotations out.
    turns = rotation(np.radians(pair.tuning.turn_degrees) * _TURNS)
    rough = np.array(thread_map(lambda turn: best_shifts(turn, every=4)[0][0], turns))
    found = [
        peak
        for peaks in thread_map(best_shifts, turns[np.argsort(-rough)[: pair.tuning.shortlist]])
        for peak in peaks
    ]
    poses: list[Affine] = []
    for score, pose in sorted(found, key=lambda peak: -peak[0]):
        is_new = all(distance(pose, other, pair.probes) > pair.tuning.distinct * pair.size for other in poses)
        if score > 0 and len(poses) < pair.tuning.candidates and is_new:
            poses.append(pose)
    return poses


def match_each_block(
    pair: Pyramids, measure: Measure, pose: Affine, shifts: int
) -> tuple[np.ndarray, np.ndarray]:
    """The centres of the echo's blocks, and where in the scan each matches best on its own, clearest first."""
    echo = describe(pair.echoes[COARSE], measure.echo)
    scan = describe(pair.scan_at(COARSE, pose, shifts), measure.scan)
    seen = echo.known & scan.known[(slice(shifts, -shifts),) * 3]
    side = pair.tuning.block_voxels
    corners = np.array(list(product(*(range(0, n, side) for n in seen.shape))))
    members = [np.argwhere(seen[tuple(slice(at, at + side) for at in corner)]) + corner for corner in corners]
    filled = [index for index, voxels in enumerate(members) if len(voxels) >= side**3 / 3]
    channels = np.moveaxis(echo.values, 3, 0) * seen, np.moveaxis(scan.values, 3, 0) * scan.known
    scores = block_products(*channels, corners[filled], side).sum(axis=1)
    best = scores.max(axis=(1, 2, 3), initial=0)
    order = np.argsort(-best)[: np.count_nonzero(best > 0)]
    weights = np.zeros_like(scores[order])
    for block, own in zip(
        scores[order], weights, strict=True
    ):  # the peak lies among the best shift's neighbours
        near = tuple(
            slice(max(int(at) - 1, 0), at + 2) for at in np.unravel_index(block.argmax(), block.shape)
        )
        own[near] = np.maximum(block[near] - 0.7 * block.max(), 0)
    centres = np.reshape([members[filled[index]].mean(axis=0)[::-1] for index in order], (-1, 3))
    return echo.grid.to_points(centres), pose(echo.grid.to_points(centres + peak_shifts(weights)))


def shifted_products(corners: np.ndarray, values: np.ndarray, target: np.ndarray, shifts: int) -> np.ndarray:
    """The sum of `values * target[corners + offset]`, for each offset up to twice `shifts` and channel."""
    out = np.zeros((*[2 * shifts + 1] * 3, target.shape[3]), np.float32)
    _add_products(np.ascontiguousarray(corners), np.ascontiguousarray(values, np.float32), target, out)
    return out


def _halved(maps: Features) -> Features:
    """Means of the channels, which keep the direction of structure too fine for so coarse an image."""
    step = 2 * maps.grid.step[0]
    share, grid = shrink(maps.known, maps.grid, step)
    channels = (
        shrink(channel * maps.known, maps.grid, step)[0] for channel in np.moveaxis(maps.values, 3, 0)
    )
    return Features.from_channels(list(channels), share > 0.5, grid)


@kernel
def _add_products(corners: np.ndarray, values: np.ndarray, target: np.ndarray, out: np.ndarray) -> None:
    """Shifts along x and channels make one contiguous run, which vectorises."""
    nz, ny, nx, channels = target.shape
    width = out.shape[0]
    source, sums, repeated = target.ravel(), out.ravel(), np.empty(width * channels, np.float32)
    for row in range(len(corners)):
        z, y, x = corners[row, 0], corners[row, 1], corners[row, 2]
        for i in range(width):
            for c in range(channels):
                repeated[i * channels + c] = values[row, c]
        skipped = max(0, -x)
        length = (min(width, nx - x) - skipped) * channels
        for k in range(max(0, -z), min(width, nz - z)):
            for j in range(max(0, -y), min(width, ny - y)):
                into = np.uint64(((k * width + j) * width + skipped) * channels)
                at = np.uint64((((z + k) * ny + y + j) * nx + x + skipped) * channels)
                for i in range(np.uint64(max(length, 0))):
                    sums[into + i] += repeated[i] * source[at + i]
