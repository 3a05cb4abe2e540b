"""Valve views, masks and cine studies. The scans are real; the echoes, but for the TEE, simulated."""

import numpy as np
import pytest

import sonofuse as sf
from benchmarks.fusion import anywhere, real_tee
from benchmarks.pairs import load_pair, with_slipped_slices, zoomed_on_valve
from sonofuse.anatomy.segments import SEGMENTS
from sonofuse.anatomy.structures import STRUCTURES
from sonofuse.core.image import sequence
from sonofuse.filters.resample import resample


@pytest.mark.parametrize("valve", ["aortic", "mitral"])
def test_a_valve_view_lands_from_any_start(data, valve, rng):
    pair = anywhere(zoomed_on_valve(load_pair("ct1"), valve, rng), rng)
    fusion = sf.register(pair.echo, pair.scan)
    assert fusion.method == "regions" and fusion.verdict != "failed"
    assert pair.error(fusion.echo_to_scan) < 3


@pytest.fixture(scope="module")
def tee(data):
    return real_tee()


def test_no_frame_of_the_real_tee_is_lost(tee):
    assert "failed" not in tee[1]


def test_the_real_tee_lands_on_the_root(tee):
    assert tee[0] < 10


def test_slipped_slices_hardly_add_to_the_error(data, rng):
    pairs = [load_pair(name) for name in ("mr101", "mr102", "mr103")]
    slipped = [with_slipped_slices(pair, rng, share=0.4) for pair in pairs]
    before, after = (
        [p.error(sf.register(p.echo, p.scan).echo_to_scan) for p in some] for some in (pairs, slipped)
    )
    assert np.mean(after) < np.mean(before) + 1


def test_end_diastole_is_taken_and_the_long_axes_are_used(data):
    echo = data / "pairs/mr101/echo.nii.gz"
    frames = [
        sf.read(data / f"acdc/{name}.nii.gz") for name in ("systole/patient002_ES", "train/patient002_ED")
    ]
    assert "phase 1 is taken for end-diastole" in sf.register(echo, sequence(frames.__getitem__, 2)).notes[-1]
    notes = " ".join(sf.register(echo, data / "formats/cine_mr_dicom").notes)
    assert "phase 0 is taken" in notes and "long-axis slices are used" in notes


@pytest.mark.parametrize(
    ("side", "method"), [("echo", "regions"), ("scan", "regions"), ("scan", "orientation")]
)
def test_a_mask_keeps_a_misplaced_part_out_of_the_fit(data, side, method):
    """The larger part of the echo is moved 5 mm, and the mask is on the rest."""
    pair = load_pair("ct1")
    grid, start = pair.echo.grid, sf.register(pair.echo, pair.scan, rigid=True)
    cut = int(np.percentile(grid.to_indices(pair.echo_points)[:, 2], 40))
    volume, near = pair.echo.volume.copy(), np.zeros(grid.shape, np.uint8)
    volume[cut:], near[: cut - 4] = np.roll(volume[cut:], 5, axis=2), 1
    mask = sf.Image(near, grid)
    if side == "scan":
        mask = sf.Image(
            resample(near, grid, pair.scan.grid, start.scan_to_echo, nearest=True), pair.scan.grid
        )
    points = pair.echo_points[grid.to_indices(pair.echo_points)[:, 2] < cut]
    options = {"method": method, "start": start, "rigid": True}
    whole, masked = (sf.register(sf.Image(volume, grid), pair.scan, mask=m, **options) for m in (None, mask))
    moves = [
        np.linalg.norm(found.rigid(points) - start.rigid(points), axis=1).mean() for found in (whole, masked)
    ]
    assert moves[1] < 0.7 * moves[0] and masked.options["mask"] == side


def test_a_mask_that_lies_nowhere_is_refused(data):
    pair, far = load_pair("mr101"), sf.Image.from_array(np.ones((5, 5, 5)), 1, origin=(900, 900, 900))
    with pytest.raises(sf.InputError, match="neither the echo nor the scan"):
        sf.register(pair.echo, pair.scan, mask=far)


def test_automatic_regions_are_the_structures_and_the_segments(data):
    pair = load_pair("ct1")
    rows = {row["name"]: row for row in sf.register(pair.echo, pair.scan, regions="auto").regions.rows}
    assert list(rows) == [*STRUCTURES, *SEGMENTS]
    assert sum(rows[name]["voxels"] for name in SEGMENTS) == rows["myocardium"]["voxels"]
    assert rows["mid inferoseptal"]["mean"] > 1.5 * rows["lv"]["mean"]
