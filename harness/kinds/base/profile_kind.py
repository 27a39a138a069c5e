"""The base class of the kinds without a host: both inputs and outputs must satisfy a profile."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

from turncheck.harness.conversation.content_rules import ContentRules
from turncheck.harness.conversation.prefix_rule import PrefixRule
from turncheck.harness.conversation.request_checks import RequestChecker
from turncheck.harness.kinds.base.kind import Kind
from turncheck.harness.kinds.options import KindOptions
from turncheck.oracles import providers
from turncheck.oracles.providers import Request
from turncheck.oracles.providers.inactive import find_inactive_search_rules
from turncheck.oracles.providers.inputs import SettingRules, build_input_domain
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.requests import build_request_body, find_extra_tool_names
from turncheck.strategies.model.rows import Entry, History, Json, Row
from turncheck.strategies.model.settings import ParamsWithSettings, Settings, get_lane_family, parse_settings
from turncheck.strategies.model.situations import resolve_situation_names
from turncheck.strategies.shrinking.draft import RowCache


class ProfileKind(Kind):
    #: Whether inputs include request settings, on the lanes that have them.
    draws_settings: ClassVar[bool] = False

    def __init__(
        self,
        options: KindOptions,
        stack: ExitStack,
        params: Params,
        *,
        without: frozenset[str] = frozenset(),
        is_valid_case: Callable[[Case], bool] | None = None,
        batch_size: int = 512,
    ) -> None:
        super().__init__(options, stack)
        source = get_lane(options.lane or "messages")
        self.lane = get_lane(options.to or source.name)
        self.profile = self._load_profile(self.lane, options.profile)
        self.converts = self.lane is not source
        #: Whether outputs and inputs have different rules, so that an unchanged history can be invalid.
        self.changes_rules = self.converts or options.from_profile is not None
        self._source_profile_name = options.from_profile or (None if self.converts else options.profile)
        self._source_profile = providers.resolve_profile(source, self._source_profile_name).apply_overrides(
            enable=options.enable
        )
        if self.draws_settings and get_lane_family(source):
            params, is_valid_case = ParamsWithSettings(params, source), self._is_valid_case
        self.domain = InputDomain(
            source, without | resolve_situation_names(options.without), params, None, is_valid_case, batch_size
        )
        self.content_rules = ContentRules(options, source, self.lane, self.profile, self.effects)
        self.prefix_rule = PrefixRule(options, self.effects)
        self._configure_for_model(options.model)

    def _configure_for_model(self, model: str | None) -> None:
        """Configure the input domain and the model-dependent rules for `model`."""
        options, domain = self.options, self.domain
        self._model = model or ""
        self._setting_rules: dict[Settings, SettingRules] = {}
        valid_domain = build_input_domain(
            domain.lane,
            self._source_profile_name,
            without=domain.excluded_situations,
            model=model,
            enable=options.enable,
            damaged=options.damaged,
            target=self.profile if self.converts else None,
        )
        self.domain = replace(
            domain,
            excluded_situations=valid_domain.excluded_situations,
            find_invalid_rows=valid_domain.find_invalid_rows,
        )
        vendors = [] if self.changes_rules else self._load_vendors(self.lane)
        source_profile = providers.resolve_profile(domain.lane, options.from_profile) if self.converts else None
        self.checker = RequestChecker(
            self.profile, self.content_rules, vendors, self._model, source_profile, not self.changes_rules
        )
        self.oracle_description = self._describe_profile(self.profile, self.lane, vendors)
        model = model or self.profile.model
        self.oracle_description += f", for {model}" if model else ""
        self.inactive_rules = find_inactive_search_rules(self.profile, model, generates_settings=self.draws_settings)
        self._reader = RowCache(self.domain)

    def parse_rows(self, history: History) -> list[Row]:
        if len(self._reader) > 20_000:
            self._reader = RowCache(self.domain)
        return [*map(self._reader.get_row, history)]

    def _get_setting_rules(self, params: Entry | None) -> SettingRules:
        model = self._model
        if params and "request" in params:
            return SettingRules(self._source_profile, self.get_request_settings(params), model)
        settings = parse_settings(params)
        if settings not in self._setting_rules:
            self._setting_rules[settings] = SettingRules(self._source_profile, self.get_request_settings(params), model)
        return self._setting_rules[settings]

    def _is_valid_case(self, case: Case) -> bool:
        """Return True if `case.history` is valid under its settings. Skip parsing if they impose no constraint."""
        if not case.params or ("settings" not in case.params and "request" not in case.params):
            return True
        rules = self._get_setting_rules(case.params)
        if parse_settings(case.params).tools and any(row.has_part("call") for row in self.parse_rows(case.history)):
            return False
        return not rules or rules.accepts_rows(self.parse_rows(case.history))

    def is_valid_request(self, rows: Sequence[Row], params: Entry | None) -> bool:
        """Return True if `rows`, a prefix of an input, is a valid request under `params`."""
        is_valid = self.options.damaged or not (self.domain.find_invalid_rows and self.domain.find_invalid_rows(rows))
        return is_valid and (not (rules := self._get_setting_rules(params)) or rules.accepts_rows(rows))

    def get_request_settings(self, params: Entry | None, rows: Sequence[Row] = ()) -> Entry:
        """Return the input's body fields other than the history, with a definition for each tool that `rows` calls.

        The result is empty on the `messages` lane.
        """
        if not params or "request" not in params:
            return (
                build_request_body(
                    self.domain.lane, parse_settings(params), find_extra_tool_names(rows) if rows else ()
                )
                or {}
            )
        if not isinstance(request := params["request"], dict):
            raise TurncheckError("`request` must be an object", "give the request body without its history")
        return request

    def _build_request(
        self, rows: Sequence[Row], before: Sequence[Row] | None = None, body: Mapping[str, Json] | None = None
    ) -> Request:
        return Request(rows, body, self._model, before, default_model=self.profile.model)
