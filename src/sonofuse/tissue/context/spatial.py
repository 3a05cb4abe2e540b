"""The mixture in context: each voxel's surroundings give the prior, and its own value the likelihood."""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.parallel import in_chunks, inline, kernel
from sonofuse.filters.resample import neighbours
from sonofuse.tissue.context.context import NO_ECHO_BEYOND, Context
from sonofuse.tissue.lookup import plain_voxels
from sonofuse.tissue.mixture.levels import Levels
from sonofuse.tissue.mixture.mixture import Mixture, softmax
from sonofuse.tissue.mixture.samples import ABOVE, BELOW, EXACT, Samples

_OWN_WEIGHT = 0.05  # a voxel's value is already in its neighbourhood's mean, so it is not counted in full
_SPECKLE_DEPTH = 3.5  # standard deviations below the local mean: a darker voxel is not just speckle
LEVEL_BINS, VALUE_BINS = 64, 512
_CLIPPED_BINS = 16  # the limits of clipped values differ only by the gain
_TABLE = 2048
_MEAN, _GAIN, _LEVEL, _CONFIDENCE = range(4)


@dataclass(frozen=True, eq=False)
class Scale:
    """What all frames of a sequence share: the ranges of the histogram, and where the scanner clipped."""

    top_level: float
    top_value: float
    floor: float
    """A value up to this is clipped."""
    ceiling: float

    @classmethod
    def from_volume(cls, volume: np.ndarray, cone: np.ndarray, context: Context) -> "Scale":
        stride = 1 + 2 * (volume.size // 400_000)
        samples = Samples.from_values(volume.ravel()[::stride][cone.ravel()[::stride]]).censored(True)
        floor, ceiling = samples.values[samples.sides == BELOW], samples.values[samples.sides == ABOVE]
        highest = samples.values[np.searchsorted(np.cumsum(samples.counts), 0.9995 * samples.counts.sum())]
        top_level = context.levels.centres[-1] + 4 * context.levels.spread
        least = samples.values[0] / 2
        return cls(
            top_level,
            max(2 * highest, 2 * top_level**2),
            floor.max(initial=least),
            ceiling.min(initial=np.inf),
        )


def tally(
    volume: np.ndarray, fitted: np.ndarray, subsample: int, context: Context, scale: Scale
) -> np.ndarray:
    """Count every `subsample`-th voxel, if `fitted`, by side, level and value after gain.

    Tallies of several frames add up. The last row of levels holds each bin's sum of values.
    """
    pieces = in_chunks(
        _tally, volume.shape[0] * volume.shape[1], plain_voxels(volume), plain_voxels(fitted.view(np.uint8)),
        subsample, _fields(context, context.confidence * context.core), context.factors,
        (LEVEL_BINS - 1) / scale.top_level, 1 / scale.top_value, scale.floor, scale.ceiling, chunks=4,
    )  # fmt: skip
    return np.sum(pieces, axis=0)


def tallied_samples(counts: np.ndarray, levels: Levels, scale: Scale) -> tuple[Samples, np.ndarray]:
    """A tally as samples, and the classes' priors for each of its rows."""
    below, exact, above = counts
    parts = [(_merged(below), BELOW), (exact, EXACT), (_merged(above), ABOVE)]
    table = np.concatenate([part for part, _ in parts], axis=1)
    sides = np.concatenate([np.full(part.shape[1], side) for part, side in parts])
    used = table[:-1].any(0)
    samples = Samples(table[-1, used] / table[:-1, used].sum(0), table[:-1, used], sides[used])
    return samples, softmax(levels.log_priors(np.linspace(0, scale.top_level, LEVEL_BINS))).T + 1e-9


def classify(
    volume: np.ndarray, cone: np.ndarray, context: Context, mixture: Mixture, mapped: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probability of class `mapped`, the likeliest class from 1 (0 where unknown), and the confidence."""
    top = context.levels.centres[-1] + 6 * context.levels.spread
    roots = np.linspace(0, 1, _TABLE)
    priors = softmax(context.levels.log_priors(top * roots)) + 1e-12
    evidence = softmax(_OWN_WEIGHT * mixture.ordered_evidence((1.5 * top * roots) ** 2)) + 1e-12
    outputs = (
        np.zeros(volume.shape, np.float32),
        np.zeros(volume.shape, np.uint8),
        np.zeros(volume.shape, np.float32),
    )
    in_chunks(
        _classify, volume.shape[0] * volume.shape[1], plain_voxels(volume), plain_voxels(cone.view(np.uint8)),
        _fields(context, context.confidence), context.factors, (_TABLE - 1) / top,
        priors.T.astype(np.float32, order="C"), evidence.T.astype(np.float32, order="C"),
        _darkest_speckle(volume, context), mapped, *outputs,
    )  # fmt: skip
    return outputs


def _darkest_speckle(volume: np.ndarray, context: Context) -> float:
    """The lowest share of its local mean that a voxel of tissue reaches by speckle alone."""
    bright = np.flatnonzero(context.core & (context.level > np.mean(context.levels.centres[-2:])))
    bright = bright[:: 1 + len(bright) // 20_000]
    voxels = np.transpose(np.unravel_index(bright, context.core.shape)) * context.factors[::-1]
    ratios = volume[*(voxels + context.factors[::-1] // 2).astype(int).T] / (
        context.mean.flat[bright] + 1e-30
    )
    return max(1 - _SPECKLE_DEPTH * float(ratios.std()), 0.0) if len(bright) else 0.0


def _fields(context: Context, confidence: np.ndarray) -> np.ndarray:
    """Side by side, so that one row of all four is one run of memory."""
    return np.stack([context.mean, context.gain, context.level, confidence], axis=-1, dtype=np.float32)


def _merged(table: np.ndarray) -> np.ndarray:
    used = table[:, table[:-1].any(0)]
    return np.add.reduceat(used, np.arange(0, used.shape[1], 1 + used.shape[1] // _CLIPPED_BINS), axis=1)


@inline
def _interpolate_row(fields: np.ndarray, factors: np.ndarray, z: int, y: int, line: np.ndarray) -> None:
    """The coarse fields along one row of the image, still coarse in x."""
    z0, z1, w = neighbours((z + 0.5) / factors[2] - 0.5, fields.shape[0])
    y0, y1, v = neighbours((y + 0.5) / factors[1] - 0.5, fields.shape[1])
    a, b, c, d = (
        fields[z0, y0].ravel(),
        fields[z0, y1].ravel(),
        fields[z1, y0].ravel(),
        fields[z1, y1].ravel(),
    )
    flat = line.ravel()
    for i in range(len(flat)):
        near, far = a[i] + v * (b[i] - a[i]), c[i] + v * (d[i] - c[i])
        flat[i] = near + w * (far - near)


@inline
def _at(line: np.ndarray, place: tuple[np.uint64, np.uint64, np.float32], field: int) -> np.float32:
    return line[place[0], field] + place[2] * (line[place[1], field] - line[place[0], field])


@inline
def _entry(position: float, count: int) -> np.uint64:
    return np.uint64(int(min(max(position + 0.5, 0.0), count - 1.0)))


@kernel
def _tally(
    start: int,
    stop: int,
    volume: np.ndarray,
    fitted: np.ndarray,
    subsample: int,
    fields: np.ndarray,
    factors: np.ndarray,
    per_level: float,
    per_value: float,
    floor: float,
    ceiling: float,
) -> np.ndarray:
    counts, line = np.zeros((3, LEVEL_BINS + 1, VALUE_BINS)), np.empty(fields.shape[2:], np.float32)
    for row in range(start, stop):
        z, y = divmod(row, volume.shape[1])
        _interpolate_row(fields, factors, z, y, line)
        for x in range(-row * volume.shape[2] % subsample, volume.shape[2], subsample):
            if not fitted[z, y, x]:
                continue
            place = neighbours((x + 0.5) / factors[0] - 0.5, len(line))
            if _at(line, place, _CONFIDENCE) < 0.7 * NO_ECHO_BEYOND:
                continue
            value = volume[z, y, x]
            side = 1 - (value <= floor) + (value >= ceiling)
            corrected = min(max(value, floor), ceiling) / _at(line, place, _GAIN)
            column = _entry(np.sqrt(corrected * per_value) * VALUE_BINS, VALUE_BINS)
            counts[side, _entry(_at(line, place, _LEVEL) * per_level, LEVEL_BINS), column] += 1
            counts[side, LEVEL_BINS, column] += corrected
    return counts


@kernel
def _classify(
    start: int,
    stop: int,
    volume: np.ndarray,
    cone: np.ndarray,
    fields: np.ndarray,
    factors: np.ndarray,
    per_level: float,
    priors: np.ndarray,
    evidence: np.ndarray,
    darkest_speckle: float,
    mapped: int,
    probability: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
) -> None:
    line, classes = np.empty(fields.shape[2:], np.float32), priors.shape[1]
    for row in range(start, stop):
        z, y = divmod(row, volume.shape[1])
        _interpolate_row(fields, factors, z, y, line)
        for x in range(volume.shape[2]):
            if not cone[z, y, x]:
                continue
            place = neighbours((x + 0.5) / factors[0] - 0.5, len(line))
            value, level = max(np.float32(volume[z, y, x]), np.float32(0)), _at(line, place, _LEVEL)
            speckle = darkest_speckle * _at(line, place, _MEAN)
            if value < speckle:
                level *= value / speckle
            prior = _entry(level * per_level, _TABLE)
            own = _entry(np.sqrt(value / _at(line, place, _GAIN)) * (per_level / 1.5), _TABLE)
            total, highest, likeliest = np.float32(0), np.float32(0), 0
            for k in range(classes):
                odds = priors[prior, k] * evidence[own, k]
                total += odds
                if odds > highest:
                    highest, likeliest = odds, k
            # In a shadow the answer fades to "any class".
            sure = _at(line, place, _CONFIDENCE)
            trust = min(sure / NO_ECHO_BEYOND, 1.0)
            posterior = priors[prior, mapped] * evidence[own, mapped] / total
            probability[z, y, x] = min(trust * posterior + (1 - trust) / classes, 1.0)
            labels[z, y, x], confidence[z, y, x] = (likeliest + 1) * (trust > 0.5), min(sure, 1.0)
