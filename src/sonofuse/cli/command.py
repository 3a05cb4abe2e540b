"""A command takes its options, with their defaults and help, from the Python functions that it calls."""

from collections.abc import Callable
from inspect import BoundArguments, Parameter, signature
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import cyclopts

from sonofuse.cli.terminal import progress_bar, show
from sonofuse.core.options import Kind, Option, options_of
from sonofuse.core.progress import part
from sonofuse.io.files import read
from sonofuse.io.outputs import Layout, check_folder

FAILED = 3
"""A command returns this exit status when its verdict is `failed`."""

_TYPES = {
    Kind.PATH: Path,
    Kind.LENGTHS: str,
    Kind.TEXT: str,
    Kind.NUMBER: float,
    Kind.WHOLE: int,
    Kind.SWITCH: bool,
}


def with_options[Command: Callable[..., Any]](
    work: Callable[..., Any], save: Callable[..., Any] | None = None
) -> Callable[[Command], Command]:
    """Give a command's `**options` those of `work`, and the keywords of `save`.

    A parameter that the command names itself is added, or keeps its help and takes the command's default.
    """

    def decorate(command: Command) -> Command:
        saving = (
            {name: option for name, option in options_of(save).items() if name != "folder"} if save else {}
        )
        inherited, own = {**options_of(work), **saving}, dict(options_of(command))
        helps = {
            name: option.help
            for found in (options_of(read), inherited, own)
            for name, option in found.items()
            if option.help
        }
        ordered = [*(name for name in inherited if name not in own), *own]
        parameters = [_parameter((inherited | own)[name], helps[name]) for name in ordered]
        parameters.sort(key=lambda parameter: (parameter.kind, parameter.name not in own))
        vars(command)["__signature__"] = signature(command).replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        command.__doc__ = (work.__doc__ or "").partition("\n")[0]
        return command

    return decorate


def run_and_save(work: Callable[..., Any], options: dict[str, Any], out: Path | None, layout: Layout) -> Any:
    """Check the folder before the work, and give `save` the options that are not the work's."""
    own = {name: value for name, value in options.items() if name in signature(work).parameters}
    if out is not None:
        files = (
            name
            for name, option in options_of(work).items()
            if option.kind is Kind.PATH and own[name] not in option.words
        )
        paths = (own[name] if isinstance(own[name], tuple) else (own[name],) for name in files)
        check_folder(out, layout, *chain.from_iterable(paths))
    with progress_bar() as progress:
        call = BoundArguments(signature(work), own)
        result = work(*call.args, **call.kwargs, progress=part(progress, 0, 0.8))
        if out is not None:
            progress("Writing", 0.8)
            result.save(out, **{name: value for name, value in options.items() if name not in own})
    show(result)
    return result


def _parameter(option: Option, help: str) -> Parameter:
    kind: Any = _TYPES[option.kind]
    if option.words:
        kind = Literal[option.words] if option.kind is Kind.TEXT else str
    if option.parameter.default is None:
        kind = kind | None
    return option.parameter.replace(annotation=Annotated[kind, cyclopts.Parameter(help=help)])
