"""Speckle parameters in sliding windows and in regions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sonofuse.api.frames import SUFFIX, frame_by_frame, write_together
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.progress import Progress, silent
from sonofuse.filters.field_of_view import find_cone
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, read_labels, require_contrast
from sonofuse.io.outputs import staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import read_record, write_record
from sonofuse.io.tables import write_table
from sonofuse.report.page import embed
from sonofuse.report.speckle import speckle_figure, speckle_page
from sonofuse.tissue.envelope import decompress, detect_envelope, looks_like_rf
from sonofuse.tissue.regions import region_rows
from sonofuse.tissue.speckle import FEWEST_VOXELS, PARAMETERS, usual_window, window_maps, window_sizes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sonofuse.api.tissue_results import Tissue

_MAPS = (*PARAMETERS, "envelope")
_WIDEST_RANGE = 120  # dB


@dataclass(frozen=True, eq=False, repr=False)
class Speckle:
    """Maps on the image's grid, all 0 outside the field of view."""

    nakagami_m: Image
    """1 for fully developed speckle, less for few or clustered scatterers, more with a coherent part."""
    nakagami_omega: Image
    """The mean of the squared envelope."""
    hk_alpha: Image
    """The homodyned K's scatterer clustering parameter, from 0.2 to 100."""
    hk_k: Image
    """Its coherent amplitude over σ, where the diffuse power is 2σ². From 0 to 8."""
    envelope: Image
    window: float
    """In mm, or in pixels where the spacing is unknown."""
    regions: tuple[Mapping[str, Any], ...]
    notes: tuple[str, ...]
    _inputs: tuple[object, ...] = ()

    def save(self, folder: FilePath) -> None:
        with staged_folder(folder, self._inputs) as staged:
            write_together({name: getattr(self, name) for name in _MAPS}, staged)
            if self.regions:
                write_table(staged / "regions.csv", self.regions)
            write_record(
                staged, "speckle", {"window": self.window, "notes": self.notes, "regions": self.regions}
            )

    @classmethod
    def load(cls, folder: FilePath) -> Speckle:
        record = read_record(folder, "speckle")
        maps: dict[str, Any] = {name: read_image(Path(folder) / f"{name}{SUFFIX}") for name in _MAPS}
        with parsing(folder, "a speckle result"):
            return cls(
                **maps,
                window=record["window"],
                regions=tuple(record["regions"]),
                notes=tuple(record["notes"]),
            )

    def plot(self, frame: int = 0) -> Figure:
        """The envelope and each map in one plane, as a Matplotlib figure."""
        return speckle_figure(self._volumes(frame), self.envelope.grid)

    def _repr_html_(self) -> str:
        return embed(speckle_page(self._volumes(0), self.envelope.grid, self.regions, self.notes))

    def __repr__(self) -> str:
        grid, inside = self.envelope.grid, self.nakagami_m.volume > 0
        lines = [f"Speckle: windows of {self.window:g} {'mm' if grid.spacing else 'pixels'} on {grid}"]
        for name in PARAMETERS if inside.any() else ():
            low, median, high = np.quantile(getattr(self, name).volume[inside], (0.25, 0.5, 0.75))
            lines.append(f"  {name:<15} median {median:.3g}, quartiles {low:.3g} to {high:.3g}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _volumes(self, frame: int) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).frame(frame).volume for name in _MAPS}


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
    progress: Progress = silent,
) -> Speckle:
    """Map the Nakagami and homodyned K parameters of an ultrasound image or sequence.

    Parameters
    ----------
    window
        The width of the square or cube in mm, or in pixels where the spacing is unknown. Raising it makes the
        maps steadier and more blurred, at no cost. By default it holds about a thousand voxels.
    rf
        The image holds RF lines, whose envelope is detected first.
    dynamic_range
        The image is log-compressed, with this many dB from black to white, which is undone first.
    regions
        Labels. The result then has a row of statistics for each.
    """
    progress("Reading", 0)
    echo = read_image(image, series=series, phase=phase, spacing=spacing)
    require_contrast(echo)
    window = usual_window(echo.grid) if window is None else window
    sizes = window_sizes(echo.grid, window) if 0 < window < np.inf else np.zeros(3)
    if sizes.prod() < FEWEST_VOXELS:
        raise InputError(
            f"A window of {window:g} holds fewer than {FEWEST_VOXELS} voxels of {echo.name}, "
            f"on {echo.grid}. Try {usual_window(echo.grid):g}."
        )
    notes = dict.fromkeys(echo.notes)
    if echo.grid.spacing is None:
        notes["The spacing is unknown, so the window is in pixels."] = None

    def compute(index: int) -> dict[str, np.ndarray]:
        envelope, measured, note = _amplitudes(echo.frame(index), rf, dynamic_range)
        notes[note] = None
        return window_maps(envelope, measured, sizes) | {"envelope": envelope}

    rows = [] if regions is None else region_statistics(echo, regions, rf=rf, dynamic_range=dynamic_range)
    progress("Mapping", 0.2)
    maps: dict[str, Any] = frame_by_frame(compute, echo.grid, echo.frames)
    return Speckle(**maps, window=window, regions=tuple(rows), notes=tuple(notes), _inputs=(image, regions))


def region_statistics(
    image: ImageSource,
    regions: ImageSource,
    *,
    tissue: Tissue | None = None,
    rf: bool = False,
    dynamic_range: float | None = None,
) -> list[dict[str, Any]]:
    """A row for each label and frame: size, coverage, mean, and the Nakagami and homodyned K parameters.

    With the image's `tissue` result, rows also hold the mean probability, and shadows count as not covered.
    """
    echo = read_image(image)
    labels = read_labels(regions, echo.grid)
    if labels.frames not in (1, echo.frames):
        raise InputError(
            f"{labels.name} has {labels.frames} frames. Give one, or {echo.frames} as the image has."
        )
    if tissue and not (tissue.labels.grid.matches(echo.grid) and tissue.labels.frames == echo.frames):
        raise InputError(f"The tissue result is not that of {echo.name}. Characterize the same image.")
    rows = []
    for index in range(echo.frames):
        envelope, measured, _ = _amplitudes(echo.frame(index), rf, dynamic_range)
        probability = tissue.probability.frame(index).volume if tissue else None
        measured = measured & (tissue.labels.frame(index).volume > 0) if tissue else measured
        found = region_rows(
            labels.frame(index % labels.frames).volume, echo.grid, envelope, measured, probability
        )
        rows += [({"frame": index} if echo.frames > 1 else {}) | row for row in found]
    if not rows:
        raise InputError(f"{labels.name} holds no regions. Mark each with a whole number other than 0.")
    return rows


def _amplitudes(frame: Image, rf: bool, dynamic_range: float | None) -> tuple[np.ndarray, np.ndarray, str]:
    """The envelope, where it was measured, and a note on how it was found."""
    if rf and dynamic_range is not None:
        raise InputError("RF lines are not log-compressed. Give either --rf or --dynamic-range.")
    if rf:
        envelope, axis = detect_envelope(frame)
        measured = np.broadcast_to(frame.volume.any(axis, keepdims=True), envelope.shape)
        measured = measured if frame.field_of_view is None else measured & frame.field_of_view
        return envelope * measured, measured, f"The envelope was detected along the {'zyx'[axis]} axis."
    if looks_like_rf(frame.volume):
        raise InputError(
            f"{frame.name} has many negative values, so it is no envelope. For RF lines, add --rf."
        )
    measured = find_cone(frame)
    if dynamic_range is None:
        note = (
            "The values were taken as a linear envelope. For a log-compressed B-mode, give its dynamic range."
        )
        return np.maximum(frame.volume, 0).astype(np.float32) * measured, measured, note
    if not 0 < dynamic_range <= _WIDEST_RANGE:
        raise InputError(
            f"The dynamic range is {dynamic_range:g}. Give it in dB, up to {_WIDEST_RANGE}, such as 60."
        )
    envelope, white = decompress(frame.volume, dynamic_range)
    return (
        envelope * measured,
        measured,
        f"Grey levels 0 to {white:g} were taken to span {dynamic_range:g} dB.",
    )
