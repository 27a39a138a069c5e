"""The guard against data loss: no output of a command may be one of its inputs, or another of its outputs."""

import os
import stat
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turncheck.strategies.errors import TurncheckError

#: Standard input among the inputs, and standard output among the outputs.
STANDARD_STREAM = Path("-")


class FileUse(NamedTuple):
    #: The option or role by which an error names the file. Outputs with one label and one file are one output.
    label: str
    path: Path


def _get_identity(path: Path) -> Hashable | None:
    """Return a key that is equal for all paths to the same file as `path`, or None for a device or pipe."""
    real_path = os.path.realpath(path)
    try:
        status = os.fstat(0) if path == STANDARD_STREAM else os.stat(path if path.exists() else real_path)  # noqa: PTH116
    except OSError:
        return os.path.normcase(real_path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else None


def _expand_directories(inputs: Iterable[FileUse]) -> Iterator[FileUse]:
    """Yield each of `inputs` and, for a directory, each file in it recursively."""
    for label, path in inputs:
        yield FileUse(label, path)
        for directory, _, names in os.walk(path):
            yield from (FileUse(label, Path(directory, name)) for name in names)


def validate_outputs(outputs: Sequence[FileUse], inputs: Iterable[FileUse]) -> None:
    """Raise `TurncheckError` if one of `outputs` is a directory, is duplicated, or is or is inside one of `inputs`."""
    output_files: dict[Hashable, FileUse] = {}
    parent_directories: dict[Hashable, FileUse] = {}
    for output in outputs:
        if output.path == STANDARD_STREAM or (identity := _get_identity(output.path)) is None:
            continue
        real_path = Path(os.path.realpath(output.path))
        with suppress(OSError):
            if real_path.is_dir():
                raise TurncheckError(
                    f"{output.label} would overwrite the directory {output.path}", "pass the path of a file"
                )
        if (other := output_files.setdefault(identity, output)).label != output.label:
            raise TurncheckError(f"{other.label} and {output.label} would both write {output.path}", "pass two paths")
        parent_directories |= dict.fromkeys(map(_get_identity, real_path.parents), output)
    if not output_files:
        return
    for label, path in _expand_directories(inputs):
        identity = _get_identity(path)
        if conflict := output_files.get(identity):
            cause = f"{conflict.label} would overwrite {conflict.path}, which is an input ({label})"
            raise TurncheckError(cause, "pass a different path")
        if conflict := parent_directories.get(identity):
            cause = f"{conflict.label} would write {conflict.path}, which is inside an input directory ({label})"
            raise TurncheckError(cause, f"pass a path outside {path}")
