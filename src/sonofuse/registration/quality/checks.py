"""The checks on a registration that rests on two edge models."""

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.transforms import Affine, Transform
from sonofuse.filters.resample import sample
from sonofuse.models.detection import RECOGNISED, SURE, Detection
from sonofuse.registration.engine.bspline import jacobians
from sonofuse.registration.engine.similarity import Match
from sonofuse.registration.quality.verdict import Check

_USUAL_MATCH = 0.85  # of two models' cavities, where the pose is right
_LOCATOR_ERROR = 1.15  # between two estimates of one size


def recognition(side: str, confidence: float, failed: float = RECOGNISED - 2) -> Check:
    return Check(
        f"{side}_confidence",
        confidence,
        SURE,
        failed,
        f"The model is not sure that the {side} shows the organ that it knows: for the bundled models, the "
        "heart. Check the image, its modality and its spacing.",
    )


def anatomy(echo: Detection, scan: Detection, transform: Transform) -> list[Check]:
    """Whether both models found the organ, and whether the transform lays one on the other."""
    ours, theirs = echo.prediction, scan.prediction
    inside = ours.pool_points[:: 1 + len(ours.pool_points) // 3000]
    landed, growth = transform(inside), _growth(transform, inside)
    covered = sample(theirs.known, theirs.grid, landed) > 0.5
    whole_cavity = len(ours.pools) == 1 or not theirs.is_heart
    rows = [(ours.roles.cavity, theirs.roles.cavity)] if whole_cavity else [(row, row) for row in ours.pools]
    alike = sum(
        (sample(ours.probability(row), ours.grid, inside) > 0.3)
        * sample(theirs.probability(other), theirs.grid, landed)
        for row, other in rows
    )
    on_cavity, overlap = np.greater(alike, 0.5), covered.mean()
    if whole_cavity:
        shared = on_cavity.mean() * len(ours.pool_points) * ours.grid.step.prod() * np.median(growth)
        overlap = min(overlap, shared / (len(theirs.pool_points) * theirs.grid.step.prod()) / _USUAL_MATCH)
    return [
        recognition("echo", echo.confidence),
        recognition("scan", scan.confidence),
        Check(
            "overlap",
            float(overlap),
            0.7,
            0.25,
            "The two images share too little of the chamber to pin the pose down. Use images that show more of it; "
            "or, if you gave --start, check that it puts them together.",
        ),
        Check(
            "chamber_match",
            float(on_cavity.sum() / max(covered.sum(), 1)),
            0.68,
            0.45,
            "The chamber in the echo does not land on the chamber in the scan. Check that both show the same "
            "phase of the same heart.",
        ),
        Check(
            "jacobian_ratio",
            float(growth.max() / growth.min()),
            3,
            8,
            "The deformation squeezes some of the chamber far more than the rest. Try --rigid.",
        ),
    ]


def proportions(echo: Detection, scan: Detection, transform: Transform) -> list[Check]:
    """Whether the two organs are of one size and shape. A wrong spacing shows here."""
    cavities = echo.prediction.pool_points, scan.prediction.pool_points
    fitted = np.median(_growth(transform, cavities[0])) ** (1 / 3)
    located = max(scan.pose.size / echo.pose.size, echo.pose.size / scan.pose.size) / _LOCATOR_ERROR
    lengths = [
        np.std(cavity @ at.pose.axes[:, 2]) + 1 for cavity, at in zip(cavities, (echo, scan), strict=True)
    ]
    if len(echo.prediction.pools) > 1:  # the LV's size and length are guesses
        located, lengths = 1, [1, 1]
    return [
        Check(
            "size_mismatch",
            float(max(fitted, 1 / fitted, located)),
            1.26,
            1.7,
            "The organ differs in size between the images by more than a heartbeat explains. Check both spacings.",
        ),
        Check(
            "length_mismatch",
            float(max(lengths) / min(lengths)),
            1.15,
            1.8,
            "The chamber is much longer in one image than in the other. Check both spacings, the phase, and that "
            "neither image cuts it off.",
        ),
    ]


def roll(echo: Detection, scan: Detection, linear: Affine) -> Check:
    """A nearly round chamber can fit well when rolled, so the models' own idea of the roll must agree."""
    degrees = abs(float(np.degrees(roll_between(echo.prediction.pose, scan.prediction.pose, linear))))
    return Check(
        "roll_mismatch",
        degrees if len(echo.prediction.pools) == 1 else 0.0,
        55,
        360,
        "The result is rolled about the long axis, away from where the models see the right ventricle. Check that "
        "in the overlay; if it is wrong, give point pairs with --start.",
    )


def rigidity(left_over: float) -> Check:
    return Check(
        "contraction_left",
        left_over,
        3.5,
        100,
        "The organ differs in shape between the images, and a rigid result leaves that as error. Drop --rigid.",
    )


def inliers(match: Match, transform: Transform) -> Check:
    """The share of the echo's walls whose last channel, the grey values, resembles the scan's there."""
    sizes, first = np.diff(match.cells), match.cells[:-1]
    echo, scan = match.values[:, -1], match.scan.at(transform(match.points))[0][:, -1]
    echo, scan = (
        values - np.repeat(np.add.reduceat(values, first) / sizes, sizes) for values in (echo, scan)
    )
    both, ours, theirs = (np.add.reduceat(product, first) for product in (echo * scan, echo**2, scan**2))
    return Check(
        "inliers",
        float(sizes[both > 0.6 * np.sqrt(ours * theirs) + 1e-3 * sizes].sum() / max(sizes.sum(), 1)),
        0.25,
        0.04,
        "Few of the echo's walls look like the scan's where they land. Check that the echo shows the chamber.",
    )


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


def roll_between(echo: Pose, scan: Pose, linear: Affine) -> float:
    """The angle about the long axis, in radians, that a transform leaves between two poses."""
    x, y, _ = np.linalg.solve(linear.linear, scan.axes[:, 0]) @ echo.axes
    return float(np.arctan2(y, x))


def distance(one: Transform, other: Transform, points: np.ndarray) -> float:
    """How far apart two transforms put some points, on average."""
    return float(np.linalg.norm(one(points) - other(points), axis=1).mean())


def _growth(transform: Transform, points: np.ndarray) -> np.ndarray:
    """The change of volume at a few hundred of the points."""
    return np.maximum(jacobians(transform, points[:: 1 + len(points) // 400]), 1e-3)
