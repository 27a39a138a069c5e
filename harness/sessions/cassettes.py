"""YAML parser for VCR cassettes, with the same limits as the JSON parser. It is imported only for cassettes."""

import base64
from dataclasses import dataclass

import yaml

from turncheck.reports.reading import MAX_DEPTH
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Json

#: The maximum size after alias expansion is this multiple of the file size, plus 1 MiB.
_MAX_EXPANSION_FACTOR = 20


class _Loader(yaml.CSafeLoader):
    """A loader that constructs no tagged objects. Recorders tag strings with Python types and dump non-body objects."""


def _construct_scalar(loader: _Loader, node: yaml.Node) -> str | None:
    return node.value if isinstance(node, yaml.ScalarNode) else None


_Loader.add_multi_constructor("", lambda loader, tag, node: _construct_scalar(loader, node))
# Ruby writes binary strings with a local tag.
_Loader.add_constructor("!binary", lambda loader, node: base64.b64decode(str(node.value)))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _construct_scalar)
_Loader.add_constructor("tag:yaml.org,2002:value", _construct_scalar)


@dataclass
class _ExpandedSize:
    """The size and depth of a node after alias expansion."""

    anchor: str | None = None
    size: int = 1
    depth: int = 0


def _validate_expanded_size(data: bytes, name: str) -> None:
    """Raise TurncheckError if `data` exceeds MAX_DEPTH or _MAX_EXPANSION_FACTOR, or has an unresolvable alias.

    This uses the event stream, because the loader recurses in C and can overflow the stack.
    """
    anchors: dict[str | None, _ExpandedSize] = {}
    parents = [_ExpandedSize()]
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append(_ExpandedSize(event.anchor))
            node = _ExpandedSize(size=0)
        elif isinstance(event, yaml.CollectionEndEvent):
            node = parents.pop()
            node.depth += 1
        elif isinstance(event, yaml.ScalarEvent):
            node = _ExpandedSize(event.anchor, 1 + len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise TurncheckError(f"{name} has an undefined or recursive alias", "record the cassette again")
            node = anchors[event.anchor]
        else:
            continue
        anchors[node.anchor] = node
        parent = parents[-1]
        parent.size, parent.depth = parent.size + node.size, max(parent.depth, node.depth)
        if len(parents) - 1 + node.depth > MAX_DEPTH:
            raise TurncheckError(f"{name} nests more than {MAX_DEPTH} levels deep", "record the cassette again")
        if parent.size > _MAX_EXPANSION_FACTOR * len(data) + 2**20:
            raise TurncheckError(
                f"{name} has aliases that make it over {_MAX_EXPANSION_FACTOR} times as large",
                "record the cassette again",
            )


def load_cassette(data: bytes, name: str) -> Json:
    try:
        _validate_expanded_size(data, name)
        return yaml.load(data, _Loader)
    except (yaml.YAMLError, ValueError, LookupError) as error:
        # Omit the parser's message, which may quote an HTTP header.
        mark = getattr(error, "problem_mark", None)
        location = f"{name}, line {mark.line + 1}," if mark else name
        raise TurncheckError(f"{location} is not valid YAML", "fix a copy, or record the cassette again") from None
