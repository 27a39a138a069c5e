"""The profiles of Anthropic and of Bedrock, which forwards some of Claude's validation errors."""

from dataclasses import replace

from turncheck.oracles.providers import caching, content, layout, pairing, reasoning
from turncheck.oracles.providers import conditions as on
from turncheck.oracles.providers.base import Profile, Rule
from turncheck.oracles.providers.pairing import ResultWindow, build_call_id_check
from turncheck.strategies.lanes import list_dialects

_RUN_WINDOW, _CONVERSE_WINDOW = ResultWindow("run"), ResultWindow("message", next_row=True)

_MISSING_RESULT_ERROR = "`tool_use` ids were found without `tool_result` blocks immediately after"
_SYSTEM_MESSAGE_EVIDENCE = (
    "role 'system' must precede an 'assistant' message or end the array",
    "https://github.com/anthropics/claude-code/issues/73821",
)
_CLAUDE_ID_RULE = Rule(
    "bad-call-id",
    build_call_id_check("[a-zA-Z0-9_-]+", "made of letters, digits, `_` and `-`"),
    "tool_use.id: String should match pattern",
    "https://github.com/BlockRunAI/ClawRouter/issues/17",
    "B",
)
_TRAILING_THINKING_RULE = Rule(
    "dangling-reasoning",
    reasoning.find_trailing_thinking,
    "The final block in an assistant message cannot be `thinking`",
    "https://github.com/tailcallhq/forgecode/issues/2107",
    "B",
)
_MODIFIED_THINKING_RULE = Rule(
    "modified-reasoning",
    reasoning.find_modified_latest_thinking,
    "blocks in the latest assistant message cannot be modified",
    "https://github.com/anthropics/claude-code/issues/63284",
)
_PREFILL_RULE = Rule(
    "bad-last-message",
    layout.find_trailing_prefill,
    "This model does not support assistant message prefill",
    "https://github.com/router-for-me/CLIProxyAPI/issues/5319",
    when=on.rejects_prefill,
)
_UNSIGNED_THINKING_RULE = Rule(
    "unsigned-thinking",
    reasoning.find_unsigned_thinking,
    "Invalid `signature` in `thinking` block; thinking.signature: Field required",
    "https://github.com/code-yeongyu/oh-my-openagent/issues/2775",
    when=on.requires_thinking_signature,
)
_CACHE_MARKER_LIMIT_RULE = Rule(
    "too-many-cache-markers",
    caching.find_excess_cache_markers,
    "A maximum of 4 blocks with cache_control may be provided",
    "https://github.com/Wei-Shaw/sub2api/issues/176",
    "B",
)
_ANTHROPIC = (
    Rule("bad-schema", content.find_schema_errors, "", "anthropic 2.25.0, type BetaMessageParam"),
    Rule(
        "orphan-result",
        _RUN_WINDOW.find_orphan_results,
        "unexpected `tool_use_id` found in `tool_result` blocks",
        "https://github.com/anthropics/claude-code/issues/18947",
        "B",
    ),
    Rule(
        "missing-result",
        _RUN_WINDOW.find_missing_results,
        _MISSING_RESULT_ERROR,
        "https://github.com/anthropics/claude-code/issues/8210",
        "B",
    ),
    Rule(
        "orphan-result",
        pairing.find_orphan_server_results,
        "block must have a corresponding `server_tool_use` block before it",
        "https://github.com/anthropics/claude-code/issues/80439",
        "B",
    ),
    Rule(
        "missing-result",
        pairing.find_missing_server_results,
        "tool use with id … was found without a corresponding … block",
        "https://github.com/anthropics/anthropic-sdk-python/pull/1151",
        "B",
    ),
    Rule(
        "misplaced-result",
        _RUN_WINDOW.find_misplaced_results,
        _MISSING_RESULT_ERROR,
        "https://github.com/QwenLM/qwen-code/pull/8165",
        "B",
    ),
    Rule(
        "duplicate-result",
        _RUN_WINDOW.find_duplicate_results,
        "each tool_use must have a single result",
        "https://github.com/sipeed/picoclaw/pull/1793",
        "B",
    ),
    Rule(
        "duplicate-call-id",
        pairing.find_duplicate_ids_in_turn,
        "`tool_use` ids must be unique",
        "https://github.com/trycua/cua/issues/524",
        "B",
    ),
    Rule(
        "duplicate-call-id",
        pairing.find_duplicate_call_ids,
        "`tool_use` ids must be unique",
        "https://github.com/NVIDIA-NeMo/Switchyard/issues/502",
        "C",
        contested=True,
    ),
    _CLAUDE_ID_RULE,
    Rule(
        "empty-content",
        layout.find_blank_text,
        "text content blocks must be non-empty; must contain non-whitespace text; "
        "user messages must have non-empty content",
        "https://github.com/anthropics/claude-code/issues/59812",
        "B",
    ),
    Rule(
        "empty-content",
        layout.find_empty_turns,
        "all messages must have non-empty content except for the optional final assistant message",
        "https://github.com/corespeed-io/zypher-agent/pull/122",
        "B",
        contested=True,
    ),
    _TRAILING_THINKING_RULE,
    _UNSIGNED_THINKING_RULE,
    Rule(
        "missing-reasoning",
        reasoning.find_loop_without_thinking,
        "must start with a thinking block",
        "https://github.com/openai/openai-agents-python/issues/1704",
        "B",
        contested=True,
        when=on.is_thinking_enabled,
    ),
    _MODIFIED_THINKING_RULE,
    Rule(
        "stale-reasoning",
        reasoning.find_stale_thinking,
        "The block is bound to a different conversation",
        "https://platform.claude.com/docs/en/build-with-claude/preserved-thinking/prefix-checks.md",
        when=on.binds_thinking_to_prefix,
        opt_in=True,
    ),
    _PREFILL_RULE,
    Rule(
        "misplaced-system",
        layout.find_misplaced_system_messages,
        *_SYSTEM_MESSAGE_EVIDENCE,
        "B",
        when=on.accepts_system_messages,
    ),
    Rule(
        "misplaced-system", layout.find_system_messages, *_SYSTEM_MESSAGE_EVIDENCE, "B", when=on.rejects_system_messages
    ),
    _CACHE_MARKER_LIMIT_RULE,
    Rule(
        "cache-marker-order",
        caching.find_misordered_cache_markers,
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",
        "https://github.com/headroomlabs-ai/headroom/issues/2939",
        "B",
    ),
)

_MISSING_RESULT_EVIDENCE = (
    "Expected toolResult blocks at messages",
    "https://github.com/NousResearch/hermes-agent/issues/108584",
)
_BEDROCK = (
    Rule("bad-schema", content.find_schema_errors, "", "botocore 1.45.11, shape Message"),
    Rule(
        "orphan-result",
        _CONVERSE_WINDOW.find_orphan_results,
        "exceeds the number of toolUse blocks of previous turn",
        "https://github.com/Just-Curieous/Curie/issues/16",
        "B",
    ),
    Rule("missing-result", _CONVERSE_WINDOW.find_missing_results, *_MISSING_RESULT_EVIDENCE, "B"),
    Rule("misplaced-result", _CONVERSE_WINDOW.find_misplaced_results, *_MISSING_RESULT_EVIDENCE, "B"),
    Rule(
        "misplaced-result",
        _CONVERSE_WINDOW.find_split_results,
        _MISSING_RESULT_EVIDENCE[0],
        "https://github.com/zeroclaw-labs/zeroclaw/pull/1476",
        "C",
    ),
    Rule(
        "duplicate-result",
        _CONVERSE_WINDOW.find_duplicate_results,
        "The toolResult blocks at … contain duplicate Ids",
        "https://github.com/BerriAI/litellm/issues/20048",
        "C",
    ),
    Rule(
        "duplicate-call-id",
        pairing.find_duplicate_ids_in_message,
        "The toolUse blocks at … contain duplicate Ids",
        "https://github.com/BerriAI/litellm/pull/20049",
        "B",
    ),
    Rule(
        "bad-call-id",
        build_call_id_check("[a-zA-Z0-9_.:-]{1,64}", "1 to 64 letters, digits or `_.:-`"),
        "",
        "botocore 1.45.11, shape ToolUseId",
    ),
    Rule(
        "empty-content",
        layout.find_empty_messages,
        "The content field in the Message object at … is empty",
        "https://github.com/archestra-ai/archestra/pull/4220",
        "B",
    ),
    Rule(
        "empty-content",
        layout.find_empty_text_blocks,
        "is blank. Add text to the text field",
        "https://github.com/LibreChat-AI/agents/pull/501",
        "B",
    ),
    Rule(
        "empty-error-result",
        content.find_empty_error_results,
        "toolResult cannot be empty when status value is error",
        "https://github.com/aws-samples/sample-multi-agent-orchestration-chat-on-agentcore/issues/15",
        "C",
    ),
    Rule(
        "missing-tool-config",
        pairing.find_missing_tool_config,
        "The toolConfig field must be defined",
        "https://github.com/langgenius/dify/issues/17545",
        "B",
    ),
    Rule(
        "mixed-result-turn",
        pairing.find_mixed_result_turns,
        "Conversation blocks and tool result blocks cannot be provided in the same turn",
        "https://github.com/langchain-ai/langchain-aws/issues/141",
        "B",
        when=on.is_llama_or_mistral,
    ),
    Rule(
        "bad-first-message",
        layout.find_leading_non_user_message,
        "A conversation must start with a user message",
        "https://github.com/langgenius/dify/issues/12340",
        "B",
        when=on.requires_initial_user_message,
    ),
    replace(_PREFILL_RULE, source="https://github.com/agno-agi/agno/pull/7304", grade="B"),
    Rule(
        "role-alternation",
        layout.find_repeated_roles,
        "A conversation must alternate between user and assistant roles",
        "https://github.com/Portkey-AI/gateway/issues/748",
        "B",
        contested=True,
    ),
    # Bedrock is expected to forward Claude's validation errors, but no report confirms it for these rules.
    *(
        replace(rule, grade="C", when=on.is_claude)
        for rule in (
            _CLAUDE_ID_RULE,
            _TRAILING_THINKING_RULE,
            _MODIFIED_THINKING_RULE,
            _UNSIGNED_THINKING_RULE,
            _CACHE_MARKER_LIMIT_RULE,
        )
    ),
)

PROFILES = (
    Profile("anthropic", list_dialects("anthropic"), _ANTHROPIC, "claude-opus-5-5"),
    Profile("bedrock", list_dialects("bedrock"), _BEDROCK, "us.anthropic.claude-opus-5-5"),
)
