"""The pictures in a fusion's page of format 1: one box, with the scan resampled for each stage."""

import json
import re
from typing import Any

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.report.viewer.scene import Layer, Scene, State, View, Viewer, grey_layer, own_framing
from sonofuse.report.viewer.volumes import Volume

_EDGES = {"scan edges": ("The scan's edges", "#3ee0ff"), "echo edges": ("The echo's edges", "#ffa23e")}


def scene_in(page: str) -> Scene | None:
    if not (found := re.search('<script type="application/json" id="slices">(.*?)<', page)):
        return None
    slices = json.loads(found[1])
    extent, stored = np.array(slices["extent"]), slices["layers"]

    def volumes(name: str) -> list[Volume]:
        layer: dict[str, Any] = stored[name]
        to_index = np.column_stack([np.diag(layer["size"] / extent), np.full(3, -0.5)])
        return [Volume(**layer, to_index=to_index.tolist(), range=[0, 1])]  # type: ignore[typeddict-item]

    states = [
        State(name=stage.title(), volumes={key: volumes(f"{key} {stage}") for key in ("scan", "scan edges")})
        for stage in reversed(slices["stages"])
    ]
    states[0]["volumes"] |= {key: volumes(key) for key in ("echo", "echo edges") if key in stored}
    lines = {
        key: Layer(name=name, kind="ridge", colours=[colour], group=name)
        for key, (name, colour) in _EDGES.items()
        if key in states[0]["volumes"]
    }
    box = Grid((2, 2, 2), tuple(extent))
    framing = own_framing(box, box.corners)
    for plane, name in zip(framing["planes"], reversed(slices["planes"]), strict=True):
        plane["name"] = name
    views = [View(name=side.title(), under=side) for side in ("echo", "scan")]
    groups = {layer["group"]: key == "scan edges" for key, layer in lines.items()}
    return Scene(
        layers={side: grey_layer(side.title(), (0, 1)) for side in ("echo", "scan")} | lines,
        states=states,
        viewers={"main": Viewer(framings=[framing], views=views, groups=groups)},
        unit="mm",
        is_located=False,
    )
