"""Voxels on a grid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import nibabel
lazy import SimpleITK as sitk
lazy from matplotlib import pyplot
lazy from matplotlib.figure import Figure

from sonofuse.core.colour import is_colour_picture, left_out, to_grey
from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_TO_LPS, Grid, read_only
from sonofuse.core.labels import Segment
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.core.sections import central_sections


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """A 2D or 3D image, or a sequence of them whose frames load when asked for.

    Get one from `read` or `Image.from_array`. It cannot be changed, and its arrays are read-only.

    Attributes
    ----------
    volume : array of shape (z, y, x)
        The voxels; of a sequence, those of the first frame. A 2D image is one slice thick.
    grid : Grid
        Where the voxels lie in space.
    field_of_view : bool array of shape (z, y, x), or None
        False where a voxel is known to hold no measurement: NaN, colour Doppler or padding.
    modality : str or None
        `us`, `ct` or `mr`, where the file says so.
    name : str
        For error messages only: a path can name a patient, so it never enters an output.
    notes : tuple of str
        What the reader assumed or doubts, free of paths and header text.
    frames : int
        The length of a sequence, or 1.
    load_frame : callable or None
        Gives each frame of a sequence.
    provenance : Provenance
        The files that the image came from, which no output may replace.
    companions : tuple of Image
        Of a cine MR's stack: the study's other cine series, such as its long axes, at the same phase.
    times : tuple of float
        Of a sequence whose file says so: when each frame was taken, in ms.
    segments : mapping of int to Segment
        Of a label map whose file says so: each label's `name`, and its `colour` such as #0072b2.

    Examples
    --------
    >>> image = sf.Image.from_array(np.zeros((30, 20, 10)), spacing=(0.5, 0.5, 2))
    >>> image.shape, image.grid.size
    ((30, 20, 10), (10, 20, 30))
    >>> image.to_sitk().GetSpacing()
    (0.5, 0.5, 2.0)
    """

    volume: np.ndarray
    grid: Grid
    field_of_view: np.ndarray | None = None
    modality: str | None = None
    name: str = "the image"
    notes: tuple[str, ...] = ()
    frames: int = 1
    load_frame: Callable[[int], Image] | None = None
    provenance: Provenance = field(default_factory=Provenance)
    companions: tuple[Image, ...] = ()
    times: tuple[float, ...] = ()
    segments: Mapping[int, Segment] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.volume.shape != self.grid.shape:
            raise InputError(
                None,
                "The voxels do not fit the grid",
                "Order the array (z, y, x), and the grid's size x first.",
                f"shapes {self.volume.shape} and {self.grid.shape}",
            )
        object.__setattr__(self, "volume", read_only(self.volume))
        if self.field_of_view is not None:
            object.__setattr__(self, "field_of_view", read_only(self.field_of_view))

    @classmethod
    def from_array(
        cls,
        array: ArrayLike,
        spacing: Sequence[float] | float | None = None,
        origin: ArrayLike | None = None,
        direction: ArrayLike | None = None,
        frames: bool | int = False,
    ) -> Image:
        """Wrap an array, without copying it.

        Parameters
        ----------
        array : array of shape (y, x), (z, y, x) or (time, z, y, x)
            The voxels. One shaped (rows, columns, 3 or 4) is a colour picture, unless it has three spacings:
            it becomes grey, and what is in colour, such as Doppler, is left out.
        spacing : float or sequence of float, optional
            In mm: one number, or one for each axis, x first. Without it, lengths are in pixels.
        origin : array of shape (3,) or (2,), optional
            The centre of the first voxel, in LPS mm.
        direction : array of shape (3, 3) or (2, 2), optional
            Its columns are the directions of the x, y and z indices. It may be flat, as SimpleITK gives it.
        frames : bool or int, optional
            True, or the length of the first axis, if that axis is time. A clip of shape (time, y, x) needs it.

        Returns
        -------
        Image

        Raises
        ------
        InputError
            If the array has too few or too many axes, or the geometry does not fit it.

        Examples
        --------
        >>> sf.Image.from_array(np.zeros((25, 60, 80)), spacing=0.3, frames=True)
        Image(float64, Grid(80×60, 0.3×0.3 mm), 25 frames)
        """
        voxels = np.asarray(array)
        timed = bool(frames) or voxels.ndim == 4
        if voxels.ndim - timed not in (2, 3) or not voxels.size or frames not in (False, True, len(voxels)):
            raise InputError(
                None,
                "The array has shape {}",
                "An image has 2 or 3 axes, and a sequence one more before them, as long as its frames.",
                voxels.shape,
            )
        stack = voxels if timed else voxels[None]
        colour = is_colour_picture(stack.shape[1:]) and np.size(np.array(spacing)) != 3
        grid = _grid(stack.shape[1 : 3 if colour else None], spacing, origin, direction)

        def frame(index: int) -> Image:
            grey, coloured = to_grey(stack[index][None]) if colour else (stack[index], None)
            if coloured is None:
                return cls(grey.reshape(grid.shape), grid)
            return cls(grey, grid, ~coloured, notes=(left_out(coloured, "pixels are in colour"),))

        return sequence(frame, len(stack))

    @property
    def array(self) -> np.ndarray:
        """The voxels, ordered (y, x) for a 2D image and (z, y, x) for a volume."""
        return self.volume[0] if self.grid.ndim == 2 else self.volume

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `array`: of one frame, without the time."""
        return self.array.shape

    def frame(self, i: int) -> Image:
        """One frame of a sequence.

        Parameters
        ----------
        i : int
            Counted from 0.

        Returns
        -------
        Image
            A still image.
        """
        if not 0 <= i < self.frames:
            raise InputError(self.name, f"has no frame {i:d}", f"Choose one from 0 to {self.frames - 1:d}.")
        return self if self.load_frame is None else self.load_frame(i).made_from(self)

    def made_from(self, *inputs: object) -> Image:
        """The same image, with more in its provenance."""
        return replace(self, provenance=provenance_of(self, *inputs))

    def to_sitk(self) -> sitk.Image:
        """A copy for SimpleITK.

        Returns
        -------
        SimpleITK.Image
            With the same geometry, and a spacing of 1 where ours is unknown. A sequence has four axes.
        """
        grid, direction = self.grid, np.eye(4)
        rank = 4 if self.frames > 1 else 2 if grid.is_flat else 3
        direction[:3, :3] = grid.direction
        image = sitk.GetImageFromArray(self._stacked()[(0,) * (4 - rank)], isVector=False)
        image.SetSpacing([*grid.step, 1.0][:rank])
        image.SetOrigin([*grid.origin, 0.0][:rank])
        image.SetDirection(direction[:rank, :rank].ravel().tolist())
        return image

    def to_nibabel(self) -> nibabel.Nifti1Image:
        """A copy for nibabel.

        Returns
        -------
        nibabel.Nifti1Image
            With its axes ordered (x, y, z[, time]), and its affine in RAS as nibabel has it.
        """
        voxels = self._stacked()[0 if self.frames == 1 else ...].T
        affine = None if self.grid.spacing is None else RAS_TO_LPS @ self.grid.affine
        image = nibabel.Nifti1Image(voxels, affine, dtype=voxels.dtype)
        image.header.set_xyzt_units("unknown" if affine is None else "mm", "msec" if self.times else None)
        image.header["pixdim"][4] = np.diff(self.times).mean() if self.times else 1
        return image

    def plot(self, frame: int = 0) -> Figure:
        """Draw a 2D image, or the three middle slices of a volume, to scale.

        Parameters
        ----------
        frame : int, optional
            Of a sequence.

        Returns
        -------
        matplotlib.figure.Figure
        """
        volume = self.frame(frame).volume
        sections = central_sections(self.grid, np.broadcast_to(True, volume.shape))
        cuts = [section.cut(volume).astype(float) for section in sections]
        low, high = np.nanquantile(np.concatenate([cut.ravel() for cut in cuts]), (0, 0.998))
        figure = pyplot.figure(figsize=(4 * len(cuts), 4), layout="constrained")
        lengths, unit = (self.grid.step * self.grid.size)[::-1], "mm" if self.grid.spacing else "pixels"
        for panel, section, cut in zip(
            figure.subplots(1, len(cuts), squeeze=False)[0], sections, cuts, strict=True
        ):
            (height, width), (down, across) = (
                np.delete(lengths, section.axis),
                np.delete([*"zyx"], section.axis),
            )
            panel.imshow(
                cut, "gray", vmin=low, vmax=high if high > low else None, extent=(0, width, height, 0)
            )
            panel.set(
                xlabel=f"{across}, {unit}",
                ylabel=f"{down}, {unit}",
                title=section.name * (self.grid.ndim == 3),
            )
        return figure

    def _stacked(self) -> np.ndarray:
        frames = np.stack([self.frame(index).volume for index in range(self.frames)])
        return frames.view(np.uint8) if frames.dtype == bool else frames

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds all the frames, because what loads them is an open file or a computation."""
        load = self.load_frame and [self.frame(index) for index in range(self.frames)].__getitem__
        return Image, tuple((vars(self) | {"load_frame": load}).values())

    def __repr__(self) -> str:
        frames = f", {self.frames} frames" if self.frames > 1 else ""
        return f"Image({self.volume.dtype}, {self.grid}{frames})"


def sequence(frame: Callable[[int], Image], frames: int, times: tuple[float, ...] = ()) -> Image:
    """An image whose frames are made when they are asked for."""
    return frame(0) if frames == 1 else replace(frame(0), frames=frames, load_frame=frame, times=times)


def _grid(
    shape: tuple[int, ...], spacing: Any, origin: ArrayLike | None, direction: ArrayLike | None
) -> Grid:
    try:
        steps = None if spacing is None else np.broadcast_to(np.array(spacing, float), len(shape))
        corner = np.zeros(3) if origin is None else np.array(origin, float)
        axes = np.eye(3) if direction is None else np.array(direction, float)
        axes = axes.reshape((2, 2) if axes.size == 4 else (3, 3))
        unit = np.allclose(np.linalg.norm(axes, axis=0), 1, atol=1e-3) and abs(np.linalg.det(axes)) > 0.1
        if (
            unit
            and corner.shape in ((2,), (3,))
            and np.isfinite(corner).all()
            and (steps is None or (steps > 0).all())
        ):
            return Grid(shape[::-1], None if steps is None else tuple(steps), corner, axes)
    except ValueError, TypeError:
        pass
    raise InputError(
        None,
        f"The spacing, origin or direction does not fit a {len(shape):d}D image",
        "Give a positive spacing for each axis, one point, and a matrix whose columns are unit vectors.",
    )
