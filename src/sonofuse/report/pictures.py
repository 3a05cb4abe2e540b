"""Colours, small RGB arrays, and those as text for a page."""

import base64
import io
from collections.abc import Sequence

import numpy as np
lazy from PIL import Image

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe and Ito's, for all eyes
STRUCTURE_COLOURS = (COLOURS[0], COLOURS[2], COLOURS[5], COLOURS[1], COLOURS[4], COLOURS[3], "#f0e442")
"""For labels 1 to 7."""
HEAT = ("#000004", "#57106e", "#bc3754", "#f98e09", "#fcffa4")


def grey(pixels: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """An image in grey, and black wherever it is not `shown`: burned-in text must not reach a figure."""
    low, high = np.quantile(pixels[shown], (0, 0.998)) if shown.any() else (0, 1)
    return ramp(shown * (pixels.astype(np.float32) - low) / ((high - low) or 1), ("#000000", "#ffffff"))


def ramp(shares: np.ndarray, colours: Sequence[str] = HEAT) -> np.ndarray:
    """Values from 0 to 1 in evenly spaced colours."""
    stops = np.array([rgb(colour) for colour in colours])
    table = np.transpose([np.interp(np.arange(256), np.linspace(0, 255, len(stops)), c) for c in stops.T])
    return table.astype(np.uint8)[(255 * np.clip(shares, 0, 1)).astype(int)]


def tint(picture: np.ndarray, colour: str, opacity: np.ndarray) -> np.ndarray:
    return (picture + opacity[..., None] * (rgb(colour) - picture)).astype(np.uint8)


def rgb(colour: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(colour[1:])), np.float32)


def data_uri(picture: np.ndarray, quality: int | None) -> str:
    """A uint8 picture as the `src` of an <img>: a JPEG, five times smaller on speckle, or without a quality a PNG."""
    kind, buffer = "jpeg" if quality else "png", io.BytesIO()
    Image.fromarray(picture).save(buffer, kind, quality=quality, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
