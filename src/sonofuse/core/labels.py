"""Label maps: what names a label, and what tells a map from an image."""

from typing import NamedTuple

import numpy as np

ROUNDING = 0.01  # a scaled NIfTI holds whole numbers only this well
_FEW_VALUES = 32
_FLAT_SHARE = 0.7  # of a label map's voxels, at least this share equal their neighbour


class Segment(NamedTuple):
    name: str
    colour: str | None = None
    """Such as #0072b2."""


def hex_colour(shares: np.ndarray) -> str:
    """From red, green and blue between 0 and 1."""
    return "#" + np.rint(255 * np.clip(shares, 0, 1)).astype(np.uint8).reshape(3).tobytes().hex()


def looks_like_labels(volume: np.ndarray) -> bool:
    """Whole numbers that are few, or that fill flat regions. Noise makes any real image neither."""
    if volume.dtype.kind == "f" and np.abs(volume - np.rint(volume)).max() > min(
        ROUNDING, ROUNDING * volume.max()
    ):
        return False
    rows = volume.reshape(-1, volume.shape[-1])
    rows = rows[:: 1 + 2 * (rows.size // 2**22)]
    values, counts = np.unique(rows, return_counts=True)
    background, padding = values[counts.argmax()], values[0]
    inside = ((rows != background) & (rows != padding))[:, 1:]
    return len(values) <= _FEW_VALUES or bool((rows[:, 1:] == rows[:, :-1])[inside].mean() > _FLAT_SHARE)
