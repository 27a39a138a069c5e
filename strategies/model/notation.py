"""The compact notation used by tests, docs and reports, such as `U [R Ca] N Oa`.

`U` user, `S` developer or system, `N` notice, `B` shell run, `K` and `J` compaction and branch summary, `R` reasoning,
`M` assistant text, `I` image, `Ca` a call with the id `call_a`, `Oa` its result, `C<x|y>` a call with that literal id.
`[..]` is one assistant message and `(..)` one user message. The suffix `#` keeps the item id, `*` signs a call, `""`
empties the text and `:word` adds a flag, as in `[Ca]:aborted`, `R:unsigned` and `Oa:error`. `F` is a file and `X` any
other item. `:word` can also be a part's subtype, as in `Ca:shell`, `F:url` and `X:compaction`. `P` is a Python
run, `A` a file mention, `H` a hook message and `N<type>` a notice of that type.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import Lane, Messages, get_lane
from turncheck.strategies.lanes.host import HostVocabulary, get_notice_flags
from turncheck.strategies.lanes.host_fields import FIELD_FLAGS
from turncheck.strategies.model import subtypes, vocabulary
from turncheck.strategies.model.roles import (
    BRANCH_SUMMARY_ROLE,
    COMPACTION_SUMMARY_ROLE,
    HOOK_ROLE,
    MENTION_ROLE,
    NOTICE_ROLE,
    PYTHON_ROLE,
    RESULT_ROLE,
    SHELL_ROLE,
)
from turncheck.strategies.model.rows import History, Part, Row
from turncheck.strategies.model.situations import HOST_SPECIFIC

#: The meaning of each symbol that `notate` writes.
NOTATION_KEY = {
    "U": "user message",
    "S": "system or developer message",
    "N": "notice",
    "B": "shell run",
    "P": "Python run",
    "A": "file mention",
    "H": "hook message",
    "K": "compaction summary",
    "J": "branch summary",
    "R": "reasoning",
    "M": "assistant text",
    "Ca": "call with the id a",
    "Oa": "its result",
    "I": "image",
    "F": "file",
    "X": "other item",
    "?": "unknown item",
    "[…]": "one assistant message",
    "(…)": "one message with several parts",
    ":word": "subtype, stop reason or field",
}
_ROLES = {
    "U": "user",
    "S": "developer",
    "N": NOTICE_ROLE,
    "B": SHELL_ROLE,
    "P": PYTHON_ROLE,
    "A": MENTION_ROLE,
    "H": HOOK_ROLE,
    "K": COMPACTION_SUMMARY_ROLE,
    "J": BRANCH_SUMMARY_ROLE,
}
_LETTERS = {role: letter for letter, role in _ROLES.items()} | {"system": "S", "assistant": "M"}
_SUFFIX = r'(?:[#*]|""|:[a-z-]+)*'
_ATOM = rf"(N<[^>]*>|[USNBPAHKJRMIFX]|[CO](?:[a-z]|<[^>]*>))({_SUFFIX})"
_TOKEN = re.compile(rf"\s*(?:([\[(])((?:<[^>]*>|[^\])])*)[\])]({_SUFFIX})|{_ATOM})")
_TURN_FLAGS = ("aborted", "error", "length", "excluded")
_REWRITTEN_TEXT_FLAGS = {"icon": "icon-text", "tags": "tag-text", "inline-reasoning": "inline-reasoning"}
#: The flags that modify a part, and are not flags of its row.
_PART_FLAGS = frozenset(
    {
        "unsigned",
        "nameless",
        "misnamed",
        "unparsed",
        "open-reasoning",
        "image",
        "odd",
        "huge",
        "blank",
        "multiline",
        "file",
        "emoji",
        "emoji-shifted",
    }
).union(_REWRITTEN_TEXT_FLAGS)
#: `parse` writes each host-specific field that a notation names.
_UNRESTRICTED_MESSAGES = Messages(vocabulary=HostVocabulary(HOST_SPECIFIC))


def _parse_flags(suffix: str) -> frozenset[str]:
    return frozenset(re.findall(r":([a-z-]+)", suffix))


def _apply_text_flags(text: str, flags: frozenset[str]) -> str:
    for flag in sorted(flags & _REWRITTEN_TEXT_FLAGS.keys()):
        text = vocabulary.REWRITTEN_TEXTS[_REWRITTEN_TEXT_FLAGS[flag]].variations[-1](text)
    if "blank" in flags:
        return vocabulary.BLANK_TEXTS[-1]
    if "multiline" in flags:
        return vocabulary.TEXT_VARIATIONS[2](text)
    if "open-reasoning" in flags:
        return vocabulary.REWRITTEN_TEXTS["inline-reasoning"].variations[0](text)
    if flags & {"emoji", "emoji-shifted"}:
        return vocabulary.EMOJI_RUNS["emoji-shifted" in flags](text)
    return vocabulary.TEXT_VARIATIONS[3 if "odd" in flags else -1](text) if flags & {"odd", "huge"} else text


def _parse_part(atom: str, suffix: str, number: int) -> Part:
    letter, flags, is_empty = atom[0], _parse_flags(suffix), '""' in suffix
    subtype = min(flags & subtypes.ALL, default="")
    if letter == "F":
        return Part("file", vocabulary.format_file_text(subtype, number), subtype=subtype)
    if letter == "X":
        return vocabulary.build_item(subtype or "compaction", number)
    if letter == "I":
        return Part("image", vocabulary.IMAGE)
    if letter == "R":
        signature = "" if "unsigned" in flags else f"sig_{number}"
        return Part(
            "reasoning",
            "" if is_empty else vocabulary.format_text("reasoning", number),
            signature=signature,
            subtype=subtype,
        )
    if letter not in "CO":
        text = "" if is_empty else vocabulary.format_text(_ROLES.get(letter, "assistant"), number)
        return Part("text", _apply_text_flags(text, flags))
    call_id = atom[2:-1] if atom[1] == "<" else f"call_{atom[1]}"
    name = (
        "" if "nameless" in flags else vocabulary.INVALID_TOOL_NAME if "misnamed" in flags else vocabulary.TOOL_NAMES[0]
    )
    if letter == "C":
        return Part(
            "call",
            vocabulary.format_unparsed_arguments(number)
            if "unparsed" in flags
            else vocabulary.format_arguments(number, subtype),
            call_id,
            name,
            f"sig_{number}" if "*" in suffix else "",
            subtype=subtype,
        )
    images = (vocabulary.IMAGE,) if "image" in flags else ()
    output = (
        "" if is_empty else vocabulary.format_text("tool" if subtype.endswith("tool-search") else RESULT_ROLE, number)
    )
    files = (vocabulary.FILE,) if "file" in flags else ()
    return Part("result", _apply_text_flags(output, flags), call_id, name, "", "error" in flags, images, subtype, files)


@lru_cache(maxsize=8192)
def _parse_row(token: str, row_index: int) -> Row:
    token_match = _TOKEN.fullmatch(token)
    assert token_match is not None
    bracket, bracket_content, suffix, atom, atom_suffix = token_match.groups()
    atoms = re.findall(_ATOM, bracket_content) if bracket else [(atom, atom_suffix)]
    parts = tuple(
        _parse_part(name, part_suffix, (row_index + 1) * 100 + part_index)
        for part_index, (name, part_suffix) in enumerate(atoms)
    )
    if bracket:
        role = "assistant" if bracket == "[" else _ROLES.get(bracket_content[:1], "user")
    else:
        role = RESULT_ROLE if atom[0] == "O" else _ROLES.get(atom[0], "user" if atom in "IFX" else "assistant")
    suffix = suffix if bracket else atom_suffix
    flags = (
        _parse_flags(suffix)
        - _PART_FLAGS
        - (frozenset() if bracket else subtypes.ALL)
        - ({"error"} if role == RESULT_ROLE else set())
    )
    if atoms and atoms[0][0].startswith("N<"):
        flags |= get_notice_flags(atoms[0][0][2:-1])
    return Row(role, parts, f"msg_{row_index + 1}" if "#" in suffix else "", flags)


def parse_rows(text: str) -> list[Row]:
    rows: list[Row] = []
    position, text = 0, text.rstrip()
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise TurncheckError(
                f"cannot parse the notation at {text[position:].strip()!r}", "use the form U [Ca] N Oa"
            )
        rows.append(_parse_row(token[0].strip(), len(rows)))
        position = token.end()
    return rows


def parse(text: str, lane: str | Lane = "messages") -> History:
    """Parse the notation in `text` into a history of `lane`."""
    if isinstance(lane, str):
        lane = _UNRESTRICTED_MESSAGES if lane == "messages" else get_lane(lane)
    return lane.serialize_history(parse_rows(text))


def notate(history: History, lane: str | Lane = "messages") -> str:
    """Format `history` in the notation. Call ids become letters in order of first occurrence."""
    lane = get_lane(lane) if isinstance(lane, str) else lane
    return format_rows(
        lane.parse_history(history), is_flat=lane.is_flat, shown_flags=(*_TURN_FLAGS, *sorted(FIELD_FLAGS))
    )


def format_rows(rows: Sequence[Row], *, is_flat: bool = False, shown_flags: Sequence[str] = _TURN_FLAGS) -> str:
    letters: dict[str, str] = {}

    def format_atom(part: Part, role: str) -> str:
        return format_symbol(part, role) + (f":{part.subtype}" if part.subtype else "")

    def format_symbol(part: Part, role: str) -> str:
        if part.kind in ("call", "result"):
            count = len(letters)
            letter = letters.setdefault(part.call_id, ascii_lowercase[count] if count < 26 else f"<{count}>")
            return ("C" if part.kind == "call" else "O") + letter
        return {"reasoning": "R", "image": "I", "file": "F", "other": "X" if part.subtype else "?"}.get(
            part.kind
        ) or _LETTERS.get(role, "?")

    tokens = []
    for row in rows:
        token = " ".join(format_atom(part, row.role) for part in row.parts)
        if row.role == "assistant" and not is_flat:
            token = f"[{token}]"
        elif len(row.parts) != 1:
            token = f"({token})"
        tokens.append(token + "".join(f":{flag}" for flag in shown_flags if flag in row.flags))
    return " ".join(tokens)
