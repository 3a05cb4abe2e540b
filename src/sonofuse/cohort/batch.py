"""A whole cohort, from a manifest to its summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sonofuse.cohort.case import CaseResult
from sonofuse.cohort.executors import run_locally, run_on_cluster
from sonofuse.cohort.manifest import Case, folder_name, read_manifest
from sonofuse.core.cluster import connect
from sonofuse.core.errors import InputError
from sonofuse.core.progress import Progress, silent
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.io.outputs import Layout, check_folder, staged_folder
from sonofuse.io.reading import FilePath
from sonofuse.io.sources import files_of
from sonofuse.io.staging import clear_leftovers
from sonofuse.io.tables import write_table
from sonofuse.report.page import embed, render

_LAYOUT = Layout("cohort", ("summary.csv", "index.html"))
_ORDER = ("doubtful", "failed", "pending", "good", "done")  # what needs a person's eye comes first


@dataclass(frozen=True, repr=False)
class Cohort:
    """The cases of a manifest, from `batch`. Each one's own results load with `Tissue.load` and `Fusion.load`.

    Attributes
    ----------
    cases : tuple of CaseResult
        In the manifest's order. Each has `case`, `status`, `verdict`, `reason`, `seconds` and `reused`, and the
        whole message of any `error`.
    folder : pathlib.Path
        Where the results are.
    notes : tuple of str
        What was ignored.

    Examples
    --------
    >>> _ = Path("cases.csv").write_text("case,echo\\nA,demo/echo.nii.gz\\nB,missing.nii\\n")
    >>> [case.case for case in sf.batch("cases.csv", "cohort").failed]
    ['B']
    """

    cases: tuple[CaseResult, ...]
    folder: Path
    notes: tuple[str, ...] = ()

    @property
    def failed(self) -> tuple[CaseResult, ...]:
        """The cases that failed, by their verdict or by an error."""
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

    def _write(self, inputs: Provenance) -> None:
        with staged_folder(self.folder, _LAYOUT, inputs) as staged:
            write_table(staged / "summary.csv", self.summary)
            if regions := self.regions:
                write_table(staged / "regions.csv", regions)
            (staged / "index.html").write_text(self._page(linked=True), encoding="utf-8")

    def _page(self, linked: bool) -> str:
        ranked = sorted(self.cases, key=lambda case: _ORDER.index(_outcome(case)))
        rows = [(case, _outcome(case), folder_name(case.case)) for case in ranked]
        return render("cohort.html", title="Cohort", rows=rows, tally=self._tally(), linked=linked)

    def _tally(self) -> str:
        counts = Counter(map(_outcome, self.cases))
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
    """Run both jobs on every case of a manifest. Running it again resumes, and redoes only what changed.

    Parameters
    ----------
    manifest : path
        A CSV with the columns case and echo and, optionally, scan and any option of tissue or register. Paths
        are relative to it. `sonofuse info STUDY --out MANIFEST` drafts one.
    out : path
        The folder for summary.csv, regions.csv, index.html, and a subfolder for each case.
    scheduler : str, optional
        The address of a Dask scheduler, or its scheduler file. Its workers must see the same files.
    workers : int, optional
        Local processes, among which the cores are shared out. By default one for each core, up to 8.
    report : bool, optional
        Write each case's reports, unless its row says otherwise.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Cohort
        A bad case raises nothing, and fails alone.

    Raises
    ------
    InputError
        If the manifest cannot be read or names a case twice, or the folder holds what must not be replaced.

    Examples
    --------
    >>> _ = Path("pairs.csv").write_text("case,echo,scan\\nP01,demo/echo.nii.gz,demo/mr.nii.gz\\n")
    >>> sf.batch("pairs.csv", "results")
    Cohort of 1 case: 1 good
    """
    if workers is not None and (workers < 1 or scheduler is not None):
        raise InputError(
            None, "workers is {}", "Give 1 or more, and none with a scheduler, which has its own.", workers
        )
    folder = Path(out).expanduser().absolute()
    cases, unknown = read_manifest(manifest, folder)
    inputs = provenance_of(manifest, *_inputs_within(folder, cases))
    regional = ("regions.csv",) * any("regions" in case.options for case in cases)
    check_folder(out, Layout(_LAYOUT.kind, _LAYOUT.patterns + regional), inputs)
    notes = (f"These columns are no options, and were ignored: {', '.join(unknown)}.",) if unknown else ()
    cases = [replace(case, options={"report": report} | case.options, spared=inputs) for case in cases]
    results = {case.name: CaseResult(case.name, "pending") for case in cases}

    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(connect(scheduler))
        Cohort(tuple(results.values()), folder)._write(inputs)  # a killed run must leave no older summary
        progress("Waiting for Dask workers" if client and not client.nthreads() else "Starting", 0)
        finishing = run_on_cluster(cases, client) if client else run_locally(cases, workers)
        try:
            for count, result in enumerate(finishing, 1):
                results[result.case] = result
                progress(f"{count} of {len(cases)} cases", count / len(cases))
        finally:
            finishing.close()
            for inner in (*folder.glob("*/"), *folder.glob("*/*/")):
                clear_leftovers(inner)
            cohort = Cohort(tuple(results.values()), folder, notes)
            cohort._write(inputs)
    return cohort


def _inputs_within(folder: Path, cases: Sequence[Case]) -> list[Path]:
    """One case may read what another wrote. Each is told of these few, and not of every input."""
    home, found = folder.resolve(), list[Path]()
    for path in {path for case in cases for path in case.paths.values()} if folder.exists() else ():
        with suppress(OSError):  # its own case will report it
            files = [path] if path.is_dir() else files_of(path)
            found += [path] * any(
                file.resolve().is_relative_to(home) or home.is_relative_to(file.resolve()) for file in files
            )
    return found


def _outcome(case: CaseResult) -> str:
    return case.verdict or case.status
