"""Reads an installed host's source for what its request-building code names, and for the notice types that it sends."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from turncheck.oracles.hosts.adapter import HostAdapter
from turncheck.oracles.hosts.install import InstalledHost

_COMMENT = re.compile(r"^\s*/\*.*?\*/|^\s*//[^\n]*|\s// [^\n]*", re.DOTALL | re.MULTILINE)
_IDENTIFIER, _STRING = re.compile(r"\w+"), re.compile(r'"([\w:.-]+)"')
_STRING_CONSTANT = re.compile(r'const ([A-Z][A-Z_]+)(?:: \w+)? =\s*"([\w:.-]+)"')
_NOTICE_TYPE = re.compile(r'customType: (?:"([\w:.-]+)"|([A-Z][A-Z_]+))')
#: A notice has `content` within this many characters of its type. A session entry that is not sent has none.
_MAX_CONTENT_DISTANCE = 200


class SourceScan(NamedTuple):
    #: The identifiers and string literals of the request-building code.
    tokens: list[str]
    notice_types: list[str]


def find_source_files(adapter: HostAdapter, installed: InstalledHost, patterns: Iterable[str]) -> Iterator[Path]:
    """Yield the files that match `patterns`, each of the form `PACKAGE:GLOB`. A release may lack some of them."""
    agent_directory = installed.directory.resolve()
    for pattern in patterns:
        package, _, glob = pattern.partition(":")
        directories = (
            [agent_directory]
            if package == adapter.agent_package
            else [parent / "node_modules" / package for parent in (agent_directory, *agent_directory.parents)]
        )
        if directory := next(filter(Path.is_dir, directories), None):
            yield from sorted(directory.glob(glob))


def _find_notice_types(texts: Iterable[str]) -> list[str]:
    constants: dict[str, str] = {}
    references: set[tuple[str, str]] = set()
    for text in texts:
        constants.update(_STRING_CONSTANT.findall(text))
        references.update(
            (match[1], match[2])
            for match in _NOTICE_TYPE.finditer(text)
            if "content" in text[max(0, match.start() - _MAX_CONTENT_DISTANCE) : match.end() + _MAX_CONTENT_DISTANCE]
        )
    return sorted({literal or constants.get(constant, "") for literal, constant in references} - {""})


def scan_source(adapter: HostAdapter, installed: InstalledHost) -> SourceScan:
    def read_files(patterns: Iterable[str]) -> Iterator[str]:
        return (path.read_text(encoding="utf-8") for path in find_source_files(adapter, installed, patterns))

    code = "\n".join(_COMMENT.sub("", text) for text in read_files(adapter.request_sources))
    tokens = sorted({*_IDENTIFIER.findall(code), *_STRING.findall(code)})
    return SourceScan(tokens, _find_notice_types(read_files(adapter.notice_sources)))
