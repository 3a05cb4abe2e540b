"""What `evaluate` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.figure import Figure

from sonofuse.core.errors import InputError
from sonofuse.core.provenance import Provenance
from sonofuse.evaluation.protocol import MEANINGS, MEASURES, Row
from sonofuse.io.ledger import RECORD
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath
from sonofuse.io.records import write_record
from sonofuse.io.tables import write_table
from sonofuse.report.evaluation import draw_boxes, evaluation_page, pictures
from sonofuse.report.page import PAGE, embed, now

_PLOTTED = {
    name: MEASURES[name] for name in ("point_mean", "landmark_mean", "landmark_hausdorff", "dice")
} | {
    "precision": "Precision",
    "recall": "Recall",
    "f_measure": "F-measure",
    "landmark_error": "Landmark error",
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Measures of registrations or of an edge model, from `evaluate`. Distances are in mm, or else in pixels.

    Attributes
    ----------
    runs : sequence of mapping
        A row for each case, method, start and stage; for an edge model, for each image.
    summary : sequence of mapping
        Medians, and over several cases quartiles and confidence intervals, for each group, method and stage;
        for an edge model, one row over all images.
    notes : tuple of str
        What could not be measured.
    options : mapping
        Those that it was made with.
    made : str
        When.

    Examples
    --------
    >>> evaluation = sf.evaluate("demo/fusion", points="demo/points.csv")
    >>> [row["stage"] for row in evaluation.summary]
    ['before', 'rigid', 'deformable']
    >>> evaluation.save("evaluation", report=False)
    """

    runs: Sequence[Row]
    summary: Sequence[Row]
    notes: tuple[str, ...] = ()
    _planes: Mapping[str, np.ndarray] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    options: Mapping[str, Any] = field(default_factory=dict)
    made: str = field(default_factory=now)

    def __post_init__(self) -> None:
        for name in "runs", "summary":
            object.__setattr__(self, name, tuple(frozendict(row) for row in getattr(self, name)))

    def save(self, folder: FilePath, *, report: bool = True) -> None:
        """Write runs.csv, summary.csv, result.json and the report.

        Parameters
        ----------
        folder : path
            An earlier evaluation in it is replaced, unless one of its files has been changed.
        report : bool, optional
            Draw the figures and write report.html.
        """
        with staged_folder(folder, evaluation_layout(report=report), self) as staged:
            write_table(staged / "runs.csv", self.runs)
            write_table(staged / "summary.csv", self.summary)
            if report:
                files = pictures(self.runs, self._titles, self._planes)
                for name, png in files.items():
                    (staged / f"{name}.png").write_bytes(png)
                (staged / PAGE).write_text(self._page(files), encoding="utf-8")
            write_record(staged, "evaluation", {"summary": self.summary, **self._about, "runs": self.runs})

    def plot(self) -> Figure:
        """Draw a box plot of each measure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if not self._titles:
            raise InputError(None, "There is no error to plot", "Evaluate with points or labels.")
        return draw_boxes(pyplot.figure(layout="constrained"), self.runs, self._titles)

    def _repr_html_(self) -> str:
        return embed(self._page(pictures(self.runs, self._titles, self._planes)))

    def __repr__(self) -> str:
        """Turned on its side where that makes it narrower."""
        cells = [list(self._table[0]), *(list(row.values()) for row in self._table)]
        cells = [list(column) for column in zip(*cells, strict=True)] if len(cells) < len(cells[0]) else cells
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    @property
    def _about(self) -> dict[str, Any]:
        return {"notes": self.notes, "options": self.options, "made": self.made}

    def _page(self, files: Mapping[str, bytes]) -> str:
        return evaluation_page(self._table, files, MEANINGS, **self._about)

    @property
    def _titles(self) -> dict[str, str]:
        return {name: title for name, title in _PLOTTED.items() if any(name in row for row in self.runs)}

    @property
    def _table(self) -> list[dict[str, str]]:
        columns = dict.fromkeys(column for row in self.summary for column in row)
        return [{column: _text(row.get(column, "")) for column in columns} for row in self.summary]


def evaluation_layout(*, report: bool) -> Layout:
    return Layout(
        "evaluation",
        ("runs.csv", "summary.csv", RECORD, *(PAGE, "boxes.png", "representations.png") * report),
    )


def _text(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)
