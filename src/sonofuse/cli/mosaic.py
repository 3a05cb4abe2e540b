from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import FAILED, run_and_save, with_options
from sonofuse.registration.mosaic.result import mosaic_layout


@with_options(sf.mosaic, sf.Mosaic.save)
def mosaic(*, out: Path, **options: Any) -> int:
    """
    Parameters
    ----------
    out
        The folder for the mosaic, the transforms and the report.
    """
    joined = run_and_save(sf.mosaic, options, out, mosaic_layout(report=options["report"]))
    return FAILED if len(joined.views) - len(joined.left_out) < 2 else 0
