"""Reading, describing and converting files."""

from sonofuse.io.images import read_image as read
from sonofuse.io.images import write_image as write

__all__ = ["read", "write"]
