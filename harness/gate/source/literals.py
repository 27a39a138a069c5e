"""The short string literals of a source file, each with its surrounding code."""

import re
from collections.abc import Iterator
from typing import NamedTuple

#: Matches the separator between two items of a list, or two keys of a mapping with scalar values.
_ITEM_SEPARATOR = re.compile(r"(?: ?: ?[\w.]+)? ?[,|] ?")
_CONTEXT_LENGTH = 100

_SECRET_PREFIX = re.compile(
    r"(?:sk|pk|rk|gsk|xai|pplx|gh[pousr]|github_pat|glpat|xox[a-z]|xapp|hf|npm|pypi|whsec|tvly|r8)[-_].{6}"
    r"|A[KS]IA|AIza|eyJ|ya29\."
)
_SECRET_VARIABLE = re.compile(
    r"(?:secret|passw(?:or)?d|passphrase|pwd|credential|authorization|bearer|token|(?<![a-z])key"
    r"|(?:api|access|private|auth|signing|license).?key)s?"
    r"""["'\])]*(?: ?: ?[\w\[\]]+)? ?(?:[:=,]|[=!]==?|\?\?|\|\||or) ?[\[(]? ?$""",
    re.IGNORECASE,
)
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_WORD_SEGMENT = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-", re.IGNORECASE)


class Literal(NamedTuple):
    value: str
    #: The code before and after it, or around the whole list that it is an item of.
    before: str
    after: str

    @property
    def is_likely_secret(self) -> bool:
        """Return True if `value` has an API key prefix, a UUID or a random token, or matches `_SECRET_VARIABLE`."""
        if _SECRET_PREFIX.match(self.value) or _UUID.search(self.value) or _SECRET_VARIABLE.search(self.before[-50:]):
            return True
        return any(_is_random(run) for run in _ALPHANUMERIC_RUN.findall(self.value))


def _is_random(run: str) -> bool:
    segments = _WORD_SEGMENT.findall(run)
    return (
        (len(segments) >= 4 and len(run) < 2.7 * len(segments))
        or max(map(len, segments)) > 20
        or (len(run) >= 16 and sum(map(str.isdigit, run)) >= 3)
    )


def iter_literals(code: str, spans: list[tuple[int, int]]) -> Iterator[Literal]:
    lists: list[list[tuple[int, int]]] = []
    for start, end in spans:
        if lists and _ITEM_SEPARATOR.fullmatch(code, lists[-1][-1][1], start):
            lists[-1].append((start, end))
        else:
            lists.append([(start, end)])
    for items in lists:
        first, last = items[0][0], items[-1][1]
        before, after = code[max(0, first - _CONTEXT_LENGTH) : first], code[last : last + _CONTEXT_LENGTH]
        for start, end in items:
            literal = Literal(code[start + 1 : end - 1], before, after)
            # In `getenv("API_KEY", "default")`, the preceding item identifies the literal as a secret.
            standalone = literal._replace(before=code[max(0, start - _CONTEXT_LENGTH) : start])
            yield standalone if start != first and standalone.is_likely_secret else literal
