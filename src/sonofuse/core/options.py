"""A function's parameters, as options that can be typed in a command or a manifest.

An option is declared once, by its keyword's annotation and default and its entry in the docstring.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

lazy from docstring_parser import DocstringStyle, parse


class Kind(Enum):
    PATH = auto()
    LENGTHS = auto()
    TEXT = auto()
    NUMBER = auto()
    WHOLE = auto()
    SWITCH = auto()


_KINDS = {
    os.PathLike[str]: Kind.PATH,
    Path: Kind.PATH,
    Sequence[float]: Kind.LENGTHS,
    str: Kind.TEXT,
    float: Kind.NUMBER,
    int: Kind.WHOLE,
    bool: Kind.SWITCH,
}
"""Of an annotation that allows several types, the first of these decides."""
_HARMLESS = re.compile(r"(\d{1,3}(\.\d+)?[ ,x%]*){1,3}|auto|space|time|us|ct|mr")


@dataclass(frozen=True)
class Option:
    parameter: inspect.Parameter
    kind: Kind
    words: tuple[str, ...]
    """Those that it takes in place of a path or as its only values, such as `auto`."""
    help: str
    """The first paragraph of its entry. Any more is about Python alone."""


@cache
def options_of(function: Callable[..., Any]) -> Mapping[str, Option]:
    """The parameters that have a form in text. Callbacks and the like have none."""
    options, hints = {}, get_type_hints(function)
    entries = parse(inspect.getdoc(function) or "", DocstringStyle.NUMPYDOC).params
    helps = {entry.arg_name.lstrip("*"): (entry.description or "").partition("\n\n")[0] for entry in entries}
    for name, parameter in inspect.signature(function).parameters.items():
        types = list(_members(hints.get(name)))
        words = tuple(word for t in types if get_origin(t) is Literal for word in get_args(t))
        kinds = [kind for t, kind in _KINDS.items() if t in types] + [Kind.TEXT] * bool(words)
        if kinds:
            options[name] = Option(parameter, kinds[0], words, " ".join(helps.get(name, "").split()))
    return options


def without_names(**options: object) -> dict[str, str]:
    """Those that were given, as they would be typed. A file or a series' name may identify, so a word stands for it."""
    texts = {
        name: " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
        for name, value in options.items()
        if value is not None
    }
    return {name: text if _HARMLESS.fullmatch(text) else name.upper() for name, text in texts.items()}


def _members(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, TypeAliasType):
        yield from _members(annotation.__value__)
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _members(member)
    else:
        yield annotation
