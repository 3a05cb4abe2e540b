"""Trying every displacement: of the whole echo, to find likely poses, and of its blocks."""

from itertools import product

import numpy as np

from sonofuse.core.parallel import kernel, thread_map
from sonofuse.core.transforms import Affine, rotation
from sonofuse.filters.resample import shrink
from sonofuse.registration.maps import Maps
from sonofuse.registration.rigid import LEAST_POINTS
from sonofuse.registration.unlearned.methods import SURVEY, Method, describe
from sonofuse.registration.unlearned.representations import TENSORS
from sonofuse.registration.unlearned.scene import COARSE, Scene, reach

_TURNS = np.radians(10.5) * np.array(
    [turn for turn in product(range(-2, 3), repeat=3) if sum(turn) % 2 == 0 and np.dot(turn, turn) <= 8]
)  # a close packing of the rotations up to 30°
_MOST_POINTS = 1500
_SHORTLIST = 14
_BLOCK = 9  # voxels


def likely_poses(scene: Scene, start: Affine, count: int) -> list[Affine]:
    """Distinct poses around `start` in which the edges of the two images run the same way, best first.

    Orientations are tensors, so one set of them serves every rotation.
    """
    echo = _halved(describe(scene.echoes[COARSE], SURVEY.echo))
    shifts = round(reach(scene.size) / echo.grid.step[0])
    scan = _halved(describe(scene.scan_at(COARSE, start, 2 * shifts), SURVEY.scan))
    voxels, values = np.argwhere(echo.known), echo.values[echo.known]
    if len(voxels) < LEAST_POINTS or min(scene.echoes[COARSE].grid.size) < 4:
        return []
    busiest = np.sort(np.argsort(-(values**2).sum(axis=1))[:_MOST_POINTS])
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
            peaks.append((float(scores.max()), start @ Affine.of(axes @ turn @ axes.T, shift, centre)))
            scores[tuple(slice(max(at - 2, 0), at + 3) for at in peak)] = 0
        return peaks

    # A quarter of the points is enough to rule most rotations out.
    turns = rotation(_TURNS)
    rough = np.array(thread_map(lambda turn: best_shifts(turn, every=4)[0][0], turns))
    found = [
        peak for peaks in thread_map(best_shifts, turns[np.argsort(-rough)[:_SHORTLIST]]) for peak in peaks
    ]
    poses: list[Affine] = []
    for score, pose in sorted(found, key=lambda peak: -peak[0]):
        if score > 0 and len(poses) < count and all(scene.gap(pose, p) > 0.15 * scene.size for p in poses):
            poses.append(pose)
    return poses


def match_each_block(
    scene: Scene, method: Method, pose: Affine, shifts: int
) -> tuple[np.ndarray, np.ndarray]:
    """The centres of the echo's blocks, and where in the scan each matches best on its own, clearest first."""
    echo = describe(scene.echoes[COARSE], method.echo)
    scan = describe(scene.scan_at(COARSE, pose, shifts), method.scan)
    seen = echo.known & scan.known[(slice(shifts, -shifts),) * 3]
    target = scan.values * scan.known[..., None]
    offsets = np.indices((2 * shifts + 1,) * 3).reshape(3, -1).T - shifts
    found = []
    for corner in product(*(range(0, n, _BLOCK) for n in seen.shape)):
        voxels = np.argwhere(seen[tuple(slice(at, at + _BLOCK) for at in corner)]) + corner
        if len(voxels) < _BLOCK**3 / 3:
            continue
        scores = shifted_products(voxels, echo.values[tuple(voxels.T)], target, shifts).sum(axis=-1).ravel()
        if scores.max() > 0:
            near = np.abs(offsets - offsets[scores.argmax()]).max(axis=1) <= 1
            weights = np.maximum(scores[near] - 0.7 * scores.max(), 0)
            centre = voxels.mean(axis=0)
            found.append(
                (-scores.max(), *centre[::-1], *(centre + weights @ offsets[near] / weights.sum())[::-1])
            )
    rows = np.reshape(sorted(found), (-1, 7))
    return echo.grid.to_points(rows[:, 1:4]), pose(echo.grid.to_points(rows[:, 4:]))


def shifted_products(corners: np.ndarray, values: np.ndarray, target: np.ndarray, shifts: int) -> np.ndarray:
    """The sum of `values * target[corners + offset]`, for each offset up to twice `shifts` and channel."""
    out = np.zeros((*[2 * shifts + 1] * 3, target.shape[3]), np.float32)
    _add_products(np.ascontiguousarray(corners), np.ascontiguousarray(values, np.float32), target, out)
    return out


def _halved(maps: Maps) -> Maps:
    """Means of the channels, which keep the direction of structure too fine for so coarse an image."""
    step = 2 * maps.grid.step[0]
    share, grid = shrink(maps.known, maps.grid, step)
    channels = (
        shrink(channel * maps.known, maps.grid, step)[0] for channel in np.moveaxis(maps.values, 3, 0)
    )
    return Maps.of(list(channels), share > 0.5, grid)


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
