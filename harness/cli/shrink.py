"""`turncheck shrink`"""

import gc
from collections import Counter
from pathlib import Path
from typing import Any

from turncheck.harness.cli.check import select_checks
from turncheck.harness.cli.console import print_error
from turncheck.harness.cli.reporting import Reporter
from turncheck.harness.gate.checks import Check, build_check
from turncheck.harness.gate.overwrite_guard import FileUse
from turncheck.harness.gate.real_inputs import RealInputs
from turncheck.harness.gate.run import Run, run_check
from turncheck.harness.kinds import KINDS, LINT, get_kind_class
from turncheck.harness.sessions.conversations import resolve_next_request
from turncheck.harness.sessions.files import Body, Session, read_file
from turncheck.harness.sessions.privacy import redact_file_name, redact_model_name
from turncheck.oracles.providers import PROFILES
from turncheck.oracles.providers.recognition import infer_profile
from turncheck.reports.events import Listener
from turncheck.reports.findings import Result
from turncheck.reports.lint import format_stored_history_note
from turncheck.reports.text import format_count
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import get_lane


def _filter_to_first_lane(sources: list[Session | Body], notes: list[str]) -> list[Session | Body]:
    """Return the `sources` whose lane has the profile of `sources[0].lane`. Append the skipped count to `notes`."""
    if not isinstance(first := sources[0], Body):
        return sources
    other_lanes = [
        source.lane.name for source in sources if isinstance(source, Body) and source.lane.profile != first.lane.profile
    ]
    if other_lanes:
        lanes = " or ".join(sorted(set(other_lanes)))
        notes.append(f"skipped on another lane: {format_count(len(other_lanes), 'request')}; pass --lane {lanes}")
    return [source for source in sources if isinstance(source, Body) and source.lane.profile == first.lane.profile]


def run_command(options: dict[str, Any]) -> int:
    name, leaf, keep_text = options.pop("file"), options.pop("leaf", None), options.pop("keep_text", False)
    reporter = Reporter(options, [FileUse("the file to shrink", Path(name))])
    notes: list[str] = []
    profile = PROFILES.get(options.get("profile", ""))
    lane = options.get("lane") or (profile.lanes[0] if profile and "to" not in options else None)
    # With a host, --lane selects the host's output lane, whereas the file contains the host's input.
    has_host = "candidate" in options and get_kind_class(options.get("kind", KINDS[0])).has_host
    errors: list[TurncheckError] = []
    input_lane = get_lane(lane) if lane and not has_host else None
    sources = [
        *read_file(name, notes, lane=input_lane, leaf=leaf, include_all="candidate" in options, on_error=errors.append)
    ]
    for error in errors:
        print_error(error)
    if not sources:
        return 2
    if errors:
        notes.append(f"{format_count(len(errors), 'request')} could not be read")
    sources = _filter_to_first_lane(sources, notes)
    first = sources[0]
    agent = first.agent if isinstance(first, Body) else None
    if not keep_text:
        sources = [redact_file_name(source, name) for source in sources]
    if "candidate" in options:
        if isinstance(first, Body) and not has_host and "lane" not in options:
            options["lane"] = first.lane.name
        checks = select_checks(options)
    else:
        request = resolve_next_request(first, options.get("oracle"), lane, options.get("model"))
        model = options.get("model") or (request.model if keep_text else redact_model_name(request))
        setting = {"kind": LINT, "oracle": request.oracle, "lane": request.lane.name, "model": model}
        if agent:
            repaired_rules = (
                agent.repaired_rules if options.get("strict") else agent.repaired_rules | agent.possibly_repaired_rules
            )
            options["ignore"] = [*options.get("ignore", ()), *sorted(repaired_rules)]
        if "profile" not in options:
            body, server = (first.settings, first.endpoint.hostname) if isinstance(first, Body) else (None, "")
            setting["profile"] = infer_profile(request.lane, body, server, request.model)
        checks = [build_check(options | setting | {"candidate": LINT}, "--")]

    def shrink_session(check: Check, listener: Listener) -> Result:
        def check_inputs(run: Run) -> None:
            inputs = RealInputs(run, sources)
            # The session lives until the command exits, so exclude it from garbage collection.
            gc.freeze()
            inputs.check_redacted()
            if keep_text:
                inputs.check_originals()
            else:
                inputs.report_text_dependent_faults()

        result = run_check(check, listener, check_inputs, real=True)
        if result.skipped and not keep_text:
            result.skipped = Counter({"the candidate's reasons may quote the file": result.skipped.total()})
        result.notes += [f"Note: {note}." for note in notes]
        if agent:
            result.notes.append(format_stored_history_note(agent.name))
        if result.findings:
            result.notes.append(
                "The repros may contain the file's original text."
                if keep_text
                else "The repros are redacted: they contain no text or id from the file, and only your project's names."
            )
        return result

    status = reporter.run_checks(checks, shrink_session)
    return 2 if errors else status
