"""Named points."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.provenance import Provenance


@dataclass(frozen=True, eq=False, init=False)
class PointSet:
    """Points in space, with their names if they have any.

    Parameters
    ----------
    positions : array of shape (n, 3)
        A row of (x, y, z) for each point, in LPS mm.
    names : tuple of str, optional
        One for each point.
    provenance : Provenance, optional
        The files that the points came from, which no output may replace.
    markups : sequence of (str, int), optional
        What runs of the points form, in 3D Slicer's words, such as ("ClosedCurve", 12). By default, loose points.

    Examples
    --------
    >>> sf.write(sf.PointSet([[0, 0, 0], [0, 0, 80]], ("apex", "base")), "axis.mrk.json")
    >>> sf.read("axis.mrk.json").names
    ('apex', 'base')
    """

    positions: np.ndarray
    names: tuple[str, ...]
    provenance: Provenance = field(repr=False)
    markups: tuple[tuple[str, int], ...] = field(repr=False)

    def __init__(
        self,
        positions: ArrayLike,
        names: Sequence[str] = (),
        provenance: Provenance | None = None,
        markups: Sequence[tuple[str, int]] = (),
    ) -> None:
        rows = np.array(positions, float).reshape(-1, 3)
        rows.flags.writeable = False
        vars(self).update(positions=rows, names=tuple(names), provenance=provenance or Provenance())
        vars(self).update(markups=tuple(markups) or (("Fiducial", len(rows)),))

    def __len__(self) -> int:
        return len(self.positions)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.positions, dtype, copy=copy)
