"""The pixels of one DICOM file, a plane at a time."""

import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import apply_color_lut, apply_modality_lut, convert_color_space, get_decoder

from sonofuse.core.errors import InputError
from sonofuse.io.dicom.codecs import DECODERS, decode, is_ycbcr
from sonofuse.io.dicom.header import numbers, text
from sonofuse.io.reading import check_size, cut_short, parsing

_PIXEL_DATA = (b"\xe0\x7f\x10\0", b"\x7f\xe0\0\x10")
_SEQUENCE_END = b"\xfe\xff\xdd\xe0"


class Pixels:
    """Keeps only what decoding needs, so that a folder of many files takes little memory."""

    def __init__(self, path: Path, dataset: pydicom.Dataset, end_of_header: int) -> None:
        self.path, self._end_of_header = path.absolute(), end_of_header
        self.size = int(dataset.Columns), int(dataset.Rows)
        self.planes = int((numbers(dataset, "NumberOfFrames") or (1,))[0])
        self._syntax = uid.UID(text(dataset.file_meta, "TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
        self._photometric = text(dataset, "PhotometricInterpretation") or "MONOCHROME2"
        self.samples, self._bits = int(dataset.get("SamplesPerPixel") or 1), int(dataset.BitsAllocated)
        self._stored, self._signed = (
            int(dataset.get("BitsStored") or self._bits),
            dataset.get("PixelRepresentation") == 1,
        )
        self._planar = self.samples > 1 and dataset.get("PlanarConfiguration") == 1
        self._palette = dataset.group_dataset(0x0028) if self._photometric == "PALETTE COLOR" else None
        if self._palette is not None:
            self._palette.file_meta = dataset.file_meta
        self._table = dataset.group_dataset(0x0028) if "ModalityLUTSequence" in dataset else None
        if self._table is not None:
            self._table.file_meta = dataset.file_meta

    @property
    def is_grey(self) -> bool:
        return self.samples == 1 and self._palette is None

    @property
    def is_compressed(self) -> bool:
        return self._syntax.is_encapsulated

    @property
    def is_video(self) -> bool:
        return self._syntax in uid.MPEGTransferSyntaxes

    @property
    def video(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for start, length in self._fragments:
                file.seek(start)
                yield file.read(length)

    @property
    def value_range(self) -> tuple[int, int]:
        """Of what `read` gives."""
        return self._stored_range if self._table is None else (0, 2**16 - 1)

    @property
    def _stored_range(self) -> tuple[int, int]:
        return (
            (-(2 ** (self._stored - 1)), 2 ** (self._stored - 1) - 1)
            if self._signed
            else (0, 2**self._stored - 1)
        )

    @property
    def extent(self) -> tuple[int, int]:
        """Where in the file the pixels begin and end."""
        return self._end_of_header, sum(self._fragments[-1] if self.is_compressed else self._span)

    def check(self, planes: int) -> None:
        """Refuse a file that is cut short of this many planes, or that cannot be decoded."""
        check_size(self.path, self.size)
        if self._bits not in (8, 16, 32) or self.samples not in (1, 3) or not 0 < self._stored <= self._bits:
            raise InputError(self.path, "has an unsupported pixel layout", "Export it with 8 or 16 bits.")
        if not self._syntax.is_transfer_syntax or (
            self.is_compressed and self._syntax not in (*DECODERS, uid.RLELossless)
        ):
            raise InputError(
                self.path,
                "is compressed as {}, which cannot be decoded",
                "Export it uncompressed, or as JPEG or RLE.",
                self._syntax.name,
            )
        with parsing(self.path, "DICOM"):
            whole = (
                len(self._fragments) >= planes
                if self.is_compressed
                else self._span[1] >= planes * self._plane_bytes
            )
        if not whole:
            raise cut_short(self.path)

    def read(self, index: int) -> np.ndarray:
        """One plane, before any rescaling: (y, x), or (y, x, 3) in red, green and blue."""
        with parsing(self.path, "DICOM"):
            data = self._compressed(index) if self.is_compressed else self._plain(index)
            plane = self._decode(data)
            if plane.ndim == 3 and plane.itemsize == 1:
                is_lossy = self._syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
                is_other = is_ycbcr(plane, self._photometric, data * is_lossy)
                return convert_color_space(plane, "YBR_FULL", "RGB") if is_other else plane
            if self._table is not None:
                return apply_modality_lut(plane, self._table)
            if self._palette is not None:
                colours = apply_color_lut(plane, self._palette)[..., :3]
                return (colours >> 8 if colours.itemsize > 1 and self._deep_palette else colours).astype(
                    np.uint8
                )
            return (
                np.subtract(sum(self._stored_range), plane, dtype=plane.dtype)
                if self._photometric == "MONOCHROME1"
                else plane
            )

    @cached_property
    def _deep_palette(self) -> bool:
        """Some scanners put 8-bit colours in 16-bit entries."""
        return bool(
            apply_color_lut(np.arange(2**self._stored, dtype=f"u{self._bits // 8}"), self._palette).max()
            > 255
        )

    @property
    def _plane_bytes(self) -> int:
        samples = 2 if self._photometric == "YBR_FULL_422" else self.samples
        return self.size[0] * self.size[1] * samples * self._bits // 8

    @cached_property
    def _span(self) -> tuple[int, int]:
        """Where the pixels begin, and how many bytes of them the file really has."""
        if self._syntax.is_deflated:
            return 0, len(self._inflated)
        with self.path.open("rb") as file:
            file.seek(self._end_of_header)
            head = file.read(12)
        if head[:4] not in _PIXEL_DATA:
            raise cut_short(self.path)
        width = 12 if head[4:6] in (b"OB", b"OW", b"UN") and head[6:8] == b"\0\0" else 8
        stated = int.from_bytes(head[width - 4 : width], "little" if self._syntax.is_little_endian else "big")
        start = self._end_of_header + width
        return start, min(stated, self.path.stat().st_size - start)

    @property
    def _inflated(self) -> bytes:
        return pydicom.dcmread(self.path).PixelData

    @cached_property
    def _fragments(self) -> list[tuple[int, int]]:
        """The start and length of each piece of compressed data."""
        items = []
        with self.path.open("rb") as file:
            file.seek(self._span[0])
            while (head := file.read(8))[:4] != _SEQUENCE_END:
                if len(head) < 8:
                    raise cut_short(self.path)
                items.append((file.tell(), struct.unpack("<I", head[4:])[0]))
                file.seek(items[-1][1], 1)
        return items[1:]  # the first is a table of offsets

    def _plain(self, index: int) -> bytes:
        start = self._span[0] + index * self._plane_bytes
        if self._syntax.is_deflated:
            return self._inflated[start : start + self._plane_bytes]
        with self.path.open("rb") as file:
            file.seek(self._end_of_header + 4)
            if (
                self._bits == 8 and not self._syntax.is_little_endian and file.read(2) == b"OW"
            ):  # swapped in pairs
                odd = index * self._plane_bytes % 2
                file.seek(start - odd)
                words = np.frombuffer(file.read((odd + self._plane_bytes + 1) // 2 * 2), np.uint16)
                return words.byteswap().tobytes()[odd:][: self._plane_bytes]
            file.seek(start)
            return file.read(self._plane_bytes)

    def _compressed(self, index: int) -> bytes:
        with self.path.open("rb") as file:
            if len(self._fragments) == self.planes:
                file.seek(self._fragments[index][0])
                return file.read(self._fragments[index][1])
            file.seek(self._span[0])
            return get_frame(file, index, number_of_frames=self.planes)

    def _decode(self, data: bytes) -> np.ndarray:
        syntax, shape = self._syntax, self.size[::-1] + (3,) * (self.samples == 3)
        kind = f"{'<' if syntax.is_little_endian else '>'}{'i' if self._signed else 'u'}{self._bits // 8}"
        if syntax in DECODERS or (
            not syntax.is_encapsulated and self.samples == 1
        ):  # pydicom's way is far slower
            plane = (
                decode(syntax, data, shape).astype(kind) if syntax in DECODERS else np.frombuffer(data, kind)
            )
            (low, high), spare = self._stored_range, self._bits - self._stored
            if spare and not low <= plane.min() <= plane.max() <= high:
                plane = plane << spare >> spare  # the spare bits hold an overlay, or lack the sign
            return plane.reshape(shape)
        options: dict[str, Any] = {
            "rows": self.size[1],
            "columns": self.size[0],
            "number_of_frames": 1,
            "samples_per_pixel": self.samples,
            "bits_allocated": self._bits,
            "bits_stored": self._stored,
            "pixel_representation": int(self._signed),
            "photometric_interpretation": self._photometric,
            "planar_configuration": int(self._planar),
            "pixel_keyword": "PixelData",
            "pixel_vr": "OB",
        }
        source = encapsulate([data]) if syntax.is_encapsulated else data + bytes(len(data) % 2)
        return get_decoder(syntax).as_array(source, raw=True, **options)[0]
