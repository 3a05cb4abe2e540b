"""The examples in the manual."""

import doctest
import inspect
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import sonofuse as sf
from sonofuse.cli import main
from sonofuse.cli.app import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SELF_CONTAINED = {"README.md", "fusion.md", "segment.md", "training.md"}  # the others name the reader's files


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


PUBLIC = {name: getattr(sf, name) for name in sf.__all__ if name != "__version__"}


def documented(name):
    """A public function, or a public class and its methods."""
    members = vars(PUBLIC[name]) if inspect.isclass(PUBLIC[name]) else ()
    methods = (getattr(PUBLIC[name], member) for member in members if not member.startswith("_"))
    return [PUBLIC[name], *filter(inspect.isroutine, methods)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    sf.demo(folder := tmp_path_factory.mktemp("examples") / "demo")
    return folder


@pytest.mark.parametrize("name", PUBLIC)
def test_docstrings_name_every_parameter_and_their_examples_run(name, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo").parent)
    assert ">>>" in PUBLIC[name].__doc__
    for thing in documented(name):
        text = inspect.getdoc(thing)
        if inspect.isroutine(thing) and "\n" in text:
            named = {
                word.strip("* ")
                for entry in NumpyDocString(text)["Parameters"]
                for word in entry.name.split(",")
            }
            assert named == set(inspect.signature(thing).parameters) - {"self"}, thing
        examples = doctest.DocTestParser().get_doctest(
            text, {"sf": sf, "np": np, "Path": Path}, name, None, 0
        )
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed
