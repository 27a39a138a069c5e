"""Linting of a request, or of a session's next request, against a profile."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from turncheck.harness.kinds.lint import NO_HOST
from turncheck.harness.sessions.conversations import (
    NextRequest,
    ensure_pending_turn,
    resolve_next_request,
    to_body,
)
from turncheck.harness.sessions.files import Body, NotAConversationError, Session, read_file
from turncheck.harness.sessions.host_contexts import iter_contexts
from turncheck.harness.workers.hosts import Host
from turncheck.oracles import providers
from turncheck.oracles.providers import Request
from turncheck.oracles.providers.inactive import find_inactive_rules
from turncheck.oracles.providers.recognition import infer_profile
from turncheck.reports.lint import FileViolation, LintedRequest
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import ShapeError, get_lane
from turncheck.strategies.model.rows import Entry, Row, get_call_key

_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def _map_rows_to_source(request_rows: Sequence[Row], source: Body) -> list[int]:
    """Return the index in `source.rows` of each of `request_rows`. An unmatched row gets the previous row's index."""
    indexes_by_key: dict[object, list[int]] = {}
    for index, row in reversed(list(enumerate(source.rows))):
        for part in row.parts:
            indexes_by_key.setdefault((part.kind, get_call_key(part) if part.call_id else part.text), []).append(index)
    origins: list[int] = []
    for row in request_rows:
        keys = [(part.kind, get_call_key(part) if part.call_id else part.text) for part in row.parts]
        source_indexes = [indexes_by_key[key].pop() for key in keys if indexes_by_key.get(key)]
        origins.append(source_indexes[0] if source_indexes else origins[-1] if origins else 0)
    return origins


def _submit_conversation(
    conversation: Session | Body, request: NextRequest, host: Host | None
) -> tuple[Body, Callable[[], Entry] | None]:
    """Return `conversation` as a Body, and a function that waits for the request that `host` builds from it.

    For a session, the host runs concurrently with row parsing.
    """
    if isinstance(conversation, Body):
        return conversation, host.submit_history(
            ensure_pending_turn(conversation.history, conversation.rows)
        ) if host else None
    (context,) = iter_contexts(conversation, request.oracle, [len(conversation.branch)])
    history, last_rows = [message for _, message in context], to_body(conversation, context[-1:]).rows
    get_output = host.submit_history(ensure_pending_turn(history, last_rows)) if host else None
    source = to_body(conversation, context)
    if not source.rows:
        raise NotAConversationError(f"{source.location} has no message in its context, so there is nothing to check")
    return (source, get_output) if len(source.rows) == len(context) else _submit_conversation(source, request, host)


@dataclass
class Linter:
    stack: ExitStack
    lane: str | None = None
    profile: str | None = None
    oracle: str | None = None
    model: str | None = None
    leaf: str | None = None
    ignore: Sequence[str] = ()
    enable: Sequence[str] = ()
    strict: bool = False
    keep_text: bool = False
    _hosts: dict[NextRequest, Host] = field(default_factory=dict)

    def __post_init__(self) -> None:
        providers.validate_rule_ids([*self.ignore, *self.enable])
        self.lane = self.lane or (self.profile and providers.get_profile(self.profile).lanes[0])

    def _get_host(self, request: NextRequest) -> Host:
        if request not in self._hosts:
            self._hosts[request] = Host(
                request.oracle, request.lane, self.stack, model=request.model, root=Path.cwd(), lenient=not self.model
            )
        return self._hosts[request]

    def _parse_host_request(self, source: Body, host: Host, output: Entry) -> tuple[list[Row], dict[str, object]]:
        if "value" not in output:
            cause = output.get("error", "") if self.keep_text else _QUOTED.sub("…", output.get("error", ""))
            raise TurncheckError(f"{host.title} cannot build a request from {source.location}: {cause}")
        try:
            body = output["value"]
            return host.lane.parse_history(body[host.lane.history_key]), {**body, host.lane.history_key: []}
        except ShapeError as error:
            raise TurncheckError(f"{host.title} builds a malformed request from {source.location}: {error}") from None

    def _lint_conversation(self, conversation: Session | Body) -> LintedRequest:
        request = resolve_next_request(conversation, self.oracle, self.lane, self.model)
        # The host loads while the context is built.
        host = None if request.oracle == NO_HOST else self._get_host(request)
        source, get_output = _submit_conversation(conversation, request, host)
        rows, settings = (
            self._parse_host_request(source, host, get_output())
            if host and get_output
            else (source.rows, source.settings)
        )
        name = self.profile or infer_profile(request.lane, settings, source.endpoint.hostname, request.model)
        profile = providers.resolve_profile(request.lane, name).apply_overrides(
            ignore=self.ignore, enable=self.enable, strict=self.strict
        )
        provider_request = Request(rows, settings, request.model or "", default_model=source.endpoint.model or "")
        violations = profile.find_violations(provider_request)
        if source.agent:
            violations = source.agent.filter_violations(violations, rows, strict=self.strict)
        origins = _map_rows_to_source(rows, source) if host and violations else range(len(rows))
        file_violations = []
        for violation in sorted(violations, key=lambda violation: violation.row_index):
            index = origins[violation.row_index]
            detail = violation.detail if self.keep_text else _QUOTED.sub("…", violation.detail)
            line = source.lines[index] if source.lines else None
            file_violations.append(
                FileViolation(
                    place=source.format_location(index),
                    line=line,
                    index=index,
                    rule=violation.rule,
                    detail=detail,
                    error=violation.error,
                    warning=violation.warning,
                    status=source.status,
                )
            )
        return LintedRequest(
            file=source.location,
            lane=request.lane.name,
            profile=profile.name,
            host=host.title if host else None,
            entries=len(source.rows),
            violations=file_violations,
            status=source.status,
            stored_by=source.agent.name if source.agent else None,
            rules_off=find_inactive_rules(profile, [provider_request]),
        )

    def lint_file(
        self, name: str, notes: list[str], on_error: Callable[[TurncheckError], None]
    ) -> Iterator[LintedRequest]:
        lane = get_lane(self.lane) if self.lane else None
        return map(self._lint_conversation, read_file(name, notes, lane=lane, leaf=self.leaf, on_error=on_error))
