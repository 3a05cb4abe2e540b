"""The fusions in a batch's folder, measured on the known points that it kept."""

from collections.abc import Sequence
from pathlib import Path

from sonofuse.core.errors import InputError
from sonofuse.core.progress import Progress
from sonofuse.evaluation.registrations import Runs, measure_result
from sonofuse.evaluation.truth import Answer
from sonofuse.io.ledger import RECORD
from sonofuse.io.tables import read_table

SUMMARY, KNOWN_POINTS = "summary.csv", "known_points.csv"


def is_batch(folder: Path) -> bool:
    return (folder / SUMMARY).is_file() and not (folder / RECORD).exists()


def measure_batch(folder: Path, progress: Progress) -> tuple[Runs, Sequence[str]]:
    """With a note on the cases that have no fusion."""
    rows, runs, absent = read_table(folder / SUMMARY, ("case", "folder")), Runs(), 0
    for index, row in enumerate(rows):
        progress("Measuring", index / len(rows))
        result = folder / Path(row.text("folder")).name / "fusion"
        if not row.get("verdict"):
            absent += 1
            continue
        answer = Answer(result / KNOWN_POINTS if (result / KNOWN_POINTS).is_file() else None)
        case = {name: row.text(name) for name in ("case", "group") if row.get(name)}
        runs += [case | run for run in measure_result(result, answer, as_asked=True)]
    if not runs:
        raise InputError(
            folder, "holds no fusion", "Give the batch's manifest a column scan, and run it again."
        )
    return runs, [f"{absent} of {len(rows)} cases have no fusion, and are not counted."] * bool(absent)
