"""The user-facing error type, which reports a cause and a hint without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TurncheckError(Exception):
    """The check could not run. The CLI prints `cause` and `hint`, and exits with status 2."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.cause = cause
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.cause}\nhint: {self.hint}" if self.hint else self.cause


def build_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> TurncheckError:
    """Return the error for an unknown `name`, with the closest match in `valid_names` as its hint."""
    names = sorted(valid_names)
    close_matches = get_close_matches(name, names, n=1)
    hint = f"did you mean {close_matches[0]}?" if close_matches else f"choose from {', '.join(names)}"
    return TurncheckError(f"unknown {category} {name!r}", hint)
