"""What several commands share."""

from typing import Annotated

from cyclopts import Parameter

FAILED = 3
"""A command returns this exit status when its verdict is `failed`."""

Series = Annotated[
    str | None,
    Parameter(help="In a DICOM folder, the series' number or description. `sonofuse info` lists them."),
]
Phase = Annotated[
    str | None,
    Parameter(help="The one cardiac phase or frame to read, counted from 0, or a percentage such as 75%."),
]
Spacing = Annotated[
    str | None,
    Parameter(help="Voxel spacing in mm, in place of the file's: one number, or one for each axis, x first."),
]
