"""Preparation of real conversations for a host: the context builder, and the lane of the next request."""

from dataclasses import dataclass
from pathlib import Path

from turncheck.harness.kinds.lint import NO_HOST
from turncheck.harness.sessions.files import Body, Session
from turncheck.oracles import models
from turncheck.oracles.hosts.context_builder import Context, ContextBuilder, get_role
from turncheck.oracles.hosts.install import locate_host
from turncheck.oracles.hosts.releases import get_release, parse_host_name
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES, Lane, Messages, ShapeError, find_lane_by_api, get_lane
from turncheck.strategies.lanes.host import DEFAULT_HOST, RARE_ROLES
from turncheck.strategies.model.rows import History, Row

#: APIs that use the request format of a supported lane.
_LANE_BY_COMPATIBLE_API = {
    "azure-openai-responses": "responses",
    "google-vertex": "google",
    "google-gemini-cli": "google",
}


def get_context_builder(oracle: str) -> type[ContextBuilder]:
    name = parse_host_name(oracle)
    releases = name.adapter.releases
    if len({release.context_builder for release in releases}) == 1:
        return releases[0].context_builder  # Resolving the version may require an install.
    version = name.version if name.version[:1].isdigit() or not name.version else locate_host(name, Path.cwd()).version
    return get_release(name.family, version or name.adapter.model.version).context_builder


def to_body(session: Session, context: Context, lane: Lane = LANES["messages"]) -> Body:
    body = Body(session.name, lane, [message for _, message in context], [], None, [line for line, _ in context])
    for index, message in enumerate(body.history):
        try:
            body.rows.append(lane.parse_entry(message))
        except ShapeError as error:
            if not isinstance(message, dict) or message.get("role") in (
                None,
                "user",
                "assistant",
                "toolResult",
                "custom",
            ):
                raise TurncheckError(f"{body.format_location(index)}: {error}") from None
            # An extension may add a custom role, which the hosts omit from the request.
            return to_body(session, [pair for pair in context if pair[1].get("role") != message["role"]], lane)
    return body


def ensure_pending_turn(history: History, rows: list[Row]) -> History:
    """Return `history`, with a user message appended if `rows` is empty or ends in an assistant row without a call."""
    if rows and (rows[-1].role != "assistant" or rows[-1].has_part("call")):
        return history
    return [
        *history,
        {"role": "user", "content": "Continue.", "timestamp": history[-1].get("timestamp", 0) if history else 0},
    ]


@dataclass(frozen=True)
class NextRequest:
    """The oracle, lane and model of a conversation's next request."""

    oracle: str
    lane: Lane
    model: str | None


def resolve_next_request(
    source: Session | Body, oracle: str | None, lane: str | None, model: str | None
) -> NextRequest:
    if isinstance(source, Body) and not isinstance(source.lane, Messages):
        return NextRequest(NO_HOST, source.lane, model)
    session = (
        source
        if isinstance(source, Session)
        else Session("", [(0, {"type": "message", "message": entry}) for entry in source.history], DEFAULT_HOST)
    )
    name, api = session.model
    session_lane = find_lane_by_api(api) or LANES.get(_LANE_BY_COMPATIBLE_API.get(api, ""))
    if api and not session_lane and not lane:
        raise TurncheckError("the session's model uses an API that turncheck has no lane for", "select one with --lane")
    selected_lane = get_lane(lane) if lane and lane != "messages" else session_lane or get_lane("responses")
    if model is None and api == selected_lane.api:
        model = name
    if oracle is None:
        has_rare_role = any(get_role(entry) in RARE_ROLES for _, entry in session.branch)
        is_modeled = (
            selected_lane.name in models.MODELLED_LANES and model in (None, models.DEFAULT_MODEL) and not has_rare_role
        )
        oracle = session.family if is_modeled else f"{session.family}@{models.MODELS[session.family].version}"
    return NextRequest(oracle, selected_lane, model)
