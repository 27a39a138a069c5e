"""Calls a Python function on each case of a job. It has few imports, so that a worker starts quickly."""

import json
import marshal
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from typing import Any

Json = Any
_encode = json.JSONEncoder(separators=(",", ":")).encode


def serialize_exception(error: BaseException) -> dict[str, str]:
    frames = traceback.extract_tb(error.__traceback__)
    location = f"{frames[-1].name} ({frames[-1].filename}:{frames[-1].lineno})" if len(frames) > 1 else ""
    if getattr(error, "is_relayed", False):
        return {"error": str(error)}
    return {"error": f"{type(error).__name__}: {error}", "place": location}


@cache
def _get_coroutine_runner() -> Callable[[Awaitable[Json]], Json]:
    import asyncio

    return asyncio.new_event_loop().run_until_complete


def _deep_copy(value: Json) -> Json:
    # Marshal version 2 writes no back-references, so the copy contains no aliased objects.
    return marshal.loads(marshal.dumps(value, 2))


def _build_argument(column: Json, pool: list[Json], index: int) -> Json:
    value = column["values"][index] if "values" in column else column.get("value")
    if "shared" in column:
        item = column["shared"][column["picks"][index]]
        return {**value, column["key"]: item} if "key" in column else item
    if "lists" not in column:
        return value
    entries = [pool[entry_index] for entry_index in column["lists"][index]]
    return {**value, column["key"]: entries} if "key" in column else entries


class _EntryTable:
    """Assigns an index to each distinct output entry, continuing after the pool's indexes."""

    def __init__(self, job: Json) -> None:
        self._job = job
        self._by_identity = {id(entry): index for index, entry in enumerate(job["pool"])}
        self._by_value: dict[bytes | str, int] = {}
        self.texts: list[str] = []

    def _intern_entry(self, entry: Json) -> int:
        if self._job["timeless"] and isinstance(entry, dict) and entry.get("timestamp"):
            entry = {**entry, "timestamp": 0}
        key: bytes | str
        try:
            key = marshal.dumps(entry, 2)
        except ValueError:
            key = _encode(entry)
        if key not in self._by_value:
            self.texts.append(_encode(entry))
            self._by_value[key] = len(self._job["pool"]) + len(self.texts) - 1
        return self._by_value[key]

    def encode_output(self, output: Json) -> Json:
        key = self._job["key"]
        if isinstance(output, list | tuple):
            indexes_by_identity = self._by_identity
            return [
                indexes_by_identity[id(entry)] if id(entry) in indexes_by_identity else self._intern_entry(entry)
                for entry in output
            ]
        if not isinstance(output, dict) or not isinstance(output.get(key), list):
            return {"value": json.loads(_encode(output))}
        entries = self.encode_output(output[key])
        return {"list": entries, "rest": self._intern_entry({**output, key: []})} if self._job["rest"] else entries


def execute_job(
    function: Callable[..., Json], job: Json, report_progress: Callable[[int], object] = int, *, trusted: bool = False
) -> dict[str, Json]:
    """Call `function` on each case of `job` and return the reply.

    Set `trusted` for a built-in function, which never mutates its arguments.
    """
    fresh, deadline = job["fresh"] and not trusted, job["until"]
    working_job = job if trusted or fresh else _deep_copy(job)
    pool, columns = working_job["pool"], working_job["columns"]
    table = _EntryTable(working_job)
    outputs: list[Json] = []
    mutated = []
    for index in range(job["count"]):
        if deadline and time.time() > deadline:
            break
        shared_args = [_build_argument(column, pool, index) for column in columns]
        args = _deep_copy(shared_args) if fresh else shared_args
        report_progress(index)
        try:
            output = function(*args)
            if type(output) is not list:
                output = _get_coroutine_runner()(output) if isinstance(output, Awaitable) else output
                output = list(output) if isinstance(output, Iterator) else output
        except (Exception, SystemExit) as error:
            outputs.append(serialize_exception(error))
            continue
        try:
            outputs.append(table.encode_output(output))
        except (TypeError, ValueError, RecursionError) as error:
            outputs.append({"opaque": str(error)})
        if not trusted and args != [_build_argument(column, pool, index) for column in columns]:
            mutated.append(index)
    report_progress(-1)
    if working_job is not job and working_job != job:
        # A call mutated the shared input. Rerun with a copy per case to identify which one.
        return execute_job(function, {**job, "fresh": True}, report_progress)
    return {"table": table.texts, "outputs": outputs, "mutated": mutated}
