"""The registry of a history's features. Baselines and repros store the names, so they must not change.

A name without a leading `+` is a situation, which users can see and disable. A name that ends in `:` or `>=` takes an
argument, as in `+name:grep` and `+parts>=4`. A row's flags and role are also features, as `+FLAG` and `+ROLE`, and
so is each step of a script, as `+STEP`.
"""

from typing import Literal, NamedTuple

from turncheck.strategies.model.roles import (
    BRANCH_SUMMARY_ROLE,
    COMPACTION_SUMMARY_ROLE,
    HOOK_ROLE,
    MENTION_ROLE,
    NOTICE_ROLE,
    PYTHON_ROLE,
    SHELL_ROLE,
)


class Feature(NamedTuple):
    description: str
    #: For a situation, a transcript that contains it, in the notation.
    example: str = ""
    #: For a situation, the unscaled probability that the grammar selects it.
    weight: float = 0.5
    #: Caused by a crash, a race condition or invalid model output. No valid provider request contains it.
    is_malformed: bool = False
    #: Possible but infrequent. Findings that require it are labeled and sorted last; `--without rare` excludes it.
    is_rare: bool = False
    #: Excludes most other situations from its step, as each malformed or rare situation also does.
    is_exclusive: bool = False
    #: Present in almost every real conversation.
    is_common: bool = False
    #: Generated only for a real host whose source has it.
    is_host_specific: bool = False
    #: The row roles and the row flags that imply the feature.
    roles: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    #: The subtypes of calls that the client executes. These and the following subtypes imply the feature.
    client_calls: tuple[str, ...] = ()
    #: The subtypes of calls that the provider executes. The result, if the lane exposes one, is in the same entry.
    server_calls: tuple[str, ...] = ()
    #: The subtypes of parts of the kind `other` that a lane can serialize.
    items: tuple[str, ...] = ()
    #: The locations of a Chat message's reasoning, other than `reasoning_content`.
    reasoning_fields: tuple[str, ...] = ()
    #: The subtypes of files. A file without a subtype is an inline PDF.
    files: tuple[str, ...] = ()
    #: A regular expression that implies the feature if it matches a non-default text.
    text_pattern: str = ""
    #: The arguments of a `>=` feature.
    thresholds: tuple[int, ...] = ()


_WIDE_BATCH_IDS = "abcdefgh"
_LONG_ID = f"call_{'x' * 28}_0000001"
_HUGE_ID = f"call_{'x' * 437}_0000001"

_HOST_FEATURES = {
    "steering": Feature("a prompt that steers a running turn", "U [Ca] Oa U:steering", flags=("steering",)),
    "rich-text": Feature(
        "a prompt with pasted text or other atoms",
        "U:rich-text",
        flags=("rich-text", "rich-body", "rich-skill", "rich-image", "rich-model", "rich-tags", "rich-blank-line"),
    ),
    "attribution": Feature(
        "a prompt that the agent wrote, or a notice that the user wrote",
        "U [M] U:by-agent",
        flags=("by-agent", "by-user", "synthetic"),
    ),
    "file-mention": Feature("the files that a prompt mentions", "U A", roles=(MENTION_ROLE,)),
    "python-run": Feature("a Python run by the user", "U P", roles=(PYTHON_ROLE,)),
    "hook-message": Feature("a notice with the legacy role `hookMessage`", "U H", is_rare=True, roles=(HOOK_ROLE,)),
    "shell-image": Feature("a shell run whose output has an image", "U (B I)"),
    "truncated-output": Feature(
        "a run with a record of how its output was truncated",
        "U B:truncated:output-meta",
        flags=("output-meta", "output-file", "output-error"),
    ),
    "host-notice": Feature("a notice of a type that the host's source has", "U N<handoff>"),
    "agent-message": Feature("a message from another agent", "U N<irc:incoming>", flags=("type:irc:incoming",)),
    "skill-prompt": Feature("the prompt of a skill", "U N<skill-prompt>:by-user", flags=("type:skill-prompt",)),
    "side-prompt": Feature(
        "a prompt from a collaborator or from a side conversation",
        "U N<collab-prompt>:by-user",
        flags=("type:collab-prompt", "type:btw-inject"),
    ),
    "voice-call": Feature(
        "a request from a voice call, or the end of the call",
        "U N<live-delegation>",
        flags=("type:live-delegation", "type:live-ended", "in-call", "spoken-turns", "while-busy"),
    ),
    "interrupted-thinking": Feature(
        "the notice that replays the reasoning of an interrupted turn",
        "U [M R:unsigned]:aborted:interrupted N<interrupted-thinking>",
        flags=("type:interrupted-thinking",),
    ),
    "media": Feature("audio or video in a host's message", "(U F:audio)", flags=("type:video-attachment",)),
    "hidden-notice": Feature(
        "a notice that is not displayed, or not sent", "U N:hidden", flags=("hidden", "out-of-context")
    ),
    "redacted-thinking": Feature("redacted thinking in a host's message", "U [R:redacted M] U"),
    "reasoning-metadata": Feature(
        "reasoning that is marked as raw, as titles or as narration",
        "U [R M]:narration U",
        flags=("raw-reasoning", "reasoning-titles", "narration"),
    ),
    "provider-block": Feature(
        "a web search, a model fallback or an image in a host's assistant message",
        "U [X:fallback M] U",
        items=("fallback",),
    ),
    "rewritten-history": Feature(
        "a message that the host pruned or rewrote later",
        "U [Ca] Oa:pruned",
        flags=("pruned", "compacted", "shaken", "rewritten"),
    ),
    "summary-variant": Feature(
        "a handoff, or a compaction summary with images, retained prompts or the provider's own item",
        "K:handoff U",
        flags=("handoff", "retained-prompts", "archive", "native-summary"),
    ),
    "refusal": Feature(
        "a turn that the provider refused, or a call that never ran after an error",
        "U [M]:error:refused U",
        flags=("refused", "not-executed"),
    ),
    "invalid-call": Feature(
        "a tool name that providers reject, or arguments that did not parse", "U [Ca:misnamed] Oa:misnamed"
    ),
    "tool-change": Feature(
        "an instruction that changes the tools, the system prompt or the provider's controls",
        "U S:tools-added [M] U",
        flags=("tools-added", "tools-removed", "sections", "controls"),
    ),
    "call-metadata": Feature(
        "a call with a namespace or another wire name", "U [Ca]:namespace Oa", flags=("namespace", "wire-name")
    ),
    "message-item": Feature(
        "a Responses message with a phase, or whose native item has several parts or reasoning in tags",
        "U [M]#:native:split-item U",
        flags=("phase-commentary", "phase-partial", "phase-final", "split-item", "lifted-item"),
    ),
    "other-provider": Feature(
        "a turn by a Chat model, or by the same model through another provider",
        "U [R M]:from-chat U",
        flags=("from-chat", "from-gateway"),
    ),
    "icon-text": Feature("text with a private-use character, as icon fonts have", "U:icon"),
    "tag-text": Feature("text with a tag of a model's own markup", "U:tags"),
    "inline-reasoning": Feature("text that starts with reasoning in tags", "U [M:inline-reasoning] U"),
}

FEATURES = {
    "tool-call": Feature("an assistant turn calls a tool", "U [Ca] Oa", is_common=True),
    "parallel-calls": Feature("one turn makes several calls", "U [Ca Cb] Oa Ob", 0.7),
    "wide-batch": Feature(
        "one turn makes 8 calls or more",
        f"U [{' '.join('C' + name for name in _WIDE_BATCH_IDS)}] {' '.join('O' + name for name in _WIDE_BATCH_IDS)}",
        0.08,
        is_exclusive=True,
    ),
    "shuffled-results": Feature("results come in another order than their calls", "U [Ca Cb] Ob Oa", 0.8),
    "error-result": Feature("a result reports an error", "U [Ca] Oa:error"),
    "blank-result": Feature("a result has no text", 'U [Ca] Oa""', is_exclusive=True),
    "image-result": Feature("a result holds an image", "U [Ca] Oa:image"),
    "image-message": Feature("a user message or notice holds an image", "(U I)"),
    "notice": Feature("a `custom` message", "U N", 0.7, roles=(NOTICE_ROLE,)),
    "developer": Feature("a developer message (a system message on Pi)", "U S [M] U", roles=("developer", "system")),
    "shell": Feature("a shell run by the user", "U B", roles=(SHELL_ROLE,)),
    "summary": Feature("a compaction or branch summary", "K U", roles=(COMPACTION_SUMMARY_ROLE, BRANCH_SUMMARY_ROLE)),
    "interjection": Feature("the user speaks while a call is open", "U [Ca] U Oa"),
    "late-result": Feature("another message stands between a call and its result", "U [Ca] N Oa", 0.6),
    "distant-result": Feature(
        "a result comes after a later assistant turn", "U [Ca] U [M] U Oa", 0.4, is_exclusive=True
    ),
    "missing-result": Feature("a call has no result", "U [Ca] U", is_malformed=True),
    "repeated-result": Feature("a call has two results", "U [Ca] Oa Oa", is_malformed=True),
    "orphan-result": Feature("a result answers no earlier call", "U Oa", is_malformed=True),
    "reused-id": Feature("a later turn uses a call id again", "U [Ca] Oa [Ca] Oa", 0.9),
    "reused-id-in-turn": Feature("one turn uses a call id twice", "U [Ca Ca] Oa Oa", is_rare=True),
    "composite-id": Feature("an id of the form `call_…|fc_…`", "U [C<call_a|fc_a>] O<call_a|fc_a>", 0.9),
    "split-id": Feature(
        "ids that share their first half but not their second", "U [C<call_a|fc_a>] O<call_a|fc_b>", is_exclusive=True
    ),
    "long-id": Feature("an id longer than 40 characters", f"U [C<{_LONG_ID}>] O<{_LONG_ID}>", 0.7),
    "huge-id": Feature("an id of 100 characters or more", f"U [C<{_HUGE_ID}>] O<{_HUGE_ID}>", 0.2, is_rare=True),
    "renamed-id": Feature("an id that already ends in `_dup1`", "U [C<call_a_dup1>] O<call_a_dup1>", 0.4, is_rare=True),
    "odd-id": Feature("an id with punctuation, spaces or non-ASCII letters", "U [C<a.b:0>] O<a.b:0>"),
    "blank-id": Feature(
        "a call id that is empty or only whitespace", "U [C<>] O<>", 0.3, is_malformed=True, is_rare=True
    ),
    "blank-name": Feature(
        "a tool name that is empty or only whitespace",
        "U [Ca:nameless] Oa:nameless",
        0.3,
        is_malformed=True,
        is_rare=True,
    ),
    "signed-reasoning": Feature("reasoning with a signature or encrypted content", "U [R M] U", 0.8),
    "unsigned-reasoning": Feature("reasoning without one", "U [R:unsigned M] U", 0.7),
    "reasoning-only": Feature("a turn of reasoning alone", "U [R]:empty-string U"),
    "interleaved-reasoning": Feature("reasoning that is not first in its turn", "U [R Ca R Cb] Oa Ob"),
    "text-after-call": Feature("text that follows a call in its turn", "U [Ca M] Oa"),
    "empty-turn": Feature("an assistant message with no content", "U []:empty-string U", 0.3, is_exclusive=True),
    "blank-text": Feature(
        "text or reasoning that is empty or only whitespace", 'U [M""]:blocks U', 0.3, is_exclusive=True
    ),
    "odd-text": Feature("padded, multi-line, non-ASCII or very long text, or unusual arguments", "U:odd", 0.3),
    "aborted-turn": Feature("a turn that was aborted", "U [Ca]:aborted Oa U", flags=("aborted",)),
    "failed-turn": Feature("a turn that ended in an error", "U [M]:error U", flags=("error",)),
    "truncated-turn": Feature(
        "a turn cut off by the token limit, or stopped with calls open",
        "U [R M]:length U",
        flags=("length", "abandoned"),
    ),
    "model-switch": Feature("a turn written by another model", "U [R M]:from-anthropic U", 0.6),
    "native-replay": Feature(
        "a turn that carries OMP's `providerPayload`", "U [R M]#:native U", 0.8, flags=("native",)
    ),
    "item-ids": Feature("items that keep their server-issued ids", "U [R M]# U", 1.0),
    "block-content": Feature("content spelled as a list of blocks", "U:blocks", 0.9, flags=("blocks",)),
    "no-user-turn": Feature("the user says nothing, as when a notice starts a turn", "N", 0.3, is_rare=True),
    "long-transcript": Feature("more than 100 entries", "U" + " [M] U" * 50, 0.025),
    "custom-call": Feature(
        "a call of a custom tool, whose input is free text", "U [Ca:custom] Oa:custom", 0.2, client_calls=("custom",)
    ),
    "builtin-call": Feature(
        "a shell, patch or computer call that the client runs",
        "U [Ca:shell] Oa:shell",
        0.2,
        client_calls=("shell", "local-shell", "patch", "computer"),
    ),
    "legacy-call": Feature(
        "a `function_call` field and a `function` message",
        "U [Ca:legacy] Oa:legacy",
        0.1,
        is_rare=True,
        client_calls=("legacy",),
    ),
    "tool-search": Feature(
        "a search for tools, or tools that are added",
        "U [Ca:tool-search] Oa:tool-search",
        0.15,
        client_calls=("tool-search",),
        server_calls=("server-tool-search",),
        items=("added-tools",),
    ),
    "server-tool": Feature(
        "a search or code run by the provider",
        "U [Ca:code Oa:code M] U",
        0.2,
        server_calls=("web-search", "web-fetch", "file-search", "code", "advisor", "drawing"),
    ),
    "mcp-call": Feature(
        "the provider lists or calls an MCP server's tools",
        "U [Ca:mcp Oa:mcp M] U",
        0.15,
        server_calls=("mcp",),
        items=("mcp-tools",),
    ),
    "compaction": Feature(
        "the provider's own compaction item, or its trigger",
        "U [X:compaction M] U",
        0.15,
        items=("compaction", "compaction-trigger"),
    ),
    "item-reference": Feature(
        "a reference to an item that the provider stores", "U X:item-reference U", 0.1, items=("item-reference",)
    ),
    "file": Feature(
        "a message or result holds a document, audio or video",
        "(U F)",
        0.2,
        files=("url", "upload", "plain-text", "audio", "video"),
    ),
    "phase": Feature(
        "an assistant message has a `phase`", "U [M]:final-answer U", 0.2, flags=("final-answer", "commentary")
    ),
    "cache-marker": Feature(
        "a `cache_control` or `cachePoint` marker", "U:cache", 0.2, flags=("cache", "cache-minutes", "cache-hour")
    ),
    "mixed-thinking": Feature("visible and redacted thinking in one turn", "U [R R:redacted M] U", 0.15),
    "bare-result": Feature(
        "a result with no block at all", 'U [Ca] Oa"":no-block', 0.1, flags=("no-block", "no-content")
    ),
    "reasoning-field": Feature(
        "reasoning or a signature in a vendor's own Chat field",
        "U [R:reasoning M] U",
        0.2,
        flags=("extra-content",),
        reasoning_fields=("reasoning", "details", "chunk"),
    ),
    "emoji-run": Feature(
        "a long run of emoji, in which a cut can split a surrogate pair",
        "U:emoji [Ca Cb] Oa:emoji Ob:emoji-shifted [M] U:emoji-shifted",
        0.1,
    ),
    **{name: feature._replace(is_host_specific=True) for name, feature in _HOST_FEATURES.items()},
    "+result": Feature("a tool result", is_common=True),
    "+assistant": Feature("an assistant message", is_common=True),
    "+answer": Feature("an assistant message with text", is_common=True),
    "+id": Feature("a call id of a non-default form"),
    "+name": Feature("a non-default tool name"),
    "+result-name": Feature("a result with a non-default tool name"),
    "+server-result": Feature("the result of a call that the provider executes"),
    "+signed-call": Feature("a call with a signature"),
    "+hidden-reasoning": Feature("signed reasoning without text"),
    "+other": Feature("a part of an unknown type"),
    "+several-texts": Feature("a row with several text parts"),
    "+ends-in-turn": Feature("the last row is an assistant message"),
    "+padded": Feature("text with leading or trailing whitespace", text_pattern=r"\A\s|\s\Z"),
    "+lines": Feature("multi-line text", text_pattern=r"\n"),
    "+non-ascii": Feature("non-ASCII text", text_pattern=r"[^\0-\x7f]"),
    "+markup": Feature("text with `<` or `&`", text_pattern=r"[<&]"),
    "+cut": Feature("the params ask for a cut"),
    "+cut-at:": Feature("the role of the first row that a cut keeps"),
    "+fold": Feature("the params ask for a fold, or for a call to a proxy's tool"),
    "+fold:": Feature("a specific condition of a proxy's fold"),
    "+carrier": Feature("a summary replaces each folded range"),
    "+tamper:": Feature("a specific change to the request that a fence is given"),
    "+model:": Feature("a specific non-default model"),
    "+usage": Feature("the model reports more of the context window as used than the request takes"),
    "+setting:": Feature("a specific non-default request setting"),
    "+traffic:": Feature("a specific transport option or injected fault of a proxy's conversation"),
    "+name:": Feature("a specific tool name"),
    "+sort:": Feature("a specific part subtype"),
    "+blank:": Feature("blank text in a specific role or part kind"),
    "+odd:": Feature("unusual text in a specific role or part kind"),
    "+between:": Feature("a specific role between a call and its result"),
    "+opens:": Feature("the role of the first row, if it is not `user`"),
    "+twice:": Feature("consecutive rows of a specific role"),
    "+parts>=": Feature(
        "the number of parts",
        thresholds=(2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64, 100, 200, 400),
        is_common=True,
    ),
    "+turns>=": Feature("the number of assistant turns", thresholds=(2, 3), is_common=True),
    "+calls>=": Feature("the number of calls", thresholds=(2, 3), is_common=True),
    "+batch>=": Feature("the number of calls in one turn", thresholds=(3, 4, 5, 6, 16, 32)),
    "+id>=": Feature("the length of a call id", thresholds=(42, 65, 100)),
    "+text>=": Feature("the length of a text", thresholds=(100, 1000, 20000)),
}


def index_features(
    field: Literal["roles", "flags", "client_calls", "server_calls", "items", "reasoning_fields", "files"],
) -> dict[str, str]:
    """Return a mapping from each value in `field` to the name of the feature that declares it."""
    return {value: name for name, feature in FEATURES.items() for value in getattr(feature, field)}
