"""What `mosaic` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.parallel import own_threads
from sonofuse.core.provenance import Provenance
from sonofuse.core.transforms import Affine
from sonofuse.io.images import write_image
from sonofuse.io.ledger import RECORD
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import open_result, write_record
from sonofuse.registration.quality.estimate import in_words
from sonofuse.report.mosaic import mosaic_page
from sonofuse.report.page import PAGE, embed, now
from sonofuse.report.viewer.scene import Pictures
lazy from sonofuse.io.transforms import write_transform

_IMAGE, _TISSUE, _TRANSFORM = "mosaic.nii.gz", "tissue.nii.gz", "echo_{}_to_mosaic.tfm"
_RECORDED = ("views", "notes", "options", "made")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mosaic:
    """Echoes joined into one, from `mosaic`.

    Attributes
    ----------
    image : Image
        In the first echo's space and grey levels, on its lattice, widened to cover the others.
    tissue : Image
        The probability of tissue on that grid: the echoes' own maps, blended as they are.
    views : tuple of mapping
        For each echo in order: its `number`, its registration's `verdict`, `expected_error`, `error_bound` and
        `reasons`, the `frame`, `gain` and `offset` that it was taken at, and its `new_share` of the mosaic.
    notes : tuple of str
        What was assumed.
    options : mapping
        Those that it was made with.
    made : str
        When.

    Examples
    --------
    >>> sf.mosaic("demo/echo.nii.gz", "demo/echo.nii.gz").save("joined", report=False)
    >>> sf.Mosaic.load("joined").transforms[1]
    Affine(turn 0.0°, shift 0.0 mm)
    """

    image: Image
    tissue: Image
    views: tuple[Mapping[str, Any], ...]
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    made: str = field(default_factory=now)
    provenance: Provenance = field(default_factory=Provenance)
    _names: tuple[str, ...] = ()
    """Of the files. They can name a patient, so they are never saved."""
    _pictures: Lazy[Pictures]

    @property
    def transforms(self) -> tuple[Affine | None, ...]:
        """From each echo's points to the mosaic's, or None for one that was left out."""
        return tuple(view["to_mosaic"] and Affine(np.array(view["to_mosaic"])) for view in self.views)

    @property
    def left_out(self) -> tuple[str, ...]:
        """The echoes whose registration failed, by name."""
        return tuple(self._name(view) for view in self.views if view["verdict"] == "failed")

    @own_threads
    def save(self, folder: FilePath, *, report: bool = True) -> None:
        """Write the mosaic, its tissue map, each echo's transform, result.json and the report.

        Parameters
        ----------
        folder : path
            An earlier mosaic in it is replaced, unless one of its files has been changed.
        report : bool, optional
            Write report.html.
        """
        with staged_folder(folder, mosaic_layout(report=report), self) as staged:
            write_image(self.image, staged / _IMAGE)
            write_image(self.tissue, staged / _TISSUE)
            for number, transform in enumerate(self.transforms, 1):
                if transform:
                    write_transform(transform, staged / _TRANSFORM.format(number))
            if report:
                (staged / PAGE).write_text(self._page(), encoding="utf-8")
            write_record(staged, "mosaic", self._record)

    @classmethod
    def load(cls, folder: FilePath) -> Mosaic:
        """Read what `save` wrote. Its report then has no pictures.

        Parameters
        ----------
        folder : path
            From this or any earlier release.

        Returns
        -------
        Mosaic
        """
        saved = open_result(folder, "mosaic")
        image, tissue = saved.image(_IMAGE), saved.image(_TISSUE)
        with parsing(folder, "a mosaic"):
            views, notes, options, made = (saved.record[name] for name in _RECORDED)
            none = Lazy.ready(Pictures(None))
            return cls(
                image=image,
                tissue=tissue,
                views=tuple(views),
                notes=tuple(notes),
                options=options,
                made=made,
                _pictures=none,
            )

    def plot(self) -> Figure:
        """Draw the mosaic's three middle slices.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self.image.plot()

    @property
    def _record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _RECORDED}

    def _name(self, view: Mapping[str, Any]) -> str:
        name = self._names[view["number"] - 1] if self._names else ""
        return f"Echo {view['number']}" + f" ({name})" * (name not in ("", Image.name))

    def _page(self) -> str:
        return mosaic_page(self._record, self._pictures.value)

    @own_threads
    def _repr_html_(self) -> str:
        return embed(self._page())

    def __repr__(self) -> str:
        lines = [
            f"Mosaic of {len(self.views) - len(self.left_out)} of {len(self.views)} echoes, on {self.image.grid}"
        ]
        for view in self.views[1:]:
            outcome = "left out, since its registration failed"
            if view["verdict"] != "failed":
                estimate = in_words(view["verdict"], view["expected_error"], view["error_bound"])
                outcome = f"{estimate}; it adds {view['new_share']:.0%}"
            lines.append(" ".join([f"  {self._name(view)}: {outcome}.", *view["reasons"]]))
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def mosaic_layout(*, report: bool) -> Layout:
    return Layout("mosaic", (_IMAGE, _TISSUE, _TRANSFORM.format("[0-9]*"), RECORD, *[PAGE] * report))
