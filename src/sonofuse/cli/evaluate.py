from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import run_and_save, with_options
from sonofuse.evaluation.result import evaluation_layout


@with_options(sf.evaluate, sf.Evaluation.save)
def evaluate(*, out: Path | None = None, **options: Any) -> None:
    """
    Parameters
    ----------
    out
        A folder for the tables and figures.
    """
    run_and_save(sf.evaluate, options, out, evaluation_layout(report=options["report"]))
