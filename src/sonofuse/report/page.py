"""Pages that work offline: one file, with its styles and pictures inside it.

A page is a template in `templates/` that extends `base.html`. Every value is escaped, and the base forbids
the browser to fetch anything. A page that needs scripts names their template files, and only those may run.
"""

import base64
import hashlib
import html
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from sonofuse.core.version import __version__

PAGE = "report.html"
VIEWER = tuple(
    f"viewer/{name}.js" for name in ("volumes", "paint", "annotate", "viewer", "controls", "figure")
)


class Heading(NamedTuple):
    """Where a page stands among others."""

    case: str | None = None
    """The user's own label."""
    home: str | None = None
    """The relative address of its cohort's page."""


ALONE = Heading()


def now() -> str:
    """When a result is made."""
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")


def render(
    template: str,
    *,
    title: str,
    made: str | None,
    options: Mapping[str, Any],
    heading: Heading = ALONE,
    scripts: Sequence[str] = (),
    **values: Any,
) -> str:
    """`made` is None for a result of format 1. The `options` must be free of paths and header text."""
    code = "\n".join(_source(name) for name in scripts)
    code = code and f'"use strict";\n{code}'
    return (
        _templates()
        .get_template(template)
        .render(
            title=title,
            made=made,
            options={name: _in_words(value) for name, value in options.items() if value is not None},
            heading=heading,
            script=code,
            script_digest=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
            version=__version__,
            **values,
        )
    )


def embed(page: str, height: int = 720) -> str:
    """A page for a notebook's cell, in a frame so that its styles and the notebook's stay apart."""
    style = f"width:100%;height:{height}px;border:0"
    return f'<iframe sandbox="allow-scripts allow-downloads" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, int | float) else value if isinstance(value, str) else "given"


def _source(name: str) -> str:
    """As it is, since a script needs no parsing as a template."""
    environment = _templates()
    assert environment.loader
    return environment.loader.get_source(environment, name)[0]


@cache
def _templates() -> Environment:
    loader = PackageLoader("sonofuse.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False}  # layers are drawn in their order
    return environment
