from pathlib import Path

import pytest

import sonofuse as sf

NAME = "Zyxwv, Jane 4471920"


@pytest.mark.parametrize("scan", ["broken.nii.gz", "gone.nii.gz", ""])
def test_no_fusion_of_an_earlier_echo_stays(scan, released):
    sf.convert("echo.nii.gz", "one.nii", phase=1)
    Path("m.csv").write_text("case,echo,scan\nA,one.nii,ct.nii.gz\n")
    sf.batch("m.csv", "out", report=False)
    assert Path("out/A/fusion/result.json").exists()
    sf.convert("echo.nii.gz", "one.nii", phase=0)
    Path("broken.nii.gz").write_bytes(Path("ct.nii.gz").read_bytes()[:500])
    Path("m.csv").write_text(f"case,echo,scan\nA,one.nii,{scan}\n")
    (case,) = sf.batch("m.csv", "out", report=False).cases
    assert (case.status, case.verdict) == ("failed" if scan else "done", "")
    assert not Path("out/A/fusion").exists()


def test_no_path_or_text_of_an_input_is_saved(released):
    (folder := Path("p01", NAME)).mkdir(parents=True)
    (folder / "IM1").write_bytes(bytes(128) + b"DICM" + NAME.encode())
    (folder / "a.nii.gz").write_bytes(Path("ct.nii.gz").read_bytes()[:500])
    (folder / "a.nrrd").write_text(f"NRRD0004\ntype: {NAME}\ndimension: 3\nsizes: 4 4 4\nencoding: raw\n\n")
    Path("start.csv").write_text(f"{NAME}\nx,y\n1,2\n")
    Path("cells.csv").write_text(f'echo_x,echo_y,echo_z,scan_x,scan_y,scan_z\n1,2,3,4,5,"{NAME}"\n')
    rows = [
        *(f'"{path}",,,' for path in ("p01", folder, *folder.iterdir(), folder / "gone.nii")),
        *(f"echo.nii.gz,ct.nii.gz,{start}," for start in ("start.csv", "cells.csv")),
        f'echo.nii.gz,ct.nii.gz,,"{NAME}"',
    ]
    Path("m.csv").write_text(
        "case,echo,scan,start,method\n" + "".join(f"c{n},{row}\n" for n, row in enumerate(rows))
    )
    cohort = sf.batch("m.csv", "out", report=False)
    assert len(cohort.failed) == len(rows) and sum("zyxwv" in case.error.lower() for case in cohort.cases) > 6
    assert not any("unexpected" in case.reason for case in cohort.cases)
    for path in filter(Path.is_file, Path("out").rglob("*")):
        assert b"zyxwv" not in path.read_bytes().lower() and b"4471920" not in path.read_bytes()
