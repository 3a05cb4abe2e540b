from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import progress_bar, show


@with_options(sf.train)
def train(*, out: Path, **options: Any) -> None:
    with progress_bar() as progress:
        model = sf.train(out=out, **options, progress=progress)
    show(model)
