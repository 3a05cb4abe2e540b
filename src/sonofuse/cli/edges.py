from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cli.command import with_options
from sonofuse.cli.terminal import show_notes
from sonofuse.io.formats import check_writable
from sonofuse.io.outputs import check_file


@with_options(sf.edge_map)
def edges(*, out: Path, **options: Any) -> None:
    """
    Parameters
    ----------
    out
        The image file to write.
    """
    check_writable(check_file(out, options["image"], options["model"]))
    found = sf.edge_map(**options)
    sf.write(found, out)
    show_notes(found.notes)
