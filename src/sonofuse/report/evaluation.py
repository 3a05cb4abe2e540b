"""The figures and the page of an evaluation."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from sonofuse.report.page import render
from sonofuse.report.pictures import COLOURS

type Rows = Sequence[Mapping[str, Any]]
_STAGES = {"before": ("", "#999999"), "rigid": ("\nR", COLOURS[0]), "deformable": ("\nD", COLOURS[1])}


def draw_boxes(figure: Figure, rows: Rows, titles: Mapping[str, str]) -> Figure:
    """A panel for each titled measure and group, as in Oktay et al.: medians are solid and means dashed."""
    groups = list(dict.fromkeys(row.get("group", "") for row in rows))
    panels = figure.subplots(len(groups), len(titles), squeeze=False)
    widest = 1
    for group, line in zip(groups, panels, strict=True):
        for (measure, title), panel in zip(titles.items(), line, strict=True):
            boxes: dict[tuple[str, str], list[float]] = {}
            for row in rows:
                if row.get("group", "") == group and row.get(measure) is not None:
                    stage = row.get("stage", "rigid")
                    mark, colour = _STAGES[stage]
                    label = "before" if stage == "before" else row["method"] + mark if "stage" in row else ""
                    boxes.setdefault((label, colour), []).append(row[measure])
            panel.set_title(f"{group}: {title}" if group else title, fontsize=10, parse_math=False)
            if boxes:
                _draw_panel(panel, boxes)
            widest = max(widest, len(boxes))
    figure.set_size_inches(len(titles) * max(3.2, 0.8 + 0.75 * widest), 3.2 * len(groups))
    return figure


def draw_representations(figure: Figure, planes: Mapping[str, np.ndarray]) -> Figure:
    """A column for each representation, with the echo above the scan."""
    panels = figure.subplots(2, len(planes), squeeze=False)
    for column, (title, pair) in zip(panels.T, planes.items(), strict=True):
        for panel, pixels in zip(column, pair, strict=True):
            seen = pixels[np.isfinite(pixels)]
            low, high = np.quantile(seen, (0.005, 0.995)) if seen.size else (0, 1)
            panel.imshow(
                np.nan_to_num(pixels, nan=low), "gray", vmin=low, vmax=high, interpolation="bilinear"
            )
            panel.set(xticks=[], yticks=[])
        column[0].set_title(title, fontsize=10)
    panels[0, 0].set_ylabel("Echo")
    panels[1, 0].set_ylabel("Scan")
    height, width = next(iter(planes.values())).shape[1:]
    figure.set_size_inches(2.3 * len(planes), 0.4 + 4.4 * np.clip(height / width, 0.4, 2))
    return figure


def pictures(rows: Rows, titles: Mapping[str, str], planes: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    """The figures that there is something to draw in, as PNG files by name."""
    if not (titles or planes):
        return {}
    figures = {"boxes": draw_boxes(Figure(layout="constrained"), rows, titles)} if titles else {}
    if planes:
        figures["representations"] = draw_representations(Figure(layout="constrained"), planes)
    files = {}
    for name, figure in figures.items():
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        files[name] = buffer.getvalue()
    return files


def evaluation_page(
    table: Rows, files: Mapping[str, bytes], meanings: Mapping[str, str], **record: Any
) -> str:
    """The `record` has the notes, the options and the date."""
    sources = {name: f"data:image/png;base64,{base64.b64encode(png).decode()}" for name, png in files.items()}
    return render(
        "evaluation.html", title="Evaluation", table=table, sources=sources, meanings=meanings, **record
    )


def _draw_panel(panel: Any, boxes: Mapping[tuple[str, str], list[float]]) -> None:
    line = {"color": "black"}
    drawn = panel.boxplot(
        list(boxes.values()),
        patch_artist=True,
        showmeans=True,
        meanline=True,
        meanprops=line,
        medianprops=line,
        flierprops={"markersize": 3},
    )
    for box, (_, colour) in zip(drawn["boxes"], boxes, strict=True):
        box.set(facecolor=colour, alpha=0.7)
    panel.set_xticklabels([label for label, _ in boxes], fontsize=9)
    panel.set_ylim(bottom=0)
    panel.grid(axis="y", alpha=0.3)
