"""Split two texts into equal and differing spans."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from turncheck.reports.findings import TextSpan

_TOKEN = re.compile(r"\w+|.", re.DOTALL)
#: The matching time is quadratic in the token count.
_MAX_DIFF_TOKENS = 600
#: A longer span is truncated to its start and end.
_MAX_EQUAL_SPAN_LENGTH, _MAX_CHANGED_SPAN_LENGTH = 240, 600


def _iter_truncated_spans(text: str, *, differs: bool) -> Iterator[TextSpan]:
    max_length = _MAX_CHANGED_SPAN_LENGTH if differs else _MAX_EQUAL_SPAN_LENGTH
    if len(text) > max_length:
        end_length = max_length // 4
        yield TextSpan(text=text[:end_length], differs=differs, omitted=len(text) - 2 * end_length)
        text = text[-end_length:]
    if text:
        yield TextSpan(text=text, differs=differs)


def _get_common_prefix_length(left: list[str], right: list[str]) -> int:
    differing = (index for index, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(left), len(right)))


def _iter_segment_pairs(before: str, after: str) -> Iterator[tuple[str, str]]:
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    start = _get_common_prefix_length(old, new)
    end = _get_common_prefix_length(old[start:][::-1], new[start:][::-1])
    head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    yield head, head
    if max(len(old), len(new)) > _MAX_DIFF_TOKENS:
        yield "".join(old), "".join(new)
    else:
        removed = inserted = ""
        for action, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, False).get_opcodes():
            old_segment, new_segment = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
            # A space or short word that matches by chance would only fragment the highlighted span.
            if action == "equal" and len(old_segment) > 3:
                yield from ((removed, inserted), (old_segment, old_segment))
                removed = inserted = ""
            else:
                removed, inserted = removed + old_segment, inserted + new_segment
        yield removed, inserted
    yield tail, tail


def diff_texts(before: str, after: str) -> tuple[list[TextSpan], list[TextSpan]]:
    segment_pairs = [*_iter_segment_pairs(before, after)]
    return (
        [span for old, new in segment_pairs for span in _iter_truncated_spans(old, differs=old != new)],
        [span for old, new in segment_pairs for span in _iter_truncated_spans(new, differs=old != new)],
    )
