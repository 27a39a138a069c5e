"""The profile of Gemini."""

from turncheck.oracles.providers import conditions as on
from turncheck.oracles.providers import content, layout, pairing, reasoning, tool_schemas
from turncheck.oracles.providers.base import Profile, Rule
from turncheck.oracles.providers.pairing import ResultWindow
from turncheck.strategies.lanes import list_dialects

_RESULT_WINDOW = ResultWindow("run", next_row=True, by_name=True)
_COUNT_MISMATCH_ERROR = "number of function response parts is equal to the number of function call parts"
_SPLIT_RESPONSES_URL = "https://github.com/vertesia/llumiverse/pull/620"
_GEMINI_RULES = (
    Rule(
        "bad-schema",
        content.find_schema_errors,
        "",
        "https://docs.cloud.google.com/vertex-ai/docs/reference/rest/v1/Content",
    ),
    Rule(
        "bad-tool-schema",
        tool_schemas.find_unknown_gemini_keywords,
        "Invalid JSON payload received. Unknown name",
        "https://github.com/openswarm-ai/openswarm/issues/24",
        "B",
    ),
    Rule(
        "orphan-result",
        _RESULT_WINDOW.find_orphan_results,
        "function response turn comes immediately after a function call turn",
        "https://github.com/BerriAI/litellm/issues/26755",
        "B",
    ),
    Rule(
        "missing-result",
        _RESULT_WINDOW.find_missing_results,
        _COUNT_MISMATCH_ERROR,
        "https://github.com/microsoft/vscode/issues/299295",
        "B",
    ),
    Rule("misplaced-result", _RESULT_WINDOW.find_split_results, _COUNT_MISMATCH_ERROR, _SPLIT_RESPONSES_URL, "B"),
    Rule("misplaced-result", _RESULT_WINDOW.find_misplaced_results, _COUNT_MISMATCH_ERROR, _SPLIT_RESPONSES_URL, "B"),
    Rule(
        "bad-first-message",
        layout.find_leading_call,
        "function call turn comes immediately after a user turn or after a function response turn",
        "https://github.com/google-gemini/gemini-cli/issues/11814",
        "B",
    ),
    Rule(
        "missing-reasoning",
        reasoning.find_unsigned_calls,
        "Function call is missing a thought_signature",
        "https://ai.google.dev/gemini-api/docs/thought-signatures",
        when=on.is_gemini_3_or_later,
    ),
    Rule(
        "empty-content",
        layout.find_empty_messages,
        "contents.parts must not be empty; must include at least one parts field",
        "https://github.com/google-gemini/gemini-cli/pull/317",
        "B",
    ),
    Rule(
        "bad-last-message",
        layout.find_trailing_assistant_message,
        "Requests ending with a model turn are not supported",
        "https://github.com/LibreChat-AI/agents/pull/323",
        "B",
        when=on.rejects_gemini_prefill,
    ),
    Rule(
        "mixed-result-turn",
        pairing.find_mixed_result_turns,
        "",
        "https://github.com/anomalyco/opencode/pull/43479",
        "C",
        contested=True,
    ),
)

PROFILES = (Profile("gemini", list_dialects("google"), _GEMINI_RULES, "gemini-3.6-flash"),)
