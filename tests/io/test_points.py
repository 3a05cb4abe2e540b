import json

import numpy as np
import pytest

import sonofuse as sf
from sonofuse.io.points import read_point_pairs, read_points


def markups(position, **settings):
    controls = [{"label": "apex", "position": position}, {"label": "unplaced", "positionStatus": "undefined"}]
    return json.dumps({"markups": [{"controlPoints": controls, **settings}]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mrk.json", markups([1, 2, 3])),
        ("a.mrk.json", markups([-1000, -2000, 3000], coordinateSystem="RAS", coordinateUnits="um")),
        ("a.fcsv", "# CoordinateSystem = LPS\n1,1,2,3,0,0,0,1,1,1,0,apex,,\n"),
        ("a.fcsv", "# CoordinateSystem = 1\n1,1,2,3,0,0,0,1,1,1,0,apex,,\n"),
        ("a.fcsv", "# CoordinateSystem = RAS\n1,-1,-2,3,0,0,0,1,1,1,0,apex,,\n"),
        ("a.tag", 'MNI Tag Point File\nVolumes = 1;\n% a comment\nPoints =\n -1 -2 3 0.5 1 1 "apex";\n'),
        ("a.csv", "Label;X;Y;Z\napex;1,0;2;3\n"),
        ("a.csv", "label,r,a,s,defined\napex,-1,-2,3,1\n"),
        ("a.csv", "label,l,p,s\napex,1,2,3\n"),
    ],
)
def test_every_form_gives_lps(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    points = sf.read(tmp_path / name)
    assert (points.positions.tolist(), points.names) == ([[1, 2, 3]], ("apex",))


@pytest.mark.parametrize("suffix", ["mrk.json", "fcsv", "tag", "csv"])
def test_round_trip(suffix, tmp_path, rng):
    points = sf.PointSet(rng.normal(size=(3, 3)), ("Zoë, 50%; #1", "", "=b"))
    sf.write(points, path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_points(path).positions, points.positions)
    assert read_points(path).names == points.names


def test_real_files(data):
    recent, old = (read_points(data / f"formats/slicer/{name}.fcsv") for name in ("L1", "slicer3"))
    assert (recent.positions[0].tolist(), recent.names[0]) == ([-43.3769, -23.1343, 0], "L1-P1")
    assert (old.positions[0].tolist(), old.names[0], len(old)) == ([-12.5, 93.5, 7.5], "midsag2", 56)
    echo, scan = read_point_pairs(data / "resect/Case24-MRI-beforeUS.tag")
    assert np.linalg.norm(echo.positions - scan.positions, axis=1).mean() == pytest.approx(1.10, abs=0.005)
    assert scan.positions[0].tolist() == [-33.958828, -22.299719, 0.491735]
    pairs = data / "pairs/mr101/points.csv"
    np.testing.assert_array_equal(
        np.hstack(read_point_pairs(pairs)), np.loadtxt(pairs, delimiter=",", skiprows=1)
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tag", "Volumes = 1;\nPoints =\n 1 2 3\n 4 5 6", "cut short"),
        ("a.tag", "Volumes = 1;\nPoints =\n 1 2;", "line 3"),
        ("a.fcsv", "# CoordinateSystem = IJK\n1,1,2,3\n", "LPS or RAS"),
        ("a.mrk.json", markups([1, 2, float("nan")]), "coordinate"),
        ("a.mrk.json", '{"markups": []}', "no placed points"),
        ("a.csv", "label,x,y,z\n-,mm,mm,mm\na,1,2,3\nTotal,1,2,3\n", "line 4.*summary"),
        ("a.mrk.json", markups([1, 2, 3]).replace("undefined", "set"), "positionStatus"),
        ("a.csv", "x,y\n1,2\n", "lacks a column"),
        ("a.csv", "echo_x,echo_y,echo_z,scan_x,scan_y,scan_z\n1,2,3,4,5,6\n", "holds pairs"),
    ],
)
def test_bad_files(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(sf.InputError, match=message):
        read_points(tmp_path / name)
