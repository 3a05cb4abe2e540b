"""Cine MR: slices of separate breath-holds, put back in line and joined into one volume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.filters.resample import resample, sample
from sonofuse.filters.smooth import gaussian

# Lengths are in mm.
_THICK = 4.0  # thinner slices are of one breath-hold
_STEP = 1.5
_REACH = 15.0  # of a breath
_HEART = 57.0  # the radius that is matched: the chest does not move with the heart
# The apex and base are unlike their neighbours, so small or open sections are trusted less, and move only with all.
_LEAST_SECTION, _FULL_SECTION, _ROUND = 0.1, 0.5, 0.93  # of the largest, and of a disc
_END_DOUBT = 6.0
_RESTLESS = 3.0  # a median shift beyond this means that no two breath-holds were alike
_EVIDENT_SHIFT = 4.5  # a smaller one cannot be told from the heart's own shape, unless others have moved too
_LEAST_SHIFT = 2.0
_LEAST_BEND = 0.25  # of a shift
_SAME_CONTRAST = 0.55  # a series that correlates less along shared lines is flow, tagging or another phase
_SLAB = 7.0  # a long-axis slice speaks for what lies this near it
_JOINED = (110, 2.0)  # voxels across the joined volume, and their size


@dataclass(frozen=True, eq=False)
class Study:
    """A stack's slices, and the slices that cross it. Moving one moves its grid."""

    stack: Grid
    """With its slices along z."""
    slices: tuple[Image, ...]
    crossing: tuple[Image, ...]

    @classmethod
    def from_image(cls, image: Image) -> Study | None:
        """None if it is no stack of thick slices."""
        steps = image.grid.step
        if steps.max() < max(_THICK, 2 * np.median(steps)) or image.grid.size[steps.argmax()] < 3:
            return None
        stack, slices = _sliced(image)
        return cls(stack, slices, tuple(part for other in image.companions for part in _sliced(other)[1]))

    @property
    def shifts(self) -> np.ndarray:
        """How far each of the stack's slices has been moved, in LPS mm."""
        places = self.stack.to_points(np.outer(np.arange(len(self.slices)), (0, 0, 1)))
        return np.array([part.grid.origin for part in self.slices]) - places

    def in_line(self, points: np.ndarray) -> np.ndarray:
        """Where points of the stack, as it is stored, have gone."""
        nearest = np.rint(self.stack.to_indices(points)[:, 2]).astype(int)
        return points + self.shifts.take(nearest, axis=0, mode="clip")

    @property
    def notes(self) -> tuple[str, ...]:
        notes, lengths = [], np.linalg.norm(self.shifts, axis=1)
        if self.crossing:
            notes.append(f"{len(self.crossing)} long-axis slices are used with the stack.")
        if moved := int((lengths > _LEAST_SHIFT).sum()):
            notes.append(
                f"{moved} of {len(lengths)} slices had moved between breath-holds, by up to {lengths.max():.0f} mm. "
                "The model saw them put back in line."
            )
        return tuple(notes)

    def realigned(self, ventricle: Image, centre: np.ndarray) -> Study:
        """Given the probability of the LV with its wall, and its centre. Slices move within their own planes."""
        slices = list(map(_moved, self.slices, _shifts_from_neighbours(self.slices, ventricle), strict=True))
        matches = [_fit_to_lines(part, slices, centre) for part in self.crossing]
        crossing = [part for part, correlation in matches if correlation > _SAME_CONTRAST]
        for _ in range(2 * bool(crossing)):
            slices = [_fit_to_lines(part, crossing, centre, gain=False)[0] for part in slices]
            crossing = [_fit_to_lines(part, slices, centre)[0] for part in crossing]
        return Study(self.stack, tuple(slices), tuple(crossing))

    def joined(self, centre: np.ndarray) -> Image:
        """One volume. Each voxel is mostly from the nearest slice, and unknown if there is none near."""
        layers = (
            self.stack.cropped((slice(z, z + 1), slice(None), slice(None))) for z in range(len(self.slices))
        )
        stack = np.concatenate(
            [
                resample(part.volume, part.grid, at, outside=None)
                for part, at in zip(self.slices, layers, strict=True)
            ]
        )
        if not self.crossing:
            return Image(stack, self.stack)
        (count, step), axes = _JOINED, np.linalg.qr(self.stack.direction)[0]
        grid = Grid((count,) * 3, (step,) * 3, centre - axes.sum(axis=1) * step * (count - 1) / 2, axes)
        heights = _heights(self.stack, grid) / np.float32(self.stack.step[2])
        gaps = np.abs(heights - np.rint(heights).clip(0, len(stack) - 1)) * np.float32(self.stack.step[2])
        known = resample(np.ones(stack.shape, bool), self.stack, grid, nearest=True) > 0
        weights = (known + np.float32(1e-3)) / (gaps * gaps + 4)
        total = weights * resample(stack, self.stack, grid, outside=None)
        for part in self.crossing:
            slab = replace(part.grid, spacing=(*part.grid.step[:2], 6 * _SLAB))
            values, gaps = (
                resample(part.volume, slab, grid, outside=np.nan),
                np.abs(_heights(part.grid, grid)),
            )
            weight = (
                np.isfinite(values) * np.exp(-((gaps / np.float32(1.5 * _SLAB)) ** 2)) / (gaps * gaps + 4)
            )
            total, weights = total + weight * np.nan_to_num(values), weights + weight
            known |= (weight > 0) & (gaps < _SLAB)
        return Image(total / weights, grid, known)


def _sliced(image: Image) -> tuple[Grid, tuple[Image, ...]]:
    grid, thick = image.grid, 2 if image.grid.ndim == 2 else int(image.grid.step.argmax())
    order = [*(axis for axis in range(3) if axis != thick), thick]
    grid = Grid.from_affine(np.take(grid.size, order), grid.affine[:, [*order, 3]])
    volume = image.volume.transpose([2 - axis for axis in order[::-1]])
    boxes = (np.s_[z : z + 1, :, :] for z in range(len(volume)))
    return grid, tuple(Image(volume[box].astype(np.float32), grid.cropped(box)) for box in boxes)


def _moved(part: Image, shift: np.ndarray) -> Image:
    return replace(part, grid=replace(part.grid, origin=part.grid.origin + shift))


def _normal(plane: Grid) -> np.ndarray:
    return np.cross(*plane.direction.T[:2])


def _heights(plane: Grid, grid: Grid) -> np.ndarray:
    """How far each voxel of a grid lies above the first slice of another."""
    normal = _normal(plane) * np.sign(_normal(plane) @ plane.direction[:, 2])
    *slopes, first = (normal @ (grid.affine[:3] - np.outer(plane.origin, (0, 0, 0, 1)))).astype(np.float32)
    z, y, x = np.indices(grid.shape, np.float32, sparse=True)
    return first + slopes[0] * x + slopes[1] * y + slopes[2] * z


def _shifts_from_neighbours(slices: Sequence[Image], ventricle: Image) -> np.ndarray:
    """The fewest shifts that leave only a steady drift between the ventricle's sections, as a tilted heart has."""
    grids, shifts = [part.grid.with_step(2.0) for part in slices], np.zeros((len(slices), 3))
    sections = [grid.points(resample(ventricle.volume, ventricle.grid, grid) > 0.5) for grid in grids]
    largest = max(map(len, sections))
    rows = [row for row, points in enumerate(sections) if len(points) > _LEAST_SECTION * largest]
    if len(rows) < 4:
        return shifts
    centres = np.array([sections[row].mean(axis=0) for row in rows])
    areas, spreads = np.transpose([(len(sections[row]), sections[row].var(axis=0).sum()) for row in rows])
    full = (areas > _FULL_SECTION * largest) & (4 * areas > _ROUND * 2 * np.pi * spreads)
    moves = _likely_moves(
        [slices[row] for row in rows], np.array(rows), centres, np.where(full, 1, _END_DOUBT)
    )
    lengths = np.linalg.norm(moves, axis=1)
    if np.median(lengths) > _RESTLESS:
        shifts[rows] = moves
    elif full.sum() >= 4:
        # Neighbours can differ in ways that mimic a shift. A real one also bends the model's ventricle, if less.
        line = np.column_stack([rows, np.ones(len(rows))])
        bends = line @ np.linalg.lstsq(line[full], centres[full])[0] - centres
        real = full & (lengths > _LEAST_SHIFT) & ((bends * moves).sum(axis=1) > _LEAST_BEND * lengths**2)
        shifts[rows] = moves * real[:, None] * (lengths[real].max(initial=0) > _EVIDENT_SHIFT)
    return shifts


def _likely_moves(
    slices: Sequence[Image], rows: np.ndarray, centres: np.ndarray, doubts: np.ndarray
) -> np.ndarray:
    """From matches of each slice with the next two."""
    across, count = slices[0].grid.direction[:, :2], len(rows)
    spectra = list(map(_spectrum, slices, centres, strict=True))
    pairs = [(first, second) for first in range(count) for second in range(first + 1, min(first + 3, count))]
    design = np.array([[*(np.eye(count)[a] - np.eye(count)[b]), rows[b] - rows[a]] for a, b in pairs])
    steps = np.array([_offset(spectra[a], spectra[b]) + (centres[b] - centres[a]) @ across for a, b in pairs])
    # Reweighted least squares, under heavy-tailed priors on the shifts and on the errors of the matches.
    weights = trust = 1 / (design[:, -1] ** 2 * [doubts[a] + doubts[b] - 1 for a, b in pairs])
    holds = np.full(count, 1 / _REACH**2)
    for slack in np.geomspace(_REACH, _LEAST_SHIFT, 12):
        found = np.linalg.solve(
            (design.T * weights) @ design + np.diag([*holds, 0.3]), (design.T * weights) @ steps
        )
        weights = trust / (1 + ((design @ found - steps) ** 2).sum(axis=1) / _LEAST_SHIFT**2)
        holds = 1 / ((found[:-1] ** 2).sum(axis=1) + slack**2)
    return found[:-1] @ across.T


def _spectrum(part: Image, middle: np.ndarray) -> np.ndarray:
    """Of the detail around a point."""
    count, axes = 96, part.grid.direction
    corner = middle - axes[:, :2].sum(axis=1) * _STEP * (count - 1) / 2
    grey = resample(part.volume, part.grid, Grid((count, count, 1), (_STEP,) * 3, corner, axes), outside=None)
    grey = np.sqrt(np.maximum(grey, 0))
    fade = np.exp(-(((np.arange(count) - (count - 1) / 2) * _STEP / (0.6 * _HEART)) ** 2))
    detail = (gaussian(grey, 1.3) - gaussian(grey, 8))[0] * np.outer(fade, fade)
    return np.fft.rfft2(detail / (np.linalg.norm(detail) + 1e-9))


def _offset(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where the second window shows what the first does, as (x, y). Along a ridge of equal matches, the middle."""
    scores, reach = np.fft.fftshift(np.fft.irfft2(first.conj() * second)), int(_REACH / _STEP)
    near = scores[(slice(len(scores) // 2 - reach, len(scores) // 2 + reach + 1),) * 2]
    lags = (np.indices(near.shape)[::-1].reshape(2, -1).T - reach) * _STEP
    return np.average(lags, 0, np.exp((near.ravel() - near.max()) / 0.04))


def _fit_to_lines(
    part: Image, others: Sequence[Image], centre: np.ndarray, gain: bool = True
) -> tuple[Image, float]:
    """A slice moved to agree with others along the lines where it meets them, and the mean correlation there."""
    ticks = np.arange(-_REACH, _REACH + 1, _STEP)
    shifts = np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2) @ part.grid.direction.T[:2]
    along = np.arange(-_HEART, _HEART, _STEP)
    scores, ratios = [], []
    for other in others:
        normals = np.array([_normal(part.grid), _normal(other.grid)])
        if np.linalg.norm(way := np.cross(*normals)) < 0.3:
            continue
        levels = (normals * [part.grid.origin, other.grid.origin]).sum(axis=1)
        middle = np.linalg.solve([*normals, way], [*levels, way @ centre])
        if np.linalg.norm(middle - centre) > _HEART:
            continue
        line = middle + np.outer(along, way / np.linalg.norm(way))
        theirs = sample(other.volume, other.grid, line)
        ours = sample(part.volume, part.grid, (line - shifts[:, None]).reshape(-1, 3)).reshape(
            len(shifts), -1
        )
        ratios.append(theirs.mean() / (ours.mean(axis=1) + 1e-9))
        ours, theirs = ours - ours.mean(axis=1, keepdims=True), theirs - theirs.mean()
        scores.append(ours @ theirs / (np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs) + 1e-9))
    if not scores:
        return part, 0.0
    best = (np.sum(scores, axis=0) - 0.02 * np.linalg.norm(shifts, axis=1)).argmax()
    moved = _moved(part, shifts[best])
    if gain:
        moved = replace(moved, volume=moved.volume * np.float32(np.median(ratios, axis=0)[best]))
    return moved, float(np.mean(scores, axis=0)[best])
