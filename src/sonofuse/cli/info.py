from json import dumps
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import show


@with_options(sf.info)
def info(*, json: bool = False, **options: Any) -> None:
    """
    Parameters
    ----------
    json
        Print JSON. Sizes and spacings are x first, and an unknown spacing is null.
    """
    described = sf.info(**options)
    show(dumps(described.as_dict(), indent=2) if json else described)
