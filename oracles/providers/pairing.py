"""Rules on the pairing of calls with results, and on call ids."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from turncheck.oracles.providers.base import Request, RuleCheck, get_assistant_runs
from turncheck.oracles.violations import Violation
from turncheck.strategies.model.rows import Part, iter_parts
from turncheck.strategies.model.subtypes import RUNNING


@dataclass(frozen=True)
class ResultWindow:
    """The position that a provider requires for the results of a call group. Its `find_*` methods are rule checks."""

    #: The extent of a group: one message, a run of assistant rows, or a run of only calls.
    group: Literal["message", "run", "calls"]
    #: True if results may be anywhere in the next row; otherwise they must come first in the following rows.
    next_row: bool = False
    by_name: bool = False

    def _get_violations(self, rows: Request) -> dict[str, list[Violation]]:
        if self not in rows.cache:
            rows.cache[self] = self._scan_rows(rows)
        violations: dict[str, list[Violation]] = rows.cache[self]
        return violations

    def _scan_rows(self, rows: Request) -> dict[str, list[Violation]]:
        violations: dict[str, list[Violation]] = {}
        # Row indexes of calls without a result, by key. Those from `window_start` on are in the open window.
        pending_calls: dict[str, list[int]] = {}
        answered_keys: set[str] = set()
        # Calls whose latest result has `status: "running"`. Any later user message may contain another result.
        running_keys: set[str] = set()
        latest_answered: dict[int, int] = {}
        group_by_row: dict[int, int] = {}
        window_start = group = 0
        only_results = False
        for index, row in enumerate(rows):
            if row.role == "assistant":
                continues_group = index > 0 and rows[index - 1].role == "assistant" and self.group != "message"
                if not continues_group or (
                    self.group == "calls" and not (row.has_part("call") and rows[index - 1].has_part("call"))
                ):
                    window_start, group, answered_keys, only_results = index, index, set(), True
                group_by_row[index] = group
                for part in row.parts:
                    if part.subtype and part.is_server_side:
                        continue
                    if part.kind == "call":
                        pending_calls.setdefault(part.name if self.by_name else part.call_id, []).append(index)
                    elif part.kind == "result" and pending_calls.get(part.call_id):
                        # The result of a server tool without a subtype is in the same message as its call.
                        pending_calls[part.call_id].pop()
                continue
            for part in row.parts:
                if part.kind != "result":
                    if not self.next_row:
                        window_start, answered_keys = index, set()
                    continue
                key = part.name if self.by_name else part.call_id
                calls = pending_calls.get(key)
                if key in running_keys and not calls:
                    if part.subtype != RUNNING:
                        running_keys.remove(key)
                    continue
                if part.subtype == RUNNING:
                    running_keys.add(key)
                if calls and calls[-1] >= window_start:
                    call = calls.pop()
                    answered_keys.add(key)
                    latest_answered[group] = max(call, latest_answered.get(group, 0))
                    continue
                if calls:
                    kind = "split" if calls.pop() >= group and only_results and self.next_row else "misplaced"
                    detail = f"the result of {key!r} does not immediately follow its call"
                else:
                    kind = "duplicate" if key in answered_keys else "orphan"
                    detail = (
                        f"the call {key!r} already has a result"
                        if key in answered_keys
                        else f"no open call matches {key!r}"
                    )
                violations.setdefault(kind, []).append(Violation(index, detail, key))
            if self.next_row or not row.parts:
                window_start, answered_keys = index, set()
            only_results &= row.has_part("result")
        for call, key in sorted((call, key) for key, calls in pending_calls.items() for call in calls):
            violation = Violation(call, f"the call {key!r} has no result", key)
            violations.setdefault("missing", []).append(violation)
            if latest_answered.get(group_by_row[call], -1) > call:
                violations.setdefault("skipped", []).append(violation)
        return violations

    def find_orphan_results(self, rows: Request) -> list[Violation]:
        """Each tool result must match a tool call in the preceding assistant turn."""
        return self._get_violations(rows).get("orphan", [])

    def find_missing_results(self, rows: Request) -> list[Violation]:
        """Each tool call must have a matching tool result."""
        return self._get_violations(rows).get("missing", [])

    def find_skipped_results(self, rows: Request) -> list[Violation]:
        """A tool call must have a result if a later call in the same assistant turn has a result."""
        return self._get_violations(rows).get("skipped", [])

    def find_misplaced_results(self, rows: Request) -> list[Violation]:
        """Tool results must immediately follow the assistant turn that contains their calls."""
        return self._get_violations(rows).get("misplaced", [])

    def find_split_results(self, rows: Request) -> list[Violation]:
        """All tool results for one assistant turn must be in a single message."""
        return self._get_violations(rows).get("split", [])

    def find_duplicate_results(self, rows: Request) -> list[Violation]:
        """A tool call must have at most one result."""
        return self._get_violations(rows).get("duplicate", [])


def find_orphan_results(rows: Request) -> Iterator[Violation]:
    """The `call_id` of a tool result must match an earlier tool call."""
    call_ids: set[str] = set()
    for index, row in enumerate(rows):
        for part in row.parts:
            if part.kind == "call":
                call_ids.add(part.call_id)
            elif part.kind == "result" and part.call_id not in call_ids and "unaddressed" not in row.flags:
                yield Violation(index, f"no call has the id {part.call_id!r}", part.call_id)


def find_missing_results(rows: Request) -> Iterator[Violation]:
    """Each client tool call must have a matching result at any index of `input`, unless the call sets `async: true`."""
    answered_ids = {part.call_id for _, part in iter_parts(rows, "result")}
    open_calls: list[tuple[int, Part]] = []
    for index, row in enumerate(rows):
        for part in row.parts:
            if part.kind == "call":
                if part.call_id not in answered_ids and "background" not in row.flags and not part.is_server_side:
                    open_calls.append((index, part))
            elif "unaddressed" in row.flags and (
                matches := [pair for pair in open_calls if part.name in ("", pair[1].name)]
            ):
                # An output without `call_id` matches one earlier call, with the same tool name if it has one.
                open_calls.remove(matches[-1])
    for index, call in open_calls:
        yield Violation(index, f"the call {call.call_id!r} has no result", call.call_id)


def _get_server_tool_violations(rows: Request) -> tuple[list[Violation], list[Violation]]:
    """Return `(orphans, missing)`: the violations in `rows` for unpaired server results and unpaired server calls."""
    if _get_server_tool_violations not in rows.cache:
        orphans: list[Violation] = []
        missing: list[Violation] = []
        pending_calls: dict[str, int] = {}
        for index, row in enumerate(rows):
            for part in row.parts:
                if part.subtype and part.is_server_side:
                    if part.kind == "call":
                        pending_calls[part.call_id] = index
                    elif pending_calls.pop(part.call_id, None) is None:
                        orphans.append(Violation(index, f"no server call has the id {part.call_id!r}", part.call_id))
            # A paused turn ends in a pending call, and a turn that waits for client tools resumes after their results.
            if pending_calls and row.role == "user" and any(part.kind != "result" for part in row.parts):
                missing += [
                    Violation(call, f"the server call {key!r} has no result", key)
                    for key, call in pending_calls.items()
                ]
                pending_calls.clear()
        rows.cache[_get_server_tool_violations] = orphans, missing
    violations: tuple[list[Violation], list[Violation]] = rows.cache[_get_server_tool_violations]
    return violations


def find_orphan_server_results(rows: Request) -> list[Violation]:
    """Each server tool result must match an earlier server tool call that has no other result."""
    return _get_server_tool_violations(rows)[0]


def find_missing_server_results(rows: Request) -> list[Violation]:
    """Each server tool call must have a result before the next user message with content other than tool results."""
    return _get_server_tool_violations(rows)[1]


def _find_duplicate_ids(rows: Request, groups: list[range]) -> Iterator[Violation]:
    for group in groups:
        seen_ids: set[str] = set()
        for index in group:
            for part in rows[index].parts:
                if part.kind == "call" and part.subtype != "legacy":
                    if part.call_id in seen_ids:
                        yield Violation(index, f"two calls have the id {part.call_id!r}", part.call_id)
                    seen_ids.add(part.call_id)


def find_duplicate_ids_in_message(rows: Request) -> Iterator[Violation]:
    """The tool calls in one message must have distinct ids."""
    return _find_duplicate_ids(rows, [range(index, index + 1) for index, row in enumerate(rows) if len(row.parts) > 1])


def find_duplicate_ids_in_turn(rows: Request) -> Iterator[Violation]:
    """The tool calls in consecutive assistant messages must have distinct ids."""
    return _find_duplicate_ids(rows, get_assistant_runs(rows))


def find_duplicate_call_ids(rows: Request) -> Iterator[Violation]:
    """All tool calls in the request must have distinct ids."""
    return _find_duplicate_ids(rows, [range(len(rows))])


def build_call_id_check(pattern: str, description: str) -> RuleCheck:
    """Return a check that each call id matches `pattern`. `description` describes `pattern` in violation messages."""
    matches = re.compile(pattern, re.DOTALL).fullmatch

    def find_invalid_call_ids(rows: Request) -> Iterator[Violation]:
        for index, call in iter_parts(rows, "call"):
            if not matches(call.call_id) and not call.is_server_side and call.subtype != "legacy":
                yield Violation(index, f"the id {call.call_id!r} is not {description}", call.call_id)

    find_invalid_call_ids.__doc__ = f"A call id must be {description}."
    return find_invalid_call_ids


def find_mixed_result_turns(rows: Request) -> Iterator[Violation]:
    """A user message that contains a tool result must contain only tool results."""
    for index, row in enumerate(rows):
        if row.role != "assistant" and row.has_part("result") and any(part.kind != "result" for part in row.parts):
            yield Violation(index, "a result shares its message with other content")


def find_missing_tool_config(rows: Request) -> Iterator[Violation]:
    """A request that contains tool calls or tool results must set `toolConfig`."""
    if not rows.get_setting("toolConfig"):
        tool_row_indexes = (index for index, row in enumerate(rows) if row.has_part("call") or row.has_part("result"))
        if (index := next(tool_row_indexes, None)) is not None:
            yield Violation(index, "the history uses tools, and the request has no toolConfig")
