"""The public Hypothesis strategies."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace

from hypothesis import event
from hypothesis import strategies as st

from turncheck.strategies.errors import TurncheckError, build_unknown_name_error
from turncheck.strategies.generation.grammar import build_distribution, steps
from turncheck.strategies.generation.pool import StepPool
from turncheck.strategies.generation.text_generator import TextSources
from turncheck.strategies.lanes import Messages
from turncheck.strategies.lanes.host import DEFAULT_HOST
from turncheck.strategies.model import numbering
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.rows import Entry, History
from turncheck.strategies.model.situations import SITUATIONS, resolve_situation_names
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES
from turncheck.strategies.scripts.schedules import RelativeSchedule, schedules
from turncheck.strategies.scripts.script import Script

TextStrategy = st.SearchStrategy[str] | None
#: The weights of situations that are frequent in real conversations. The weight of every other situation is multiplied
#: by `_DEFAULT_WEIGHT_FACTOR`.
_COMMON_WEIGHTS = {"parallel-calls": 0.25, "signed-reasoning": 0.3, "late-result": 0.5}
_DEFAULT_WEIGHT_FACTOR = 0.1
#: Each step of a live conversation costs a request, so its default history is short.
_DEFAULT_CONVERSATION_STEPS = 12


def _get_example_situations(name: str, domain: InputDomain) -> frozenset[str]:
    return extract_features(
        domain.lane.parse_history(parse(SITUATIONS[name].example, domain.lane)), domain.lane
    ).intersection(SITUATIONS)


def _restrict_domain(features: frozenset[str], domain: InputDomain) -> InputDomain:
    """Return `domain` restricted to `features` and the situations in their examples.

    The example of a feature is ignored if that feature occurs in the example of another feature, but not vice versa.
    """
    if unreachable := sorted(features - domain.situations):
        excluded = sorted(_get_example_situations(unreachable[0], domain) & domain.excluded_situations)
        reason = (
            f"it needs {excluded[0]}, which is excluded" if excluded else "the lane or its profile does not allow it"
        )
        raise TurncheckError(f"the feature {unreachable[0]} cannot occur here: {reason}", "remove it from `features`")
    example_situations = {name: _get_example_situations(name, domain) for name in features}
    root_features = [
        name
        for name in features
        if not any(
            name in example_situations[other_name] and other_name not in example_situations[name]
            for other_name in features
        )
    ]
    allowed = features.union(*map(example_situations.__getitem__, root_features))
    if "tool-call" in allowed:
        allowed = allowed.union(domain.required_variations)
    return replace(domain, excluded_situations=domain.excluded_situations | SITUATIONS.keys() - allowed)


def build_history_strategy(
    domain: InputDomain, max_steps: int, features: Iterable[str] | None, text_sources: TextSources
) -> st.SearchStrategy[History]:
    if max_steps < 1:
        raise TurncheckError(f"max_steps={max_steps} is below the minimum of 1")
    for option, strategy in (
        ("tools", text_sources.tools),
        ("notices", text_sources.notices),
        ("texts", text_sources.texts),
    ):
        if strategy is not None and not isinstance(strategy, st.SearchStrategy):
            raise TurncheckError(f"{option} must be a Hypothesis strategy", "such as st.sampled_from([...])")
    requested = frozenset() if features is None else resolve_situation_names(list(features))
    if text_sources.texts is not None:
        # The user's `texts` strategy alone determines the text content.
        requested -= (text_situations := frozenset({"odd-text", "blank-text", "blank-result"}))
    domain = domain if features is None else _restrict_domain(requested, domain)
    weights = {
        name: _COMMON_WEIGHTS.get(name, SITUATIONS[name].weight * _DEFAULT_WEIGHT_FACTOR) for name in domain.situations
    }
    weights |= {name: SITUATIONS[name].weight * 0.6 for name in requested} | dict.fromkeys(
        domain.lane.serialization_flags, 0.1
    )
    if text_sources.texts is not None:
        weights = {name: weight for name, weight in weights.items() if name not in text_situations}
        domain = replace(domain, excluded_situations=domain.excluded_situations - text_situations)
    # The engine samples long transcripts from step pools. Here a turn is followed by a run of filler turns instead.
    weights |= {"stretch": weights.get("long-transcript", 0)} | dict.fromkeys(domain.required_variations, 1.0)
    distribution = build_distribution(weights, text_sources)
    opening_steps, later_steps = (
        steps(domain.lane, distribution, text_sources, is_opening=is_first) for is_first in (True, False)
    )

    # Only about 15 of Hypothesis's 100 examples are independent, the rest being mutations, and one list is often too
    # short for a tool call. With two, nearly every independent example has several.
    step_lists = [st.lists(later_steps, max_size=size) for size in (max_steps // 2, (max_steps - 1) // 2)]

    @st.composite
    def histories(draw: st.DrawFn) -> History:
        drawn_steps = [draw(opening_steps), *(step for step_list in step_lists for step in draw(step_list))]
        pool = StepPool(domain, drawn_steps)
        # Copy, because tests may mutate their arguments and entries share objects such as `usage`.
        entries = deepcopy([pool.entries[index] for index in pool.build_history(range(len(drawn_steps)))])
        for name in sorted(extract_features(domain.lane.parse_history(entries), domain.lane) & SITUATIONS.keys()):
            event(f"situation: {name}")
        return entries if text_sources != TextSources() else numbering.renumber_from_one(entries, domain.lane)

    return histories().filter(bool)


def transcripts(
    *,
    max_steps: int = 120,
    features: Iterable[str] | None = None,
    without: Iterable[str] = (),
    host: str = DEFAULT_HOST,
    tools: TextStrategy = None,
    notices: TextStrategy = None,
    texts: TextStrategy = None,
) -> st.SearchStrategy[History]:
    """Return a strategy for lists of host messages, as JSON values.

    `max_steps` limits the number of steps; a step is a message, or a turn with its results. `features` lists the only
    situations that may occur, in addition to their prerequisites, and `without` lists those that must not occur. `host`
    is `omp` or `pi`. `tools`, `notices` and `texts` are strategies for tool names, notice types and texts.
    """
    # This documented entry point takes a host's name, so it is the only import from a higher layer.
    from turncheck.oracles.hosts.registry import HOSTS

    if host not in HOSTS:
        raise build_unknown_name_error("host", host, HOSTS)
    domain = InputDomain(Messages(HOSTS[host].dialect), resolve_situation_names(list(without)))
    return build_history_strategy(domain, max_steps, features, TextSources(tools, notices, texts))


@st.composite
def _cut_params(draw: st.DrawFn, length: int) -> Entry:
    keep = length - draw(st.integers(0, length - 1))
    folds: list[list[int]] = []
    for start in sorted(draw(st.lists(st.integers(0, length - 1), max_size=3))):
        if not folds or folds[-1][1] <= start:
            folds.append([start, draw(st.integers(start + 1, length))])
    return {"keep": keep, "folds": folds}


def cuts(history: History) -> st.SearchStrategy[Entry]:
    """Return a strategy for the `params` of a rewrite of `history`.

    It shrinks to `keep == len(history)` and empty `folds`.
    """
    if not history:
        raise TurncheckError("cuts() requires a history with at least 1 entry")
    return _cut_params(len(history))


def conversations(
    histories: st.SearchStrategy[History] | None = None, *, steps: Iterable[str] | None = None
) -> st.SearchStrategy[Script]:
    """Return a strategy for scripts: a history with steps such as tool calls, restarts and injected faults.

    `histories` draws the messages, and defaults to `transcripts(max_steps=12)`. `steps` names the only step types that
    may occur. By default all may, and a kind omits those that it does not support.
    """
    if histories is not None and not isinstance(histories, st.SearchStrategy):
        raise TurncheckError("histories must be a Hypothesis strategy", 'such as transcripts() or histories("chat")')
    names = [*(STEP_TYPES if steps is None else steps)]
    if unknown_names := [name for name in names if name not in STEP_TYPES]:
        raise build_unknown_name_error("step", unknown_names[0], STEP_TYPES)
    step_types = frozenset(map(STEP_TYPES.__getitem__, names))
    required_steps = frozenset() if steps is None else step_types

    def build_script(history: History, schedule: RelativeSchedule) -> Script:
        return Script(history, schedule.resolve_positions(len(history)), required_steps)

    histories = transcripts(max_steps=_DEFAULT_CONVERSATION_STEPS) if histories is None else histories
    return st.builds(build_script, histories, schedules(step_types))
