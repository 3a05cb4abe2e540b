"""A whole cohort, from a manifest to its summary."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from sonofuse.cohort.case import INDEX, CaseResult
from sonofuse.cohort.executors import run_locally, run_on_cluster
from sonofuse.cohort.manifest import Case, folder_name, read_manifest
from sonofuse.core.cluster import connect
from sonofuse.core.errors import InputError
from sonofuse.core.progress import Progress, silent
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.evaluation.cohorts import SUMMARY
from sonofuse.io.outputs import Layout, check_folder, staged_folder
from sonofuse.io.reading import FilePath
from sonofuse.io.sources import files_of
from sonofuse.io.staging import clear_leftovers
from sonofuse.io.tables import column_name, write_table
from sonofuse.report.page import embed, now, render

_LAYOUT = Layout("cohort", (SUMMARY, INDEX))
_FIRST = ("case", "status", "verdict", "reason", "seconds")
_ON_THE_PAGE = {
    "expected_error": "expected error, mm",
    "error_bound": "bound, mm",
    "point_error": "point error, mm",
    "echo_lv_ml": "LV in the echo, mL",
    "scan_lv_ml": "LV in the scan, mL",
    "seconds": "seconds",
}
_OWN = re.compile(rf"{'|'.join([*_FIRST, *_ON_THE_PAGE])}|folder|(echo|scan)_\w+_ml")
_ORDER = ("doubtful", "failed", "pending", "good", "done")  # what needs a person's eye comes first


@dataclass(frozen=True, repr=False)
class Cohort:
    """The cases of a manifest, from `batch`. Each one's own results load with `Tissue.load` and `Fusion.load`.

    Attributes
    ----------
    cases : tuple of CaseResult
        In the manifest's order. Each has `case`, `status`, `verdict`, `reason`, `seconds`, `reused` and `measures`, and
        the whole message of any `error`.
    folder : pathlib.Path
        Where the results are.
    notes : tuple of str
        What was ignored.
    made : str
        When the summary was.

    Examples
    --------
    >>> _ = Path("cases.csv").write_text("case,echo\\nA,demo/echo.nii.gz\\nB,missing.nii\\n")
    >>> [case.case for case in sf.batch("cases.csv", "cohort").failed]
    ['B']
    """

    cases: tuple[CaseResult, ...]
    folder: Path
    notes: tuple[str, ...] = ()
    made: str = field(default_factory=now)
    _kept: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The user's own columns."""
    _options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> tuple[CaseResult, ...]:
        """The cases that failed, by their verdict or by an error."""
        return tuple(case for case in self.cases if case.status == "failed")

    @property
    def summary(self) -> list[dict[str, Any]]:
        """The rows of `summary.csv`."""
        measured = dict.fromkeys(name for case in self.cases for name in case.measures)
        return [
            {name: getattr(case, name) for name in _FIRST}
            | {"folder": folder_name(case.case), "expected_error": None, "error_bound": None}
            | measured
            | case.measures
            | {column: cells[index] for column, cells in self._kept.items()}
            for index, case in enumerate(self.cases)
        ]

    @property
    def regions(self) -> list[dict[str, Any]]:
        """The rows of `regions.csv`."""
        return [
            {"case": case.case, "verdict": case.verdict} | row for case in self.cases for row in case.regions
        ]

    def _write(self, inputs: Provenance) -> None:
        with staged_folder(self.folder, _LAYOUT, inputs) as staged:
            write_table(staged / SUMMARY, self.summary)
            if regions := self.regions:
                write_table(staged / "regions.csv", regions)
            (staged / INDEX).write_text(self._page(linked=True), encoding="utf-8")

    def _page(self, linked: bool) -> str:
        rows = [
            {"cells": cells, "outcome": _outcome(case), "rank": _ORDER.index(_outcome(case))}
            | {"reports": case.reports, "thumbnail": case.thumbnail}
            for case, cells in zip(self.cases, self.summary, strict=True)
        ]
        summary = self.summary
        filled = {
            name: title for name, title in _ON_THE_PAGE.items() if any(row.get(name) for row in summary)
        }
        return render(
            "cohort.html",
            title="Cohort",
            made=self.made,
            options=self._options,
            scripts=["cohort.js"],
            rows=sorted(rows, key=itemgetter("rank")),
            columns={column: column for column in self._kept} | filled,
            tally=self._tally(),
            linked=linked,
        )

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
    keep: Sequence[str] | str = (),
    progress: Progress = silent,
) -> Cohort:
    """Run both jobs on every case of a manifest. Running it again resumes, and redoes only what changed.

    Parameters
    ----------
    manifest : path
        A CSV with the columns case and echo and, optionally, scan, points and any option of tissue or register.
        Paths are relative to it. `sonofuse info STUDY --out MANIFEST` drafts one.
    out : path
        The folder for summary.csv, regions.csv, index.html, and a subfolder for each case.
    scheduler : str, optional
        The address of a Dask scheduler, or its scheduler file. Its workers must see the same files.
    workers : int, optional
        Local processes, among which the cores are shared out. By default one for each core, up to 8.
    report : bool, optional
        Write each case's reports, unless its row says otherwise.
    keep : str or sequence of str, optional
        Your own columns to copy into the summary, such as group,site; or all. By default none, since they may identify.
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
    cases, others = read_manifest(manifest, folder)
    kept = _kept(others, keep, manifest)
    unknown = [column for column in others if column not in (*kept, "note")]
    inputs = provenance_of(manifest, *_inputs_within(folder, cases))
    regional = ("regions.csv",) * any("regions" in case.options for case in cases)
    check_folder(out, Layout(_LAYOUT.kind, _LAYOUT.patterns + regional), inputs)
    notes = (
        (f"These columns are no options, and were ignored: {', '.join(unknown)}. --keep copies them.",)
        if unknown
        else ()
    )
    options = {"report": report, "workers": workers, "keep": ", ".join(kept) or None}
    summary = partial(Cohort, folder=folder, notes=notes, _kept=kept, _options=options)
    cases = [replace(case, options={"report": report} | case.options, spared=inputs) for case in cases]
    results = {case.name: CaseResult(case.name, "pending") for case in cases}

    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(connect(scheduler))
        summary(tuple(results.values()))._write(inputs)  # a killed run must leave no older summary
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
            cohort = summary(tuple(results.values()))
            cohort._write(inputs)
    return cohort


def _kept(
    others: dict[str, list[str]], keep: Sequence[str] | str, manifest: FilePath
) -> dict[str, list[str]]:
    names = [
        column_name(name) for name in (keep.split(",") if isinstance(keep, str) else keep) if name.strip()
    ]
    for name in (names := list(others) if names == ["all"] else names):
        if name not in others:
            raise InputError(
                manifest, "has no column {} of your own to keep", "Check the name given to --keep.", name
            )
        if _OWN.fullmatch(name):
            raise InputError(
                manifest, "has a column {}, as the summary has", "Rename it, or do not keep it.", name
            )
    return {name: others[name] for name in names}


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
