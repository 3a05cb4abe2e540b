"""Scoring an edge model on labelled images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from sonofuse.anatomy.pose import organ_landmarks, organ_pose, organ_roles
from sonofuse.anatomy.structures import LANDMARKS
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.progress import Progress
from sonofuse.evaluation.boundaries import count_boundaries
from sonofuse.evaluation.measures import Labels, select_labels
from sonofuse.filters.field_of_view import find_cone
from sonofuse.io.images import read_image, read_labels
from sonofuse.io.points import read_points
from sonofuse.io.tables import Row
from sonofuse.models.mapping import edge_map, find_landmarks
from sonofuse.models.model import Model


def score_model(
    rows: Sequence[Row],
    model: Model,
    labels: Labels,
    tolerance: float,
    reading: dict[str, Any],
    progress: Progress,
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """A row for each image, and one for all. One threshold serves every image: the best for them together."""
    if not 0 < tolerance <= 20:
        raise InputError(
            None, f"The tolerance is {tolerance:g}", "Give it in mm or pixels, above 0 and up to 20."
        )
    counts, errors = [], []
    for index, row in enumerate(rows):
        progress("Mapping edges", index / len(rows))
        with row.blamed():
            image, truth = read_image(row.path("image"), **reading), read_labels(row.path("labels"))
            if max(image.frames, truth.frames) > 1:
                raise InputError(image.name, "or its labels are a sequence", "Evaluate single frames.")
            if reading["spacing"] is not None and truth.grid.size == image.grid.size:
                truth = replace(truth, grid=image.grid)
            truth = read_labels(truth, image.grid)
            edged = replace(truth, volume=truth.volume * select_labels(truth, labels))
            counts.append(count_boundaries(edge_map(image, model).volume, edged, find_cone(image), tolerance))
            errors.append(_landmark_error(row, image, truth, model))
    pooled = reduce(add, counts).scores()
    runs = [
        {"case": row.get("case") or str(index + 1), **count.scores(pooled["threshold"]), **error}
        for index, (row, count, error) in enumerate(zip(rows, counts, errors, strict=True))
    ]
    summary = {"images": len(rows), "tolerance": float(tolerance), **pooled}
    if found := [error["landmark_error"] for error in errors if "landmark_error" in error]:
        summary["landmark_error"] = float(np.median(found))
    return runs, summary | {"organ_missed": sum("organ_missed" in error for error in errors)}


def _landmark_error(row: Row, image: Image, labels: Image, model: Model) -> dict[str, Any]:
    try:
        found = find_landmarks(image, model)
    except InputError:
        return {"organ_missed": True}
    truth = _true_landmarks(row, labels, found.names)
    gaps = [
        np.linalg.norm(at - truth[name])
        for name, at in zip(found.names, found.positions, strict=True)
        if name in truth
    ]
    return {"landmark_error": float(np.mean(gaps))} if gaps else {}


def _true_landmarks(row: Row, labels: Image, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """From the row's file, by name or else in order; without one, from the labels, as training finds them."""
    if path := row.optional_path("landmarks"):
        given = read_points(path)
        own = tuple(name.lower() for name in given.names)
        if not set(own) & set(names) and len(given) != len(names):
            raise InputError(
                path, "does not hold the model's landmarks", "Give them the model's names.", ", ".join(names)
            )
        return dict(zip(own if set(own) & set(names) else names, given.positions, strict=True))
    regions = np.searchsorted(np.union1d(np.unique(labels.volume), 0), labels.volume).astype(np.uint8)
    roles = organ_roles(regions)
    places = organ_landmarks(regions == roles.cavity, labels.grid, organ_pose(regions, labels.grid, roles))
    # The labels settle the long axis only with a wall, and in 3D the sides only with an adjacent label too.
    settled = 0 if not roles.wall else 4 if roles.adjacent or labels.grid.ndim == 2 else 2
    return dict(zip(LANDMARKS[:settled], places, strict=False))
