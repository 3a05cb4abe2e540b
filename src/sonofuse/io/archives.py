"""A zipped study, unpacked into a private folder that lasts as long as its image."""

import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.io.listing import SeveralSeriesError
from sonofuse.io.proxy import ImageProxy

MAX_UNPACKED_BYTES = 2**34


def open_zip(path: Path, open_folder: Callable[[Path], ImageProxy]) -> ImageProxy:
    def unpack(home: Path) -> ImageProxy:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.startswith("__MACOSX")]
            size = sum(member.file_size for member in members)
            if size > min(MAX_UNPACKED_BYTES, shutil.disk_usage(home).free):
                remedy = "Unpack the series that you need, and name its folder."
                raise InputError(path, f"unpacks to {size:,} bytes, over the limit or the free space", remedy)
            if any(member.flag_bits & 1 for member in members):
                raise InputError(path, "needs a password", "Unpack it, and name its folder.")
            archive.extractall(home, members)
        folder = home
        while len(inside := list(folder.iterdir())) == 1 and inside[0].is_dir():
            folder = inside[0]
        return open_folder(folder)

    return through_folder(path, unpack)


def through_folder(name: object, fill_and_open: Callable[[Path], ImageProxy]) -> ImageProxy:
    """For readers that need files. Their errors name the source, not the temporary folder."""
    home = Path(tempfile.mkdtemp(prefix="sonofuse-"))
    try:
        proxy = fill_and_open(home)
    except BaseException as error:
        shutil.rmtree(home)
        if isinstance(error, SeveralSeriesError):
            raise SeveralSeriesError(name, error.entries) from None
        if isinstance(error, InputError) and error.source:
            raise InputError(name, error.cause, error.remedy, error.detail) from error
        raise

    def read(index: int) -> np.ndarray:
        return proxy.read(index)

    weakref.finalize(read, shutil.rmtree, home, ignore_errors=True)
    return replace(proxy, read=read)
