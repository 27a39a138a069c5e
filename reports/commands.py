"""Command lines that POSIX shells, PowerShell, cmd and Git Bash all split into the same arguments.

These shells share two forms of argument: a bare word, and double quotes around characters that none of them
interprets there. They share no escape character, so `turncheck replay` also reads a quoted-printable argument.
"""

import binascii
import os
import re
import shlex
import subprocess
from collections.abc import Iterable

from turncheck.reports.text import escape_unprintable
from turncheck.strategies.errors import TurncheckError

_ENCODED_PREFIX = "qp:"
#: PowerShell splits a word such as `-a.b`, and a leading `@` or `=` is an operator in PowerShell or zsh.
_BARE_WORD = re.compile(r"--?\w[\w-]*|[\w./][\w./:=@+-]*", re.ASCII)
#: The characters that some shell interprets inside double quotes. PowerShell takes U+201C to U+201E for quotes.
_INTERPRETED_CHARACTER = re.compile(r'["$`%!\u201c-\u201e]|\\(?=\\|\Z)')
#: Git Bash rewrites an argument that looks like a POSIX path or path list, with or without quotes.
_POSIX_PATH = re.compile(r"(?:\A|=)/|(?<!\A[A-Za-z]):(?!//)\.{0,2}/")


def _quote_argument(argument: str) -> str | None:
    """Return `argument` as a bare or a double-quoted word, or None if some shell would alter both."""
    if os.name == "nt" and _POSIX_PATH.search(argument):
        return None
    if _BARE_WORD.fullmatch(argument):
        return argument
    # Windows PowerShell drops an empty argument.
    if not argument or _INTERPRETED_CHARACTER.search(argument) or escape_unprintable(argument) != argument:
        return None
    return f'"{argument}"'


def _encode_argument(argument: str) -> str:
    """Return `argument` in quoted-printable encoding (RFC 2045), with its prefix and in double quotes."""
    encoded_characters = "=\\/" if os.name == "nt" else "=\\"
    text = "".join(
        character
        if character not in encoded_characters and _quote_argument(character)
        else "".join(f"={byte:02X}" for byte in character.encode(errors="surrogatepass"))
        for character in argument
    )
    return f'"{_ENCODED_PREFIX}{text}"'


def decode_argument(argument: str) -> str:
    """Return the value of an `argument` of `format_replay_command`."""
    if not argument.startswith(_ENCODED_PREFIX):
        return argument
    try:
        return binascii.a2b_qp(os.fsencode(argument.removeprefix(_ENCODED_PREFIX))).decode(errors="surrogatepass")
    except UnicodeError:
        raise TurncheckError(f"{argument} is not quoted-printable UTF-8", "copy the whole command again") from None


def format_replay_command(arguments: Iterable[str]) -> str:
    words = (
        (not argument.startswith(_ENCODED_PREFIX) and _quote_argument(argument)) or _encode_argument(argument)
        for argument in arguments
    )
    return " ".join(["turncheck replay", *words])


def format_command(arguments: Iterable[str]) -> str:
    """Return the command line of any program. An argument with no portable form is quoted for this system's shell."""
    return " ".join(
        _quote_argument(argument) or (subprocess.list2cmdline([argument]) if os.name == "nt" else shlex.quote(argument))
        for argument in arguments
    )
