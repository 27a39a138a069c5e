"""Each provider rule on a violating history and the nearest valid one, and histories that no rule may reject."""

from dataclasses import replace

import pytest

from turncheck import parse
from turncheck.oracles import violations
from turncheck.oracles.providers import BUILT_IN, PROFILES, Request
from turncheck.strategies.lanes import LANES


def build_id_notation(length):
    return f"U [C<{'x' * length}>] O<{'x' * length}>"


def edit_entry(index, **fields):
    return lambda history: [*history[:index], {**history[index], **fields}, *history[index + 1 :]]


def drop_entries(*indices):
    return lambda history: [entry for index, entry in enumerate(history) if index not in indices]


def edit_thinking(history):
    thinking, *rest = history[1]["content"]
    return edit_entry(1, content=[{**thinking, "thinking": "edited"}, *rest])(history)


def edit_blocks(index, change):
    return lambda history: edit_entry(index, content=change(history[index]["content"]))(history)


def build_cached_blocks(*ttls):
    return [{"type": "text", "text": "x", "cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in ttls]


SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]
CACHE_POINT = {"cachePoint": {"type": "default"}}
AUDIO = {"type": "input_audio", "input_audio": {"data": "AA", "format": "mp3"}}
EMPTY = [{"type": "text", "text": ""}]
TRUNCATED_CALL = {"id": "call_a", "type": "function", "function": {"name": "read", "arguments": '{"path": "a'}}
EDITED_THINKING = {"change": edit_thinking}
OPUS, FABLE = {"model": "claude-opus-4-6"}, {"model": "claude-fable-5-1"}
SPLIT = "U [Ca* Cb] (Oa) (Ob)"

# Profile, rule, a violating history, a valid history, and extra request fields. With `change`, the violating history is
# the result of applying `change` to the first one.


def declare_gemini_tool(field, item_schema):
    schema = {"type": "object", "properties": {"paths": {"type": "array", "items": item_schema}}}
    return {"tools": [{"functionDeclarations": [{"name": "read", field: schema}]}]}


RULES = [
    ("openai-responses", "orphan-result", "U Oa", "U Ca Oa", {}),
    ("openai-responses", "missing-result", "U Ca U", "U Ca Oa U", {}),
    ("openai-responses", "dangling-reasoning", "U R# U", "U R# M# U", {}),
    ("openai-responses", "dangling-reasoning", "U R# M U", "U R# M# U", {}),
    ("openai-responses", "dangling-reasoning", "U R# M# M# U", "U R# M# M# U", {"change": drop_entries(2)}),
    ("openai-responses", "missing-reasoning", "U R# Ca# Oa", "U Ca Oa", {"change": drop_entries(1)}),
    ("openai-responses", "bad-call-id", build_id_notation(65), build_id_notation(64), {}),
    ("openai-responses", "bad-call-id", build_id_notation(0), build_id_notation(1), {}),
    ("openai-responses", "duplicate-item-id", "U M# U M#", "U M# U M#", {"change": edit_entry(3, id="msg_200")}),
    ("openai-responses", "bad-item-id", "U Ca Oa", "U Ca Oa", {"change": edit_entry(1, id="call_1")}),
    ("openai-responses", "unstored-reasoning", "U R#:unsigned M# U", "U R# M# U", {"store": False}),
    *(("responses-strict", "run-order", bad, "U R M M Ca Oa", {}) for bad in ("U R R", "U M R", "U Ca R", "U Ca M")),
    ("responses-run-order", "run-order", "U R M R M U", "U R M U R M", {}),
    ("responses-strict", "orphan-result", "U Ca Ob", "U Ca Oa", {}),
    ("responses-strict", "misplaced-result", "U Ca U Oa", "U Ca Oa U", {}),
    ("responses-strict", "missing-result", "U Ca Cb Ob", "U Ca Cb Oa", {}),
    ("responses-strict", "duplicate-result", "U Ca Oa Oa", "U Ca Oa", {}),
    ("responses-strict", "duplicate-call-id", "U Ca Oa Ca Oa", "U Ca Oa Cb Ob", {}),
    ("responses-strict", "bad-call-id", build_id_notation(0), build_id_notation(1), {}),
    ("responses-strict", "duplicate-item-id", "U M# U M#", "U M# U M#", {"change": edit_entry(3, id="msg_200")}),
    ("responses-strict", "opaque-reasoning", "U R:no-text M", "U R M", {}),
    ("responses-strict", "opaque-reasoning", "U R:summary M", "U R:unsigned M", {}),
    ("responses-strict", "no-user-message", "S M", "S M U", {}),
    ("deepseek-responses", "orphan-result", "U Oa", "U R Ca Oa", {}),
    ("deepseek-responses", "misplaced-result", "U R Ca S Oa", "U R Ca Oa S", {}),
    ("deepseek-responses", "misplaced-result", "M Ca M Cb Oa Ob U", "M M Ca Cb Oa Ob U", {}),
    ("deepseek-responses", "missing-result", "U R Ca U", "U R Ca Oa U", {}),
    ("deepseek-responses", "missing-reasoning", "U R Ca Oa Cb Ob", "U R Ca Cb Oa Ob", {}),
    *(
        row
        for profile in ("openai-chat", "deepseek-chat", "mistral-chat", "host-messages")
        for row in (
            (profile, "orphan-result", "U Oa", "U [R Ca] Oa", {}),
            (profile, "missing-result", "U [R Ca] U", "U [R Ca] Oa U", {}),
            (profile, "misplaced-result", "U [R Ca] U Oa", "U [R Ca] Oa U", {}),
        )
    ),
    *(
        (profile, "duplicate-result", "U [Ca] Oa Oa", "U [Ca] Oa", {})
        for profile in ("openai-chat", "mistral-chat", "host-messages")
    ),
    ("host-messages", "duplicate-call-id", "U [Ca Ca] Oa Oa", "U [Ca Cb] Oa Ob", {}),
    ("openai-chat", "bad-call-id", build_id_notation(41), build_id_notation(40), {}),
    ("openai-chat", "bad-call-id", build_id_notation(65), build_id_notation(40), {}),
    ("openai-chat", "empty-content", "U [] U", 'U [M""] U', {}),
    ("openai-chat", "empty-content", "U [Ca] Oa", "U [Ca] Oa", {"change": edit_entry(1, content=[])}),
    *(
        (
            "openai-chat",
            "empty-text-part",
            "U [Ca] Oa",
            "U [Ca] Oa",
            {**OPUS, "change": edit_entry(index, content=EMPTY)},
        )
        for index in (0, 2)
    ),
    ("openai-chat", "bad-arguments", "U [Ca] Oa", "U [Ca] Oa", {"change": edit_entry(1, tool_calls=[TRUNCATED_CALL])}),
    ("bedrock", "empty-error-result", 'U [Ca] Oa"":error', 'U [Ca Cb] (Oa"" Ob:error)', {}),
    (
        "openai-responses",
        "duplicate-item-id",
        "U M# U M#",
        "U M# U M#",
        {"model": "grok-4.3", "change": edit_entry(3, id="msg_200")},
    ),
    ("openai-chat", "empty-content", "U [M] U", "U [M] U", {"change": edit_entry(1, content=[])}),
    *(
        (profile, "empty-tool-calls", "U [R M]:empty-calls U", "U [R M] U", {})
        for profile in ("openai-chat", "deepseek-chat")
    ),
    ("deepseek-chat", "duplicate-call-id", "U [R Ca Ca] Oa Oa", "U [R Ca Cb] Oa Ob", {}),
    ("deepseek-chat", "duplicate-call-id", "U [R Ca] Oa [R Ca] Oa", "U [R Ca] Oa [R Cb] Ob", {}),
    ("deepseek-chat", "missing-reasoning", "U [Ca] Oa", "U [R Ca] Oa", {}),
    ("deepseek-chat", "missing-reasoning", "U [M] U", "U [R M] U", {}),
    *((profile, "empty-content", "U [] U", "U [R M] U", {}) for profile in ("deepseek-chat", "mistral-chat")),
    ("mistral-chat", "misplaced-result", "U [Ca] [Cb] Oa Ob", "U [Ca Cb] Oa Ob", {}),
    ("mistral-chat", "duplicate-call-id", "U [Ca Ca] Oa Oa", "U [Ca Cb] Oa Ob", {}),
    ("mistral-chat", "bad-call-id", "U [C<null>] O<null>", "U [Ca] Oa", {}),
    ("mistral-chat-v11", "bad-call-id", "U [Ca] Oa", build_id_notation(9), {}),
    ("mistral-chat", "bad-first-message", "[M]:prefix", "[M] U", {}),
    ("mistral-chat", "bad-first-message", "[Ca] Oa", "S [Ca] Oa", {}),
    ("mistral-chat", "bad-last-message", "U [M]", "U [M]:prefix", {}),
    ("mistral-chat", "misplaced-system", "U [M] S U", "U [M] U S", {}),
    ("mistral-chat", "role-alternation", "U [Ca] Oa U", "U [Ca] Oa [M] U", {"enable": True}),
    ("anthropic", "orphan-result", "Oa", "U [Ca] Oa", {}),
    ("anthropic", "missing-result", "U [Ca] U", "U [Ca] (Oa U)", {}),
    ("anthropic", "misplaced-result", "U [Ca] (U Oa)", "U [Ca] (Oa U)", {}),
    ("anthropic", "duplicate-result", "U [Ca] (Oa Oa)", "U [Ca] Oa", {}),
    ("anthropic", "duplicate-call-id", "U [Ca Ca] Oa Oa", "U [Ca] Oa", {}),
    ("anthropic", "duplicate-call-id", "U [Ca] Oa [Ca] Oa", "U [Ca] Oa [Cb] Ob", {}),
    ("anthropic", "bad-call-id", "U [C<f.x:0>] O<f.x:0>", "U [C<f_x_0>] O<f_x_0>", {}),
    *(("anthropic", "empty-content", bad, "U [Ca] Oa", {}) for bad in ('U [M"" Ca] Oa', 'U""', "()")),
    ("anthropic", "empty-content", "U [M] U", "U [M] U", {"change": edit_entry(1, content=" ")}),
    ("anthropic", "dangling-reasoning", "U [R] U", "U [R M] U", {}),
    ("anthropic", "missing-reasoning", "U [Ca] Oa", "U [R Ca] Oa [Cb] Ob", {"thinking": {"type": "enabled"}}),
    ("anthropic", "modified-reasoning", "U [R Ca] Oa", "U [R Ca] Oa", EDITED_THINKING),
    (
        "anthropic",
        "stale-reasoning",
        "U [R M] U",
        "U [M] U",
        {**FABLE, "enable": True, "change": edit_entry(0, content="edited")},
    ),
    ("anthropic", "bad-last-message", "U [M]", "U [M] U", OPUS),
    ("anthropic", "misplaced-system", "U S U", "U S [M] U", {}),
    ("anthropic", "misplaced-system", "U S [M] U", "U [M] U", OPUS),
    ("gemini", "orphan-result", "Oa", "U [Ca*] Oa", {}),
    ("gemini", "missing-result", "U [Ca* Cb] Oa", "U [Ca* Cb] (Oa Ob)", {}),
    ("gemini", "misplaced-result", SPLIT, "U [Ca* Cb] (Oa Ob)", {}),
    ("gemini", "misplaced-result", "U [Ca*] U Oa", "U [Ca*] Oa U", {}),
    ("gemini", "bad-first-message", "[Ca*] Oa", "U [Ca*] Oa", {}),
    ("gemini", "missing-reasoning", "U [Ca] Oa", "U [Ca* Cb] (Oa Ob)", {"model": "gemini-3-flash-preview"}),
    ("gemini", "empty-content", "U [] U", 'U [M""] U', {}),
    ("gemini", "bad-last-message", "U [M]", "U [M] U", {"model": "gemini-3.6-flash"}),
    ("gemini", "bad-tool-schema", "U", "U", {"bad_settings": declare_gemini_tool("parameters", {"const": 1})}),
    ("gemini", "mixed-result-turn", "U [Ca*] (Oa U)", "U [Ca*] Oa U", {}),
    ("bedrock", "orphan-result", "U [M] Oa", "U [Ca] Oa", {}),
    ("bedrock", "missing-result", "U [Ca Cb] Oa", "U [Ca Cb] (Oa Ob)", {}),
    ("bedrock", "misplaced-result", SPLIT, "U [Ca Cb] (Oa Ob)", {"also": "role-alternation"}),
    ("bedrock", "misplaced-result", "U [Ca] U [M] Oa", "U [Ca] Oa [M] U", {}),
    ("bedrock", "duplicate-result", "U [Ca] (Oa Oa)", "U [Ca] Oa", {}),
    ("bedrock", "duplicate-call-id", "U [Ca Ca] Oa Oa", "U [Ca] Oa", {}),
    ("bedrock", "bad-call-id", "U [C<a b>] O<a b>", "U [C<a_b>] O<a_b>", {}),
    ("bedrock", "bad-call-id", "U [C<a.b>] O<a.b>", "U [C<a_b>] O<a_b>", OPUS),
    *(("bedrock", "empty-content", bad, "U [M] U", {}) for bad in ("U [] U", 'U""')),
    ("bedrock", "missing-tool-config", "U [Ca] Oa", "U [M] U", {"toolConfig": None}),
    ("bedrock", "mixed-result-turn", "U [Ca] (Oa U)", "U [Ca] Oa [M] U", {"modelId": "meta.llama3-70b"}),
    ("bedrock", "bad-first-message", "[M] U", "U [M] U", {"modelId": "amazon.nova-pro-v1:0"}),
    ("bedrock", "bad-last-message", "U [M]", "U [M] U", {"modelId": "us.anthropic.claude-sonnet-4-6"}),
    ("bedrock", "role-alternation", "U U", "(U U)", {}),
    ("bedrock", "dangling-reasoning", "U [R] U", "U [R M] U", OPUS),
    (
        "bedrock",
        "modified-reasoning",
        "U [R R Ca] Oa",
        "U [R Ca] Oa",
        {**OPUS, "change": lambda history: edit_entry(1, content=history[1]["content"][1:])(history)},
    ),
    *(
        (profile, "bad-schema", "U R Ca Oa", "U R Ca Oa", {"change": edit_entry(2, arguments={})})
        for profile in ("openai-responses", "deepseek-responses")
    ),
    *(
        (profile, "bad-schema", "U [R Ca] Oa", "U [R Ca] Oa", {"change": edit_entry(2, content=[AUDIO])})
        for profile in ("openai-chat", "deepseek-chat")
    ),
    (
        "anthropic",
        "bad-schema",
        "U [Ca] Oa",
        "U [Ca] Oa",
        {"change": edit_blocks(1, lambda old: [{**old[0], "input": "{}"}])},
    ),
    ("bedrock", "bad-schema", "U", "U", {"change": edit_entry(0, content=[{"image": {"source": {"bytes": "AA"}}}])}),
    (
        "gemini",
        "bad-schema",
        "U [Ca*] Oa",
        "U [Ca*] Oa",
        {
            "change": lambda history: edit_entry(
                1, parts=[{"functionCall": {**history[1]["parts"][0]["functionCall"], "args": "{}"}}]
            )(history)
        },
    ),
    ("openai-chat", "misplaced-system", "S U", "U", {"model": "o1-mini"}),
    ("openai-chat", "unsupported-content", "U", "U", {"model": "gpt-5-mini", "change": edit_entry(0, content=[AUDIO])}),
    ("anthropic", "orphan-result", "U [M] U", "U [M] U", {"change": edit_entry(1, content=SEARCH[1:])}),
    ("anthropic", "missing-result", "U [M] U", "U [M] U", {"change": edit_entry(1, content=SEARCH[:1])}),
    (
        "anthropic",
        "missing-result",
        "U [Ca] (Oa U)",
        "U [Ca] (Oa U)",
        {"change": edit_blocks(1, lambda old: [SEARCH[0], *old])},
    ),
    ("anthropic", "empty-content", "U [] U", "U []", {}),
    *((profile, "unsigned-thinking", "U [R:unsigned M] U", "U [R M] U", OPUS) for profile in ("anthropic", "bedrock")),
    *(
        (
            "anthropic",
            "too-many-cache-markers",
            "U",
            "U",
            {**settings, "change": edit_entry(0, content=build_cached_blocks(*ttls))},
        )
        for settings, ttls in (
            ({}, ["5m"] * 5),
            ({"tools": build_cached_blocks("5m"), "system": build_cached_blocks("5m")}, ["5m"] * 3),
        )
    ),
    (
        "anthropic",
        "too-many-cache-markers",
        "U",
        "U:cache",
        {
            "system": build_cached_blocks(*["5m"] * 3),
            "cache_control": {"type": "ephemeral"},
            "change": lambda history: [{"role": "user", "content": build_cached_blocks("5m")}, *history],
        },
    ),
    (
        "anthropic",
        "too-many-cache-markers",
        "U [Ca] Oa",
        "U [Ca] Oa",
        {"change": edit_blocks(2, lambda old: [{**old[0], "content": build_cached_blocks(*["5m"] * 5)}])},
    ),
    ("bedrock", "too-many-cache-markers", "U:cache", "U", {**OPUS, "system": [CACHE_POINT] * 4}),
    ("anthropic", "cache-marker-order", "U:cache-hour", "U:cache", {"tools": build_cached_blocks("5m")}),
    ("anthropic", "cache-marker-order", "U:cache [M] U:cache-hour", "U:cache-hour [M] U:cache", {}),
    ("anthropic", "cache-marker-order", "U", "U", {"change": edit_entry(0, content=build_cached_blocks("5m", "1h"))}),
    *(
        ("anthropic", "bad-last-message", "U [M]", "U [M] U", {"model": f"claude-{name}"})
        for name in ("fable-5-1", "haiku-5-5", "mythos-preview")
    ),
    *(
        ("anthropic", "misplaced-system", "U S [M] U", "U [M] U", {"model": f"claude-{name}"})
        for name in ("3-7-sonnet-20250219", "sonnet-4-20250514", "sonnet-5")
    ),
]

NOT_RULES = {
    "openai-responses": [
        *(
            "U R# R# M# U",
            "U Ca S Oa",
            "U M M U",
            "U Ca# Oa",
            'U M""',
            "U C<a.b:0> O<a.b:0>",
            "U Ca Oa Ca Oa",
            "U Ca Oa Oa",
            "U Ca M Oa",
        ),
        ("Oa", {"previous_response_id": "resp_1"}),
        ("Oa", {"conversation": "conv_1"}),
        ("U R M U", {"store": False}),
        ("U R# U", {"store": False}),
        ("U Ca U", {"change": edit_entry(1, **{"async": True})}),
        ("U Ca Oa", {"change": edit_entry(2, call_id=None)}),
        ("U Oa", {"change": lambda history: [{"type": "item_reference", "id": "fc_1"}, history[1]]}),
        (
            "U R# U",
            {"change": lambda history: [*history[:2], {"type": "web_search_call", "id": "ws_1"}], "alone": True},
        ),
    ],
    "responses-strict": [
        "U Ca U",
        "U R U",
        "U Ca Cb Ob Oa",
        build_id_notation(65),
        ("Oa", {"previous_response_id": "resp_1"}),
    ],
    "deepseek-responses": ["R R Ca Cb Oa Ob U", "U Ca Oa U", ("U Ca Oa", {"reasoning": {"effort": "none"}})],
    "openai-chat": ["[M] U", 'U [M""] U', "U [Ca] Oa [Ca] Oa", "U S U", "U [Ca] Oa U", ("U [Ca] Oa", {"tools": None})],
    "deepseek-chat": [
        *('U [R"" Ca] Oa', 'U [R M"" Ca] Oa', "U U", "U [R M]"),
        *(
            ("U [Ca] Oa", off)
            for off in ({"thinking": {"type": "disabled"}}, {"model": "deepseek-chat"}, {"tools": None})
        ),
    ],
    "mistral-chat": [
        "U U",
        "U [M] [M] U",
        "U S",
        "U [Ca Cb] Ob Oa",
        "U [Ca] Oa [Ca] Oa",
        "U [M Ca] Oa",
        "U [Ca] Oa U",
        ("U [Ca] Oa", {"change": edit_entry(1, content=[])}),
    ],
    "anthropic": [
        *(
            "U U",
            "[M] U",
            "U [Ca Cb] Ob Oa",
            'U [Ca] Oa""',
            "U S S",
            "U [Ca] [Cb] (Oa Ob)",
            "U [M]",
            "U [Ca] Oa",
        ),
        (
            "U [M Ca] Oa",
            {
                "change": lambda history: edit_entry(
                    1, content=[{"type": "text", "text": " "}, history[1]["content"][1]]
                )(history)
            },
        ),
        (
            "U [M]",
            {
                **OPUS,
                "change": edit_entry(
                    1, content=[{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}]
                ),
            },
        ),
        ("U [M]", {"model": "claude-sonnet-4-5-20250929"}),
        ("U S [M] U", {"model": "claude-sonnet-5-5"}),
        ("U [R:unsigned M] U", {"model": "deepseek-v4-flash"}),
        ("U [M] U", {"change": edit_entry(1, content=SEARCH)}),
        ("U [Ca] Oa", {"change": edit_blocks(1, lambda old: [SEARCH[0], *old])}),
        ("U", {"change": edit_entry(0, content=build_cached_blocks("1h", "1h", "5m", "5m"))}),
        ("U [Ca] Oa [M] U", {"thinking": {"type": "enabled"}}),
        ("U [Ca] Oa", {"thinking": {"type": "adaptive"}}),
        ("U [R M] U", {**FABLE, "change": edit_entry(0, content="edited")}),
    ],
    "gemini": [
        ("U", declare_gemini_tool("parametersJsonSchema", {"const": 1})),
        ("U", declare_gemini_tool("parameters", {"type": "object", "properties": {"const": {"type": "string"}}})),
        *(
            "U [Ca*] [Cb*] (Oa Ob)",
            "U [Ca*] Oa U",
            'U [M""] U',
            "U [C<> C<>] (O<> O<>)",
            "[M] U",
            "U [M] [Ca*] Oa",
            "U [M]",
        ),
        ("U [Ca] Oa [M] U", {"model": "gemini-3-pro"}),
        ("U [Ca] Oa", {"model": "gemini-2.5-pro"}),
    ],
    "bedrock": [
        *(("[M] U", {"modelId": model}) for model in ("anthropic.claude-sonnet-4-6", "qwen.qwen3", "unknown")),
        ("U [Ca] (Oa U)", {"modelId": "amazon.nova-pro-v1:0"}),
        ("U [M]", {"modelId": "amazon.nova-2-lite-v1:0"}),
        "U [Ca Oa M] U",
        ("(U U)", {"change": edit_entry(0, content=[{"text": " "}, {"text": "hi"}])}),
    ],
}


def build_request(profile, notation, extra, *, change):
    lane = LANES[PROFILES[profile].lanes[0]]
    original = parse(notation, lane)
    history = extra["change"](original) if change and "change" in extra else original
    body = {"tools": [{}], "toolConfig": {"tools": []}, **extra, **(extra.get("bad_settings", {}) if change else {})}
    return Request(
        lane.parse_history(history), body, before=None if extra.get("alone") else lane.parse_history(original)
    )


def find_violated_rules(profile, rule, notation, extra, *, change):
    configured_profile = PROFILES[profile].apply_overrides(enable=[rule] if extra.get("enable") else [])
    sent = build_request(profile, notation, extra, change=change)
    return [
        matched_rule
        for matched_rule in configured_profile.rules
        if replace(configured_profile, rules=(matched_rule,)).find_violations(sent)
    ]


@pytest.mark.parametrize(("profile", "rule", "bad", "good", "extra"), RULES)
def test_a_rule_rejects_its_violation_and_accepts_the_nearest_valid_history(profile, rule, bad, good, extra):
    assert {matched_rule.id for matched_rule in find_violated_rules(profile, rule, bad, extra, change=True)} - {
        extra.get("also")
    } == {rule}
    assert find_violated_rules(profile, rule, good, extra, change=False) == []


@pytest.mark.parametrize(
    ("profile", "case"), [(profile, case) for profile, cases in NOT_RULES.items() for case in cases]
)
def test_a_history_that_the_provider_accepts_passes(profile, case):
    notation, extra = (case, {}) if isinstance(case, str) else case
    assert find_violated_rules(profile, None, notation, extra, change=True) == []


def test_every_rule_of_every_profile_is_tested_and_has_its_source():
    def get_rule_key(rule):
        return rule.id, rule.check, rule.error

    tested = {
        get_rule_key(matched_rule)
        for profile, rule, bad, _, extra in RULES
        for matched_rule in find_violated_rules(profile, rule, bad, extra, change=True)
    }
    rules = [rule for profile in BUILT_IN for rule in profile.rules]
    assert [rule for rule in rules if get_rule_key(rule) not in tested or not rule.source or not rule.description] == []


def test_a_rule_with_weak_evidence_only_warns_unless_enabled():
    history = parse(build_id_notation(41), "chat")
    assert [fault.warning for fault in violations(history, "openai-chat")] == [True]
    assert [fault.warning for fault in violations(history, "openai-chat", enable=["bad-call-id"])] == [False]
