from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import show_notes
from sonofuse.registration.export import IDENTITY


@with_options(sf.export)
def export(**options: Any) -> None:
    sf.export(**options)
    show_notes([IDENTITY])
