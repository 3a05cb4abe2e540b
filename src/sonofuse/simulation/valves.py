"""The mitral and tricuspid valves as an echo shows them: thin bright leaflets on bright hinges."""

from dataclasses import replace

import numpy as np

from sonofuse.anatomy.structures import LV, RV
from sonofuse.filters.smooth import gaussian
from sonofuse.simulation.body import CANVAS, Body
from sonofuse.simulation.canvas import LABELS, Canvas, Material

_BASE = np.s_[85:116, 62:140, 58:160]  # of the canvas: the valves' plane is its z = 0
_ATRIA = np.s_[104:145, 62:135, 58:160]
_CAVITY = (Material.LV, Material.LV_MESH, Material.LV_MUSCLE)
_IN_THE_WAY = (Material.VALVE, Material.THIN_WALL, Material.HEART_FAT)


def with_leaflets(body: Body, rng: np.random.Generator) -> Body:
    """The body with leaflets in place of the plain valve planes that serve for CT and MR."""
    u, tissues = rng.uniform, body.tissues.copy()
    base = tissues[_BASE]
    grid = CANVAS.cropped(_BASE)
    z, y, x = (
        (grid.origin[2 - axis] + grid.step[0] * index).astype(np.float32)
        for axis, index in enumerate(np.indices(grid.shape, sparse=True))
    )
    base[base == Material.LV_LEAFLET] = Material.LV
    labels, is_open = LABELS[base], u() < 0.3
    for ventricle, atrium, leaflet, level in (
        (LV, Material.LA, Material.LV_LEAFLET, 0.0),
        (RV, Material.RA, Material.VALVE, -u(2, 9)),
    ):
        inflow = (labels == ventricle) & (np.abs(z - level + 6) < 1) & ((y < 12) | (ventricle == LV))
        rows, columns = np.nonzero(inflow.any(axis=0))
        if len(rows) < 20:
            continue
        annulus = float(grid.step[0] * np.sqrt(len(rows) / np.pi) * u(0.8, 1.0))
        across = x - x[0, 0, columns].mean(), y - y[0, rows, 0].mean()
        inward, down = annulus - np.hypot(*across), level - z
        base[(inward > 0) & (down > -14) & (down <= 0) & np.isin(base, _IN_THE_WAY)] = atrium
        # One leaflet is the longer. Shut, they are tented into the ventricle; open, they hang into it.
        longer = np.cos(np.arctan2(*across) - u(0, 2 * np.pi))
        slope = np.radians(u(35, 75) + 15 * longer if is_open else u(0, 28) + 6 * longer)
        length = annulus * (u(0.6, 1) + 0.3 * longer if is_open else 1.3)
        along = np.clip(inward * np.cos(slope) + down * np.sin(slope), -4, length)
        away = (inward - along * np.cos(slope)) ** 2 + (down - along * np.sin(slope)) ** 2
        sheet = (away < u(0.8, 1.6) ** 2) & ((labels == ventricle) | (base == atrium))
        base[sheet] = np.where(labels[sheet] == ventricle, leaflet, Material.VALVE)
        hinge = (inward + 3) ** 2 + (down + 2) ** 2 < u(1.5, 4.5) ** 2
        base[hinge & (labels != LV) & (base != Material.AORTA)] = Material.VALVE
        _clear(tissues[_ATRIA], atrium)
    _add_chordae(tissues, rng)
    return replace(body, tissues=tissues)


def _add_chordae(tissues: np.ndarray, rng: np.random.Generator) -> None:
    """They and the papillary muscles' tips glint in the cavity, mostly on the side away from the septum."""
    canvas = Canvas(CANVAS, tissues)
    for _ in range(int(rng.exponential(22))):
        start = rng.normal((-7, 0, -24), (10, 13, 13))
        canvas.rod(Material.LV_LEAFLET, start, start + rng.normal(0, 4, 3), rng.uniform(0.9, 2.2), _CAVITY)


def _clear(tissues: np.ndarray, atrium: Material) -> None:
    """Remove the walls of the veins where they reach into an atrium, which would shine like valves."""
    tissues[(tissues == Material.THIN_WALL) & (gaussian(tissues == atrium, 2.5) > 0.5)] = atrium
