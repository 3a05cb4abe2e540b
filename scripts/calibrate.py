"""Fit the curves of the error estimate to simulated registrations, by quantile regression."""

import json
from functools import partial

import numpy as np
from calibration_runs import Run, after_a_slip, subject_runs
from scipy import optimize, sparse

from sonofuse.core.parallel import own_threads
from sonofuse.models.subjects import draw
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.intensity.method import COMBINED, LC2
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.quality.calibration import CURVES, scale_free
from sonofuse.registration.quality.checks import MEANINGS
from sonofuse.registration.tracking.anchor import Anchor

SUBJECTS, STREAM = 260, 15
QUANTILES = {"expected": 0.5, "bound": 0.9}
KNOTS = (1, 25, 50, 75, 90, 97, 100)  # percentiles of a check, from its best value to its worst
SHRINKAGE = 8.0  # on each rise, in runs: a check must earn its place
# Another person's heart has no true error, but its bound must not be small.
STRANGER_ERROR, STRANGER_WEIGHTS = 12.0, {"expected": 0.0, "bound": 0.4}
_AS_FITTED = AnatomicalMethod(mirror_leads=(np.inf, np.inf))


def outcomes(run: Run, rng: np.random.Generator) -> list[tuple[str, dict, float]]:
    """The kind, the evidence and the true error of a registration, or of each frame that is followed from it."""
    first, *later = run.pairs
    if len(first.echo_points) < 20:
        return []
    scan = Target(first.scan, modality=run.options["modality"])
    method = (LC2 if scan.is_echo else COMBINED) if run.kind == "intensity" else _AS_FITTED
    with own_threads:
        found = [(first, method.align(Source(first.echo), scan, run.options.get("start"), rigid=False))]
        if later:
            anchor = Anchor.from_alignment(found.pop()[1], Source(first.echo))
            for pair in *later, after_a_slip(later[0], rng):
                alignment, anchor = anchor.follow(Source(pair.echo), rigid=False)
                found.append((pair, alignment))
    return [
        (run.kind, {check.name: check.value for check in checks}, pair.error(alignment.transform))
        for pair, alignment in found
        if (checks := alignment.estimate.checks) and len(pair.echo_points)
    ]


def subject_outcomes(kinds: tuple[str, ...], rng: np.random.Generator) -> list[tuple[str, dict, float]]:
    (slips,) = rng.spawn(1)
    return [row for run in subject_runs(rng) if run.kind in kinds for row in outcomes(run, slips)]


def fit_curves(rows: list[tuple[str, dict, float]]) -> dict:
    strangers = np.array([kind == "stranger" for kind, _, _ in rows])
    sizes = np.array([evidence["size"] for _, evidence, _ in rows])
    errors = np.where(strangers, STRANGER_ERROR, [error for _, _, error in rows])
    values = [scale_free(evidence, evidence["size"]) for _, evidence, _ in rows]
    knots, ramps = {}, []
    for name in (name for name in values[0] if name != "size"):
        worse = MEANINGS[name].sign * np.array([row[name] for row in values])
        knots[name] = at = np.unique(np.percentile(worse, KNOTS))
        ramps.append(np.clip((worse[:, None] - at[:-1]) / np.diff(at), 0, 1))
    fitted = {"usual": [], "checks": {name: {"at": MEANINGS[name].sign * at} for name, at in knots.items()}}
    for part, quantile in QUANTILES.items():
        weights = np.where(strangers, STRANGER_WEIGHTS[part], 1)
        usual, rises = _quantile_fit(np.hstack(ramps), np.log(errors / sizes), weights, quantile)
        for name, ramp in zip(knots, ramps, strict=True):
            own, rises = np.split(rises, [ramp.shape[1]])
            typical = np.median(ramp @ own)  # so that a term is 0 where its check is as usual
            fitted["checks"][name][part], usual = np.cumsum([0, *own]) - typical, usual + typical
        fitted["usual"].append(round(usual, 4))
    fitted["checks"] = {
        name: {key: np.round(row[:: MEANINGS[name].sign], 5).tolist() for key, row in curve.items()}
        for name, curve in fitted["checks"].items()
        if any(np.ptp(curve[part]) for part in QUANTILES)
    }
    return fitted


def _quantile_fit(
    ramps: np.ndarray, targets: np.ndarray, weights: np.ndarray, quantile: float
) -> tuple[float, np.ndarray]:
    """A linear programme in the constant, the rises, and the misses on either side."""
    count, width = ramps.shape
    costs = np.concatenate(
        [[0], [SHRINKAGE * (1 - quantile)] * width, quantile * weights, (1 - quantile) * weights]
    )
    design = sparse.hstack([np.ones((count, 1)), ramps, sparse.eye(count), -sparse.eye(count)])
    bounds = [(None, None)] + [(0, None)] * (width + 2 * count)
    found = optimize.linprog(costs, A_eq=design, b_eq=targets, bounds=bounds).x
    return found[0], found[1 : 1 + width]


def save(curves: dict) -> None:
    CURVES.write_text(json.dumps(curves, indent=1).replace("\n     ", "").replace("\n    ]", "]") + "\n")


def main() -> None:
    """A followed frame's evidence includes its first frame's estimate, so that is fitted last."""
    curves = json.loads(CURVES.read_text())
    for stage in (
        {"regions": ("regions", "stranger"), "intensity": ("intensity",)},
        {"following": ("following",)},
    ):
        drawn = draw(partial(subject_outcomes, sum(stage.values(), ())), STREAM, SUBJECTS)
        for name, kinds in stage.items():
            curves[name] = fit_curves([row for rows in drawn for row in rows if row[0] in kinds])
        save(curves)


if __name__ == "__main__":
    main()
