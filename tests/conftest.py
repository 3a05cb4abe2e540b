import io
import os
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from playwright.sync_api import sync_playwright

from sonofuse.cli import main

USER = (Path(__file__).parent / "report" / "user.js").read_text()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real images. Tests may skip without it on a user's machine, never in CI."""
    folder = Path(os.environ.get("SONOFUSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"no real images in {folder}: set SONOFUSE_DATA"
        )
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def heartbeat():
    """A simulated beating heart with its CT, on a coarse echo grid."""
    from sonofuse.simulation.beating import Heartbeat

    window = {"view": "apical", "half_angle": 38, "flaws": 0.2, "missing_wall": False, "spacing": 1.5}
    return Heartbeat.draw("ct", np.random.default_rng(4), **window)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The working folder, holding what format 1 stored and its inputs. See `released/write_format_1.py`."""
    with ZipFile(Path(__file__).parent / "released" / "format_1.zip") as archive:
        archive.extractall(tmp_path)
    for path in tmp_path.rglob("*"):  # as a copy that keeps the order of the files' times
        os.utime(path, (1e9, 1e9))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(capsys):
    """Runs a command line, and gives its exit status, its output and its messages."""

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def chromium():
    """Opens a page in headless Chromium, and gives the document as its scripts left it, and a screenshot."""
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")

    def show(file, steps="", size=(1200, 1000)):
        """`steps` is the body of a function that uses `report/user.js`. What it returns comes back too."""
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=program, args=["--disable-gpu", "--disable-quic"]
            )
            page, errors = browser.new_page(viewport={"width": size[0], "height": size[1]}), []
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(file.as_uri())
            seen = page.evaluate(f"() => {{{USER}\nreturn act(async () => {{{steps}}});}}")
            assert not errors
            return page.content(), np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB")), seen

    return show
