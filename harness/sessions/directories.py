"""Discovery of input files in a directory, by content and by file name."""

import os
import re
from pathlib import Path

from turncheck.harness.mock_server.bodies import NotAConversationError
from turncheck.harness.sessions.json_values import InvalidJsonError, is_cassette, open_input
from turncheck.reports.lint import SkippedPath
from turncheck.strategies.errors import TurncheckError

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".har")
_EXCLUDED_DIRECTORIES = ("node_modules", ".git", ".turncheck", ".venv", "__pycache__")
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)*\{\s*"')


def _has_json_suffix(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_JSON_SUFFIXES)


def _get_skip_reason(path: Path) -> str | None:
    if not path.is_file():
        return "is not a regular file"
    if not path.stat().st_size:
        return "is empty"
    if _has_json_suffix(path.name):
        return None
    try:
        with open_input(path) as file:
            head = file.read(4096)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    except TurncheckError:
        return "is a damaged gzip file"
    # A non-YAML text file may contain a matching line, so only its first bytes are tested.
    prefix = head if path.name.lower().removesuffix(".gz").endswith((".yaml", ".yml")) else head[:40]
    return None if _JSON_START.match(head) or is_cassette(prefix) else "is neither JSON nor a cassette"


def collect_files(names: list[str]) -> tuple[list[str], list[SkippedPath]]:
    """Return the files in `names`, with directories expanded recursively, and the paths that were skipped."""
    files: list[str] = []
    skipped: list[SkippedPath] = []

    def record_listing_error(error: OSError) -> None:
        skipped.append(SkippedPath(file=error.filename, reason=f"cannot be listed: {error.strerror}"))

    for name in names:
        if name == "-" or not Path(name).is_dir():
            files.append(name)
            continue
        for directory, subdirectories, file_names in os.walk(name, onerror=record_listing_error):
            excluded = sorted(
                child
                for child in subdirectories
                if child in _EXCLUDED_DIRECTORIES or Path(directory, child).is_symlink()
            )
            skipped += (
                SkippedPath(file=str(Path(directory, child)), reason="is a link or an excluded directory")
                for child in excluded
            )
            subdirectories[:] = sorted(set(subdirectories).difference(excluded))
            for path in (Path(directory, child) for child in sorted(file_names)):
                if reason := _get_skip_reason(path):
                    skipped.append(SkippedPath(file=str(path), reason=reason))
                else:
                    files.append(str(path))
    return files, skipped


def is_unrelated_file(name: str, error: TurncheckError) -> bool:
    """Return True if `error` means that the file `name` has an unrelated format and is not a corrupt conversation."""
    return isinstance(error, NotAConversationError) or (
        isinstance(error, InvalidJsonError) and not _has_json_suffix(name)
    )
