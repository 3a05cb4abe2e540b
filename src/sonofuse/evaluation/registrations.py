"""Measuring registrations: one that exists, or new ones from random starts."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.progress import Progress
from sonofuse.core.transforms import Affine, Chain, fit_rigid
from sonofuse.evaluation.protocol import measure_stages, random_starts
from sonofuse.evaluation.representations import side_by_side
from sonofuse.evaluation.starts import with_pose
from sonofuse.evaluation.truth import Answer
from sonofuse.io.ledger import RECORD
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import Row
from sonofuse.models.mapping import edge_map
from sonofuse.registration.inputs import read_pair
from sonofuse.registration.methods.table import method_named
from sonofuse.registration.register import register
from sonofuse.registration.result import Fusion

Runs = list[dict[str, Any]]
_MOST_STARTS = 1000


def measure_result(result: Fusion | FilePath, answer: Answer, as_asked: bool = False) -> Runs:
    """`as_asked` files it under the method that was asked for, so that a fallback hides no failure of `auto`."""
    if not isinstance(result, Fusion):
        result = Fusion.load(Path(result).parent if Path(result).name == RECORD else result)
    truth = answer.read(result.echo_grid, result.scan_grid)
    stages = measure_stages(
        truth, result.start, result.rigid, None if result.options["rigid"] else result.echo_to_scan
    )
    estimate = {"expected_error": result.expected_error, "error_bound": result.error_bound}
    run = {"method": result.options["method"], "used": result.method, "verdict": result.verdict}
    run["method"] = run["method"] if as_asked else run.pop("used")
    return [run | estimate | stage for stage in stages]


@dataclass(frozen=True)
class Trial:
    """Every method on every pair, from the same random starts."""

    methods: tuple[str, ...]
    starts: int
    degrees: float
    millimetres: float
    seed: int
    registering: Mapping[str, Any]
    reading: Mapping[str, Any]
    """Options of `register`. A row's own cells override the modality and these."""

    def __post_init__(self) -> None:
        for method in self.methods or ("",):
            method_named(method)
        limits = (
            (self.starts, _MOST_STARTS),
            (self.degrees, 180),
            (self.millimetres, 1000),
            (self.seed, np.inf),
        )
        if not all(0 <= value <= most for value, most in limits):
            raise InputError(
                None,
                "An option of the random starts is out of range",
                f"starts must be from 0 to {_MOST_STARTS}, degrees from 0 to 180, "
                "millimetres from 0 to 1000, and seed 0 or more.",
            )

    def run(
        self, row: Row, answer: Answer, progress: Progress, draw: bool
    ) -> tuple[Runs, dict[str, np.ndarray]]:
        """The measures of one pair and, if asked, its representations."""
        reading: dict[str, Any] = {name: row.get(name) or value for name, value in self.reading.items()}
        options = {**self.registering, "modality": row.get("modality") or self.registering["modality"]}
        echo, scan = read_pair(row.path("echo"), row.path("scan"), **reading)
        if echo.frames > 1:
            raise InputError(
                echo.name, "is a sequence", "Save the frame that the answers belong to on its own."
            )
        truth = answer.read(echo.grid, scan.grid, echo)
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
        modality = fusion.options["modality"]
        models = options["echo_model"] or "us", options["scan_model"] or modality
        edges = [
            edge_map(image, model) for image, model in zip((echo, scan), models, strict=True) if all(models)
        ]
        edges = edges if all(edge.volume.max() > 0.1 for edge in edges) else []
        return runs, side_by_side(echo, scan, fit_rigid(*anchors), edges, modality == "us")
