"""Any number of voxels as a few hundred weighted samples."""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.parallel import in_chunks, kernel

BELOW, EXACT, ABOVE = -1, 0, 1
_GROUPS, _ROWS = 256, 64
_DROPPED_BITS = 12  # of a float32, which leaves 2048 bins an octave


@dataclass(frozen=True, eq=False)
class Samples:
    values: np.ndarray
    counts: np.ndarray
    """A column for each value, and a row for each kind of surroundings that voxels were found in."""
    sides: np.ndarray
    """`EXACT`, or the side of the value on which a clipped voxel's true value lies."""

    @classmethod
    def from_values(cls, values: np.ndarray, weights: np.ndarray | None = None) -> Samples:
        """A histogram of finite values. Each bin stands at the mean of what fell in it."""
        values = values.ravel()
        low, high = float(values.min()), float(values.max())
        scale = 2.0 ** -np.ceil(np.log2((high - low) or 1))
        if values.dtype != np.float32:
            values = values.astype(float, copy=False)
        weights = np.ones(0) if weights is None else np.require(weights, float, ("C", "W")).ravel()
        pieces = in_chunks(
            _bin, len(values), np.require(values, requirements=("C", "W")), weights, low, scale,
            chunks=1 + (len(values) > 1e6),
        )  # fmt: skip
        counts, sums = sum(pieces[1:], pieces[0]).T
        counts, sums = counts[counts > 0], sums[counts > 0]
        if len(counts) > 2 * _GROUPS:
            # Bins merge as long as they stay both light and narrow. The ends may be clipped: they stay apart.
            mass, rank = np.cumsum(counts) / counts.sum(), np.linspace(0, 1, len(counts))
            group = (_GROUPS * mass).astype(int) + (_GROUPS * rank).astype(int)
            starts = np.union1d(np.flatnonzero(np.diff(group)) + 1, [0, 1, len(counts) - 1])
            counts, sums = np.add.reduceat(counts, starts), np.add.reduceat(sums, starts)
        return cls(sums / counts, counts[None], np.full(len(counts), EXACT))

    @classmethod
    def from_context(
        cls, values: np.ndarray, gains: np.ndarray, priors: np.ndarray
    ) -> tuple[Samples, np.ndarray]:
        """Values after gain by the class that their `priors` expect, and the mean priors of each such row."""
        piles = cls.from_values(values).censored(True)
        floor = piles.values[piles.sides == BELOW].max(initial=piles.values[0] / 2)
        ceiling = piles.values[piles.sides == ABOVE].min(initial=np.inf)
        sides = (values >= ceiling).astype(int) - (values <= floor)
        corrected = np.clip(values, floor, ceiling) / gains
        logs = np.log(corrected / corrected.min())
        # The limits of clipped values differ only by the gain, and each costs an integral.
        columns = (logs / (logs.max() or 1) * np.where(sides == EXACT, _GROUPS, _GROUPS // 4)).astype(int)
        columns = 3 * columns + sides + 1
        rows = (_ROWS * priors @ np.linspace(0, 1, priors.shape[1]) + 0.5).astype(int)
        shape = _ROWS + 1, 3 * _GROUPS + 3
        counts = np.bincount(rows * shape[1] + columns, minlength=np.prod(shape)).reshape(shape).astype(float)
        used, kinds = np.flatnonzero(counts.any(0)), np.flatnonzero(counts.any(1))
        means = np.bincount(columns, corrected)[used] / counts.sum(0)[used]
        mean_priors = [np.bincount(rows, prior)[kinds] / counts.sum(1)[kinds] for prior in priors.T]
        return cls(means, counts[kinds][:, used], used % 3 - 1), np.transpose(mean_priors)

    def censored(self, positive: bool) -> Samples:
        """With piles at either end marked as clipped, and what a `positive` family cannot hold too."""
        values, counts, sides = self.values.copy(), self.counts[0], self.sides.copy()
        if len(values) > 8:
            for end, inner, side in (0, slice(1, 4), BELOW), (-1, slice(-4, -1), ABOVE):
                if counts[end] > 3 * counts[inner].max():
                    values[end], sides[end] = (values[end] + values[end - side]) / 2, side
        if positive and (self.values <= 0).any():
            values[self.values <= 0], sides[self.values <= 0] = self.values[self.values > 0][0] / 2, BELOW
        return Samples(values, self.counts, sides)

    def pooled(self) -> Samples:
        """The same samples, whatever their surroundings."""
        return Samples(self.values, self.counts.sum(0, keepdims=True), self.sides)

    def histogram(self, bins: int = 80) -> dict[str, list[float]]:
        """Even bins over all but the brightest thousandth, with the density of exact values in each."""
        exact = self.sides == EXACT if (self.sides == EXACT).sum() > 1 else np.ones(len(self.sides), bool)
        order = np.argsort(self.values[exact])
        values, shares = self.values[exact][order], self.counts.sum(0)[exact][order] / self.counts.sum()
        mass = np.cumsum(shares) - shares / 2
        edges = np.linspace(values[0], np.interp(0.999 * mass[-1], mass, values), bins + 1)
        return {
            "edges": edges.tolist(),
            "density": (np.diff(np.interp(edges, values, mass)) / np.diff(edges)).tolist(),
        }

    def mean_and_sd(self) -> tuple[float, float]:
        shares = self.counts.sum(0) / self.counts.sum()
        mean = shares @ self.values
        return mean, np.sqrt(shares @ (self.values - mean) ** 2)


def k_means(values: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Lloyd's algorithm on a line, from sorted centres. A centre that loses all its values stays put."""
    for _ in range(100):
        members = nearest(values, centres)
        mass = np.bincount(members, weights, len(centres))
        moved = np.bincount(members, weights * values, len(centres)) / np.maximum(mass, 1e-300)
        if np.array_equal(moved := np.where(mass > 0, moved, centres), centres):
            break
        centres = moved
    return centres


def nearest(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.searchsorted((centres[1:] + centres[:-1]) / 2, values)


def first_centres(values: np.ndarray, weights: np.ndarray, classes: int) -> list[np.ndarray]:
    """Several ways to spread centres over sorted values: by weight, by range, and towards either end."""
    mass = (np.cumsum(weights) - weights / 2) / weights.sum()
    even = (np.arange(classes) + 0.5) / classes
    by_weight = [np.interp(share, mass, values) for share in (even, even**3, 1 - even[::-1] ** 3)]
    return [by_weight[0], np.interp(even, (0, 1), np.interp((0.001, 0.999), mass, values)), *by_weight[1:]]


@kernel
def _bin(
    start: int, stop: int, values: np.ndarray, weights: np.ndarray, low: float, scale: float
) -> np.ndarray:
    """The leading bits of a float are a logarithmic bin, which suits any scale and shrugs off outliers."""
    first = np.float32(2.0**-24).view(np.int32) >> _DROPPED_BITS
    bins = np.zeros(((np.float32(1).view(np.int32) >> _DROPPED_BITS) - first + 2, 2))
    for i in range(start, stop):
        bits = np.float32((values[i] - low) * scale).view(np.int32)
        key = max(int((bits >> _DROPPED_BITS) - first), 0)
        weight = weights[i] if len(weights) else 1.0
        bins[key, 0] += weight
        bins[key, 1] += weight * values[i]
    return bins
