import base64
import hashlib
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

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
def chromium(tmp_path):
    """Opens a page in headless Chromium, and gives the document as its scripts left it, and a screenshot."""
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update dump-dom virtual-time-budget=60000"
    flags += " no-sandbox" * (os.geteuid() == 0)

    def show(page, steps="", size="1200,1000"):
        """`steps` is the body of a function in `report/user.js`. What it returns comes back too."""
        script = f"{USER}\nact(async () => {{{steps}}});"
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        text = page.read_text().replace("script-src ", f"script-src 'sha256-{digest}' ")
        (driven := page.with_name("driven.html")).write_text(
            text.replace("</body>", f"<script>{script}</script></body>")
        )
        files = [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}"]
        command = [
            program,
            *(f"--{flag}" for flag in flags.split()),
            f"--window-size={size}",
            *files,
            driven.as_uri(),
        ]
        document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=90).stdout
        driven.unlink()
        seen = json.loads(html.unescape(re.search('data-seen="([^"]+)', document)[1]))
        assert "error" not in seen, seen["error"]
        return document, np.array(Image.open(tmp_path / "page.png").convert("RGB")), seen

    return show
