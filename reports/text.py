"""Escaping and formatting of report text. All user-supplied text in a report passes through this module."""

import re

# Control characters, line and paragraph separators, bidirectional overrides, lone surrogates and non-characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    """Escape `text` to one line with no character that can control a terminal or corrupt a document."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_unprintable_lines(text: str) -> str:
    return "\n".join(map(escape_unprintable, text.replace("\r\n", "\n").split("\n")))


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_inactive_rules(rules: dict[str, str]) -> str:
    """Format the inactive `rules` as one line, grouped by reason."""
    rules_by_reason: dict[str, list[str]] = {}
    for rule, reason in rules.items():
        rules_by_reason.setdefault(reason, []).append(rule)
    return (
        "Inactive rules: "
        + "; ".join(f"{', '.join(rule_ids)} ({reason})" for reason, rule_ids in rules_by_reason.items())
        + "."
    )
