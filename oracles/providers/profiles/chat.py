"""The profiles of the Chat Completions lane."""

from dataclasses import replace

from turncheck.oracles.providers import conditions as on
from turncheck.oracles.providers import content, layout, pairing, reasoning
from turncheck.oracles.providers.base import Profile, Rule
from turncheck.oracles.providers.pairing import ResultWindow, build_call_id_check
from turncheck.strategies.lanes import list_dialects

_MISTRAL_VALIDATOR_URL = (
    "https://github.com/mistralai/mistral-common/blob/bc022b91aa1c3b1fb771ac70931ae0009dbf9bad"
    "/src/mistral_common/protocol/instruct/validator.py"
)
_RECORDINGS_URL = "https://github.com/pydantic/pydantic-ai/tree/4fda38988f2939fa6ea9cdefcf120693e10ef491/tests"
_MESSAGE_WINDOW = ResultWindow("message")

_MISSING_RESULT_ERROR = "must be followed by tool messages responding to each 'tool_call_id'"
_ID_LENGTH_EVIDENCE = "Expected a string with maximum length 40", "https://github.com/vercel/ai/issues/5171"
_EMPTY_CALLS_RULE = Rule(
    "empty-tool-calls",
    layout.find_empty_tool_calls,
    "Expected an array with minimum length 1",
    "https://github.com/openai/openai-node/pull/1341",
    "B",
)
_SCHEMA_RULE = Rule("bad-schema", content.find_schema_errors, "", "openai 3.77.0, type ChatCompletionMessageParam")
_OPENAI_CHAT = (
    _SCHEMA_RULE,
    Rule(
        "orphan-result",
        _MESSAGE_WINDOW.find_orphan_results,
        "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'",
        "https://github.com/microsoft/semantic-kernel/issues/12708",
        "B",
    ),
    Rule(
        "missing-result",
        _MESSAGE_WINDOW.find_missing_results,
        _MISSING_RESULT_ERROR,
        "https://github.com/tidyverse/ellmer/issues/459",
        "B",
    ),
    Rule(
        "misplaced-result",
        _MESSAGE_WINDOW.find_misplaced_results,
        _MISSING_RESULT_ERROR,
        "https://github.com/livekit/agents/pull/1977",
        "B",
    ),
    Rule(
        "duplicate-result",
        _MESSAGE_WINDOW.find_duplicate_results,
        "Duplicate value for 'tool_call_id'",
        "https://github.com/agno-agi/agno/issues/5116",
        "C",
    ),
    Rule("bad-call-id", build_call_id_check(".{0,64}", "at most 64 characters long"), *_ID_LENGTH_EVIDENCE, "B"),
    Rule(
        "bad-call-id",
        build_call_id_check(".{0,40}|.{65,}", "at most 40 characters long"),
        *_ID_LENGTH_EVIDENCE,
        "B",
        contested=True,
    ),
    Rule(
        "empty-content",
        layout.find_contentless_assistant_messages,
        "expected a string, got null; empty array",
        "https://github.com/run-llama/llama_index/pull/17921",
    ),
    Rule(
        "empty-content",
        layout.find_empty_lists_with_calls,
        "empty array. Expected an array with minimum length 1",
        "https://github.com/langchain-ai/langchainjs/pull/11419",
        "B",
        contested=True,
    ),
    # Some gateways remove an empty part before Claude receives it.
    Rule(
        "empty-text-part",
        content.find_empty_text_parts,
        "text content blocks must be non-empty",
        "https://github.com/aliasrobotics/cai/issues/182",
        "B",
        contested=True,
        when=on.is_claude,
    ),
    # The reports concern compatible servers, not OpenAI's own API.
    Rule(
        "bad-arguments",
        content.find_unparsable_arguments,
        "arguments must be a valid JSON object string",
        "https://github.com/justrach/codegraff/issues/752",
        "B",
        contested=True,
    ),
    _EMPTY_CALLS_RULE,
    Rule(
        "misplaced-system",
        layout.find_system_messages,
        "does not support 'system' with this model",
        _RECORDINGS_URL,
        "B",
        when=on.is_o1_mini,
    ),
    Rule(
        "unsupported-content",
        content.find_audio_parts,
        "Content blocks are expected to be either text or image_url type",
        _RECORDINGS_URL,
        "B",
        when=on.is_gpt_5_mini,
    ),
)

_INSUFFICIENT_RESULTS_ERROR = "insufficient tool messages following tool_calls message"
_MISSING_REASONING_ERROR = "The `reasoning_content` in the thinking mode must be passed back to the API"
_DEEPSEEK_CHAT = (
    replace(_SCHEMA_RULE, grade="C"),
    Rule(
        "orphan-result",
        _MESSAGE_WINDOW.find_orphan_results,
        "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'",
        "https://github.com/EvoScientist/EvoScientist/issues/360",
        "B",
    ),
    Rule(
        "missing-result",
        _MESSAGE_WINDOW.find_missing_results,
        _INSUFFICIENT_RESULTS_ERROR,
        "https://github.com/langgenius/dify/issues/32222",
        "B",
    ),
    Rule(
        "misplaced-result",
        _MESSAGE_WINDOW.find_misplaced_results,
        _INSUFFICIENT_RESULTS_ERROR,
        "https://github.com/gptme/gptme/issues/3421",
        "B",
    ),
    Rule(
        "duplicate-call-id",
        pairing.find_duplicate_ids_in_message,
        "Duplicate value for 'tool_call_id'",
        "https://github.com/BuilderIO/agent-native/pull/2312",
        "B",
    ),
    Rule(
        "duplicate-call-id",
        pairing.find_duplicate_call_ids,
        "Duplicate value for 'tool_call_id'",
        "https://github.com/craft-ai-agents/craft-agents-oss/issues/630",
        "C",
    ),
    Rule(
        "missing-reasoning",
        reasoning.find_calls_without_reasoning,
        _MISSING_REASONING_ERROR,
        "https://api-docs.deepseek.com/zh-cn/guides/thinking_mode/",
        when=on.is_deepseek_thinking,
    ),
    Rule(
        "missing-reasoning",
        reasoning.find_replies_without_reasoning,
        _MISSING_REASONING_ERROR,
        "https://github.com/BerriAI/litellm/pull/28057",
        "C",
        when=on.is_deepseek_thinking,
    ),
    Rule(
        "empty-content",
        layout.find_contentless_assistant_messages,
        "content or tool_calls must be set",
        "https://github.com/carlrobertoh/ProxyAI/issues/830",
        "B",
    ),
    replace(_EMPTY_CALLS_RULE, source="https://github.com/NousResearch/hermes-agent/pull/59110"),
)

_COUNT_MISMATCH_ERROR = "Not the same number of function calls and responses"
# Mistral has a separate schema, in which `arguments` may be an object.
_MISTRAL_CHAT = (
    Rule(
        "orphan-result",
        _MESSAGE_WINDOW.find_orphan_results,
        "Unexpected role 'tool' after role 'user'; Unexpected tool call id",
        _MISTRAL_VALIDATOR_URL,
    ),
    Rule("missing-result", _MESSAGE_WINDOW.find_missing_results, _COUNT_MISMATCH_ERROR, _MISTRAL_VALIDATOR_URL),
    Rule(
        "misplaced-result",
        _MESSAGE_WINDOW.find_misplaced_results,
        f"Unexpected role 'tool' after role 'user'; {_COUNT_MISMATCH_ERROR}",
        _MISTRAL_VALIDATOR_URL,
    ),
    Rule("duplicate-result", _MESSAGE_WINDOW.find_duplicate_results, "Duplicate tool call id", _MISTRAL_VALIDATOR_URL),
    Rule("duplicate-call-id", pairing.find_duplicate_ids_in_message, "Duplicate tool call id", _MISTRAL_VALIDATOR_URL),
    Rule(
        "bad-first-message",
        layout.find_single_non_user_message,
        "Conversation must start with a user message or system message",
        _MISTRAL_VALIDATOR_URL,
    ),
    # The validator rejects this, but the hosted API is reported to accept it.
    Rule(
        "bad-first-message",
        layout.find_leading_answered_call,
        "Unexpected tool call id",
        _MISTRAL_VALIDATOR_URL,
        contested=True,
    ),
    Rule(
        "bad-last-message",
        layout.find_trailing_assistant_message,
        "Expected last role User or Tool",
        _MISTRAL_VALIDATOR_URL,
    ),
    Rule(
        "misplaced-system",
        layout.find_system_messages_after_turn,
        "Unexpected role 'system' after role 'assistant'",
        _MISTRAL_VALIDATOR_URL,
    ),
    Rule(
        "empty-content",
        layout.find_contentless_assistant_messages,
        "must have either content or tool_calls, but not none",
        "https://github.com/OpenHands/OpenHands/issues/8685",
        "B",
    ),
    Rule(
        "role-alternation",
        layout.find_user_messages_after_tool,
        "Unexpected role 'user' after role 'tool'",
        "https://github.com/onyx-dot-app/onyx/issues/6458",
        opt_in=True,
    ),
)
_NON_EMPTY_ID_RULE = Rule(
    "bad-call-id",
    build_call_id_check("(?!null$).+", 'neither empty nor "null"'),
    "must be a non-empty string",
    _MISTRAL_VALIDATOR_URL,
)
_NINE_CHARACTER_ID_RULE = Rule(
    "bad-call-id",
    build_call_id_check("[a-zA-Z0-9]{9}", "9 letters or digits"),
    "must be a-z, A-Z, 0-9, with a length of 9",
    _MISTRAL_VALIDATOR_URL,
)

PROFILES = (
    Profile("openai-chat", list_dialects("chat"), _OPENAI_CHAT, "gpt-5.5"),
    Profile("deepseek-chat", list_dialects("chat"), _DEEPSEEK_CHAT, "deepseek-v4-flash"),
    Profile("mistral-chat", list_dialects("chat"), (*_MISTRAL_CHAT, _NON_EMPTY_ID_RULE), "mistral-large-latest"),
    Profile("mistral-chat-v11", list_dialects("chat"), (*_MISTRAL_CHAT, _NINE_CHARACTER_ID_RULE)),
)
