"""The date and working directory reminder that an OMP session prepends to the first user message."""

import re

from turncheck.oracles.hosts.model import build_text_block
from turncheck.strategies.model.rows import History

#: Fixed for every captured request, so that a repro behaves the same on every machine.
DATE, WORKING_DIRECTORY = "2025-06-15", "/project"
_REMINDER_TEXT = (
    f"<system-reminder>\nToday: {DATE}; current working directory: '{WORKING_DIRECTORY}'. "
    "Do not repeat this information in your reply.\n</system-reminder>"
)
_REMINDER_PATTERN = re.compile(r"<system-reminder>\nToday: .*\n</system-reminder>\s*")


def insert_reminder(messages: History) -> History:
    """Return `messages` with `_REMINDER_TEXT` prepended to the first user message, if there is one.

    `messages` is the output of `convert_messages`, so that message can be a summary or a shell execution.
    """
    index = next((index for index, message in enumerate(messages) if message["role"] == "user"), None)
    if index is None:
        return messages
    original_content = messages[index]["content"]
    content = (
        f"{_REMINDER_TEXT}\n\n{original_content}"
        if isinstance(original_content, str)
        else [build_text_block(_REMINDER_TEXT), *original_content]
    )
    return [*messages[:index], {**messages[index], "content": content}, *messages[index + 1 :]]


def strip_reminder(text: str) -> str:
    return _REMINDER_PATTERN.sub("", text)
