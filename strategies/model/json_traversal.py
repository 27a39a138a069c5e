"""Recursive traversal of JSON values."""

from collections.abc import Callable, Iterator

from turncheck.strategies.model.rows import Json


def iter_strings(value: Json) -> Iterator[str]:
    """Yield each string in `value`, excluding object keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(item)


def map_strings(value: Json, transform: Callable[[str], str]) -> Json:
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, list):
        return [map_strings(item, transform) for item in value]
    if isinstance(value, dict):
        return {key: map_strings(item, transform) for key, item in value.items()}
    return value


def iter_pruned_values(value: Json, template: Json) -> Iterator[Json]:
    """Yield copies of `value`, each without one key that is absent from `template`, a value of the same structure."""
    if isinstance(value, dict) and isinstance(template, dict):
        for key, item in value.items():
            if key not in template:
                yield {name: child for name, child in value.items() if name != key}
            else:
                yield from ({**value, key: pruned} for pruned in iter_pruned_values(item, template[key]))
    elif isinstance(value, list) and isinstance(template, list):
        for index, (item, item_template) in enumerate(zip(value, template, strict=False)):
            yield from (
                [*value[:index], pruned, *value[index + 1 :]] for pruned in iter_pruned_values(item, item_template)
            )
