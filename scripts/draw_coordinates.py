"""Draw docs/coordinates.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Wedge

from sonofuse import Grid
from sonofuse.core.transforms import rotation

BLUE, ORANGE, GREY = "#1f6fb2", "#c8580a", "#555555"


def arrow(axes, start, stop, colour, bend=0.0):
    style = {"arrowstyle": "-|>", "color": colour, "lw": 1.8, "connectionstyle": f"arc3,rad={bend}"}
    axes.annotate("", stop, start, arrowprops=style)


def draw_grid(axes):
    grid = Grid((5, 4), (10, 14), np.array([32.0, 18]), rotation([0, 0, 0.3]))
    axes.plot(*grid.points()[:, :2].T, "o", color=BLUE, alpha=0.4)
    for stop, name, colour in ((80, 0), "x: Left", GREY), ((0, 78), "y: Posterior", GREY):
        arrow(axes, (0, 0), stop, colour)
        axes.text(stop[0] + 1, stop[1] + 2, name, color=colour)
    for index, name in ((4.7, 0, 0), "first index"), ((0, 3.4, 0), "second index"):
        arrow(axes, grid.origin[:2], tip := grid.to_points(index)[:2], BLUE)
        axes.text(tip[0] - 4, tip[1] + 7, name, color=BLUE)
    axes.text(22, 13, "origin: the centre of voxel (0, 0, 0)", color=BLUE)
    axes.set(xlim=(-5, 105), ylim=(80, -8), title="Points are in LPS millimetres (z: Superior)")


def draw_transforms(axes):
    axes.add_patch(Wedge((22, 15), 45, 62, 118, color=ORANGE, alpha=0.2))
    axes.add_patch(plt.Rectangle((75, 15), 42, 45, color=BLUE, alpha=0.2))
    axes.plot([22, 96], [40, 40], "ko")
    axes.text(22, 55, "echo", ha="center")
    axes.text(96, 55, "scan", ha="center")
    arrow(axes, (24, 38), (94, 38), ORANGE, -0.45)
    arrow(axes, (94, 42), (24, 42), BLUE, -0.55)
    axes.text(
        59,
        11,
        "echo_to_scan.h5 moves points to the scan,\nand resamples the scan onto the echo",
        ha="center",
        color=ORANGE,
    )
    axes.text(
        59,
        75,
        "scan_to_echo.h5 moves points to the echo,\nand resamples the echo onto the scan",
        ha="center",
        color=BLUE,
    )
    axes.set(xlim=(-2, 120), ylim=(80, -8), title="A transform is named for the way it maps points")


figure, panels = plt.subplots(1, 2, figsize=(10, 3.9), layout="constrained")
for panel, draw in zip(panels, (draw_grid, draw_transforms), strict=True):
    draw(panel)
    panel.set_aspect("equal")
    panel.axis("off")
figure.savefig(Path(__file__).parents[1] / "docs" / "coordinates.png", dpi=100)
