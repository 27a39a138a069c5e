"""Generates calls to a candidate's tools without a hook, from the tool definitions and labels in the request.

A call depends only on a `ToolInvocation`, the request and the conversation's earlier attempts, so it is replayable.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from turncheck.harness.conversation.arguments import ArgumentGenerator, LabelFormat, has_label_field
from turncheck.harness.conversation.labels import (
    CALL_ID_PATTERN,
    HASH_PATTERN,
    LabelGroup,
    find_label_groups,
    find_label_patterns,
)
from turncheck.harness.conversation.listings import ListingCall, find_listed_labels, find_listing_call
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.strategies.model.rows import Entry, Row, iter_parts
from turncheck.strategies.scripts.tool_invocations import ToolInvocation

#: Many tools report a refusal in the result text and set no error flag.
_REFUSAL = re.compile(
    r"[^\w{]*(?:[\w-]+[: ]+){0,2}"
    r"""(?:error|failed|failure|invalid|cannot|could not|unknown|refused|rejected|not found)\b"""
    r"""|\s*\{\s*"(?:error"\s*:\s*["{]|(?:ok|success)"\s*:\s*false)""",
    re.IGNORECASE,
)
_RANGE = re.compile(r"\d§?-§?[A-Za-z]*\d")
#: A regular expression has ranges such as `0-9`, which are no examples of labels.
_PATTERN_KEYWORD = re.compile(r'"pattern": "(?:[^"\\]|\\.)*"')
_MAX_LABEL_GROUPS = 3
#: The `ToolCallAttempt.form` of a call that only asks for the labels.
_LISTING_FORM = "listing"


class ToolCallAttempt(NamedTuple):
    """One call to a candidate's tool."""

    tool: str
    #: Identifies the argument format that was used.
    form: str
    arguments: Entry
    accepted: bool = False


def is_refusal(result: str, *, error: bool) -> bool:
    return error or bool(_REFUSAL.match(result[:200]))


def _expects_call_ids(tool: ToolDefinition) -> bool:
    return bool(re.search(r"call.?id", json.dumps(tool.schema), re.IGNORECASE))


def _choose_listing(
    tool: ToolDefinition, tools: Sequence[ToolDefinition], rows: Sequence[Row], attempts: Sequence[ToolCallAttempt]
) -> ListingCall | None:
    """Return the call that lists the labels for `tool`, or None if it takes none or if `rows` have them.

    What looks like labels in `rows` may be a status text, so the listing is also used once `attempts` were refused.
    """
    if _expects_call_ids(tool) or not (listing := find_listing_call(tool, tools)) or not has_label_field(tool.schema):
        return None
    outcomes = [attempt.accepted for attempt in attempts if attempt.tool == tool.name]
    if (outcomes and not any(outcomes)) or any(attempt.form == _LISTING_FORM for attempt in attempts):
        return listing
    tool_names = {other.name for other in tools}
    call_ids = {call.call_id for _, call in iter_parts(rows, "call") if call.name in tool_names}
    messages = [row for row in rows if not any(part.call_id in call_ids for part in row.parts)]
    # A plugin may label only the prompts, or only the results.
    min_label_count = max(2, min(sum(row.role == "user" for row in messages), len([*iter_parts(messages, "result")])))
    groups = (group for group in find_label_groups(messages) if group.pattern != CALL_ID_PATTERN)
    return None if any(len(group.labels) >= min_label_count for group in groups) else listing


def _rank_argument_forms(
    tool: ToolDefinition, groups: Sequence[LabelGroup]
) -> list[tuple[LabelGroup, LabelFormat, bool]]:
    """Return the argument formats for `groups`, ordered by similarity to the examples in the definition of `tool`."""
    schema_text = _PATTERN_KEYWORD.sub("", json.dumps(tool.schema, ensure_ascii=False))
    example_patterns, schema_patterns = (
        find_label_patterns(f"{tool.description} {schema_text}"),
        find_label_patterns(schema_text),
    )
    expects_range = bool(_RANGE.search(schema_text))
    # A description has many numbers that are no examples.
    ranks = {**dict.fromkeys(example_patterns, 0), "0": 2 - ("0" in example_patterns), HASH_PATTERN: 0}
    ranks[CALL_ID_PATTERN] = 0 if _expects_call_ids(tool) else 2
    groups = sorted(groups, key=lambda group: ranks.get(group.pattern, 2))
    groups = [
        *groups[:_MAX_LABEL_GROUPS],
        *(group for group in groups[_MAX_LABEL_GROUPS:] if group.pattern == CALL_ID_PATTERN),
    ]

    def compute_rank(form: tuple[LabelGroup, LabelFormat, bool]) -> int:
        group, label_format, include_optional = form
        expects_numeric = (
            group.pattern not in schema_patterns
            and group.pattern not in (CALL_ID_PATTERN, HASH_PATTERN)
            and bool({"0", "0-0"} & schema_patterns)
        )
        return (
            2 * groups.index(group)
            + (label_format.numeric != expects_numeric)
            + (label_format.as_range != expects_range)
            + include_optional
        )

    groups = groups or [LabelGroup("", [])]
    label_formats = [LabelFormat(*flags) for flags in product((False, True), repeat=2)]
    return sorted(product(groups, label_formats, (False, True)), key=compute_rank)


def _select_label_span(labels: list[str], invocation: ToolInvocation) -> list[str]:
    start = invocation.start % len(labels) if labels else 0
    return labels[start : start + 1 + invocation.span]


def _iter_distinct_attempts(
    tool: ToolDefinition, groups: Sequence[LabelGroup], invocation: ToolInvocation
) -> Iterator[ToolCallAttempt]:
    """Lazily yield one attempt to call `tool` per distinct set of arguments generated for `invocation`."""
    seen_arguments = []
    for group, label_format, include_optional in _rank_argument_forms(tool, groups):
        arguments = ArgumentGenerator(
            tool.schema,
            _select_label_span(group.labels, invocation),
            label_format,
            include_optional,
            invocation.variant,
        ).generate_arguments()
        if arguments not in seen_arguments:
            seen_arguments.append(arguments)
            form = f"{group.pattern} {label_format} {include_optional} {invocation.variant}"
            yield ToolCallAttempt(tool.name, form, arguments)


def choose_next_attempt(
    invocation: ToolInvocation,
    tools: Sequence[ToolDefinition],
    rows: Sequence[Row],
    previous_attempts: Sequence[ToolCallAttempt] = (),
    attempt_count: int = 0,
) -> ToolCallAttempt | None:
    """Return the next attempt for `invocation`, or None if it is complete.

    The last `attempt_count` items of `previous_attempts` belong to `invocation`. An accepted argument format is reused,
    and a rejected one is followed by the next format. A call that lists the labels is no try.
    """
    current_attempts = previous_attempts[len(previous_attempts) - attempt_count :]
    tries = [attempt for attempt in current_attempts if attempt.form != _LISTING_FORM]
    if not tools or len(tries) >= invocation.tries or (tries and tries[-1].accepted):
        return None
    tool = tools[invocation.tool % len(tools)]
    listing = _choose_listing(tool, tools, rows, previous_attempts)
    if listing and len(tries) == attempt_count:
        return ToolCallAttempt(listing.tool, _LISTING_FORM, listing.arguments)
    groups = {group.pattern: group for group in (find_listed_labels(rows, listing) if listing else ())}
    groups |= {group.pattern: group for group in find_label_groups(rows) if group.pattern not in groups}
    attempts = _iter_distinct_attempts(tool, [*groups.values()], invocation)
    previous_attempts = [attempt for attempt in previous_attempts if attempt.form != _LISTING_FORM]
    if invocation.form:
        all_attempts = [*attempts]
        attempts = iter(
            all_attempts[invocation.form % len(all_attempts) :] + all_attempts[: invocation.form % len(all_attempts)]
        )
    accepted_forms = {attempt.form for attempt in previous_attempts if attempt.tool == tool.name and attempt.accepted}
    refused_forms = {
        attempt.form for attempt in previous_attempts if attempt.tool == tool.name and not attempt.accepted
    }
    refused_arguments = [attempt.arguments for attempt in tries]
    skipped_attempts = []
    for attempt in (attempt for attempt in attempts if attempt.arguments not in refused_arguments):
        if attempt.form in accepted_forms or not (accepted_forms or attempt.form in refused_forms):
            return attempt
        skipped_attempts.append(attempt)
    return min(skipped_attempts, key=lambda attempt: attempt.form in refused_forms, default=None)
