"""A mixture of speckle distributions, for plain arrays and for images."""

import json
import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.errors import InputError
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import FilePath, parsing, read_text
from sonofuse.tissue.mixture.em import Fit, expectation_maximisation, k_means_starts
from sonofuse.tissue.mixture.families import family_named
from sonofuse.tissue.mixture.samples import Samples

MOST_CLASSES = 32
_MOST_AUTO_CLASSES = 6
_INDEPENDENT_SAMPLES = 1000  # BIC counts no more: with millions of voxels it would add classes without end
_FORMAT = 1


class Mixture:
    """A mixture of speckle distributions of one family, with the methods of scikit-learn's mixtures.

    Its classes are sorted by their means, darkest first.

    Parameters
    ----------
    family : {"gamma", "gaussian", "rayleigh", "gengamma", "nakagami"}, optional
        The distribution of each class.
    classes : int or "auto", optional
        How many. `auto` chooses from 1 to 6 by the Bayesian information criterion.
    max_iterations : int, optional
        Fitting stops after this many at the latest, and `converged` is then false.
    tolerance : float, optional
        Fitting stops when no parameter moves by more, in the grey levels of an 8-bit image.

    Raises
    ------
    InputError
        If an option is unknown or out of range.

    References
    ----------
    Curiale, Vegas-Sánchez-Ferrero and Aja-Fernández. Probabilistic Tissue Characterization for Ultrasound
    Images. Insight Journal, 2015.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> values = np.append(rng.gamma(4, 6, 6000), rng.gamma(12, 11, 4000))
    >>> mixture = sf.Mixture("gamma").fit(values)
    >>> mixture.weights.round(1).tolist(), mixture.predict([20, 150]).tolist()
    ([0.6, 0.4], [0, 1])
    """

    def __init__(
        self,
        family: str = "gamma",
        classes: int | str = 2,
        *,
        max_iterations: int = 2000,
        tolerance: float = 1e-4,
    ) -> None:
        self._family = family_named(family)
        if classes != "auto" and not (isinstance(classes, Integral) and 1 <= int(classes) <= MOST_CLASSES):
            raise InputError(
                None,
                "classes is {}",
                f"Give a whole number from 1 to {MOST_CLASSES}, or auto.",
                repr(classes),
            )
        if not max_iterations >= 1:
            raise InputError(None, "max_iterations is {}", "Give 1 or more.", max_iterations)
        if not tolerance >= 0:
            raise InputError(None, "tolerance is {}", "Give 0 or more, such as 0.001.", tolerance)
        self._wanted, self._stopping = classes, (max_iterations, tolerance)
        self._fit: Fit | None = None
        self.provenance = Provenance()

    def fit(self, x: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Mixture:
        """Fit from several starts, and keep the best. Piles at either end count as clipped values.

        Parameters
        ----------
        x : array of any shape
            Grey levels or amplitudes.
        y : None
            Ignored, as in scikit-learn.
        sample_weight : array of the same size, optional
            How much each value counts.

        Returns
        -------
        Mixture
            This one, fitted.
        """
        values = _numbers(x, "The values")
        weights = None if sample_weight is None else _numbers(sample_weight, "The sample weights")
        if weights is not None and (weights.size != values.size or weights.min() < 0 or not weights.any()):
            raise InputError(
                None,
                "The sample weights do not fit the values",
                f"Give {values.size:d} sample weights: none negative, and not all zero.",
            )
        if self._family.positive and (values.min() < 0 or not values.any()):
            raise InputError(
                None, "The {} family holds only positive values", "Use family='gaussian'.", self.family
            )
        return self.fit_samples(Samples.from_values(values, weights).censored(self._family.positive))

    def fit_samples(self, samples: Samples, *, paper: bool = False, fewest: int = 1) -> Mixture:
        """Fit to a histogram. The `paper` has one start. Automatic classes number at least `fewest`."""
        best, lowest = None, math.inf
        choices = range(fewest, _MOST_AUTO_CLASSES + 1) if self._wanted == "auto" else [int(self._wanted)]
        for classes in choices:
            if len(samples.values) < max(classes, 2):
                break
            fits = [
                expectation_maximisation(self._family, samples, start, *self._stopping)
                for start in k_means_starts(samples, classes)[: 1 if paper else None]
            ]
            fit = max(fits, key=lambda fit: fit.log_likelihood)
            if (criterion := self._bic(fit, samples.counts.sum())) >= lowest:
                break
            best, lowest = fit, criterion
        if best is None:
            raise InputError(
                None,
                f"{len(samples.values):d} distinct values are too few for {choices[0]:d} classes",
                "Give more values, or ask for fewer classes.",
            )
        return self._take(best)

    def fit_in_context(self, samples: Samples, priors: np.ndarray) -> Mixture:
        """Fit to samples whose surroundings give each class a prior, so that no class can swallow another."""
        start = priors.T @ samples.counts / samples.counts.sum(0)
        return self._take(expectation_maximisation(self._family, samples, start, *self._stopping, priors))

    def predict_proba(self, x: ArrayLike) -> np.ndarray:
        """Each class's posterior by Bayes' rule.

        Parameters
        ----------
        x : array of any shape
            Grey levels or amplitudes.

        Returns
        -------
        array of shape (values, classes)
        """
        return softmax(self._log_joint(x)).T

    def predict(self, x: ArrayLike) -> np.ndarray:
        """The likeliest class of each value.

        Parameters
        ----------
        x : array of any shape
            Grey levels or amplitudes.

        Returns
        -------
        int array of shape (values,)
            Counted from 0, as the columns of `predict_proba` are.
        """
        return self._log_joint(x).argmax(0)

    def score_samples(self, x: ArrayLike) -> np.ndarray:
        """The log of the mixture's density at each value.

        Parameters
        ----------
        x : array of any shape
            Grey levels or amplitudes.

        Returns
        -------
        array of shape (values,)
        """
        scores = np.logaddexp.reduce(self._log_joint(x))
        return np.where(self._family.positive & (np.ravel(x) < 0), -np.inf, scores)

    def score(self, x: ArrayLike) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        x : array of any shape
            Grey levels or amplitudes.

        Returns
        -------
        float
        """
        return float(self.score_samples(x).mean())

    def sample(self, n_samples: int = 1, random_state: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw random values.

        Parameters
        ----------
        n_samples : int, optional
            How many.
        random_state : int, optional
            The seed.

        Returns
        -------
        values, classes : arrays of shape (n_samples,)
            The class of each value is counted from 0.
        """
        rng = np.random.default_rng(random_state)
        members = rng.choice(self.classes, n_samples, p=self.weights / self.weights.sum())
        return self._family.draw(self._fitted.rows[members], rng), members

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """Each class's own log density, as (classes, values)."""
        return self._family.log_density(self._fitted.rows, self._family.axis(np.asarray(values, float)))

    def ordered_evidence(self, values: np.ndarray) -> np.ndarray:
        """Log-likelihoods, up to a constant, in which a brighter value never favours a darker class.

        A wide class wins in both tails. Here each ratio of neighbouring classes is held where it turns back.

        Parameters
        ----------
        values : array of shape (n,)
            In ascending order.

        Returns
        -------
        array of shape (classes, n)
        """
        ratios = np.diff(self.log_densities(values), axis=0)
        for ratio, middle in zip(ratios, (self.means[1:] + self.means[:-1]) / 2, strict=True):
            pivot = min(int(np.searchsorted(values, middle)), len(values) - 1)
            ratio[pivot:] = np.maximum.accumulate(ratio[pivot:])
            ratio[pivot::-1] = np.minimum.accumulate(ratio[pivot::-1])
        return np.cumsum([np.zeros(len(values)), *np.clip(ratios, -200, 200)], axis=0)

    @property
    def family(self) -> str:
        return self._family.name

    @property
    def classes(self) -> int:
        return len(self.weights)

    @property
    def weights(self) -> np.ndarray:
        return self._fitted.weights.copy()

    @property
    def means(self) -> np.ndarray:
        return np.array([self._family.moments(row)[0] for row in self._fitted.rows])

    @property
    def deviations(self) -> np.ndarray:
        return np.array([self._family.moments(row)[1] for row in self._fitted.rows])

    @property
    def parameters(self) -> list[dict[str, float]]:
        """Each class's parameters, under the names that the literature gives them."""
        return [{k: float(v) for k, v in self._family.named(row).items()} for row in self._fitted.rows]

    @property
    def log_likelihood(self) -> float:
        """The mean over the samples that were fitted."""
        return self._fitted.log_likelihood

    @property
    def iterations(self) -> int:
        return self._fitted.iterations

    @property
    def converged(self) -> bool:
        return self._fitted.converged

    def bic(self, count: float) -> float:
        """The criterion for a fit to `count` correlated samples. Lower is better."""
        return self._bic(self._fitted, count)

    def save(self, path: FilePath) -> None:
        """Write the fitted mixture as JSON.

        Parameters
        ----------
        path : path
            The file to write.
        """
        with staged_file(path, self) as staged:
            staged.write_text(json.dumps(self.to_record(), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: FilePath) -> Mixture:
        """Read what `save` wrote.

        Parameters
        ----------
        path : path
            Such as the mixture.json of a tissue result.

        Returns
        -------
        Mixture
        """
        with parsing(path, "a sonofuse mixture"):
            mixture = cls.from_record(json.loads(read_text(path)), str(path))
        mixture.provenance = provenance_of(path)
        return mixture

    def to_record(self) -> dict[str, Any]:
        """The contents of `mixture.json`."""
        return {
            "mixture_format": _FORMAT,
            "family": self.family,
            "weights": self.weights.tolist(),
            "means": self.means.tolist(),
            "parameters": self.parameters,
            "log_likelihood": self.log_likelihood,
            "iterations": self.iterations,
            "converged": self.converged,
            "rows": self._fitted.rows.tolist(),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any], name: str) -> Mixture:
        """The mixture that `to_record` describes."""
        if record.get("mixture_format") != _FORMAT:
            raise InputError(name, f"is not a mixture of format {_FORMAT}", "Name a result's mixture.json.")
        weights, rows = np.array(record["weights"], float), np.array(record["rows"], float)
        mixture = cls(record["family"], len(weights))
        positive = np.append(weights, rows[:, 0 if mixture._family.positive else 1 :])
        shaped = rows.shape == mixture._family.start(len(weights)).shape
        if not (
            shaped and np.isfinite(rows).all() and (positive > 0).all() and abs(weights.sum() - 1) < 1e-3
        ):
            raise InputError(name, "holds impossible parameters", "Fit the mixture again.")
        fit = Fit(
            weights, rows, float(record["log_likelihood"]), int(record["iterations"]), record["converged"]
        )
        return mixture._take(fit)

    def __repr__(self) -> str:
        if self._fit is None:
            return f"Mixture({self.family}, {self._wanted} classes, not fitted)"
        state = "converged in" if self.converged else "NOT converged after"
        lines = [f"Mixture({self.family}, {state} {self.iterations} iterations)"]
        for number, (weight, named) in enumerate(zip(self.weights, self.parameters, strict=True), 1):
            values = ", ".join(f"{k} {v:.4g}" for k, v in ({"mean": self.means[number - 1]} | named).items())
            lines.append(f"  class {number}: weight {weight:.3f}, {values}")
        return "\n".join(lines)

    @property
    def _fitted(self) -> Fit:
        if self._fit is None:
            raise InputError(None, "This mixture is not fitted yet", "Call .fit(values) first.")
        return self._fit

    def _take(self, fit: Fit) -> Mixture:
        order = np.argsort([self._family.moments(row)[0] for row in fit.rows])
        self._fit = Fit(
            fit.weights[order], fit.rows[order], fit.log_likelihood, fit.iterations, fit.converged
        )
        return self

    def _bic(self, fit: Fit, count: float) -> float:
        count = min(count, _INDEPENDENT_SAMPLES) if count > 10 else _INDEPENDENT_SAMPLES  # or mere shares
        return (len(fit.weights) * (self._family.free + 1) - 1) * math.log(
            count
        ) - 2 * count * fit.log_likelihood

    def _log_joint(self, x: ArrayLike) -> np.ndarray:
        return self.log_densities(_numbers(x, "The values")) + np.log(self.weights)[:, None]


def softmax(logs: np.ndarray) -> np.ndarray:
    """Probabilities along the first axis."""
    odds = np.exp(logs - logs.max(0))
    return odds / odds.sum(0)


def _numbers(x: ArrayLike, what: str) -> np.ndarray:
    values = np.ravel(x)
    if values.dtype.kind not in "biuf" or not values.size or not np.isfinite(values).all():
        raise InputError(None, "{} must be finite numbers, and at least one", "Leave out any NaN.", what)
    return values
