import base64
import io
import re

import matplotlib
import nibabel
import numpy as np
import pytest
from PIL import Image, ImageDraw

import sonofuse as sf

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
    sources = re.findall('base64,([^"]+)', (tmp_path / "out" / "report.html").read_text())
    assert len(sources) == 4 - paper
    assert pixels[:60, :130].max() == 255
    for source in sources:
        picture = np.array(Image.open(io.BytesIO(base64.b64decode(source))))
        assert picture[:60, :130].max() < 3 < picture[100:250, 150:250].max()


def test_chromium_draws_the_page_and_a_hostile_case_stays_text(pixels, chromium, tmp_path):
    sf.characterize(pixels).save(tmp_path / "out", case=HOSTILE)
    page, screenshot = chromium(tmp_path / "out/report.html")
    assert "<script" not in page
    assert "<title>Tissue map: &lt;script&gt;" in page
    assert "{{7*7}}" in page
    assert "http" not in re.sub('base64,[^"]+|http-equiv', "", page)
    assert (screenshot.max(2) < 8).mean() > 0.05  # the pictures were decoded
    assert (screenshot[..., 0].astype(int) - screenshot[..., 2] > 60).mean() > 0.02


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
