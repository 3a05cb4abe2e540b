import json
import os
import subprocess
import sys

import numpy as np
import pytest

import sonofuse as sf
from sonofuse.cli.app import _COMMANDS


@pytest.fixture(autouse=True)
def picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sf.write(np.eye(4, 5, dtype=np.uint8), "a.png")


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sonofuse", "--help"]
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "convert" in ended.stdout and "cyclopts" in ended.stderr and " numpy" not in ended.stderr


def test_info_and_convert(run):
    status, out, _ = run("info a.png --json")
    assert status == 0 and [json.loads(out)[key] for key in ("size", "spacing", "frames")] == [
        [5, 4],
        None,
        1,
    ]
    assert run("convert --spacing 0.5 2 a.png b.nrrd") == (0, "", "")
    assert "0.5 × 2 mm" in run("info b.nrrd")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("info gone.nii", "does not exist"),
        ("info a.png --phase 3", "no phase 3"),
        ("info a.png --spacing 0", "positive"),
        ("info a.png --bogus", "--bogus"),
        ("convert a.png ./a.png", "is an input"),
        ("convert a.png a.png/b.nii", "cannot be written"),
        ("convert a.png b.stl", "Error: ./b.stl is not a name for an image"),
        ("apply . a.png --to there --out b.nii", "there"),
        ("bogus", "bogus"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(line, cause, run):
    status, out, error = run(line)
    assert (status, out) == (2, "") and error.startswith("Error: ") and cause in error


@pytest.mark.parametrize("command", _COMMANDS)
def test_every_command_explains_its_options(command, run):
    status, out, _ = run(f"{command} --help")
    assert status == 0 and "--" in out and "progress" not in out


def test_a_reader_that_has_had_enough_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "sonofuse", "info", "a.png"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (0, b"")
