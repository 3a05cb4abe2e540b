"""Carrying images, labels, points and meshes between an echo and its scan."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.labels import looks_like_labels
from sonofuse.core.points import PointSet
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.core.transforms import Transform
from sonofuse.filters.regrid import background_of, covering, regridded, shown_points
from sonofuse.filters.resample import resample
from sonofuse.io.folders import PICTURES
from sonofuse.io.images import ImageSource, map_frames, read_image, read_labels
from sonofuse.io.meshes import is_mesh, moved, read_mesh
from sonofuse.io.points import holds_points, read_points
from sonofuse.io.reading import check_size, has_suffix

type Side = Literal["echo", "scan"]


class _Mesh(Protocol):
    @property
    def cells(self) -> Any: ...


type Cargo = ImageSource | PointSet | _Mesh | Sequence[float] | Sequence[Sequence[float]]


class Leg(NamedTuple):
    """One side's grid, and the transform that maps its points to the other side."""

    grid: Grid
    onward: Transform


@dataclass(frozen=True, eq=False)
class Route:
    """Points move forwards, and voxels are fetched backwards."""

    to: str
    origin: str
    home: Leg
    destination: Leg
    provenance: Provenance

    @classmethod
    def towards(cls, to: Side, echo: Leg, scan: Leg, provenance: Provenance) -> Route:
        legs = {"echo": echo, "scan": scan}
        if to not in legs:
            raise InputError(
                None, "The destination {} is unknown", "Choose to='echo' or to='scan'.", repr(to)
            )
        origin = "echo" if to == "scan" else "scan"
        return cls(to, origin, legs[origin], legs[to], provenance)

    def carry(
        self,
        thing: Any,
        labels: bool | None,
        like: ImageSource | None,
        resolution: float | None,
        **reading: Any,
    ) -> Any:
        forward = self.home.onward
        if (is_path := isinstance(thing, str | os.PathLike)) and holds_points(thing):
            thing = read_points(thing, self.origin)
        elif is_path and is_mesh(thing):
            thing = read_mesh(thing)
        if isinstance(thing, PointSet):
            provenance = provenance_of(thing, self.provenance)
            return replace(thing, positions=forward(thing.positions), provenance=provenance)
        if hasattr(thing, "cells"):
            return moved(thing, forward(thing.points), self.provenance)
        if (
            isinstance(thing, np.ndarray | list | tuple)
            and np.ndim(thing) <= 2
            and np.shape(thing)[-1:] == (3,)
        ):
            return forward(thing)

        image = read_image(thing, **reading)
        if labels is None:
            labels = bool(image.segments) or looks_like_labels(image.volume)
        if labels and is_path and has_suffix(thing, *PICTURES):  # its colours are labels, not Doppler
            image = read_image(read_labels(thing), spacing=reading["spacing"])
        image = self._placed(read_labels(image) if labels else image)
        grid = self.destination.grid if like is None else _grid_of(like)
        if resolution is not None:
            grid = self.covering(image.grid.corners, grid, resolution)
        return self.onto(grid, image, labels).made_from(like)

    def in_full(self, echo: Image) -> Image:
        """An echo's whole field of view, at its own resolution."""
        step = float(f"{echo.grid.step.prod() ** (1 / 3):.2g}")
        grid = self.covering(shown_points(echo), self.destination.grid, step)
        return Image(
            regridded(echo, grid, self.destination.onward), grid, modality="us", provenance=self.provenance
        )

    def covering(self, points: np.ndarray, along: Grid, step: float) -> Grid:
        """Cubic voxels with the axes of a grid, around where some points land."""
        if not 0 < step < 1e6:
            raise InputError(None, f"The resolution is {step:g}", "Give it in mm, above 0.")
        handed = replace(along, direction=along.direction * (1, 1, np.sign(np.linalg.det(along.direction))))
        grid = covering(self.home.onward(points), handed, step)
        check_size("The carried image", grid.size)
        return grid

    def onto(self, grid: Grid, image: Image, labels: bool = False) -> Image:
        """Where it does not reach, an image has its own background, such as a CT's air."""
        backward, background = self.destination.onward, 0 if labels else background_of(image.volume)

        def move(frame: Image) -> Image:
            known = np.ones(image.grid.shape, bool) if frame.field_of_view is None else frame.field_of_view
            reached = resample(known, image.grid, grid, backward, nearest=True).view(bool)
            if not reached.any():
                raise InputError(image.name, "would land wholly outside the {}", self._other_way, self.to)
            volume = resample(frame.volume, image.grid, grid, backward, nearest=labels, outside=background)
            return replace(
                frame, volume=volume, grid=grid, field_of_view=None if labels else reached, companions=()
            )

        return map_frames(image, move).made_from(image, self.provenance)

    @property
    def _other_way(self) -> str:
        return f"If it belongs to the {self.to}, carry it with --to {self.origin}."

    def _placed(self, image: Image) -> Image:
        home = self.home.grid
        if image.grid.spacing is None and image.grid.size != home.size:
            raise InputError(
                image.name, "has no spacing, and is not the size of the {}", "Give --spacing.", self.origin
            )
        if image.grid.spacing is None:
            return map_frames(image, lambda frame: replace(frame, grid=home))
        if image.grid.matches(self.destination.grid) and not image.grid.matches(home):
            raise InputError(image.name, "is already on the grid of the {}", self._other_way, self.to)
        return image


def _grid_of(like: ImageSource) -> Grid:
    image = read_image(like)
    if image.grid.spacing is None:
        raise InputError(
            image.name, "has no spacing, so it gives no grid", "Give --like an image that has one."
        )
    return image.grid
