"""A whole cohort, from a manifest to its summary."""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sonofuse.api.cluster import connect
from sonofuse.cohort.case import CaseResult
from sonofuse.cohort.executors import run_locally, run_on_cluster
from sonofuse.cohort.manifest import folder_name, read_manifest
from sonofuse.core.errors import InputError
from sonofuse.core.progress import Progress, silent
from sonofuse.io.outputs import check_output, staged_folder
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import write_table
from sonofuse.report.page import embed, render

_ORDER = ("doubtful", "failed", "pending", "good", "done")  # what needs a person's eye comes first


@dataclass(frozen=True, repr=False)
class Cohort:
    """What `batch` returns. Each case's own results load with `Tissue.load` and `Fusion.load`."""

    cases: tuple[CaseResult, ...]
    """In the manifest's order."""
    folder: Path
    notes: tuple[str, ...] = ()

    @property
    def failed(self) -> tuple[CaseResult, ...]:
        return tuple(case for case in self.cases if case.status == "failed")

    @property
    def summary(self) -> list[dict[str, Any]]:
        """The rows of `summary.csv`."""
        return [
            {name: getattr(case, name) for name in ("case", "status", "verdict", "reason", "seconds")}
            | {"folder": folder_name(case.case)}
            for case in self.cases
        ]

    @property
    def regions(self) -> list[dict[str, Any]]:
        """The rows of `regions.csv`."""
        return [
            {"case": case.case, "verdict": case.verdict} | row for case in self.cases for row in case.regions
        ]

    def _write(self, manifest: FilePath) -> None:
        with staged_folder(self.folder, [manifest]) as staged:
            write_table(staged / "summary.csv", self.summary)
            if regions := self.regions:
                write_table(staged / "regions.csv", regions)
            (staged / "index.html").write_text(self._page(linked=True), encoding="utf-8")

    def _page(self, linked: bool) -> str:
        ranked = sorted(self.cases, key=lambda case: _ORDER.index(_standing(case)))
        rows = [(case, _standing(case), folder_name(case.case)) for case in ranked]
        return render("cohort.html", title="Cohort", rows=rows, tally=self._tally(), linked=linked)

    def _tally(self) -> str:
        counts = Counter(map(_standing, self.cases))
        parts = (
            f"{counts[name]} {'with tissue only' if name == 'done' else name}"
            for name in _ORDER
            if counts[name]
        )
        return f"{len(self.cases)} case{'s' * (len(self.cases) > 1)}: {', '.join(parts)}"

    def _repr_html_(self) -> str:
        return embed(self._page(linked=False), height=420)

    def __repr__(self) -> str:
        reused = sum(case.reused for case in self.cases)
        head = f"Cohort of {self._tally()}" + (f" ({reused} from an earlier run)" if reused else "")
        failures = (f"{case.case}: {case.error or case.reason}" for case in self.failed)
        return "\n  ".join([head, *failures, *(f"Note: {note}" for note in self.notes)])


def batch(
    manifest: FilePath,
    out: FilePath,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    report: bool = True,
    progress: Progress = silent,
) -> Cohort:
    """Map the tissue of every echo in a manifest, and register those that have a scan.

    A bad case fails alone. Running again resumes, and redoes only what changed.

    Parameters
    ----------
    manifest
        A CSV with the columns `case` and `echo` and, optionally, `scan`, `modality` and any other option of
        `characterize` or `register`. Paths are relative to it.
    out
        The folder for `summary.csv`, `regions.csv`, `index.html`, and a subfolder for each case.
    scheduler
        The address of a Dask scheduler, or its scheduler file. Its workers must see the same files.
    workers
        Local processes, among which the cores are shared out. By default one for each core, up to 8.
    report
        Write each case's reports, unless its row says otherwise.
    """
    if workers is not None and (workers < 1 or scheduler is not None):
        raise InputError(
            f"workers is {workers}. Give 1 or more, and none with a scheduler, which has its own."
        )
    folder = check_output(out, [manifest], folder=True).absolute()
    cases, unknown = read_manifest(manifest, folder)
    notes = (f"These columns are no options, and were ignored: {', '.join(unknown)}.",) if unknown else ()
    results = {
        case.name: CaseResult.of_error(case, case.problem)
        if case.problem
        else CaseResult(case.name, "pending")
        for case in cases
    }
    runnable = [case for case in cases if not case.problem]
    for case in runnable:
        case.options.setdefault("report", report)

    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(connect(scheduler))
        Cohort(tuple(results.values()), folder)._write(manifest)  # a killed run must leave no older summary
        progress("Waiting for Dask workers" if client and not client.nthreads() else "Starting", 0)
        finishing = run_on_cluster(runnable, client) if client else run_locally(runnable, workers)
        try:
            for count, result in enumerate(finishing, 1):
                results[result.case] = result
                progress(f"{count} of {len(runnable)} cases", count / len(runnable))
        finally:
            finishing.close()
            cohort = Cohort(tuple(results.values()), folder, notes)
            cohort._write(manifest)
    return cohort


def _standing(case: CaseResult) -> str:
    return case.verdict or case.status
