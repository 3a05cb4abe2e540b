"""The distributions of speckle: each supplies a density and a weighted maximum-likelihood step.

Rayleigh, Gamma and Nakagami are the generalized Gamma of Curiale et al. (eq. 16) with `v` or `p` held
fixed, so the four share their code. Parameters are arrays with a row for each class.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.parallel import inline, kernel

# Left free, p drifts to 0 on real echo, towards a log-normal whose `a` underflows.
_LEAST_POWER, _MOST_POWER = 0.2, 20.0
_LEAST_SHAPE = 0.02


@dataclass(frozen=True)
class Gaussian:
    """Rows are (mean, variance)."""

    name: str = "gaussian"
    free: int = 2
    positive: ClassVar = False
    dimensions: ClassVar = (1, 2)
    """The power of the grey level that each parameter scales with."""

    def start(self, classes: int) -> np.ndarray:
        return np.ones((classes, 2))

    def axis(self, values: np.ndarray) -> np.ndarray:
        """The values as `log_density` and `maximise` take them."""
        return values

    def log_density(self, rows: np.ndarray, axis: np.ndarray) -> np.ndarray:
        mean, variance = rows[:, :1], rows[:, 1:]
        return -0.5 * ((axis - mean) ** 2 / variance + np.log(2 * np.pi * variance))

    def maximise(self, rows: np.ndarray, axis: np.ndarray, shares: np.ndarray, least_sd: float) -> np.ndarray:
        """The best parameters for values whose `shares` sum to one in each class."""
        mean = shares @ axis
        variance = (shares * (axis - mean[:, None]) ** 2).sum(1)
        return np.array([mean, np.maximum(variance, least_sd**2)]).T

    def moments(self, row: np.ndarray) -> tuple[float, float]:
        """The mean and the standard deviation."""
        return row[0], math.sqrt(row[1])

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(rows[:, 0], np.sqrt(rows[:, 1]))

    def named(self, row: np.ndarray) -> dict[str, float]:
        return {"mean": row[0], "variance": row[1]}


@dataclass(frozen=True)
class GeneralizedGamma:
    """Rows are (a, v, p). A `shape` (v) or `power` (p) of 0 is fitted."""

    name: str = "gengamma"
    shape: float = 0.0
    power: float = 0.0
    positive: ClassVar = True
    dimensions: ClassVar = (1, 0, 0)

    @property
    def free(self) -> int:
        return 1 + (not self.shape) + (not self.power)

    def start(self, classes: int) -> np.ndarray:
        return np.tile([1.0, self.shape or 1.0, self.power or 1.0], (classes, 1))

    def axis(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, 1e-300))

    def log_density(self, rows: np.ndarray, axis: np.ndarray) -> np.ndarray:
        return _log_density(np.array(rows), axis)

    def maximise(self, rows: np.ndarray, axis: np.ndarray, shares: np.ndarray, least_sd: float) -> np.ndarray:
        return _maximise(np.array(rows), axis, shares, least_sd, self.shape, not self.power)

    def moments(self, row: np.ndarray) -> tuple[float, float]:
        a, v, p = row
        first, second = (math.lgamma(v + k / p) - math.lgamma(v) for k in (1, 2))
        mean = math.exp(math.log(a) + first)
        return mean, mean * math.sqrt(max(math.expm1(second - 2 * first), 0))

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rows[:, 0] * rng.gamma(rows[:, 1]) ** (1 / rows[:, 2])

    def named(self, row: np.ndarray) -> dict[str, float]:
        a, v, p = row
        return {
            "rayleigh": {"sigma": a / math.sqrt(2)},
            "gamma": {"alpha": v, "beta": a},
            "nakagami": {"m": v, "omega": v * a * a},
            "gengamma": {"a": a, "v": v, "p": p},
        }[self.name]


type Family = Gaussian | GeneralizedGamma
FAMILIES: dict[str, Family] = {
    "gamma": GeneralizedGamma("gamma", power=1.0),
    "gaussian": Gaussian(),
    "rayleigh": GeneralizedGamma("rayleigh", shape=1.0, power=2.0),
    "gengamma": GeneralizedGamma(),
    "nakagami": GeneralizedGamma("nakagami", power=2.0),
}


def family_named(name: str) -> Family:
    if (key := str(name).strip().lower()) not in FAMILIES:
        raise InputError(None, "There is no family {}", f"Choose one of {', '.join(FAMILIES)}.", repr(name))
    return FAMILIES[key]


@inline
def _digamma_gap(v: float) -> tuple[float, float]:
    """log v − ψ(v) and its derivative, by recurrence and the asymptotic series, without cancellation."""
    x, gap, slope = v, 0.0, 0.0
    while x < 10:
        gap, slope, x = gap + 1 / x, slope - 1 / (x * x), x + 1
    r = 1 / x
    gap += math.log(v * r) + r * (0.5 + r * (1 / 12 - r * r * (1 / 120 - r * r * (1 / 252 - r * r / 240))))
    slope += (1 / v - r) - r * r * (0.5 + r * (1 / 6 - r * r * (1 / 30 - r * r / 42)))
    return gap, slope


@kernel
def gamma_shape(gap: float) -> float:
    """The maximum-likelihood Gamma shape, given the log of the mean less the mean of the logs (eq. 14)."""
    return _gamma_shape(gap)


@inline
def _gamma_shape(gap: float) -> float:
    v = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # Minka's start
    for _ in range(3):
        value, slope = _digamma_gap(v)
        v = 1 / (1 / v + (value - gap) / (v * v * slope))
    return v


@kernel
def _log_density(rows: np.ndarray, logs: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), len(logs)))
    for k in range(len(rows)):
        log_a, v, p = math.log(rows[k, 0]), rows[k, 1], rows[k, 2]
        constant = math.log(p) - math.lgamma(v)
        for i in range(len(logs)):
            z = p * (logs[i] - log_a)
            out[k, i] = constant + v * z - logs[i] - math.exp(min(z, 600.0))
    return out


@inline
def _profile(
    logs: np.ndarray, shares: np.ndarray, centre: float, p: float, shape: float, least_cv: float
) -> tuple[float, float, float, float]:
    """At one power p: the best log-likelihood, its `a` and `v` (eq. 19, 20), and Newton's step in log p."""
    total = first = second = 0.0
    for i in range(len(logs)):
        y = logs[i] - centre
        term = shares[i] * math.exp(min(p * y, 600.0))
        total, first, second = total + term, first + term * y, second + term * y * y
    gap, first = math.log(total), first / total
    v = shape or max(_gamma_shape(max(gap, 0.5 * (p * least_cv) ** 2)), _LEAST_SHAPE)
    slope = 1 - p * v * first
    curvature = -p * v * first - p * p * (v * (second / total - first**2) + first**2 / _digamma_gap(v)[1])
    step = -slope / curvature if curvature < -abs(slope) else math.copysign(1.0, slope)
    likelihood = math.log(p) + v * (math.log(v) - 1 - gap) - math.lgamma(v)
    return likelihood, math.exp(centre + (gap - math.log(v)) / p), v, step


@kernel
def _maximise(
    rows: np.ndarray, logs: np.ndarray, shares: np.ndarray, least_sd: float, shape: float, fit_power: bool
) -> np.ndarray:
    """Eq. 18, climbing from the last p and never going down. The rows are overwritten."""
    for k in range(len(rows)):
        centre = 0.0
        for i in range(len(logs)):
            centre += shares[k, i] * logs[i]
        least_cv, p = min(max(least_sd / math.exp(centre), 1e-4), 0.5), rows[k, 2]
        best, a, v, step = _profile(logs, shares[k], centre, p, shape, least_cv)
        for _ in range(40 if fit_power else 0):
            trial = min(max(p * math.exp(step), _LEAST_POWER), _MOST_POWER)
            if abs(trial - p) < 1e-5 * p:
                break
            found = _profile(logs, shares[k], centre, trial, shape, least_cv)
            if found[0] > best:
                p, (best, a, v, step) = trial, found
            else:
                step /= 4
        rows[k, 0], rows[k, 1], rows[k, 2] = a, v, p
    return rows
