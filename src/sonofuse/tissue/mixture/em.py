"""Expectation-maximisation: one loop for every family, on weighted and possibly censored samples."""

from dataclasses import dataclass

import numpy as np

from sonofuse.tissue.mixture.families import Family
from sonofuse.tissue.mixture.samples import ABOVE, EXACT, Samples, first_centres, k_means, nearest

# A clipped value stands for a whole tail, which is integrated at these distances from the limit.
_LOG_STEP = 0.35
_TAIL = np.exp(np.arange(-8, 3.2, _LOG_STEP))
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Fit:
    weights: np.ndarray
    rows: np.ndarray
    log_likelihood: float
    """The mean over the samples."""
    iterations: int
    converged: bool


def k_means_starts(samples: Samples, classes: int) -> list[np.ndarray]:
    """Distinct divisions of the samples into classes, each (classes, samples). The first is the paper's."""
    order = np.argsort(samples.values)
    values, weights = samples.values[order], samples.counts.sum(0)[order]
    seeds = first_centres(values, weights, classes)
    divisions = [nearest(samples.values, c) for c in (k_means(values, weights, seeds[0]), *seeds[1:])]
    distinct = {members.tobytes(): members for members in divisions}.values()
    return [members == np.arange(classes)[:, None] for members in distinct]


def expectation_maximisation(
    family: Family,
    samples: Samples,
    start: np.ndarray,
    max_iterations: int,
    tolerance: float,
    priors: np.ndarray | None = None,
) -> Fit:
    """Fit from `start`, each class's share of each sample, until no parameter moves by `tolerance`.

    `priors` holds the classes' prior probabilities for each row of the counts, in place of their weights.
    """
    model = _Likelihood(family, samples)
    counts = samples.counts / samples.counts.sum()
    mean, sd = samples.mean_and_sd()
    gaps = np.diff(np.unique(samples.values))
    least_sd = max(0.3 * np.median(gaps) if len(gaps) else 0, 1e-4 * sd)  # no class sits on one grey level
    # The tolerance is in the grey levels of an 8-bit image, whatever the scale of this one.
    unit = 2.0 ** np.round(np.log2(np.hypot(mean, sd) / 90))
    limits = tolerance * unit ** np.array(family.dimensions)

    mass = (start + 1e-12) * counts.sum(0)
    weights = mass.sum(1)
    rows = family.maximise(
        family.start(len(mass)), family.axis(samples.values), mass / weights[:, None], least_sd
    )
    iterations, converged = 0, False
    while iterations < max_iterations and not converged:
        likelihood, _ = model.evaluate(rows)
        prior = weights[None] if priors is None else priors
        mass = likelihood * (prior.T @ (counts / (prior @ likelihood))) + _TINY
        before, weights_before, weights = rows, weights, mass.sum(1)
        rows = family.maximise(rows, model.axis, model.spread(mass / weights[:, None]), least_sd)
        converged = (abs(rows - before) < limits).all() and abs(weights - weights_before).max() < tolerance
        iterations += 1
    return Fit(weights, rows, log_likelihood(family, samples, weights, rows), iterations, bool(converged))


def log_likelihood(family: Family, samples: Samples, weights: np.ndarray, rows: np.ndarray) -> float:
    """The mean over the samples, where a clipped one counts the probability of its tail."""
    likelihood, peak = _Likelihood(family, samples).evaluate(rows)
    return float(np.average(np.log(weights @ likelihood) + peak, weights=samples.counts.sum(0)))


class _Likelihood:
    """Each class's likelihood of each sample: its density there, or the integral over a clipped tail."""

    def __init__(self, family: Family, samples: Samples) -> None:
        self.family, self.clipped = family, np.flatnonzero(samples.sides != EXACT)
        limits, sides = samples.values[self.clipped, None], samples.sides[self.clipped, None]
        if family.positive:
            distances = np.where(sides == ABOVE, 0.15, 1.0) * _TAIL
            nodes = limits * np.exp(sides * distances)
            widths = nodes * distances
        else:
            widths = 0.5 * samples.mean_and_sd()[1] * _TAIL * np.ones_like(limits)
            nodes = limits + sides * widths
        self.count, self.log_widths = len(samples.values), np.log(widths * _LOG_STEP)
        self.axis = family.axis(np.concatenate([samples.values, nodes.ravel()]))

    def evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Likelihoods (classes, samples) relative to each sample's highest, and the log of that."""
        logs = self.family.log_density(rows, self.axis)
        if len(self.clipped):
            tails = logs[:, self.count :].reshape(len(rows), *self.log_widths.shape) + self.log_widths
            top = tails.max(2, keepdims=True)
            tails = np.exp(tails - top)
            total = tails.sum(2, keepdims=True)
            self.tail_shares, logs = tails / total, logs[:, : self.count]
            logs[:, self.clipped] = (top + np.log(total))[..., 0]
        peak = logs.max(0)
        return np.exp(logs - peak), peak

    def spread(self, shares: np.ndarray) -> np.ndarray:
        """Move the shares of clipped samples into their tails, as the last `evaluate` expects them."""
        if not len(self.clipped):
            return shares
        tails = shares[:, self.clipped, None] * self.tail_shares
        shares[:, self.clipped] = 0
        return np.concatenate([shares, tails.reshape(len(shares), -1)], axis=1)
