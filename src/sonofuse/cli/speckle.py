from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import run_and_save, with_options
from sonofuse.tissue.speckle.result import speckle_layout


@with_options(sf.speckle, sf.Speckle.save)
def speckle(*, out: Path, **options: Any) -> None:
    """
    Parameters
    ----------
    out
        The folder for the maps and the report.
    """
    run_and_save(
        sf.speckle,
        options,
        out,
        speckle_layout(regions=options["regions"] is not None, report=options["report"]),
    )
