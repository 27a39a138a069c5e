"""Settings: the lane-independent representation of a request's fields other than its history.

A case stores them in `params["settings"]` and omits default values. The default request therefore adds nothing to a
case, and params without settings denote the default request.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from turncheck.strategies.errors import TurncheckError, build_unknown_name_error
from turncheck.strategies.lanes import Lane, list_dialects
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.rows import Entry

#: The non-default values of each setting, simplest first.
SETTING_VALUES = {
    "system": ("string", "blocks", "cached"),
    "tools": ("none",),
    "thinking": ("off", "on", "adaptive"),
    "store": ("false", "true"),
    "tool_choice": ("auto", "required", "named", "none"),
}
#: Maps a setting's value to the more general value that it specializes. A fault that requires only the general value
#: then counts as one fault for both.
_PARENT_VALUES = {
    ("system", "blocks"): "string",
    ("system", "cached"): "blocks",
    ("tool_choice", "named"): "required",
}


class Settings(NamedTuple):
    """Request settings. Every field defaults to the empty string: a request that defines tools and nothing else."""

    system: str = ""
    tools: str = ""
    thinking: str = ""
    store: str = ""
    tool_choice: str = ""

    @property
    def overrides(self) -> dict[str, str]:
        return {name: value for name, value in zip(self._fields, self, strict=True) if value}

    def adapt_to_lane(self, lane: Lane) -> "Settings":
        """Return a copy in which each value that the API of `lane` rejects is replaced or reset to its default."""
        family = get_lane_family(lane)
        if family is None:
            return DEFAULT_SETTINGS
        system, tools, thinking, store, choice = self
        is_claude = family in _CLAUDE_FAMILIES
        if family == "chat":
            # On Chat, the system prompt is a message in the history.
            system = ""
        elif family == "responses":
            system = system and "string"
        elif system == "cached" and not is_claude:
            system = "blocks"
        if thinking == "adaptive" and not is_claude:
            thinking = "on"
        if family != "responses" or (lane.name == "codex" and store == "true"):
            store = ""
        # Claude rejects a forced tool call while thinking is enabled, and Bedrock has no option that forbids calls.
        is_forced_to_call = is_claude and thinking in ("on", "adaptive") and choice in ("required", "named")
        if tools or is_forced_to_call or (family == "bedrock" and choice == "none"):
            choice = ""
        return Settings(system, tools, thinking, store, choice)

    def convert_between_lanes(self, source: Lane, target: Lane) -> "Settings":
        """Return the equivalent settings for the output of a converter from `source` to `target`.

        A thinking budget requires Claude's thinking blocks in the history, which no converter can produce from another
        vendor's reasoning. A reasoning effort therefore becomes adaptive thinking.
        """
        is_effort = self.thinking == "on" and get_lane_family(source) not in _CLAUDE_FAMILIES
        return (self._replace(thinking="adaptive") if is_effort else self).adapt_to_lane(target)


DEFAULT_SETTINGS = Settings()
_CLAUDE_FAMILIES = ("anthropic", "bedrock")
#: The presets that the search samples. The list is short, so that a batch sends each distinct request body once.
_PRESETS = (
    Settings(system="string"),
    Settings(thinking="on"),
    Settings(system="string", thinking="on", store="false", tool_choice="auto"),
    Settings(system="cached", thinking="on", store="false"),
    Settings(system="blocks", thinking="on", store="true", tool_choice="none"),
    Settings(system="cached", tool_choice="auto"),
    Settings(system="blocks", thinking="off", store="false", tool_choice="required"),
    Settings(system="string", thinking="off", store="true", tool_choice="named"),
    Settings(store="false", tool_choice="required"),
    Settings(thinking="off", tool_choice="none"),
    Settings(system="string", tools="none", thinking="on", store="false"),
    Settings(tools="none"),
)
_DEFAULT_PROBABILITY = 0.4
_STRICTEST_SETTINGS = {"anthropic": Settings(thinking="on"), "responses": Settings(store="false")}


@cache
def get_lane_family(lane: Lane) -> str | None:
    """Return the name of the lane whose request body format `lane` uses, or None for the hosts' `messages` lane."""
    return next(
        (name for name in ("responses", "chat", "google", *_CLAUDE_FAMILIES) if lane.name in list_dialects(name)), None
    )


@cache
def _validate_settings(overrides: tuple[tuple[str, str], ...]) -> Settings:
    for name, value in overrides:
        if name not in SETTING_VALUES:
            raise build_unknown_name_error("setting", name, SETTING_VALUES)
        if value not in SETTING_VALUES[name]:
            raise TurncheckError(f"invalid setting {name}={value!r}", f"use one of {', '.join(SETTING_VALUES[name])}")
    return Settings(**dict(overrides))


def parse_settings(params: Entry | None) -> Settings:
    if not params or "settings" not in params:
        return DEFAULT_SETTINGS
    try:
        return _validate_settings(tuple(params["settings"].items()))
    except (AttributeError, TypeError):
        raise TurncheckError("`settings` must map names to strings", 'for example, {"thinking": "on"}') from None


def strip_settings(params: Entry | None) -> Entry:
    return {name: value for name, value in (params or {}).items() if name != "settings"}


def _attach_settings(params: Entry | None, settings: Settings) -> Entry | None:
    return {**(params or {}), "settings": settings.overrides} if any(settings) else strip_settings(params) or None


def _iter_implied_values(name: str, value: str) -> Iterator[str]:
    """Yield `value`, followed by the more general values of setting `name` that it specializes."""
    while value:
        yield value
        value = _PARENT_VALUES.get((name, value), "")


class ParamsWithSettings(Params):
    """Combines a kind's params with the request settings of one wire lane."""

    def __init__(self, inner: Params, lane: Lane) -> None:
        self._inner = inner
        self.draw_count = inner.draw_count
        presets = [*filter(any, (preset.adapt_to_lane(lane) for preset in _PRESETS))]
        self._presets = [preset.overrides for preset in presets]
        self._single_settings = [
            *dict.fromkeys(Settings(**{name: preset[name]}) for preset in self._presets for name in preset)
        ]
        self._strictest = _STRICTEST_SETTINGS.get(get_lane_family(lane) or "")

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry | None:
        params = self._inner.draw_params(length, random_float)
        if random_float() < _DEFAULT_PROBABILITY:
            return params
        return {**(params or {}), "settings": self._presets[int(random_float() * len(self._presets))]}

    def enumerate_params(self, length: int) -> Iterator[Entry | None]:
        yield from self._inner.enumerate_params(length)
        default_params = next(self._inner.enumerate_params(length))
        for settings in self._single_settings:
            # Test each setting once, and on longer histories only if it enables a provider rule. More cases would
            # displace the cuts from the small case budget of a slow candidate.
            if length == 1 or settings == self._strictest:
                yield _attach_settings(default_params, settings)

    def adjust_for_removal(self, params: Entry | None, length: int, kept_indexes: Sequence[int]) -> Entry | None:
        return self._inner.adjust_for_removal(params, length, kept_indexes)

    def adjust_for_insertion(self, params: Entry | None, length: int, index: int, count: int) -> Entry | None:
        return self._inner.adjust_for_insertion(params, length, index, count)

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry | None]:
        settings = parse_settings(params)
        if any(settings):
            yield _attach_settings(params, DEFAULT_SETTINGS)
        yield from (
            _attach_settings(inner_params, settings)
            for inner_params in self._inner.iter_simplifications(params, length)
            if inner_params is not None
        )
        for name, value in settings.overrides.items():
            for simpler_value in ("", *reversed([*_iter_implied_values(name, value)][1:])):
                yield _attach_settings(params, settings._replace(**{name: simpler_value}))

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        return (len(self._get_setting_features(params)), *self._inner.compute_cost(params, length))

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        return self._inner.get_features(params, length) | self._get_setting_features(params)

    @staticmethod
    def _get_setting_features(params: Entry | None) -> frozenset[str]:
        overrides = parse_settings(params).overrides
        return frozenset(
            f"+setting:{name}={implied_value}"
            for name in overrides
            for implied_value in _iter_implied_values(name, overrides[name])
        )
