"""Images from any file or library, and back to files."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from sonofuse.core.colour import is_colour_picture, left_out, to_grey
from sonofuse.core.errors import InputError, numerals
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image, sequence
from sonofuse.core.labels import ROUNDING
from sonofuse.core.provenance import provenance_of
from sonofuse.io.annotations import Annotations
from sonofuse.io.axes import ThirdAxis, axis_like, needs_turning, settle_third_axis
from sonofuse.io.formats import NIFTI, name_of, open_image, write_volumes
from sonofuse.io.outputs import staged_file
from sonofuse.io.proxy import ImageProxy, nearest_orthogonal
from sonofuse.io.reading import FilePath, has_suffix, parsing
lazy from sonofuse.filters.regrid import without_shear
lazy from sonofuse.filters.resample import resample


class SitkImage(Protocol):
    def GetPixelID(self) -> Any: ...


class NibabelImage(Protocol):
    @property
    def file_map(self) -> Any: ...


class DicomDataset(Protocol):
    def group_dataset(self, group: int) -> Any: ...


# Other libraries' images are known by their methods, so that naming their types imports nothing.
type ImageSource = (
    FilePath | Image | np.ndarray | SitkImage | NibabelImage | DicomDataset | Sequence[DicomDataset]
)
type Choice = int | str | None
type Spacing = float | Sequence[float] | str | None

_SLIGHT_SHEAR = 0.25  # voxels, at a corner
_MAX_LABEL_COLOURS = 256


def read_image(
    source: ImageSource,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> Image:
    """Any kind of source as an `Image`. `sonofuse.read` explains the options."""
    if isinstance(source, np.ndarray) and is_colour_picture(source.shape) and len(_lengths(spacing)) == 3:
        source = Image.from_array(source.copy(), (1, 1, 1))  # three spacings say that it is a volume
    if not isinstance(source, Image):
        return load(open_image(source, series), source, phase, spacing, third_axis)
    proxy = proxy_of(source)
    if needs_turning(proxy, _axis_meant(third_axis, spacing), source.name):
        return load(proxy, source, phase, spacing, third_axis)
    image = source if phase is None else source.frame(_frame_index(source.name, phase, source.frames, ()))
    if image.volume.dtype.kind == "f" and not np.isfinite(image.volume).all():
        image = map_frames(image, _finite)
    if spacing is None:
        return image
    grid = _with_spacing(image.grid, spacing)
    return map_frames(image, lambda frame: replace(frame, grid=grid, companions=()))


def load(
    proxy: ImageProxy,
    source: object,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> Image:
    name, provenance = source.name if isinstance(source, Image) else name_of(source), provenance_of(source)
    with parsing(name, "an image"):
        proxy = settle_third_axis(proxy, _axis_meant(third_axis, spacing), name)
    grid = proxy.grid if spacing is None else _with_spacing(proxy.grid, spacing, proxy.slice_distance)

    def frame(index: int) -> Image:
        with parsing(name, "an image"):
            voxels, known, notes = _measurements(proxy.read(index), name)
            companions = tuple(
                load(other, source, round(index * other.frames / proxy.frames) % other.frames)
                for other in proxy.companions * (spacing is None)
            )
        image = Image(voxels, grid, known, proxy.modality, name, proxy.notes + notes)
        return replace(image, provenance=provenance, companions=companions, segments=proxy.segments)

    if phase is not None:
        return frame(_frame_index(name, phase, proxy.frames, proxy.percentages))
    return sequence(frame, proxy.frames, proxy.times)


def map_frames(image: Image, change: Callable[[Image], Image]) -> Image:
    """An image with each frame changed when it is asked for."""
    return sequence(lambda index: change(image.frame(index)).made_from(image), image.frames, image.times)


def read_labels(source: ImageSource, grid: Grid | None = None) -> Image:
    """A label map or mask as whole numbers, moved to `grid` by nearest neighbour if it lies on another."""
    proxy = proxy_of(source)
    read, axis = proxy.read_indices or proxy.read, axis_like(proxy, grid) if grid else None
    proxy = replace(proxy, read=lambda index: _number_colours(read(index)), is_silent=False)
    image = load(proxy, source, third_axis=axis)
    return map_frames(image, lambda frame: _labels_on(frame, grid or image.grid))


def require_contrast(image: Image) -> None:
    """Refuse an image that shows nothing."""
    values = image.volume if image.field_of_view is None else image.volume[image.field_of_view]
    if not values.size or values.min() == values.max():
        raise InputError(image.name, "is constant: every voxel has the same value", "Check the export.")


def write_image(image: ImageSource, path: FilePath) -> None:
    """Write an image, with its geometry and all its frames, in the format that the name says."""
    image = read_image(image)
    if is_squared_off(image.grid, path):
        image = map_frames(image, without_shear)
    dtype = _supported(image.volume.dtype)
    rest = (image.frame(index) for index in range(1, image.frames))
    frames = (frame for group in ([image], rest) for frame in group)
    with staged_file(path, image) as staged:
        volumes = (frame.volume.astype(dtype, casting="safe", copy=False) for frame in frames)
        write_volumes(staged, image.grid, volumes, image.frames, Annotations(image.times, image.segments))


def is_squared_off(grid: Grid, path: FilePath) -> bool:
    """Whether an image is resampled for this file. ITK, and so most viewers, misplace a sheared NIfTI."""
    if not has_suffix(path, *NIFTI):
        return False
    square = replace(grid, direction=nearest_orthogonal(grid.direction))
    return bool(np.abs(square.corners - grid.corners).max() > _SLIGHT_SHEAR * grid.step.min())


def proxy_of(image: ImageSource, series: Choice = None) -> ImageProxy:
    if not isinstance(image, Image):
        return open_image(image, series)

    def read(index: int) -> np.ndarray:
        frame = image.frame(index)
        return (
            frame.volume
            if frame.field_of_view is None
            else np.ma.MaskedArray(frame.volume, ~frame.field_of_view)
        )

    return ImageProxy(
        image.grid,
        read,
        image.frames,
        image.modality,
        image.notes,
        times=image.times,
        segments=image.segments,
    )


def _axis_meant(third_axis: ThirdAxis, spacing: Spacing) -> ThirdAxis:
    return third_axis or ("space" if len(_lengths(spacing)) == 3 else None)


def _supported(dtype: np.dtype) -> np.dtype:
    """The nearest type that kernels and files take."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def _measurements(voxels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """Finite grey levels, which of them were measured unless all were, and notes on the others."""
    if voxels.dtype.kind not in "biuf":
        raise InputError(name, "holds {} values", "Give real numbers, such as their magnitude.", voxels.dtype)
    unknown = getattr(voxels, "mask", None)
    voxels, notes = np.asarray(voxels, _supported(voxels.dtype)), ()
    if voxels.ndim == 4:
        voxels, unknown = to_grey(voxels)
        if unknown is not None:
            return voxels, ~unknown, (left_out(unknown, "pixels are in colour"),)
    elif voxels.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
        if not finite.any():
            raise InputError(name, "holds no numbers: every voxel is NaN or infinite", "Check the export.")
        note = left_out(~finite, "voxels are NaN or infinite")
        return np.where(finite, voxels, min(voxels[finite].min(), 0)), finite, (note,)
    return voxels, ~unknown if unknown is not None and unknown.any() else None, notes


def _finite(frame: Image) -> Image:
    """An `Image` that a user made may hold NaN, as a file may."""
    voxels, known, notes = _measurements(frame.volume, frame.name)
    if frame.field_of_view is not None:
        known = frame.field_of_view if known is None else known & frame.field_of_view
    return replace(frame, volume=voxels, field_of_view=known, notes=frame.notes + notes)


def _frame_index(name: str, phase: int | str, frames: int, percentages: tuple[float, ...]) -> int:
    text, shares = str(phase).replace(" ", ""), [f"{share:g}%" for share in percentages]
    if text in shares:
        return shares.index(text)
    if text.isdecimal() and int(text) < frames:
        return int(text)
    remedy = (
        f"Choose one from 0 to {frames - 1:d}"
        + f", or one of {numerals(percentages, '%, ')}%" * bool(shares)
        + "."
    )
    raise InputError(name, "has no phase {}", remedy, phase)


def _lengths(spacing: Spacing) -> np.ndarray:
    """Empty where they are no numbers."""
    try:
        return np.array(
            re.split(r"[\s,;x×]+", spacing.strip()) if isinstance(spacing, str) else spacing, float
        ).ravel()
    except ValueError, TypeError:
        return np.empty(0)


def _with_spacing(grid: Grid, spacing: Spacing, slice_distance: float | None = None) -> Grid:
    steps = _lengths(spacing)
    if slice_distance and len(steps) in (1, 2) and grid.ndim == 3:
        steps = np.append(np.resize(steps, 2), slice_distance)
    if len(steps) not in (1, grid.ndim, 3) or not np.all((steps > 1e-9) & (steps < 1e6)):
        raise InputError(
            None,
            f"The spacing {{}} does not fit a {grid.ndim:d}D image",
            f"Give one positive number in mm, or {grid.ndim:d} with x first, "
            f"such as --spacing {numerals((0.5, 0.5, 0.8)[: grid.ndim], ' ')}.",
            repr(spacing),
        )
    return replace(grid, spacing=tuple(steps.repeat(grid.ndim if len(steps) == 1 else 1)))


def _number_colours(voxels: np.ndarray) -> np.ndarray:
    """Labels from a map painted in colours: black is 0, and the others count up by red, green, then blue."""
    if voxels.ndim == 3 or to_grey(voxels)[1] is None:
        return voxels
    colours, labels = np.unique(voxels[..., :3] @ np.array([1 << 32, 1 << 16, 1]), return_inverse=True)
    if len(colours) > _MAX_LABEL_COLOURS:
        raise ValueError(f"as a label map it has too many colours, {len(colours)}")
    return (labels.reshape(voxels.shape[:3]) + (colours[0] != 0)).astype(np.uint16)


def _labels_on(image: Image, grid: Grid) -> Image:
    labels = image.volume.view(np.uint8) if image.volume.dtype == bool else image.volume
    if labels.dtype.kind == "f":
        whole = np.rint(labels)
        if np.abs(whole - labels).max() > ROUNDING or np.abs(whole).max() >= 2**31:
            raise InputError(
                image.name, "holds fractions, but labels are whole numbers", "Threshold it first."
            )
        labels = whole.astype(np.uint8 if 0 <= whole.min() <= whole.max() < 256 else np.int32)
    if image.grid.spacing is None or grid.spacing is None:
        if image.grid.size != grid.size:
            raise InputError(
                image.name,
                "is not the size of its image, and without a spacing they cannot be aligned",
                "Save both at the same size.",
                f"{image.grid} and {grid}",
            )
    elif not grid.matches(image.grid):
        moved = resample(labels, image.grid, grid, nearest=True)
        if labels.any() and not moved.any():
            raise InputError(
                image.name,
                "has no label inside its image: the two lie in different places",
                "Check that they belong together, and save the labels with the image's geometry.",
            )
        labels = moved
    return Image(
        labels, grid, name=image.name, notes=image.notes, provenance=image.provenance, segments=image.segments
    )
