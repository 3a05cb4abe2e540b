"""Measuring registrations and edge models against a known answer."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.api.edges import ModelSource, edge_map, load_model
from sonofuse.api.evaluate_edges import score_model
from sonofuse.api.evaluation_results import Evaluation
from sonofuse.api.fusion import register
from sonofuse.api.fusion_inputs import read_pair
from sonofuse.api.fusion_results import Fusion
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.core.transforms import Affine, Chain, fit_rigid
from sonofuse.evaluation.measures import Truth, select_labels
from sonofuse.evaluation.protocol import measure_stages, random_starts, summarise
from sonofuse.evaluation.representations import side_by_side
from sonofuse.evaluation.starts import with_pose
from sonofuse.filters.field_of_view import find_cone
from sonofuse.io.images import Choice, ImageSource, Spacing, read_labels
from sonofuse.io.points import read_point_pairs, read_points
from sonofuse.io.reading import FilePath
from sonofuse.io.records import RECORD
from sonofuse.io.tables import Row, read_table
from sonofuse.registration.target import METHODS

Labels = Sequence[int] | str | None

_ANSWERS = ("points", "landmarks", "echo_labels", "scan_labels")
_FILES = ("result", "echo", "scan", "image", "labels", *_ANSWERS)
_PAPER_STARTS, _MOST_STARTS = 10, 1000
_NO_ANSWER = "Without points, or labels on the scan and the echo, only the Jacobian can be measured."


@own_threads
def evaluate(
    source: Fusion | FilePath,
    *,
    points: FilePath | None = None,
    landmarks: FilePath | None = None,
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
    progress: Progress = silent,
) -> Evaluation:
    """Measure a registration, the pairs or results in a manifest, or an edge model.

    Parameters
    ----------
    source
        A `Fusion` or its folder; or a CSV with a `result` column, or with `echo` and `scan`; or, for a
        `model`, one with `image` and `labels`. In a manifest, the next six options are columns.
    points
        The same points in the echo and in the scan.
    landmarks
        Points of the echo on the surface of the scan's labels. By default, seven from the echo's labels.
    echo_labels, scan_labels
        The same structure, labelled in each image.
    echo_label, scan_label
        Its label numbers. Needed where the two files do not hold the same ones.
    starts
        Random starts for each pair, 10 by default. With 0, each pair is registered once, as it is.
    degrees, millimetres
        Each start is turned and shifted from the right pose by between half of these and all.
    method
        One or more methods of `register`, to compare on the same starts.
    model, labels, tolerance
        An edge model, the labels whose boundaries it should find, and how near counts, in mm or pixels.
    """
    files = dict(zip(_ANSWERS, (points, landmarks, echo_labels, scan_labels), strict=True))
    options: dict[str, Any] = {"echo_label": echo_label, "scan_label": scan_label, "modality": modality}
    options |= {"series": series, "phase": phase, "spacing": spacing}
    if isinstance(source, Fusion) or Path(source).expanduser().is_dir() or Path(source).name == RECORD:
        if starts or model is not None:
            raise InputError("--starts and --model need images. Give a manifest in place of the result.")
        runs = _measure_result(source, files | options)
        return _evaluation(runs, {}, (source, *files.values()))

    rows = read_table(source, ("image", "labels")) if model else read_table(source, any_of=("echo", "result"))
    inputs = (source, *files.values(), *(row.path(name) for row in rows for name in _FILES if row.get(name)))
    if model is not None:
        if not 0 < tolerance <= 20:
            raise InputError(
                f"The tolerance is {tolerance:g}. Give it in mm or pixels, above 0 and up to 20."
            )
        reading = {"series": series, "phase": phase, "spacing": spacing}
        runs, summary = score_model(rows, load_model(model), labels, tolerance, reading, progress)
        return Evaluation(runs, [summary], _inputs=(*inputs, model))

    if len(rows) > 1 and any(file is not None for file in files.values()):
        raise InputError(f"Each pair in {source} has its own points and labels. Name them in its columns.")
    methods = method.lower().replace(",", " ").split() if isinstance(method, str) else list(method)
    models = [None if given is None else load_model(given) for given in (echo_model, scan_model)]
    protocol = _Protocol(
        tuple(dict.fromkeys(methods)),
        _PAPER_STARTS if starts is None else starts,
        degrees,
        millimetres,
        seed,
        {"rigid": rigid, "echo_model": models[0], "scan_model": models[1]},
    )
    runs = []
    planes: dict[str, np.ndarray] = {}
    for index, row in enumerate(rows):
        given = files | options | {name: row.get(name) for name in options if row.get(name)}
        given |= {name: row.path(name) for name in _ANSWERS if row.get(name)}
        case = {"case": row.get("case") or str(index + 1)} | (
            {"group": row.get("group")} if row.get("group") else {}
        )
        with row.blamed():
            if row.get("result") and not (starts and row.get("echo")):
                found = _measure_result(row.path("result"), given)
            else:
                share = part(progress, index / len(rows), (index + 1) / len(rows))
                found, drawn = protocol.run(row, given, share, draw=not planes)
                planes = planes or drawn
        runs += [case | run for run in found]
    return _evaluation(runs, planes, (*inputs, echo_model, scan_model))


@dataclass(frozen=True)
class _Protocol:
    methods: tuple[str, ...]
    starts: int
    degrees: float
    millimetres: float
    seed: int
    options: Mapping[str, Any]
    """For `register`."""

    def __post_init__(self) -> None:
        if not self.methods or set(self.methods) - set(METHODS):
            raise InputError(
                f"The methods {', '.join(self.methods)} are not all known. Choose from {', '.join(METHODS)}."
            )
        limits = (
            (self.starts, _MOST_STARTS),
            (self.degrees, 180),
            (self.millimetres, 1000),
            (self.seed, np.inf),
        )
        if not all(0 <= value <= most for value, most in limits):
            raise InputError(
                f"starts must be from 0 to {_MOST_STARTS}, degrees from 0 to 180, millimetres from 0 to 1000, "
                "and seed 0 or more."
            )

    def run(
        self, row: Row, given: Mapping[str, Any], progress: Progress, draw: bool
    ) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
        """The measures of one pair and, if asked, its representations."""
        echo, scan = read_pair(
            row.path("echo"), row.path("scan"), given["series"], given["phase"], given["spacing"]
        )
        if echo.frames > 1:
            raise InputError(
                f"{echo.name} is a sequence. Save the frame that the answers belong to on its own."
            )
        truth = _read_truth(given, echo.grid, scan.grid, echo)
        options = {**self.options, "modality": given["modality"]}
        if truth.points is None or len(truth.points[0]) < 3:  # the right pose is unknown, so ours stands in
            inner = (echo.grid.centre + echo.grid.corners) / 2
            anchors = inner, register(echo, scan, **options).rigid(inner)
        else:
            anchors = truth.points
        rng = np.random.default_rng([self.seed, row.line])
        poses = random_starts(anchors, self.starts, self.degrees, self.millimetres, rng) or [Affine()]
        runs = []
        for number, pose in enumerate(poses):
            progress("Registering", number / len(poses))
            for method in self.methods:
                began = time.perf_counter()
                fusion = register(with_pose(echo, pose), scan, method=method, **options)
                run = {"method": method, "used": fusion.method, "start": number + 1}
                run |= {"verdict": fusion.verdict, "seconds": time.perf_counter() - began}
                final = None if options["rigid"] else Chain((pose, fusion.echo_to_scan))
                runs += [run | stage for stage in measure_stages(truth, pose, fusion.rigid @ pose, final)]
        if not draw:
            return runs, {}
        kind = fusion.options["modality"]
        models = options["echo_model"] or "us", options["scan_model"] or kind
        edges = [edge_map(image, model) for image, model in zip((echo, scan), models, strict=True)]
        edges = edges if all(edge.volume.max() > 0.1 for edge in edges) else []
        return runs, side_by_side(echo, scan, fit_rigid(*anchors), edges, kind == "us")


def _measure_result(source: Fusion | FilePath, given: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(source, Fusion):
        source = Fusion.load(Path(source).parent if Path(source).name == RECORD else source)
    truth, start = _read_truth(given, source.echo_grid, source.scan_grid), source.options["start"]
    before = Affine() if isinstance(start, str) else Affine(np.array(start, float))
    stages = measure_stages(
        truth, before, source.rigid, None if source.options["rigid"] else source.echo_to_scan
    )
    return [{"method": source.method, "verdict": source.verdict} | stage for stage in stages]


def _read_truth(
    given: Mapping[str, Any], echo_grid: Grid, scan_grid: Grid, echo: Image | None = None
) -> Truth:
    """With the `echo` at hand, labels count only inside its field of view."""
    pairs = None if given["points"] is None else read_point_pairs(given["points"])
    landmarks = None if given["landmarks"] is None else read_points(given["landmarks"], "echo").positions
    points = pairs and (pairs[0].positions, pairs[1].positions)
    if (given["scan_labels"] is None) != (given["echo_labels"] is None and landmarks is None):
        raise InputError("Labels on the scan go with labels or landmarks on the echo. Give both, or neither.")
    grids = {"echo": echo_grid, "scan": scan_grid}
    labels = {
        side: read_labels(file, grids[side])
        for side in grids
        if (file := given[f"{side}_labels"]) is not None
    }
    present = {side: set(np.unique(image.volume).tolist()) - {0} for side, image in labels.items()}
    masks = {}
    for side, image in labels.items():
        if (
            given[f"{side}_label"] is None
            and len(present[side]) > 1
            and present.get("echo") != present["scan"]
        ):
            raise InputError(
                f"{image.name} holds labels {', '.join(map(str, sorted(present[side])))}. "
                f"Say which to compare with --{side}-label, or in a column {side}_label."
            )
        seen = find_cone(echo) if echo is not None and side == "echo" else None
        masks[side] = Image(select_labels(image, given[f"{side}_label"]), image.grid, seen, name=image.name)
    return Truth(echo_grid, points, masks.get("echo"), masks.get("scan"), landmarks)


def _evaluation(
    runs: list[dict[str, Any]], planes: dict[str, np.ndarray], inputs: tuple[object, ...]
) -> Evaluation:
    unanswered = any("point_mean" not in run and "landmark_mean" not in run for run in runs)
    return Evaluation(runs, summarise(runs), (_NO_ANSWER,) * unanswered, planes, inputs)
