"""Parallel planes, in any order and with any gaps, as a volume for each cardiac phase."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
lazy from scipy.ndimage import shift

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.io.annotations import frame_times
from sonofuse.io.dicom.planes import Plane
from sonofuse.io.proxy import ImageProxy, check_grid
from sonofuse.io.reading import check_size
lazy from sonofuse.core.parallel import thread_map

_SAME_PLACE = 0.02  # mm
_ON_GRID = 0.05  # of the distance between slices
_TWICE = "Some slices were taken twice. The later one is kept."
_GAP = 1.5  # slices further apart than this many steps have one missing between them


def places(planes: list[Plane]) -> list[list[Plane]]:
    """The planes at each position along the normal, each in order of time."""
    depths = np.array([plane.position for plane in planes]) @ normal_of(planes[0])
    order = np.argsort(depths, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE) + 1)
    return [sorted((planes[i] for i in run), key=lambda plane: plane.order) for run in runs]


def open_stack(source: Path, planes: list[Plane], modality: str | None) -> ImageProxy:
    slices = places(planes)
    check_size(source, (*planes[0].pixels.size, len(slices)))
    grid, notes = _grid([at[0] for at in slices])
    phases, percentages, more = _phases(source, slices)
    check_grid(source, grid, len(phases))
    for pixels in dict.fromkeys(plane.pixels for plane in planes):
        pixels.check(pixels.planes)
    dtype = _rescaled_type(planes)
    triggers = [
        np.median([np.nan if plane.trigger is None else plane.trigger for plane in at]) for at in phases
    ]
    return ImageProxy(
        grid if planes[0].spacing else replace(grid, spacing=None),
        lambda index: _assemble(phases[index], grid, dtype),
        len(phases),
        modality,
        notes + more,
        percentages,
        times=frame_times(triggers, len(phases)),
        slice_distance=None if planes[0].spacing else grid.step[2],
        instances=tuple(tuple(dict.fromkeys(plane.pixels.path for plane in phase)) for phase in phases),
    )


def normal_of(plane: Plane) -> np.ndarray:
    normal = np.cross(plane.orientation[:3], plane.orientation[3:])
    return normal / np.linalg.norm(normal)


def _grid(planes: list[Plane]) -> tuple[Grid, tuple[str, ...]]:
    """The even grid through one plane from each position. Slice thickness says nothing of their distance."""
    first, normal = planes[0], normal_of(planes[0])
    offsets = np.array([plane.position for plane in planes]) - first.position
    depths, notes = offsets @ normal, []
    count, across = 1, normal * first.thickness
    if len(planes) > 1:
        gaps = np.sort(np.diff(depths))
        for step in gaps[0], gaps[(len(gaps) - 1) // 2]:
            indices = np.rint(np.concatenate([[0], np.diff(depths)]) / step).cumsum()
            even = np.abs(depths - indices * depths[-1] / indices[-1]).max() < max(
                _ON_GRID * step, _SAME_PLACE
            )
            if even := even and indices[-1] < 3 * len(planes):
                break
        count = int(indices[-1] if even else np.rint(depths[-1] / step)) + 1
        if not even:
            notes.append("The slices are unevenly spaced, and are interpolated to an even spacing.")
        elif count > len(planes):
            notes.append(f"{count - len(planes)} of {count} slices are missing, and are interpolated.")
        # A tilted gantry shifts each slice by the same amount, which a sheared grid follows exactly.
        sideways = offsets - np.outer(depths, normal)
        in_line = np.abs(sideways - np.outer(depths / depths[-1], sideways[-1])).max() < 0.1
        tilted = in_line and np.abs(sideways[-1]).max() > 0.1
        across = (offsets[-1] if tilted else normal * depths[-1]) / (count - 1)
    axes = np.column_stack([first.orientation[:3], first.orientation[3:], across])
    lengths = np.linalg.norm(axes, axis=0)
    spacing = (*(first.spacing or (1, 1)), lengths[2])
    return Grid((*first.pixels.size, count), spacing, np.array(first.position), axes / lengths), tuple(notes)


def _phases(
    source: Path, slices: list[list[Plane]]
) -> tuple[list[list[Plane]], tuple[float, ...], tuple[str, ...]]:
    """The planes of each phase, its percentage of the heartbeat if known, and notes."""
    shares = {plane.percentage for at in slices for plane in at}
    slices, notes = _without_repeats(slices) if None in shares else (slices, ())
    count = Counter(sorted(map(len, slices), reverse=True)).most_common(1)[0][0]
    percentages: tuple[float, ...] = ()
    labelled = all(len({plane.percentage for plane in at}) == len(at) for at in slices)
    if None not in shares and labelled and len(shares) == max(map(len, slices)):
        percentages = tuple(sorted(share for share in shares if share is not None))
        columns = [
            [plane for at in slices for plane in at if plane.percentage == share] for share in percentages
        ]
        if any(len(column) < len(slices) for column in columns):
            notes = ("Some phases lack slices. Those are interpolated, and left out of any fit.",)
    elif all(len(at) == count for at in slices):
        columns = [list(column) for column in zip(*slices, strict=True)]
    elif count == 1:
        columns, notes = [[at[-1] for at in slices]], (_TWICE,)
    elif all(plane.trigger is not None for at in slices for plane in at):
        times = np.median([[plane.trigger or 0 for plane in at] for at in slices if len(at) == count], axis=0)
        columns = [
            [at[i] if len(at) == count else min(at, key=lambda p: abs(p.trigger - time)) for at in slices]
            for i, time in enumerate(times)
        ]
        notes += ("The slices have different numbers of phases, and are matched by trigger time.",)
    else:
        raise InputError(
            source,
            f"has from {min(map(len, slices)):d} to {max(map(len, slices)):d} images at each position, "
            "and no trigger times to match them by",
            "Files are probably missing: export the series again.",
        )
    return columns, percentages, notes


def _without_repeats(slices: list[list[Plane]]) -> tuple[list[list[Plane]], tuple[str, ...]]:
    """Where one run of slices has twice the images of the rest, they were taken again, and the later take is kept."""
    counts = np.array([len(at) for at in slices])
    least, repeated = counts.min(), np.flatnonzero(counts > counts.min())
    if not len(repeated) or (counts[repeated] != 2 * least).any() or np.ptp(repeated) >= len(repeated):
        return slices, ()
    if any(len({plane.trigger for plane in slices[index]}) > least for index in repeated):  # more phases
        return slices, ()
    later = [sorted(at, key=lambda plane: plane.order[3:])[-least:] for at in slices]
    return [sorted(at, key=lambda plane: plane.order) for at in later], (_TWICE,)


def _rescaled_type(planes: list[Plane]) -> np.dtype:
    """The smallest type that holds every value that the files could give."""
    rescales = {(plane.rescale, plane.pixels.value_range) for plane in planes}
    ends = np.array([np.multiply(span, slope) + intercept for (slope, intercept), span in rescales])
    if all(float(value).is_integer() for rescale, _ in rescales for value in rescale):
        for kind in np.uint8, np.int16, np.uint16, np.int32:
            if np.iinfo(kind).min <= ends.min() and ends.max() <= np.iinfo(kind).max:
                return np.dtype(kind)
    return np.dtype(np.float32)


def _assemble(phase: list[Plane], grid: Grid, dtype: np.dtype) -> np.ndarray:
    pixels = phase[0].pixels
    planes = np.empty((len(phase), *grid.shape[1:], *(() if pixels.is_grey else (3,))), dtype)
    unknown = np.zeros(planes.shape, bool)  # takes no memory until it is written to
    indices = grid.to_indices([plane.position for plane in phase])

    def load(i: int) -> bool:
        plane = phase[i]
        stored, (slope, intercept) = plane.pixels.read(plane.index), plane.rescale
        planes[i] = stored
        if slope != 1:
            planes[i] *= dtype.type(slope)
        if intercept:
            planes[i] += dtype.type(intercept)
        if plane.padding is not None:
            np.equal(stored, plane.padding, out=unknown[i])
        if shifted := plane.spacing and np.abs(indices[i, :2]).max() > 0.25:
            by = (indices[i, 1], indices[i, 0], 0)[: stored.ndim]
            planes[i], unknown[i] = shift(planes[i], by, order=1), shift(unknown[i], by, order=0, cval=True)
        return plane.padding is not None or bool(shifted)

    if pixels.is_compressed:
        masked = any(thread_map(load, range(len(planes))))
    else:
        masked = any([load(i) for i in range(len(planes))])  # noqa: C419
    tolerance = max(_ON_GRID, _SAME_PLACE / grid.step[2])
    if len(planes) != grid.size[2] or np.abs(indices[:, 2] - np.arange(len(planes))).max() > tolerance:
        (planes, unknown), masked = (
            _interpolate(planes, unknown, indices[:, 2], grid.size[2], tolerance),
            True,
        )
    return np.ma.MaskedArray(planes, unknown) if masked else planes


def _interpolate(
    planes: np.ndarray, unknown: np.ndarray, positions: np.ndarray, count: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Planes at whole positions, and where they are unknown because no real slice is near."""
    volume, missing = (
        np.empty((count, *planes.shape[1:]), planes.dtype),
        np.empty((count, *planes.shape[1:]), bool),
    )
    for z, index in enumerate(np.interp(np.arange(count), positions, np.arange(len(planes)))):
        low, nearest = int(index), round(index)
        distance = abs(positions[nearest] - z)
        if distance <= tolerance or index == low:
            volume[z] = planes[nearest]
        else:
            mixed = planes[low] * (low + 1 - index) + planes[low + 1] * (index - low)
            volume[z] = mixed if planes.dtype.kind == "f" else np.rint(mixed)
        missing[z] = unknown[nearest] | (distance > _GAP / 2)
    return volume, missing
