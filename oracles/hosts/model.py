"""Types and message constructors shared by the built-in host models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from turncheck.strategies.model.rows import Entry, History, Json

#: The names of disabled host rules. A finding is explained by disabling the rules that the candidate lacks.
DisabledRules = frozenset[str]


@dataclass(frozen=True)
class HostModel:
    family: str
    #: The host version against which the differential test verifies this model.
    version: str
    #: The description of the host's behavior under each rule, by rule name.
    rules: Mapping[str, str]
    #: Maps `(messages, model, disabled_rules)` to the messages that the host passes to its provider code.
    build_messages: Callable[[History, Entry, DisabledRules], History]
    #: Maps `(messages, model, disabled_rules, cold)` to a Responses request's `input`, without the system prompt.
    build_input_items: Callable[[History, Entry, DisabledRules, bool], History]


def build_text_block(text: str) -> Entry:
    return {"type": "text", "text": text}


def to_blocks(content: Json) -> list[Entry]:
    return [build_text_block(content)] if isinstance(content, str) else content or []


def build_message(role: str, content: Json, source: Entry) -> Entry:
    return {"role": role, "content": to_blocks(content), "timestamp": source.get("timestamp")}


def is_written_by(message: Entry, model: Entry) -> bool:
    return bool(
        message.get("model") == model["id"]
        and message.get("api") == model["api"]
        and message.get("provider") == model["provider"]
    )


def build_stub_result(call: Entry, text: str = "No result provided") -> Entry:
    result = {"role": "toolResult", "toolCallId": call["id"], "toolName": call["name"]}
    return {**result, "content": [build_text_block(text)], "isError": True, "timestamp": 0}


def format_shell_output(message: Entry, exit_code_template: str) -> str:
    """Return the command and output of the shell `message` as text.

    `exit_code_template` is the host's format string for a nonzero exit code.
    """
    output, exit_code = message.get("output"), message.get("exitCode")
    text = f"Ran `{message['command']}`\n" + (f"```\n{output}\n```" if output else "(no output)")
    if message.get("cancelled"):
        return text + "\n\n(command cancelled)"
    return text + (f"\n\n{exit_code_template.format(exit_code)}" if exit_code else "")
