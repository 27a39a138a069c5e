"""Rules on message order and on empty messages."""

from collections.abc import Iterator

from turncheck.oracles.providers.base import Request, group_turns
from turncheck.oracles.violations import Violation
from turncheck.strategies.model.roles import RESULT_ROLE


def find_missing_user_message(rows: Request) -> Iterator[Violation]:
    """At least one user message must have non-empty content."""
    user_parts = (part for row in rows if row.role == "user" for part in row.parts)
    if rows and not any(part.text or part.kind == "other" for part in user_parts):
        yield Violation(0, "no user message has content")


def _find_null_content(rows: Request) -> Iterator[Violation]:
    for index, row in enumerate(rows):
        if row.role == "assistant" and not row.has_part("text") and not row.has_part("other"):
            if any(part.subtype == "chunk" for part in row.parts):
                continue
            if "blocks" in row.flags:
                yield Violation(index, "content is an empty list")
            elif not row.has_part("call") and "empty-string" not in row.flags:
                yield Violation(index, "content is null and there are no calls")


def find_contentless_assistant_messages(rows: Request) -> Iterator[Violation]:
    """An assistant message without tool calls must have a `content` that is neither null nor an empty list."""
    return (violation for violation in _find_null_content(rows) if not rows[violation.row_index].has_part("call"))


def find_empty_lists_with_calls(rows: Request) -> Iterator[Violation]:
    """The `content` of an assistant message with tool calls must not be an empty list."""
    return (violation for violation in _find_null_content(rows) if rows[violation.row_index].has_part("call"))


def find_empty_turns(rows: Request) -> Iterator[Violation]:
    """An assistant message must have non-empty `content`, unless it is the last message."""
    for index, row in enumerate(rows[:-1]):
        if not row.parts and row.role == "assistant":
            yield Violation(index, "the message is empty", "empty turn")


def find_empty_tool_calls(rows: Request) -> Iterator[Violation]:
    """`tool_calls` must not be an empty list."""
    return (
        Violation(index, "tool_calls is an empty list") for index, row in enumerate(rows) if "empty-calls" in row.flags
    )


def find_blank_text(rows: Request) -> Iterator[Violation]:
    """A text block must not be empty, a message must not contain only whitespace, and a user message must have
    non-empty `content`. An empty final assistant message is allowed.
    """
    for index, row in enumerate(rows):
        texts = row.get_parts("text")
        if (
            index == len(rows) - 1
            and row.role == "assistant"
            and row.parts == (*texts,)
            and not row.text
            and not row.flags
        ):
            continue
        if "empty-block" in row.flags or any(not part.text for part in texts):
            yield Violation(index, "a text block is empty")
        elif len(texts) == len(row.parts) and not row.text.strip() and (texts or row.role == "user"):
            yield Violation(index, "the message contains only whitespace")


def find_empty_messages(rows: Request) -> Iterator[Violation]:
    """A message must contain at least one content part."""
    return (Violation(index, "the message is empty") for index, row in enumerate(rows) if not row.parts)


def find_empty_text_blocks(rows: Request) -> Iterator[Violation]:
    """A text block must not be empty."""
    for index, row in enumerate(rows):
        if any(not part.text for part in row.get_parts("text")):
            yield Violation(index, "a text block is empty")


def find_leading_call(rows: Request) -> Iterator[Violation]:
    """The first message must not contain a tool call."""
    if rows and rows[0].client_calls:
        yield Violation(0, "the history starts with a call")


def find_leading_non_user_message(rows: Request) -> Iterator[Violation]:
    """The first message must have the role `user`."""
    if rows and rows[0].role != "user":
        yield Violation(0, "the first message is not the user's")


def find_single_non_user_message(rows: Request) -> Iterator[Violation]:
    """If the request has exactly one message, its role must be `user`, `system` or `developer`."""
    if len(rows) == 1 and rows[0].role not in ("user", "system", "developer"):
        yield Violation(0, "the only message is neither a user nor a system message")


def find_leading_answered_call(rows: Request) -> Iterator[Violation]:
    """The first message must not contain tool calls if the second message is a tool result."""
    if len(rows) > 1 and rows[0].has_part("call") and rows[1].has_part("result"):
        yield Violation(0, "the first message contains calls that have results")


def find_trailing_assistant_message(rows: Request) -> Iterator[Violation]:
    """The last message must not be an assistant message, unless it sets `prefix: true` (chat lane only)."""
    if rows and rows[-1].role == "assistant" and "prefix" not in rows[-1].flags:
        yield Violation(len(rows) - 1, "the last message is the assistant's")


def find_trailing_prefill(rows: Request) -> Iterator[Violation]:
    """The last message must not be an assistant message that ends with a non-empty text block."""
    if (
        rows
        and rows[-1].role == "assistant"
        and rows[-1].parts[-1:]
        and rows[-1].parts[-1].kind == "text"
        and rows[-1].text
    ):
        yield Violation(len(rows) - 1, "the history ends in assistant text")


def find_system_messages_after_turn(rows: Request) -> Iterator[Violation]:
    """A system or developer message must not immediately follow an assistant or tool message."""
    for index in range(1, len(rows)):
        if rows[index].role in ("system", "developer") and rows[index - 1].role in ("assistant", RESULT_ROLE):
            yield Violation(index, f"a system message follows {rows[index - 1].role}")


def find_misplaced_system_messages(rows: Request) -> Iterator[Violation]:
    """A system message with text must immediately follow a user message or a server tool result, and must not
    immediately precede a user message. Consecutive system messages count as one.
    """
    for turn in group_turns(rows):
        if rows[turn.start].role == "system" and any(rows[index].text for index in turn):
            previous_row = rows[turn.start - 1]
            # A turn that ends in a server tool's result counts as a user turn.
            if turn.start == 0 or (
                previous_row.role != "user" and not (previous_row.parts and previous_row.parts[-1].is_server_side)
            ):
                yield Violation(turn.start, "the system message does not follow a user turn")
            elif turn.stop < len(rows) and rows[turn.stop].role == "user":
                yield Violation(turn.start, "the system message precedes a user turn")


def find_system_messages(rows: Request) -> Iterator[Violation]:
    """`messages` must not contain a message with the role `system` or `developer`."""
    for index, row in enumerate(rows):
        if row.role in ("system", "developer"):
            yield Violation(index, f"a {row.role} message")


def find_repeated_roles(rows: Request) -> Iterator[Violation]:
    """Consecutive messages must not have the same role."""
    return (
        Violation(index, f"two {rows[index].role} messages in a row")
        for turn in group_turns(rows)
        for index in turn[1:]
    )


def find_user_messages_after_tool(rows: Request) -> Iterator[Violation]:
    """A user message must not immediately follow a tool message. Servers that use mistral-common 1.11.0 or earlier
    enforce this rule.
    """
    for index in range(1, len(rows)):
        if rows[index].role == "user" and rows[index - 1].role == RESULT_ROLE:
            yield Violation(index, "a user message follows a tool message")
