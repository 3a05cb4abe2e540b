"""Grey levels from colour images, in which Doppler and annotations are not tissue."""

import numpy as np

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_COLOURED = 20.0  # distance from grey in 8-bit levels; JPEG's noise on a grey image stays below it
_TINT_PIXELS, _BAND_PIXELS = 100_000, 20
_TINTED_SHARE = 0.7


def is_colour_picture(shape: tuple[int, ...]) -> bool:
    """Whether an array's axes are rows, columns and colours. No real volume is three or four voxels wide."""
    return len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 4


def left_out(mask: np.ndarray, what: str) -> str:
    """The note on voxels that hold no measurement."""
    return f"{max(mask.mean(), 0.001):.1%} of the {what}, and are left out."


def to_grey(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The grey level of each (red, green, blue), and which are in colour if any are. Those become 0."""
    red, green, blue = (colours[..., channel] for channel in range(3))
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return red, None
    if colours.dtype.kind == "f" and colours.max() <= 1:  # as Matplotlib and scikit-image hold them
        colours = 255 * colours
        red, green, blue = (colours[..., channel] for channel in range(3))
    luma = _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue
    to_8_bits = np.float32(1 / 257 if colours.max() > 255 else 1)
    level, redness, blueness = (luma * to_8_bits).astype(np.uint8), red - luma, blue - luma
    some = slice(None, None, 1 + 2 * (level.size // _TINT_PIXELS))
    tint = (
        _tint(level.ravel()[some], (redness.ravel()[some] + 1j * blueness.ravel()[some]) * to_8_bits)
        / to_8_bits
    )
    if tint.any():
        redness, blueness = redness - tint.real[level], blueness - tint.imag[level]
    coloured = redness**2 + blueness**2 > (_COLOURED / to_8_bits) ** 2
    return (np.rint(luma) * ~coloured).astype(colours.dtype), coloured if coloured.any() else None


def _tint(level: np.ndarray, chroma: np.ndarray) -> np.ndarray:
    """The colour that each grey level is shown in: none, unless one hue, such as sepia, runs through them.

    Each band of levels has one vote, so that a large banner in one colour does not pass for a tint.
    """
    bands = [inside for band in range(1, 16) if (inside := level // 16 == band).sum() >= _BAND_PIXELS]
    colours = np.array([np.median(chroma[band].real) + 1j * np.median(chroma[band].imag) for band in bands])
    if len(bands) < 3 or abs(np.mean(colours / np.maximum(np.abs(colours), 4))) < _TINTED_SHARE:
        return np.zeros(256, np.complex64)
    return np.interp(np.arange(256), [0, *(np.median(level[band]) for band in bands)], [0, *colours])
