"""The built-in model of OMP."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from turncheck.oracles.hosts.model import DisabledRules, HostModel
from turncheck.oracles.hosts.omp import convert, responses, windows
from turncheck.oracles.hosts.omp.reminder import insert_reminder
from turncheck.strategies.model.rows import Entry, History


def _build_messages(
    messages: History,
    model: Entry,
    disabled_rules: DisabledRules,
    normalize_id: Callable[[str, Entry], str | None] | None = None,
    *,
    live: bool = False,
) -> History:
    """Return `messages` after OMP's transform stages for `model`, omitting the rules in `disabled_rules`."""
    messages = convert.convert_messages(messages, model, disabled_rules)
    messages = insert_reminder(messages) if live else messages
    calls = windows.collect_calls(messages)
    has_malformed_calls = "drop-malformed-call" not in disabled_rules and any(
        convert.is_malformed_call(call, model) for call, _ in calls
    )
    if has_malformed_calls:
        messages = convert.drop_malformed_calls(messages, model)
    messages = convert.adapt_turns(messages, model, disabled_rules)
    if model["api"] == "anthropic-messages":
        normalize_id = convert.normalize_anthropic_id
    if normalize_id and "normalize-id" not in disabled_rules:
        messages = convert.normalize_ids(messages, normalize_id)
    if has_malformed_calls or normalize_id:
        calls = windows.collect_calls(messages)
    pairing_key = windows.build_pairing_key(calls, disabled_rules)
    call_keys = {pairing_key(call["id"]) for call, _ in calls}
    if len(call_keys) < len(calls) and "rename-reused-id" not in disabled_rules:
        messages = windows.rename_reused_ids(messages, pairing_key)
        call_keys = {pairing_key(call["id"]) for call, _ in windows.collect_calls(messages)}
    return windows.close_windows(messages, pairing_key, call_keys, disabled_rules)


def _build_input_items(
    messages: History, model: Entry, disabled_rules: DisabledRules, cold: bool, *, live: bool = False
) -> History:
    """Return the Responses `input` items for `messages`.

    `cold` is ignored: it applies only to providers that bind items to one connection, which OpenAI does not.
    """
    transformed = _build_messages(
        messages, model, disabled_rules, partial(responses.normalize_foreign_id, model=model), live=live
    )
    return responses.to_input_items(transformed, model, disabled_rules)


OMP = HostModel("omp", "19.9.4", windows.RULES | convert.RULES | responses.RULES, _build_messages, _build_input_items)
#: The OMP model including the reminder that a running session adds to each request.
LIVE_OMP = replace(OMP, build_input_items=partial(_build_input_items, live=True))
