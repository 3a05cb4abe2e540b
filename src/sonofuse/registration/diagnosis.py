"""Testing the common causes of a poor fit: undo one, register again, and see whether the fit becomes sound."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, distance
from sonofuse.models.detection import ABSENT, SURE, Detection
from sonofuse.registration.methods.anatomical.method import MIRRORED
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.plan import Plan

_BETTER = 0.6  # a cause is named if undoing it leaves this share of the expected error, or less
_SUSPECT = 1.16  # a ratio of two models' sizes that their own errors rarely reach
_USUAL_EXTENT, _LIKELY_EXTENTS = 160.0, (60.0, 260.0)  # of an echo of the heart, in mm


class _Trial(NamedTuple):
    cause: str
    plan: Plan
    echo: Source
    change: Affine = Affine()
    """Of the echo's points."""


def diagnose(plan: Plan, echo: Source, found: Alignment) -> Alignment:
    """The same result, with its cause if a test finds one. It is then as far off as it is from the sound fit."""
    if found.estimate.verdict == "good":
        return found
    for trial in _trials(plan, echo, found):
        try:
            other = trial.plan.align(trial.echo)
        except InputError:  # the changed image may be one that no model takes
            continue
        sound, own = other.estimate, found.estimate
        is_recognised = bool(other.echo and not found.echo)
        is_sound = sound.verdict != "failed" and sound.cause != MIRRORED
        if is_sound and (is_recognised or sound.expected_error < _BETTER * own.expected_error):
            probes = echo.image.grid.middle_points
            probes = trial.change.inverse()(other.echo.prediction.wall_points) if other.echo else probes
            gap = distance(found.transform, Chain((trial.change, other.transform)), probes)
            if gap > sound.error_bound:
                wider = replace(sound, checks=own.checks).plus(gap, trial.cause)
                return replace(found, estimate=wider.doubted(trial.cause))
    return found


def _trials(plan: Plan, echo: Source, found: Alignment) -> Iterator[_Trial]:
    has_failed, scan = found.estimate.verdict == "failed", plan.scan
    if plan.start and distance(plan.start, plan.start.inverse(), echo.image.grid.middle_points) > 1:
        cause = (
            "The start seems to lead from the scan to the echo. Give the echo-to-scan transform, or the echo's "
            "points first."
        )
        yield _Trial(cause, replace(plan, start=plan.start.inverse()), echo)
    if not (found.echo or plan.method.name == "auto"):
        return
    in_scan = found.scan or _detection(scan)
    if in_scan and in_scan.confidence > SURE and (factor := _likely_factor(plan, echo, in_scan)):
        cause = (
            f"The spacing seems wrong: the images fit once the echo's is multiplied by {factor:.2g}. "
            "Give the right one with --echo-spacing or --scan-spacing."
        )
        change = Affine.from_linear(factor * np.eye(3), about=echo.image.grid.centre)
        yield _Trial(cause, plan, _changed(plan, echo.image, change), change)
    if has_failed or not (in_scan and in_scan.confidence > 2 * SURE):
        volume = scan.image.volume.astype(np.float32)
        image = replace(scan.image, volume=volume.max() + volume.min() - volume, companions=())
        inverted = Target(image, scan.own_model, scan.mask, scan.stated_modality)
        if (seen := _detection(inverted)) and seen.confidence > SURE + max(
            in_scan.confidence if in_scan else 0, 0
        ):
            cause = (
                "The scan's grey values seem inverted, with dark for bright. Export it again without that."
            )
            yield _Trial(cause, replace(plan, scan=inverted), echo)


def _likely_factor(plan: Plan, echo: Source, scan: Detection) -> float | None:
    """By which the echo would have to grow for its heart to be as large as the scan's."""
    factor, extent = 1.0, float(np.median(echo.image.grid.step * echo.image.grid.size))
    if not _LIKELY_EXTENTS[0] < extent < _LIKELY_EXTENTS[1]:
        factor = _USUAL_EXTENT / extent
    for _ in range(2):  # a model draws an unusual size towards the usual one
        trial = echo if factor == 1 else _changed(plan, echo.image, Affine.from_linear(factor * np.eye(3)))
        if not (seen := _detection(trial)) or seen.confidence < ABSENT:
            return None
        factor *= scan.pose.size / seen.pose.size
        if 1 / _SUSPECT < factor < _SUSPECT:
            return None
    return factor


def _changed(plan: Plan, echo: Image, change: Affine) -> Source:
    def moved(image: Image) -> Image:
        return replace(image, grid=image.grid.moved(change.matrix))

    return Source(moved(echo), plan.echo_model, plan.echo_mask and moved(plan.echo_mask))


def _detection(side: Source | Target) -> Detection | None:
    try:
        return side.detection
    except InputError:
        return None
