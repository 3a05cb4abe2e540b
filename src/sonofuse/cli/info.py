from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing


def info(
    path: Path,
    /,
    *,
    json: Annotated[bool, Parameter(negative=())] = False,
    out: Path | None = None,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Show an image's size, spacing, orientation and frames, or draft the manifest of a study folder.

    Parameters
    ----------
    path
        An image file; a folder of DICOM files, whose series are then listed; or a folder of cases.
    json
        Print JSON. Sizes and spacings are x first, and an unknown spacing is null.
    out
        A new CSV file for the manifest of a folder of cases, to check and then give to `sonofuse batch`.
    """
    described = sf.info(path, series=series, phase=phase, spacing=spacing, out=out)
    print(dumps(described.as_dict(), indent=2) if json else described)
