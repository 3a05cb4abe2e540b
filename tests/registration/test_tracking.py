import csv
import gc
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import sonofuse as sf
from sonofuse.core.transforms import Affine, rotation
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.quality.estimate import Estimate
from sonofuse.registration.tracking.anchor import Anchor
from sonofuse.simulation.beating import Heartbeat, sequence_of


@pytest.fixture(scope="module")
def heartbeat():
    """An adult's, of 70 mL. In a very small ventricle the models' bias can outweigh half a contraction."""
    window = {"view": "apical", "half_angle": 38, "flaws": 0.2, "missing_wall": False, "spacing": 1.5}
    return Heartbeat.draw("ct", np.random.default_rng(3), **window)


@pytest.fixture(scope="module")
def moments(heartbeat):
    """From end-systole, through end-diastole at frame 3, and on into systole."""
    return [heartbeat.at(time) for time in (0.4, 0.55, 0.7, 1, 1.2)]


@pytest.fixture(scope="module")
def echo(moments):
    return sequence_of([moment.pair.echo for moment in moments])


def test_the_simulated_heart_ejects_about_half_its_blood(moments):
    systole, diastole = moments[0].pair, moments[3].pair
    spread = [np.linalg.det(np.cov(points.T)) ** 0.5 for points in (systole.echo_points, systole.scan_points)]
    assert 0.35 < spread[0] / spread[1] < 0.65
    assert diastole.error(moments[3].probe) < 0.01 < 3 < systole.error(moments[0].probe)


def test_the_frame_is_found_or_taken(echo, moments):
    pair = moments[3].pair
    found, taken = sf.register(echo, pair.scan), sf.register(echo, pair.scan, frame=3)
    assert found.frame == taken.frame == 3
    assert pair.error(found.echo_to_scan) == pair.error(taken.echo_to_scan) < 2
    with pytest.raises(sf.InputError, match="no frame 5"):
        sf.register(echo, pair.scan, frame=5)
    with pytest.raises(sf.InputError, match="nothing to track"):
        sf.register(pair.echo, pair.scan, track=True)


def test_the_frame_is_found_without_a_model(heartbeat, echo):
    other = heartbeat.at(0.4001).pair.echo  # frame 0 again, with other speckle
    short = sequence_of([replace(heartbeat, vigour=0.4).at(0.4).pair.echo, echo.frame(0)])
    assert sf.register(short, other, modality="us", method="gradient", rigid=True).frame == 1


def test_a_track_is_right_and_is_saved(echo, moments, tmp_path, chromium):
    fusion = sf.register(echo, moments[0].pair.scan, track=True)
    fusion.save(tmp_path)
    assert (fusion.frame, fusion.verdict) == (3, "good")
    for track in fusion.track, sf.Fusion.load(tmp_path).track:
        assert max(m.pair.error(f.echo_to_scan) for m, f in zip(moments, track, strict=True)) < 3
    points, last = moments[4].pair.echo_points, fusion.track[-1]
    theirs = sitk.ReadTransform(tmp_path / "frames/echo_to_scan_0004.h5")
    assert theirs.TransformPoint(points[0]) == pytest.approx(last.echo_to_scan(points[0]))
    assert last.scan_to_echo(last.echo_to_scan(points)) == pytest.approx(points, abs=0.1)
    rows = list(csv.DictReader((tmp_path / "frames.csv").read_text().splitlines()))
    assert tuple(row["verdict"] for row in rows) == fusion.track.verdicts
    assert float(rows[4]["rigid_13"]) == pytest.approx(last.rigid.shift[1])
    steps = f'await set("frame", 4); return [await hover({points[0].tolist()}), find(".state").textContent];'
    *_, (readout, state) = chromium(tmp_path / "report.html", steps, (700, 700))
    in_echo, in_scan = np.reshape(re.findall(r"-?\d+\.\d", readout)[:6], (2, 3)).astype(float)
    assert (
        state.startswith(f"Frame 4: {last.verdict}")
        and np.linalg.norm(last.echo_to_scan(in_echo) - in_scan) < 1
    )


def test_a_blank_frame_fails_alone_and_is_noted(echo, moments):
    blank = replace(echo.frame(0), volume=np.zeros_like(echo.volume))
    fusion = sf.register(
        sequence_of([blank, echo.frame(3), blank, echo.frame(4)]), moments[0].pair.scan, track=True
    )
    assert fusion.track.verdicts == ("failed", "good", "failed", "good")
    assert (fusion.frame, fusion.verdict) == (1, "good") and "2 of 4 frames" in fusion.notes[-1]
    assert fusion.track[3].expected_error < fusion.track[3].error_bound < 5 < fusion.track[2].expected_error


def test_no_frame_is_surer_than_the_one_that_it_is_followed_through(moments):
    pair = moments[3].pair
    found = AnatomicalMethod().align(
        source := Source(pair.echo), Target(pair.scan, modality="ct"), None, False
    )
    anchor = Anchor.from_alignment(found, source)
    assert anchor.follow(source, False)[0].estimate.verdict == "good"
    doubted = replace(anchor, estimate=Estimate(0.1, 0.2).doubted("The cause."))
    followed = Source(moments[4].pair.echo)
    assert doubted.follow(followed, False)[0].estimate.verdict == "doubtful"
    assert followed._detection is None  # no model looked at it


def test_live_frames_recover_from_noise_and_from_a_jump(moments, rng):
    pair, scan = moments[3].pair, sf.prepare(moments[3].pair.scan, rigid=True)
    assert pair.error(scan.follow(pair.echo).echo_to_scan) < 2
    noise = replace(pair.echo, volume=rng.integers(1, 256, pair.echo.volume.shape, np.uint8))
    assert scan.follow(noise).verdict != "good"
    jump = Affine.from_linear(rotation((1.5, 0.5, 2)), (60, 0, 30))
    found = scan.follow(replace(pair.echo, grid=pair.echo.grid.moved(jump.matrix)))
    assert found.verdict == "good"
    assert pair.error(found.rigid @ jump) < 2


def test_memory_does_not_grow_with_the_frames(echo, moments):
    held = []

    def frame(index):
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        return replace(still, volume=still.volume.copy())

    still = echo.frame(3)
    tracemalloc.start()
    try:
        sf.register(replace(still, frames=5, load_frame=frame), moments[0].pair.scan, frame=0, track=True)
    finally:
        tracemalloc.stop()
    assert held[-1] - held[-3] < 100_000 < still.volume.nbytes
