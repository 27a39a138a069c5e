"""Pseudonymization of ids, which replaces letters and digits but preserves equality and common prefixes."""

import re
from string import ascii_letters, digits, punctuation

_ALPHABET = ascii_letters + digits
_PRESERVED_CHARACTER = re.compile(rf"[\s{re.escape(punctuation)}]")
_REPLACED_ASCII = re.compile(rf"[^\s{re.escape(punctuation)}\x80-\U0010ffff]")
_REPLACED_NON_ASCII = re.compile(r"[^\s\0-\x7f]")


def _substitute_character(character: str, rank: int) -> str:
    """Return the substitute for `character`. `rank` is its index among the characters seen after the same prefix."""
    if _PRESERVED_CHARACTER.match(character):
        return character
    return _ALPHABET[rank] if character.isascii() and rank < len(_ALPHABET) else chr(0x100 + rank)


def _substitute_tail(text: str) -> str:
    """Return `text` with each character replaced by its substitute of rank 0."""
    substituted = _REPLACED_ASCII.sub(_ALPHABET[0], text)
    return substituted if substituted.isascii() else _REPLACED_NON_ASCII.sub(chr(0x100), substituted)


class Pseudonymizer:
    """A trie of the input ids, in which each unique suffix is stored as one string."""

    def __init__(self) -> None:
        #: For each prefix common to several ids, the characters seen after it, in order.
        self._branches: dict[str, str] = {"": ""}
        #: For the shortest unique prefix of each id, the remaining suffix.
        self._tails: dict[str, str] = {}

    def pseudonymize_id(self, text: str) -> str:
        substitutes: list[str] = []
        for index, character in enumerate(text):
            prefix = text[:index]
            if (tail := self._tails.get(prefix)) is not None:
                if tail == text[index:]:
                    return "".join(substitutes) + _substitute_tail(tail)
                del self._tails[prefix]
                self._branches[prefix] = tail[:1]
                if tail:
                    self._tails[prefix + tail[0]] = tail[1:]
            children = self._branches[prefix]
            if (rank := children.find(character)) < 0:
                rank, self._branches[prefix] = len(children), children + character
                self._tails[prefix + character] = text[index + 1 :]
            substitutes.append(_substitute_character(character, rank))
        return "".join(substitutes)
