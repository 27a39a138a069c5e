"""The profiles of the Responses and Codex lanes."""

from dataclasses import replace

from turncheck.oracles.providers import conditions as on
from turncheck.oracles.providers import content, layout, pairing, reasoning
from turncheck.oracles.providers.base import Profile, Rule
from turncheck.oracles.providers.pairing import ResultWindow, build_call_id_check
from turncheck.strategies.lanes import list_dialects

_NINFER_URL = (
    "https://github.com/Neroued/ninfer/blob/6d9f377638ac2e0a1cc506d726695bc21abb9db1/src/serve/openai_responses_"
)
_PARSER_URL, _STATE_GRAPH_URL = _NINFER_URL + "request.cpp", _NINFER_URL + "state.cpp"
_RESPONSES_LANES = list_dialects("responses")
_RUN_WINDOW, _CALLS_WINDOW = ResultWindow("run"), ResultWindow("calls")

_RUN_ORDER_RULE = Rule(
    "run-order",
    reasoning.find_run_order_violations,
    "invalid_assistant_history: reasoning cannot follow another reasoning Item; reasoning cannot follow assistant "
    "message content; reasoning and messages cannot follow function_call Items",
    _PARSER_URL,
    code="invalid_assistant_history",
)

_SCHEMA_RULE = Rule("bad-schema", content.find_schema_errors, "", "openai 3.77.0, type ResponseInputItemParam")

_OPENAI_RESPONSES = (
    _SCHEMA_RULE,
    Rule(
        "orphan-result",
        pairing.find_orphan_results,
        "No tool call found for function call output with call_id",
        "https://github.com/OpenMinis/OpenMinis/issues/222",
        "B",
        when=on.is_stateless,
    ),
    Rule(
        "missing-result",
        pairing.find_missing_results,
        "No tool output found for function call",
        "https://github.com/bytedance/trae-agent/issues/245",
        "B",
    ),
    Rule(
        "dangling-reasoning",
        reasoning.find_dangling_reasoning,
        "of type 'reasoning' was provided without its required following item",
        "https://github.com/openai/openai-node/issues/1567",
        "B",
        when=on.is_stored,
    ),
    Rule(
        "missing-reasoning",
        reasoning.find_missing_reasoning_items,
        "was provided without its required 'reasoning' item",
        "https://github.com/cline/cline/issues/12242",
        "B",
    ),
    Rule(
        "bad-call-id",
        build_call_id_check(".{1,64}", "1 to 64 characters long"),
        "Expected a string with maximum length 64; Expected a string with minimum length 1",
        "https://github.com/AnswerDotAI/fastllm/issues/45",
        "B",
    ),
    Rule(
        "duplicate-item-id",
        reasoning.find_duplicate_item_ids,
        "Duplicate item found with id",
        "https://github.com/vercel/ai/issues/7883",
        "B",
        when=on.requires_unique_item_ids,
    ),
    # xAI accepts most requests with a repeated id.
    Rule(
        "duplicate-item-id",
        reasoning.find_duplicate_item_ids,
        "Each message must have at least one content element",
        "https://github.com/vercel/ai/pull/15334",
        "C",
        contested=True,
        when=on.is_grok,
    ),
    Rule(
        "bad-item-id",
        reasoning.find_invalid_item_ids,
        "Expected an ID that begins with 'fc'",
        "https://github.com/nodetool-ai/nodetool/pull/4252",
        "C",
    ),
    Rule(
        "unstored-reasoning",
        reasoning.find_unstored_reasoning,
        "Items are not persisted when `store` is set to false",
        "https://github.com/vercel/ai/issues/7543",
        "B",
        contested=True,
        when=on.is_unstored,
        status=404,
    ),
)

_RESPONSES_STRICT = (
    _RUN_ORDER_RULE,
    Rule(
        "orphan-result",
        _RUN_WINDOW.find_orphan_results,
        "does not immediately follow its assistant function_call; references unknown call_id",
        _STATE_GRAPH_URL,
        when=on.is_stateless,
    ),
    Rule(
        "misplaced-result",
        _RUN_WINDOW.find_misplaced_results,
        "does not immediately follow its assistant function_call",
        _STATE_GRAPH_URL,
    ),
    Rule(
        "missing-result",
        _RUN_WINDOW.find_skipped_results,
        "partial function results must cover a prefix",
        _STATE_GRAPH_URL,
    ),
    Rule(
        "duplicate-result",
        _RUN_WINDOW.find_duplicate_results,
        "duplicate function_call_output for call_id",
        _STATE_GRAPH_URL,
    ),
    Rule("duplicate-call-id", pairing.find_duplicate_call_ids, "duplicate function call_id", _STATE_GRAPH_URL),
    Rule(
        "bad-call-id",
        build_call_id_check(".+", "at least one character long"),
        "must contain a non-empty call_id",
        _PARSER_URL,
    ),
    Rule("duplicate-item-id", reasoning.find_duplicate_item_ids, "duplicate input Item id", _PARSER_URL),
    Rule(
        "opaque-reasoning",
        reasoning.find_opaque_reasoning,
        "reasoning Item must contain a content array; reasoning_content_not_supported",
        _PARSER_URL,
    ),
    Rule(
        "no-user-message",
        layout.find_missing_user_message,
        "input must provide a user query",
        _STATE_GRAPH_URL,
        when=on.is_stateless,
    ),
)

_MISSING_OUTPUT_EVIDENCE = (
    "No tool output found for tool call",
    "https://github.com/deepseek-ai/DeepSeek-V3/issues/1588",
)
_DEEPSEEK_RESPONSES = (
    replace(_SCHEMA_RULE, grade="C"),
    Rule(
        "orphan-result",
        _CALLS_WINDOW.find_orphan_results,
        "No tool call found for tool output with call_id",
        "https://github.com/EasyMetaAu/helm-api/pull/894",
        "C",
    ),
    Rule("misplaced-result", _CALLS_WINDOW.find_misplaced_results, *_MISSING_OUTPUT_EVIDENCE, "B"),
    Rule("missing-result", _CALLS_WINDOW.find_missing_results, *_MISSING_OUTPUT_EVIDENCE, "C"),
    Rule(
        "missing-reasoning",
        reasoning.find_calls_without_raw_text,
        "The `reasoning_text` in the thinking mode must be passed back to the API",
        "https://github.com/rikkahub/rikkahub/issues/1629",
        "B",
        when=on.is_reasoning_enabled,
    ),
)

PROFILES = (
    Profile("openai-responses", _RESPONSES_LANES, _OPENAI_RESPONSES, "gpt-5.5"),
    Profile("responses-strict", _RESPONSES_LANES, _RESPONSES_STRICT),
    Profile("responses-run-order", _RESPONSES_LANES, (_RUN_ORDER_RULE,)),
    Profile("deepseek-responses", _RESPONSES_LANES, _DEEPSEEK_RESPONSES, "deepseek-v4-flash"),
)
