"""Compressed planes, through imagecodecs, which lets other threads run; and what their three components mean."""

import re
from collections.abc import Callable

import imagecodecs
import numpy as np
from pydicom import uid

_END_OF_IMAGE = b"\xff\xd9"
_NEUTRAL = 6  # levels within which a pixel has no colour
_EVIDENT = 0.3  # of the pixels


def _jpeg(data: bytes, samples: int) -> np.ndarray:
    """The components as they are stored."""
    space = "RGB" if samples == 3 else None
    return imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)


DECODERS: dict[str, Callable[[bytes, int], np.ndarray]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, _jpeg),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, lambda data, _: imagecodecs.jpegls_decode(data)),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, lambda data, _: imagecodecs.jpeg2k_decode(data)),
}


def decode(syntax: str, data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    if _END_OF_IMAGE not in data[-16:]:  # libjpeg fills in the rest of a cut stream
        raise EOFError
    plane = DECODERS[syntax](data, 3 if len(shape) == 3 else 1)
    if plane.shape != shape:
        raise ValueError("a compressed plane is not of the size that the header states")
    return plane


def is_ycbcr(plane: np.ndarray, photometric: str, jpeg: bytes = b"") -> bool:
    """Headers and even JPEG's own markers often err. A mostly grey picture, as an echo is, shows which it is."""
    pixels = plane[::4, ::4].reshape(-1, 3).astype(int)
    as_rgb = (np.ptp(pixels, axis=1) < _NEUTRAL).mean()
    as_ycbcr = (np.abs(pixels[:, 1:] - 128).max(axis=1) < _NEUTRAL).mean()
    if abs(as_rgb - as_ycbcr) > _EVIDENT:
        return bool(as_ycbcr > as_rgb)
    head = jpeg.partition(b"\xff\xda")[0]
    if adobe := re.search(rb"\xff\xee..Adobe.{6}(.)", head, re.DOTALL):
        return adobe[1] != b"\0"
    if re.search(rb"\xff[\xc0-\xc3].{7}\x03R..G..B", head, re.DOTALL):
        return False
    return b"JFIF\0" in head or photometric.startswith(("YBR_FULL", "YBR_PARTIAL"))
