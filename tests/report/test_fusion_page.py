import base64
import hashlib
import html
import json
import re
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image, ImageDraw

import sonofuse as sf
from sonofuse.core.transforms import Affine
from sonofuse.report.slices import Layers, cut_slices, decode

NAME = "Zyxwv"
HOSTILE = "</script><script>document.title='taken'</script><img src=x onerror=alert(1)>{{7*7}}"

# Works each control as a user would, and records a digest of each of the three pictures.
DRIVER = """
const pictures = () => [...document.querySelectorAll("canvas")].map((canvas) =>
  [...canvas.toDataURL()].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) | 0, 0));
const slide = (input, value) => { input.value = value; input.dispatchEvent(new Event("input", { bubbles: true })); };
const first = document.querySelector("canvas"), form = document.forms[0], box = () => first.getBoundingClientRect();
const steps = {
  start: () => {}, before: () => form.stage[0].click(), after: () => form.stage[2].click(),
  blend: () => slide(form.blend, 0), checkerboard: () => form.checkerboard.click(),
  scanEdges: () => form.scanEdges.click(), echoEdges: () => form.echoEdges.click(),
  wheel: () => first.dispatchEvent(new WheelEvent("wheel", { deltaY: 100 })),
  slider: () => slide(document.querySelector("figure input"), 40),
  click: () => first.dispatchEvent(new MouseEvent("click", { clientX: box().x + 140, clientY: box().y + 140 })),
};
const timer = setInterval(() => {
  if (!document.body.dataset.ready) return;
  clearInterval(timer);
  const seen = Object.entries(steps).map(([name, step]) => (step(), [name, pictures()]));
  document.body.dataset.seen = JSON.stringify(Object.fromEntries(seen));
}, 20);
"""


@pytest.fixture(scope="module")
def pair(heartbeat):
    return heartbeat.at(0).pair


@pytest.fixture(scope="module")
def fusion(pair):
    return sf.register(pair.echo, pair.scan)


def saved_slices(page):
    """Those that the page itself shows."""
    return json.loads(re.search('id="slices">(.*?)<', page.read_text())[1])


def with_name(image):
    """The image with a name burned in beside the cone's apex, in every slice."""
    nz, _, nx = image.volume.shape
    text = Image.new("1", (nx, nz))
    ImageDraw.Draw(text).text((1, 0), NAME, fill=1, font_size=8)
    return replace(image, volume=np.where(np.array(text)[:, None], 255, image.volume).astype(np.uint8))


def test_a_name_in_the_pixels_header_or_path_reaches_no_page(pair, tmp_path):
    sf.write(with_name(pair.echo), path := tmp_path / f"{NAME}.nii")
    echo = sitk.ReadImage(path)
    echo.SetMetaData("ITK_FileNotes", NAME)
    sitk.WriteImage(echo, path)
    assert NAME.encode() in path.read_bytes()
    # Without a model the whole echo is shown, and here the scan has the name too.
    sf.register(path, path, modality="us", method="gradient", rigid=True).save(tmp_path / "out")
    assert not any(NAME.encode() in file.read_bytes() for file in (tmp_path / "out").iterdir())
    layers = saved_slices(tmp_path / "out/report.html")["layers"]
    assert "echo edges" not in layers
    assert sf.read(path).volume[:8, :, :22].max() == 255
    for name, layer in layers.items():
        volume = decode(layer)
        corner = volume[: len(volume) // 9, :, : volume.shape[2] // 4]
        assert corner.max() < 0.05 < 0.5 < volume.max(), name


def test_the_pictures_show_the_alignment(fusion, tmp_path):
    fusion.save(tmp_path)
    slices = saved_slices(tmp_path / "report.html")
    echo, before, after = (
        decode(slices["layers"][n]) for n in ("echo edges", "scan edges before", "scan edges after")
    )
    assert (echo * after).sum() > 0.6 * (echo * echo).sum() > 2 * (echo * before).sum()
    apart = np.subtract(slices["marks"]["echo"], slices["marks"]["scan after"]) * slices["extent"]
    assert np.linalg.norm(apart, axis=1) == pytest.approx(
        [row["after_mm"] for row in fusion.landmarks], abs=1
    )
    apex, base = slices["marks"]["echo"][:2]
    assert base[2] - apex[2] > 0.3 > 3 * abs(base[0] - apex[0])  # the planes are the heart's own


def test_chromium_runs_every_control_and_a_hostile_case_stays_text(fusion, chromium, tmp_path):
    fusion.save(tmp_path / "out", case=HOSTILE)
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("Verdict: good") < page.index("<canvas")
    assert "http" not in re.sub('base64,[^"]+|http-equiv', "", page)
    digest = base64.b64encode(hashlib.sha256(DRIVER.encode()).digest()).decode()
    page = page.replace("script-src ", f"script-src 'sha256-{digest}' ")
    (tmp_path / "driven.html").write_text(page.replace("</body>", f"<script>{DRIVER}</script></body>"))
    document, screenshot = chromium(tmp_path / "driven.html")
    assert "<title>Fusion: &lt;/script&gt;" in document
    assert "<img" not in document
    assert "{{7*7}}" in document
    assert (screenshot[..., 0].astype(int) - screenshot[..., 2] > 100).mean() > 0.001  # the echo's edges

    seen = json.loads(html.unescape(re.search('data-seen="([^"]+)', document)[1]))
    changed = dict(zip(list(seen)[1:], (np.diff(list(seen.values()), axis=0) != 0).tolist(), strict=True))
    assert seen["after"] == seen["start"]
    assert changed.pop("wheel") == changed.pop("slider") == [True, False, False]
    assert changed.pop("click") == [False, True, True]
    assert np.all(list(changed.values())), changed


def test_a_failed_result_says_why_first(pair, tmp_path):
    failed = sf.register(pair.echo, pair.scan, method="gradient", start=lambda points: points + 2000)
    failed.save(tmp_path)
    page = html.unescape((tmp_path / "report.html").read_text())
    assert page.index("Verdict: failed") < page.index(failed.reasons[0]) < page.index("<canvas")


def test_the_pictures_of_pure_noise_fit_a_page(rng):
    noise = sf.Image.from_array(rng.integers(1, 3, (128, 128, 128), np.uint8), 1)
    scan = sf.Image(rng.integers(1, 3, (96, 96, 96), np.uint8), noise.grid.with_step(4 / 3))
    stages = dict.fromkeys(("before", "rigid", "after"), Affine())
    assert (
        2e6
        < len(json.dumps(cut_slices(Layers(noise, None), Layers(scan, None), stages, None, ()).slices))
        < 4.8e6
    )


def test_a_loaded_result_saves_the_same_page_plots_and_shows_itself(fusion, tmp_path):
    matplotlib.use("agg")
    fusion.save(tmp_path / "first")
    loaded = sf.Fusion.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    for name in "report.html", "result.json":
        assert (tmp_path / "first" / name).read_text() == (tmp_path / "second" / name).read_text()
    for result in fusion, loaded:
        figure = result.plot()
        assert np.ptp(figure.axes[0].images[0].get_array()) > 0.5
        assert re.fullmatch(r'<iframe [^>]+ srcdoc="[^"]+data:image[^"]+"></iframe>', result._repr_html_())
        matplotlib.pyplot.close(figure)


def test_a_result_saved_without_its_report_still_gives_its_verdict(fusion, tmp_path):
    fusion.save(tmp_path, report=False)
    assert not (tmp_path / "report.html").exists()
    with pytest.raises(sf.InputError, match="without its report"):
        sf.Fusion.load(tmp_path).plot()
    sf.Fusion.load(tmp_path).save(tmp_path)
    assert "Verdict: good" in (tmp_path / "report.html").read_text()
