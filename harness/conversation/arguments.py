"""Generates arguments for a candidate's tool from its JSON Schema.

The tool is executed, so each value is inert: a label, a number or plain words, never a path, a URL or shell syntax.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from turncheck.strategies.model.rows import Json

_DEFAULT_PROSE = "earlier work was done and its outcome is kept here in a few plain words"
_INERT_TEXT = re.compile(r"(?!-)[\w §,:+-]*(?:\.[\w §,:+-]+)*")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_START_WORDS = {"start", "from", "first", "begin", "since", "after"}
_END_WORDS = {"end", "to", "last", "until", "through", "before"}
_ID_WORDS = {
    "id",
    "ids",
    "ref",
    "refs",
    "tag",
    "tags",
    "label",
    "labels",
    "range",
    "index",
    "indices",
    "ordinal",
    "target",
}
_PROSE_WORDS = {"summary", "content", "text", "topic", "title", "reason", "query", "description", "note", "prompt"}
_PROSE_WORDS |= {"headline", "payload", "message", "instructions", "focus"}
_ID_DESCRIPTION = re.compile(r"\b(?:ids?|identifiers?|refs?|tags?|labels?|ordinals?)\b", re.IGNORECASE)
#: An example such as `m0150-m0220` in the description of a text. It may have an en dash.
_EXAMPLE_RANGE = re.compile(r"\b([A-Za-z]+)\d+([-–])\1\d+\b")
_MAX_DEPTH, _MAX_ITEMS, _MAX_TEXT_LENGTH = 6, 8, 20_000
#: The number of variants that are generated to find the distinct ones, and the number of those that are kept.
_VARIANT_RANGE, _MAX_DISTINCT_VARIANTS = 36, 8


def is_inert(value: Json) -> bool:
    return bool(_INERT_TEXT.fullmatch(value)) if isinstance(value, str) else not isinstance(value, list | dict)


def split_name(name: str) -> set[str]:
    return {word.lower() for word in _NAME_WORD.findall(name)}


def _is_label_name(name: str) -> bool:
    return bool(split_name(name) & (_START_WORDS | _END_WORDS | _ID_WORDS))


def get_endpoint_index(name: str) -> int | None:
    """Return 0 if `name` denotes a range start (`startId`), -1 for a range end (`last`), else None."""
    words = split_name(name)
    return -1 if words & _END_WORDS else 0 if words & _START_WORDS else None


class LabelFormat(NamedTuple):
    """The format of labels in arguments."""

    #: Whether only the number is written: `5` for `§5§`.
    numeric: bool = False
    #: Whether one field contains a range such as `3-5` instead of a single label.
    as_range: bool = False


def _to_mapping(value: Json) -> Mapping[str, Json]:
    return value if isinstance(value, Mapping) else {}


def _is_nullable(schema: Json) -> bool:
    fields = _to_mapping(schema)
    branches, types = fields.get("anyOf"), fields.get("type")
    return (isinstance(types, list) and "null" in types) or (
        isinstance(branches, list) and {"type": "null"} in branches
    )


def _get_bound(schema: Mapping[str, Json], name: str, default: float) -> float:
    return value if type(value := schema.get(name)) in (int, float) else default  # type: ignore[return-value]


def _parse_label_number(label: str) -> int:
    return int(numbers[-1][:15]) if (numbers := re.findall(r"\d+", label)) else 1


@dataclass(frozen=True)
class ArgumentGenerator:
    root_schema: Json
    #: The labels that the call refers to, in order. May be empty.
    labels: list[str]
    label_format: LabelFormat
    #: Whether optional fields are generated. Label fields always are.
    include_optional: bool
    #: The index that selects an enum value or a union branch.
    variant: int
    #: The value of free-text fields.
    prose: str = _DEFAULT_PROSE

    def generate_arguments(self) -> dict[str, Json]:
        return dict(_to_mapping(self._generate_value({"type": "object", **_to_mapping(self.root_schema)}, "", 0)))

    def _resolve_schema(self, schema: Json) -> Mapping[str, Json]:
        return self._select_branch(schema)[0]

    def _select_branch(self, schema: Json) -> tuple[Mapping[str, Json], int]:
        """Return `schema` with `$ref` resolved, `allOf` merged and one union branch selected, and the branch's variant.

        Each union consumes one digit of `variant`, so every branch of a nested union is selected by some variant.
        """
        resolved, variant = dict(_to_mapping(schema)), self.variant
        for _ in range(_MAX_DEPTH):
            if isinstance(reference := resolved.pop("$ref", None), str):
                target = self.root_schema
                for segment in reference.split("/")[1:]:
                    target = _to_mapping(target).get(segment)
                resolved = {**_to_mapping(target), **resolved}
            elif isinstance(union := resolved.pop("anyOf", None) or resolved.pop("oneOf", None), list):
                branches = [branch for branch in map(_to_mapping, union) if branch.get("type") != "null"] or [{}]
                variant, branch_index = divmod(variant, len(branches))
                resolved |= branches[branch_index]
            elif isinstance(parts := resolved.pop("allOf", None), list):
                for part in map(_to_mapping, parts):
                    merged = {**_to_mapping(resolved.get("properties")), **_to_mapping(part.get("properties"))}
                    resolved |= {**part, "properties": merged}
        return resolved, variant

    def _is_label_field(self, schema: Mapping[str, Json], name: str) -> bool:
        is_described = (
            _ID_DESCRIPTION.search(str(schema.get("description", ""))) and not split_name(name) & _PROSE_WORDS
        )
        return bool(self.labels and (_is_label_name(name) or is_described))

    def _contains_labels(self, schema: Mapping[str, Json], name: str) -> bool:
        """Return True if the field `name` takes a label, or is an object or a list of objects with such a field."""
        names = _to_mapping(self._resolve_schema(schema.get("items", schema)).get("properties"))
        return self._is_label_field(schema, name) or bool(self.labels and any(map(_is_label_name, names)))

    def _find_example_range(self, schema: Mapping[str, Json]) -> re.Match[str] | None:
        return _EXAMPLE_RANGE.search(str(schema.get("description", ""))) if self.labels else None

    def _format_label(self, label: str) -> str:
        return str(_parse_label_number(label)) if self.label_format.numeric else label

    def _generate_value(self, raw_schema: Json, name: str, depth: int) -> Json:
        schema, variant = self._select_branch(raw_schema)
        if variant != self.variant:
            return replace(self, variant=variant)._generate_value(schema, name, depth)
        enum_values = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(enum_values, list) and (
            values := [value for value in enum_values if value is not None and is_inert(value)]
        ):
            return values[self.variant % len(values)]
        types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
        # Gemini uses uppercase type names.
        json_type = next((str(type_name).lower() for type_name in types if type_name not in (None, "null")), "")
        if json_type == "object" or (not json_type and "properties" in schema):
            return self._generate_object(schema, depth) if depth < _MAX_DEPTH else {}
        if json_type == "array":
            return self._generate_array(schema, name, depth) if depth < _MAX_DEPTH else []
        return False if json_type == "boolean" else self._generate_scalar(schema, name, json_type)

    def _generate_object(self, schema: Mapping[str, Json], depth: int) -> dict[str, Json]:
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        # Beside a required label, an optional field whose description mentions labels usually names a new one.
        has_required_label = any(_is_label_name(str(name)) for name in required)
        # A strict schema requires every field, and lets the optional ones be null.
        null_names = [
            name
            for name, field in _to_mapping(schema.get("properties")).items()
            if name in required and _is_nullable(field) and not (self.include_optional or _is_label_name(name))
        ]
        return {
            name: None if name in null_names else self._generate_value(field, name, depth + 1)
            for name, field in _to_mapping(schema.get("properties")).items()
            if name in required
            or (self.include_optional and depth < 3)
            or (
                self._contains_labels(self._resolve_schema(field), name)
                and (_is_label_name(name) or not has_required_label)
            )
            or self._find_example_range(self._resolve_schema(field))
        }

    def _generate_array(self, schema: Mapping[str, Json], name: str, depth: int) -> list[Json]:
        item_branch, variant = self._select_branch(schema.get("items"))
        item_schema = {"description": schema.get("description", ""), **item_branch}
        min_items, max_items = (
            max(1, int(_get_bound(schema, "minItems", 1))),
            int(_get_bound(schema, "maxItems", _MAX_ITEMS)),
        )
        label_groups = [self.labels]
        if (
            "properties" not in item_schema
            and not self.label_format.as_range
            and self._is_label_field(item_schema, name)
        ):
            label_groups = [[label] for label in (self.labels if max_items > 2 else [self.labels[0], self.labels[-1]])]
        label_groups += label_groups[-1:] * (min(min_items, _MAX_ITEMS) - len(label_groups))
        generators = (replace(self, labels=labels, variant=variant) for labels in label_groups[:max_items])
        return [generator._generate_value(item_schema, name, depth + 1) for generator in generators]

    def _generate_scalar(self, schema: Mapping[str, Json], name: str, json_type: str) -> Json:
        words, is_number = split_name(name), json_type in ("integer", "number")
        if self._is_label_field(schema, name):
            label = self.labels[-1 if words & _END_WORDS else 0]
            if is_number:
                return _parse_label_number(label)
            is_range = self.label_format.as_range and not words & (_START_WORDS | _END_WORDS)
            return (
                f"{self._format_label(label)}-{self._format_label(self.labels[-1])}"
                if is_range
                else self._format_label(label)
            )
        if is_number:
            return int(min(max(1, _get_bound(schema, "minimum", 1)), _get_bound(schema, "maximum", 2**31)))
        if not words & {"topic", "title"} and (example := self._find_example_range(schema)):
            # One text holds a range on its first line, and then the summary.
            return f"{self.labels[0]}{example[2]}{self.labels[-1]}\n{self.prose}"
        min_length = int(min(_get_bound(schema, "minLength", 0), _MAX_TEXT_LENGTH))
        text = (
            " ".join([self.prose] * (1 + min_length // len(self.prose)))
            if words & _PROSE_WORDS or min_length > 7
            else "earlier"
        )
        return text[: int(_get_bound(schema, "maxLength", len(text)))]


def _generate_sample(schema: Json, label: str, variant: int) -> str:
    return repr(ArgumentGenerator(schema, [label], LabelFormat(), True, variant).generate_arguments())


def find_distinct_variants(schema: Json) -> list[int]:
    """Return the lowest variant for each distinct selection of union branches and enum values in `schema`."""
    variants = {_generate_sample(schema, "m1", variant): variant for variant in reversed(range(_VARIANT_RANGE))}
    return sorted(variants.values())[:_MAX_DISTINCT_VARIANTS]


def has_label_field(schema: Json) -> bool:
    return any(
        _generate_sample(schema, "m1", variant) != _generate_sample(schema, "m2", variant)
        for variant in find_distinct_variants(schema)
    )
