"""Finding the organ's pose in an image that may lie any way round.

A forest's features are offsets along fixed axes, so it must be shown the organ upright. The locator
scatters candidates of the pose over the image. A cascade of small networks then looks at the image from each
candidate, scores it and corrects it, each step with a narrower tolerance than the last.
"""

from dataclasses import astuple, dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.parallel import in_chunks, kernel
from sonofuse.core.transforms import rotation
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian, masked_gaussian
from sonofuse.models.locator.perceptron import Perceptron
from sonofuse.models.preprocessing import Preprocessed


class Tolerance(NamedTuple):
    """How far off a candidate may be for a step to correct it."""

    shift: float
    """In organ sizes."""
    tilt: float
    """Of the long axis, in radians."""
    roll: float
    """About the long axis, in radians."""
    scale: float
    """As a logarithm."""

    @property
    def units(self) -> np.ndarray:
        """The units of a network's outputs after the score: shift, z axis, x axis and scale."""
        return np.repeat([self.shift, min(self.tilt, 1.5), min(self.roll, 1.2), self.scale], (3, 3, 3, 1)) / 2


TOLERANCES = (
    Tolerance(0.36, np.pi, np.pi, 0.36),
    Tolerance(0.3, 0.75, np.pi, 0.3),
    Tolerance(0.2, 0.35, 1.0, 0.2),
)
PROBES, KNOWN_PROBES = 1408, 128
INPUTS, OUTPUTS = PROBES + KNOWN_PROBES, 11
_UNKNOWN = -128
_HOPELESS, SETTLED = -3.0, 5.0  # scores beyond which another search is unlikely to change the answer


@dataclass(frozen=True, eq=False)
class Candidates:
    """Many poses, and the log-odds that each is right."""

    centres: np.ndarray
    axes: np.ndarray
    sizes: np.ndarray
    scores: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Candidates:
        return Candidates(self.centres[rows], self.axes[rows], self.sizes[rows], self.scores[rows])

    def best(self, count: int, apart: float = 0.0, turned: float = np.inf) -> Candidates:
        """The best candidates, less those within `apart` sizes and about `turned` radians of a better one."""
        order = np.argsort(-self.scores, kind="stable")[: 40 * count]
        kept: list[int] = []
        while apart and len(order) and len(kept) < count:
            kept.append(order[0])
            order = order[~self[order].near(self.pose(order[0]), apart, turned)]
        return self[np.array(kept) if apart else order[:count]]

    def near(self, pose: Pose, apart: float, turned: float) -> np.ndarray:
        return pose.is_near(self.centres, self.axes, apart, turned)

    def turned(self, turns: np.ndarray) -> Candidates:
        """Each candidate in each of several orientations."""
        many = self[np.repeat(np.arange(len(self.sizes)), len(turns))]
        return Candidates(
            many.centres, (self.axes[:, None] @ turns).reshape(-1, 3, 3), many.sizes, many.scores
        )

    def pose(self, row: int) -> Pose:
        return Pose(self.centres[row], self.axes[row], float(self.sizes[row]))


@dataclass(frozen=True, eq=False)
class Contrast:
    """Grey values against their surroundings, so that gain, bias and shadow matter little."""

    volume: np.ndarray
    grid: Grid

    @classmethod
    def from_image(cls, preprocessed: Preprocessed, size: float) -> Contrast:
        grid = preprocessed.grid.with_step(size / 21)
        smooth = gaussian(preprocessed.grey, 0.03 * size / preprocessed.grid.step[::-1])
        grey = resample(smooth, preprocessed.grid, grid, outside=None)
        known = resample(preprocessed.known, preprocessed.grid, grid, nearest=True, outside=None)
        share, coarse = shrink(known, grid, size / 7)
        weights = np.maximum(share, 1e-6)
        mean, square = (
            masked_gaussian(shrink(values * known, grid, size / 7)[0] / weights, weights, 2.2)
            for values in (grey, grey * grey)
        )
        spread = np.sqrt(np.maximum(square - mean * mean, 0)) + 6
        grey -= resample(mean, coarse, grid, outside=None)
        grey *= resample(50 / spread, coarse, grid, outside=None)
        return cls(np.where(known, np.clip(grey, -125, 125), _UNKNOWN).astype(np.int8), grid)

    def look(self, centres: np.ndarray, frames: np.ndarray, out: np.ndarray) -> np.ndarray:
        """A network's inputs from each of some frames, whose columns are the axes times the size."""
        to_index = self.grid.to_index[:3, :3]
        matrices = np.concatenate([to_index @ frames, self.grid.to_indices(centres)[..., None] + 0.5], axis=2)
        _probe(self.volume, matrices.astype(np.float32), _probes(self.grid.ndim), out)
        return out


@dataclass(frozen=True, eq=False)
class Locator:
    networks: tuple[Perceptron, ...]
    """One for each of the `TOLERANCES`."""
    sizes: tuple[float, ...]
    """The organ sizes that the search starts from."""

    def search(self, contrast: Contrast) -> Candidates:
        """Distinct poses, best first. The first step can miss, so a search that ends unsure starts over, turned."""
        scattered, tilts, found = self.scatter(contrast), _turns(contrast.grid.ndim)[0], []
        for turn in np.eye(3), tilts[3], tilts[6]:
            candidates = scattered.turned(turn[None])
            for step in range(len(self.networks)):
                candidates = self.advance(contrast, candidates, step)
            found.append(astuple(candidates))
            if not _HOPELESS < candidates.scores.max() < SETTLED:
                break
        return _consensus(Candidates(*map(np.concatenate, zip(*found, strict=True))))

    def settle(self, contrast: Contrast, pose: Pose) -> Candidates:
        """The pose near one that is roughly known, without a search."""
        candidates = Candidates(pose.centre[None], pose.axes[None], np.array([pose.size]), np.zeros(1))
        candidates = candidates.turned(rotation(np.outer((-0.3, 0, 0.3), (0, 0, contrast.grid.ndim == 3))))
        for _ in range(3):
            candidates = self._correct(contrast, candidates, len(self.networks) - 1)
        return _consensus(candidates)

    def scatter(self, contrast: Contrast) -> Candidates:
        grid = contrast.grid
        lattices = [grid.with_step(0.4 * size) for size in self.sizes]
        seen = [resample(contrast.volume, grid, lattice, nearest=True, outside=None) for lattice in lattices]
        centres = [
            lattice.points((v != _UNKNOWN) | (v == v.max()))
            for lattice, v in zip(lattices, seen, strict=True)
        ]
        sizes = np.repeat(self.sizes, [len(points) for points in centres])
        upright = grid.direction @ rotation((np.pi / 2, 0, 0))  # in 2D, y is the normal
        return Candidates(
            np.concatenate(centres), np.tile(upright, (len(sizes), 1, 1)), sizes, np.zeros(len(sizes))
        )

    def advance(self, contrast: Contrast, candidates: Candidates, step: int) -> Candidates:
        """Fan the candidates out over what this step can first tell apart, and keep what it likes best."""
        tilts, rolls = _turns(contrast.grid.ndim)
        if step == 0:
            candidates = self._correct(contrast, candidates, 0).best(160)
            return self._correct(contrast, candidates, 0).best(28, apart=0.25)
        if step == 1:
            candidates = self._correct(contrast, candidates.turned(tilts), 1).best(120)
            return self._correct(contrast, candidates, 1).best(24, apart=0.12, turned=0.3)
        candidates = self._correct(contrast, candidates.turned(rolls), 2).best(64)
        return self._correct(contrast, self._correct(contrast, candidates, 2), 2)

    def _correct(self, contrast: Contrast, candidates: Candidates, step: int) -> Candidates:
        frames = candidates.axes * candidates.sizes[:, None, None]

        def run(start: int, stop: int) -> np.ndarray:
            inputs = np.empty((stop - start, INPUTS), np.float32)
            return self.networks[step](
                contrast.look(candidates.centres[start:stop], frames[start:stop], inputs)
            )

        outputs = np.concatenate(in_chunks(run, len(frames), chunks=2 * (1 + len(frames) // 512)))
        shift, along, side, scale = np.split(outputs[:, 1:] * TOLERANCES[step].units, (3, 6, 9), axis=1)
        along, side = along + np.array([0, 0, 1]), side + np.array([1, 0, 0])
        if contrast.grid.ndim == 2:
            shift[:, 1] = along[:, 1] = 0
            side = np.cross((0, 1, 0), along)
        centres = candidates.centres + np.einsum("nij,nj->ni", frames, shift)
        sizes = np.clip(
            candidates.sizes * np.exp(np.clip(scale[:, 0], -1, 1)), 0.55 * self.sizes[0], 1.6 * self.sizes[-1]
        )
        return Candidates(
            centres, candidates.axes @ _orthonormal(along, side), sizes, outputs[:, 0].astype(float)
        )


def _consensus(candidates: Candidates) -> Candidates:
    """The distinct poses, each the mean of the candidates that came to rest around it."""
    peaks = candidates.best(6, apart=0.35, turned=0.7)
    near = np.array([candidates.near(peaks.pose(row), 0.2, 0.45) for row in range(len(peaks.sizes))])
    weights = near * np.exp(np.clip((candidates.scores - peaks.scores[:, None]) / 2, -30, 0))
    weights /= weights.sum(axis=1, keepdims=True)
    axes = np.tensordot(weights, candidates.axes, 1)
    mean = _orthonormal(axes[..., 2], axes[..., 0])
    return Candidates(weights @ candidates.centres, mean, weights @ candidates.sizes, peaks.scores)


def _orthonormal(along: np.ndarray, side: np.ndarray) -> np.ndarray:
    along = along / np.linalg.norm(along, axis=1, keepdims=True)
    across = np.cross(along, side)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    return np.stack([np.cross(across, along), across, along], axis=2)


def _sphere(count: int) -> np.ndarray:
    """Evenly spread unit vectors, on a Fibonacci spiral."""
    height, angle = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    return np.column_stack(
        [np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height]
    )


@cache
def _turns(ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """Rotations that leave no tilt, and no roll, beyond a step's tolerance."""
    if ndim == 2:
        return rotation(np.outer(np.arange(8) * np.pi / 4, (0, 1, 0))), np.eye(3)[None]
    directions = _sphere(16)
    return _orthonormal(directions, np.roll(directions, 1, axis=0)), rotation(
        np.outer(np.arange(5) * 0.4 * np.pi, (0, 0, 1))
    )


@cache
def _probes(ndim: int) -> np.ndarray:
    """Where a network looks, in organ sizes: densest around the wall. Rows are x, y and z."""
    order = np.arange(PROBES)
    share = (order * 2**0.5) % 1
    radii = np.interp(share, (0, 0.05, 0.62, 0.87, 1), (0.05, 0.27, 0.72, 1.02, 1.4))
    directions = _sphere(PROBES)
    if ndim == 2:
        angles = 2 * np.pi * order / PROBES
        directions = np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
    return np.ascontiguousarray((directions * radii[:, None] * (1, 1, 1.1)).T, np.float32)


@kernel
def _probe(volume: np.ndarray, matrices: np.ndarray, probes: np.ndarray, out: np.ndarray) -> None:
    """The nearest voxel at each probe, 0 where it is unknown; then, for some probes, whether it is."""
    nz, ny, nx = np.int32(volume.shape[0]), np.int32(volume.shape[1]), np.int32(volume.shape[2])
    flat, xs, ys, zs = volume.ravel(), probes[0], probes[1], probes[2]
    places, values = np.empty(PROBES, np.int32), np.empty(PROBES, np.int8)
    for row in range(len(matrices)):
        (xx, xy, xz, x0), (yx, yy, yz, y0), (zx, zy, zz, z0) = (
            matrices[row, 0],
            matrices[row, 1],
            matrices[row, 2],
        )
        for i in range(PROBES):
            x = np.int32(np.floor(xx * xs[i] + xy * ys[i] + xz * zs[i] + x0))
            y = np.int32(np.floor(yx * xs[i] + yy * ys[i] + yz * zs[i] + y0))
            z = np.int32(np.floor(zx * xs[i] + zy * ys[i] + zz * zs[i] + z0))
            inside = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz)
            places[i] = (z * ny + y) * nx + x if inside else -1
        for i in range(PROBES):
            values[i] = flat[np.uint32(max(places[i], 0))]
        inputs = out[row]
        for i in range(PROBES):
            values[i] = values[i] if places[i] >= 0 else _UNKNOWN
            inputs[i] = np.float32(0.02) * np.float32(values[i] if values[i] != _UNKNOWN else 0)
        for i in range(KNOWN_PROBES):
            inputs[PROBES + i] = values[i * (PROBES // KNOWN_PROBES)] == _UNKNOWN
