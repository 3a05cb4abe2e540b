"""Slices as small RGB arrays, and those as text for a page."""

import base64
import io

import numpy as np

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe and Ito's, for all eyes
HEAT = ("#000004", "#57106e", "#bc3754", "#f98e09", "#fcffa4")
_MOST_PIXELS = 640


def grey(pixels: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """An image in grey, and black wherever it is not `shown`: burned-in text must not reach a page."""
    low, high = np.quantile(pixels[shown], (0, 0.998)) if shown.any() else (0, 1)
    return ramp((pixels.astype(np.float32) - low) / ((high - low) or 1), shown, ("#000000", "#ffffff"))


def ramp(shares: np.ndarray, shown: np.ndarray, colours: tuple[str, ...] = HEAT) -> np.ndarray:
    """Values from 0 to 1 in evenly spaced colours, and black wherever they are not `shown`."""
    stops = np.array([rgb(colour) for colour in colours])
    table = np.transpose([np.interp(np.arange(256), np.linspace(0, 255, len(stops)), c) for c in stops.T])
    return (
        table.astype(np.uint8)[(255 * np.clip(np.where(shown, shares, 0), 0, 1)).astype(int)]
        * shown[..., None]
    )


def tint(picture: np.ndarray, colour: str, opacity: np.ndarray) -> np.ndarray:
    return (picture + opacity[..., None] * (rgb(colour) - picture)).astype(np.uint8)


def rgb(colour: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(colour[1:])), np.float32)


def data_uri(picture: np.ndarray, *, quality: int = 90, most: int | None = _MOST_PIXELS) -> str:
    """A uint8 picture, grey or RGB and at `most` so many pixels across, as the `src` of an <img>."""
    from PIL import Image

    buffer, image = io.BytesIO(), Image.fromarray(picture)
    if most:
        image.thumbnail((most, most))
    image.save(buffer, "jpeg", quality=quality, subsampling=0)  # some five times smaller than PNG on speckle
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
