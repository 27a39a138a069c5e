"""The reference of rules, profiles and situations, generated from the code."""

from collections.abc import Iterator

from turncheck.oracles.models import MODELS
from turncheck.oracles.providers import PROFILES, Profile, Rule, list_rule_ids
from turncheck.oracles.violations import GENERAL_RULES
from turncheck.reports import markdown, terminal
from turncheck.strategies.errors import build_unknown_name_error
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.situations import HOST_SPECIFIC, RARE, SITUATIONS

_PREAMBLE = """# Rules

<!-- Made by `turncheck rules --markdown`. Change the code, not this page. -->

**No rule here was confirmed against a live provider.** Grade A is based on the vendor's own doc or code, B on several
public reports, and C on one report or on inference. A rule of grade C, or one that other evidence contests, warns and
fails no gate; `--enable RULE` or `--strict` makes it fail. A rule that depends on the model is on only when the model
is known; a rewrite, a repair or a proxy without `--model` is evaluated for a current model of its profile.
`--ignore RULE` disables any rule. `mistral-chat-v11` is for Mistral models with tokenizers up to v11."""


def _describe_situation(situation: str) -> str:
    return (
        SITUATIONS[situation].description
        + " (rare)" * (situation in RARE)
        + " (host-specific)" * (situation in HOST_SPECIFIC)
    )


def _format_rule_status(rule: Rule) -> str:
    return ", ".join(
        [
            rule.grade,
            *(
                label
                for label, applies in (("contested", rule.contested), ("warns", rule.warns), ("opt-in", rule.opt_in))
                if applies
            ),
        ]
    )


def _format_lanes(profile: Profile) -> str:
    return ", ".join(lane + " (default)" * (LANES[lane].profile == profile.name) for lane in profile.lanes)


def _format_rule(heading: str, rule: Rule) -> str:
    details = [
        rule.description,
        rule.error and f"provider error {rule.status}: {rule.error}",
        rule.source and f"source: {rule.source}",
    ]
    return "\n  ".join([f"{heading}  ({_format_rule_status(rule)})", *filter(None, details)])


def format_overview() -> str:
    profiles = [
        [name, _format_lanes(profile), ", ".join(dict.fromkeys(rule.id for rule in profile.rules))]
        for name, profile in PROFILES.items()
    ]
    sections = {
        "Rules of every check": terminal.format_table([*GENERAL_RULES.items()]),
        "Profiles of provider rules": terminal.format_table(profiles),
        "Situations, which --without disables": terminal.format_table(
            [[name, _describe_situation(name)] for name in SITUATIONS]
        ),
    }
    listing = "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())
    return f"{listing}\n\n`turncheck rules ID` explains one. No provider rule was confirmed against a live provider."


def _iter_reference_entries(name: str) -> Iterator[str]:
    if name in GENERAL_RULES:
        yield f"{name}: {GENERAL_RULES[name]}"
    for profile in PROFILES.values():
        yield from (
            _format_rule(f"{rule.id} in {profile.name}", rule)
            for rule in profile.rules
            if name in (rule.id, profile.name)
        )
    yield from (
        f"{name}, a host rule: {host.family}@{host.version} {host.rules[name]}"
        for host in MODELS.values()
        if name in host.rules
    )
    if name in SITUATIONS:
        yield f"{name}, a situation: {_describe_situation(name)}"


def explain_name(name: str) -> str:
    if not (entries := list(_iter_reference_entries(name))):
        raise build_unknown_name_error(
            "rule",
            name,
            {*list_rule_ids(), *PROFILES, *SITUATIONS, *(rule for host in MODELS.values() for rule in host.rules)},
        )
    return "\n\n".join(entries)


def _format_markdown_table(headers: list[str], rows: list[list[str]]) -> str:
    return markdown.format_table(
        [
            headers,
            *(
                [f"`{row[0]}`", *(cell.replace("|", "\\|").replace("<stale", "&lt;stale") for cell in row[1:])]
                for row in rows
            ),
        ]
    )


def render_markdown() -> str:
    parts = [
        _PREAMBLE,
        "## Rules of every check",
        _format_markdown_table(["rule", "it fails when"], [[*item] for item in GENERAL_RULES.items()]),
    ]
    for name, profile in PROFILES.items():
        rows = [
            [
                rule.id,
                rule.description,
                rule.error,
                f"[{_format_rule_status(rule)}]({rule.source})"
                if "://" in rule.source
                else f"{_format_rule_status(rule)}: {rule.source}",
            ]
            for rule in profile.rules
        ]
        parts += [
            f"## Profile `{name}`",
            f"Lanes: {_format_lanes(profile)}.",
            _format_markdown_table(["rule", "what must hold", "the provider's error", "grade and source"], rows),
        ]
    for host in MODELS.values():
        parts += [
            f"## Host rules of {host.family}@{host.version}",
            _format_markdown_table(["host rule", "the host…"], [[*item] for item in host.rules.items()]),
        ]
    parts += [
        "## Situations",
        _format_markdown_table(["situation", "meaning"], [[name, _describe_situation(name)] for name in SITUATIONS]),
    ]
    return "\n\n".join(parts)
