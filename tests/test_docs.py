"""The examples in the manual."""

import re
import shlex
from pathlib import Path

import pytest

import sonofuse as sf
from sonofuse.cli import main
from sonofuse.cli.app import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SELF_CONTAINED = {"README.md", "fusion.md", "training.md"}  # the others' commands name the reader's own files


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("sonofuse "):
            words = shlex.split(line, comments=True)[1:]
            parse(words)
            if page.name in SELF_CONTAINED:
                with pytest.raises(SystemExit, match=r"^0$"):
                    main(words)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in sf.__all__ if not re.search(rf"`{name}\b", reference)] == []
