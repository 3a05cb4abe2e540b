"""Blocks of voxels, plain or deflated, a frame at a time. The formats' libraries hold a whole sequence at once."""

import struct
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from sonofuse.core.errors import InputError
from sonofuse.io.reading import MAX_VOXELS, cut_short
lazy from sonofuse.core.parallel import thread_map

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
        """The data begin `start` bytes into the file, and the voxels `skip` inflated bytes after that.

        A `start` of -1 puts plain voxels at the end of the file.
        """
        self._path, self._shape, self._dtype, self._frames = path.absolute(), shape, dtype, frames
        self._frame_bytes, status = prod(shape) * dtype.itemsize, path.stat()
        length = skip + frames * self._frame_bytes
        self._start = status.st_size - length if start == -1 else start
        self._deflated, self._skip, self._require_unchanged = deflated, skip, change_guard(path)
        self._lock = threading.Lock()
        self._cursor: tuple[Iterator[bytes], memoryview, int] | None = None
        if (
            min(self._start, skip) < 0
            or (status.st_size - self._start) * (_MAX_RATIO if deflated else 1) < length
        ):
            raise cut_short(path)
        # A sequence may never be read to its end. Unless a gzip trailer vouches for its length, look now.
        if deflated and frames > 1 and not ends_after(path, length, deflated):
            self.read(frames - 1)

    def read(self, frame: int) -> np.ndarray:
        self._require_unchanged()
        voxels = np.empty(self._shape, self._dtype)
        out, offset = voxels.reshape(-1).view(np.uint8).data, self._skip + frame * self._frame_bytes
        if self._deflated:
            with self._lock:
                self._inflate(offset, out, last=frame == self._frames - 1)
        else:
            with self._path.open("rb") as file:
                file.seek(self._start + offset)
                file.readinto(out)
        return voxels

    def _inflate(self, offset: int, out: memoryview, last: bool) -> None:
        cursor, self._cursor = self._cursor, None  # after an error, start again
        if cursor is None or cursor[2] > offset:
            cursor = inflate(self._path, self._start), memoryview(b""), 0
        pieces, held, position = cursor
        while position < offset + len(out):
            held = held or memoryview(next(pieces, b""))
            if not held:
                raise cut_short(self._path)
            count = min(len(held), (offset if position < offset else offset + len(out)) - position)
            if position >= offset:
                out[position - offset : position - offset + count] = held[:count]
            held, position = held[count:], position + count
        if last:
            next(pieces, None)  # the checksum comes at the end
        else:
            self._cursor = pieces, held, position


def change_guard(path: Path) -> Callable[[], None]:
    """A check that a file whose frames are read later is still the same."""

    whole = path.absolute()
    opened = whole.stat()

    def require_unchanged() -> None:
        now = whole.stat()
        if (now.st_size, now.st_mtime_ns) != (opened.st_size, opened.st_mtime_ns):
            raise InputError(path, "has changed since it was opened", "Read it again.")

    return require_unchanged


def ends_after(path: Path, length: int, deflated: bool) -> bool:
    """Whether a file's size, or its gzip trailer, vouches for this many bytes."""
    with path.open("rb") as file:
        size = file.seek(-4, 2) + 4
        return int.from_bytes(file.read(), "little") == length % 2**32 if deflated else size >= length


def deinterleave(
    slices: Callable[..., Block], shape: tuple[int, ...], dtype: np.dtype, frames: int
) -> Callable[[int], np.ndarray]:
    """A reader of frames that are stored voxel by voxel, given a way to make a `Block` of some shape.

    Every frame would need a pass over the whole file, so one pass sorts them into a nameless temporary file.
    """
    if prod(shape[1:]) * frames > MAX_VOXELS:
        raise ValueError(f"a slice of all its frames is over the limit of {MAX_VOXELS:,} voxels")
    block = slices((*shape[1:], frames), dtype, shape[0])
    spill, lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
    slice_bytes = prod(shape[1:]) * dtype.itemsize

    def read(frame: int) -> np.ndarray:
        voxels = np.empty(shape, dtype)
        with lock:
            spill.seek(frame * voxels.nbytes)
            spill.readinto(voxels.reshape(-1).view(np.uint8).data)
        return voxels

    weakref.finalize(read, spill.close)
    for z in range(shape[0]):
        for frame, plane in enumerate(np.ascontiguousarray(np.moveaxis(block.read(z), -1, 0))):
            spill.seek((frame * shape[0] + z) * slice_bytes)
            spill.write(plane.data)
    return read


def inflate(path: Path, start: int = 0) -> Iterator[bytes]:
    """The pieces of a gzip or zlib stream. No file stays open between them."""
    inflater, pending = None, b""
    while True:
        with path.open("rb") as file:
            file.seek(start)
            more = file.read(max(_PIECE // 4 - len(pending), 2))
        pending, start = pending + more, start + len(more)
        if inflater is None or inflater.eof:
            if inflater is not None and not pending.startswith(GZIP_MAGIC):  # gzip may have several members
                return
            inflater = isal_zlib.decompressobj(31 if pending.startswith(GZIP_MAGIC) else 15)
        if piece := inflater.decompress(pending, _PIECE):
            yield piece
        elif not more and not inflater.eof:
            raise cut_short(path)
        pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail


def write_block(file: BinaryIO, parts: Iterable[bytes | np.ndarray], wrapper: str | None) -> None:
    """Write the parts plain, or as one `gzip` or `zlib` stream whose pieces are deflated on all cores."""
    gzip = wrapper == "gzip"
    checksum, total, length = (isal_zlib.crc32, 0, 0) if gzip else (isal_zlib.adler32, 1, 0)
    if wrapper:
        file.write(GZIP_MAGIC + b"\x08\0\0\0\0\0\0\xff" if gzip else b"\x78\x01")
    for part in parts:
        data = memoryview(part if isinstance(part, bytes) else np.ascontiguousarray(part).data).cast("B")
        if wrapper:
            pieces = [data[at : at + _PIECE] for at in range(0, len(data), _PIECE)]
            file.writelines(thread_map(_deflate, pieces))
            total, length = checksum(data, total), length + len(data)
        else:
            file.write(data)
    if wrapper:
        trailer = struct.pack("<II", total, length % 2**32) if gzip else struct.pack(">I", total)
        file.write(b"\x03\0" + trailer)  # an empty final block


def _deflate(data: memoryview) -> bytes:
    # At levels 1 and 2, ISA-L's bytes now and then depend on where in memory its state lies.
    deflater = isal_zlib.compressobj(0, isal_zlib.DEFLATED, -15)
    return deflater.compress(data) + deflater.flush(isal_zlib.Z_FULL_FLUSH)
