"""`turncheck serve`"""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from turncheck.harness.cli.console import print_text
from turncheck.harness.conversation.respond_hook import RespondHook
from turncheck.harness.gate.strict_provider import Provider
from turncheck.harness.mock_server.server import DEFAULT_PORT, SERVED_ROUTES, run_server
from turncheck.harness.sessions.files import Body
from turncheck.harness.workers.loading import load_rules
from turncheck.reports.findings import Finding
from turncheck.reports.text import escape_unprintable, format_count


def _log_request(body: Body, outcome: str, findings: Sequence[Finding]) -> None:
    print_text(
        escape_unprintable(
            f"{body.lane.name}, {format_count(len(body.rows), 'row')}: {outcome}"
            + "".join(f"; repro {finding.repro}" for finding in findings)
        )
    )


def run_command(options: dict[str, Any]) -> int:
    address = options.pop("port", DEFAULT_PORT), options.pop("host", "127.0.0.1")
    load_rules(options.pop("rules", []), Path.cwd())
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        hook = RespondHook(options.pop("respond"), Path.cwd(), stack) if "respond" in options else None
        provider = Provider(**options, respond=hook, on_request=_log_request, requests=deque(maxlen=0))
        url = stack.enter_context(run_server(provider, *address))
        print_text(f"serving on {url}: {SERVED_ROUTES}. Ctrl-C stops it.")
        while True:
            time.sleep(3600)
    return 0
