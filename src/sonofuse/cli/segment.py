from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import run_and_save, with_options
from sonofuse.models.segmentation.result import segmentation_layout


@with_options(sf.segment, sf.Segmentation.save)
def segment(*, out: Path, **options: Any) -> None:
    """
    Parameters
    ----------
    out
        The folder for the labels, meshes, volumes and report.
    """
    run_and_save(sf.segment, options, out, segmentation_layout(report=options["report"]))
