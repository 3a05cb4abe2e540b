"""Where the operator holds the probe, and how deep the image goes. The aim is never exact."""

import numpy as np

from sonofuse.core.transforms import Affine
from sonofuse.simulation.body import Body

VIEWS = {"apical": 0.5, "parasternal": 0.07, "transoesophageal": 0.15, "aortic": 0.14, "mitral": 0.14}
"""Each view, and how often it is drawn."""
ZOOMED = ("aortic", "mitral")
FROM_OESOPHAGUS = ("transoesophageal", *ZOOMED)
PLANES = {"four-chamber": -0.45, "two-chamber": 2.1}
"""Each apical 2D view, and its angle in radians about the long axis from the right ventricle."""


def aim_probe(body: Body, view: str, rng: np.random.Generator) -> tuple[Affine, float]:
    """The pose of a 3D probe, whose z axis is depth, and the depth of its image."""
    u, (apex, base, scale) = rng.uniform, _long_axis(body)
    if view == "apical":
        probe = apex + scale * np.array([*rng.normal(0, 6, 2), -rng.triangular(7, 14, 55)])
        target, beyond = scale * np.array([*rng.normal((3, 0), 6), 0]), base[2] + scale * u(8, 85)
    elif view == "parasternal":
        around = rng.normal(0.6, 0.35)
        probe = np.array([np.cos(around), np.sin(around), u(-0.2, 0.35)]) * scale * u(70, 100)
        target, beyond = scale * rng.normal((0, 0, 8), 8), scale * u(45, 85)
    else:
        mitral, aortic = body.pose.frame.inverse()(body.landmarks[-2:])
        # The oesophagus runs behind the left atrium, and the probe moves up and down it.
        behind = np.array([-0.4, -0.42, 0.82]) * u(0, 1) ** 0.5 + rng.normal((0, 0, 0.45), 0.18)
        probe = mitral + scale * u(38, 72) * behind / np.linalg.norm(behind)
        if view == "aortic":
            target, beyond = aortic + scale * rng.normal((4, 3, 3), 4), scale * u(16, 50)
            probe = target + (probe - target) * u(0.45, 1.1)
        elif view == "mitral":
            target, beyond = mitral + scale * rng.normal(0, 5, 3), scale * u(14, 48)
        else:
            target, beyond = scale * rng.normal((6, 0, 8), 10), -apex[2] + scale * u(-25, 25)
    return _placement(body, probe, target, rng.normal(size=3), beyond)


def aim_plane(body: Body, plane: str, rng: np.random.Generator) -> tuple[Affine, float]:
    """The same for a 2D probe, whose plane is y = 0. It may be held either way round."""
    (apex, base, scale), angle = _long_axis(body), rng.normal(PLANES[plane], 0.25)
    across, normal = np.array([np.cos(angle), np.sin(angle), 0]), np.array([-np.sin(angle), np.cos(angle), 0])
    probe = apex + scale * (rng.normal(0, 8) * across + rng.normal(0, 3) * normal)
    probe[2] -= scale * rng.triangular(9, 19, 42)
    target = scale * (rng.normal(3, 9) * across + rng.normal(0, 2) * normal)
    return _placement(
        body, probe, target, rng.choice((-1, 1)) * normal, base[2] + scale * rng.triangular(-2, 42, 100)
    )


def _long_axis(body: Body) -> tuple[np.ndarray, np.ndarray, float]:
    """The apex and the base in the ventricle's frame, and its size against an adult's."""
    apex, base = body.pose.frame.inverse()(body.landmarks[:2])
    return apex, base, max(body.pose.size, 45) / 62


def _placement(
    body: Body, probe: np.ndarray, target: np.ndarray, up: np.ndarray, beyond: float
) -> tuple[Affine, float]:
    distance = np.linalg.norm(target - probe)
    forward = (target - probe) / distance
    side = np.cross(forward, up)
    side /= np.linalg.norm(side)
    axes = np.column_stack([side, np.cross(forward, side), forward])
    return body.pose.frame @ Affine.from_linear(axes, probe), float(distance + beyond)
