"""Registering an echo to a scan."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sonofuse.api.edges import ModelSource, load_model
from sonofuse.api.fusion_results import Fusion, Sources
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.progress import Progress, silent
from sonofuse.core.transforms import Affine, Transform, fit_rigid
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, require_contrast
from sonofuse.io.points import holds_points, read_point_pairs
from sonofuse.io.reading import FilePath, read_text
from sonofuse.registration.target import Target

Start = FilePath | Transform


@own_threads
def register(
    echo: ImageSource,
    scan: ImageSource,
    *,
    modality: str | None = None,
    method: str = "auto",
    rigid: bool = False,
    echo_model: ModelSource | None = None,
    scan_model: ModelSource | None = None,
    start: Start = "auto",
    frame: int | None = None,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    progress: Progress = silent,
) -> Fusion:
    """Align a 3D echo with a CT, an MR or another echo, and say whether to trust the result.

    Parameters
    ----------
    modality
        Of the scan: ct, mr or us. By default it is read from the file or its values.
    method
        `auto` takes `regions` where the models recognise a heart in both images or you give models, and
        otherwise the best method that needs none. `pem` is the method of Oktay et al. (2015).
    rigid
        Turn and shift only.
    echo_model, scan_model
        Your own models, in place of the bundled ones.
    start
        `auto` finds a heart in any pose. `header` starts from where the headers put the images. Or give a
        transform from echo to scan, or a file with one or with three or more pairs of points.
    frame
        The frame of a 4D echo, counted from 0.
    series, phase
        Choose among what the scan's folder or file holds.
    spacing
        For an image that has none; if both have one, in place of the echo's.
    """
    timings: dict[str, float] = {}
    progress("Reading", 0)
    with _timed(timings, "reading"):
        moving, fixed = _read_pair(echo, scan, series, phase, spacing)
        moving = moving.frame(frame or 0)
        models = [None if model is None else load_model(model) for model in (echo_model, scan_model)]
        pose = _read_start(start, moving)
    progress("Registering", 0.2)
    with _timed(timings, "registering"):
        target = Target(fixed, str(method).lower(), modality and modality.lower(), *models)
        outcome = target.align(moving, pose, rigid)
    options: dict[str, Any] = {
        "method": target.method,
        "modality": target.modality,
        "rigid": rigid,
        "start": "auto" if pose is None else pose.matrix,
        "frame": frame,
    }
    return Fusion.of(
        outcome,
        Sources(moving, target, outcome, (echo, scan, echo_model, scan_model, start)),
        options,
        timings,
    )


def _read_pair(
    echo: ImageSource, scan: ImageSource, series: Choice, phase: Choice, spacing: Spacing
) -> tuple[Image, Image]:
    readers = (lambda: read_image(echo), lambda: read_image(scan, series=series, phase=phase))
    images = thread_map(lambda reader: reader(), readers)
    if spacing is not None:
        for index in [i for i, image in enumerate(images) if image.grid.spacing is None] or [0]:
            images[index] = read_image(images[index], spacing=spacing)
    for image in images:
        require_volume(image)
    if images[1].frames > 1:
        raise InputError(
            f"{images[1].name} holds {images[1].frames} phases. Choose one with --phase: in a cine MR, 0 is "
            "usually end-diastole."
        )
    return images[0], images[1]


def require_volume(image: Image) -> None:
    if min(image.grid.size) < 3:
        raise InputError(f"{image.name} is not a volume: it is {image.grid}. Registration needs 3D images.")
    if image.grid.spacing is None:
        raise InputError(f"{image.name} does not state its spacing. Give it in mm with --spacing.")
    require_contrast(image)


def _read_start(start: Start, echo: Image) -> Affine | None:
    """The rigid pose that a start amounts to, or None to search."""
    if isinstance(start, str) and start.lower() in ("auto", "header"):
        return Affine() if start.lower() == "header" else None
    name = "The start" if callable(start) else start
    if callable(start) or not holds_points(start) or _holds_transform(start):
        from sonofuse.io.transforms import read_transform

        source = echo.grid.centre + (echo.grid.corners - echo.grid.centre) / 3
        target = (start if callable(start) else read_transform(start))(source)
    else:
        source, target = (points.positions for points in read_point_pairs(start))
    spreads = [np.linalg.svd(points - points.mean(axis=0), compute_uv=False) for points in (source, target)]
    if len(source) < 3 or min(spread[1] for spread in spreads) < 1:
        raise InputError(f"{name} does not fix a rotation. Give three or more pairs that are not in a line.")
    pose = fit_rigid(source, target)
    mirrored = fit_rigid(source * (-1, 1, 1), target)(source * (-1, 1, 1))
    misses = [np.linalg.norm(placed - target, axis=1).mean() for placed in (pose(source), mirrored)]
    if misses[0] > max(5, 3 * misses[1]):
        raise InputError(f"{name} describes a mirror image. Check the order of the points and their axes.")
    return pose


def _holds_transform(path: FilePath) -> bool:
    """A .txt file may hold points or an ITK transform."""
    return str(path).lower().endswith(".txt") and read_text(path).startswith("#Insight Transform")


@contextmanager
def _timed(timings: dict[str, float], step: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    timings[step] = time.perf_counter() - began
