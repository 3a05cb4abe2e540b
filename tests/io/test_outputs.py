import errno
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sonofuse as sf
from sonofuse.io.ledger import checksum
from sonofuse.io.outputs import Layout, check_file, check_folder, staged_file, staged_folder
from sonofuse.io.records import fingerprint, grid_from_record, grid_to_record, open_result, write_record


def publish(out, files, inputs=(), error=None):
    with staged_folder(out, Layout("test", ()), *inputs) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        if error:
            raise error


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".sonofuse")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_new_result_replaces_the_old_and_nothing_else(tmp_path):
    publish(out := tmp_path / "deep/out", {"result.json": "1", "gamma/map": "1"})
    (out / "notes.txt").write_text("mine")
    publish(out, {"result.json": "2"})
    assert contents(out) == {"result.json": "2", "notes.txt": "mine"} and not (out / "gamma").exists()
    with pytest.raises(sf.InputError, match="not from an earlier result"):
        publish(out, {"result.json": "3", "notes.txt": "3"})
    assert contents(out) == {"result.json": "2", "notes.txt": "mine"}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_leaves_nothing_and_harms_nothing(error, tmp_path):
    publish(tmp_path / "old", {"a": "1"})
    for name in "old", "new":
        with pytest.raises((KeyboardInterrupt, sf.InputError)):
            publish(tmp_path / name, {"a": "2"}, error=error)
    assert contents(tmp_path) == {"old/a": "1"} and [path.name for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("failing", range(6))
def test_an_interrupt_between_moves_is_undone(failing, tmp_path, monkeypatch):
    publish(tmp_path, old := {"a": "1", "result.json": "1"})
    move, calls = Path.replace, iter(range(100))

    def interrupted(source, target):
        move(source, target)
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, {"b": "2", "result.json": "2"})
    assert contents(tmp_path) == old


def test_inputs_are_never_replaced(tmp_path):
    publish(tmp_path / "out", {"labels": "1"})
    (link := tmp_path / "link").symlink_to(tmp_path / "out/labels")
    for source in link, tmp_path / "out":
        with pytest.raises(sf.InputError, match="is an input"):
            check_folder(tmp_path / "out", Layout("test", ()), None, np.eye(2), source)
    with pytest.raises(sf.InputError, match="is an input"):
        check_file(link, tmp_path / "out/labels")
    with (
        pytest.raises(sf.InputError, match="is an input"),
        staged_file(tmp_path / "out/a.mhd", [link]) as staged,
    ):
        staged.with_name("labels").write_text("2")
    assert contents(tmp_path / "out") == {"labels": "1"}


def test_a_result_inside_an_input_folder_can_be_made_again(tmp_path):
    for text in "12":
        publish(tmp_path / "out", {"a": text}, [tmp_path])
    assert contents(tmp_path) == {"out/a": "2"}


def test_a_forged_list_cannot_delete_outside_the_folder(tmp_path):
    publish(tmp_path / "out", {"a": "1"})
    (tmp_path / "mine").write_text("mine")
    files = {name: checksum(tmp_path / "out" / name) for name in ("a", "../mine", str(tmp_path / "mine"))}
    (tmp_path / "out/.sonofuse").write_text(json.dumps({"kind": "test", "files": files}))
    publish(tmp_path / "out", {"b": "2"})
    assert contents(tmp_path) == {"mine": "mine", "out/b": "2"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_no_writer_takes_a_full_disk_for_success(tmp_path):
    script = """
import resource, sys, numpy as np, sonofuse as sf
from sonofuse.core.bspline import BSpline
from sonofuse.io.transforms import write_transform
noise = np.random.default_rng(0).random((20, 20, 20, 3))
resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
for suffix in "nii.gz", "nrrd", "mhd", "tif", "vtk", "hdr", "h5", "tfm":
    try:
        if suffix in ("h5", "tfm"):
            write_transform(BSpline(sf.Grid((20, 20, 20)), noise), f"{sys.argv[1]}/a.{suffix}")
        else:
            sf.write(sf.read(noise[..., 0].astype("f4"), spacing=1), f"{sys.argv[1]}/a.{suffix}")
    except sf.InputError:
        print(suffix)
"""
    run = subprocess.run(
        [sys.executable, "-B", "-c", script, tmp_path], capture_output=True, text=True, check=True
    )
    assert len(run.stdout.split()) == 8 and not list(tmp_path.iterdir())


def test_records_carry_their_kind_and_versions(tmp_path, oblique):
    write_record(tmp_path, "fusion", {"grid": grid_to_record(oblique), "error": np.float32("nan")})
    record = open_result(tmp_path, "fusion").record
    assert grid_from_record(record["grid"]).matches(oblique)
    assert (record["error"], record["sonofuse_version"]) == (None, sf.__version__)
    with pytest.raises(sf.InputError, match="holds a fusion result"):
        open_result(tmp_path, "tissue")
    (tmp_path / "result.json").write_text(json.dumps(record | {"format_version": 3}))
    with pytest.raises(sf.InputError, match="version 3"):
        open_result(tmp_path, "fusion")
    with pytest.raises(TypeError):
        write_record(tmp_path, "fusion", {"input": tmp_path})


def test_a_fingerprint_follows_voxels_and_geometry_but_not_the_format(tmp_path, oblique, rng):
    image = sf.Image(rng.random(oblique.shape), oblique)
    sf.write(image, tmp_path / "a.nii")
    others = sf.read(image, spacing=1), sf.Image(image.volume + 1, oblique)
    assert fingerprint(sf.read(tmp_path / "a.nii")) == fingerprint(image) not in map(fingerprint, others)
