"""The provider behind `turncheck serve` and the pytest fixture. It validates each request against a profile."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from turncheck.harness.conversation.respond_hook import parse_model_response
from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.real_inputs import RealInputs
from turncheck.harness.gate.run import run_check
from turncheck.harness.kinds import LINT
from turncheck.harness.kinds.lint import NO_HOST
from turncheck.harness.mock_server.delivery import (
    OutgoingResponse,
    build_error_response,
    build_response_body,
    encode_response,
)
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ResponseStyle
from turncheck.harness.mock_server.quirks import QUIRKS_BY_LANE
from turncheck.harness.mock_server.rejections import build_api_error, format_rejection_message
from turncheck.harness.mock_server.replies import APIS, ApiError, ModelResponse
from turncheck.harness.mock_server.response_store import ResponseStore, get_signature_error
from turncheck.harness.sessions.files import Body
from turncheck.oracles import providers
from turncheck.oracles.providers import Request
from turncheck.reports.findings import Finding
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry, Json

_MAX_RECORDED_REQUESTS = 1000


@dataclass
class Provider:
    """A validating provider. `profile` applies to the lanes that it covers, and other lanes use their defaults."""

    profile: str | None = None
    model: str | None = None
    ignore: Sequence[str] = ()
    enable: Sequence[str] = ()
    strict: bool = False
    root: Path = field(default_factory=Path.cwd)
    respond: Callable[[Entry, Entry], Json] | None = None
    #: Called for each request with its body, a description of the outcome, and the repros if it was refused.
    on_request: Callable[[Body, str, Sequence[Finding]], object] | None = None
    url: str = ""
    #: The most recent request bodies, and the findings for the refused requests.
    requests: deque[Entry] = field(default_factory=lambda: deque(maxlen=_MAX_RECORDED_REQUESTS))
    refused: deque[Finding] = field(default_factory=lambda: deque(maxlen=_MAX_RECORDED_REQUESTS))
    _scripted_responses: deque[ModelResponse] = field(default_factory=deque)
    _store: ResponseStore = field(default_factory=ResponseStore)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        providers.validate_rule_ids([*self.ignore, *self.enable])
        if self.profile and not APIS.keys() & providers.get_profile(self.profile).lanes:
            raise TurncheckError(
                f"the profile {self.profile} is for a lane that is not served", f"the lanes are {', '.join(APIS)}"
            )

    def script(self, *replies: Json) -> None:
        """Queue `replies` for the next valid requests: strings, or objects with reasoning, text, calls and usage."""
        self._scripted_responses.extend(map(parse_model_response, replies))

    def _build_repros(self, body: Body, profile: str) -> list[Finding]:
        setting = {
            "profile": profile,
            "model": self.model,
            "ignore": self.ignore,
            "enable": self.enable,
            "strict": self.strict,
        }
        check = build_check(
            {
                "candidate": "serve",
                "kind": LINT,
                "oracle": NO_HOST,
                "lane": body.lane.name,
                "root": self.root,
                **setting,
            }
        )
        with self._lock:
            return run_check(check, work=lambda run: RealInputs(run, [body]).check_redacted(), real=True).findings

    def _validate_request(self, body: Body) -> ApiError | None:
        lane = body.lane
        is_profile_lane = self.profile and lane.name in providers.get_profile(self.profile).lanes
        profile = providers.resolve_profile(lane, self.profile if is_profile_lane else None).apply_overrides(
            ignore=self.ignore, enable=self.enable, strict=self.strict
        )
        violations = profile.find_violations(Request(body.rows, body.settings, self.model or ""))
        if violation := next((violation for violation in violations if not violation.warning), None):
            findings = self._build_repros(body, profile.name)
            self.refused += findings
            self._notify_listener(
                body, f"refused: {violation.rule} at {lane.history_key}[{violation.row_index}]", findings
            )
            return build_api_error(profile, lane.history_key, violation)
        if "modified-reasoning" not in self.ignore and (
            violation := next(self._store.find_modified_reasoning(body), None)
        ):
            self._notify_listener(body, f"refused: {violation.rule} at {lane.history_key}[{violation.row_index}]")
            return get_signature_error(lane.name)._replace(
                message=format_rejection_message(lane.history_key, violation), param=lane.history_key
            )
        return None

    def _notify_listener(self, body: Body, outcome: str, findings: Sequence[Finding] = ()) -> None:
        if self.on_request:
            self.on_request(body, outcome, findings)

    def _build_reply(self, incoming: IncomingRequest) -> OutgoingResponse | ApiError:
        if isinstance(request_body := incoming.body, str):
            return ApiError(request_body)
        self.requests.append(settings := request_body.settings or {})
        if isinstance(body := self._store.expand_previous_response(request_body), ApiError):
            self._notify_listener(request_body, "refused: its previous_response_id is not known")
            return body
        if api_error := self._validate_request(body):
            return api_error
        self._notify_listener(body, "answered")
        try:
            scripted = (
                self._scripted_responses.popleft()
                if self._scripted_responses
                else self.respond and self.respond(settings, {})
            )
            response = parse_model_response(scripted or "ok")
        except TurncheckError as error:
            return ApiError(str(error), 500)
        style = ResponseStyle(quirks=frozenset(response.quirks).intersection(QUIRKS_BY_LANE[incoming.route.lane]))
        outgoing = encode_response(incoming, response_body := build_response_body(incoming, response, style), style)
        self._store.store_response(incoming, response, response_body, len(outgoing.chunks[0]))
        return outgoing

    async def __call__(self, incoming: IncomingRequest) -> OutgoingResponse:
        # Shrinking a repro or running a hook must not block other requests.
        reply = await asyncio.to_thread(self._build_reply, incoming)
        return build_error_response(incoming.route.lane, reply) if isinstance(reply, ApiError) else reply
