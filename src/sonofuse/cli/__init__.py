"""The command line: one thin module per command, and the only place that prints."""

from sonofuse.cli.app import main

__all__ = ["main"]
