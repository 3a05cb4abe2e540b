"""What each voxel's surroundings say: the gain there, each class's prior, and whether sound reached them.

They are worked out on a coarse grid and on a fan of beams, from *levels*: local means of the grey levels, from
0 for the darkest speckle to 1 for the brightest. Lengths are shares of the cone's own size, which serves images
with and without a spacing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.parallel import in_chunks, together
from sonofuse.filters.apex import find_apex
from sonofuse.filters.morphology import erode, number_pieces
from sonofuse.filters.resample import shrink
from sonofuse.filters.smooth import gaussian, masked_gaussian
from sonofuse.tissue.context.beams import CHUNK, Beams
from sonofuse.tissue.context.field import Field, keep_edges
from sonofuse.tissue.context.gain import fit_levels
from sonofuse.tissue.context.shadows import NO_ECHO_BEYOND, SILENCE, beam_confidence, strongest_beyond
from sonofuse.tissue.mixture.mixture import softmax
from sonofuse.tissue.scale import Scale, sampling_stride

GAIN, CONFIDENCE, PRIORS = range(3)
_STEP = {2: 0.005, 3: 0.02}
_GRAIN = 0.008  # about a millimetre in a heart: speckle is averaged over this, and a leaflet is not
_CAUTION = 0.65  # neighbouring voxels are not independent
_DISTINCT = (4.5, 7.5)  # two classes so many spreads apart begin to outweigh the field, and do so in full
_ONE_CLASS = (2.5, 0.45)  # smoothing over so many cells leaves less than this share of mere speckle
_EVEN = 0.12  # and its levels spread by less than this, since smoothing can remove thin walls too
_SCRAP = 0.01
_QUANTILES = (0.0005, 0.002, 0.99)  # of the grey levels: the darkest speckle, and levels 0 and 1


@dataclass(frozen=True, eq=False)
class Context:
    """Volumes on a coarse grid, each of whose voxels is `factors` (x, y, z) voxels of the image."""

    factors: np.ndarray
    fields: np.ndarray
    """As (z, y, field, x): the log of the amplitudes' gain, the confidence, and each class's prior."""
    darkest: int
    """The lowest grey level of the speckle."""


class Surroundings:
    """The levels in `region`, a part of the cone. `window` has the grey levels of 0 and 1, if they are known."""

    def __init__(
        self, grey: np.ndarray, grid: Grid, cone: np.ndarray, region: np.ndarray, window: np.ndarray | None
    ) -> None:
        size = (np.count_nonzero(cone) * grid.step[: grid.ndim].prod()) ** (1 / grid.ndim)
        step = _STEP[grid.ndim] * size
        apex, (total, _), (fill, coarse) = together(
            lambda: find_apex(cone, grid),
            lambda: shrink(grey * region, grid, step),
            lambda: shrink(region, grid, step),
        )
        self._factors = np.round(coarse.step / grid.step).astype(int)

        bays = _blank_bays(total == 0, fill > 0)
        inside, core = (fill > 0) & ~bays, erode((fill > 0.99) & ~bays)
        # The cone's rim is mixed with the blank around it.
        self._core = core if np.count_nonzero(core) > 0.3 * np.count_nonzero(inside) else inside
        centres = (np.s_[f // 2 : f * n : f] for f, n in zip(self._factors[::-1], fill.shape, strict=True))
        shares = np.cumsum(np.bincount(grey[*centres][self._core])) / np.count_nonzero(self._core)
        self._darkest, low, high = np.searchsorted(shares, _QUANTILES).tolist()
        self.window = np.array([low, max(high, low + 1)], np.float32) if window is None else window

        def local_means() -> np.ndarray:
            trust = np.where(self._core, np.float32(1), np.float32(1e-3))
            sigma = (np.maximum(_GRAIN * size, 0.8 * grid.step) / coarse.step)[::-1]
            return gaussian(total * trust, sigma) / np.maximum(gaussian(fill * trust, sigma), 1e-9)

        self._beams, means = together(lambda: Beams.through(fill > 0, coarse, *apex), local_means)
        beams, levels = self._beams, self._level_of(means)
        self._has_echo = ~bays[beams.mask]
        self._levels, self._fan, cover = levels[beams.mask], beams.along(levels), beams.along(inside)
        self._valid = cover >= min(0.5, cover.max())
        # A shadow would pass for a class, or tilt the gain.
        beyond = strongest_beyond(self._fan, self._valid)
        self._reached = self._valid & (beyond >= np.median(self._fan[self._valid]).clip(0) / 2)

    def shows_one_class(self) -> bool:
        """Whether the levels vary by speckle and gain alone."""
        corrected = self._fan - fit_levels(self._fan, self._valid, 1).gain
        smooth = masked_gaussian(corrected, self._valid, _ONE_CLASS[0])
        spread = corrected[self._valid].std()
        return bool(spread < _EVEN and smooth[self._valid].std() < _ONE_CLASS[1] * spread)

    def class_means(self, scale: Scale, classes: int) -> np.ndarray:
        """A first estimate of the classes' amplitudes, by k-means."""
        return scale.amplitude_of_grey(self._grey_of(fit_levels(self._fan, self._reached, classes).centres))

    def context(self, scale: Scale, means: np.ndarray) -> Context:
        """For classes with these mean amplitudes."""
        at, (nz, ny, nx) = self._fields(scale, means), self._beams.mask.shape
        parts = in_chunks(
            lambda start, stop: at(np.s_[start:stop]), len(self._levels), chunks=len(self._levels) // CHUNK
        )
        fields = np.zeros((nz, ny, 2 + len(means), nx), np.float32)
        for index, values in enumerate(np.concatenate(parts, axis=1)):
            fields[:, :, index][self._beams.mask] = values
        return Context(self._factors, fields, self._darkest)

    def sample(
        self, scale: Scale, means: np.ndarray, most: int, stride: int
    ) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
        """Voxels (z, y, x) that are fit to be counted, their gains, and their priors as (voxels, classes)."""
        core = np.flatnonzero(self._core[self._beams.mask])
        chosen = core[:: max(stride, sampling_stride(len(core), most))]
        fields = self._fields(scale, means, with_field=False)(chosen)
        reached = fields[CONFIDENCE] > 0.7 * NO_ECHO_BEYOND
        cells = np.unravel_index(np.flatnonzero(self._beams.mask)[chosen[reached]], self._core.shape)
        voxels = tuple(cell * f + f // 2 for cell, f in zip(cells, self._factors[::-1], strict=True))
        return voxels, np.exp(fields[GAIN, reached]), fields[PRIORS:, reached].T

    def _fields(
        self, scale: Scale, means: np.ndarray, with_field: bool = True
    ) -> Callable[[slice | np.ndarray], np.ndarray]:
        """A function from some voxels of the beams' mask to their fields, as rows."""
        classes = fit_levels(self._fan, self._reached, self._level_of(scale.grey_of_amplitude(means)))
        centres, fans = classes.centres.astype(np.float32)[:, None], [classes.gain, np.ones_like(self._fan)]
        if self._beams.known and len(means) > 1:
            silence = self._level_of(scale.grey_of_amplitude(SILENCE * means[-1]))
            fans[CONFIDENCE] = beam_confidence(self._fan, self._valid, classes, silence)
        if with_field and len(means) == 2:
            field = Field(
                self._beams.grid.ndim, self._fan, self._valid, self._reached, float(self._level_of(0))
            )
            fans.extend(field.prior(classes))
        distinct = float(np.interp(np.ptp(centres) / classes.spread, _DISTINCT, (0, 1)))
        middle = self._grey_of(centres.mean())

        def at(chosen: slice | np.ndarray) -> np.ndarray:
            levels, (gain, confidence, *prior) = self._levels[chosen], self._beams.back(fans, chosen)
            logs = -0.5 * _CAUTION * ((levels - gain - centres) / classes.spread) ** 2
            if prior:
                odds, bright, dark = prior
                logs[0], logs[1] = (
                    0,
                    keep_edges(odds + distinct * (logs[1] - logs[0]), levels, bright, dark, classes.spread),
                )
            # Amplitudes get the factor that shifts the middle of the classes by the gain.
            shifted = np.maximum(middle + np.ptp(self.window) * gain, 0.3 * middle)
            log_gain = np.log(scale.amplitude_of_grey(shifted) / scale.amplitude_of_grey(middle))
            priors = softmax(np.maximum(logs - logs.max(0), -20))
            return np.vstack([log_gain, confidence * self._has_echo[chosen], priors], dtype=np.float32)

        return at

    def _level_of(self, grey: np.ndarray | float) -> np.ndarray:
        return (grey - self.window[0]) / np.ptp(self.window)

    def _grey_of(self, level: np.ndarray | np.float32) -> np.ndarray:
        return self.window[0] + np.ptp(self.window) * level


def _blank_bays(blank: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The blank parts of a volume that open to its surround, as between a mosaic's cones. They are no blood."""
    if len(blank) > 1 and np.count_nonzero(blank & inside) > _SCRAP * np.count_nonzero(inside):
        pieces = number_pieces(blank)
        return blank & inside & np.isin(pieces, np.flatnonzero(np.bincount(pieces[~inside])))
    return np.zeros_like(blank)
