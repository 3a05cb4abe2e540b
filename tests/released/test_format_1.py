"""What release 0.1.0 stored opens, whole, with the values that it gave then."""

import json
from pathlib import Path

import numpy as np
import pytest

import sonofuse as sf


@pytest.fixture
def then(released):
    return json.loads(Path("values.json").read_text())


def same(now, then, tolerance=1e-9):
    return np.allclose(np.array(now, float), np.array(then, float), atol=tolerance, equal_nan=True)


def test_a_model_gives_its_map(then):
    """Processors round differently, and this tiny locator turns that into a slightly different pose."""
    edges = sf.edge_map("ring0.png", "model.safetensors").array[::3, ::3]
    assert np.corrcoef(edges.ravel(), np.ravel(then["edges"]))[0, 1] > 0.99
    assert np.abs(edges - then["edges"]).mean() < 0.01


def test_a_fusion(then):
    sf.Fusion.load("fusion").save("again")
    for fusion in sf.Fusion.load("fusion"), sf.Fusion.load("again"):
        assert same(fusion.echo_to_scan(then["points"]), then["echo_to_scan"])
        assert same(fusion.scan_to_echo(then["points"]), then["scan_to_echo"], 0.05)  # stored as a spline
        assert same(fusion.track[0].echo_to_scan(then["points"]), then["first_frame"])
        assert same(fusion.scan_on_echo.volume[::5, ::5, ::5], then["scan_on_echo"])
        assert fusion.verdict == then["verdict"]
        assert fusion.expected_error is fusion.error_bound is fusion.track[0].error_bound is None
        assert {check.name: check.value for check in fusion.checks} == then["checks"]
        assert [row["label"] for row in fusion.regions.rows] == [row["label"] for row in then["regions"]]
        assert list(fusion.regions.rows) == [pytest.approx(row) for row in then["regions"]]
        assert "data:image" in fusion._repr_html_()


def test_tissue_and_speckle(then):
    tissue, speckle = sf.Tissue.load("tissue"), sf.Speckle.load("speckle")
    assert same(tissue.probability.array[::4, ::4], then["probability"])
    assert json.loads(json.dumps(tissue.mixture.parameters, default=np.ndarray.tolist)) == then["parameters"]
    assert same(speckle.nakagami_m.array[::4, ::4], then["nakagami_m"])
    assert list(speckle.regions) == [pytest.approx(row) for row in then["speckle_regions"]]


def test_a_cohort_opens_and_runs_again(then):
    before = sf.Tissue.load("cohort/A/tissue").labels.array
    cohort = sf.batch("cases.csv", "cohort", report=False, workers=1)
    assert [[case.case, case.status] for case in cohort.cases] == then["cohort"]
    again = sf.Tissue.load("cohort/A/tissue")
    assert same(again.probability.array, sf.characterize("ring0.png").probability.array)
    assert (again.labels.array == before).mean() > 0.9


def test_a_mixture_still_applies(released):
    applied, then = (
        sf.characterize("ring0.png", mixture="cohort/A/tissue/mixture.json"),
        sf.Tissue.load("cohort/A/tissue"),
    )
    assert (applied.labels.array == then.labels.array).mean() > 0.9


def test_the_rules_for_outputs_hold_for_it(released):
    with pytest.raises(sf.InputError, match="echo that was registered"):
        sf.apply("fusion", "labels.nii.gz", to="echo", out="echo.nii.gz")
    tissue = sf.characterize("ring1.png")
    with pytest.raises(sf.InputError, match="holds a speckle result"):
        tissue.save("speckle")
    Path("tissue/report.html").write_text("my notes")
    with pytest.raises(sf.InputError, match="has been changed"):
        tissue.save("tissue")
    Path("tissue/report.html").unlink()
    tissue.save("tissue")
    assert np.array_equal(sf.Tissue.load("tissue").probability, tissue.probability)


@pytest.mark.parametrize(("name", "block"), [("echo_to_scan", 1), ("echo_to_scan", 6), ("scan_to_echo", 28)])
def test_damage_neither_crashes_nor_goes_unseen(name, block, released):
    with Path(f"fusion/{name}.h5").open("r+b") as file:
        file.seek(4096 * block)
        file.write(bytes(4096))
    with pytest.raises(sf.InputError, match=f"{name}.h5 is damaged"):
        sf.Fusion.load("fusion")
