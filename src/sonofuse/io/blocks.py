"""Blocks of voxels as NIfTI, NRRD and MetaImage store them: plain or deflated, one frame after another."""

import struct
import threading
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from sonofuse.io.reading import cut_short

GZIP_MAGIC = b"\x1f\x8b"
_PIECE = 1 << 21
_MAX_RATIO = 1040  # deflate cannot shrink data more than this


class Block:
    """Frames of one shape and type in a file. Reading them in order inflates each byte once."""

    def __init__(
        self,
        path: Path,
        shape: tuple[int, ...],
        dtype: np.dtype,
        frames: int,
        *,
        start: int = 0,
        deflated: bool = False,
        skip: int = 0,
    ) -> None:
        """The data begin `start` bytes into the file, and the voxels `skip` inflated bytes after that."""
        self._path, self._shape, self._dtype, self._frames = path.absolute(), shape, dtype, frames
        self._start, self._deflated, self._skip = start, deflated, skip
        self._frame_bytes = prod(shape) * dtype.itemsize
        self._lock = threading.Lock()
        self._pieces: Iterator[bytes] = iter(())
        self._held, self._position = memoryview(b""), np.inf
        room = (path.stat().st_size - start) * (_MAX_RATIO if deflated else 1)
        if min(start, skip) < 0 or room < skip + frames * self._frame_bytes:
            raise cut_short(path)
        if deflated and frames > 1 and not self._ends_whole():
            self.read(frames - 1)

    def read(self, frame: int) -> np.ndarray:
        voxels = np.empty(self._shape, self._dtype)
        out, offset = voxels.reshape(-1).view(np.uint8).data, self._skip + frame * self._frame_bytes
        if self._deflated:
            with self._lock:
                self._inflate(offset, out, last=frame == self._frames - 1)
        else:
            with self._path.open("rb") as file:
                file.seek(self._start + offset)
                if file.readinto(out) < len(out):
                    raise cut_short(self._path)
        return voxels

    def _ends_whole(self) -> bool:
        """Whether a gzip trailer states the expected length, which spares a long sequence a full pass."""
        with self._path.open("rb") as file:
            file.seek(-4, 2)
            return (
                int.from_bytes(file.read(), "little")
                == (self._skip + self._frames * self._frame_bytes) % 2**32
            )

    def _inflate(self, offset: int, out: memoryview, last: bool) -> None:
        if self._position > offset:
            self._pieces, self._held, self._position = inflate(self._path, self._start), memoryview(b""), 0
        position, self._position = int(self._position), np.inf  # after an error, start again
        while position < offset + len(out):
            self._held = self._held or memoryview(next(self._pieces, b""))
            if not self._held:
                raise cut_short(self._path)
            count = min(
                len(self._held), offset - position if position < offset else offset + len(out) - position
            )
            if position >= offset:
                out[position - offset : position - offset + count] = self._held[:count]
            self._held, position = self._held[count:], position + count
        if last:
            next(self._pieces, None)  # the checksum comes at the end
        self._position = position


def inflate(path: Path, start: int = 0) -> Iterator[bytes]:
    """The pieces of a gzip or zlib stream. No file stays open between them."""
    inflater, pending = None, b""
    while True:
        if len(pending) < 2:
            with path.open("rb") as file:
                file.seek(start)
                more = file.read(_PIECE // 4)
            pending, start = pending + more, start + len(more)
        if inflater is None or inflater.eof:
            if inflater is not None and not pending.startswith(GZIP_MAGIC):  # gzip may have several members
                return
            inflater = isal_zlib.decompressobj(31 if pending.startswith(GZIP_MAGIC) else 15)
        piece = inflater.decompress(pending, _PIECE)
        if piece:
            yield piece
        elif not pending and not inflater.eof:
            raise cut_short(path)
        pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if not piece and not inflater.eof and len(pending) == 1 and start >= path.stat().st_size:
            raise cut_short(path)


def write_block(file: BinaryIO, parts: Iterable[bytes | np.ndarray], wrapper: str | None) -> None:
    """Write the parts plain, or as one `gzip` or `zlib` stream whose pieces are deflated on all cores."""
    from sonofuse.core.parallel import thread_map

    gzip = wrapper == "gzip"
    checksum, total, length = (isal_zlib.crc32, 0, 0) if gzip else (isal_zlib.adler32, 1, 0)
    if wrapper:
        file.write(GZIP_MAGIC + b"\x08\0\0\0\0\0\0\xff" if gzip else b"\x78\x01")
    for part in parts:
        data = memoryview(part if isinstance(part, bytes) else np.ascontiguousarray(part).data).cast("B")
        if wrapper:
            file.writelines(
                thread_map(_deflate, (data[at : at + _PIECE] for at in range(0, len(data), _PIECE)))
            )
            total, length = checksum(data, total), length + len(data)
        else:
            file.write(data)
    if wrapper:
        trailer = struct.pack("<II", total, length % 2**32) if gzip else struct.pack(">I", total)
        file.write(b"\x03\0" + trailer)  # an empty final block


def _deflate(data: memoryview) -> bytes:
    deflater = isal_zlib.compressobj(1, isal_zlib.DEFLATED, -15)
    return deflater.compress(data) + deflater.flush(isal_zlib.Z_FULL_FLUSH)
