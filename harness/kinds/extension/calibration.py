"""Runs the conversations that calibrate the search for an extension: its folds, and whether it needs reloading."""

from functools import cached_property

from turncheck.harness.conversation.calibration import (
    LONG_NOTATION,
    MEDIUM_SIZE,
    build_typical_probe,
    find_fold_triggers,
)
from turncheck.harness.conversation.content_rules import build_model_context
from turncheck.harness.conversation.mock_model import MockModel
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.harness.kinds.extension.conversations import Conversation
from turncheck.harness.kinds.extension.driver import SessionDriver
from turncheck.harness.kinds.extension.state_rules import find_next_request
from turncheck.oracles.properties.model_context import ModelContext, extract_markers, get_marker
from turncheck.oracles.properties.shortening import iter_shortened_markers
from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.turns import pad_history
from turncheck.strategies.scripts.fold_schedules import build_fold_schedule
from turncheck.strategies.scripts.fold_triggers import FoldTrigger, HistorySize
from turncheck.strategies.scripts.scheduled_steps import Compact
from turncheck.strategies.scripts.script import Script

#: The last two have more than 100 messages, and results of more than 10,000 tokens.
_SIZES = (
    HistorySize(),
    HistorySize(0, 3),
    HistorySize(1_500, 3),
    MEDIUM_SIZE,
    HistorySize(6_000, 6, is_delayed=True, is_full=True),
    HistorySize(1_500, 54, is_delayed=True, is_full=True),
    HistorySize(48_000, 3),
)
#: An extension with fewer characters of source loads faster than a conversation runs.
_MIN_REUSED_SOURCE_SIZE = 32_000


def _summarize_run(run: Conversation, markers: set[str]) -> object:
    """Return what must be equal in two runs of one script: the handler counts, the failures and the requests.

    Of a part without any of `markers`, only the role and kind count. It may quote a memory from an earlier session.
    """
    requests = filter(None, (find_next_request(run, recorded.line - 1) for recorded in run.requests))
    parts = [
        [(role, kind, markers.isdisjoint(extract_markers(text)) or text) for role, kind, text in request.comparison_key]
        for request in requests
    ]
    return run.counts, len(run.errors), len(run.stops), parts


class ExtensionCalibrator:
    def __init__(self, driver: SessionDriver, model: MockModel, tool_names: frozenset[str], pad: int) -> None:
        """Calibrate the extension in `driver`, which has the tools `tool_names`. `pad` is the value of `--pad`."""
        self._driver, self._model, self._tool_names = driver, model, tool_names
        self._pad, self._startup = pad, driver.host.runner.wait_until_ready()
        self._has_crashed = False
        self._can_reuse_modules: bool | None = None

    def _build_script(self, trigger: FoldTrigger, notation: str) -> Script:
        history = pad_history(parse(notation, self._driver.host.messages), self._pad)
        return Script(history, build_fold_schedule(trigger, len(history)))

    def _run_conversation(self, script: Script, *, reuses_modules: bool) -> Conversation | None:
        """Return None once a conversation has hung or killed the worker. The search reports that."""
        if self._has_crashed:
            return None
        job = self._driver.build_script_job(script, self._driver.expand_script(script))
        run = self._driver.submit_jobs([job._replace(reuses_modules=reuses_modules)])()[0]
        self._has_crashed = run is None
        return run

    def _find_omitted_markers(self, trigger: FoldTrigger, notation: str) -> frozenset[str]:
        script = self._build_script(trigger, notation)
        run = self._run_conversation(script, reuses_modules=self.can_reuse_modules())
        requests = [request for request in run.requests if request.role == "turn"] if run else []
        # A host compacts the largest size by itself, but not at the usage of a full one.
        if (
            not run
            or not requests
            or (any(compaction["isAutomatic"] for compaction in run.compactions) and not trigger.size.is_full)
        ):
            return frozenset()
        try:
            request = build_model_context(requests[-1].lane, run.records.parse_rows(requests[-1]), None)
        except ShapeError:
            return frozenset()
        rows = self._driver.host.messages.parse_history(script.build_history())
        return frozenset(iter_shortened_markers(ModelContext(rows, None), request))

    @cached_property
    def _tools(self) -> list[ToolDefinition]:
        script = Script(parse("U", self._driver.host.messages))
        has_tools = self._tool_names and not self._model.hook
        run = self._run_conversation(script, reuses_modules=False) if has_tools else None
        bodies = [run.records.build_body(request) for request in run.requests if request.role == "turn"] if run else []
        return [
            tool for body in bodies[-1:] for tool in self._model.find_tools(body, ()) if tool.name in self._tool_names
        ]

    def can_reuse_modules(self) -> bool:
        if self._can_reuse_modules is None:
            is_large = self._startup["sourceSize"] >= _MIN_REUSED_SOURCE_SIZE
            self._can_reuse_modules = is_large and self._is_repeatable_without_reload()
        return self._can_reuse_modules

    def forbid_module_reuse(self) -> None:
        self._can_reuse_modules = False

    def _is_repeatable_without_reload(self) -> bool:
        script = self._build_script(*build_typical_probe(self._tools))
        first, second = (self._run_conversation(script, reuses_modules=value) for value in (False, True))
        markers = {
            get_marker(part) for row in self._driver.host.messages.parse_history(script.history) for part in row.parts
        }
        return bool(first and second and _summarize_run(first, markers) == _summarize_run(second, markers))

    def find_triggers(self) -> list[FoldTrigger]:
        run = self._run_conversation(self._build_script(FoldTrigger(), LONG_NOTATION), reuses_modules=False)
        if not run or run.stops:
            # The turns that the extension refuses would count as omitted in every probe. The search reports them.
            return []
        triggers = self._find_compaction_triggers() + find_fold_triggers(
            self._find_omitted_markers, self._tools, _SIZES
        )
        return triggers or self._find_triggers_after_command()

    def _find_compaction_triggers(self) -> list[FoldTrigger]:
        """Return a trigger that compacts the session, if the extension then supplies the summary."""
        if "handler session_before_compact" not in self._startup["has"]:
            return []
        trigger = FoldTrigger(folding_steps=(Compact(),))
        run = self._run_conversation(self._build_script(trigger, LONG_NOTATION), reuses_modules=False)
        return [trigger] if run and any(compaction["isByExtension"] for compaction in run.compactions) else []

    def _find_triggers_after_command(self) -> list[FoldTrigger]:
        """Return the triggers of an extension that is off until the user runs a command such as `/prune on`."""
        if not (step := self._driver.queries.find_enabling_step(self._startup["commands"])):
            return []

        def run_probe(trigger: FoldTrigger, notation: str) -> frozenset[str]:
            return self._find_omitted_markers(trigger._replace(enabling_steps=(step,)), notation)

        triggers = find_fold_triggers(run_probe, self._tools, _SIZES)
        return [trigger._replace(enabling_steps=(step,)) for trigger in triggers]
