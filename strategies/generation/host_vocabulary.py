"""The forms of the host-specific situations, and the selection of those that one release of a real host reads."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain, count, zip_longest
from typing import NamedTuple

from turncheck.strategies.lanes import injectors
from turncheck.strategies.lanes.base import ItemInjector
from turncheck.strategies.lanes.host import HostVocabulary
from turncheck.strategies.lanes.injectors import NumberAllocator
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.notation import parse_rows
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Row
from turncheck.strategies.scripts.stored_prefix import count_stored_entries


class Forms(NamedTuple):
    situation: str
    #: An identifier or a string literal in the request-building code of each host that has these forms, or "" for all.
    source_token: str
    #: Steps in the notation, the most typical first.
    notations: Sequence[str]


_SKILL, _VOICE = "N<skill-prompt>:by-user", "N<live-delegation>"
_CUT_THOUGHT = "[M R:unsigned]:aborted:interrupted"
FORMS = (
    Forms("steering", "wrapSteeringForModel", ("[Ca] Oa U:steering", "(U U I):steering", "I:steering")),
    Forms("rich-text", "richText", ("U:rich-text", "(U I):rich-text:rich-image", "U:rich-text:steering")),
    Forms("rich-text", "richText", ("U:rich-text:rich-skill", "U:rich-text:rich-model", "U:rich-text:rich-tags")),
    Forms("rich-text", "richText", ("U:rich-text:rich-blank-line:steering",)),
    Forms("attribution", "attribution", ("U:by-agent:synthetic", "N:by-user", "U:by-agent", "S:by-user")),
    Forms("file-mention", "fileMention", ("U A", "U (A I)", 'U (A A"")')),
    Forms("python-run", "pythonExecution", ("P", "P:failed", "P:excluded", "P:cancelled:silent")),
    Forms("hook-message", "hookMessage", ("H", "(H I)")),
    Forms("shell-image", "stripImagesFromMessage", ("(B I)",)),
    Forms("truncated-output", "formatOutputNotice", ("B:truncated:output-meta", "P:truncated:output-meta")),
    Forms("truncated-output", "fullOutputPath", ("B:truncated:output-file",)),
    Forms("truncated-output", "fullOutputError", ("B:truncated:output-error",)),
    Forms("agent-message", "irc:incoming", ("N<irc:incoming>", "(N<irc:incoming> I)")),
    Forms("skill-prompt", "skill-prompt", (_SKILL, "(N<skill-prompt> I):by-user", "N<skill-prompt>:hidden")),
    Forms(
        "skill-prompt",
        "argsRichText",
        (f"{_SKILL}:rich-text", f"{_SKILL}:steering", "(N<skill-prompt> I):by-user:rich-body"),
    ),
    Forms("side-prompt", "COLLAB_PROMPT_MESSAGE_TYPE", ("N<collab-prompt>:by-user", "(N<collab-prompt> I):by-user")),
    Forms("side-prompt", "isExcludedFromContext", ("N<collab-prompt>:by-user:out-of-context",)),
    Forms("side-prompt", "btw-inject", ("N<btw-inject>:by-user", "N<btw-inject>:by-user:in-call")),
    Forms("voice-call", "live-delegation", (_VOICE,)),
    Forms(
        "voice-call",
        "live-ended",
        (
            f"{_VOICE}:spoken-turns [M] U",
            f"{_VOICE}:while-busy [M] U:in-call [M] N<live-ended>:hidden",
            "N<live-ended>:hidden",
            "K:in-call U",
        ),
    ),
    Forms(
        "interrupted-thinking",
        "interrupted-thinking",
        (
            f"{_CUT_THOUGHT} N<interrupted-thinking>:hidden",
            '[R:unsigned M""]:aborted:interrupted N<interrupted-thinking>:hidden',
        ),
    ),
    Forms(
        "interrupted-thinking",
        "shakeRewriteAt",
        (f"{_CUT_THOUGHT} N<interrupted-thinking>:hidden:out-of-context:shaken",),
    ),
    Forms("media", "AudioContent", ("(U F:audio)", "[Ca] Oa:file", "U (A F:audio)")),
    Forms("media", "VideoReferenceContent", ("(U F:video)", "N<video-attachment>:hidden (U I I)", "U (A F:video)")),
    Forms("hidden-notice", "display", ("N:hidden",)),
    Forms("hidden-notice", "isExcludedFromContext", ("N:out-of-context",)),
    Forms("redacted-thinking", "", ("[R:redacted M]", "[R:redacted Ca] Oa", "[R:redacted]")),
    Forms("mixed-thinking", "", ("[R R:redacted M]", "[R:unsigned R:redacted Ca] Oa")),
    Forms("reasoning-metadata", "titles", ("[R:unsigned M]:reasoning-titles:from-openai",)),
    Forms("reasoning-metadata", "narration", ("[R Ca]:narration:from-anthropic Oa",)),
    Forms("reasoning-metadata", "carriesReasoning", ("[R:unsigned M]:raw-reasoning:from-gateway",)),
    Forms("provider-block", "anthropicServerTool", ("[Ca:web-search Oa:web-search M]", "[M I]")),
    Forms("provider-block", "AnthropicFallbackContent", ("[X:fallback M]",)),
    Forms("rewritten-history", "prunedAt", ("[R Ca] Oa:pruned [R M]", '[Ca] Oa"":image:pruned')),
    Forms("rewritten-history", "compactedAt", ("[R Ca] Oa:compacted [R M]",)),
    Forms("rewritten-history", "shakeRewriteAt", ("U:shaken [R M]", "B:shaken [R M]")),
    Forms("rewritten-history", "historyRewriteAt", ("K:rewritten [R M]",)),
    Forms("summary-variant", "renderHandoffSummaryContext", ("K:handoff", "(K I)", "K:archive")),
    Forms("summary-variant", "OpenAIResponsesHistoryPayload", ("K:native-summary",)),
    Forms("summary-variant", "retainedPrompts", ("K:retained-prompts",)),
    Forms("refusal", "isProviderRefusalMessage", ("[M]:error:refused",)),
    Forms("refusal", "assistant_stop_error", ("[Ca]:error Oa:error:not-executed",)),
    Forms("invalid-call", "", ("[Ca:misnamed] Oa:misnamed:error", "[M Ca Cb:misnamed] Oa Ob:misnamed:error")),
    Forms("invalid-call", vocabulary.PARSE_ERROR_KEY, ("[Ca:unparsed] Oa:error",)),
    Forms("tool-change", "additionalTools", ("S:tools-added",)),
    Forms("tool-change", "anthropicMessage", ("U S:controls",)),
    Forms("tool-change", "toolsAdded", ("S:tools-added", 'S"":tools-removed', 'S"":sections')),
    Forms("call-metadata", "namespace", ("[Ca]:namespace Oa",)),
    Forms("call-metadata", "customWireName", ("[Ca]:wire-name Oa",)),
    Forms(
        "message-item",
        "OpenAIResponsesHistoryPayload",
        (
            "[M:odd]#:native:split-item",
            "[R:unsigned M]#:native:lifted-item",
            "[R:unsigned Ca]#:native:lifted-item Oa",
        ),
    ),
    Forms("message-item", "final_answer", ("[M Ca]#:native:phase-commentary Oa [R M]#:native:phase-final",)),
    Forms("message-item", "partial_answer", ("[M M]#:native:phase-partial",)),
    Forms("message-item", "final_answer", ("[M:open-reasoning M]#:native:phase-commentary",)),
    Forms(
        "other-provider",
        "",
        ("[R:unsigned M C<functions.read:0>]:from-chat O<functions.read:0>", "[R M Ca]:from-gateway Oa"),
    ),
    Forms("icon-text", "", ("U:icon [R M:icon Ca] Oa:icon",)),
    Forms("tag-text", "", ("U:tags [M:tags Ca] Oa:tags",)),
    Forms(
        "inline-reasoning",
        "",
        (
            "[M:inline-reasoning]",
            "[M:inline-reasoning]:from-chat",
            "[M:inline-reasoning Ca]:from-google Oa",
            "[R M:inline-reasoning Ca] Oa",
        ),
    ),
)
#: The flags that can also be set on a row which the grammar generated: the situation, the source token and the rows.
_ROW_FLAGS = {
    "steering": ("steering", "wrapSteeringForModel", injectors.is_prompt),
    "rich-text": ("rich-text", "richText", injectors.is_prompt),
    "pruned": ("rewritten-history", "prunedAt", injectors.is_result),
    "from-chat": ("other-provider", "", injectors.is_answer),
}
#: Histories on which hosts treat models differently. Models with the same requests for all of them form a group.
MODEL_PROBES = (
    "U [R M Ca Cb] Oa:image Ob U N [R M] [M] S (U I)",
    "U:icon [R M Ca]:from-anthropic Oa:tags N [R M]:from-openai "
    "U [R:unsigned M:inline-reasoning]:from-chat (U F:audio) [M]",
)
#: Above the number of the opening prompt.
_FIRST_JOINED_NUMBER = 1_000
#: The number of notice types that one early case tries.
_NOTICES_PER_STEP = 12
_NOTATION_LABEL = re.compile(r"(?<=#)\d+|(?<=sig_)\d+|(?<=call_)[a-z]$|(?<=read:)0")
#: The notice types that the forms name. They are the host's own, so redaction keeps them.
FORM_NOTICE_TYPES = frozenset(re.findall(r"N<([^>]+)>", " ".join(text for forms in FORMS for text in forms.notations)))


def _insert_form(notation: str, rows: list[Row], allocate_number: NumberAllocator) -> list[Row]:
    """Return the step `rows` with the rows of `notation`: after a message between a call and its result, or last."""
    numbers: dict[str, str] = {}
    renumber = partial(_NOTATION_LABEL.sub, lambda label: numbers.setdefault(label[0], str(allocate_number())))
    new_rows = [
        row._replace(
            parts=tuple(
                part._replace(
                    text=renumber(part.text), call_id=renumber(part.call_id), signature=renumber(part.signature)
                )
                for part in row.parts
            ),
            item_id=row.item_id and f"msg_{allocate_number()}",
        )
        for row in parse_rows(notation)
    ]
    late_result_indexes = (
        index
        for index in range(2, len(rows))
        if rows[index].role == RESULT_ROLE and rows[index - 1].role not in (RESULT_ROLE, "assistant")
    )
    has_turn = any(row.role == "assistant" for row in new_rows)
    index = len(rows) if has_turn else next(late_result_indexes, len(rows))
    return [*rows[:index], *new_rows, *rows[index:]]


def join_forms(notations: Sequence[str]) -> list[Row]:
    """Return the steps `notations` as a history, with a prompt between two turns and an answer between two messages."""
    rows, allocate_number = parse_rows("U"), count(_FIRST_JOINED_NUMBER).__next__
    # Every step before one that must be loaded from a stored session is loaded too, and not executed.
    for notation in sorted(notations, key=lambda text: not count_stored_entries(parse_rows(f"U {text}"))):
        starts_with_turn, follows_turn = notation.startswith("["), rows[-1].role in ("assistant", RESULT_ROLE)
        separator = "" if starts_with_turn != follows_turn else "U" if starts_with_turn else "[M]"
        rows += _insert_form(f"{separator} {notation}", [], allocate_number)
    # A host replays some stored items only from its second request on.
    return rows + _insert_form("U [M] U" if rows[-1].role == "assistant" else "[M] U", [], allocate_number)


def _build_form_injector(situation: str, notation: str) -> ItemInjector:
    return ItemInjector(situation, bool, partial(_insert_form, notation))


def _build_text_injector(situation: str, transform_text: Callable[[str], str], index: int) -> ItemInjector:
    """Build an injector that applies `transform_text` to the default texts and arguments of row `index`."""

    def inject_item(rows: list[Row], allocate_number: NumberAllocator) -> list[Row]:
        parts = tuple(
            part._replace(text=vocabulary.transform_markers(part.text, transform_text))
            if part.kind != "file" and not part.subtype and vocabulary.is_default_text(part.text)
            else part
            for part in rows[index].parts
        )
        changed_rows = [*rows]
        changed_rows[index] = rows[index]._replace(parts=parts)
        return changed_rows

    return ItemInjector(situation, bool, inject_item)


def _iter_row_injectors(source_tokens: Collection[str]) -> Iterator[ItemInjector]:
    for flag, (situation, token, is_applicable) in _ROW_FLAGS.items():
        if not token or token in source_tokens:
            yield from injectors.build_flag_injectors(situation, is_applicable, [flag])
    for situation in ("icon-text", "tag-text"):
        transform_text = vocabulary.REWRITTEN_TEXTS[situation].variations[-1]
        yield from (_build_text_injector(situation, transform_text, index) for index in (0, -1))


def select_vocabulary(source_tokens: Collection[str], notice_types: Sequence[str]) -> HostVocabulary:
    """Return the vocabulary of a host whose request-building code has `source_tokens`.

    `notice_types` are the types that the host sends anywhere in its source.
    """
    forms = [
        (situation, notation)
        for situation, token, notations in FORMS
        if not token or token in source_tokens
        for notation in notations
    ]
    notice_forms = [
        ("host-notice", f"N<{notice_type}>{flags}") for notice_type in notice_types for flags in (":hidden", "")
    ]
    all_injectors = (
        *_iter_row_injectors(source_tokens),
        *(_build_form_injector(*form) for form in (*forms, *notice_forms)),
    )
    situations = frozenset(injector.situation for injector in all_injectors)
    starts = range(0, len(notice_types), _NOTICES_PER_STEP)
    forms += [
        (
            "host-notice",
            " ".join(f"N<{notice_type}>:hidden" for notice_type in notice_types[start:][:_NOTICES_PER_STEP]),
        )
        for start in starts
    ]
    notations_by_situation = ([notation for name, notation in forms if name == situation] for situation in dict(forms))
    notations = filter(None, chain.from_iterable(zip_longest(*notations_by_situation)))
    return HostVocabulary(situations, tuple(notice_types), all_injectors, tuple(notations))
