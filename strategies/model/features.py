"""Extraction of the features that `feature_registry` declares from a history's rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from turncheck.strategies.lanes import Lane, Messages
from turncheck.strategies.model import subtypes, vocabulary
from turncheck.strategies.model.feature_registry import FEATURES, index_features
from turncheck.strategies.model.host_features import extract_host_situations
from turncheck.strategies.model.roles import NOTICE_ROLE, RESULT_ROLE
from turncheck.strategies.model.rows import Part, Row, get_call_key, iter_parts, link_results

#: For each metric, the thresholds that define a feature: `+parts>=4` means 4 or more parts.
_COUNT_THRESHOLDS = {name.strip("+>="): feature.thresholds for name, feature in FEATURES.items() if feature.thresholds}
#: The feature of a history with more parts than a fault requires, unless the fault depends on size.
LARGE_INPUT_FEATURE = "+parts>=10"
#: The features of almost every real conversation.
COMMON_FEATURES = frozenset(
    f"{name}{argument}"
    for name, feature in FEATURES.items()
    if feature.is_common
    for argument in feature.thresholds or [""]
)
_TEXT_MATCHERS = {
    name: re.compile(feature.text_pattern).search for name, feature in FEATURES.items() if feature.text_pattern
}
_SITUATION_BY_ROLE = index_features("roles")
_SITUATION_BY_FLAG = index_features("flags")
_EMOJI_RUN = re.compile(r"[\U00010000-\U0010ffff]{16}")
_STANDARD_ID = re.compile(r"[A-Za-z0-9_|-]*[A-Za-z0-9]")
_RENAMED_ID = re.compile(r"_dup\d+(\||$)")


@lru_cache(maxsize=4096)
def _get_count_features(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"+{name}>={threshold}" for threshold in _COUNT_THRESHOLDS[name] if count >= threshold)


def drop_implied_features(features: frozenset[str]) -> frozenset[str]:
    """Return `features` with only the highest threshold of each metric."""
    counts = (
        [name for name in _get_count_features(metric, thresholds[-1]) if name in features]
        for metric, thresholds in _COUNT_THRESHOLDS.items()
    )
    return features.difference(*(names[:-1] for names in counts))


def _iter_id_features(part: Part, allows_missing_ids: bool) -> Iterator[str]:
    call_id = part.call_id
    if not call_id.partition("|")[0].strip() and not allows_missing_ids:
        yield "blank-id"
    if call_id.strip() and not vocabulary.is_default_id(call_id):
        yield "+id"
        if "|" in call_id:
            yield "composite-id"
        if len(get_call_key(part)) > 40:
            yield "long-id"
            yield from _get_count_features("id", len(get_call_key(part)))
        if len(get_call_key(part)) >= 100:
            yield "huge-id"
        if _RENAMED_ID.search(call_id):
            yield "renamed-id"
        if not _STANDARD_ID.fullmatch(call_id):
            yield "odd-id"


def _iter_part_features(part: Part, role: str, allows_missing_ids: bool) -> Iterator[str]:
    kind, is_blank = part.kind, not part.text.strip()
    if part.subtype in subtypes.SITUATION_BY_SUBTYPE:
        yield from (subtypes.SITUATION_BY_SUBTYPE[part.subtype], f"+sort:{part.subtype}")
    if kind == "file" or part.files:
        yield "file"
    if kind == "file" or (kind == "other" and part.subtype):
        return
    if kind in ("call", "result"):
        yield from _iter_id_features(part, allows_missing_ids or part.subtype == "legacy")
    if part.is_server_side:
        yield from ["+server-result"] * (kind == "result")
    elif kind == "call":
        yield "tool-call"
        if not part.name.strip():
            yield "blank-name"
        if part.name != vocabulary.TOOL_NAMES[0] and part.subtype in subtypes.USER_NAMED:
            yield from ("+name", f"+name:{'_'.join(part.name.split())}")
        if part.signature:
            yield "+signed-call"
    elif kind == "result":
        yield "+result"
        yield from (
            name
            for name, is_present in (
                ("error-result", part.error),
                ("image-result", part.images and part.subtype != "computer"),
            )
            if is_present
        )
    elif kind == "reasoning":
        yield "signed-reasoning" if part.signature else "unsigned-reasoning"
    elif kind != "text":
        yield "image-message" if kind == "image" else "+other"
        return
    if part.subtype and vocabulary.is_default_for_subtype(part):
        return
    if is_blank and kind == "result":
        yield "blank-result"
    elif is_blank and not (kind == "reasoning" and part.signature and not part.text):
        yield from ("blank-text", f"+blank:{role if kind == 'text' else kind}")
    elif is_blank:
        yield "+hidden-reasoning"
    elif not vocabulary.is_default_text(part.text):
        yield from (
            "odd-text",
            f"+odd:{role if kind == 'text' else kind}",
            *_get_count_features("text", len(part.text)),
        )
        yield from (name for name, matcher in _TEXT_MATCHERS.items() if matcher(part.text))
        if not part.text.isascii() and _EMOJI_RUN.search(part.text):
            yield "emoji-run"


@lru_cache(maxsize=16384)
def extract_row_features(row: Row, allows_missing_ids: bool = False) -> tuple[str, ...]:
    """Return the situations and secondary features that distinguish `row` from a default user message."""
    features = [feature for part in row.parts for feature in _iter_part_features(part, row.role, allows_missing_ids)]
    for flag in row.flags:
        features.append(f"+{'_'.join(flag.split())}")
        if flag in _SITUATION_BY_FLAG or flag.startswith("from-"):
            features.append(_SITUATION_BY_FLAG.get(flag, "model-switch"))
    if row.role in _SITUATION_BY_ROLE:
        features.append(_SITUATION_BY_ROLE[row.role])
    if row.role not in ("user", NOTICE_ROLE, RESULT_ROLE):
        features.append(f"+{row.role}")
    if row.item_id:
        features.append("item-ids")
    if row.role == "assistant" and row.has_part("text"):
        features.append("+answer")
    if len({part.subtype == "redacted" for part in row.get_parts("reasoning")}) > 1:
        features.append("mixed-thinking")
    if len(row.get_parts("text")) > 1:
        features.append("+several-texts")
    return tuple(features)


def _group_turns(rows: Sequence[Row], is_flat: bool) -> list[list[int]]:
    """Return the indexes in `rows` of each assistant turn. If `is_flat`, adjacent assistant rows form one turn."""
    turns: list[list[int]] = []
    for row_index, row in enumerate(rows):
        if row.role == "assistant":
            if is_flat and row_index and rows[row_index - 1].role == "assistant":
                turns[-1].append(row_index)
            else:
                turns.append([row_index])
    return turns


def _iter_turn_features(parts: list[Part], used_call_keys: set[str]) -> Iterator[str]:
    # Parts that the provider adds to a turn do not affect the order of the model's parts.
    parts = [part for part in parts if not (part.subtype and (part.is_server_side or part.kind == "other"))] or parts
    kinds = [part.kind for part in parts]
    if not kinds:
        yield "empty-turn"
    elif set(kinds) == {"reasoning"}:
        yield "reasoning-only"
    if "reasoning" in kinds[1:]:
        yield "interleaved-reasoning"
    if "call" not in kinds:
        return
    if "text" in kinds[kinds.index("call") :]:
        yield "text-after-call"
    ids = [part.call_id for part in parts if part.kind == "call" and part.call_id.strip()]
    keys = {call_id.partition("|")[0] or call_id for call_id in ids}
    if kinds.count("call") > 1:
        yield from ("parallel-calls", *_get_count_features("batch", kinds.count("call")))
        if kinds.count("call") >= 8:
            yield "wide-batch"
        if len(keys) < len(ids):
            yield "reused-id-in-turn" if len(set(ids)) < len(ids) else "split-id"
    if keys & used_call_keys:
        yield "reused-id"
    used_call_keys |= keys


def _iter_pairing_features(rows: Sequence[Row], turns: list[list[int]]) -> Iterator[str]:
    call_by_result = link_results(rows)
    counts = Counter(call_by_result.values())
    turn_by_row = {row_index: turn_index for turn_index, turn in enumerate(turns) for row_index in turn}
    if None in counts:
        yield "orphan-result"
    if any(call and count > 1 for call, count in counts.items()):
        yield "repeated-result"
    if any(
        part.kind == "call" and (row_index, part_index) not in counts and not part.is_server_side
        for row_index in turn_by_row
        for part_index, part in enumerate(rows[row_index].parts)
    ):
        yield "missing-result"
    previous_call = None
    message_roles = ["" if row.has_part("result") else row.role for row in rows]
    for (row_index, part_index), call in call_by_result.items():
        # A malformed request can contain a call outside any assistant turn.
        if call is None or call[0] not in turn_by_row or rows[row_index].parts[part_index].is_server_side:
            continue
        if rows[row_index].parts[part_index].call_id != rows[call[0]].parts[call[1]].call_id:
            yield "split-id"
        if previous_call and previous_call > call and turn_by_row[previous_call[0]] == turn_by_row[call[0]]:
            yield "shuffled-results"
        previous_call = call
        if intervening_roles := {*message_roles[turns[turn_by_row[call[0]]][-1] + 1 : row_index]} - {""}:
            yield from ("late-result", *(f"+between:{role}" for role in intervening_roles))
            yield from (
                name
                for name, role in (("interjection", "user"), ("distant-result", "assistant"))
                if role in intervening_roles
            )


def _iter_layout_features(rows: Sequence[Row], is_flat: bool) -> Iterator[str]:
    kinds = [part.kind for row in rows for part in row.parts]
    call_count = kinds.count("call")
    # An empty row counts as one part. So does each missing result, because a host inserts a stub for it.
    yield from _get_count_features(
        "parts", sum(len(row.parts) or 1 for row in rows) + max(0, call_count - kinds.count("result"))
    )
    yield from _get_count_features("calls", call_count)
    if len(rows) > 100:
        yield "long-transcript"
    roles = [RESULT_ROLE if row.parts and row.parts[0].kind == "result" else row.role for row in rows]
    if not any(map(vocabulary.is_user_turn, rows)):
        yield "no-user-turn"
    if roles and roles[0] != "user":
        yield f"+opens:{roles[0]}"
    if roles and roles[-1] == "assistant":
        yield "+ends-in-turn"
    repeated_roles = {role for role, next_role in pairwise(roles) if role == next_role}
    yield from (f"+twice:{role}" for role in repeated_roles - {RESULT_ROLE, "assistant" if is_flat else ""})


@lru_cache(maxsize=8)
def _get_notice_features(notice_types: tuple[str, ...]) -> frozenset[str]:
    return frozenset(f"+type:{notice_type}" for notice_type in notice_types)


def extract_features(rows: Sequence[Row], lane: Lane) -> frozenset[str]:
    """Return the features of each row in `rows`, and of the relations between the rows."""
    features: set[str] = set()
    for row in rows:
        features.update(extract_row_features(row, lane.allows_missing_ids))
    turns = _group_turns(rows, lane.is_flat)
    used_call_keys: set[str] = set()
    for turn in turns:
        features.update(
            _iter_turn_features([part for row_index in turn for part in rows[row_index].parts], used_call_keys)
        )
    if "tool-call" in features or "+result" in features:
        features.update(_iter_pairing_features(rows, turns))
    if isinstance(lane, Messages):
        features.update(*map(extract_host_situations, rows))
        if any(part.name != vocabulary.TOOL_NAMES[0] for _, part in iter_parts(rows, "result")):
            features.add("+result-name")
        if not features.isdisjoint(_get_notice_features(lane.vocabulary.notice_types)):
            features.add("host-notice")
    features.update(_iter_layout_features(rows, lane.is_flat), _get_count_features("turns", len(turns)))
    return frozenset(features)
