from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import progress_bar, show


@with_options(sf.simulate)
def simulate(**options: Any) -> None:
    with progress_bar() as progress:
        manifest, count = sf.simulate(**options, progress=progress), options["count"]
    show(f"Wrote {count} simulated {'image' if count == 1 else 'images'} with labels, listed in {manifest}")
