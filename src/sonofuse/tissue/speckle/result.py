"""What `speckle` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.provenance import Provenance
from sonofuse.filters.field_of_view import doubt_about_cone
from sonofuse.io.frames import SUFFIX, write_together
from sonofuse.io.ledger import RECORD
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import open_result, write_record
from sonofuse.io.tables import write_table
from sonofuse.report.page import embed
from sonofuse.report.speckle import speckle_figure, speckle_page
from sonofuse.tissue.speckle.windows import PARAMETERS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    provenance: Provenance = field(default_factory=Provenance)

    def save(self, folder: FilePath) -> None:
        """Write the maps, and the regions' rows if there are any.

        Parameters
        ----------
        folder : path
            An earlier speckle result in it is replaced, unless one of its files has been changed.
        """
        with staged_folder(folder, speckle_layout(regions=bool(self.regions)), self) as staged:
            write_together({name: getattr(self, name) for name in _MAPS}, staged)
            if self.regions:
                write_table(staged / "regions.csv", self.regions)
            write_record(
                staged, "speckle", {"window": self.window, "notes": self.notes, "regions": self.regions}
            )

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
        withheld = doubt_about_cone(self.envelope, self.nakagami_m.volume > 0)
        return embed(speckle_page(self._volumes(0), self.envelope.grid, self.regions, self.notes, withheld))

    def __repr__(self) -> str:
        grid, inside = self.envelope.grid, self.nakagami_m.volume > 0
        lines = [f"Speckle: windows of {self.window:g} {'mm' if grid.spacing else 'pixels'} on {grid}"]
        for name in PARAMETERS if inside.any() else ():
            low, median, high = np.quantile(getattr(self, name).volume[inside], (0.25, 0.5, 0.75))
            lines.append(f"  {name:<15} median {median:.3g}, quartiles {low:.3g} to {high:.3g}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _volumes(self, frame: int) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).frame(frame).volume for name in _MAPS}


def speckle_layout(*, regions: bool) -> Layout:
    return Layout("speckle", (*(name + SUFFIX for name in _MAPS), RECORD, *["regions.csv"] * regions))
