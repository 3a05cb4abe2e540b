"""Measuring registrations and edge models against a known answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.options import without_names
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.evaluation.cohorts import is_batch, measure_batch
from sonofuse.evaluation.edge_models import score_model
from sonofuse.evaluation.measures import Labels
from sonofuse.evaluation.protocol import summarise
from sonofuse.evaluation.registrations import Runs, Trial, measure_result
from sonofuse.evaluation.result import Evaluation
from sonofuse.evaluation.truth import ANSWER_FILES, Answer
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, ImageSource, Spacing
from sonofuse.io.ledger import RECORD
from sonofuse.io.points import PointPairs, Points
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import Row, read_table
from sonofuse.models.catalogue import ModelSource, load_model
from sonofuse.registration.result import Fusion

_FILES = ("result", "echo", "scan", "image", "labels", *ANSWER_FILES)
_PAPER_STARTS = 10
_NO_ANSWER = "Without points, or labels on the scan and the echo, only the Jacobian can be measured."


@own_threads
def evaluate(
    result_or_manifest: Fusion | FilePath,
    *,
    points: PointPairs | None = None,
    landmarks: Points | None = None,
    echo_labels: ImageSource | None = None,
    scan_labels: ImageSource | None = None,
    echo_label: Labels = None,
    scan_label: Labels = None,
    starts: int | None = None,
    degrees: float = 20.0,
    millimetres: float = 12.0,
    seed: int = 0,
    method: Sequence[str] | str = "auto",
    modality: str | None = None,
    rigid: bool = False,
    echo_model: ModelSource | None = None,
    scan_model: ModelSource | None = None,
    model: ModelSource | None = None,
    labels: Labels = None,
    tolerance: float = 2.0,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    progress: Progress = silent,
) -> Evaluation:
    """Measure a registration, a batch, the pairs or results in a manifest, or an edge model.

    Parameters
    ----------
    result_or_manifest : Fusion or path
        A folder that `register` or `batch` wrote, or a CSV: with a column result, with echo and scan, or, for --model,
        with image and labels.

        In a manifest, the next six options are columns.
    points : path or arrays, optional
        The same points in the echo and in the scan: a CSV or a .tag file.

        In memory: two arrays of shape (n, 3), the echo's first, or one of shape (n, 6). They are in LPS mm.
    landmarks : path, PointSet or array of shape (n, 3), optional
        Points of the echo on the surface of the scan's labels. By default, seven from the echo's labels.
    echo_labels : path, or any image that `read` takes, optional
        A structure labelled in the echo.
    scan_labels : path, or any image that `read` takes, optional
        The same structure labelled in the scan.
    echo_label : int, sequence of int or str, optional
        Its labels in the echo, such as 1,2 or lv. Needed where the two files hold different labels.
    scan_label : int, sequence of int or str, optional
        Its labels in the scan.
    starts : int, optional
        Random starts for each pair, 10 by default. With 0, each pair is registered once, as it is.
    degrees : float, optional
        Each start is turned from the right pose by between half of this and all.
    millimetres : float, optional
        Each start is shifted by between half of this and all.
    seed : int, optional
        For the random starts.
    method : str or sequence of str, optional
        Methods of `register` to compare on the same starts, such as pem,ssc,lnmi.
    modality : {"ct", "mr", "us"}, optional
        Of the scans: ct, mr or us.
    rigid : bool, optional
        Turn and shift only.
    echo_model : path or Model, optional
        Your own model for registering the echoes.
    scan_model : path or Model, optional
        Your own model for registering the scans.
    model : {"us", "ct", "mr"}, path or Model, optional
        An edge model to score: us, ct, mr or a file.
    labels : int, sequence of int or str, optional
        The labels whose boundaries it should find. By default, all.
    tolerance : float, optional
        How near a boundary counts as on it, in mm, or in pixels where the spacing is unknown.
    series, phase, spacing, third_axis : optional
        As for `register`, or for an edge model as for `read`.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Evaluation

    Raises
    ------
    InputError
        If a file or a row cannot be used, or the options do not suit what is being measured.

    References
    ----------
    Oktay et al. Structured Decision Forests for Multi-modal Ultrasound Image Registration. MICCAI 2015.

    Examples
    --------
    >>> pairs = np.loadtxt("demo/points.csv", delimiter=",", skiprows=1)
    >>> sf.evaluate("demo/fusion", points=pairs).summary[-1]["point_mean"] < 5
    True
    """
    source = result_or_manifest
    reading: dict[str, Any] = {"series": series, "phase": phase, "spacing": spacing, "third_axis": third_axis}
    answer = Answer(points, landmarks, echo_labels, scan_labels, echo_label, scan_label)
    echo_model, scan_model, model = (given and load_model(given) for given in (echo_model, scan_model, model))
    inputs = provenance_of(source, *answer.files, echo_model, scan_model, model)
    options: dict[str, Any] = without_names(
        **reading, model=model, echo_model=echo_model, scan_model=scan_model
    )
    if isinstance(source, Fusion) or Path(source).expanduser().is_dir() or Path(source).name == RECORD:
        if starts or model is not None:
            raise InputError(
                None, "--starts and --model need images", "Give a manifest in place of the result."
            )
        if isinstance(source, Fusion) or not is_batch(folder := Path(source).expanduser()):
            return _summarised(measure_result(source, answer), {}, inputs, options)
        if answer.files:
            raise InputError(
                source,
                "holds a batch, whose cases each have their own points",
                "Give its manifest a column points.",
            )
        runs, notes = measure_batch(folder, progress)
        return _summarised(runs, {}, inputs, options, notes)

    rows = read_table(source, ("image", "labels")) if model else read_table(source, any_of=("echo", "result"))
    inputs = provenance_of(inputs, *(row.path(name) for row in rows for name in _FILES if row.get(name)))
    if model is not None:
        runs, summary = score_model(rows, load_model(model), labels, tolerance, reading, progress)
        return Evaluation(runs, [summary], provenance=inputs, options=options | {"tolerance": tolerance})

    if len(rows) > 1 and answer.files:
        raise InputError(
            source, "lists several pairs, each with its own points and labels", "Name them in its columns."
        )
    methods = method.lower().replace(",", " ").split() if isinstance(method, str) else method
    registering = {"modality": modality, "rigid": rigid, "echo_model": echo_model, "scan_model": scan_model}
    count = _PAPER_STARTS if starts is None else starts
    trial = Trial(tuple(dict.fromkeys(methods)), count, degrees, millimetres, seed, registering, reading)
    protocol = {"starts": count, "degrees": degrees, "millimetres": millimetres, "seed": seed, "rigid": rigid}
    runs, planes = _measure_rows(rows, answer, trial, bool(starts), progress)
    return _summarised(runs, planes, inputs, options | (protocol if "start" in runs[0] else {}))


def _measure_rows(
    rows: Sequence[Row], answer: Answer, trial: Trial, prefer_images: bool, progress: Progress
) -> tuple[Runs, dict[str, np.ndarray]]:
    """The runs of every row, and the representations of the first pair."""
    runs, planes = Runs(), dict[str, np.ndarray]()
    for index, row in enumerate(rows):
        case = {"case": row.get("case") or str(index + 1)} | (
            {"group": row.text("group")} if row.get("group") else {}
        )
        with row.blamed():
            if row.get("result") and not (prefer_images and row.get("echo")):
                found = measure_result(row.path("result"), answer.overridden_by(row))
            else:
                share = part(progress, index / len(rows), (index + 1) / len(rows))
                found, drawn = trial.run(row, answer.overridden_by(row), share, draw=not planes)
                planes = planes or drawn
        runs += [case | run for run in found]
    return runs, planes


def _summarised(
    runs: Runs,
    planes: dict[str, np.ndarray],
    inputs: Provenance,
    options: dict[str, Any],
    notes: Sequence[str] = (),
) -> Evaluation:
    unanswered = any("point_mean" not in run and "landmark_mean" not in run for run in runs)
    return Evaluation(runs, summarise(runs), (*notes, *[_NO_ANSWER] * unanswered), planes, inputs, options)
