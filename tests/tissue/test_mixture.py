import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from sonofuse import InputError, Mixture
from sonofuse.tissue.lookup import look_up
from sonofuse.tissue.mixture.families import FAMILIES, gamma_shape
from sonofuse.tissue.mixture.samples import Samples

SCIPY = {
    "gaussian": lambda mean, variance: stats.norm(mean, variance**0.5),
    "rayleigh": lambda sigma: stats.rayleigh(scale=sigma),
    "gamma": lambda alpha, beta: stats.gamma(alpha, scale=beta),
    "nakagami": lambda m, omega: stats.nakagami(m, scale=omega**0.5),
    "gengamma": lambda a, v, p: stats.gengamma(v, p, scale=a),
}
TRUTHS = [
    ("gaussian", (40, 100), (120, 900)),
    ("rayleigh", (10,), (60,)),
    ("gamma", (4, 6), (12, 11)),
    ("nakagami", (0.8, 400), (3, 14000)),
    ("gengamma", (10, 2, 2.5), (100, 1.5, 4)),
]


def draw(family, classes, rng, count=200_000):
    parts = zip(classes, (0.6, 0.4), strict=True)
    return np.concatenate([SCIPY[family](*c).rvs(int(w * count), random_state=rng) for c, w in parts])


def table(mixture):
    return np.array([list(named.values()) for named in mixture.parameters])


@pytest.mark.parametrize(("family", "dark", "bright"), TRUTHS)
def test_each_family_recovers_scipys_parameters_and_density(family, dark, bright, rng):
    mixture = Mixture(family).fit(draw(family, (dark, bright), rng))
    assert mixture.converged
    assert table(mixture) == pytest.approx(np.array([dark, bright]), rel=0.06)
    assert mixture.weights == pytest.approx([0.6, 0.4], abs=0.01)
    x, classes = np.linspace(1, 200, 50), [SCIPY[family](**named) for named in mixture.parameters]
    joint = np.array([c.pdf(x) for c in classes]).T * mixture.weights
    assert mixture.score_samples(x) == pytest.approx(np.log(joint.sum(1)))
    assert mixture.predict_proba(x[:, None]) == pytest.approx(joint / joint.sum(1, keepdims=True))
    assert np.c_[mixture.means, mixture.deviations] == pytest.approx(
        np.array([[c.mean(), c.std()] for c in classes])
    )
    values, members = mixture.sample(4000, random_state=0)
    assert stats.kstest(values[members == 1], classes[1].cdf).pvalue > 0.001


@pytest.mark.parametrize("p", [0.5, 1, 2.5, 4])
def test_the_generalized_gamma_finds_its_power(p, rng):
    values = stats.gengamma(2, p, scale=30).rvs(400_000, random_state=rng)
    a, *shapes = table(Mixture("gengamma", 1).fit(values))[0]
    assert shapes == pytest.approx([2, p], rel=0.03)
    assert a == pytest.approx(30, rel=0.05 / p)  # it is the 1/p-th power of a Gamma's scale


def test_the_gaussian_fit_is_scikit_learns(rng):
    values = draw("gaussian", [(50, 100), (90, 900)], rng, 5000)
    theirs = GaussianMixture(2, tol=1e-9, max_iter=1000, random_state=0).fit(values[:, None])
    assert Mixture("gaussian").fit(values).means == pytest.approx(np.sort(theirs.means_.ravel()), rel=1e-3)


@given(st.floats(0.03, 1e5))
def test_gamma_shape_inverts_scipys_digamma(shape):
    assert gamma_shape(np.log(shape) - special.digamma(shape)) == pytest.approx(shape, rel=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_likelihood_never_falls_and_a_short_fit_says_so(family, rng):
    samples = Samples.from_values(draw("gamma", [(6, 8), (9, 10)], rng, 5000))
    fits = [
        Mixture(family, max_iterations=n, tolerance=0).fit_samples(samples, paper=True) for n in range(1, 12)
    ]
    assert np.diff([fit.log_likelihood for fit in fits]).min() > -1e-12
    assert "NOT converged" in repr(fits[0])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_unit_of_the_values_does_not_matter(scale, rng):
    values = draw("gamma", [(6, 8), (9, 14)], rng, 20_000)
    assert Mixture().fit(values * scale).means / scale == pytest.approx(Mixture().fit(values).means, rel=2e-3)


def test_weights_count_as_repeats(rng):
    values = draw("gamma", [(4, 6), (12, 11)], rng, 20_000).round() + 1
    levels, counts = np.unique(values, return_counts=True)
    assert table(Mixture().fit(levels, sample_weight=counts)) == pytest.approx(table(Mixture().fit(values)))


@pytest.mark.parametrize(("family", "dark", "bright"), [TRUTHS[0], TRUTHS[2], TRUTHS[3]])
def test_clipped_values_are_censored(family, dark, bright, rng):
    low = SCIPY[family](*dark).ppf(0.15)
    values = draw(family, (dark, bright), rng).clip(low, SCIPY[family](*bright).ppf(0.7))
    assert table(Mixture(family).fit(values)) == pytest.approx(np.array([dark, bright]), rel=0.08)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_spike_does_not_collapse_a_class(family, rng):
    values = np.append(rng.gamma(5, 20, 5000).round() + 1, np.full(5000, 60))
    assert Mixture(family, 3).fit(values).deviations.min() > 0.2


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_automatic_classes_stay_sensible_with_a_million_values(classes, rng):
    # Log-normal classes, which no Gamma mixture fits exactly.
    values = rng.lognormal(0, 0.2, 10**6) * 3.0 ** rng.integers(0, classes, 10**6)
    assert Mixture("gamma", "auto").fit(values).classes == classes


@pytest.mark.parametrize("family", FAMILIES)
def test_ordered_evidence_never_favours_the_darker_class(family, rng):
    mixture = Mixture(family).fit(draw("gamma", [(35, 1.7), (4, 25)], rng, 20_000))
    assert np.diff(np.diff(mixture.ordered_evidence(np.arange(1.0, 400)), axis=0)).min() >= 0


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float64])
def test_the_table_gives_bayes_rule(dtype, rng):
    volume = draw("gamma", [(4, 6), (12, 9)], rng, 6000).clip(0, 255).astype(dtype).reshape(10, 20, 30)
    volume[0] = 0
    mixture = Mixture().fit(volume[1:])
    probability, labels = look_up(volume, lambda x: mixture.predict_proba(x).T, 1)
    expected = mixture.predict_proba(volume)[:, 1].reshape(volume.shape) * (volume > 0)
    assert abs(probability - expected).max() < 1e-5
    assert (labels == (volume > 0) * (1 + (expected > 0.5)))[abs(expected - 0.5) > 0.01].all()


def test_a_saved_mixture_loads_and_a_damaged_one_is_refused(tmp_path, rng):
    mixture, path = Mixture("gengamma").fit(rng.gamma(3, 9, 2000)), tmp_path / "mixture.json"
    mixture.save(path)
    assert Mixture.load(path).to_record() == mixture.to_record()
    for change in {"weights": [0.5, 0.9]}, {"rows": [[1, 1, -1]] * 2}, {"mixture_format": 9}:
        path.write_text(json.dumps(mixture.to_record() | change))
        with pytest.raises(InputError, match=r"mixture\.json"):
            Mixture.load(path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Mixture("weibull"), "no family"),
        (lambda: Mixture(classes=0), "classes"),
        (lambda: Mixture().predict([1]), "not fitted"),
        (lambda: Mixture().fit([1, np.nan]), "finite"),
        (lambda: Mixture().fit([3, 3, 3]), "too few"),
        (lambda: Mixture().fit([-1, 2, 3]), "positive"),
        (lambda: Mixture().fit([1, 2, 3], sample_weight=[1, 1]), "3 sample weights"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
