from typing import Any

import sonofuse as sf
from sonofuse.cli.command import FAILED, with_options
from sonofuse.cli.terminal import progress_bar, show


@with_options(sf.batch)
def batch(**options: Any) -> int:
    with progress_bar() as progress:
        cohort = sf.batch(**options, progress=progress)
    show(f"{cohort}\nOpen {options['out'] / 'index.html'}")
    return FAILED if cohort.failed else 0
