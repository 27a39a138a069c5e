"""Rules on reasoning, and on the order and ids of Responses items."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from turncheck.oracles.providers.base import Request, get_assistant_runs, group_turns
from turncheck.oracles.violations import Violation
from turncheck.strategies.model.rows import Part, Row, iter_parts

_STAGES = {"reasoning": 0, "text": 1, "call": 2}
_STAGE_NAMES = ("reasoning", "message content", "a function call")
#: DeepSeek recovers a turn's reasoning from a call id that it issued, and its models make some calls without any:
#: https://github.com/Prism-Shadow/agenthub/pull/212
_DEEPSEEK_CALL_ID = re.compile(r"call_\d\d_[A-Za-z0-9]{24}")


def _get_row_kind(row: Row) -> str:
    if not row.parts:
        return "text"
    return "other" if row.parts[0].subtype and row.parts[0].is_server_side else row.parts[0].kind


def has_stage(row: Row) -> bool:
    """Return True if `find_run_order_violations` evaluates `row`. It skips rows such as server tool calls."""
    return row.role != "assistant" or _get_row_kind(row) in _STAGES


def _find_index_after_last_user(rows: Sequence[Row]) -> int:
    return next(
        (
            index + 1
            for index in reversed(range(len(rows)))
            if rows[index].role == "user" and not rows[index].has_part("result")
        ),
        0,
    )


def find_run_order_violations(rows: Request) -> Iterator[Violation]:
    """Consecutive assistant items must be in this order: at most one reasoning item, then messages, then tool calls."""
    previous_stage = -1
    for index, row in enumerate(rows):
        if row.role != "assistant":
            previous_stage = -1
        elif (stage := _STAGES.get(_get_row_kind(row))) is not None:
            if stage < previous_stage or stage == previous_stage == 0:
                yield Violation(index, f"{_STAGE_NAMES[stage]} follows {_STAGE_NAMES[previous_stage]} in one run")
            previous_stage = stage


def find_dangling_reasoning(rows: Request) -> Iterator[Violation]:
    """A reasoning item with an `id` must be immediately followed by the assistant item that originally followed it, and
    that item must have an `id`.
    """
    before = rows.before or ()
    successors = {row.item_id: next_row for row, next_row in pairwise(before) if row.item_id}
    for index, row in enumerate(rows):
        if row.item_id and _get_row_kind(row) == "reasoning":
            next_row = rows[index + 1] if index + 1 < len(rows) else None
            if next_row and next_row.parts and next_row.parts[0].subtype == "item-reference":
                continue
            if next_row is None or next_row.role != "assistant":
                yield Violation(index, f"no item of the same turn follows {row.item_id!r}", row.item_id)
            elif not next_row.item_id:
                yield Violation(index, f"the item after {row.item_id!r} has no id", row.item_id)
            elif (
                (original := successors.get(row.item_id))
                # A message without an id gets one from the host, which may number it by its index.
                and (original.item_id or _get_row_kind(original) != _get_row_kind(next_row))
                and original.item_id != next_row.item_id
                and original.parts != next_row.parts
            ):
                yield Violation(index, f"{row.item_id!r} is no longer followed by its original item", row.item_id)


def find_missing_reasoning_items(rows: Request) -> Iterator[Violation]:
    """If an assistant message or tool call has its original `id`, the request must contain the reasoning item that
    originally preceded it, also with its original `id`.
    """
    required_reasoning: dict[str, set[str]] = {}
    reasoning_id = ""
    for row in rows.before or ():
        if row.role != "assistant" or _get_row_kind(row) == "reasoning":
            reasoning_id = row.item_id if row.role == "assistant" else ""
        elif reasoning_id and row.item_id:
            required_reasoning.setdefault(row.item_id, set()).add(reasoning_id)
    item_ids = {row.item_id for row in rows} if required_reasoning else set()
    for index, row in enumerate(rows):
        if row.item_id in required_reasoning and item_ids.isdisjoint(required_reasoning[row.item_id]):
            yield Violation(
                index, f"{row.item_id!r} lacks its reasoning item {min(required_reasoning[row.item_id])!r}", row.item_id
            )


def find_duplicate_item_ids(rows: Request) -> Iterator[Violation]:
    """Two items in `input` must not have the same `id`."""
    seen_ids: set[str] = set()
    for index, row in enumerate(rows):
        if row.item_id in seen_ids:
            yield Violation(index, f"two items have the id {row.item_id!r}", row.item_id)
        elif row.item_id:
            seen_ids.add(row.item_id)


def find_invalid_item_ids(rows: Request) -> Iterator[Violation]:
    """The item `id` of a function call or custom tool call must start with `fc` or `ctc`."""
    for index, row in enumerate(rows):
        # `ctc` is the prefix of a custom tool call.
        if (
            row.item_id
            and _get_row_kind(row) == "call"
            and row.parts[0].subtype in ("", "custom")
            and not row.item_id.startswith(("fc", "ctc"))
        ):
            yield Violation(index, f"the call's item id is {row.item_id!r}", row.item_id)


def find_unstored_reasoning(rows: Request) -> Iterator[Violation]:
    """A reasoning item with an `id` must have `encrypted_content`."""
    for index, row in enumerate(rows):
        if row.item_id and _get_row_kind(row) == "reasoning" and not row.parts[0].signature:
            yield Violation(index, f"{row.item_id!r} has no encrypted_content", row.item_id)


def _has_raw_text(row: Row) -> bool:
    if _get_row_kind(row) != "reasoning" or row.flags & {"summary", "no-text"}:
        return False
    return bool(row.parts[0].text or not row.parts[0].signature)


def find_opaque_reasoning(rows: Request) -> Iterator[Violation]:
    """A reasoning item must have `reasoning_text` in its `content`."""
    for index, row in enumerate(rows):
        if _get_row_kind(row) == "reasoning" and not _has_raw_text(row):
            yield Violation(index, "the reasoning item has no reasoning_text")


def find_calls_without_raw_text(rows: Request) -> Iterator[Violation]:
    """After the last user message, the first tool call of each assistant turn must be preceded in that turn by a
    reasoning item with `reasoning_text`.
    """
    start = _find_index_after_last_user(rows)
    for run in get_assistant_runs(rows):
        call = next((index for index in run if index >= start and _get_row_kind(rows[index]) == "call"), None)
        if call is not None and not any(_has_raw_text(rows[index]) for index in range(run.start, call)):
            yield Violation(call, "no reasoning_text comes before this call", rows[call].parts[0].call_id)


def find_calls_without_reasoning(rows: Request) -> Iterator[Violation]:
    """An assistant message with tool calls must have `reasoning_content`, unless all its call ids have the format that
    DeepSeek generates.
    """
    for index, row in enumerate(rows):
        if all(part.subtype for part in row.get_parts("reasoning")) and not all(
            _DEEPSEEK_CALL_ID.fullmatch(call.call_id) for call in row.get_parts("call")
        ):
            yield Violation(index, "the message has calls and no reasoning_content")


def find_replies_without_reasoning(rows: Request) -> Iterator[Violation]:
    """An assistant message with text and no tool calls must have `reasoning_content`."""
    for index, row in enumerate(rows):
        if (
            row.role == "assistant"
            and row.has_part("text")
            and not row.has_part("call")
            and not row.has_part("reasoning")
        ):
            yield Violation(index, "the message has no reasoning_content")


def find_trailing_thinking(rows: Request) -> Iterator[Violation]:
    """The last block of an assistant turn must not be a thinking block."""
    for run in get_assistant_runs(rows):
        parts = [part for index in run for part in rows[index].parts]
        if parts and parts[-1].kind == "reasoning":
            yield Violation(run[-1], "the turn ends in a thinking block")


def find_unsigned_thinking(rows: Request) -> Iterator[Violation]:
    """A thinking block must have a non-empty `signature`."""
    for index, part in iter_parts(rows, "reasoning"):
        if not part.signature:
            yield Violation(index, "the thinking block has no signature")


def find_loop_without_thinking(rows: Request) -> Iterator[Violation]:
    """If the last message contains a tool result, the first assistant message after the last user turn with content
    other than tool results must start with a thinking block.
    """
    user_turn_ends = (
        turn.stop
        for turn in group_turns(rows)
        if rows[turn.start].role == "user"
        and any(part.kind != "result" for index in turn for part in rows[index].parts)
    )
    start = max(user_turn_ends, default=0)
    if (
        start < len(rows)
        and rows[-1].role == "user"
        and rows[-1].has_part("result")
        and rows[start].role == "assistant"
        and next((part.kind for part in rows[start].parts if part.subtype != "compaction"), "") != "reasoning"
    ):
        yield Violation(start, "the open tool loop does not start with thinking")


def _collect_reasoning_parts(rows: Sequence[Row]) -> list[Part]:
    return [part for row in rows for part in row.get_parts("reasoning")]


def find_modified_latest_thinking(rows: Request) -> Iterator[Violation]:
    """The thinking blocks of the last assistant message must be identical to those that the model returned."""
    index = next((index for index in reversed(range(len(rows))) if rows[index].role == "assistant"), None)
    if index is None or not rows.before or not (reasoning_parts := rows[index].get_parts("reasoning")):
        return
    # Match the message to its source row by its last part that has text or a signature.
    for part in reversed([part for part in rows[index].parts if part.text.strip() or part.signature]):
        sources = [source_index for source_index, row in enumerate(rows.before) if part in row.parts]
        if len(sources) == 1:
            run = next((run for run in get_assistant_runs(rows.before) if sources[0] in run), range(0))
            spans = (rows.before[start : sources[0] + 1] for start in range(run.start, sources[0] + 1))
            if not any(_collect_reasoning_parts(span) == reasoning_parts for span in spans):
                yield Violation(index, "its thinking blocks are not the ones that the model sent")
            return


def find_stale_thinking(rows: Request) -> Iterator[Violation]:
    """The non-thinking content before a retained thinking block must not change, and a thinking block between two
    retained thinking blocks must not be removed.
    """

    def iter_prefix_digests(history: Sequence[Row]) -> Iterator[tuple[int, Part, int, str]]:
        digest, previous_signature = 0, ""
        for index, row in enumerate(history):
            for part in row.parts:
                if part.kind == "reasoning":
                    yield index, part, digest, previous_signature
                    previous_signature = part.signature
                else:
                    digest = hash((digest, row.role, part))

    original_prefixes = {
        part.signature: (digest, previous_signature)
        for _, part, digest, previous_signature in iter_prefix_digests(rows.before or ())
    }
    for index, part, digest, previous_signature in iter_prefix_digests(rows):
        original_prefix = original_prefixes.get(part.signature)
        if original_prefix and (
            original_prefix[0] != digest or (previous_signature and original_prefix[1] != previous_signature)
        ):
            yield Violation(index, "the conversation before this thinking block has changed", part.signature)


def find_unsigned_calls(rows: Request) -> Iterator[Violation]:
    """After the last user message without a `functionResponse`, the first `functionCall` part of each model message
    must have a `thoughtSignature`.
    """
    for index in range(_find_index_after_last_user(rows), len(rows)):
        if (calls := rows[index].client_calls) and not calls[0].signature:
            yield Violation(index, "the message's first call has no thoughtSignature")
