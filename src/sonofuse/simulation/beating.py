"""A beating heart under a drifting probe, with the truth about every frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sonofuse.anatomy.structures import LV
from sonofuse.core.bspline import BSpline
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image, sequence
from sonofuse.core.transforms import Affine, Chain, fit_rigid, rotation
from sonofuse.filters.morphology import erode
from sonofuse.simulation.body import Acquisition, Body
from sonofuse.simulation.echo import scan_echo
from sonofuse.simulation.pairs import SCANNERS, Pair

_NARROWING, _SHORTENING = 0.27, 0.14  # at end-systole: an ejection fraction of about a half
_SYSTOLE = 0.38  # of a heartbeat
_REACH = 1.25  # organ sizes, beyond which the chest hardly moves
_POINTS = 300


@dataclass(frozen=True, eq=False)
class Moment:
    """One frame. The points of its pair are the same pieces of endocardium in both images."""

    pair: Pair
    probe: Affine
    """From the echo to the scan, were the heart at rest."""
    contraction: float


@dataclass(frozen=True, eq=False)
class Heartbeat:
    """A subject whose scan shows end-diastole. Each frame is simulated when it is asked for."""

    body: Body
    scan: Acquisition
    seed: int
    vigour: float
    """1 for a normal heart, and 0 for one at rest."""
    echo_options: dict[str, Any]

    @classmethod
    def draw(
        cls, modality: str, rng: np.random.Generator, vigour: float = 1.0, **echo_options: Any
    ) -> Heartbeat:
        """The options are those of `scan_echo`."""
        body = Body.draw(rng)
        return cls(body, SCANNERS[modality](body, rng), int(rng.integers(1 << 32)), vigour, echo_options)

    def at(self, time: float) -> Moment:
        """The frame at a time in heartbeats, where whole numbers are end-diastole."""
        phase = np.interp(time % 1, (0, _SYSTOLE, 1), (0, 0.5, 1))
        contraction = self.vigour * float(np.sin(np.pi * phase) ** 2)
        drift, relaxation = self._drift(time), self._relaxation(contraction)
        moving = replace(self.body, to_canvas=Chain((drift, relaxation, self.body.to_canvas)))
        # The same draws give the same probe and window. Only the speckle is new.
        speckle = np.random.default_rng([self.seed, round(1e4 * abs(time))])
        echo = scan_echo(moving, np.random.default_rng(self.seed), speckle=speckle, **self.echo_options)
        cavity = echo.labels.volume == LV
        points = echo.image.grid.points(cavity & ~erode(cavity) & (echo.image.volume > 0))
        points = points[speckle.permutation(len(points))[:_POINTS]]
        placed, to_scan = drift(echo.to_body(points)), self.scan.to_body.inverse()
        pair = Pair(echo.image, self.scan.image, points, to_scan(relaxation(placed)))
        return Moment(pair, fit_rigid(points, to_scan(placed)), contraction)

    def _drift(self, time: float) -> Affine:
        """Breathing and an unsteady hand: up to 4° and 5 mm about and along each axis, over a few beats."""
        periods, offsets = np.random.default_rng(self.seed + 1).uniform((3, 0), (6, 1), (6, 2)).T
        waves = np.sin(2 * np.pi * (time / periods + offsets))
        return Affine.from_linear(rotation(np.radians(4) * waves[:3]), 5 * waves[3:], self.body.pose.centre)

    def _relaxation(self, contraction: float) -> BSpline:
        """From the contracted heart to the relaxed one: its cavity widens, its wall thins and its base rises."""
        pose, step = self.body.pose, self.body.pose.size / 12
        apex, _, septal, lateral, *_ = pose.frame.inverse()(self.body.landmarks)
        knots = Grid((49,) * 3, (step,) * 3, pose.centre - 24 * step)
        local = pose.frame.inverse()(knots.points())
        relaxed = np.linalg.norm(septal - lateral) / 2
        narrowed, shortening = relaxed * (1 - _NARROWING * contraction), _SHORTENING * contraction
        radii = np.maximum(np.hypot(local[:, 0], local[:, 1]), narrowed)
        widening = np.sqrt(1 + (relaxed**2 - narrowed**2) / radii**2) - 1  # rings of wall keep their area
        rise = np.maximum(local[:, 2] - apex[2], 0) * shortening / (1 - shortening)
        fade = np.exp(-((np.linalg.norm(local, axis=1) / (_REACH * pose.size)) ** 4))
        moves = fade[:, None] * np.column_stack([local[:, :2] * widening[:, None], rise])
        return BSpline(knots, (moves @ pose.axes.T).reshape(*knots.shape, 3))


def sequence_of(frames: list[Image]) -> Image:
    return sequence(frames.__getitem__, len(frames))
