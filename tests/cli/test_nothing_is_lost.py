"""No command replaces an input, another kind of result, or a file that the user has changed."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sonofuse as sf
from sonofuse.io.ledger import checksums
from sonofuse.registration.folder import fusion_layout
from sonofuse.simulation.beating import sequence_of
from sonofuse.tissue.characterize import layout_for


@pytest.fixture
def refused(run, released):
    """The command is refused before its work starts, and no file changes."""

    def refused(line, cause):
        before = checksums(released)
        status, _, message = run(line)
        assert status == 2 and message.startswith("Error: ") and cause in message
        assert checksums(released) == before

    return refused


@pytest.mark.parametrize("name", ["cine.nii.gz", "echo.nii.gz"])
def test_apply_spares_what_was_registered_with_any_options(name, run, refused):
    scan = sf.read("ct.nii.gz")
    sf.write(sequence_of([sf.Image(scan.volume[::-1], scan.grid), scan]), "cine.nii.gz")
    run("register echo.nii.gz cine.nii.gz --phase 1 --frame 1 --spacing 3.55 --no-report --out f")
    refused(f"apply f labels.nii.gz --to echo --out {name}", "that was registered")
    for _ in range(2):
        assert run("apply f labels.nii.gz --to echo --out carried.nii.gz")[0] == 0
    with pytest.raises(sf.InputError, match="that was registered"):
        sf.write(sf.Fusion.load("f").apply("labels.nii.gz", to="echo"), name)


def test_an_input_inside_the_output_folder_stays(run, refused, rng):
    sf.write(np.cos(np.arange(200) * 1.2) * rng.rayleigh(9, (40, 25)).repeat(8, axis=1), "rf.nii")
    assert run("speckle rf.nii --rf --window 9 --out s")[0] == 0
    Path("m.csv").write_text("case,echo\nA,s/envelope.nii.gz\n")
    refused("batch m.csv --out s", "is an input")
    refused("speckle s/envelope.nii.gz --out s", "is an input")
    with pytest.raises(sf.InputError, match="is an input"):
        sf.characterize(sf.read("s/envelope.nii.gz")).save("s")
    assert Path("s/envelope.nii.gz").exists()


def test_a_headers_data_file_stays(run, refused):
    assert run("convert echo.nii.gz us.mhd")[0] == 0
    Path("us.mhd").rename("us_4d.mhd")
    refused("convert us_4d.mhd us.mhd --phase 0", "us.zraw")
    refused("convert ct.nii.gz us.mhd", "us.zraw")
    for _ in range(2):
        assert run("convert us_4d.mhd first.mhd --phase 0")[0] == 0


def test_another_kind_of_result_and_an_edited_file_stay(run, refused):
    for _ in range(2):
        assert run("tissue ring0.png --out case1")[0] == 0
    refused("register echo.nii.gz ct.nii.gz --out case1", "holds a tissue result")
    shutil.copy("labels.nii.gz", "case1/labels.nii.gz")
    refused("tissue ring1.png --out case1", "has been changed")


def test_the_files_checked_beforehand_are_those_written(run, released):
    run("register echo.nii.gz ct.nii.gz --frame 1 --track --regions labels.nii.gz --out f")
    run("tissue ring0.png --posteriors --out t")
    run("tissue ring0.png --family all --out all")
    layouts = {
        "f": fusion_layout(track=True, regions=True),
        "t": layout_for(posteriors=True),
        "all": layout_for(family="all"),
    }
    for name, layout in layouts.items():
        written = {path for path in Path(name).rglob("[!.]*") if path.is_file()}
        assert written and written <= {path for part in layout.patterns for path in Path(name).glob(part)}


def test_a_damaged_transform_is_never_used(run, refused):
    sf.Fusion.load("fusion").save("new")
    whole = Path("new/echo_to_scan.h5").read_bytes()
    for at in range(0, len(whole) - 4096, 4096):
        if any(whole[at : at + 4096]):
            Path("new/echo_to_scan.h5").write_bytes(whole[:at] + bytes(4096) + whole[at + 4096 :])
            refused("apply new labels.nii.gz --to echo --out x.nii", "is damaged")


def test_what_a_killed_run_was_staging_is_cleared_and_a_live_ones_is_not(released):
    script = (
        "from sonofuse.io.outputs import *\n"
        "with staged_folder('out', Layout('tissue', ())) as folder: print(flush=True); input()"
    )
    tissue = sf.characterize(np.random.default_rng(0).gamma(4, size=(30, 30)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        tissue.save("beside", report=False)
        assert list(released.glob(".sonofuse-partial-*/"))
        other.kill()
    tissue.save("out", report=False)
    assert not list(released.rglob(".sonofuse-partial-*"))
