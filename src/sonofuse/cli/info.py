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
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Show an image's size, spacing, orientation and frames.

    Parameters
    ----------
    path
        An image file, or a folder of DICOM files, whose series are then listed.
    json
        Print JSON. Sizes and spacings are x first, and an unknown spacing is null.
    """
    described = sf.info(path, series=series, phase=phase, spacing=spacing)
    print(dumps(described.as_dict(), indent=2) if json else described)
