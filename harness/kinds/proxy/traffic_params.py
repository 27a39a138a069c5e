"""Generates and shrinks the params of the proxy kind: the request params and the traffic."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from turncheck.harness.kinds.proxy.clients.generic import OptionalField
from turncheck.harness.kinds.proxy.traffic import FAULT_NAMES, TRAFFIC_STEPS, Traffic, parse_traffic
from turncheck.harness.mock_server.quirks import FRAMING_QUIRKS, Quirk
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.rows import Entry
from turncheck.strategies.model.settings import strip_settings
from turncheck.strategies.scripts.fold_triggers import draw_label_range
from turncheck.strategies.scripts.scheduled_steps import SUMMARY_FAULTS, Restart
from turncheck.strategies.scripts.script import Schedule, Script
from turncheck.strategies.scripts.tool_invocations import MAX_ATTEMPTS, ToolInvocation

_Value = TypeVar("_Value")
#: The probability that a conversation has each flag set.
_FLAG_PROBABILITIES = {"fragments": 0.6, "keep_alives": 0.3, "interleaved": 0.3, "cuts": 0.1}
#: These flags make a conversation slow, so they are drawn rarely. The enumerated cases cover each of them.
_FLAG_PROBABILITIES |= {"paced": 0.1, "held": 0.03, "peer": 0.05, "screenshot": 0.01}
_STREAM_FLAGS = ("fragments", "keep_alives", "interleaved", "paced", "held")
_PROGRAM_PROBABILITY, _EVENT_PROBABILITY, _QUIRK_PROBABILITY, _FIELD_PROBABILITY = 0.25, 0.15, 0.4, 0.3
#: The probability of each event, quirk or field in a conversation that has some.
_MEMBER_PROBABILITY = 0.3
#: A restart takes as long as hundreds of conversations, and stops all others.
_RESTART_PROBABILITY = 0.002
_PARALLEL_PROBABILITY = 0.15
_EVENT_SWEEP_LENGTH = 5
_STREAM_PROBABILITY, _FAULT_PROBABILITY, _FOLD_TRIGGER_PROBABILITY, _RANDOM_TOOL_PROBABILITY = 0.85, 0.15, 0.7, 0.1
#: A transcript is padded only if the padding totals fewer than this many characters.
_MAX_PADDING_CHARS = 400_000
_SWEPT_LABEL_LIMIT = 4


class Calibration(NamedTuple):
    """The proxy's behavior as measured before the search."""

    #: The number of tools that the proxy adds to a request.
    tool_count: int = 0
    #: Traffic configurations under which the proxy shortened a request.
    fold_triggers: Sequence[Traffic] = ()
    #: Whether the proxy has sent an auxiliary request.
    requests_summaries: bool = False


def _choose_option(options: Sequence[_Value], random_float: Callable[[], float]) -> _Value:
    return options[int(random_float() * len(options))]


def add_traffic(params: Entry | None, traffic: Traffic) -> Entry:
    return {**(params or {}), "traffic": traffic.to_json()}


def _remove_traffic(params: Entry | None) -> Entry | None:
    return {name: value for name, value in (params or {}).items() if name != "traffic"} or None


class TrafficDomain(NamedTuple):
    """The variations that apply to one check."""

    streams: bool
    #: The flags that may be set.
    flags: Sequence[str]
    #: The names of the events that each client supports. The first client is the default.
    events_by_client: Mapping[str, Sequence[str]]
    quirks: Sequence[Quirk]
    fields: Sequence[OptionalField]


def _draw_subset(values: Sequence[_Value], probability: float, random_float: Callable[[], float]) -> tuple[_Value, ...]:
    """Return a random subset of `values` with `probability`, and otherwise an empty tuple."""
    if random_float() >= probability:
        return ()
    return tuple(value for value in values if random_float() < _MEMBER_PROBABILITY)


class TrafficParams(Params):
    # Two turns separated by one message that a fold can remove, a reply with every part type, and an image.
    notations = ("U [R M] U [R M] U", "U [R M Ca Cb] Oa Ob", "(U I) [Ca] Oa:image")

    def __init__(self, inner: Params, get_calibration: Callable[[], Calibration], domain: TrafficDomain) -> None:
        self._inner, self._get_calibration, self._domain, self._streams = inner, get_calibration, domain, domain.streams
        self._default_client, *self._programs = domain.events_by_client
        self._default_traffic = Traffic(domain.streams, client=self._default_client)
        self.draw_count = inner.draw_count

    def _draw_fold_traffic(self, length: int, random_float: Callable[[], float]) -> Traffic:
        tool_count, fold_triggers, _ = self._get_calibration()
        eligible_triggers = [
            trigger for trigger in (*fold_triggers, *fold_triggers[-1:]) if trigger.pad * length < _MAX_PADDING_CHARS
        ]
        traffic = (
            _choose_option(eligible_triggers, random_float)
            if eligible_triggers and random_float() < _FOLD_TRIGGER_PROBABILITY
            else Traffic()
        )
        invocations = [
            draw_label_range(invocation, length, random_float)
            for invocation in traffic.uses * _choose_option((1, 1, 2, 3), random_float)
        ]
        if tool_count and random_float() < _RANDOM_TOOL_PROBABILITY:
            random_invocation = ToolInvocation(
                int(random_float() * tool_count), variant=int(random_float() * 6), tries=MAX_ATTEMPTS
            )
            invocations.append(draw_label_range(random_invocation, length, random_float))
        is_parallel = bool(invocations) and random_float() < _PARALLEL_PROBABILITY
        return traffic._replace(uses=tuple(invocations), parallel=is_parallel)

    def _draw_events(self, client: str, random_float: Callable[[], float], *, folds: bool) -> tuple[str, ...]:
        names = self._domain.events_by_client[client]
        if folds and Restart.name in names and random_float() < _RESTART_PROBABILITY:
            return (Restart.name,)
        return _draw_subset([name for name in names if name != Restart.name], _EVENT_PROBABILITY, random_float)

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry:
        domain, traffic = self._domain, self._draw_fold_traffic(length, random_float)
        is_program = self._programs and random_float() < _PROGRAM_PROBABILITY
        client = _choose_option(self._programs, random_float) if is_program else self._default_client
        stream = self._streams and (bool(client) or random_float() < _STREAM_PROBABILITY)
        overrides: Entry = {
            name: random_float() < _FLAG_PROBABILITIES[name]
            for name in domain.flags
            if stream or name not in _STREAM_FLAGS
        }
        overrides["trouble"] = _choose_option(FAULT_NAMES, random_float) if random_float() < _FAULT_PROBABILITY else ""
        if self._get_calibration().requests_summaries and random_float() < _FAULT_PROBABILITY:
            overrides["summaries"] = _choose_option([*SUMMARY_FAULTS], random_float)
        traffic = traffic._replace(
            stream=stream,
            client=client,
            events=self._draw_events(client, random_float, folds=traffic != Traffic()),
            quirks=_draw_subset(domain.quirks, _QUIRK_PROBABILITY, random_float),
            fields=() if client else _draw_subset(domain.fields, _FIELD_PROBABILITY, random_float),
            **overrides,
        )
        params = self._inner.draw_params(length, random_float)
        # A client program has its own settings.
        return add_traffic(strip_settings(params) if client else params, traffic)

    def encode_script(self, script: Script) -> Entry:
        script.require_support(TRAFFIC_STEPS)
        traffic = self._default_traffic.with_schedule(script.schedule or Schedule())
        return add_traffic(self._fill_defaults(None, len(script.history)), traffic)

    def _iter_sweep_overrides(self, length: int) -> Iterator[Entry]:
        """Yield the variations to try on each short history. Independent ones share a case, and shrink apart."""
        domain = self._domain
        # Some quirks hide each other, and those are neighbors in the list.
        content_quirks = tuple(quirk for quirk in domain.quirks if quirk not in FRAMING_QUIRKS)
        quirk_sets = [content_quirks[start::2] for start in range(min(2, len(content_quirks)))]
        if length > 1:
            for quirks in ((), *quirk_sets) if self._streams else ():
                is_interleaved = "interleaved" in domain.flags and not quirks
                yield {"fragments": True, "interleaved": is_interleaved, "quirks": quirks, "paced": bool(quirks)}
            yield from [{"stream": False, "quirks": content_quirks, "screenshot": True}] * (length > 2)
            yield from ({"client": client} for client in self._programs if length > 2)
            return
        yield {"stream": False, "fields": () if self._default_client else tuple(domain.fields)}
        yield from ({"quirks": quirks, "paced": self._streams} for quirks in quirk_sets)
        yield from ({name: True} for name in domain.flags if name not in ("interleaved", "paced", "screenshot"))
        yield from ({"trouble": fault} for fault in FAULT_NAMES)
        yield {"trouble": "error-event", "quirks": content_quirks, "paced": True}
        yield from ({"quirks": (quirk,)} for quirk in domain.quirks if quirk in FRAMING_QUIRKS)
        for client, events in domain.events_by_client.items():
            yield {"client": client, "events": tuple(name for name in events if name != Restart.name)}

    def _iter_fold_sweep(self, length: int) -> Iterator[Traffic]:
        for trigger in self._get_calibration().fold_triggers[-1:] if length > 2 else ():
            trigger = trigger._replace(client=self._default_client)
            for start in range(1, min(length - 1, _SWEPT_LABEL_LIMIT) if trigger.uses else 2):
                yield trigger._replace(uses=tuple(invocation._replace(start=start) for invocation in trigger.uses))
            if self._get_calibration().requests_summaries:
                fault_overrides: list[Entry] = [{"summaries": name} for name in SUMMARY_FAULTS]
                yield from (trigger._replace(**override) for override in fault_overrides)
            yield from [trigger._replace(parallel=True)] * bool(trigger.uses)
            # A restart is slow, so only histories of one length get it.
            for client, events in self._domain.events_by_client.items() if length == _EVENT_SWEEP_LENGTH else ():
                is_restarted = client == self._default_client
                yield trigger._replace(
                    client=client, events=tuple(name for name in events if is_restarted or name != Restart.name)
                )

    def enumerate_params(self, length: int) -> Iterator[Entry | None]:
        first_params, *other_params = islice(self._inner.enumerate_params(length), None if length <= 20 else 1)
        default_traffic = self._default_traffic
        yield add_traffic(first_params, default_traffic)
        variants = (default_traffic._replace(**override) for override in self._iter_sweep_overrides(length))
        yield from (add_traffic(first_params, traffic) for traffic in chain(variants, self._iter_fold_sweep(length)))
        yield from (
            add_traffic(params, default_traffic)
            for params in other_params
            if not (self._default_client and "settings" in (params or {}))
        )

    def _fill_defaults(self, params: Entry | None, length: int) -> Entry:
        """Return `params` merged over the first inner params that are enumerated for `length` entries."""
        default_params = next(self._inner.enumerate_params(max(1, length)))
        return {**(default_params or {}), **(params or {})}

    def adjust_for_removal(self, params: Entry | None, length: int, kept_indexes: Sequence[int]) -> Entry | None:
        return self._inner.adjust_for_removal(self._fill_defaults(params, length), length, kept_indexes)

    def adjust_for_insertion(self, params: Entry | None, length: int, index: int, count: int) -> Entry | None:
        return self._inner.adjust_for_insertion(self._fill_defaults(params, length), length, index, count)

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry | None]:
        traffic = parse_traffic(params)
        variants = (
            variant._replace(client=variant.client or self._default_client)
            for variant in traffic.iter_simplifications()
        )
        allowed = (variant for variant in variants if variant != traffic and (self._streams or not variant.stream))
        simpler_params = [add_traffic(params, variant) for variant in dict.fromkeys(allowed)]
        yield from simpler_params[:3]
        yield from (
            add_traffic(inner_params, traffic)
            for inner_params in self._inner.iter_simplifications(
                _remove_traffic(self._fill_defaults(params, length)), length
            )
        )
        yield from simpler_params[3:]

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        return *parse_traffic(params).cost, *self._inner.compute_cost(self._fill_defaults(params, length), length)

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        return self._inner.get_features(self._fill_defaults(params, length), length) | parse_traffic(params).features
