from pathlib import Path
from typing import Literal

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing
from sonofuse.cli.terminal import show_notes


def apply(
    result: Path,
    file: Path,
    /,
    *,
    to: Literal["echo", "scan"],
    out: Path,
    labels: bool | None = None,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Carry an image, labels, points or a mesh between echo and scan.

    Parameters
    ----------
    result
        The folder that `sonofuse register` wrote.
    file
        An image, a label map, points (.mrk.json, .fcsv, .tag, .csv) or a mesh (.stl, .ply, .vtk).
    to
        Where it is to go. An image arrives on that side's grid.
    out
        The file to write.
    labels
        Whether the image is a label map, whose values are never mixed. By default its values decide.
    """
    carried = sf.apply(
        result, file, to=to, out=out, labels=labels, series=series, phase=phase, spacing=spacing
    )
    show_notes(getattr(carried, "notes", ()))
