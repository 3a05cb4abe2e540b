from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import FAILED
from sonofuse.cli.terminal import progress_bar


def batch(
    manifest: Path,
    *,
    out: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    report: bool = True,
) -> int:
    """Run both jobs on every case of a manifest. Running it again resumes, and redoes only what changed.

    Parameters
    ----------
    manifest
        A CSV with the columns case, echo, scan and modality, and any option of tissue or register.
        `sonofuse info STUDY --out MANIFEST` drafts one.
    out
        The folder for summary.csv, regions.csv, index.html, and a subfolder for each case.
    scheduler
        The address of a Dask scheduler, or its scheduler file, in place of local processes.
    workers
        Local processes. By default one for each core, up to 8.
    report
        Write each case's reports.
    """
    with progress_bar() as progress:
        cohort = sf.batch(
            manifest, out, scheduler=scheduler, workers=workers, report=report, progress=progress
        )
    print(f"{cohort}\nOpen {out / 'index.html'}")
    return FAILED if cohort.failed else 0
