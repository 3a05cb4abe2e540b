"""Registering an echo to a scan."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sonofuse.api.edges import ModelSource
from sonofuse.api.following import Follower, best_frame, follow_sequence
from sonofuse.api.fusion_inputs import Start, make_target, read_pair, read_start, require_volume
from sonofuse.api.fusion_regions import Regions, read_regions
from sonofuse.api.fusion_results import Fusion, Sources
from sonofuse.api.track import Track
from sonofuse.core.errors import InputError
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, require_contrast

if TYPE_CHECKING:
    from sonofuse.api.tissue_results import Tissue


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
    track: bool = False,
    regions: ImageSource | None = None,
    dynamic_range: float | None = None,
    tissue: Tissue | None = None,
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
        The frame of a 4D echo, counted from 0. By default, the one that best matches the scan's phase.
    track
        Also follow the whole sequence, each frame from the last, into `Fusion.track`.
    regions
        Labels on the scan. `Fusion.regions` then holds a row for each, and the echo's maps on the scan.
    dynamic_range
        Of a log-compressed echo, in dB: the regions' speckle parameters are those of the linear envelope.
    tissue
        The echo's tissue result, for the regions. By default it is mapped with the default options.
    series, phase
        Choose among what the scan's folder or file holds.
    spacing
        For an image that has none; if both have one, in place of the echo's.
    """
    timings: dict[str, float] = {}
    progress("Reading", 0)
    with _timed(timings, "reading"):
        sequence, fixed = read_pair(echo, scan, series, phase, spacing)
        moving = sequence.frame(frame or 0)
        if track and sequence.frames == 1:
            raise InputError(f"{sequence.name} has one frame, so there is nothing to track. Give a 4D echo.")
        target = make_target(fixed, method, modality, echo_model, scan_model)
        follower = Follower(target, read_start(start, moving), rigid)
        labels = None if regions is None else read_regions(regions, fixed.grid)

    notes, searching = [], frame is None and sequence.frames > 1
    chosen_at = 0.2 if track or not searching else 0.7
    if searching:
        with _timed(timings, "choosing the frame"):
            frame = best_frame(sequence, target, follower.start, part(progress, 0.05, chosen_at))
            moving = sequence.frame(frame)
        notes.append(f"Of frames 0 to {sequence.frames - 1}, frame {frame} matches the scan's phase best.")

    progress("Registering", chosen_at)
    with _timed(timings, "registering"):
        require_contrast(moving)
        outcome = target.align(moving, follower.start, rigid)

    tracked = None
    if track:
        # The frame at the scan's phase is the surest, and the first might be at the other end of the beat.
        follower.last = None if outcome.alignment.verdict == "failed" else outcome
        with _timed(timings, "tracking"):
            tracked = Track.of(follow_sequence(sequence, follower, part(progress, 0.25, 0.9)))
        checks = tracked.checks(frame or 0, outcome.alignment.rigid, moving.grid)
        alignment = replace(outcome.alignment, checks=(*outcome.alignment.checks, *checks))
        outcome = replace(outcome, alignment=alignment)

    measured = None
    if labels is not None and outcome.alignment.verdict == "failed":
        notes.append("The registration failed, so the regions were not measured.")
    elif labels is not None:
        progress("Measuring the regions", 0.9)
        with _timed(timings, "regions"):
            transform = outcome.alignment.transform
            measured = Regions.of(labels, sequence, frame or 0, transform, tissue, dynamic_range)
        if dynamic_range is None:
            notes.append(
                "The regions' speckle parameters take the echo for a linear envelope. "
                "For a log-compressed B-mode, give --dynamic-range."
            )

    outcome = replace(outcome, notes=(*outcome.notes, *notes))
    sources = Sources(moving, target, outcome, (echo, scan, echo_model, scan_model, start, regions))
    options = _options(follower) | {"frame": frame, "track": track, "dynamic_range": dynamic_range}
    return replace(Fusion.of(outcome, sources, options, timings), track=tracked, regions=measured)


@dataclass(eq=False, repr=False)
class PreparedScan:
    """A scan that is kept ready for live frames. It remembers the last frame, so give each stream its own."""

    _follower: Follower
    _inputs: tuple[object, ...]

    @own_threads
    def follow(self, echo: ImageSource, *, spacing: Spacing = None) -> Fusion:
        """Register the next frame, starting from the last. The first, and any after a loss, is searched for."""
        timings: dict[str, float] = {}
        with _timed(timings, "registering"):
            frame = read_image(echo, spacing=spacing)
            require_volume(frame)
            if frame.frames > 1:
                raise InputError(
                    f"{frame.name} has {frame.frames} frames. Give one at a time: .frame(index)."
                )
            outcome = self._follower.step(frame)
        sources = Sources(frame, self._follower.target, outcome, (echo, *self._inputs))
        return Fusion.of(outcome, sources, _options(self._follower), timings)

    def reset(self) -> None:
        """Forget the last frame, as when the probe moves to another window."""
        self._follower.last = None

    def __repr__(self) -> str:
        target = self._follower.target
        return f"PreparedScan({target.modality}, {target.scan.grid}, method {target.method})"


@own_threads
def prepare(
    scan: ImageSource,
    *,
    modality: str | None = None,
    method: str = "auto",
    rigid: bool = False,
    echo_model: ModelSource | None = None,
    scan_model: ModelSource | None = None,
    start: Start = "auto",
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
) -> PreparedScan:
    """Read a scan once, for any number of echo frames. The options are those of `register`."""
    fixed = read_image(scan, series=series, phase=phase, spacing=spacing)
    target = make_target(fixed, method, modality, echo_model, scan_model)
    follower = Follower(target, read_start(start, fixed), rigid)
    return PreparedScan(follower, (scan, echo_model, scan_model, start))


def _options(follower: Follower) -> dict[str, Any]:
    return {
        "method": follower.target.method,
        "modality": follower.target.modality,
        "rigid": follower.rigid,
        "start": "auto" if follower.start is None else follower.start.matrix,
    }


@contextmanager
def _timed(timings: dict[str, float], step: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    timings[step] = time.perf_counter() - began
