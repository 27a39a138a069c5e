"""The contexts of a session. The real host builds those with an edit that the built-in reader does not apply."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from turncheck.harness.sessions.contexts import Session
from turncheck.harness.sessions.conversations import get_context_builder
from turncheck.harness.workers.hosts import Host
from turncheck.harness.workers.jobs import ExecutionOptions, Job
from turncheck.oracles.hosts.context_builder import Branch, Context
from turncheck.oracles.hosts.releases import parse_host_name
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.rows import Entry, History

_HEADER = {"type": "session", "version": 3, "id": "session", "cwd": "."}


def _get_message_key(message: Entry) -> str:
    return str([message.get(key) for key in ("role", "timestamp", "toolCallId")])


def _add_line_numbers(messages: History, unedited: Context, first_line: int) -> Context:
    """Return each of `messages` with the line number of its source in `unedited`, else of the previous message."""
    lines_by_key: dict[str, list[int]] = {}
    for line, message in reversed(unedited):
        lines_by_key.setdefault(_get_message_key(message), []).append(line)
    context: Context = []
    line = first_line
    for message in messages:
        line = lines.pop() if (lines := lines_by_key.get(_get_message_key(message))) else line
        context.append((line, message))
    return context


def _request_context(host: Host, branch: Branch, session_name: str) -> History:
    entries = [_HEADER, *(entry for _, entry in branch)]
    execution = ExecutionOptions(timeout=30 + len(entries) / 300)
    columns = [{"value": entries}, {"value": entries[-1]["id"]}]
    reply = host.runner.submit_job(Job([], columns, 1, execution, function="context"))()
    if not isinstance(output := reply.outputs[0], list):
        # The host's error is omitted, because it may quote the session.
        raise TurncheckError(f"{host.title} cannot build a context from {session_name}")
    return reply.get_entries(output)


def iter_contexts(session: Session, oracle: str, ends: Sequence[int]) -> Iterator[Context]:
    """Yield the context that `oracle` builds from `session.branch[:end]`, for each of `ends`."""
    name, builder = parse_host_name(oracle), get_context_builder(oracle)
    host: Host | None = None
    with ExitStack() as stack:
        for end in ends:
            branch, context = session.branch[:end], session.build_context(builder, end)
            if any(name.adapter.describe_unsupported_edit(entry) for _, entry in branch):
                real_oracle = oracle if name.version else f"{name.family}@{name.adapter.model.version}"
                host = host or Host(real_oracle, LANES["messages"], stack, root=Path.cwd())
                context = _add_line_numbers(_request_context(host, branch, session.name), context, branch[0][0])
            yield context
