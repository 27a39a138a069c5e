"""Finds the labels of a candidate that does not add them to the messages, but lists them in a tool's result."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from turncheck.harness.conversation.arguments import ArgumentGenerator, LabelFormat, find_distinct_variants, split_name
from turncheck.harness.conversation.labels import HASH_PATTERN, LabelGroup, find_numbered_words, get_label_pattern
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.strategies.lanes.base import parse_arguments
from turncheck.strategies.model.rows import Entry, Row, iter_parts
from turncheck.strategies.model.vocabulary import MARKER

#: The words in the name or the action of a tool that lists a conversation, likeliest first.
_LISTING_WORDS = ("list", "timeline", "outline", "map", "path", "tree", "index", "browse", "inspect", "show")
_LEADING_LABEL = re.compile(r"\W*[A-Za-z_-]*\d")
_MIN_HASH_LENGTH = 6


class ListingCall(NamedTuple):
    tool: str
    arguments: Entry


def _iter_ranked_calls(tool: ToolDefinition, target: ToolDefinition) -> Iterator[tuple[int, ListingCall]]:
    """Yield (rank, call) for each call to `tool` without labels that may list the labels which `target` takes."""
    has_actions = any(f'"{word}"' in json.dumps(tool.schema) for word in _LISTING_WORDS)
    for variant in find_distinct_variants(tool.schema) if has_actions else [0]:
        arguments = ArgumentGenerator(tool.schema, [], LabelFormat(), False, variant).generate_arguments()
        words = split_name(tool.name).union(value for value in arguments.values() if isinstance(value, str))
        if tool is target and not arguments and re.search(r"\blist\b", tool.description, re.IGNORECASE):
            words.add("list")
        yield from (
            (rank, ListingCall(tool.name, arguments)) for rank, word in enumerate(_LISTING_WORDS) if word in words
        )


def find_listing_call(target: ToolDefinition, tools: Sequence[ToolDefinition]) -> ListingCall | None:
    """Return the call to one of `tools` that most likely lists the labels which `target` takes, or None."""
    calls = [ranked for tool in tools for ranked in _iter_ranked_calls(tool, target)]
    return min(calls, key=lambda ranked: (ranked[1].tool != target.name, ranked[0]))[1] if calls else None


def find_listed_labels(rows: Sequence[Row], listing: ListingCall) -> list[LabelGroup]:
    """Return the groups of the first label of each line in the newest result of `listing` in `rows`, largest first."""
    call_ids = {
        call.call_id
        for _, call in iter_parts(rows, "call")
        if call.name == listing.tool and parse_arguments(call.text) == listing.arguments
    }
    texts = [result.text for _, result in iter_parts(rows, "result") if result.call_id in call_ids]
    lines = MARKER.sub(" ", texts[-1]).splitlines() if texts else []
    # A heading has numbers too, but does not start with one.
    item_lines = [*filter(_LEADING_LABEL.match, lines)]
    labels: dict[str, dict[str, None]] = {}
    for line in item_lines if len(item_lines) > 1 else lines:
        for label in find_numbered_words(line)[:1]:
            pattern = get_label_pattern(label)
            is_hash = pattern == "0" and len(label) >= _MIN_HASH_LENGTH
            labels.setdefault(HASH_PATTERN if is_hash else pattern, {})[label] = None
    groups = (LabelGroup(pattern, [*group]) for pattern, group in labels.items())
    return sorted(groups, key=lambda group: -len(group.labels))
