"""What a `--lossless` proxy must preserve of a history besides what the content rules trace."""

import re
from collections.abc import Iterator, Sequence

from turncheck.harness.kinds.proxy.reply_comparison import map_call_namespaces
from turncheck.harness.mock_server.bodies import Body
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import History, Json, Row, iter_parts

#: OpenAI accepts an image only as a web address or as a base64 data URL with a media type.
_IMAGE_URL = re.compile(r"https?://|data:image/[\w.+-]+;base64,(?!data:)")


def _build_violation(subject: str, kind: str, aspect: str, row_index: int) -> Violation:
    detail = f"{subject} is altered ({aspect})\nif that is intended, pass --allow-loss {kind}"
    return Violation.from_rule("altered-content", Symptom("altered", kind, aspect), detail, row_index)


def find_altered_namespaces(sent_history: History, body: Body) -> Iterator[Violation]:
    if sent_namespaces := map_call_namespaces(sent_history):
        forwarded_namespaces = map_call_namespaces(body.history)
        for index, call in iter_parts(body.rows, "call"):
            if sent_namespaces.get(call.call_id) != forwarded_namespaces.get(call.call_id):
                yield _build_violation("a call", "call", "namespace", index)


def _list_images(row: Row) -> list[str]:
    return [image for part in row.parts for image in ((part.text,) if part.kind == "image" else part.images)]


def _iter_image_urls(value: Json) -> Iterator[Json]:
    if isinstance(value, dict) and (link := value.get("image_url")):
        yield link.get("url") if isinstance(link, dict) else link
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_image_urls(item)


def find_altered_images(sent_rows: Sequence[Row], body: Body) -> Iterator[Violation]:
    """Yield a violation if an image in `body` has an invalid URL, or other data than any that the client sent."""
    sent_images = {image for row in sent_rows for image in _list_images(row)}
    for index, (entry, row) in enumerate(zip(body.history, body.rows, strict=True)) if sent_images else ():
        if not (images := _list_images(row)):
            continue
        if not all(_IMAGE_URL.match(str(url)) for url in _iter_image_urls(entry)):
            yield _build_violation("an image", "image", "invalid URL", index)
            return
        if not sent_images.issuperset(images):
            yield _build_violation("an image", "image", "data", index)
            return
