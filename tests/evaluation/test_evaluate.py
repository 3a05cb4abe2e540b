import csv
import json

import numpy as np
import pytest

import sonofuse as sf
from sonofuse.cli import main
from sonofuse.io.points import read_point_pairs


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main([str(word) for word in words])
    return ended.value.code


def manifest(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


@pytest.fixture(scope="module")
def heart(data):
    pair, scan = data / "pairs" / "mr101", data / "acdc" / "test"
    return {
        "echo": pair / "echo.nii.gz",
        "scan": scan / "patient101_ED.nii.gz",
        "points": pair / "points.csv",
        "echo_labels": pair / "echo_labels.nii.gz",
        "scan_labels": scan / "patient101_ED_gt.nii.gz",
    }


@pytest.fixture(scope="module")
def result(heart, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate") / "fusion"
    fusion = sf.register(heart["echo"], heart["scan"], modality="mr")
    fusion.save(folder, report=False)
    return fusion, folder


def test_a_result_in_memory_in_a_folder_and_in_a_manifest(heart, result, tmp_path):
    fusion, folder = result
    answers = {name: heart[name] for name in ("points", "echo_labels", "scan_labels")} | {"scan_label": 3}
    echo, scan = read_point_pairs(heart["points"])
    errors = [
        np.linalg.norm(move(echo) - scan, axis=1).mean()
        for move in (np.array, fusion.rigid, fusion.echo_to_scan)
    ]
    table = manifest(tmp_path / "results.csv", {"result": folder} | answers)
    for found in sf.evaluate(fusion, **answers), sf.evaluate(folder, **answers), sf.evaluate(table):
        assert [row["stage"] for row in found.runs] == ["before", "rigid", "deformable"]
        assert [row["point_mean"] for row in found.runs] == pytest.approx(errors, abs=1e-3)
        assert found.runs[0]["dice"] == 0 and found.runs[2]["dice"] > 0.85
        assert found.runs[2]["landmark_mean"] < 2 < found.runs[0]["landmark_mean"]


def test_without_an_answer_only_the_jacobian_is_measured(result):
    found = sf.evaluate(result[1])
    assert 0 < found.summary[-1]["jacobian_min"] < 1 < found.summary[-1]["jacobian_max"]
    assert "only the Jacobian" in repr(found)


def test_the_protocol_writes_tables_and_figures(heart, tmp_path, capsys):
    row = {"case": "=1+1", "group": "<b>$\\x$", "modality": "mr", "scan_label": 3} | heart
    out = tmp_path / "out"
    assert (
        command("evaluate", manifest(tmp_path / "pairs.csv", row), "--starts", 2, "--rigid", "--out", out)
        == 0
    )
    assert "point_mean" in capsys.readouterr().out
    runs = json.loads((out / "result.json").read_text())["runs"]
    before, rigid = (
        [run["point_mean"] for run in runs if run["stage"] == stage] for stage in ("before", "rigid")
    )
    assert len(runs) == 4 and before[0] != before[1] and max(rigid) < 5 < min(before)
    assert all(
        (out / f"{name}.png").read_bytes().startswith(b"\x89PNG") for name in ("boxes", "representations")
    )
    page, table = (out / "report.html").read_text(), (out / "runs.csv").read_text()
    assert "<b>" not in page and "'=1+1" in table and "patient101" not in page + table


def test_an_edge_model_is_scored_on_labelled_images(heart, tmp_path):
    own = {"image": heart["scan"], "labels": heart["scan_labels"]}
    table = manifest(tmp_path / "edges.csv", own)
    (near,), (far,) = (sf.evaluate(table, model="mr", tolerance=mm).summary for mm in (1, 4))
    assert 0.1 < near["f_measure"] < far["f_measure"] and 0 < near["landmark_error"] < 15
    points = sf.find_landmarks(heart["scan"], "mr")
    sf.write(
        sf.PointSet(np.add(points.positions[::-1], (3, 4, 0)), points.names[::-1]), tmp_path / "marks.csv"
    )
    found = sf.evaluate(manifest(table, own | {"landmarks": "marks.csv"}), model="mr")
    assert found.summary[0]["landmark_error"] == pytest.approx(5)


def test_bad_input_names_its_cause(heart, result, tmp_path):
    pairs = manifest(tmp_path / "pairs.csv", heart, heart)
    for source, options, cause in [
        (result[1], {"starts": 3}, "manifest"),
        (tmp_path, {}, "not a result"),
        (result[1], {"echo_labels": heart["echo_labels"]}, "both"),
        (pairs, {}, "line 2.*labels 1, 2, 3.*scan_label"),
        (pairs, {"points": heart["points"]}, "its own points"),
        (pairs, {"method": "auto,best"}, "Choose from"),
        (pairs, {"starts": -1}, "starts must"),
        (pairs, {"model": "mr"}, "image"),
    ]:
        with pytest.raises(sf.InputError, match=cause):
            sf.evaluate(source, **options)
