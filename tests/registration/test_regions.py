import csv
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import sonofuse as sf
from sonofuse.anatomy.structures import LV, MYOCARDIUM

FAR = 40


@pytest.fixture(scope="module")
def pair(heartbeat):
    return heartbeat.at(0).pair


@pytest.fixture(scope="module")
def labels(heartbeat):
    volume = heartbeat.scan.labels.volume.copy()
    volume[:2, :2, :2] = FAR
    return replace(heartbeat.scan.labels, volume=volume)


def test_each_region_gets_a_row_and_the_maps_lie_on_the_scan(pair, labels, tmp_path):
    fusion = sf.register(pair.echo, pair.scan, regions=labels)
    fusion.save(tmp_path / "out")
    rows = {
        int(row["label"]): row
        for row in csv.DictReader((tmp_path / "out/regions.csv").read_text().splitlines())
    }
    assert list(rows) == np.unique(labels.volume)[1:].tolist()
    assert float(rows[LV]["mean"]) < 0.7 * float(rows[MYOCARDIUM]["mean"])
    assert rows[MYOCARDIUM]["nakagami_m"] == "" and "--dynamic-range" in " ".join(fusion.notes)
    assert (rows[FAR]["voxels"], rows[FAR]["coverage"], rows[FAR]["mean"]) == ("8", "0.0", "")

    coverage, tissue = (
        sitk.ReadImage(tmp_path / f"out/{name}_on_scan.nii.gz") for name in ("coverage", "tissue")
    )
    covered, wall = sitk.GetArrayFromImage(coverage) > 0, labels.volume == MYOCARDIUM
    assert float(rows[MYOCARDIUM]["coverage"]) == pytest.approx(covered[wall].mean(), abs=1e-4)
    on_scan = sitk.GetArrayFromImage(tissue)[wall & covered].mean()
    assert float(rows[MYOCARDIUM]["tissue_probability"]) == pytest.approx(on_scan, abs=0.03)

    sf.write(pair.echo, tmp_path / "echo.nii")
    echo, back = sitk.ReadImage(tmp_path / "echo.nii"), sitk.ReadTransform(tmp_path / "out/scan_to_echo.h5")
    theirs = sitk.GetArrayFromImage(sitk.Resample(echo, tissue, back, outputPixelType=sitk.sitkFloat32))
    loaded = sf.Fusion.load(tmp_path / "out").regions
    assert np.abs(loaded.echo_on_scan.volume - theirs)[wall & covered].mean() < 0.5
    assert loaded.rows == fusion.regions.rows


def test_regions_need_labels_and_a_registration_that_held(pair, labels):
    with pytest.raises(sf.InputError, match="no regions"):
        sf.register(pair.echo, pair.scan, regions=replace(labels, volume=0 * labels.volume))
    failed = sf.register(
        pair.echo, pair.scan, method="gradient", start=lambda points: points + 2000, regions=labels
    )
    assert (failed.verdict, failed.regions) == ("failed", None)
