"""Settings of a whole process, which suit one short command. A library must not make them for its caller."""

import ctypes
import gc
import os
import sys
from contextlib import suppress
from traceback import walk_stack

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # the parameters of glibc's mallopt
_LARGE = 32 << 20  # bytes: the most that it takes


class _WithoutDicomInNibabel:
    """nibabel imports pydicom if it can, for a NIfTI extension that we never read, at five times its own cost."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pydicom" and any(
            frame.f_globals.get("__name__") == "nibabel.optpkg" for frame, _ in walk_stack(None)
        ):
            raise ModuleNotFoundError(name)


def tune() -> None:
    """Before NumPy is imported."""
    # Our own threads call BLAS, whose idle ones would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, _WithoutDicomInNibabel)
    # Imports make many objects and no garbage.
    gc.set_threshold(200_000)
    # By default, each array of a few MB is fetched from the system and paged in anew, for each thread.
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            for parameter, size in (_MMAP_THRESHOLD, _LARGE), (_TRIM_THRESHOLD, 2 * _LARGE), (_ARENA_MAX, 1):
                ctypes.CDLL(None).mallopt(parameter, size)


def wind_down() -> None:
    """Spare the interpreter a last search for garbage among all that was imported."""
    gc.freeze()
