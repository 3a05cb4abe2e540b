"""Lossless JPEG (ITU-T T.81, annex H), in which archives keep most CT and much ultrasound.

GDCM's decoder holds Python's lock, so a series would take one core, and it crashes on a damaged table.
"""

import re
import struct
from typing import Any

import numpy as np

from sonofuse.core.parallel import inline, kernel

_FRAME, _TABLES, _RESTART_INTERVAL, _SCAN = 0xC3, 0xC4, 0xDD, 0xDA
_MARKER = re.compile(rb"\xff+([^\0\xff])")
_END_OF_SCAN = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")


def decode(data: bytes, shape: tuple[int, int, int]) -> np.ndarray:
    """The samples of an image that must have this shape: rows, columns and components."""
    samples, tables = np.empty(shape, np.uint16), {}
    at, precision, restart, pending, names = 2, 0, 0, shape[2], b""
    while pending > 0:
        if not (marker := _MARKER.search(data, at)):
            raise EOFError
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2], "big")
        kind, body = marker[1][0], data[marker.end() + 2 : at]
        if kind == _FRAME:
            precision, *found = struct.unpack_from(">BHHB", body)
            if (
                tuple(found) != shape
                or not 2 <= precision <= 16
                or (shape[2] > 1 and set(body[7::3]) != {0x11})
            ):
                raise ValueError("its JPEG data do not fit its header")
            names = body[6::3]
        elif kind == _TABLES:
            while body:
                end = 17 + sum(body[1:17])
                tables[body[0] & 15], body = _lookup(body[1:17], body[17:end]), body[end:]
        elif kind == _RESTART_INTERVAL:
            restart = int.from_bytes(body, "big") // shape[1]
        elif kind == _SCAN:
            components = [names.index(name) for name in body[1:-3:2]]
            lookups = np.array([tables[choice >> 4] for choice in body[2:-3:2]])
            predictor, shift = body[-3], body[-1] & 15
            if not (
                components and len(lookups) == len(components) and 1 <= predictor <= 7 and shift < precision
            ):
                raise ValueError("its JPEG scan is not lossless")
            end = following.start() if (following := _END_OF_SCAN.search(data, at)) else len(data)
            scan = np.empty((*shape[:2], len(components)), np.uint16)
            intervals = _RESTART.split(data[at:end]) if restart else [data[at:end]]
            for top, coded in zip(range(0, shape[0], restart or shape[0]), intervals, strict=True):
                bits = np.frombuffer(coded.replace(b"\xff\0", b"\xff"), np.uint8)
                rows = scan[top : top + (restart or shape[0])]
                if not _decode_rows(bits, lookups, predictor, 1 << (precision - shift - 1), rows):
                    raise ValueError("its JPEG data end early or hold an unknown code")
            samples[..., components] = scan << shift
            at, pending = end, pending - len(components)
    return samples


def _lookup(counts: bytes, sizes: bytes) -> np.ndarray:
    """For any 16 bits: 256 × the length of the Huffman code that starts them, plus its size class."""
    lengths = np.repeat(np.arange(1, 17), list(counts))
    if max(sizes) > 16:
        raise ValueError("its JPEG table is damaged")
    entries = np.repeat((256 * lengths + list(sizes)).astype(np.uint16), 1 << (16 - lengths))
    return np.concatenate([entries, np.zeros(2**16 - len(entries), np.uint16)])


@inline
def _predict(predictor: int, left: np.int64, above: np.int64, corner: np.int64) -> np.int64:
    if predictor <= 3:
        return left if predictor == 1 else above if predictor == 2 else corner
    if predictor <= 5:
        return left + ((above - corner) >> (predictor - 4))
    return above + ((left - corner) >> 1) if predictor == 6 else (left + above) >> 1


@kernel
def _decode_rows(data: np.ndarray, lookups: np.ndarray, predictor: int, first: int, out: np.ndarray) -> bool:
    """Whether the data held every sample."""
    held, count, at = 0, 0, 0
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            for c in range(out.shape[2]):
                if count < 32:
                    while count < 56:
                        held = (held << 8) | (data[at] if at < len(data) else 0)
                        at, count = at + 1, count + 8
                entry: Any = np.int64(lookups[c, (held >> (count - 16)) & 0xFFFF])
                if entry == 0:
                    return False
                size = entry & 255
                count -= (entry >> 8) + (size & 15)
                difference = (held >> count) & ((1 << size) - 1)
                if size == 16:
                    difference = 32768
                elif 2 * difference < (1 << size):
                    difference -= (1 << size) - 1
                if y == 0:
                    guess: Any = np.int64(out[0, x - 1, c]) if x else first
                elif x == 0:
                    guess = np.int64(out[y - 1, 0, c])
                else:
                    left, above = np.int64(out[y, x - 1, c]), np.int64(out[y - 1, x, c])
                    guess = _predict(predictor, left, above, np.int64(out[y - 1, x - 1, c]))
                out[y, x, c] = (guess + difference) & 0xFFFF
    return 8 * at - count <= 8 * len(data)
