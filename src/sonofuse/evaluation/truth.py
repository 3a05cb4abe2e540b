"""The known answer for one pair, as users give it."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError, numerals
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.evaluation.measures import Labels, Truth, select_labels
from sonofuse.filters.field_of_view import find_cone
from sonofuse.io.images import ImageSource, read_labels
from sonofuse.io.points import PointPairs, Points, read_point_pairs, read_points
from sonofuse.io.tables import Row

ANSWER_FILES = ("points", "landmarks", "echo_labels", "scan_labels")


@dataclass(frozen=True)
class Answer:
    """Each field is an option of `evaluate`, and a column of its manifest."""

    points: PointPairs | None = None
    landmarks: Points | None = None
    echo_labels: ImageSource | None = None
    scan_labels: ImageSource | None = None
    echo_label: Labels = None
    scan_label: Labels = None

    @property
    def files(self) -> list[object]:
        return [file for name in ANSWER_FILES if (file := getattr(self, name)) is not None]

    def overridden_by(self, row: Row) -> Answer:
        cells: dict[str, Any] = {
            field.name: row.get(field.name) for field in fields(self) if row.get(field.name)
        }
        cells |= {name: row.path(name) for name in ANSWER_FILES if name in cells}
        return replace(self, **cells)

    def read(self, echo_grid: Grid, scan_grid: Grid, echo: Image | None = None) -> Truth:
        """With the `echo` at hand, labels count only inside its field of view."""
        pairs = None if self.points is None else read_point_pairs(self.points)
        landmarks = None if self.landmarks is None else read_points(self.landmarks, "echo").positions
        if (self.scan_labels is None) != (self.echo_labels is None and landmarks is None):
            raise InputError(
                None, "Labels on the scan go with labels or landmarks on the echo", "Give both, or neither."
            )
        given = {"echo": (self.echo_labels, echo_grid), "scan": (self.scan_labels, scan_grid)}
        labels = {side: read_labels(file, grid) for side, (file, grid) in given.items() if file is not None}
        present = {side: set(np.unique(image.volume).tolist()) - {0} for side, image in labels.items()}
        masks = {}
        for side, image in labels.items():
            wanted = self.echo_label if side == "echo" else self.scan_label
            if wanted is None and len(present[side]) > 1 and present.get("echo") != present["scan"]:
                raise InputError(
                    image.name,
                    f"holds labels {numerals(sorted(present[side]))}",
                    f"Say which to compare with --{side}-label, or in a column {side}_label.",
                )
            seen = find_cone(echo) if echo is not None and side == "echo" else None
            masks[side] = Image(select_labels(image, wanted), image.grid, seen, name=image.name)
        points = pairs and (pairs[0].positions, pairs[1].positions)
        return Truth(echo_grid, points, masks.get("echo"), masks.get("scan"), landmarks)
