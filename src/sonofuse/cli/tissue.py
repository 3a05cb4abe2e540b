from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import run_and_save, with_options
from sonofuse.tissue.characterize import layout_for


@with_options(sf.characterize, sf.Tissue.save)
def tissue(*, out: Path, **options: Any) -> None:
    """
    Parameters
    ----------
    out
        The folder for the maps, the mixture and the report.
    """
    run_and_save(sf.characterize, options, out, layout_for(**options))
