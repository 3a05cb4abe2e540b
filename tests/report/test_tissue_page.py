import json
import re

import matplotlib
import nibabel
import numpy as np
import pytest
from PIL import Image, ImageDraw

import sonofuse as sf
from sonofuse.filters.resample import resample
from sonofuse.report.viewer.volumes import unpack

NAME = "Zyxwv"
HOSTILE = "<script>document.title='taken'</script><img src=x onerror=alert(1)>{{7*7}}"


@pytest.fixture
def pixels(rng):
    """A simulated sector, with a name burned in above it and to its left."""
    y, x = np.mgrid[:300, :400]
    cone = (np.hypot(y - 40, x - 200) < 250) & (abs(np.arctan2(x - 200, y - 40)) < 0.6)
    echo = np.where(np.hypot(y - 170, x - 200) < 45, 25, 100) * rng.gamma(8, 1 / 8, cone.shape) * cone
    picture = Image.fromarray(echo.clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(picture).text((5, 5), NAME, fill=255, font_size=36, stroke_width=1)
    return np.array(picture)


@pytest.mark.parametrize("paper", [False, True])
def test_a_name_in_the_pixels_header_or_path_reaches_no_page(paper, pixels, tmp_path):
    scan = nibabel.Nifti1Image(pixels.T, np.eye(4))
    scan.header["descrip"] = NAME
    nibabel.save(scan, tmp_path / f"{NAME}.nii")
    sf.characterize(tmp_path / f"{NAME}.nii", paper=paper).save(tmp_path / "out")
    for name in "report.html", "result.json", "mixture.json":
        assert NAME not in (tmp_path / "out" / name).read_text()
    scene = json.loads(re.search('id="scene">(.*?)<', (tmp_path / "out" / "report.html").read_text())[1])
    volumes = scene["states"][0]["volumes"]
    assert len(volumes) == 5 - paper
    assert pixels[:60, :130].max() == 255
    for (volume,) in volumes.values():
        image = unpack(volume)
        picture = (
            resample(image.volume, image.grid, sf.read(tmp_path / f"{NAME}.nii").grid)[0] / image.volume.max()
        )
        assert picture[:60, :130].max() < 0.02 < 0.4 < picture[100:250, 150:250].max()


def test_the_pointer_reads_each_frame_and_a_hostile_case_stays_text(pixels, chromium, tmp_path):
    clip = sf.Image.from_array([pixels, np.roll(pixels, 90, 0) * (pixels > 0)], 0.5, frames=True)
    sf.characterize(clip).save(tmp_path / "out", case=HOSTILE)
    steps = """
    const seen = { cavity: await hover([100, 85, 0]), wall: await hover([100, 125, 0]) };
    seen.outside = await hover([35, 25, 0]);
    await press(".");
    return { ...seen, next: await hover([100, 130, 0]), state: find(".state").textContent, faint: faintest() };
    """
    page, screenshot, seen = chromium(tmp_path / "out/report.html", steps)
    assert re.match(r"\(100.0, 85.0, 0.0\) mm .*tissue: 0.0\d.*Class: Blood", seen["cavity"])
    assert "Class: Tissue" in seen["wall"] and "Class: Blood" in seen["next"] and seen["state"] == "Frame 1"
    assert seen["outside"].endswith("mm · outside the field of view")
    assert seen["faint"] > 4.5
    assert "<title>Tissue map: &lt;script&gt;" in page and "{{7*7}}" in page and "<img" not in page
    assert re.search(r"Made 20\d\d-\d\d-\d\d \d\d:\d\d UTC, with family: gamma", page)
    assert "http" not in re.sub('base64,[^"]+|http-equiv', "", page)
    assert (
        screenshot[..., 0].astype(int) - screenshot[..., 2] > 60
    ).mean() > 0.02  # tissue, in the chart's orange
    assert 'stroke="#e69f00"' in page


def test_the_speckle_page_reads_its_maps(rng, chromium, tmp_path):
    sf.speckle(rng.rayleigh(10, (120, 120))).save(tmp_path / "out")
    *_, seen = chromium(tmp_path / "out/report.html", "return { at: await hover([60, 60, 0]) };")
    stored = sf.Speckle.load(tmp_path / "out").nakagami_m.array[60, 60]
    assert float(re.search(r"Nakagami m: ([\d.]+)", seen["at"])[1]) == pytest.approx(stored, abs=0.02)


def test_the_page_of_a_large_noisy_volume_is_small(tmp_path, rng):
    sf.characterize(rng.integers(1, 256, (3, 1500, 1500), np.uint8), paper=True).save(tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 5e6


def test_results_plot_and_show_themselves(pixels, tmp_path):
    matplotlib.use("agg")
    tissue = sf.characterize(pixels)
    tissue.save(tmp_path)
    for result in tissue, sf.Tissue.load(tmp_path), sf.characterize(pixels, family="all"), sf.speckle(pixels):
        figure = result.plot()
        figure.canvas.draw()
        assert np.ptp(figure.axes[0].images[0].get_array()) > 0
        assert re.fullmatch(
            r'<iframe [^>]+ srcdoc="[^"]+(data:image|polyline)[^"]+"></iframe>', result._repr_html_()
        )
        matplotlib.pyplot.close(figure)
