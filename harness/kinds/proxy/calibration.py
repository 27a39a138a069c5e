"""Runs the conversations with which `find_fold_triggers` calibrates the search for a proxy."""

import re
from collections.abc import Iterator, Sequence

from turncheck.harness.conversation.calibration import MEDIUM_SIZE, find_fold_triggers
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.harness.kinds.proxy.concurrent_runner import ConversationRunner
from turncheck.harness.kinds.proxy.traffic import Traffic
from turncheck.harness.kinds.proxy.traffic_params import Calibration, add_traffic
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.notation import parse
from turncheck.strategies.scripts.fold_triggers import FoldTrigger, HistorySize

#: The last size produces 370,000 tokens.
_SIZES = (
    HistorySize(),
    HistorySize(0, 3),
    HistorySize(1_500, 3),
    MEDIUM_SIZE,
    HistorySize(500, 60),
    HistorySize(24_000, 3),
    HistorySize(6_000, 30),
    HistorySize(24_000, 26),
)


def _iter_notation_variants(notation: str) -> Iterator[str]:
    """Yield `notation`, then its forms for a profile that requires reasoning, and for one that refuses its calls."""
    yield notation
    yield re.sub(r"\[(C\w)\]", r"[R \1*]", notation).replace("[M]", "[R M]")
    yield re.sub(r"\[C\w\] O\w ", "", notation)


def calibrate_proxy(
    runner: ConversationRunner, tools: Sequence[ToolDefinition], timeout: float, *, streams: bool
) -> Calibration:
    kind = runner.context.kind
    lane = kind.domain.lane

    def build_traffic(trigger: FoldTrigger) -> Traffic:
        pad, filler, *_ = trigger.size
        return Traffic(streams, typed=lane.is_flat and bool(tools), pad=pad, filler=filler, uses=trigger.invocations)

    def run_probe(trigger: FoldTrigger, notation: str) -> frozenset[str]:
        histories = [parse(variant, lane) for variant in _iter_notation_variants(notation)]
        valid_histories = (history for history in histories if kind.is_valid_request(lane.parse_history(history), None))
        history = next(valid_histories, histories[-1])
        traffic = build_traffic(trigger)
        if tools and not traffic.uses:
            # A tool invocation adds two turns to the conversation.
            traffic = traffic._replace(filler=max(1, traffic.filler) + 1)
        _, conversation = runner.run_isolated(Case(history, add_traffic(None, traffic)), timeout)
        shortened = [exchange for exchange in conversation.exchanges if exchange.shortened]
        omitted_markers = (runner.context.request_evaluator.find_omitted_markers(exchange) for exchange in shortened)
        # A proxy that drops only reasoning shortens requests too.
        return frozenset(["history"] if shortened else []).union(*omitted_markers)

    return Calibration(len(tools), [*map(build_traffic, find_fold_triggers(run_probe, tools, _SIZES))])
