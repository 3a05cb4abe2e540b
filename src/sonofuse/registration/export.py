"""A fusion, back into the clinic's tools as DICOM."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads
from sonofuse.core.provenance import provenance_of
from sonofuse.io.images import Choice, ImageSource, load, proxy_of, read_labels
from sonofuse.io.outputs import Layout, check_folder, staged_folder
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import FilePath, extra
from sonofuse.io.records import fingerprint
from sonofuse.registration.result import Fusion

IDENTITY = (
    "These files carry the patient's name and ID, copied from the scan, so that a PACS files them with it."
)
_SLICES, _REGISTRATION, _LABELS = "echo", "registration.dcm", "labels.dcm"


class _Registered(NamedTuple):
    image: Image
    instances: tuple[Path, ...]
    proxy: ImageProxy
    """Keeps an unpacked archive's files."""


@own_threads
def export(
    result: Fusion | FilePath,
    echo: ImageSource,
    scan: ImageSource,
    *,
    out: FilePath,
    labels: ImageSource | None = None,
    series: Choice = None,
    force: bool = False,
) -> Path:
    """Write the fused echo, the rigid transform and labels as DICOM, with the patient's identity from the scan.

    Parameters
    ----------
    result : Fusion or path
        The folder that `sonofuse register` wrote.
    echo : path, or any image that `read` takes
        The echo that was registered.
    scan : path, or pydicom's datasets
        The scan that was registered, as DICOM.
    out : path
        The folder for the echo's slices, registration.dcm and labels.dcm.
    labels : path, or any image that `read` takes, optional
        A label map on the scan, or on the echo's grid, to write as a DICOM SEG.
    series : int or str, optional
        As for `read`, for the scan.
    force : bool, optional
        Export even if the registration failed.

    Returns
    -------
    pathlib.Path
        The folder.

    Raises
    ------
    InputError
        If the scan is not DICOM, an image is not the one that was registered, the two name different patients, or
        the registration failed.

    Examples
    --------
    >>> sf.export("demo/fusion", "demo/echo.nii.gz", "demo/mr.nii.gz", out="dicom")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    sonofuse.core.errors.InputError: demo/mr.nii.gz is not DICOM...
    """
    fusion = result if isinstance(result, Fusion) else Fusion.load(result)
    route = fusion.route("scan", force=force)
    layout = Layout("DICOM export", (f"{_SLICES}/*.dcm", _REGISTRATION, *[_LABELS] * (labels is not None)))
    check_folder(out, layout, inputs := provenance_of(fusion, echo, scan, labels))
    in_scan = _registered(scan, series, "scan", fusion.scan_grid, fusion.fingerprints["scan"])
    if not in_scan.instances:
        remedy = "Give the scan's DICOM folder, or use the result's echo_in_scan.nii.gz."
        raise InputError(
            in_scan.image.name, "is not DICOM, so there is no study to file the echo under", remedy
        )
    in_echo = _registered(echo, None, "echo", fusion.echo_grid, fusion.fingerprints["echo"])
    with extra("export", None, "The export writes DICOM"):
        from sonofuse.io.dicom.writing import Filing

    fused = route.in_full(in_echo.image)
    with staged_folder(out, layout, inputs) as staged, _header_problems(in_scan.image.name):
        filing = Filing.under(in_scan.instances, in_echo.instances, in_echo.image.name)
        remark = f"Research use only. {fusion.headline}"
        slices = filing.write_series(fused, remark, staged / _SLICES)
        filing.write_registration(fusion.rigid, staged / _REGISTRATION)
        if labels is not None:
            drawn = read_labels(labels)
            if drawn.frames > 1 or not drawn.volume.any():
                raise InputError(drawn.name, "is empty, or is a sequence", "Give one label map.")
            if _is_the_echos(drawn.grid, fusion):
                drawn, sources = (
                    route.onto(fused.grid, read_labels(drawn, fusion.echo_grid), labels=True),
                    slices,
                )
            else:
                drawn, sources = read_labels(drawn, fusion.scan_grid), filing.scan
            filing.write_labels(drawn, sources, staged / _LABELS)
    return Path(out)


@contextmanager
def _header_problems(scan: str) -> Iterator[None]:
    """The libraries warn of each slight slip in a value that must be copied as it is, and refuse a grave one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except (ValueError, AttributeError, TypeError) as error:
        remedy = "Export the scan again, or correct that value."
        raise InputError(scan, "has a header that cannot be copied", remedy, error) from error


def _registered(
    source: ImageSource, series: Choice, side: str, grid: Grid, digest: str | None
) -> _Registered:
    """The frame or phase that the result was made from, under the spacing that it was given."""
    proxy = proxy_of(source, series)
    image = load(proxy, source, third_axis="space")
    for index in range(image.frames * (image.grid.size == grid.size)):
        frame = replace(image.frame(index), grid=grid, frames=1, load_frame=None, times=())
        # DICOM keeps its own geometry, so a scan must lie where it was registered.
        if fingerprint(frame) == digest and (side == "echo" or image.grid.matches(grid)):
            return _Registered(frame, proxy.instances[index] if proxy.instances else (), proxy)
    raise InputError(
        image.name, f"is not the {side} that was registered", "Give that one, or register again."
    )


def _is_the_echos(grid: Grid, fusion: Fusion) -> bool:
    is_alike = grid.matches(fusion.echo_grid) if grid.spacing else grid.size == fusion.echo_grid.size
    return is_alike and not grid.matches(fusion.scan_grid)
