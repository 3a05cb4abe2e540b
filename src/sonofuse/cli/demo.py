from pathlib import Path

import sonofuse as sf
from sonofuse.cli.terminal import progress_bar


def demo(*, out: Path = Path("sonofuse-demo"), seed: int = 2, report: bool = True) -> None:
    """Simulate an echo and an MR of one heart, run both jobs, and print the true error.

    Parameters
    ----------
    out
        The folder for the images and the results.
    seed
        Another seed gives another heart.
    report
        Write the reports.
    """
    with progress_bar() as progress:
        result = sf.demo(out, seed=seed, report=report, progress=progress)
    print(f"{result}\nThe images and results are in {out}")
