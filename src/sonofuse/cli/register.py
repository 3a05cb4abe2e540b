from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import FAILED, run_and_save, with_options
from sonofuse.registration.folder import fusion_layout


@with_options(sf.register, sf.Fusion.save)
def register(*, out: Path, **options: Any) -> int:
    """
    Parameters
    ----------
    out
        The folder for the transforms, the resampled scan and the report.
    """
    fusion = run_and_save(sf.register, options, out, fusion_layout(**options))
    return FAILED if fusion.verdict == "failed" else 0
