"""Mutations of a request body that a fence must detect."""

from collections.abc import Collection, Sequence

from turncheck.oracles.hosts.registry import strip_injected_text
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import History, Part, Row
from turncheck.strategies.shrinking.draft import Draft, RowCache

_MUTATIONS = ("lose-user-turn", "add-user-turn", "lose-result", "lose-call", "add-result", "add-call", "mispair-result")
#: Every `MUTATION:POSITION` combination, preceded by None, which leaves the body unchanged.
TAMPER_MODES = (None, *(f"{way}:{place}" for place in ("first", "last", "middle") for way in _MUTATIONS))
_UNKNOWN_CALL_ID = "call_tampered"


def get_tamper_target(mode: str) -> str:
    """Return the target of the tamper `mode`: `user-turn`, `call` or `result`."""
    return mode.partition(":")[0].partition("-")[2]


TAMPER_TARGETS = frozenset(map(get_tamper_target, _MUTATIONS))


def tamper_history(
    mode: str, lane: Lane, history: History, rows: Sequence[Row], user_texts: Collection[str]
) -> History | None:
    """Return `history` with one call, result or user turn removed, added or mispaired according to `mode`.

    Return None if `history` has no such target. `user_texts` contains the texts that the user typed, since hosts also
    send other content in the user role.
    """
    action, target, position = mode.partition("-")[0], get_tamper_target(mode), mode.partition(":")[2]

    def is_target(row: Row, part: Part) -> bool:
        if target != "user-turn":
            return part.kind == target and not part.is_server_side
        text = strip_injected_text(part.text)
        is_only_content = part is row.parts[-1] and all(
            sibling.text and not strip_injected_text(sibling.text) for sibling in row.parts[:-1]
        )
        return row.role == "user" and is_only_content and text in user_texts and bool(text.strip())

    sites = [
        (row_index, part_index)
        for row_index, row in enumerate(rows)
        for part_index, part in enumerate(row.parts)
        if is_target(row, part)
    ]
    if not sites:
        return None
    row_index, part_index = sites[{"first": 0, "last": -1}.get(position, len(sites) // 2)]
    row, part = rows[row_index], rows[row_index].parts[part_index]
    draft = Draft(Case(history), RowCache(InputDomain(lane), rows=zip(history, rows, strict=True)))
    unpaired_part = (
        part._replace(call_id=_UNKNOWN_CALL_ID)
        if part.call_id or not lane.allows_missing_ids
        else part._replace(name="tampered")
    )
    if action == "lose":
        return (
            draft.remove_entries([row_index])
            if target == "user-turn"
            else draft.replace_parts({(row_index, part_index): None})
        ).history
    if action == "mispair":
        return draft.replace_parts({(row_index, part_index): unpaired_part}).history
    added = Part("text", "a turn that the user never took") if target == "user-turn" else unpaired_part
    if target == "user-turn" or lane.is_flat or row.role == RESULT_ROLE:
        return [
            *history[: row_index + 1],
            lane.serialize_row(row._replace(parts=(added,), item_id="")),
            *history[row_index + 1 :],
        ]
    return draft.replace_rows(
        {row_index: row._replace(parts=(*row.parts[: part_index + 1], added, *row.parts[part_index + 1 :]))}
    ).history
