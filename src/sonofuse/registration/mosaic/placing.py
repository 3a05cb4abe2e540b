"""Laying one echo on another, as exactly as their common speckle allows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, distance
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import erode
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import masked_gaussian
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.rigid import refine_rigid
from sonofuse.registration.engine.similarity import Level, LocalCorrelation
from sonofuse.registration.quality.estimate import Estimate
from sonofuse.registration.register import register

_ACROSS = 48  # voxels, where every shift is tried
_LEAST_OVERLAP = 0.12  # of the smaller view
_SAME_SPECKLE = 0.7  # a local correlation that only two cuts of one acquisition reach
_MOST_POINTS = 150_000
_REMEDY = "Check that the echoes have the right spacing and one phase, and share much of a chamber."


class Placing(NamedTuple):
    pose: Affine
    estimate: Estimate
    frame: int
    """Of a sequence: the one at the other echo's phase."""


def place(echo: Image, onto: Image) -> Placing:
    """Two windows on the heart share only its walls. Two parts of one volume share their speckle, and need no model."""
    if echo.frames == 1 and (pose := _by_speckle(echo, onto)):
        voxel = float(echo.grid.step.mean())
        return Placing(pose, Estimate(voxel / 4, voxel / 2), 0)
    fusion = register(echo, onto, modality="us", rigid=True)
    assert fusion.expected_error is not None and fusion.error_bound is not None
    # A fusion's remedies, such as point pairs, are not a mosaic's.
    cause = "".join(f"{reason.partition('. ')[0]}. {_REMEDY}" for reason in fusion.reasons[:1])
    estimate = Estimate(fusion.expected_error, fusion.error_bound, cause)
    return Placing(fusion.rigid, estimate, fusion.frame or 0)


def _by_speckle(echo: Image, onto: Image) -> Affine | None:
    step = float((onto.grid.step * onto.grid.size).prod() ** (1 / 3) / _ACROSS)
    sides = [replace(image, field_of_view=find_cone(image)) for image in (echo, onto)]
    pose, score = _best_shift(sides[0], sides[1], step), 0.0
    for blocks in step, step / 2, 0:
        ours, theirs = (_features(image, blocks) for image in sides)
        band = np.zeros(ours.known.shape, bool)
        band[:: 1 + np.count_nonzero(ours.known) // _MOST_POINTS] = True
        level = Level.from_band(
            ours, band, 10 * ours.grid.step.mean(), theirs, LocalCorrelation((1.0,), (0.02,))
        )
        before, (pose, score, *_) = pose, refine_rigid(level, pose)
        if score < _SAME_SPECKLE or distance(before, pose, echo.grid.middle_points) > 3 * step:
            return None
    return pose


def _features(image: Image, step: float) -> Features:
    assert image.field_of_view is not None
    (grey, grid), (share, _) = (
        shrink(volume, image.grid, step) for volume in (image.volume, image.field_of_view)
    )
    known = share > 0.99
    grey = masked_gaussian(grey / np.float32(grey[known].std() if known.any() else 1), known, 0.7)
    return Features.from_channels([grey], erode(known), grid)


def _best_shift(echo: Image, onto: Image, step: float) -> Affine:
    """With the axes as the headers have them. Every shift is tried at once, by Fourier transforms."""
    ours, theirs = _features(echo, step), _features(onto, step)
    corners = theirs.grid.to_indices(ours.grid.corners)
    size = np.ceil(np.ptp(corners, axis=0)) + 1
    turned = replace(theirs.grid, size=tuple(size), origin=theirs.grid.to_points(corners.min(axis=0)))
    sides = [
        (resample(ours.values[..., 0], ours.grid, turned), resample(ours.known, ours.grid, turned) > 0.99),
        (theirs.values[..., 0], theirs.known),
    ]
    shape, axes = tuple(np.add(turned.shape, theirs.grid.shape)), (0, 1, 2)
    details = [(grey - masked_gaussian(grey, known, 2)) * known for grey, known in sides]
    (a, aa, one), (b, bb, other) = (
        [np.fft.rfftn(volume.astype(np.float32), shape, axes) for volume in (detail, detail**2, known)]
        for detail, (_, known) in zip(details, sides, strict=True)
    )
    product, first, second, overlap = (
        np.fft.irfftn(left.conj() * right, shape, axes)
        for left, right in ((a, b), (aa, other), (one, bb), (one, other))
    )
    is_enough = overlap > _LEAST_OVERLAP * min(known.sum() for _, known in sides) + 1
    peak = np.unravel_index((is_enough * product / np.sqrt(np.abs(first * second) + 1e-6)).argmax(), shape)
    shift = np.where(np.less(peak, theirs.grid.shape), peak, np.subtract(peak, shape))[::-1]
    return Affine.from_linear(np.eye(3), theirs.grid.to_points(shift) - turned.origin)
