"""What a `--lossless` proxy must preserve of a reply besides its content: the usage and the class of an error."""

import re
from collections.abc import Iterator

from turncheck.harness.kinds.proxy.reply_comparison import build_mismatch
from turncheck.harness.mock_server.apis.base import ReportedUsage
from turncheck.oracles.violations import Violation

#: Agents recognize an overflow by these codes and messages, and answer it by compacting.
_OVERFLOW = re.compile(
    r"context.(length|window)|prompt is too long|exceeds the maximum number of tokens|too many tokens", re.IGNORECASE
)
_RATE_LIMIT = re.compile(r"rate.?limit|resource.(has been )?exhausted|\b429\b", re.IGNORECASE)
_ERROR_CLASS_NAMES = {
    "rate-limit": "a rate limit",
    "overflow": "a context overflow",
    "server-error": "a server error",
    "bad-request": "an invalid request",
}


def _classify_error(status: int, text: str) -> str:
    """Return the class of an error response. With a `status` below 400, `text` is an error inside a stream."""
    if status == 429 or (status < 400 and _RATE_LIMIT.search(text)):
        return "rate-limit"
    if _OVERFLOW.search(text):
        return "overflow"
    return "bad-request" if 400 <= status < 500 else "server-error"


def find_error_class_mismatch(fault: str, status: int, text: str) -> Iterator[Violation]:
    """Yield a violation if the client's response, `status` and `text`, is another class of error than `fault`."""
    if fault in _ERROR_CLASS_NAMES and (actual := _classify_error(status, text)) != fault:
        headline = f"the upstream reports {_ERROR_CLASS_NAMES[fault]}, and the client sees {_ERROR_CLASS_NAMES[actual]}"
        details = f"it gets {status}: {text[:200]}\nif that is intended, pass --allow-loss error-class"
        yield build_mismatch("altered", "error class", headline, f"{fault} to {actual}", details)


def find_lost_error_code(code: str | None, text: str) -> Iterator[Violation]:
    """Yield a violation if `text`, the client's error response, lacks the `code` of the upstream's error."""
    if code and code not in text:
        details = f"sent {code}, got {text[:200]}\nif that is intended, pass --allow-loss error-class"
        yield build_mismatch("lost", "error code", "an error's code is lost on the way to the client", details=details)


def find_usage_mismatches(expected: ReportedUsage, actual: ReportedUsage | None) -> Iterator[Violation]:
    """Yield a violation if the token counts differ. Every lane has a field for each of them."""
    hint = "if that is intended, pass --allow-loss usage"
    if actual is None or not (actual.input or actual.output):
        yield build_mismatch("lost", "usage", "the usage is lost on the way to the client", details=hint)
        return
    for name, expected_count, actual_count in zip(expected._fields, expected, actual, strict=True):
        # A total that adds up is wrong only because one of its terms is.
        is_excused = name == "total" and actual_count == actual.input + actual.output
        if expected_count != actual_count and not is_excused:
            headline = f"the count of {name} tokens is altered on the way to the client"
            details = f"sent {expected_count}, got {actual_count}; {hint}"
            yield build_mismatch("altered", "usage", headline, name, details)
