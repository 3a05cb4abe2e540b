"""Pages that work offline: one file, with its styles and pictures inside it.

A page is a template in `templates/` that extends `base.html`. Every value is escaped, and the base forbids
the browser to fetch anything. A page that needs a script names a template file as `script`, and only that
may run.
"""

import base64
import hashlib
import html
from functools import cache
from typing import TYPE_CHECKING, Any

from sonofuse.core.version import __version__

if TYPE_CHECKING:
    from jinja2 import Environment

PAGE = "report.html"


def render(
    template: str, *, title: str, case: str | None = None, script: str | None = None, **values: Any
) -> str:
    """`case` is the user's own label, and the only free text that a page may hold."""
    code = script and _templates().get_template(script).render()
    digest = code and base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = _templates().get_template(template)
    return page.render(
        title=title, case=case, script=code, script_digest=digest, version=__version__, **values
    )


def embed(page: str, height: int = 720) -> str:
    """A page for a notebook's cell, in a frame so that its styles and the notebook's stay apart."""
    style = f"width:100%;height:{height}px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("sonofuse.report")
    return Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
