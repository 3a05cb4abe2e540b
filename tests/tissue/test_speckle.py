import csv

import numpy as np
import pytest
from scipy import signal, stats

import sonofuse as sf
from sonofuse.cli import main
from sonofuse.tissue.speckle.windows import homodyned_statistics


def homodyned(alpha, k, shape, rng):
    diffuse = np.sqrt(rng.gamma(alpha, 1 / alpha, shape)) * rng.normal(size=(2, *shape))
    return np.hypot(k + diffuse[0], diffuse[1])


def test_a_window_gives_scipys_estimate_for_its_voxels(rng):
    volume = stats.nakagami(1.7, scale=3).rvs((20, 24, 40), random_state=rng)
    maps = sf.speckle(volume, window=5.5, spacing=(0.5, 0.8, 1.1))
    for at, box in ((9, 12, 20), np.s_[7:12, 9:16, 15:26]), ((0, 0, 0), np.s_[:3, :4, :6]):
        m, _, scale = stats.gamma.fit(volume[box].ravel() ** 2, floc=0)
        assert (maps.nakagami_m.volume[at], maps.nakagami_omega.volume[at]) == pytest.approx(
            (m, m * scale), 1e-3
        )


@pytest.mark.parametrize(("alpha", "k"), [(0.6, 0), (3, 0), (2, 1), (5, 2), (1, 4)])
def test_homodyned_k_is_recovered(alpha, k, rng):
    envelope = 40 * homodyned(alpha, k, (500, 500), rng)
    u, x = homodyned_statistics(np.array([alpha]), np.array([k]))
    power, logs = envelope**2 / np.mean(envelope**2), np.log(envelope**2 / np.mean(envelope**2))
    assert (u.item(), x.item()) == pytest.approx((logs.mean(), np.mean(power * logs) - logs.mean()), rel=0.02)
    maps = sf.speckle(envelope, window=151)
    assert np.median(maps.hk_alpha) == pytest.approx(alpha, rel=0.15)
    assert np.median(maps.hk_k) == pytest.approx(k, abs=0.08 if k else 0.3)


def test_the_rim_of_the_cone_is_not_speckle(rng):
    y, x = np.mgrid[:200, :200]
    cone = abs(x - 100) < 0.5 * y
    m = sf.speckle(rng.rayleigh(9, cone.shape) * cone, window=25).nakagami_m.array
    assert not m[~cone].any()
    assert m[cone & (abs(x - 100) > 0.5 * y - 3)].mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_envelope_is_scipys_along_whichever_axis_oscillates(axis, rng):
    pulse = signal.gausspulse(np.arange(-30, 31), fc=0.12)
    lines = signal.convolve(rng.normal(size=(60, 501)), pulse[None], "same")
    lines -= lines.mean(1, keepdims=True)
    result = sf.speckle(np.moveaxis(lines + 50, 1, axis), rf=True)
    assert np.moveaxis(result.envelope.array, axis, 1) == pytest.approx(abs(signal.hilbert(lines)), abs=1e-3)


def test_log_compression_is_undone(rng):
    envelope = stats.nakagami(1.5, scale=0.2).rvs((200, 200), random_state=rng)
    grey = (255 * (1 + 20 * np.log10(envelope) / 60)).clip(0, 255).round().astype(np.uint8)
    result = sf.speckle(grey, dynamic_range=60)
    assert (np.median(result.nakagami_m), np.median(result.nakagami_omega)) == pytest.approx(
        (1.5, 0.04), rel=0.03
    )
    assert np.median(sf.speckle(20 * np.log10(envelope) - 20).nakagami_m) == pytest.approx(1.5, rel=0.03)

    with pytest.raises(sf.InputError, match="dynamic-range"):
        sf.speckle(grey)
    assert (sf.speckle(grey, dynamic_range=0).envelope.array == grey).all()
    (row,) = sf.region_statistics(grey, np.ones(grey.shape))
    assert (row["mean"], row["nakagami_m"], row["hk_k"]) == (pytest.approx(grey.mean(), 1e-5), None, None)


def test_an_envelope_in_8_bits_is_not_taken_for_a_b_mode(rng):
    envelope = rng.rayleigh(40, (120, 120)).round().astype(np.uint8)
    assert np.median(sf.speckle(envelope).nakagami_m) == pytest.approx(1, abs=0.05)


def test_slabs_leave_no_seams(rng, monkeypatch):
    volume = rng.rayleigh(9, (30, 12, 12))
    whole = sf.speckle(volume, window=5).nakagami_m.volume
    monkeypatch.setattr("sonofuse.tissue.speckle.windows._SLAB", 1)
    assert sf.speckle(volume, window=5).nakagami_m.volume == pytest.approx(whole, rel=1e-3)


def test_regions_have_their_own_rows(tmp_path, rng):
    labels = np.repeat([0, 3, 7], 100)[:, None] * np.ones(300, np.uint8)
    labels[0, 0] = 9
    envelope = np.sqrt(rng.gamma(np.where(labels == 7, 3, 0.7)))
    result = sf.speckle(envelope, regions=labels, spacing=0.5)
    result.save(tmp_path)
    rows = list(csv.DictReader((tmp_path / "regions.csv").read_text().splitlines()))
    assert [(row["label"], float(row["area_mm2"])) for row in rows] == [("3", 7500), ("7", 7500), ("9", 0.25)]
    assert [float(row["nakagami_m"]) for row in rows[:2]] == pytest.approx([0.7, 3], rel=0.03)
    assert rows[2]["nakagami_m"] == ""
    loaded = sf.Speckle.load(tmp_path)
    assert (loaded.regions, repr(loaded)) == (result.regions, repr(result))


def test_the_command_runs_on_real_rf(data, tmp_path):
    rf, labels = data / "rf" / "MouseLiverRF.mha", data / "rf" / "MouseLiverRF-label.mha"
    with pytest.raises(SystemExit, match="0"):
        main(["speckle", rf, "--rf", "--window", "1", "--regions", labels, "--out", tmp_path])
    liver = sf.Speckle.load(tmp_path).nakagami_m.volume[sf.read(labels).volume > 0]
    assert 0.8 < np.median(liver) < 1.1  # liver is nearly Rayleigh


@pytest.mark.parametrize(
    ("shift", "options", "cause"),
    [
        (-0.5, {}, "add --rf"),
        (0, {"rf": True}, "not RF"),
        (0, {"window": 1}, "fewer than"),
        (0, {"window": np.nan}, "fewer than"),
        (0, {"dynamic_range": -3}, "dynamic range"),
        (0, {"rf": True, "dynamic_range": 50}, "either"),
        (0, {"regions": np.zeros((64, 64))}, "no regions"),
    ],
)
def test_bad_input_names_its_cause(shift, options, cause, rng):
    with pytest.raises(sf.InputError, match=cause):
        sf.speckle(rng.random((64, 64)) + shift, **options)
