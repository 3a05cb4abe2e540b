from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import show_notes


@with_options(sf.apply)
def apply(*, out: Path, **options: Any) -> None:
    show_notes(getattr(sf.apply(out=out, **options), "notes", ()))
