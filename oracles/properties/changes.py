"""Content tracing: each part that a candidate lost, altered or added, and whether that was avoidable."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from turncheck.oracles.properties.model_context import (
    SYSTEM_PROMPT_INDEX,
    LocatedPart,
    ModelContext,
    extract_markers,
    get_marker,
)
from turncheck.oracles.violations import NO_ROW
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.rows import Part, Row, link_results

#: The content kinds that `--allow-loss` accepts.
KINDS = (
    "text",
    "system",
    "image",
    "file",
    "call",
    "custom-call",
    "result",
    "error-flag",
    "reasoning",
    "signature",
    "item",
    "tool",
    # The settings of a proxy's request, and the properties of its reply.
    *("tool-schema", "tool-description", "tool-choice", "parallel-calls", "thinking", "token-limit", "output-format"),
    *("cache-marker", "field", "usage", "error-class", "stream"),
)
_ERROR_FLAG_FORMATS = ("messages", "anthropic", "google", "bedrock")
#: The formats that support each vendor-independent file subtype.
_FILE_FORMATS = {
    "": ("responses", "chat", "anthropic", "google", "bedrock"),
    "plain-text": ("responses", "chat", "anthropic", "google", "bedrock"),
    "url": ("responses", "anthropic"),
}
#: Every format can represent these call subtypes as function calls.
_PORTABLE_CALL_SUBTYPES = ("", "custom", "legacy")


class Change(NamedTuple):
    action: Literal["lost", "altered", "added"]
    kind: str
    #: The aspect that was altered, or the location of the part.
    detail: str = ""
    #: The row index in the input, then in the output.
    source_index: int = NO_ROW
    row_index: int = NO_ROW
    #: False if the target format cannot represent the part.
    avoidable: bool = True


def _contains_text(text: str, original: str) -> bool:
    """Return True if the stripped `original` is a substring of `text`, verbatim or JSON-escaped."""
    stripped = original.strip()
    return stripped in text or any(
        json.dumps(stripped, ensure_ascii=ensure_ascii)[1:-1] in text for ensure_ascii in (True, False)
    )


def _map_results_to_calls(rows: list[Row], lane: str) -> dict[Part, Part]:
    call_sites = link_results(rows, match_id_prefix=get_lane(lane).pairs_by_id_prefix)
    return {
        rows[row_index].parts[part_index]: rows[call[0]].parts[call[1]]
        for (row_index, part_index), call in call_sites.items()
        if call
    }


class _ChangeTracer:
    def __init__(self, before: ModelContext, after: ModelContext, source: str, target: str) -> None:
        self._before, self._after = [*before.iter_parts()], [*after.iter_parts()]
        self._target, self._is_same_format = target, source == target
        #: Without the full request, a system message may have moved to a field that is not observable.
        self._has_system_prompt = after.system is not None
        self._input_calls = _map_results_to_calls([*before.rows], source)
        self._output_calls = _map_results_to_calls([*after.rows], target)
        self._output_parts = {(located.role, located.part) for located in self._after}
        self._parts_by_marker: dict[str, list[LocatedPart]] = {}
        for located in self._after:
            for text in (located.part.text, *located.part.files) if located.part.kind != "image" else ():
                for marker in extract_markers(text) if "#" in text else ():
                    self._parts_by_marker.setdefault(marker, []).append(located)

    def _find_matches(self, part: Part) -> list[LocatedPart]:
        """Return the output parts that contain the marker of `part`, or, if `part` has none, match its id or text."""
        if marker := get_marker(part):
            return self._parts_by_marker.get(marker, [])
        if part.kind == "call":
            calls = [located for located in self._after if located.part.kind == "call"]
            same_id = [located for located in calls if located.part.call_id == part.call_id]
            return [located for located in calls if located.part.text == part.text] + same_id
        return [
            located
            for located in self._after
            if located.part.kind == part.kind and _contains_text(located.part.text, part.text)
        ]

    def _trace_text(self, located: LocatedPart) -> Iterator[Change]:
        index, role, part = located
        kind = "system" if role == "system" else "text"
        is_observable = self._has_system_prompt or (
            index != SYSTEM_PROMPT_INDEX and (self._is_same_format or self._target in ("responses", "chat"))
        )
        matches = [match for match in self._find_matches(part) if get_marker(part) or match.role in (role, "user")]
        if not matches:
            yield Change("lost", kind, role, index, avoidable=role != "system" or is_observable)
        # A format without mid-conversation system messages represents one as a user message.
        elif not (
            role_matches := [
                match for match in matches if match.role == role or (role, match.role) == ("system", "user")
            ]
        ):
            yield Change("altered", kind, f"role of {role}", index, matches[0].row_index)
        elif not any(_contains_text(match.part.text, part.text) for match in role_matches):
            yield Change("altered", kind, f"words of {role}", index, role_matches[0].row_index)

    def _is_portable(self, call: Part) -> bool:
        return self._is_same_format or call.subtype in _PORTABLE_CALL_SUBTYPES

    def _trace_call(self, located: LocatedPart) -> Iterator[Change]:
        part, kind = located.part, "custom-call" if located.part.subtype == "custom" else "call"
        calls = [match for match in self._find_matches(part) if match.part.kind == "call"]
        calls = calls or [
            match for match in self._after if match.part.kind == "call" and match.part.call_id == part.call_id != ""
        ]
        if not calls:
            yield Change("lost", kind, "", located.row_index, avoidable=self._is_portable(part))
        elif self._is_portable(part):
            if all(match.part.name != part.name for match in calls):
                yield Change("altered", kind, "name", located.row_index, calls[0].row_index)
            is_wrapped = part.subtype == "custom" and any(_contains_text(match.part.text, part.text) for match in calls)
            # A call without arguments may have an empty string for them.
            if not is_wrapped and all((match.part.text or "{}") != (part.text or "{}") for match in calls):
                yield Change("altered", kind, "arguments", located.row_index, calls[0].row_index)
            if part.signature and all(match.part.signature != part.signature for match in calls):
                yield Change(
                    "lost",
                    "signature",
                    "",
                    located.row_index,
                    calls[0].row_index,
                    self._is_same_format or self._target == "google",
                )

    def _trace_result(self, located: LocatedPart) -> Iterator[Change]:
        part, call = located.part, self._input_calls.get(located.part)
        is_portable = self._is_portable(part) and self._is_portable(call or part)
        results = (
            [match for match in self._find_matches(part) if match.part.kind == "result"] if part.text.strip() else []
        )
        if not part.text.strip() or (not results and not self._find_matches(part)):
            # A missing result is also reported by the pairing rules, so only its text is checked here.
            if part.text.strip():
                kind = "custom-call" if call and call.subtype == "custom" else "result"
                yield Change("lost", kind, "result" * (kind != "result"), located.row_index, avoidable=is_portable)
            return
        if not is_portable:
            return
        if not results:
            yield Change(
                "altered",
                "result",
                "role",
                located.row_index,
                self._find_matches(part)[0].row_index,
                avoidable=call is not None,
            )
            return
        if not any(_contains_text(match.part.text, part.text) for match in results):
            yield Change("altered", "result", "words", located.row_index, results[0].row_index)
        call_markers = [
            get_marker(self._output_calls[match.part]) for match in results if match.part in self._output_calls
        ]
        if (
            call
            and get_marker(part)
            and get_marker(call)
            and any(call_markers)
            and get_marker(call) not in call_markers
        ):
            yield Change("altered", "result", "call", located.row_index, results[0].row_index)
        if get_marker(part) and all(match.part.error != part.error for match in results):
            action: Literal["lost", "altered"] = "lost" if part.error else "altered"
            yield Change(
                action, "error-flag", "", located.row_index, results[0].row_index, self._target in _ERROR_FLAG_FORMATS
            )

    def _trace_other_part(self, located: LocatedPart) -> Iterator[Change]:
        part = located.part
        if part.kind == "file":
            if not self._find_matches(part) and all(match.part.text != part.text for match in self._after):
                avoidable = self._is_same_format or self._target in _FILE_FORMATS.get(part.subtype, ())
                yield Change("lost", "file", part.subtype, located.row_index, avoidable=avoidable)
        elif part.text.strip() or part.signature or part.kind == "other":
            kind = "reasoning" if part.kind == "reasoning" else "item"
            action: Literal["lost", "altered"] = "altered" if get_marker(part) and self._find_matches(part) else "lost"
            yield Change(action, kind, part.subtype, located.row_index, avoidable=self._is_same_format)

    def _trace_media(self, before: list[LocatedPart]) -> Iterator[Change]:
        """Yield a `lost` change for images or files in `before` if the output contains fewer of that kind.

        Counts are compared because generated images are identical, and a conversion may move an image out of its
        result.
        """

        def count_media(located_parts: list[LocatedPart], *, portable: bool) -> Counter[str]:
            counts: Counter[str] = Counter()
            for _, _, part in located_parts:
                if not portable or self._is_portable(self._input_calls.get(part, part)):
                    counts["image"] += len(part.images) + (part.kind == "image")
                    counts["file"] += len(part.files) + (part.kind == "file" and not (portable and part.subtype))
            return counts

        input_counts, output_counts = count_media(before, portable=True), count_media(self._after, portable=False)
        if output_counts["image"] < input_counts["image"]:
            in_result = any(part.images for _, _, part in before)
            image_indexes = [index for index, _, part in before if part.images or part.kind == "image"]
            # The lost image can be identified only if the output has no images.
            yield Change(
                "lost", "image", "in a result" * in_result, NO_ROW if output_counts["image"] else image_indexes[0]
            )
        for index, _, part in before:
            if (
                part.files
                and output_counts["file"] < input_counts["file"]
                and self._is_portable(self._input_calls.get(part, part))
            ):
                yield Change("lost", "file", "in a result", index, avoidable=self._target != "messages")

    def _iter_additions(self) -> Iterator[Change]:
        input_markers = {marker for located in self._before for marker in extract_markers(located.part.text)}
        texts = {located.part.text for located in self._before}
        for index, role, part in self._after:
            if part.kind != "image" and part.text.strip() and part.text not in texts:
                # A text with exactly one input marker is an altered input text. A text with several is a summary.
                if len(set(extract_markers(part.text))) == 1 and get_marker(part) in input_markers:
                    continue
                yield Change("added", "system" if role == "system" else part.kind, row_index=index)

    def _find_superseded_parts(self) -> set[LocatedPart]:
        """Return the input parts that precede a compaction item retained in the output, and the results of their calls.

        Providers ignore those parts. System parts are excluded.
        """
        compaction_indexes = (
            index
            for index, (_, role, part) in enumerate(self._before)
            if part.subtype == "compaction"
            and ((role, part) in self._output_parts or (get_marker(part) and self._find_matches(part)))
        )
        earlier = {
            located for located in self._before[: max(compaction_indexes, default=0)] if located.role != "system"
        }
        calls = {located.part for located in earlier}
        return earlier | {located for located in self._before if calls and self._input_calls.get(located.part) in calls}

    def iter_changes(self) -> Iterator[Change]:
        tracers = {"text": self._trace_text, "call": self._trace_call, "result": self._trace_result}
        superseded = self._find_superseded_parts()
        required_parts = (
            [located for located in self._before if located not in superseded] if superseded else self._before
        )
        for located in required_parts:
            part = located.part
            is_unchanged = (located.role, part) in self._output_parts and self._input_calls.get(
                part
            ) == self._output_calls.get(part)
            if not is_unchanged and part.kind != "image" and (part.kind != "text" or part.text.strip()):
                yield from tracers.get(part.kind, self._trace_other_part)(located)
        yield from self._trace_media(required_parts)
        yield from self._iter_additions()


def find_changes(before: ModelContext, after: ModelContext, source: str, target: str) -> Iterator[Change]:
    """Yield the changes from `before`, in the format `source`, to `after`, in the format `target`."""
    return _ChangeTracer(before, after, source, target).iter_changes()
