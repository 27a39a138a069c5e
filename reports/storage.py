"""Write files atomically, and load turncheck's file formats with validation errors that name the cause."""

import hashlib
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from turncheck.reports.reading import read_json
from turncheck.strategies.errors import TurncheckError

Model = TypeVar("Model", bound=BaseModel)

#: Windows cannot replace or delete a file that a reader, such as another worker or a virus scanner, has open.
_LOCK_RETRY_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2) if sys.platform == "win32" else ()


def retry_while_locked(operation: Callable[[], object]) -> None:
    """Call the file `operation`, and repeat it after each of `_LOCK_RETRY_DELAYS` if it raises `PermissionError`."""
    for delay in _LOCK_RETRY_DELAYS:
        try:
            operation()
        except PermissionError:
            time.sleep(delay)
        else:
            return
    operation()


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically: no reader sees a partial file, even if the process is killed."""
    if path.exists() and not path.is_file() and not path.is_dir():
        # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
        return
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary_path)
            retry_while_locked(partial(temporary_path.replace, path))
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise TurncheckError(f"cannot write {path}: {error.strerror}") from None


def get_lock_path(path: Path) -> Path:
    """Return the path of the lock file for `path`, in the system's temporary directory."""
    return Path(tempfile.gettempdir()) / f"turncheck-{hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]}.lock"


def to_json(model: BaseModel, indent: int | None = 2) -> str:
    # pydantic's JSON encoder rejects the lone surrogates that real tool output contains.
    return json.dumps(model.model_dump(), indent=indent) + "\n"


def validate_model(model_type: type[Model], data: object, source_name: str, format_name: str) -> Model:
    version = data.get("version") if isinstance(data, dict) else None
    max_version = model_type.model_fields["version"].default
    if isinstance(version, int) and version > max_version:
        raise TurncheckError(
            f"{source_name} is a {format_name} of version {version}, and this turncheck reads up to version "
            f"{max_version}",
            "upgrade turncheck",
        )
    try:
        return model_type.model_validate(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"])) or "the top level"
        raise TurncheckError(
            f"{source_name} is not a {format_name}: {field_path}: {first_error['msg']}", "restore it, or delete it"
        ) from None


def load_model(model_type: type[Model], path: Path, format_name: str) -> Model:
    return validate_model(model_type, read_json(path), str(path), format_name)
