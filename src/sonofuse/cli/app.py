"""The list of commands, and how each ends."""

import atexit
import re
import signal
import sys
from collections.abc import Callable, Sequence
from inspect import BoundArguments
from io import TextIOWrapper

from cyclopts import App, CycloptsError, Parameter

from sonofuse.anatomy.structures import STRUCTURES
from sonofuse.cli.process import tune, wind_down
from sonofuse.cli.terminal import announce_compiling, say
from sonofuse.core.errors import InputError
from sonofuse.core.version import __version__

# The command `name` is the function `name` in the module `cli/name.py`, imported only when it is run.
_COMMANDS = {
    "demo": "Run both jobs on a simulated pair.",
    "tissue": "Map the probability of tissue in an ultrasound image.",
    "speckle": "Map Nakagami and homodyned K parameters.",
    "segment": "Label and measure the heart in an echo, CT or MR.",
    "register": "Align an echo with a CT or MR.",
    "mosaic": "Join several echoes of one heart into a wider view.",
    "apply": "Carry an image, labels, points or a mesh between echo and scan.",
    "export": "Write a fusion as DICOM, filed under the scan's study.",
    "evaluate": "Measure registrations or an edge model against a known answer.",
    "edges": "Map the probability of the organ's boundaries.",
    "train": "Train an edge model on labelled images.",
    "simulate": "Simulate labelled images of hearts.",
    "batch": "Run both jobs on every case of a manifest.",
    "info": "Show an image's size, spacing, orientation and frames.",
    "convert": "Write an image in another format.",
}
_LISTS = ("--spacing", "--echo-spacing", "--scan-spacing", "--labels", "--echo-label", "--scan-label")
_LISTED = re.compile(rf"([\d.,]|{'|'.join(STRUCTURES)})+(e-?\d+)?", re.IGNORECASE)
_BAD_INPUT = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: 0 when done, 2 on bad input, or else the status that the command returns."""
    if arguments is None:  # the process is ours
        tune()
        atexit.register(wind_down)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may lack × and accents
    # SIGTERM is treated as Ctrl-C, so that partial outputs are removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, bound = parse(sys.argv[1:] if arguments is None else arguments)
        with announce_compiling():
            status = command(**bound.arguments)
    except CycloptsError as error:
        say(f"Error: {error} See --help.")
        status = _BAD_INPUT
    except InputError as error:
        say(f"Error: {error}")
        status = _BAD_INPUT
    except MemoryError:
        say("Error: there is not enough memory for this input. Crop it or lower its resolution.")
        status = _BAD_INPUT
    except KeyboardInterrupt:
        say("Interrupted.")
        status = _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)
    sys.exit(status or 0)


def parse(arguments: Sequence[str]) -> tuple[Callable[..., int | None], BoundArguments]:
    """The command that some words name, and its arguments."""
    app = App(
        name="sonofuse",
        help="Tissue characterization of 3D ultrasound, and its fusion with CT and MR.",
        version=__version__,
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
    )
    for place, (name, summary) in enumerate(_COMMANDS.items()):
        app.command(f"sonofuse.cli.{name}:{name}", name=name, help=summary, sort_key=place)
    command, bound, _ = app.parse_args(_join_numbers(arguments), print_error=False, exit_on_error=False)
    bound.apply_defaults()
    return command, bound


def _join_numbers(arguments: Sequence[str]) -> list[str]:
    """Make one word of the numbers or structures after an option that takes any count of them."""
    tokens: list[str] = []
    for word in map(str, arguments):
        if len(tokens) > 1 and tokens[-2] in _LISTS and _LISTED.fullmatch(word):
            tokens[-1] += f" {word}"
        else:
            tokens.append(word)
    return tokens
