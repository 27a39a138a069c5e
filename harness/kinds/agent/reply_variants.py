"""The variants of a reply with text and two calls, of which a `ServerQuirk` step selects one."""

from typing import NamedTuple

from turncheck.harness.mock_server.quirks import Quirk


class ReplyVariant(NamedTuple):
    description: str
    quirks: tuple[Quirk, ...]
    #: The lanes on which the vendor's own API sends it.
    vendor_lanes: tuple[str, ...] = ()
    #: The lanes on which only other servers send it.
    compatible_lanes: tuple[str, ...] = ("chat",)
    #: Whether the official SDK yields two usable calls from it, so that an agent must run both.
    is_usable: bool = True


_ALL_LANES = ("chat", "responses", "anthropic", "google")
_VARIANTS = (
    ReplyVariant('the finish reason is "stop"', ("stop-with-calls",)),
    ReplyVariant("the text is streamed after the calls", ("text-after-calls",)),
    ReplyVariant("the calls' ids are empty", ("empty-call-ids",), is_usable=False),
    ReplyVariant("the finish reason is sent twice", ("repeated-finish",)),
    ReplyVariant("the finish reason comes with the last fragment", ("early-finish",)),
    ReplyVariant("both calls and the finish reason come in one chunk", ("whole-calls", "early-finish")),
    ReplyVariant("the calls' later fragments have an empty id", ("blank-ids",)),
    ReplyVariant("each delta has a role and an empty text", ("padded-deltas",)),
    ReplyVariant("the first chunk has no choices", ("empty-first-chunk",)),
    ReplyVariant("the arguments are a JSON array", ("array-arguments",), is_usable=False),
    ReplyVariant("its reasoning has only a signature", ("hidden-reasoning",), ("responses", "anthropic"), ()),
    ReplyVariant("its reasoning is redacted", ("hidden-reasoning", "redacted-reasoning"), ("anthropic",), ()),
    ReplyVariant("it has two reasoning blocks", ("second-reasoning",), ("anthropic",), ()),
    ReplyVariant("the text is an empty block", ("empty-text",), ("anthropic",), ()),
    ReplyVariant("the arguments have no deltas", ("no-argument-deltas",), (), ("responses",)),
    ReplyVariant("the calls have no ids", ("omitted-call-ids",), ("google",), ()),
    ReplyVariant("both calls have the same arguments", ("identical-calls",), _ALL_LANES, ()),
    ReplyVariant("equal calls have no ids", ("identical-calls", "omitted-call-ids"), ("google",), ()),
)


def select_variants(lane: str, *, is_vendor_only: bool) -> list[ReplyVariant]:
    """Return the variants on `lane`. If `is_vendor_only`, omit those that the vendor's own API never sends."""
    return [
        variant
        for variant in _VARIANTS
        if lane in variant.vendor_lanes or (lane in variant.compatible_lanes and not is_vendor_only)
    ]
