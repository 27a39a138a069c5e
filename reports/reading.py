"""Parse a user's file into JSON values, with size and depth limits and errors that name the line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Json

MAX_BYTES = 2 * 1024**3
MAX_DEPTH = 200


@contextmanager
def translate_read_errors(name: object) -> Iterator[None]:
    """Convert I/O, decoding, memory and recursion errors in the block to a `TurncheckError` that includes `name`."""
    try:
        yield
    except OSError as error:
        raise TurncheckError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TurncheckError(f"{name} is not UTF-8 text", "save it as UTF-8") from None
    except MemoryError:
        raise TurncheckError(f"there is not enough memory to read {name}", "split it, or free some memory") from None
    except RecursionError:
        raise TurncheckError(f"{name} nests more than {MAX_DEPTH} levels deep") from None


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise TurncheckError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB")


def check_depth(value: Json, name: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)
        )
        if not (level := [child for group in children for child in group if isinstance(child, dict | list)]):
            return
    raise TurncheckError(f"{name} nests more than {MAX_DEPTH} levels deep")


def read_text(path: Path) -> str:
    with translate_read_errors(path):
        check_size(path)
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> Json:
    with translate_read_errors(path):
        try:
            value = json.loads(read_text(path))
        except ValueError as error:
            raise TurncheckError(f"{path} is not JSON: {error}", "restore it, or delete it") from None
    check_depth(value, path)
    return value
