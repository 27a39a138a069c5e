"""Formats a summary as a plugin's request specifies: by a JSON Schema, or by an XML or JSON template in its prompt.

A plugin that cannot parse the summary never inserts it into the conversation.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from turncheck.harness.conversation.arguments import ArgumentGenerator, LabelFormat, get_endpoint_index
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.json_traversal import iter_strings
from turncheck.strategies.model.rows import Entry, Json
from turncheck.strategies.model.vocabulary import MARKER

#: The path of the structured output schema in each provider's request body.
_SCHEMA_PATHS = (
    ("text", "format", "schema"),
    ("response_format", "json_schema", "schema"),
    ("output_config", "format", "schema"),
    ("generationConfig", "responseJsonSchema"),
    ("generationConfig", "responseSchema"),
)
_FORMAT_INSTRUCTION = re.compile(r"\b(?:output|return|respond|reply|answer|format|shape)\b", re.IGNORECASE)
#: Matches from a colon at the end of a line to the start of an XML element or a JSON object.
_TEMPLATE_START = re.compile(r":[ \t]*\n\s{0,8}(?:```\w*\n)?(?=<(\w+)[ >]|\{)")
#: Matches the label at the start of a line, such as `[12]`, `[12-14]` or `m003:`.
_LABEL = re.compile(r"^(?:\[|§|(?=[A-Za-z]))([A-Za-z]{0,3}\d+)(?:-([A-Za-z]{0,3}\d+))?[\]§:]", re.MULTILINE)
_ATTRIBUTE = re.compile(r'\b(\w+)="([A-Za-z]{0,3}\d+)"')
_PLACEHOLDER = re.compile(r"[A-Z][A-Z_]*")
_BULLET = re.compile(r"\s*(?:[*-] )?")


class _TemplateFiller(NamedTuple):
    summary: str
    #: The labels of the messages to summarize, in order.
    labels: list[str]

    def _get_label(self, name: str) -> str | None:
        end_index = get_endpoint_index(name)
        return self.labels[end_index] if self.labels and end_index is not None else None

    def fill_element(self, element: ElementTree.Element) -> bool:
        """Fill `element` in place. Return False if it has an unresolved placeholder.

        Such elements are removed from their parent, because most are optional.
        """
        element.attrib = {name: self._get_label(name) or value for name, value in element.attrib.items()}
        text = (element.text or "").strip()
        if len(element):
            element[:] = [*filter(self.fill_element, element)]
        elif text.isupper():
            element.text = _PLACEHOLDER.sub(lambda match: self._get_label(match[0]) or match[0], text)
            return not _PLACEHOLDER.search(element.text)
        elif text:
            bullet = _BULLET.match(element.text or "")
            element.text = self._get_label(element.tag) or f"{bullet[0] if bullet else ''}{self.summary}"
        return True

    def fill_json(self, example: Json, name: str = "") -> Json:
        if isinstance(example, dict):
            return {key: self.fill_json(item, key) for key, item in example.items()}
        if isinstance(example, list):
            return [self.fill_json(item, name) for item in example[:1]]
        label = self._get_label(name)
        if not isinstance(example, str):
            return int(label) if label and label.isdigit() and type(example) is int else example
        # Keep a single-word example, which may be a required literal, and keep the first of several alternatives.
        is_prose = "|" not in example and not re.fullmatch(r"[\w-]+", example)
        return label or (self.summary if is_prose or name.lower() == "summary" else example.partition("|")[0].strip())


def _extract_labels(text: str) -> list[str]:
    line_labels = [label for pair in _LABEL.findall(text) for label in pair if label]
    return line_labels or [label for name, label in _ATTRIBUTE.findall(text) if get_endpoint_index(name) is not None]


def _iter_templates(text: str) -> Iterator[ElementTree.Element | Entry]:
    """Yield the output templates in the prompt `text`, skipping quoted conversation content."""
    for start_match in _TEMPLATE_START.finditer(text):
        if not _FORMAT_INSTRUCTION.search(text[text.rfind("\n", 0, start_match.start()) + 1 : start_match.start()]):
            continue
        with suppress(ValueError, RecursionError, ElementTree.ParseError):
            if start_match[1]:
                end_index = text.index(closing_tag := f"</{start_match[1]}>", start_match.end()) + len(closing_tag)
                template = ElementTree.fromstring(text[start_match.end() : end_index])
            else:
                template, end_index = json.JSONDecoder().raw_decode(text, start_match.end())
            yield from [template] * (not MARKER.search(text, start_match.end(), end_index))


def _find_output_schema(body: Entry) -> Json:
    for path in _SCHEMA_PATHS:
        value: Json = body
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, dict):
            return value
    return None


def format_structured_output(text: str, body: Entry, labels: Sequence[str] = ()) -> str | None:
    """Return `text` within a JSON object of the output schema in `body`, or None if `body` has none."""
    schema = _find_output_schema(body)
    generator = ArgumentGenerator(schema, [*labels], LabelFormat(), True, 0, text)
    return json.dumps(generator.generate_arguments()) if schema else None


def format_summary(summary: str, body: Entry, lane: Lane) -> str | None:
    """Return `summary` in the format that `body` requests, or None if it requests no format."""
    history = body.get(lane.history_key)
    last_entry_text = "\n".join(iter_strings(history[-1:] if isinstance(history, list) else history))
    filler = _TemplateFiller(summary, _extract_labels(last_entry_text))
    if structured_summary := format_structured_output(summary, body, filler.labels):
        return structured_summary
    prompts = iter_strings({key: value for key, value in body.items() if key != "tools"})
    for template in (template for text in prompts for template in _iter_templates(text)):
        if isinstance(template, dict):
            return json.dumps(filler.fill_json(template))
        if filler.fill_element(template):
            return ElementTree.tostring(template, encoding="unicode")
    return None
