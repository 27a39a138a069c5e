"""Quirks: the ways in which real servers deviate from the canonical encoding of a reply."""

from typing import Literal, TypeAlias

Quirk: TypeAlias = Literal[
    "cache-hit",
    "empty-arguments",
    "trailing-done",
    "repeated-finish",
    "early-finish",
    "padded-deltas",
    "blank-ids",
    "whole-calls",
    "empty-first-chunk",
    "crlf",
    "no-space",
    "empty-final-output",
    "output-only-usage",
    "blank-finish",
    "reasoning-alias",
    "text-after-calls",
    "no-event-names",
    "partial-usage",
    "one-chunk",
    "redacted-reasoning",
    "second-reasoning",
    # No lane lists these: a script's steps set them.
    "cut-off-arguments",
    "content-filter",
    "stop-with-calls",
    "empty-call-ids",
    "omitted-call-ids",
    "identical-calls",
    "array-arguments",
    "no-argument-deltas",
    "hidden-reasoning",
    "empty-text",
]
#: A reader that fails on one of these reads nothing of a stream.
FRAMING_QUIRKS: tuple[Quirk, ...] = ("crlf", "no-space", "no-event-names")
#: The quirks of each lane's servers. `docs/proxies.md` describes each.
QUIRKS_BY_LANE: dict[str, tuple[Quirk, ...]] = {
    "chat": (
        "cache-hit",
        "empty-arguments",
        "trailing-done",
        "repeated-finish",
        "early-finish",
        "padded-deltas",
        "blank-ids",
        "whole-calls",
        "empty-first-chunk",
        "blank-finish",
        "reasoning-alias",
        "text-after-calls",
        "crlf",
        "no-space",
    ),
    "responses": ("cache-hit", "empty-arguments", "trailing-done", "empty-final-output", *FRAMING_QUIRKS),
    "anthropic": ("cache-hit", "output-only-usage", "redacted-reasoning", "second-reasoning", "crlf", "no-space"),
    "google": ("cache-hit", "partial-usage", "one-chunk"),
}
