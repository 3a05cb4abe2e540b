"""The simulated registrations on which the error estimate is calibrated, the ones that go wrong included."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonofuse.core.transforms import Affine, rotation
from sonofuse.evaluation.starts import any_start, near_start, with_pose
from sonofuse.simulation.beating import Heartbeat
from sonofuse.simulation.body import Body
from sonofuse.simulation.echo import scan_echo
from sonofuse.simulation.pairs import SCANNERS, Pair, pair_between
from sonofuse.simulation.probe import ZOOMED

_SPACING, _ZOOMED_SPACING = 1.7, 1.1  # mm: simulating any finer would be lost at the working resolution


class Run(NamedTuple):
    kind: str
    pairs: tuple[Pair, ...]
    """One, or the frames of a sequence."""
    options: dict


def subject_runs(rng: np.random.Generator) -> list[Run]:
    return list(_runs(rng))


def _runs(rng: np.random.Generator) -> Iterator[Run]:
    u, body, modality = rng.uniform, Body.draw(rng), "mr" if rng.uniform() < 0.65 else "ct"
    scan, options = SCANNERS[modality](body, rng, _SPACING), {"modality": modality}

    def echo(view, of=body, **window):
        spacing = _ZOOMED_SPACING if view in ZOOMED else _SPACING
        return scan_echo(of, rng, spacing, view=view, strain=u(1, 4), **window)

    def pair(view, **window):
        return pair_between(echo(view, **window), scan, rng, view in ZOOMED)

    elsewhere = ("parasternal", "transoesophageal", "apical") if modality == "mr" else ZOOMED
    seen = echo("apical", flaws=u(0, 0.7), missing_wall=False)
    plain = pair_between(seen, scan, rng)
    others = [pair("apical", flaws=u(0.3, 1), missing_wall=True), pair(str(rng.choice(elsewhere)))]
    if modality == "ct":
        others.append(pair(str(rng.choice(("transoesophageal", *ZOOMED)))))
    for one in plain, *others:
        yield Run("regions", (_posed(one, any_start(rng)),), options)

    fault = rng.integers(4)
    if fault < 2:  # another person's heart, which has no true error
        stranger = echo(str(rng.choice(("apical", "apical", *elsewhere))), Body.draw(rng), flaws=u(0, 0.6))
        yield Run("stranger", (replace(plain, echo=stranger.image),), options)
    elif fault == 2:  # a wrong spacing, along one axis or all
        factors = np.exp(
            rng.choice((-1, 1)) * u(0.15, 0.5) * (np.eye(3)[rng.integers(3)] if u() < 0.5 else np.ones(3))
        )
        yield Run("regions", (_posed(plain, Affine.from_linear(np.diag(factors))),), options)
    else:
        yield Run("regions", (plain,), options | {"start": _start(plain, rng, degrees=(20, 150))})

    window = {"view": str(rng.choice(("apical", *elsewhere))), "spacing": _SPACING}
    heart = Heartbeat(body, scan, int(rng.integers(1 << 32)), u(0.3, 1.1), window)
    frames = tuple(heart.at(time).pair for time in (u(0.8, 1.1), u(1.1, 1.25), u(1.3, 1.45)))
    yield Run("following", frames, options)
    yield Run("regions", frames[rng.integers(1, 3) :][:1], options)

    # Methods that need no model, from a start within their reach or beyond it, on a scan or on a second echo.
    target = pair_between(echo("apical"), seen, rng) if u() < 0.3 else rng.choice([plain, *others])
    options = {"modality": "us" if target.scan is seen.image else modality}
    yield Run(
        "intensity", (target,), options | {"start": _start(target, rng, (0, 25) if u() < 0.75 else (25, 90))}
    )


def after_a_slip(pair: Pair, rng: np.random.Generator) -> Pair:
    """The next frame as if the probe had jumped, which following may not keep up with."""
    turn, shift = rng.normal(0, 0.5, 3) * rng.uniform(), rng.normal(0, 25, 3) * rng.uniform()
    return _posed(pair, Affine.from_linear(rotation(turn), shift, pair.echo.grid.centre))


def _start(pair: Pair, rng: np.random.Generator, degrees: tuple[float, float]) -> Affine:
    if len(pair.echo_points) < 3:
        return Affine()
    return near_start(pair.echo_points, pair.scan_points, rng, degrees, (0, 15))


def _posed(pair: Pair, pose: Affine) -> Pair:
    return replace(pair, echo=with_pose(pair.echo, pose), echo_points=pose(pair.echo_points))
