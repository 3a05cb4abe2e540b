import re

import numpy as np
import pytest
import SimpleITK as sitk

import sonofuse as sf
from benchmarks.mosaics import crops, recovered, two_windows
from sonofuse.core.transforms import Affine
from sonofuse.filters.resample import shrink
from sonofuse.registration.mosaic.blending import Blend


def test_crops_of_the_real_tte_give_it_back_and_a_stranger_is_left_out(data, rng, tmp_path, run, chromium):
    volume, grid = shrink((full := sf.read(data / "echo3d" / "TTE.mhd")).volume, full.grid, 1.7)
    whole = sf.Image(volume.astype(np.uint8), grid)
    first, second = crops(whole, 2, rng)
    noise = sf.Image.from_array(rng.integers(1, 255, (40, 40, 40), np.uint8), 3)
    for name, image in {"a": first, "Zyxwv": noise, "b": second}.items():
        sf.write(image, tmp_path / f"{name}.nii")
    status, said, _ = run(
        f"mosaic {tmp_path}/a.nii {tmp_path}/Zyxwv.nii {tmp_path}/b.nii --out {tmp_path}/out"
    )
    assert status == 0 and re.search(r"Zyxwv.nii\): left out", said)
    assert not any(b"Zyxwv" in path.read_bytes() for path in (tmp_path / "out").iterdir())

    joined = sf.Mosaic.load(tmp_path / "out")
    share, correlation = recovered(whole, joined)
    assert share > 0.97 and correlation > 0.95
    assert joined.left_out == ("Echo 2",) and not (tmp_path / "out/echo_2_to_mosaic.tfm").exists()
    corner = sitk.ReadTransform(tmp_path / "out/echo_3_to_mosaic.tfm").TransformPoint(second.grid.origin)
    assert grid.to_indices(corner) == pytest.approx((grid.size[0] // 3, 0, 0), abs=0.2)
    far = grid.to_points(np.array(grid.size) * (0.75, 0.5, 0.6))
    *_, seen = chromium(tmp_path / "out/report.html", f"return {{ at: await hover({far.tolist()}) }};")
    assert "Mostly from: Echo 3" in seen["at"]


def test_a_wall_in_one_views_shadow_comes_from_the_other(rng):
    z, y, x = np.indices((60, 60, 60))
    cone = np.hypot(x - 30, y - 30) < 0.45 * z + 2
    clear = np.where(np.abs(np.hypot(np.hypot(x - 30, y - 30), z - 36) - 14) < 4, 150, 40) * cone
    shadow = (x > 34) & (z > 18)
    blend = Blend(grid := sf.Grid((60, 60, 60), (2, 2, 2)))
    for number, view in enumerate((np.where(shadow, 3 * cone, clear), 0.6 * clear), 1):
        gain, *_ = blend.add(
            sf.Image((view * rng.gamma(20, 0.05, z.shape)).astype(np.uint8), grid), Affine(), number
        )
    assert gain == pytest.approx(1 / 0.6, rel=0.1)
    assert blend.volume[shadow & (clear == 150) & (x > 38)].mean() > 0.85 * 150


def test_two_simulated_windows_map_better_together():
    (either, _), error = two_windows(np.random.default_rng(0), spacing=1.5)
    assert either[2] > either[:2].max() and error < 5


def test_what_cannot_be_joined_is_refused(heartbeat):
    echo = sf.Image.from_array(np.arange(125).reshape(5, 5, 5), 1)
    for echoes, cause in (
        ([echo], "not 1"),
        ([echo, heartbeat.scan.image], "not ultrasound"),
        ([echo, echo.array], "spacing"),
    ):
        with pytest.raises(sf.InputError, match=cause):
            sf.mosaic(*echoes)
