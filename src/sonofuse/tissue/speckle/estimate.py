"""Speckle parameters in sliding windows and in regions."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.progress import Progress, silent
from sonofuse.core.provenance import provenance_of
from sonofuse.filters.field_of_view import find_cone
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.frames import frame_by_frame
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, read_labels, require_contrast
from sonofuse.tissue.result import Tissue
from sonofuse.tissue.scale import DECIBELS, DESCRIPTIONS, LINEAR, Scale
from sonofuse.tissue.speckle.envelope import decompress, detect_envelope, looks_like_rf, white_level
from sonofuse.tissue.speckle.regions import region_rows
from sonofuse.tissue.speckle.result import Speckle
from sonofuse.tissue.speckle.windows import (
    FEWEST_VOXELS,
    PARAMETERS,
    blank_volume,
    usual_window,
    window_maps,
    window_sizes,
)

_WIDEST_RANGE = 120  # dB


def speckle(
    image: ImageSource,
    *,
    window: float | None = None,
    rf: bool = False,
    dynamic_range: float | None = None,
    regions: ImageSource | None = None,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    progress: Progress = silent,
) -> Speckle:
    """Map the Nakagami and homodyned K parameters of an ultrasound image or sequence.

    Parameters
    ----------
    image : path, or any image that `read` takes
        An image file, or a folder of DICOM files.
    window : float, optional
        The window's width in mm, or in pixels if the spacing is unknown. By default it holds 1000 voxels.

        Raising it makes the maps steadier and more blurred, and takes no longer.
    rf : bool, optional
        The image holds RF lines: detect their envelope first.
    dynamic_range : float, optional
        The image is log-compressed, with this many dB from black to white: undo that first.
        0 says that it is not compressed, whatever it looks like.
    regions : path, or any image that `read` takes, optional
        Labels. The result then has a row of statistics for each, in regions.csv.
    series, phase, spacing, third_axis : optional
        As for `read`.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Speckle

    Raises
    ------
    InputError
        If the window is too small, or the image is RF and `rf` is not set, or the other way round.
        If it is log-compressed, and `dynamic_range` is not given.

    References
    ----------
    Destrempes, Porée and Cloutier, 2013, for the homodyned K's estimation by the X and U statistics.

    Examples
    --------
    Fully developed speckle has a Nakagami m of 1:

    >>> envelope = np.random.default_rng(0).rayleigh(10, (200, 200))
    >>> round(float(np.median(sf.speckle(envelope).nakagami_m.array)), 1)
    1.0
    """
    progress("Reading", 0)
    echo = read_image(image, series=series, phase=phase, spacing=spacing, third_axis=third_axis)
    require_contrast(echo)
    window = usual_window(echo.grid) if window is None else window
    sizes = window_sizes(echo.grid, window) if 0 < window < np.inf else np.zeros(3)
    if sizes.prod() < FEWEST_VOXELS:
        raise InputError(
            echo.name,
            f"has fewer than {FEWEST_VOXELS} voxels in a window of {window:g}",
            f"Try {usual_window(echo.grid):g}.",
            echo.grid,
        )
    scale = Scale.from_image(echo)
    if _hides_amplitudes(scale, rf, dynamic_range) and not looks_like_rf(echo.volume):
        raise InputError(
            echo.name,
            "is log-compressed, which hides the amplitudes of its speckle",
            "Give the scanner's --dynamic-range in dB, such as 60, or 0 if it is a linear envelope after all.",
        )
    notes = dict.fromkeys(echo.notes)
    if echo.grid.spacing is None:
        notes["The spacing is unknown, so the window is in pixels."] = None

    def compute(index: int) -> dict[str, np.ndarray]:
        envelope, measured, note = _amplitudes(echo.frame(index), scale, rf, dynamic_range)
        notes[note] = None
        return window_maps(envelope, measured, sizes) | {"envelope": envelope}

    rows = [] if regions is None else region_statistics(echo, regions, rf=rf, dynamic_range=dynamic_range)
    progress("Mapping", 0.2)
    maps: dict[str, Any] = frame_by_frame(compute, echo.made_from(regions))
    return Speckle(
        **maps,
        window=window,
        regions=tuple(rows),
        notes=tuple(notes),
        options={"window": window, "rf": rf, "dynamic_range": dynamic_range},
        provenance=provenance_of(echo, regions),
    )


def region_statistics(
    image: ImageSource,
    labels: ImageSource,
    *,
    tissue: Tissue | None = None,
    rf: bool = False,
    dynamic_range: float | None = None,
) -> list[dict[str, Any]]:
    """Measure the speckle of each labelled region, from all of its voxels in the field of view.

    Parameters
    ----------
    image : path, or any image that `read` takes
        The echo.
    labels : path, or any image that `read` takes
        Whole numbers, with 0 for no region. Labels on another grid are resampled.
    tissue : Tissue, optional
        The echo's tissue result. Rows then hold the mean probability, and shadows count as not covered.
    rf, dynamic_range : optional
        As for `speckle`.

    Returns
    -------
    list of dict
        A row for each label and frame: size, coverage, mean, and the Nakagami and homodyned K parameters.
        Those are None for a log-compressed image without its `dynamic_range`.

    Raises
    ------
    InputError
        If the labels are empty, or they or the tissue result do not belong to the image.

    Examples
    --------
    >>> envelope = np.random.default_rng(0).rayleigh(10, (200, 200))
    >>> halves = np.repeat([1, 2], 100) * np.ones((200, 1), int)
    >>> [(row["label"], round(row["nakagami_m"], 1)) for row in sf.region_statistics(envelope, halves)]
    [(1, 1.0), (2, 1.0)]
    """
    echo = read_image(image)
    labels = read_labels(labels, echo.grid)
    if labels.frames not in (1, echo.frames):
        raise InputError(
            labels.name, f"has {labels.frames:d} frames", f"Give one, or {echo.frames:d} as the image has."
        )
    if tissue and not (tissue.labels.grid.matches(echo.grid) and tissue.labels.frames == echo.frames):
        raise InputError(echo.name, "is not the image of the tissue result", "Characterize the same image.")
    rows, scale = [], Scale.from_image(echo)
    for index in range(echo.frames):
        envelope, measured, _ = _amplitudes(echo.frame(index), scale, rf, dynamic_range)
        probability = tissue.probability.frame(index).volume if tissue else None
        measured = measured & (tissue.labels.frame(index).volume > 0) if tissue else measured
        found = region_rows(
            labels.frame(index % labels.frames).volume, echo.grid, envelope, measured, probability
        )
        unknown = dict.fromkeys(PARAMETERS if _hides_amplitudes(scale, rf, dynamic_range) else ())
        rows += [({"frame": index} if echo.frames > 1 else {}) | row | unknown for row in found]
    if not rows:
        raise InputError(labels.name, "holds no regions", "Mark each with a whole number other than 0.")
    return rows


def _amplitudes(
    frame: Image, scale: Scale, rf: bool, dynamic_range: float | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """The envelope, where it was measured, and a note on how it was found."""
    if rf and dynamic_range is not None:
        raise InputError(None, "RF lines are not log-compressed", "Give either --rf or --dynamic-range.")
    if rf:
        envelope, axis = detect_envelope(frame)
        measured = np.broadcast_to(frame.volume.any(axis, keepdims=True), envelope.shape)
        measured = measured if frame.field_of_view is None else measured & frame.field_of_view
        return envelope * measured, measured, f"The envelope was detected along the {'zyx'[axis]} axis."
    if looks_like_rf(frame.volume):
        raise InputError(frame.name, "swings between negative and positive values", "For RF lines, add --rf.")
    if dynamic_range is not None and not 0 <= dynamic_range <= _WIDEST_RANGE:
        raise InputError(
            None,
            f"The dynamic range is {dynamic_range:g}",
            f"Give it in dB, up to {_WIDEST_RANGE}, such as 60.",
        )
    # A sector's faint parts are lost among the blacks of a linear envelope.
    measured = find_cone(frame if scale.name != LINEAR else replace(frame, volume=scale.grey(frame.volume)))
    if dynamic_range and scale.name != DECIBELS:
        black, white = scale.offset, white_level(frame.volume, scale.offset)
        convert = partial(decompress, black=black, white=white, dynamic_range=dynamic_range)
        note = f"Grey levels {black:g} to {white:g} were taken to span {dynamic_range:g} dB."
    else:
        convert = partial(scale.amplitude)
        note = f"The values were taken to be {DESCRIPTIONS[DECIBELS if scale.name == DECIBELS else LINEAR]}."
    envelope = blank_volume(measured.shape)
    for plane, values, inside in zip(envelope, frame.volume, measured, strict=True):
        plane[inside] = convert(values[inside])
    return envelope, measured, note


def _hides_amplitudes(scale: Scale, rf: bool, dynamic_range: float | None) -> bool:
    return scale.hides_amplitudes and not rf and dynamic_range is None
