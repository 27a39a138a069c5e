"""A check is one candidate under one setting. This module validates its options and derives its identifiers."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from turncheck.harness.gate.options import OPTION_FIELDS, Options, is_option_set, to_cli_flag, to_config_key
from turncheck.harness.kinds import KINDS, get_kind_class
from turncheck.harness.workers.loading import load_rules
from turncheck.oracles import providers
from turncheck.oracles.hosts.releases import find_acp_host, parse_host_name
from turncheck.oracles.properties.changes import KINDS as CONTENT_KINDS
from turncheck.oracles.violations import OPT_IN_CHECKS
from turncheck.reports.findings import Result
from turncheck.strategies.errors import TurncheckError, build_unknown_name_error
from turncheck.strategies.lanes import get_base_dialect, get_lane
from turncheck.strategies.model.situations import resolve_situation_names

_DURATION = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([smh]?)")


def parse_duration(text: str) -> float:
    if not (match := _DURATION.fullmatch(text.strip())):
        raise TurncheckError(f"{text!r} is not a duration", "write it like 30, 30s, 10m or 1h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class Check(Options):
    @property
    def host(self) -> str | None:
        """Return `oracle`, or None if the kind has no host."""
        return self.oracle if get_kind_class(self.kind).has_host else None

    @property
    def matrix_cell(self) -> str:
        """Return the space-separated setting values that distinguish this check from the others in its matrix."""
        components = (self.kind, self.host, self.lane, self.to, self.profile, self.model)
        return " ".join(filter(None, (*components, "cold" if self.session == "cold" else None)))

    @property
    def baseline_scope(self) -> str:
        """Return the identifier of this check in a baseline: `name`, if set, and `matrix_cell`."""
        return f"{self.name} {self.matrix_cell}" if self.name else self.matrix_cell

    @property
    def owner(self) -> str:
        """Return the owner of this check's repros and baseline entries: `name`, or else the candidate's label."""
        return self.name or " ".join([self.label, *self.extensions]).replace("\\", "/").removeprefix("./")

    @property
    def key(self) -> str:
        """Return the name of this check's repro directory: a slug of `owner` and a 6-digit hash."""
        digest = hashlib.sha256(f"{self.owner} {self.matrix_cell}".encode(errors="replace")).hexdigest()[:6]
        return f"{re.sub(r'[^A-Za-z0-9]+', '-', self.owner.rpartition('/')[2]).strip('-')[:32]}-{digest}"

    def build_result(self, **result_fields: Any) -> Result:
        exclusions = {"without": self.without, "ignore": self.ignore, "leave-alone": self.leave_alone}
        return Result(
            key=self.key,
            name=self.name,
            candidate=self.label,
            setting=self.setting,
            host=self.host,
            left_out={option: list(dict.fromkeys(values)) for option, values in exclusions.items() if values},
            **result_fields,
        )


@cache
def _get_validator() -> TypeAdapter[Check]:
    return TypeAdapter(Check)


def build_check(options: dict[str, Any], error_prefix: str = "") -> Check:
    """Validate the user-supplied `options` and return a Check. `error_prefix` identifies their source in errors."""
    normalized = {"from_" if name == "from" else name.replace("-", "_"): value for name, value in options.items()}
    normalized |= {
        name: parse_duration(normalized[name])
        for name in ("budget", "shrink_budget")
        if isinstance(normalized.get(name), str)
    }
    normalized |= {
        name: str(normalized[name]) for name in ("candidate", "against") if isinstance(normalized.get(name), Path)
    }
    if isinstance(files := normalized.get("from_"), str | Path | list | tuple):
        file_list = [files] if isinstance(files, str | Path) else files
        normalized["from_"] = [str(file) if isinstance(file, Path) else file for file in file_list]
    if unknown_keys := [name for name in normalized if name not in Check.__dataclass_fields__]:
        key_error = build_unknown_name_error(
            "key", unknown_keys[0].replace("_", "-"), map(to_config_key, OPTION_FIELDS)
        )
        raise TurncheckError(f"{error_prefix}{key_error.cause}", key_error.hint)
    try:
        check = _get_validator().validate_python(normalized)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise TurncheckError(
            f"{error_prefix}{to_config_key(str(first_error['loc'][0]))}: {first_error['msg']}"
        ) from None
    if not check.root.is_dir():
        raise TurncheckError(f"{error_prefix}root: {check.root} is not a directory")
    get_kind_class(check.kind)
    return replace(check, root=check.root.absolute())


def _validate_kind_options(check: Check) -> None:
    for name, option_field in OPTION_FIELDS.items():
        if (
            not option_field.metadata.get("of_kind")
            or not is_option_set(check, name)
            or get_kind_class(check.kind).accepts_option(name)
        ):
            continue
        supported_kinds = [kind_name for kind_name in KINDS if get_kind_class(kind_name).accepts_option(name)]
        raise TurncheckError(
            f"{to_cli_flag(name)} is invalid with --kind {check.kind}", f"pass --kind {supported_kinds[0]}"
        )


def _validate_rule_options(check: Check) -> None:
    for name in set(OPT_IN_CHECKS).intersection(check.enable).difference(get_kind_class(check.kind).opt_in_rules):
        supported_kinds = [kind_name for kind_name in KINDS if name in get_kind_class(kind_name).opt_in_rules]
        raise TurncheckError(
            f"--enable {name} is invalid with --kind {check.kind}", f"it is for {', '.join(supported_kinds)}"
        )
    for name in set(check.allow_loss).difference(CONTENT_KINDS):
        raise build_unknown_name_error("kind of content", name, CONTENT_KINDS)


def resolve_check(check: Check) -> Check:
    """Validate the names and option combinations in `check`, and return a copy with its lane and profile resolved."""
    load_rules(check.rules, check.root)
    providers.validate_rule_ids([*check.ignore, *check.enable])
    resolve_situation_names(check.without)
    if check.host and not (check.kind == "extension" and find_acp_host(check.host)):
        parse_host_name(check.host)
    _validate_kind_options(check)
    _validate_rule_options(check)
    if check.against and check.update_baseline:
        raise TurncheckError("--against hides old faults, so it cannot write a baseline", "pass only one of the two")
    kind, lane, output_lane = get_kind_class(check.kind), check.lane, check.to
    if lane is None and check.profile and not output_lane:
        lane = providers.get_profile(check.profile).lanes[0]
    if lane is None or (lane == "messages" and kind.needs_wire_lane):
        lane = kind.default_lane
    output_lane = None if output_lane == lane else output_lane
    if output_lane and "idempotent" in check.enable:
        raise TurncheckError("a converter's output cannot be used as its input", "remove --enable idempotent or --to")
    profile = providers.resolve_profile(
        get_lane(output_lane or lane), check.profile or kind.get_default_profile(get_lane(lane))
    )
    resolved = replace(check, lane=get_lane(lane).name, to=output_lane, profile=profile.name)
    if not kind.accepts_option("lossless"):
        return resolved
    # Without an explicit profile, assume that the upstream may be strict. A repro stores this in its enabled rules.
    enables_run_order = (
        check.profile is None and get_lane(output_lane or lane).is_flat and "run-order" not in check.enable
    )
    is_conversion = output_lane is not None and get_base_dialect(get_lane(output_lane)) != get_base_dialect(
        get_lane(lane)
    )
    lossless = is_conversion if check.lossless is None else check.lossless
    if check.allow_loss and not lossless:
        raise TurncheckError("--allow-loss has no effect without --lossless", "pass --lossless too")
    vendors = check.vendors
    if check.profile is None and not output_lane and not kind.get_default_profile(get_lane(lane)):
        vendors = tuple(
            other.name for other in providers.BUILT_IN if lane in other.lanes and other.name != profile.name
        )
    return replace(
        resolved, enable=check.enable + ["run-order"] * enables_run_order, lossless=lossless, vendors=vendors
    )
