from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import show_notes


@with_options(sf.convert)
def convert(**options: Any) -> None:
    show_notes(getattr(sf.convert(**options), "notes", ()))
