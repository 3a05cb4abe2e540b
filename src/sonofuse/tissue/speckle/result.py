"""What `speckle` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from sonofuse.core.image import Image
from sonofuse.core.provenance import Provenance
from sonofuse.filters.field_of_view import doubt_about_cone
from sonofuse.io.frames import SUFFIX, written_together
from sonofuse.io.ledger import RECORD
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import open_result, write_record
from sonofuse.io.tables import write_table
from sonofuse.report.page import PAGE, embed, now
from sonofuse.report.speckle import speckle_figure, speckle_page
from sonofuse.tissue.speckle.windows import PARAMETERS

_MAPS = (*PARAMETERS, "envelope")


@dataclass(frozen=True, eq=False, repr=False)
class Speckle:
    """Maps of speckle parameters on the image's grid, from `speckle`. All are 0 outside the field of view.

    Attributes
    ----------
    nakagami_m : Image
        1 for fully developed speckle, less for few or clustered scatterers, more with a coherent part.
    nakagami_omega : Image
        The mean of the squared envelope.
    hk_alpha : Image
        The homodyned K's scatterer clustering parameter, from 0.2 to 100.
    hk_k : Image
        Its coherent amplitude over σ, where the diffuse power is 2σ². From 0 to 8.
    envelope : Image
        The amplitudes that were analysed.
    window : float
        In mm, or in pixels where the spacing is unknown.
    regions : tuple of mapping
        A row for each label, as from `region_statistics`.
    notes : tuple of str
        What was assumed.
    options : mapping
        Those that the maps were made with.
    made : str or None
        When. A result from release 0.1.0 does not say.

    Examples
    --------
    >>> sf.speckle(np.random.default_rng(0).rayleigh(10, (90, 90)), window=15).save("speckle")
    >>> sf.Speckle.load("speckle").window
    15
    """

    nakagami_m: Image
    nakagami_omega: Image
    hk_alpha: Image
    hk_k: Image
    envelope: Image
    window: float
    regions: tuple[Mapping[str, Any], ...]
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    made: str | None = field(default_factory=now)
    provenance: Provenance = field(default_factory=Provenance)

    def save(self, folder: FilePath, *, report: bool = True) -> None:
        """Write the maps, the regions' rows if there are any, and the report.

        Parameters
        ----------
        folder : path
            An earlier speckle result in it is replaced, unless one of its files has been changed.
        report : bool, optional
            Write report.html.
        """
        with staged_folder(folder, speckle_layout(regions=bool(self.regions), report=report), self) as staged:
            with written_together(self._maps, staged) as maps:
                if report:
                    (staged / PAGE).write_text(self._page(maps), encoding="utf-8")
            if self.regions:
                write_table(staged / "regions.csv", self.regions)
            write_record(staged, "speckle", self._record)

    @classmethod
    def load(cls, folder: FilePath) -> Speckle:
        """Read what `save` wrote.

        Parameters
        ----------
        folder : path
            From this or any earlier release.

        Returns
        -------
        Speckle
        """
        saved = open_result(folder, "speckle")
        record, maps = saved.record, dict[str, Any]({name: saved.image(name + SUFFIX) for name in _MAPS})
        with parsing(folder, "a speckle result"):
            return cls(
                **maps,
                window=record["window"],
                regions=tuple(record["regions"]),
                notes=tuple(record["notes"]),
                options=record.get("options", {"window": record["window"]}),
                made=record.get("made"),
            )

    def plot(self, frame: int = 0) -> Figure:
        """Draw the envelope and each map, in one plane.

        Parameters
        ----------
        frame : int, optional
            Of a sequence.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return speckle_figure(self._volumes(frame), self.envelope.grid)

    def _repr_html_(self) -> str:
        return embed(self._page(self._maps))

    def __repr__(self) -> str:
        grid, inside = self.envelope.grid, self.nakagami_m.volume > 0
        lines = [f"Speckle: windows of {self.window:g} {'mm' if grid.spacing else 'pixels'} on {grid}"]
        for name in PARAMETERS if inside.any() else ():
            low, median, high = np.quantile(getattr(self, name).volume[inside], (0.25, 0.5, 0.75))
            lines.append(f"  {name:<15} median {median:.3g}, quartiles {low:.3g} to {high:.3g}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    @property
    def _maps(self) -> dict[str, Image]:
        return {name: getattr(self, name) for name in _MAPS}

    @property
    def _record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("window", "notes", "regions", "options", "made")}

    def _page(self, maps: Mapping[str, Image]) -> str:
        return speckle_page(self._record, maps, doubt_about_cone(self.envelope, self.nakagami_m.volume > 0))

    def _volumes(self, frame: int) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).frame(frame).volume for name in _MAPS}


def speckle_layout(*, regions: bool, report: bool) -> Layout:
    return Layout(
        "speckle", (*(name + SUFFIX for name in _MAPS), RECORD, *["regions.csv"] * regions, *[PAGE] * report)
    )
