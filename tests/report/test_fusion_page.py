import html
import json
import re
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image, ImageDraw

import sonofuse as sf
from sonofuse.core.transforms import Affine
from sonofuse.filters.resample import resample
from sonofuse.io.points import read_point_pairs
from sonofuse.report.fusion import Placement, Side, fusion_scene
from sonofuse.report.viewer.drawing import Cutter
from sonofuse.report.viewer.volumes import unpack

NAME = "Zyxwv"
HOSTILE = "</script><script>document.title='taken'</script><img src=x onerror=alert(1)>{{7*7}}"

# Works each control as a user would, and records a digest of each of the three pictures.
CONTROLS = """
const seen = {}, form = find("form"), steps = {
  start: () => {}, flip: () => press("f"), back: () => press("f"), blend: () => set("view", 2),
  share: () => set("blend", 0.9), checkerboard: () => set("view", 3), echoContours: () => form.group[1].click(),
  scanContours: () => form.group[0].click(), rigid: () => set("state", 1), rival: () => set("state", 2),
  window: () => set("window", -1), level: () => set("level", 0.2), zoom: () => press("+"),
  pan: () => drag([0.3, 0.3], [0.5, 0.4]), wheel: () => fire(find("canvas"), new WheelEvent("wheel", { deltaY: 100 })),
  page: () => press("PageDown"), arrow: () => press("ArrowLeft"), click: () => drag([0.4, 0.6], [0.4, 0.6]),
  planes: () => set("framing", 1),
};
for (const [name, step] of Object.entries(steps)) { await step(); await drawn(); seen[name] = digests(); }
await set("framing", 0);
await set("ruler");
await drag([0.25, 0.5], [0.75, 0.5]);
const ruler = find(".readout").value;
form.figure.click();
const figure = await createImageBitmap(await downloaded());
return { seen, ruler, width: viewers.main.framing.extent[0], figure: [figure.width, figure.height], faint: faintest() };
"""

PICKING = """
const readouts = [];
for (const [echo, scan] of PAIRS) {
  readouts.push(await hover(echo));
  for (const [side, point] of Object.entries({ echo, scan })) await goTo(point, side);
  await press("Enter", "scan");
}
const form = find("#rerun");
form.echo.value = "my echo.nii";
fire(form.echo, new Event("input", { bubbles: true }));
form.save.click();
const overflow = document.documentElement.scrollWidth - document.documentElement.clientWidth;
return { readouts, file: await (await downloaded()).text(), command: form.command.value, overflow };
"""


@pytest.fixture(scope="module")
def pair(heartbeat):
    return heartbeat.at(0).pair


@pytest.fixture(scope="module")
def fusion(pair):
    return sf.register(pair.echo, pair.scan)


def saved_scene(page):
    """The one that the page itself shows."""
    return json.loads(re.search('id="scene">(.*?)<', page.read_text())[1])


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
    volumes, echo = saved_scene(tmp_path / "out/report.html")["states"][0]["volumes"], sf.read(path)
    assert set(volumes) == {"echo", "scan", "edges", "cone"}
    assert echo.volume[:8, :, :22].max() == 255
    for name, levels in volumes.items():
        for image in map(unpack, levels):
            volume = resample(image.volume, image.grid, echo.grid) / image.volume.max()
            assert volume[:8, :, :22].max() < 0.05 < 0.5 < volume.max(), name


def test_the_pictures_show_the_alignment_at_the_echos_own_resolution(fusion, pair, tmp_path):
    fusion.save(tmp_path)
    cutter = Cutter(scene := saved_scene(tmp_path / "report.html"))
    grid = cutter.grid(cutter.framing["planes"][1], np.array(cutter.framing["position"]), 200)
    in_echo, in_scan = (cutter.cut(f"{side} 3", grid) > 0 for side in ("echo", "scan"))
    assert (in_echo & in_scan).sum() > 0.8 * (in_echo | in_scan).sum() > 1000
    assert (cutter.cut("scan 4", grid) > 0).sum() > 300  # the left atrium
    beyond = (
        pair.scan.grid.contains(fusion.echo_to_scan(grid.points()))
        & ~(cutter.cut("cone", grid) > 0.5).ravel()
    )
    assert np.isfinite(cutter.cut("scan", grid)).ravel()[beyond].sum() > 0.95 * beyond.sum() > 3000
    stored = unpack(scene["states"][0]["volumes"]["echo"][0])
    assert stored.grid.step == pytest.approx(pair.echo.grid.step)
    assert np.abs(resample(pair.echo.volume, pair.echo.grid, stored.grid) - stored.volume).mean() < 3
    assert [state["name"] for state in scene["states"]] == ["Result", "Rigid part", "Rival pose"]
    apex, base = (np.array(row["echo"]) for row in fusion.landmarks[:2])
    assert (base - apex) @ grid.direction[:, 1] > 0.9 * np.linalg.norm(
        base - apex
    )  # the planes are the heart's own


def test_chromium_runs_every_control_and_a_hostile_case_stays_text(fusion, chromium, tmp_path):
    fusion.save(tmp_path / "out", case=HOSTILE)
    page = (tmp_path / "out/report.html").read_text()
    assert page.index('id="estimate"') < page.index("Verdict: good") < page.index("<canvas")
    assert "http" not in re.sub('base64,[^"]+|http-equiv', "", page)
    document, _, found = chromium(tmp_path / "out/report.html", CONTROLS, (900, 900))
    assert "<title>Fusion: &lt;/script&gt;" in document
    assert "<img" not in document
    assert "{{7*7}}" in document

    seen = found["seen"]
    changed = dict(zip(list(seen)[1:], (np.diff(list(seen.values()), axis=0) != 0).tolist(), strict=True))
    assert seen["back"] == seen["start"]
    assert np.all(list(changed.values())), changed
    assert float(re.search(r"ruler ([\d.]+) mm", found["ruler"])[1]) == pytest.approx(
        found["width"] / 2, abs=1
    )
    assert found["figure"][0] > 3000 > found["figure"][1] > 1000
    assert found["faint"] > 4.5


def test_points_picked_on_a_phone_register_again(fusion, pair, chromium, run, tmp_path, monkeypatch):
    fusion.save(tmp_path / "out")
    ends = [pair.echo_points[:, axis].argmax() for axis in range(3)] + [pair.echo_points[:, 2].argmin()]
    pairs = np.stack([pair.echo_points[ends], pair.scan_points[ends]], axis=1)
    steps = f'find("#picking").open = true; await drawn(); const PAIRS = {pairs.tolist()};{PICKING}'
    *_, seen = chromium(tmp_path / "out/report.html", steps, (390, 800))
    assert seen["overflow"] <= 0
    for readout in seen["readouts"]:  # the page's transform is the result's
        echo, scan = np.reshape(re.findall(r"-?\d+\.\d", readout)[:6], (2, 3)).astype(float)
        assert np.linalg.norm(fusion.echo_to_scan(echo) - scan) < 0.3
    assert (
        seen["command"]
        == 'sonofuse register "my echo.nii" SCAN --start points.csv --modality ct --out corrected'
    )
    monkeypatch.chdir(tmp_path)
    Path("points.csv").write_text(seen["file"])
    assert np.abs(np.stack(read_point_pairs("points.csv"), axis=1) - pairs).max() < 1.5
    sf.write(pair.echo, "echo.nii")
    sf.write(pair.scan, "scan.nii")
    words = seen["command"].replace('"my echo.nii" SCAN', "echo.nii scan.nii").removeprefix("sonofuse")
    assert run(f"{words} --no-report")[0] == 0
    corrected = sf.Fusion.load("corrected")
    assert len(corrected.pairs) == 4 and pair.error(corrected.echo_to_scan) < 3


def test_a_failed_result_says_why_first(pair, tmp_path):
    failed = sf.register(pair.echo, pair.scan, method="gradient", start=lambda points: points + 2000)
    failed.save(tmp_path)
    page = html.unescape((tmp_path / "report.html").read_text())
    assert page.index("Verdict: failed") < page.index(failed.reasons[0]) < page.index("<canvas")


def test_the_pictures_of_pure_noise_fit_a_page(rng):
    noise = Side(sf.Image.from_array(rng.integers(1, 256, (190, 190, 190), np.uint8), 1))
    scene = fusion_scene(noise, noise, [Placement("Result", "", Affine(), Affine())], noise.image).scene
    assert 2e6 < len(json.dumps(scene)) < 4.8e6


def test_a_loaded_result_saves_the_same_page_plots_and_shows_itself(fusion, tmp_path):
    matplotlib.use("agg")
    fusion.save(tmp_path / "first")
    loaded = sf.Fusion.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    for name in "report.html", "result.json":
        assert (tmp_path / "first" / name).read_text() == (tmp_path / "second" / name).read_text()
    for result in fusion, loaded:
        figure, elsewhere = result.plot(), result.plot(position=fusion.landmarks[1]["echo"])
        first, second = (one.axes[0].images[0].get_array().astype(int) for one in (figure, elsewhere))
        assert np.ptp(first) > 128 and np.abs(first - second).mean() > 5
        assert "Left ventricle" in [text.get_text() for text in figure.legends[0].get_texts()]
        assert re.fullmatch(r'<iframe [^>]+ srcdoc="[^"]+data:image[^"]+"></iframe>', result._repr_html_())
        matplotlib.pyplot.close("all")


def test_a_result_saved_without_its_report_still_gives_its_verdict(fusion, tmp_path):
    fusion.save(tmp_path, report=False)
    assert not (tmp_path / "report.html").exists()
    with pytest.raises(sf.InputError, match="without its report"):
        sf.Fusion.load(tmp_path).plot()
    sf.Fusion.load(tmp_path).save(tmp_path)
    assert "Verdict: good" in (tmp_path / "report.html").read_text()
