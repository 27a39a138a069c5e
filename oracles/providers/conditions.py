"""Conditions under which a rule applies. A model-dependent rule is active only if the model is known."""

import re
from functools import lru_cache

from turncheck.oracles.providers.base import Request

#: Up to Claude 3.7, the version precedes the family name in a model id.
_CLAUDE_PATTERN = re.compile(r"claude-(?:([a-z]+)-)?v?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?(?:-(opus|sonnet|haiku))?")
_GEMINI_PATTERN = re.compile(r"gemini-(\d+)(?:\.(\d+))?")


@lru_cache(maxsize=256)
def _parse_claude_model(model: str) -> tuple[str, tuple[int, int]]:
    match = _CLAUDE_PATTERN.search(model)
    return (match[1] or match[4] or "", (int(match[2]), int(match[3] or 0))) if match else ("", (0, 0))


def _parse_gemini_version(request: Request) -> tuple[int, int]:
    match = _GEMINI_PATTERN.search(request.model)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def is_stateless(request: Request) -> bool:
    """Does not apply if the request has `previous_response_id`, `conversation` or an `item_reference` item."""
    if request.get_setting("previous_response_id") or request.get_setting("conversation"):
        return False
    return not any(row.parts and row.parts[0].subtype == "item-reference" for row in request)


def is_stored(request: Request) -> bool:
    """Does not apply if the request sets `store: false`."""
    return request.get_setting("store") is not False


def is_unstored(request: Request) -> bool:
    """Applies only if the request sets `store: false`."""
    return not is_stored(request)


def is_reasoning_enabled(request: Request) -> bool:
    """Does not apply if the request sets `reasoning.effort: "none"`."""
    return bool(request.get_setting("reasoning", "effort") != "none")


def is_deepseek_thinking(request: Request) -> bool:
    """Applies only if `tools` is non-empty, `thinking.type` is not `disabled` and the model is not `deepseek-chat`."""
    disabled = request.get_setting("thinking", "type") == "disabled" or request.model.endswith("deepseek-chat")
    return bool(request.get_setting("tools")) and not disabled


def is_thinking_enabled(request: Request) -> bool:
    """Applies only if the request sets `thinking.type: "enabled"`."""
    return bool(request.get_setting("thinking", "type") == "enabled")


def is_claude(request: Request) -> bool:
    """Applies only to Claude models."""
    return "claude" in request.model


def requires_thinking_signature(request: Request) -> bool:
    """Applies only if the model is a Claude model or is unspecified."""
    return not request.model or is_claude(request)


def rejects_prefill(request: Request) -> bool:
    """Applies only to Claude 4.6 or later and to Claude Mythos."""
    return _parse_claude_model(request.model)[1] >= (4, 6) or "claude-mythos" in request.model


def rejects_system_messages(request: Request) -> bool:
    """Applies only to Claude versions earlier than 4.8 and to Claude Sonnet 5.0."""
    name, version = _parse_claude_model(request.model)
    return (0, 0) < version < (4, 8) or (name, version) == ("sonnet", (5, 0))


def accepts_system_messages(request: Request) -> bool:
    return not rejects_system_messages(request)


def is_known_to_accept_system_messages(request: Request) -> bool:
    return _parse_claude_model(request.model)[1] >= (4, 8) and accepts_system_messages(request)


def binds_thinking_to_prefix(request: Request) -> bool:
    """Applies only to Claude Fable 5.1 or later and other Claude models 5.5 or later, unless
    `thinking.block_binding.prefix_mismatch_behavior` is `"drop_block"`.
    """
    name, version = _parse_claude_model(request.model)
    dropped = request.get_setting("thinking", "block_binding", "prefix_mismatch_behavior") == "drop_block"
    return version >= ((5, 1) if name == "fable" else (5, 5)) and not dropped


def is_gemini_3_or_later(request: Request) -> bool:
    """Applies only to Gemini 3 or later."""
    return _parse_gemini_version(request) >= (3, 0)


def rejects_gemini_prefill(request: Request) -> bool:
    """Applies only to Gemini 3.5 Flash-Lite and to Gemini 3.6 or later."""
    return _parse_gemini_version(request) >= (3, 6) or "gemini-3.5-flash-lite" in request.model


def is_llama_or_mistral(request: Request) -> bool:
    """Applies only to Llama and Mistral models."""
    return bool(re.search(r"llama|mistral", request.model))


def requires_initial_user_message(request: Request) -> bool:
    """Applies only to Nova, Llama, Mistral, Cohere, AI21 and Writer models."""
    return bool(re.search(r"nova|llama|mistral|cohere|ai21|writer", request.model))


def is_grok(request: Request) -> bool:
    """Applies only to xAI Grok models."""
    return "grok" in request.model


def requires_unique_item_ids(request: Request) -> bool:
    """Does not apply to xAI Grok models."""
    return not is_grok(request)


def is_o1_mini(request: Request) -> bool:
    """Applies only to `o1-mini`."""
    return "o1-mini" in request.model


def is_gpt_5_mini(request: Request) -> bool:
    """Applies only to `gpt-5-mini`."""
    return "gpt-5-mini" in request.model


#: The conditions that are always false if the model is unknown.
MODEL_DEPENDENT = frozenset(
    {
        is_claude,
        is_grok,
        rejects_prefill,
        rejects_system_messages,
        binds_thinking_to_prefix,
        is_gemini_3_or_later,
        rejects_gemini_prefill,
    }
    | {is_llama_or_mistral, requires_initial_user_message, is_o1_mini, is_gpt_5_mini}
)
