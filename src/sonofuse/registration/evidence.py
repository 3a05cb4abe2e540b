"""The checks on a registration that rests on two edge models."""

import numpy as np

from sonofuse.core.transforms import Transform
from sonofuse.edges.model import Prediction
from sonofuse.edges.sighting import RECOGNISED, Sighting
from sonofuse.filters.resample import sample
from sonofuse.registration.deformation import jacobians
from sonofuse.registration.verdict import Check

SURE = 2.5
"""The confidence above which a model has found the organ beyond reasonable doubt."""


def recognition(side: str, confidence: float, failed: float = RECOGNISED - 2) -> Check:
    return Check(
        f"{side}_confidence",
        confidence,
        SURE,
        failed,
        f"The model is not sure that the {side} shows the organ that it knows: for the bundled models, the left "
        "ventricle. Check the image, its modality and its spacing.",
    )


def anatomy(echo: Sighting, scan: Sighting, transform: Transform) -> list[Check]:
    """Whether both models found the organ, and whether the transform lays one on the other."""
    inside = core_points(echo.prediction)
    landed = transform(inside)
    other = scan.prediction
    covered = sample(other.known, other.grid, landed) > 0.5
    on_core = sample(other.region(other.roles.core), other.grid, landed) > 0.5
    volume = jacobians(transform, inside[:: 1 + len(inside) // 400])
    growth = float(np.abs(np.median(volume)) ** (1 / 3))
    seen = (
        on_core.sum()
        * echo.prediction.grid.step.prod()
        * growth**3
        / (len(core_points(other)) * other.grid.step.prod())
    )
    lengths = [
        np.std(points @ at.pose.axes[:, 2]) + 1 for points, at in ((inside, echo), (core_points(other), scan))
    ]
    return [
        recognition("echo", echo.confidence),
        recognition("scan", scan.confidence),
        Check(
            "overlap",
            float(min(covered.mean(), seen / 0.85)),
            0.7,
            0.25,
            "The two images share too little of the chamber to pin the pose down. Use images that show more of it.",
        ),
        Check(
            "chamber_match",
            float(on_core.sum() / max(covered.sum(), 1)),
            0.75,
            0.45,
            "The chamber in the echo does not land on the chamber in the scan. Check that both show the same "
            "phase of the same heart.",
        ),
        Check(
            "size_mismatch",
            max(
                growth,
                1 / growth,
                scan.pose.size / echo.pose.size / 1.15,
                echo.pose.size / scan.pose.size / 1.15,
            ),
            1.26,
            1.7,
            "The organ differs in size between the images by more than a heartbeat explains. Check both spacings.",
        ),
        Check(
            "length_mismatch",
            max(lengths) / min(lengths),
            1.2,
            1.8,
            "The chamber is much longer in one image than in the other. Check both spacings, and that neither "
            "image cuts it off.",
        ),
        Check(
            "jacobian_ratio",
            float(np.max(volume) / max(np.min(volume), 1e-3)),
            2.2,
            6,
            "The deformation squeezes some of the chamber far more than the rest. Try --rigid.",
        ),
    ]


def margin(lead: float) -> Check:
    return Check(
        "margin",
        lead,
        0.14,
        -0.15,
        "Another pose fits about as well or better, often a roll about the long axis. Check the right ventricle "
        "in the overlay; if it is wrong, give point pairs with --start.",
    )


def agreement(distance: float, limit: float) -> Check:
    return Check(
        "disagreement",
        distance,
        limit,
        4 * limit,
        "Independent fits end in different places, so the pose is only loosely determined. Check the overlay.",
    )


def core_points(prediction: Prediction) -> np.ndarray:
    """The voxels of the organ's core; at least the likeliest one."""
    core = prediction.region(prediction.roles.core)
    return prediction.grid.points(core >= min(0.5, core.max()))


def distance(one: Transform, other: Transform, points: np.ndarray) -> float:
    """How far apart two transforms put some points, on average."""
    return float(np.linalg.norm(one(points) - other(points), axis=1).mean())
