"""Removes input-specific text from a candidate's messages, so that one fault has one symptom."""

import re
from functools import lru_cache

#: Roles, item types, tool names and words of generated texts, which an error message may quote from the input.
_INPUT_WORDS = (
    "user|assistant|model|developer|system|tool|custom|message|reasoning|thinking|text|image|toolResult|toolCall"
    "|bashExecution|compactionSummary|branchSummary|call|result|read|bash|edit|pad|undefined|null|None|true|false"
    "|question|answer|output|notice|instruction|echo|thought|summary|file"
)
_INPUT_SPECIFIC_TEXT = re.compile(
    "|".join(
        [
            r"[\[{].*",  # a list or an object, and all text after it
            r"""(?<!\w)(['"`])(?![A-Za-z]\w*\1).*?(?:\1|$)""",  # quoted text, except an identifier
            r"[^\s=,()]*[\d|#][^\s,()]*",  # numbers, ids and markers
            r"\b(?:call|function|tool)_(?:[a-z]|call|call_output|use|result)\b",
            rf"\b(?:{_INPUT_WORDS})\b",
            r"\b[A-Z]\b",
        ]
    )
)
_WORD = re.compile(r"[A-Za-z_]{2,}")
_MAX_WORDS = 10
_MAX_NOTIFICATION_WORDS, _MAX_NOTIFICATION_LENGTH = 80, 2_000
#: A bracketed prefix such as `[my-plugin]`, which is not a list.
_TAG = re.compile(r"\[([A-Za-z][\w -]*)\]")


@lru_cache(maxsize=4096)
def mask_message(message: str) -> str:
    """Return the first `_MAX_WORDS` words of `message`, excluding input-specific text."""
    return " ".join(_WORD.findall(_INPUT_SPECIFIC_TEXT.sub(" ", message.strip().partition("\n")[0][:600]))[:_MAX_WORDS])


def mask_notification(text: str) -> str:
    """Return the first `_MAX_NOTIFICATION_WORDS` words of all lines of `text`, excluding input-specific text.

    All lines are read because a notification can start with constant text and end with its cause.
    """
    lines = _TAG.sub(r"\1", text[:_MAX_NOTIFICATION_LENGTH]).splitlines()
    words = [word for line in lines for word in _WORD.findall(_INPUT_SPECIFIC_TEXT.sub(" ", line))]
    return " ".join(words[:_MAX_NOTIFICATION_WORDS])
