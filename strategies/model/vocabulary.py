"""The texts and ids of generated histories, simplest first.

Each contains a number, so every output row can be traced to its source. The lists are deliberately finite: the reducer
tries every element, so a fault shrinks to the same input on every seed.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from turncheck.strategies.model import subtypes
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
from turncheck.strategies.model.rows import Part, Row

TOOL_NAMES = ("read", "bash", "edit")
BLANK_TEXTS = ("", " ", "\n\t")
#: A one-pixel PNG.
IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
#: The placeholder texts that hosts insert for a missing result.
RESULT_STUBS = ("No result provided", "aborted")
#: The file attached to a result.
FILE = "attachment #1"

_dump_compact_json = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))
_MARKER_PREFIXES = {
    "user": "question",
    "assistant": "answer",
    RESULT_ROLE: "output",
    NOTICE_ROLE: "notice",
    "developer": "instruction",
    "system": "instruction",
    HOOK_ROLE: "notice",
    SHELL_ROLE: "echo",
    PYTHON_ROLE: "print",
    MENTION_ROLE: "mention",
    "reasoning": "thought",
    "tool": "tool",
}
#: Matches the marker that makes each generated text traceable.
MARKER = re.compile(r"[a-z]+ #\d+")
#: Matches only the markers that the generator writes, not a similar text of a candidate such as `message #3`.
GENERATED_MARKER = re.compile(rf"(?:{'|'.join(_MARKER_PREFIXES.values())}|summary|fil[eé]) #\d+")
_MARKER_NUMBER, _FINAL_MARKER = re.compile(r" #\d+"), re.compile(rf"{GENERATED_MARKER.pattern}\Z")
_MAX_PREFIX_LENGTH = max(map(len, _MARKER_PREFIXES.values()))
_DEFAULT_ARGUMENTS = re.compile(r'\{"path":"file #\d+"\}')
#: One word of padding, which is one token.
PADDING_WORD = re.compile(r"[ \n]pad")
_PADDING_LINE = " pad" * 3 + "\npad"
_DEFAULT_ID = re.compile(r"call_\d+")

TEXT_VARIATIONS: tuple[Callable[[str], str], ...] = (
    lambda text: "0",
    lambda text: f" {text} ",
    lambda text: f"{text}\r\nmore\nlines\n",
    lambda text: f"{text} é漢😀",
    lambda text: f'{text} <b a="1">&\\',
    # Valid JSON, like "0", but traceable.
    lambda text: f'"{text}"',
    lambda text: text + " pad" * 1_300,
    lambda text: text + " pad" * 17_000,
)
#: The number of very long variations at the end of `TEXT_VARIATIONS`.
LONG_TEXT_COUNT = 2
#: An emoji is two UTF-16 code units, and the two runs of each pair are offset by one unit. Truncation at any offset
#: therefore splits a surrogate pair in one of them.
EMOJI_RUNS: tuple[Callable[[str], str], ...] = (
    lambda text: f"{text} {'😀' * 1_100}",
    lambda text: f"{text} .{'😀' * 1_100}",
    lambda text: f"{text} {'😀' * 26_000}",
    lambda text: f"{text} .{'😀' * 26_000}",
)
ARGUMENT_VARIATIONS: tuple[Callable[[int], str], ...] = (
    lambda number: "{}",
    lambda number: _dump_compact_json({"edits": [{"all": True, "line": 1, "new": None}], "path": f"filé #{number}"}),
    lambda number: _dump_compact_json(
        {"a": {"b": [{"c": {"d": [[1.5, {}], []], "path": f"file #{number}"}}]}, "json": '{"e":1}'}
    ),
    lambda number: _dump_compact_json({"content": 'a "line"\n' * 300, "path": f"file #{number}"}),
)
ID_VARIATIONS: tuple[Callable[[int], str], ...] = (
    lambda number: f"ns.tool_{number}:0",
    lambda number: f"call_{number}_",
    lambda number: f"id_{number} /é+=",
    lambda number: f'id_{number}"<\n',
)
#: The tool names that every provider accepts, and blank names, which are a situation of their own.
VALID_TOOL_NAME = re.compile(r"[\w-]{1,64}|\s*", re.ASCII)
#: A tool name with a space, and the key under which a host stores the error of arguments that did not parse.
INVALID_TOOL_NAME, PARSE_ERROR_KEY = "read file", "__parseError"


class RewrittenText(NamedTuple):
    """A class of text that a host rewrites for some models."""

    pattern: re.Pattern[str]
    #: One variation for each construct, and last one with all of them. None needs escaping in JSON, except in the class
    #: `inline-reasoning`.
    variations: tuple[Callable[[str], str], ...]


def find_generated_markers(text: str) -> list[str]:
    """Return each match of `GENERATED_MARKER` in `text`. Searching for its literal part first is many times faster."""
    spans = (number.span() for number in _MARKER_NUMBER.finditer(text))
    return [match[0] for start, end in spans if (match := _FINAL_MARKER.search(text, start - _MAX_PREFIX_LENGTH, end))]


def _build_suffix_variations(*suffixes: str) -> tuple[Callable[[str], str], ...]:
    return tuple(f"{{}} {suffix}".format for suffix in (*suffixes, " ".join(suffixes)))


_TAG_NAMES = ("think", "thinking", "tool_call", "tool_response", "function_calls", "invoke", "system-reminder")
REWRITTEN_TEXTS = {
    "icon-text": RewrittenText(
        re.compile("[\ue000-\uf8ff\U000f0000-\U0010fffd]|\u27e6U[0-9a-fA-F]{4,6}\u27e7"),
        _build_suffix_variations("\uf07b", "\U000f024b", "\u27e6Uf07b\u27e7"),
    ),
    "tag-text": RewrittenText(
        re.compile(rf"</?(?:{'|'.join(_TAG_NAMES)})>|<[|\uff5c]\w+[|\uff5c]"),
        _build_suffix_variations(
            *(f"<{name}>a</{name}>" for name in _TAG_NAMES), "<|im_start|>", "<\uff5cAssistant\uff5c>"
        ),
    ),
    "inline-reasoning": RewrittenText(
        re.compile(r"\A\s*(?:<think(?:ing)?>|```thinking)"),
        tuple(
            template.format
            for template in (
                "<think>{}",
                "<thinking>a</thinking>{}",
                "```thinking\na\n```\n{}",
                "<think>\na\n</think>\n\n{}",
            )
        ),
    ),
}


def transform_markers(text: str, transform: Callable[[str], str]) -> str:
    """Return `text`, a default text or default arguments, with `transform` applied to its marker."""
    return GENERATED_MARKER.sub(lambda marker: transform(marker[0]), text)


def iter_rewritten_text_situations(text: str) -> Iterator[str]:
    return (situation for situation, rewritten in REWRITTEN_TEXTS.items() if rewritten.pattern.search(text))


def _build_long_id_formatter(length: int) -> Callable[[int], str]:
    # The number is the suffix, so two long ids differ only in their last characters.
    return lambda number: f"call_{'x' * (length - 13)}_{number:07}"


LONG_IDS = tuple(map(_build_long_id_formatter, (41, 64, 65, 80, 450)))


def format_text(source: str, number: int) -> str:
    """Return the default text for `source`, which is a role or `reasoning`."""
    return f"{_MARKER_PREFIXES.get(source, 'summary')} #{number}"


def format_padding(length: int) -> str:
    """Return `length` characters, rounded down to a whole word, in short lines. A plugin may truncate by lines."""
    return (_PADDING_LINE * (length // len(_PADDING_LINE) + 1))[: length // 4 * 4]


def format_arguments(number: int, subtype: str = "") -> str:
    return subtypes.format_arguments(subtype, f"file #{number}") if subtype else f'{{"path":"file #{number}"}}'


def format_unparsed_arguments(number: int) -> str:
    return _dump_compact_json({PARSE_ERROR_KEY: "Unterminated string", "__rawJson": f'{{"path":"file #{number}'})


def format_file_text(subtype: str, number: int) -> str:
    return f"{ {'url': 'link', 'upload': 'upload'}.get(subtype, 'document') } #{number}"


def build_item(subtype: str, number: int) -> Part:
    """Build a part of the kind `other` with `subtype`. Each lane serializes only the fields that it supports."""
    text_source = {"compaction": COMPACTION_SUMMARY_ROLE, "mcp-tools": "tool", "added-tools": "tool"}.get(subtype)
    item_id = f"msg_{number}" if subtype in ("item-reference", "mcp-tools") else ""
    signature = f"sig_{number}" if subtype == "compaction" else ""
    return Part(
        "other", format_text(text_source, number) if text_source else "", item_id, signature=signature, subtype=subtype
    )


def format_call_id(number: int) -> str:
    return f"call_{number}"


def format_short_id(number: int) -> str:
    """Return `number` as an id of 9 alphanumeric characters, the format that `mistral-chat-v11` requires."""
    return f"id{number:07}"


def is_default_text(value: str) -> bool:
    return bool(MARKER.fullmatch(value) or _DEFAULT_ARGUMENTS.fullmatch(value))


def is_default_for_subtype(part: Part) -> bool:
    """Return True if `part`, a call or result with a subtype, has only the content that its subtype requires."""
    if part.kind != "call":
        return part.subtype == "computer"
    marker_match = MARKER.search(part.text)
    return part.text == subtypes.format_arguments(part.subtype, marker_match[0] if marker_match else "")


def is_user_turn(row: Row) -> bool:
    """Return True if `row` contains non-blank user content, or a summary that replaces such content."""
    content_parts = (part for part in row.parts if part.kind != "result" and part.text.strip())
    return row.role in ("user", COMPACTION_SUMMARY_ROLE, BRANCH_SUMMARY_ROLE) and any(content_parts)


def is_unparsed(arguments: str) -> bool:
    return arguments.startswith(f'{{"{PARSE_ERROR_KEY}":')


def is_default_id(value: str) -> bool:
    return bool(_DEFAULT_ID.fullmatch(value))
