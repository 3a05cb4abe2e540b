import csv

import pytest

from sonofuse import InputError
from sonofuse.io.tables import read_table, write_table


def table(folder, text, *required):
    (folder / "table.csv").write_bytes(text.encode())
    return read_table(folder / "table.csv", required)


@pytest.mark.parametrize(
    "text",
    [
        "image,dilate\nscans/Zoë 1.nii,1.5\n",
        "\ufeffImage;DILATE (mm)\r\nscans\\Zoe\u0308 1.nii;1,5\r\n;\r\n",
        'Training set, May\n\n dilate , image ,\n"1,5", scans/Zoë 1.nii ,\n',
        "sep=\t\nimage\tdilate\tnote\rscans/Zoë 1.nii\t+15e-1\ta, b; c",
    ],
)
def test_tables_as_spreadsheets_save_them(text, tmp_path):
    (image := tmp_path / "scans/Zoë 1.nii").parent.mkdir()
    image.touch()
    [row] = table(tmp_path, text, "image", "dilate")
    assert (
        row.path("image").samefile(image)
        and row.number("dilate") == 1.5
        and row.optional_path("labels") is None
    )


@pytest.mark.parametrize(
    ("cell", "value"), [("1.234,5", 1234.5), ("1,234.5", 1234.5), ("−1 234", -1234), ("1,234", 1.234)]
)
def test_numbers(cell, value, tmp_path):
    assert table(tmp_path, f"x;y\n{cell};0\n", "x", "y")[0].number("x") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n\n,3\n", "line 4: x is blank"),
        ("x,y\nnan,2\n", "line 2: x is 'nan'"),
        ("x,y\n1,5,2,5\n", "line 2: the row has more cells"),
        ('x,y\n"1,234",2.5\n', "line 2.*ambiguous"),
        ("x,X,y\n1,2,3\n", "two columns"),
        ("x,z\n1,2\n", "no column named y"),
        ("x,y\n", "no rows"),
    ],
)
def test_bad_rows_are_named(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        [row.number("x") for row in table(tmp_path, text, "x", "y")]


def test_a_missing_file_and_another_encoding_are_named(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*gone\.nii does not exist"):
        table(tmp_path, "image\ngone.nii\n", "image")[0].path("image")
    (tmp_path / "old.csv").write_bytes("image\nZoë.nii\n".encode("cp1252"))
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(tmp_path / "old.csv", ["image"])


def test_text_stays_text(tmp_path):
    write_table(path := tmp_path / "a.csv", [{"name": "=1+1", "x": -2.5}, {"name": "@a", "y": None}])
    assert list(csv.reader(path.read_text().splitlines())) == [
        ["name", "x", "y"],
        ["'=1+1", "-2.5", ""],
        ["'@a", "", ""],
    ]
    assert read_table(path, ["name"])[0].text("name") == "=1+1"
