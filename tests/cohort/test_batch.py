import csv
import filecmp
import inspect
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from urllib.parse import unquote

import numpy as np
import psutil
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

import sonofuse as sf
from sonofuse.cli import main
from sonofuse.cli.register import register
from sonofuse.cli.tissue import tissue
from sonofuse.cohort.batch import Cohort
from sonofuse.cohort.case import CaseResult
from sonofuse.cohort.manifest import COLUMNS, folder_name, read_manifest
from sonofuse.core.cluster import cluster_executor
from sonofuse.io.tables import write_table
from sonofuse.models.forest.tree import Patches

HOSTILE = "../../<img src=x onerror=alert(1)>"


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def small_cases(study, tmp_path, *others):
    rows = [{"case": f"c{number}", "echo": study / f"small{number}.nii"} for number in range(6)]
    write_table(tmp_path / "cases.csv", [*rows, *others])
    return tmp_path / "cases.csv"


def fused(study, name="pair"):
    return {
        "case": name,
        "echo": study / "echo.nii",
        "scan": study / "ct.nii",
        "modality": "CT",
        "regions": study / "labels.nii",
    }


def case_processes(worker):
    return [
        child for child in psutil.Process(worker.pid).children() if "popen_loky" in " ".join(child.cmdline())
    ]


def made(out):
    """When each finished job was written."""
    return {path.parent: path.stat().st_mtime_ns for path in out.glob("*/[tf]*/result.json")}


def test_every_option_of_both_commands_is_a_column():
    options = {*inspect.signature(tissue).parameters, *inspect.signature(register).parameters}
    assert (
        options - {"image", "out", "case"}
        == set(COLUMNS) - {"echo_series", "points"}
        >= {"rigid", "family", "report"}
    )


def test_cells_are_read_as_spreadsheets_save_them(study, tmp_path):
    text = (
        f"Case;Echo;Rigid;Spacing;Frame;Threshold;Modality;Age\na;{study}/echo.nii;TRUE;0,5;2,0;1,5;MRI;40\n"
    )
    (tmp_path / "m.csv").write_text(text)
    (case,), others = read_manifest(tmp_path / "m.csv", tmp_path)
    assert case.options | {"echo": 0} == {
        "echo": 0,
        "rigid": True,
        "spacing": "0.5",
        "frame": 2,
        "threshold": 1.5,
        "modality": "MRI",
    }
    assert others == {"age": ["40"]}


def test_duplicate_names_are_refused_before_any_work(study, tmp_path):
    with pytest.raises(sf.InputError, match=r"line 8: the case 'C1' is a duplicate of line 3"):
        sf.batch(small_cases(study, tmp_path, fused(study, "C1")), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@given(
    st.text(min_size=1)
    | st.sampled_from(["..", ".", "/etc", "a/../..", "C:\\x", "summary.csv", "NUL", "é" * 300])
)
def test_no_name_leaves_the_output_folder(name):
    folder = folder_name(name)
    assert re.fullmatch(r"\w[^/\\:\0]*", folder)
    assert len(folder.encode()) < 256
    assert folder not in ("summary.csv", "NUL")


def test_bad_cases_fail_alone_and_name_no_patient(study, tmp_path, capsys):
    (broken := tmp_path / "Zyxwv, J. (1950).nii").write_bytes((study / "echo.nii").read_bytes()[:999])
    header = "NDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = Zyxwv, Jo.raw\n"
    (tmp_path / "bare.mhd").write_text(header)
    rows = [
        {"case": "cut", "echo": broken},
        {"case": "missing", "echo": study / "Zyxwv is gone.nii"},
        {"case": "no data", "echo": tmp_path / "bare.mhd"},
        {"case": "typo", "echo": study / "small0.nii", "paper": "perhaps"},
        {"case": "=1+1", "echo": study / "small0.nii", "family": "all", "paper": "yes"},
        fused(study, HOSTILE),
    ]
    write_table(tmp_path / "m.csv", rows)
    with pytest.raises(SystemExit, match="3"):
        main(["batch", str(tmp_path / "m.csv"), "--out", str(out := tmp_path / "a/b/out")])
    assert "Zyxwv, J. (1950).nii is cut short" in capsys.readouterr().out
    summary = table(out / "summary.csv")
    assert [row["status"] for row in summary] == ["failed"] * 4 + ["done"] * 2
    assert summary[0]["reason"].startswith("The echo is cut short")
    assert (summary[4]["case"], summary[5]["verdict"]) == ("'=1+1", "good")
    assert {row["case"] for row in table(out / "regions.csv")} == {HOSTILE}
    files = [path for path in (tmp_path / "a").rglob("*") if path.is_file()]
    assert all(out in path.parents for path in files)
    assert not any(b"Zyxwv" in re.sub(b'base64,[^"]+', b"", path.read_bytes()) for path in files)
    page = (out / "index.html").read_text()
    assert not re.search('<img(?! src="data:image/jpeg;)', page)
    assert [(out / unquote(link)).is_file() for link in re.findall('href="([^"]+)', page)] == [True] * 5
    alone = sf.register(study / "echo.nii", study / "ct.nii")
    assert np.array_equal(
        sf.Fusion.load(out / summary[5]["folder"] / "fusion").rigid.matrix, alone.rigid.matrix
    )


def test_the_index_puts_doubtful_cases_first(tmp_path):
    cases = [CaseResult(f"case {verdict}", "done", verdict) for verdict in ("good", "failed", "doubtful")]
    assert re.findall(r"case (\w+)", Cohort(tuple(cases), tmp_path)._page(True))[-3:] == [
        "doubtful",
        "failed",
        "good",
    ]


def test_a_second_run_redoes_only_what_changed(study, tmp_path):
    copy, out = shutil.copytree(study, tmp_path / "study"), tmp_path / "out"
    sitk.WriteImage(sitk.ReadImage(copy / "small5.nii"), copy / "split.mhd")
    split = {"case": "split", "echo": copy / "split.mhd"}
    sf.batch(small_cases(copy, tmp_path, fused(copy), split), out)
    first = made(out)
    (copy / "small0.nii").touch()
    shutil.copy(copy / "small2.nii", copy / "small1.nii")
    (out / "c3/tissue/labels.nii.gz").unlink()
    np.fromfile(copy / "split.raw", np.uint64)[::-1].tofile(copy / "split.raw")
    again = sf.batch(small_cases(copy, tmp_path, fused(copy) | {"rigid": "yes"}, split), out)
    redone = {path.relative_to(out).as_posix() for path, time in made(out).items() if time != first[path]}
    assert redone == {"c1/tissue", "c3/tissue", "pair/fusion", "split/tissue"}
    assert [case.case for case in again.cases if case.reused] == ["c0", "c2", "c4", "c5"]


def test_a_killed_script_without_a_guard_resumes(study, tmp_path, wait_for):
    manifest, out = small_cases(study, tmp_path, fused(study)), tmp_path / "out"
    (tmp_path / "run.py").write_text(
        f"import sonofuse as sf\nsf.batch({str(manifest)!r}, {str(out)!r}, workers=1)"
    )
    script = psutil.Popen([sys.executable, tmp_path / "run.py"], stderr=subprocess.DEVNULL)
    wait_for(lambda: len(made(out)) >= 2)
    children = script.children()
    script.kill()
    script.wait()
    wait_for(
        lambda: (
            children
            and all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children)
        )
    )
    first = made(out)
    assert len(first) < 8
    assert {row["status"] for row in table(out / "summary.csv")} == {"pending"}
    (out / "c5/.sonofuse-partial-0/new").mkdir(parents=True)
    assert not sf.batch(manifest, out).failed
    assert len(made(out)) == 8
    assert first.items() <= made(out).items()
    assert not list(out.rglob(".sonofuse-partial-*"))


def test_a_case_that_kills_its_process_stops_no_other(study, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda e, a: e == 'open' and 'small2' in str(a[0]) and os.kill(os.getpid(), 9))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cohort = sf.batch(small_cases(study, tmp_path), tmp_path / "out", workers=1)
    assert [case.status for case in cohort.cases] == ["done"] * 2 + ["failed"] + ["done"] * 3
    assert "died" in cohort.failed[0].reason


def test_dask_gives_the_local_results_though_a_worker_is_killed(study, cluster, tmp_path, wait_for):
    (address, workers), remote = cluster, tmp_path / "remote"
    manifest, done_at_kill = small_cases(study, tmp_path, fused(study)), []

    def kill():
        wait_for(lambda: made(remote) and case_processes(workers[0]))
        workers[0].kill()
        done_at_kill.append(len(made(remote)))

    (killer := threading.Thread(target=kill)).start()
    theirs = sf.batch(manifest, remote, scheduler=address)
    killer.join()
    ours = sf.batch(manifest, tmp_path / "local")
    assert 0 < done_at_kill[0] < 8
    assert not theirs.failed
    assert theirs.regions == ours.regions != []
    files = [path for path in ours.folder.glob("*/*/*") if path.suffix in (".gz", ".tfm")]
    assert len(files) > 25
    assert [
        path for path in files if not filecmp.cmp(path, remote / path.relative_to(ours.folder), False)
    ] == []
    assert not case_processes(workers[1])


def test_training_gives_one_model_on_threads_processes_and_dask(cluster, rng, tmp_path, monkeypatch):
    y, x = np.mgrid[:64, :64]
    for number in range(3):
        radius = np.hypot(y - 30 - number, 1.3 * (x - 32))
        labels = np.select([radius < 12, (radius < 18) & (y < 40)], [1, 2]).astype(np.uint8)
        sf.write(
            np.choose(labels, [80, 20, 160]) * rng.gamma(8, 1 / 8, labels.shape), tmp_path / f"i{number}.nii"
        )
        sf.write(labels, tmp_path / f"l{number}.nii")
    write_table(
        manifest := tmp_path / "m.csv", [{"image": f"i{n}.nii", "labels": f"l{n}.nii"} for n in range(3)]
    )

    def model(**way):
        return sf.train(manifest, effort=0.01, resolution=1, **way).fingerprint

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert (ours := model()) == model(executor=pool)
    sent = []
    monkeypatch.setattr(Patches, "__getstate__", lambda self: sent.append(1) or vars(self), raising=False)
    assert model(scheduler=cluster[0]) == ours
    assert len(sent) == 3  # once for each forest, not for each of its trees


def test_work_on_dask_outlives_the_worker_with_the_only_copy_of_its_data(cluster, tmp_path):
    def square(number):
        if number == 2:
            with suppress(FileExistsError):
                (tmp_path / "died").touch(exist_ok=False)
                os._exit(1)
        return number**2

    with cluster_executor(cluster[0]) as executor:
        assert list(executor.map(square, [2])) == [4]
    assert [worker.poll() for worker in cluster[1]].count(None) == 1


def test_a_scheduler_that_is_not_there_is_bad_input(study, tmp_path):
    with pytest.raises(sf.InputError, match="no scheduler file"):
        sf.batch(small_cases(study, tmp_path), tmp_path / "out", scheduler=str(tmp_path / "none.json"))
