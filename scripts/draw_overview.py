"""Draw docs/overview.png from the demo's kind of simulated pair."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sonofuse as sf
from sonofuse.anatomy.pose import organ_pose
from sonofuse.anatomy.structures import ROLES
from sonofuse.core.transforms import Affine, rotation
from sonofuse.evaluation.starts import near_start
from sonofuse.filters.resample import resample
from sonofuse.simulation.pairs import simulate_pair

rng = np.random.default_rng(7)
pair = simulate_pair("mr", rng, view="apical", half_angle=40, flaws=0.3, missing_wall=False, strain=2)
labels = np.argmax(
    [0.5 + 0 * pair.echo.volume, *(sf.edge_map(pair.echo, "us", region=r).volume for r in (1, 2, 3))], 0
)
upright = organ_pose(labels, pair.echo.grid, ROLES).frame @ Affine.from_linear(rotation((np.pi / 2, 0, 0)))
plane = sf.Grid((340, 320, 1), (0.5, 0.5, 1), np.array([-75.0, -80, 0])).moved(upright.matrix)


def cut(image, transform=None):
    return resample(image.volume, image.grid, plane, transform)[0]


start = near_start(pair.echo_points, pair.scan_points, rng, (20, 20), (12, 12))
panels = {
    "Simulated echo": cut(pair.echo),
    "Probability of tissue": cut(sf.characterize(pair.echo).probability),
    "Its edges on the MR, before": cut(pair.scan, start),
    "and after": cut(pair.scan, sf.register(pair.echo, pair.scan).echo_to_scan),
}
edges = cut(sf.edge_map(pair.echo, "us"))
figure = Figure((12, 3.1), layout="constrained")
for index, (axes, (title, picture)) in enumerate(zip(figure.subplots(1, 4), panels.items(), strict=True)):
    axes.imshow(picture, cmap="magma" if index == 1 else "gray")
    if index > 1:
        axes.imshow(np.dstack([*np.multiply.outer((1, 0.6, 0.1), np.ones_like(edges)), 0.7 * edges**2]))
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig(Path(__file__).parents[1] / "docs" / "overview.png", dpi=90)
