"""Rules for an extension's state: it is reset on a branch change, and persists across `Restart` and `Detour` steps.

Each rule replays a script with a step inserted or removed, and compares the next request.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from turncheck.harness.conversation.content_rules import build_model_context
from turncheck.harness.conversation.fold_rule import FOLD_PRESERVING_STEPS, find_reverted_fold
from turncheck.harness.kinds.extension.conversations import Conversation
from turncheck.harness.kinds.extension.driver import SessionDriver, SessionJob
from turncheck.oracles.hosts.registry import strip_injected_text
from turncheck.oracles.properties.model_context import ModelContext
from turncheck.oracles.properties.shortening import iter_shortened_markers
from turncheck.oracles.verdicts import Evidence, Failure, Pass, Side, build_verdict
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model.rows import Entry, Part, Row
from turncheck.strategies.scripts.message_steps import Reply, SendMessage
from turncheck.strategies.scripts.scheduled_steps import Fork, Jump, NoSessionFile, Restart

#: Times and ids differ from run to run.
_VOLATILE_TEXT = re.compile(r"[0-9a-f]{6,}(?:-[0-9a-f]{4,})*|\d+(?:[:.-]\d+)+|\d+ ?(?:ms|s|m|h)\b")
_COUNTER = re.compile(r"(?<![#\d])\d+")
_RESTART, _PROMPT = Restart().to_json(), SendMessage({"role": "user", "content": "go on"}).to_json()
_REPLY = Reply((Row("assistant", (Part("text", "Done."),)),))
_STALE_BRANCH_VIOLATION = Violation.from_rule(
    "stale-branch",
    Symptom("kept", "state"),
    "it reads its state from the session when it starts, and not again when the user moves to another branch",
)
_RESTART_VIOLATION = Violation.from_rule(
    "restart-stable", Symptom("changed"), "the next request differs after a restart"
)
_FORK_VIOLATION = Violation.from_rule(
    "restart-stable", Symptom("changed", "", Fork.name), "a fork changes history that was already sent"
)


class NextRequest(NamedTuple):
    """The first request after a given step."""

    line: int
    context: ModelContext
    #: The conversation's previous request.
    previous: "NextRequest | None" = None

    @property
    def reused_part_count(self) -> int:
        """Return the number of leading parts of `previous` that this request repeats exactly."""
        previous_keys = _list_part_keys(self.previous.context) if self.previous else []
        return len([*takewhile(bool, map(eq, previous_keys, _list_part_keys(self.context)))])

    @property
    def rows(self) -> list[Row]:
        system = self.context.system
        return [*([Row("system", tuple(system))] if system else []), *self.context.rows]

    @property
    def comparison_key(self) -> list[tuple[str, str, str]]:
        return [(role, kind, _VOLATILE_TEXT.sub("", text)) for role, kind, text in _list_part_keys(self.context)]

    @property
    def cached_prefix(self) -> list[tuple[str, str, str]]:
        """Return `comparison_key` without its trailing `user` entries, which no earlier request contains."""
        key = self.comparison_key
        return key[: max((index + 1 for index, (role, _, _) in enumerate(key) if role != "user"), default=0)]


def _list_part_keys(context: ModelContext) -> list[tuple[str, str, str]]:
    """Return the role, kind and text of each part, without what the host injects. A restart may move that."""
    parts = ((role, part, strip_injected_text(part.text)) for _, role, part in context.iter_parts())
    return [(role, part.kind, text) for role, part, text in parts if text or not part.text]


def find_next_request(conversation: Conversation | None, line: int) -> NextRequest | None:
    if conversation is None:
        return None
    turns = [request for request in conversation.requests if request.role == "turn" and request.entry_indexes]
    index = next((index for index, request in enumerate(turns) if request.line > line), None)
    if index is None:
        return None
    try:
        contexts = [
            build_model_context(request.lane, conversation.records.parse_rows(request), request.settings)
            for request in turns[max(0, index - 1) : index + 1]
        ]
    except ShapeError:
        return None
    return NextRequest(turns[index].line, contexts[-1], NextRequest(line, contexts[0]) if index else None)


def _is_different(first: NextRequest | None, second: NextRequest | None) -> bool:
    return bool(first and second and first.line == second.line and first.comparison_key != second.comparison_key)


def _differs_in_counters(first: NextRequest, second: NextRequest) -> bool:
    """Return True if only numbers after `cached_prefix` differ. A status may count the entries that a restart adds."""
    first_key, second_key = (_COUNTER.sub("", str(request.comparison_key)) for request in (first, second))
    return first.cached_prefix == second.cached_prefix and first_key == second_key


def _is_changed_by_restart(restarted: NextRequest, uninterrupted: NextRequest) -> bool:
    # Two runs may differ before the restart, as by a session id in a tool's result. Then only a shorter reuse counts.
    return restarted.cached_prefix != uninterrupted.cached_prefix and (
        not _is_different(restarted.previous, uninterrupted.previous)
        or restarted.reused_part_count < uninterrupted.reused_part_count
    )


def _find_reverted_fold(request: NextRequest, expected: NextRequest, step_name: str, label: str) -> Violation | None:
    """Return a violation if `request`, which follows the step `step_name`, has content that `expected` omits."""
    restored_markers = {*iter_shortened_markers(request.context, expected.context)}
    return find_reverted_fold(request.rows, restored_markers, step_name, label)


class StateRules(NamedTuple):
    candidate: SessionDriver
    control: SessionDriver
    job: SessionJob
    candidate_run: Conversation

    def _run_variants(
        self, driver: SessionDriver, line: int, end_line: int, *replacements: Sequence[Entry]
    ) -> list[NextRequest | None]:
        """Return the request of step `end_line` for each of `replacements`, which replace step `line` of the job."""
        steps = self.job.steps
        remaining_steps = [*steps[line + 1 : end_line], {**driver.serialize_step(_REPLY), "line": end_line}]
        jobs = [self.job._replace(steps=[*steps[:line], *inserted, *remaining_steps]) for inserted in replacements]
        records = driver.submit_jobs(jobs)()
        return [find_next_request(records[index], line) for index in range(len(replacements))]

    def _find_executed_step(self, predicate: Callable[[Entry], bool]) -> Iterator[tuple[int, NextRequest]]:
        """Yield the index of the last executed step that matches `predicate`, with the request that follows it."""
        for step in [*filter(predicate, self.candidate_run.executed_steps)][-1:]:
            if following := find_next_request(self.candidate_run, step["line"]):
                yield step["line"], following

    def _is_control_unchanged(self, line: int, end_line: int, replacement: Sequence[Entry]) -> bool:
        # The driver skips the extension's commands in the control run.
        first, second = self._run_variants(self.control, line, end_line, [self.job.steps[line]], replacement)
        return bool(first and second) and not _is_different(first, second)

    def check_stale_branch(self) -> Iterator[tuple[int, Failure | Pass]]:
        """Yield (step index, failure) if a restart changes the next request only when it follows the last branch
        change.
        """
        for line, request in self._find_executed_step(
            lambda step: step["do"] in (Jump.name, Fork.name) and not step.get("summary")
        ):
            move = self.job.steps[line]
            (after_restart,) = self._run_variants(self.candidate, line, request.line, [move, _RESTART])
            if (
                not after_restart
                or not _is_different(request, after_restart)
                or _differs_in_counters(request, after_restart)
            ):
                continue
            # An extension may report the branch change to the model, so the change is repeated after the restart.
            repeated_move = [move, _RESTART, _PROMPT, self.candidate.serialize_step(_REPLY), {**move, "back": 0}]
            restored, moved = self._run_variants(self.candidate, line, request.line, [_RESTART, move], repeated_move)
            is_stale = restored and not _is_different(request, restored) and _is_different(request, moved)
            if is_stale and self._is_control_unchanged(line, request.line, [move, _RESTART]):
                sides = [
                    Side("after a restart on that branch", after_restart.rows),
                    Side("with the extension", request.rows),
                ]
                yield request.line, build_verdict([_STALE_BRANCH_VIOLATION], Evidence(sides))

    def _was_sent_before(self, expected: NextRequest, line: int) -> bool:
        """Return True if a request before step `line` has the `cached_prefix` of `expected`."""
        lines = {request.line for request in self.candidate_run.requests if request.line < line}
        requests = (find_next_request(self.candidate_run, earlier_line - 1) for earlier_line in sorted(lines)[::-1])
        return any(request and request.cached_prefix == expected.cached_prefix for request in requests)

    def check_fork(self) -> Iterator[tuple[int, Failure | Pass]]:
        """Yield (step index, failure) if a `Fork` changes a prefix that a `Jump` to the same prompt sends again."""
        for line, request in self._find_executed_step(lambda step: step["do"] == Fork.name):
            jump = [{**self.job.steps[line], "do": Jump.name}]
            (expected,) = self._run_variants(self.candidate, line, request.line, jump)
            if (
                expected
                and _is_different(request, expected)
                and request.cached_prefix != expected.cached_prefix
                and self._was_sent_before(expected, line)
                and self._is_control_unchanged(line, request.line, jump)
            ):
                violation = _find_reverted_fold(request, expected, Fork.name, "fork") or _FORK_VIOLATION
                sides = [Side("after a jump to that prompt", expected.rows), Side("after the fork", request.rows)]
                yield request.line, build_verdict([violation], Evidence(sides))

    def check_memory_session(self) -> Iterator[tuple[int, Failure | Pass]]:
        """Yield (step index, failure) if the last request has history that is folded only with a session file."""
        steps = [step for step in self.job.steps if step["do"] != NoSessionFile.name]
        lines = [request.line for request in self.candidate_run.requests if request.role == "turn"]
        if len(steps) == len(self.job.steps) or not lines:
            return
        runs = self.candidate_run, self.candidate.submit_jobs([self.job._replace(steps=steps)])()[0]
        request, expected = (find_next_request(run, lines[-1] - 1) for run in runs)
        if not (request and expected and request.line == expected.line):
            return
        if violation := _find_reverted_fold(request, expected, NoSessionFile.name, "fold in a session without a file"):
            sides = [Side("with a session file", expected.rows), Side("without one", request.rows)]
            yield request.line, build_verdict([violation], Evidence(sides))

    def check_interruptions(self) -> Iterator[tuple[int, Failure | Pass]]:
        """Yield (step index, failure) if a `Restart` or `Detour` step restores omitted history.

        Also yield one if a `Restart` changes `cached_prefix`.
        """
        for step_name, label in FOLD_PRESERVING_STEPS.items():
            for line, request in self._find_executed_step(lambda step: step["do"] == step_name):  # noqa: B023
                (expected,) = self._run_variants(self.candidate, line, request.line, [])
                if not expected or not _is_different(request, expected):
                    continue
                sides = [Side(f"with no {label}", expected.rows), Side(f"after the {label}", request.rows)]
                violation = _find_reverted_fold(request, expected, step_name, label)
                if not violation and step_name == Restart.name and _is_changed_by_restart(request, expected):
                    violation = _RESTART_VIOLATION
                if violation and self._is_control_unchanged(line, request.line, []):
                    yield request.line, build_verdict([violation], Evidence(sides))
