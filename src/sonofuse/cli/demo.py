from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import progress_bar, show


@with_options(sf.demo)
def demo(*, out: Path = Path("sonofuse-demo"), **options: Any) -> None:
    with progress_bar() as progress:
        result = sf.demo(out, **options, progress=progress)
    show(f"{result}\nThe images and results are in {out}")
