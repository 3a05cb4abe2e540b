"""The one error that users are meant to see."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """Input that cannot be used. The message names the file, the cause and the remedy.

    Paths and the text of files can name a patient. They are kept apart from the cause and the remedy, which
    hold only sonofuse's own words and numbers, so that an error can be saved without them.

    Parameters
    ----------
    source : path, str or None
        The input at fault, which is the subject of `cause`. With None, `cause` is a whole sentence.
    cause : str
        What is wrong. `{}` marks the place of the detail.
    remedy : str
        What to do about it.
    detail : object, optional
        Text that came from the user, a file or a library. Only the whole message shows it.
    row : (path, int), optional
        The table and the line that led to the error.

    Examples
    --------
    >>> try:
    ...     sf.read("Doe_Jane.nii")
    ... except sf.InputError as error:
    ...     print(error)
    ...     print(error.anonymous(lambda source: "the echo"))
    Doe_Jane.nii does not exist. Check the path.
    The echo does not exist. Check the path.
    """

    def __init__(
        self,
        source: object,
        cause: str,
        remedy: str,
        detail: object = None,
        row: tuple[Path, int] | None = None,
    ) -> None:
        self.source = None if source is None else str(source)
        self.cause, self.remedy, self.row = cause, remedy, row
        self.detail = None if detail is None else str(detail)
        super().__init__(self._message(str, self.detail))

    def anonymous(self, role_of: Callable[[str], str]) -> str:
        """The message without its detail, and with words such as "the echo" in place of paths.

        Parameters
        ----------
        role_of : callable
            Gives those words for a path.

        Returns
        -------
        str
            Text that is safe to save.
        """
        message = self._message(role_of, None)
        return message[:1].upper() + message[1:]

    def _message(self, name: Callable[[str], str], detail: str | None) -> str:
        place = f"{name(str(self.row[0]))}, line {self.row[1]}: " if self.row else ""
        subject = "" if self.source is None else f"{name(self.source)} "
        if "{}" in self.cause:
            cause = self.cause.replace("{}", "…" if detail is None else detail)
            return f"{place}{subject}{cause}. {self.remedy}"
        if detail is not None and "\n" in detail:  # a list, which goes below
            return f"{place}{subject}{self.cause}. {self.remedy}{detail}"
        return f"{place}{subject}{self.cause}{'' if detail is None else f' ({detail})'}. {self.remedy}"

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, (self.source, self.cause, self.remedy, self.detail, self.row)


def numerals(numbers: Iterable[float], between: str = ", ") -> str:
    """Numbers as a part of a cause or a remedy, where no other text from an input may stand."""
    return between.join(f"{number:.10g}" for number in numbers)
