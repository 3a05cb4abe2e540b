"""The scale in which an echo is stored, and the way from it to grey levels and to amplitudes."""

from dataclasses import dataclass, replace

import numpy as np

from sonofuse.core.image import Image

LINEAR, DECIBELS, COMPRESSED = "linear", "decibels", "compressed"
DESCRIPTIONS = {LINEAR: "a linear envelope", DECIBELS: "decibels", COMPRESSED: "log-compressed grey levels"}
_SAMPLES = 100_000
_TILE, _LAG = 8, 3  # pixels: speckle is compared across its grain
_DEEPEST = 1e-4  # of the highest amplitude: what is weaker is black
_DECIBEL_RANGE = (20, 150)
_BYTE = (150, 270)  # the highest value of 8 bits that were interpolated
_PEDESTAL = 0.4  # of the highest value: no envelope stays above this, so it is an offset
# Limits of a B-mode, whose compression flattens the speckle, most of all where it is bright.
_MOST_CONTRAST, _MOST_GROWTH, _MOST_TAIL = 0.34, 0.95, 6.0
# Speckle that is so faint, and grows so slowly over such a range of levels, is no envelope's.
_USUAL_CONTRAST, _SLOW_GROWTH, _UNEVEN = 0.28, 0.7, 1.5
_EVEN_SPECKLE = 2.8  # how much rougher its roughest tiles may be than its smoothest


@dataclass(frozen=True)
class Scale:
    """Every scale gives the same 8-bit B-mode, in which `black` is 0 and `white` is 255."""

    name: str
    black: float
    white: float
    offset: float = 0.0
    """The stored value of no echo."""
    evident: bool = True
    """False if it was taken for a B-mode only because nothing shows it to be an envelope."""

    @classmethod
    def from_image(cls, image: Image, mask: np.ndarray | None = None) -> Scale:
        known = [part for part in (mask, image.field_of_view) if part is not None]
        picked = np.s_[:: sampling_stride(image.volume.size, _SAMPLES)]
        values = image.volume.ravel()[picked]
        values = values[np.all([part.ravel()[picked] for part in known], axis=0)] if known else values
        levels = np.unique(values.astype(float) if values.size else 0.0)
        low, high = float(levels[0]), float(levels[-1])
        if len(levels) < 2:
            return cls(COMPRESSED, min(low, 0), max(high, 255), evident=False)
        step = _eight_bit_step(levels)
        span = (0.0, 255.0) if image.volume.dtype == np.uint8 else (low, low + 255 * step if step else high)
        if np.median(values) < 0 and high < -low and _DECIBEL_RANGE[0] <= high - low <= _DECIBEL_RANGE[1]:
            return cls(DECIBELS, *span)

        offset = low if low < 0 or low > _PEDESTAL * high else 0.0
        contrast, growth, tail, unevenness = _speckle_statistics(image.volume, known, low, offset)
        steep, long = growth > _MOST_GROWTH, tail > _MOST_TAIL
        is_byte = step or (low >= 0 and _BYTE[0] < high < _BYTE[1])  # which is a B-mode more often than not
        if contrast > _MOST_CONTRAST or ((steep and long) if is_byte else (steep or long)):
            weakest = max(float(levels[levels > offset][0]) - offset, _DEEPEST * (high - offset))
            if weakest < high - offset:
                return cls(LINEAR, weakest * (weakest / (high - offset)) ** (1 / 254), high - offset, offset)
        flattened = growth < _SLOW_GROWTH and unevenness > _UNEVEN and contrast < _USUAL_CONTRAST
        return cls(COMPRESSED, *span, offset, bool(step or flattened))

    @property
    def hides_amplitudes(self) -> bool:
        """Whether the amplitudes cannot be had without the scanner's dynamic range."""
        return self.name == COMPRESSED and self.evident

    def for_mixture(self, darkest_mean: float) -> Scale:
        """Without the offset, for a mixture that was fitted to the stored values."""
        return (
            replace(self, offset=0.0) if self.name == COMPRESSED and 0 < self.offset < darkest_mean else self
        )

    def grey(self, values: np.ndarray) -> np.ndarray:
        """Stored values as 8-bit grey levels."""
        if values.dtype == np.uint8 and self.name == COMPRESSED:
            return values
        if self.name == LINEAR:
            levels = self.grey_of_amplitude(self.amplitude(values))
        else:
            levels = np.subtract(values, self.black, dtype=np.result_type(values, np.float32))
            levels *= 255 / (self.white - self.black)
        levels += 0.5
        return np.clip(levels, 0, 255, out=levels).astype(np.uint8)

    def amplitude(self, values: np.ndarray) -> np.ndarray:
        """What the families are fitted to. A B-mode's range is unknown, so its grey levels serve, as in the paper."""
        if self.name == DECIBELS:
            return np.exp(values.astype(np.float32) * np.float32(np.log(10) / 20))
        return np.maximum(values - np.result_type(values, np.float32).type(self.offset), 0)

    def amplitude_of_grey(self, grey: np.ndarray) -> np.ndarray:
        if self.name == LINEAR:
            return self.black * (self.white / self.black) ** (grey / 255)
        return self.amplitude(self.black + (self.white - self.black) * np.maximum(grey, 0.5) / 255)

    def grey_of_amplitude(self, amplitudes: np.ndarray) -> np.ndarray:
        if self.name == LINEAR:
            logs = np.log(np.maximum(amplitudes / float(self.black), 1))
            return logs * float(255 / np.log(self.white / self.black))
        values = 20 * np.log10(np.maximum(amplitudes, 1e-30)) if self.name == DECIBELS else amplitudes
        return (values + self.offset - self.black) * 255 / (self.white - self.black)


def sampling_stride(count: int, most: int) -> int:
    """A step that takes up to `most` of `count` voxels, and shares no factor with the length of a row."""
    stride = -(-count // most)
    while np.gcd(stride, count) > 1:
        stride += 1
    return stride


def has_speckle(grey: np.ndarray) -> bool:
    """Whether all bright parts are about as rough, where a CT or MR is smooth between sharp edges."""
    tiles = _tiles(grey).astype(np.float32)
    tiles = tiles[(tiles > 0).all((1, 2)) & ((tiles < 250).mean((1, 2)) > 0.9)]
    if len(tiles) < 40:
        return True
    tiles = tiles[tiles.mean((1, 2)) >= np.median(tiles.mean((1, 2)))]
    smooth, rough = np.quantile(_roughness(tiles) + _roughness(tiles.swapaxes(1, 2)), (0.2, 0.9))
    return bool(rough < _EVEN_SPECKLE * smooth)


def _roughness(tiles: np.ndarray) -> np.ndarray:
    return abs(tiles[..., _LAG:] - tiles[..., :-_LAG]).mean((1, 2))


def _eight_bit_step(levels: np.ndarray) -> float:
    """The step between sorted levels that are among 256 even ones, or else 0."""
    steps = (levels - levels[0]) / np.diff(levels).min()
    even = steps[-1] < 255.5 and abs(steps - steps.round()).max() < 0.1
    return float((levels[-1] - levels[0]) / steps[-1].round()) if even else 0.0


def _speckle_statistics(
    volume: np.ndarray, known: list[np.ndarray], surround: float, offset: float
) -> tuple[float, float, float, float]:
    """The speckle's contrast where the echo is bright, and the power of the mean by which it grows.

    Then how far the brightest values lie above the median, and the bright tiles above the dark ones.
    """
    tiles = _tiles(volume)
    inside = np.all([(tiles > surround).all((1, 2)), *(_tiles(part).all((1, 2)) for part in known)], axis=0)
    tiles = tiles[inside].astype(float) - offset
    means, speckle = tiles.mean((1, 2)), _roughness(tiles)
    means, speckle = means[speckle > 0], speckle[speckle > 0]
    if len(means) < 8 or means.min() == means.max():
        return 0.0, 1.0, 0.0, 1.0
    dark, bright = np.quantile(means, (0.1, 0.8))
    covariance = np.cov(np.log(means), np.log(speckle))
    middle, top = np.quantile(tiles, (0.5, 0.99))
    contrast = np.median((speckle / means)[means >= bright])
    return contrast, covariance[0, 1] / covariance[0, 0], top / middle, bright / dark


def _tiles(volume: np.ndarray) -> np.ndarray:
    """Small squares, from up to four slices."""
    slices = volume[len(volume) // 8 :: -(-len(volume) // 4)]
    rows, columns = (n // _TILE for n in volume.shape[1:])
    blocks = slices[:, : rows * _TILE, : columns * _TILE].reshape(len(slices), rows, _TILE, columns, _TILE)
    return blocks.swapaxes(2, 3).reshape(-1, _TILE, _TILE)
