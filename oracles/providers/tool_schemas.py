"""Rules on the schemas of a request's tools."""

from collections.abc import Iterator

from turncheck.oracles.providers.base import Request
from turncheck.oracles.violations import Violation
from turncheck.strategies.model.rows import Json

#: The JSON Schema keywords that Gemini's `Schema` message lacks, and that it is reported to refuse.
_UNKNOWN_GEMINI_KEYWORDS = ("$schema", "$ref", "$defs", "const", "exclusiveMinimum", "propertyNames")


def _list_objects(value: Json) -> list[dict[str, Json]]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _iter_unknown_keywords(schema: dict[str, Json]) -> Iterator[str]:
    yield from (keyword for keyword in _UNKNOWN_GEMINI_KEYWORDS if keyword in schema)
    properties = [value for mapping in _list_objects(schema.get("properties")) for value in mapping.values()]
    for child in (*_list_objects(properties), *_list_objects(schema.get("items")), *_list_objects(schema.get("anyOf"))):
        yield from _iter_unknown_keywords(child)


def find_unknown_gemini_keywords(rows: Request) -> Iterator[Violation]:
    """A function's `parameters` must not use `$schema`, `$ref`, `$defs`, `const`, `exclusiveMinimum` or
    `propertyNames`. Its `parametersJsonSchema` may.
    """
    for tool in _list_objects(rows.get_setting("tools")):
        for function in _list_objects(tool.get("functionDeclarations") or tool.get("function_declarations")):
            for schema in _list_objects(function.get("parameters")):
                if keyword := next(_iter_unknown_keywords(schema), None):
                    # A violation outside the history is reported at row 0.
                    yield Violation(0, f"the parameters of the tool {function.get('name')!r} use {keyword}")
                    return
