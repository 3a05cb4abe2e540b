"""The error estimate, its verdict, and the causes that are tested. The scans are real, and the echoes simulated."""

import json
from itertools import pairwise

import numpy as np
import pytest

import sonofuse as sf
from benchmarks.estimates import inverted, mirrored
from benchmarks.pairs import GROUPS, load_pair, posed, real_look_pairs
from sonofuse.core.transforms import Affine, fit_rigid
from sonofuse.registration.quality.calibration import CURVES, estimate_from
from sonofuse.registration.quality.checks import MEANINGS
from sonofuse.registration.quality.estimate import Estimate


@pytest.mark.parametrize(
    ("expected", "bound", "verdict"),
    [(3, 4.9, "good"), (3, 5, "doubtful"), (10, 40, "doubtful"), (10.1, 13, "failed")],
)
def test_the_verdict_follows_from_the_two_figures(expected, bound, verdict):
    estimate = Estimate(expected, bound, "Why.")
    assert estimate.verdict == verdict and estimate.reasons == (() if verdict == "good" else ("Why.",))


@pytest.mark.parametrize("kind", ["regions", "following", "intensity"])
def test_worse_evidence_never_lowers_the_estimate_and_lengths_scale(kind, rng):
    curves = json.loads(CURVES.read_text())[kind]["checks"]

    def estimate(values, size=60):
        return estimate_from(
            kind, {n: v * (size if MEANINGS[n].unit == "mm" else 1) for n, v in values.items()}, size
        )

    for _ in range(20):
        values = {name: rng.choice(curve["at"]) for name, curve in curves.items()}
        before, name = estimate(values), rng.choice(list(curves))
        after = estimate(
            values | {name: values[name] + MEANINGS[name].sign * rng.uniform(0, np.ptp(curves[name]["at"]))}
        )
        assert before.expected_error <= after.expected_error < after.error_bound >= before.error_bound
        assert estimate(values, 6).expected_error == pytest.approx(before.expected_error / 10)


def test_the_bound_holds_and_is_tight_on_pairs_from_another_simulator(data):
    pairs = [load_pair(name) for name in GROUPS["plain"] + GROUPS["dropout"] + GROUPS["ct"]]
    fusions = [sf.register(pair.echo, pair.scan) for pair in pairs]
    errors = np.array([pair.error(fusion.echo_to_scan) for pair, fusion in zip(pairs, fusions, strict=True)])
    bounds = np.array([fusion.error_bound for fusion in fusions])
    assert (errors < bounds).sum() >= 8 and np.median(bounds) < 2.2 * np.median(errors)


def test_a_mirrored_echo_is_told_so_and_is_not_mirrored_back(data):
    pairs = [mirrored(load_pair(name), index % 3) for index, name in enumerate((*GROUPS["plain"][:5], "ct1"))]
    fusions = [sf.register(pair.echo, pair.scan) for pair in pairs]
    assert all(fusion.verdict != "good" and np.linalg.det(fusion.rigid.linear) > 0 for fusion in fusions)
    assert sum("looks mirrored" in fusion.reasons[0] for fusion in fusions) >= 4
    assert 0.5 < fusions[-1].expected_error / pairs[-1].error(fusions[-1].echo_to_scan) < 2


@pytest.mark.parametrize(("name", "factor"), [("mr102", 0.1), ("mr102", 0.7), ("mr102", 2), ("mr106", 3)])
def test_a_wrong_spacing_is_named_with_its_factor(data, name, factor):
    """Also where the mirror image of the wrongly sized heart happens to fit better."""
    pair = posed(load_pair(name), Affine.from_linear(factor * np.eye(3)))
    fusion = sf.register(pair.echo, pair.scan)
    assert fusion.verdict != "good"
    assert float(fusion.reasons[0].split("multiplied by ")[1].split(". ")[0]) == pytest.approx(
        1 / factor, rel=0.12
    )


@pytest.mark.parametrize("name", ["mr103", "ct1"])
def test_an_inverted_scan_is_named(data, name):
    pair = inverted(load_pair(name))
    fusion = sf.register(pair.echo, pair.scan, modality=name[:2])
    assert fusion.verdict == "failed" and "inverted" in fusion.reasons[0]


@pytest.mark.parametrize("method", ["auto", "orientation"])
def test_a_start_in_the_opposite_direction_is_named(data, method):
    pair = load_pair("ct1")
    fusion = sf.register(
        pair.echo, pair.scan, method=method, start=fit_rigid(pair.scan_points, pair.echo_points)
    )
    assert fusion.verdict == "failed" and "from the scan to the echo" in fusion.reasons[0]
    with pytest.raises(sf.InputError, match="--force"):
        fusion.apply(pair.echo_points, to="scan")
    carried = sf.apply(fusion, pair.echo_points, to="scan", force=True)
    np.testing.assert_allclose(carried, fusion.echo_to_scan(pair.echo_points))


def test_another_persons_scan_is_not_good(data):
    pairs = [load_pair(name) for name in GROUPS["plain"]]
    verdicts = [sf.register(one.echo, other.scan).verdict for one, other in pairwise(pairs)]
    assert "good" not in verdicts


def test_a_round_ventricle_is_told_that_its_roll_is_loose_and_the_estimate_is_saved(data, tmp_path):
    pair = next(real_look_pairs("train"))
    fusion = sf.register(pair.echo, pair.scan)
    assert len(fusion.reasons) == 2 and "roll about the long axis, ±" in fusion.reasons[1]
    fusion.save(tmp_path)
    record, again = json.loads((tmp_path / "result.json").read_text()), sf.Fusion.load(tmp_path)
    assert record["expected_error"] == again.expected_error == pytest.approx(fusion.expected_error)
    assert record["error_bound"] == again.error_bound == pytest.approx(fusion.error_bound)
    assert (
        again.reasons == fusion.reasons
        and f"{fusion.expected_error:.1f} mm" in (tmp_path / "report.html").read_text()
    )
