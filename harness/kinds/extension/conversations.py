"""Parses the conversation records that `record.ts` produces."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from turncheck.harness.kinds.extension.queries import resolve_lane
from turncheck.harness.workers.jobs import Reply
from turncheck.strategies.lanes import Lane, ShapeError
from turncheck.strategies.model.rows import Entry, History, Row


class RecordedRequest(NamedTuple):
    """One request that reached the model."""

    #: `turn` if a script step answered it, `extra` for an unscripted turn, and `side` for an auxiliary request.
    role: str
    #: The index of the script step during which it arrived, and the number of steps executed before it.
    line: int
    step: int
    lane: Lane
    #: The body without its history.
    settings: Entry
    #: The indexes of its history entries in the reply's table, or None if the history is not a list.
    entry_indexes: list[int] | None
    #: The texts of the messages that extensions other than the last one appended to its context.
    appended_texts: Sequence[str] = ()
    #: Whether the host requested a summary while none of the extension's handlers was running.
    is_by_host: bool = False
    #: The markers that the extension removed from a message's content, but not from its native payload.
    stale_markers: Sequence[str] = ()


class Records:
    """The conversations of one reply. Each distinct entry is parsed once."""

    def __init__(self, reply: Reply, lane: Lane) -> None:
        self.reply, self.lane = reply, lane
        self._rows: dict[Lane, dict[int, Row]] = {}
        self._lanes: dict[str, Lane] = {}

    def get_lane(self, url: str) -> Lane:
        if url not in self._lanes:
            self._lanes[url] = resolve_lane(url, self.lane)
        return self._lanes[url]

    def parse_rows(self, request: RecordedRequest) -> list[Row]:
        if request.entry_indexes is None:
            raise ShapeError(f"the request that it returns has no list under {request.lane.history_key!r}")
        row_cache = self._rows.setdefault(request.lane, {})
        for entry_index in request.entry_indexes:
            if entry_index not in row_cache:
                row_cache[entry_index] = request.lane.parse_entry(self.reply.get_entry(entry_index))
        return [*map(row_cache.__getitem__, request.entry_indexes)]

    def build_body(self, request: RecordedRequest) -> Entry:
        return (
            request.settings
            if request.entry_indexes is None
            else {**request.settings, request.lane.history_key: self.reply.get_entries(request.entry_indexes)}
        )

    def __getitem__(self, index: int) -> "Conversation | None":
        """Return the conversation at `index`, or None if it did not finish."""
        output = self.reply.outputs[index] if index < len(self.reply.outputs) else None
        return Conversation(self, output) if isinstance(output, list) else None


class Conversation:
    def __init__(self, records: Records, entry_indexes: list[int]) -> None:
        self.records, self._entry_indexes = records, entry_indexes
        header = records.reply.get_entry(entry_indexes[0])
        #: The handlers' exceptions.
        self.errors: list[Entry] = header["errors"]
        self._stops: list[Entry] = header["stops"]
        #: The `Compaction` records of `compactions.ts`.
        self.compactions: list[Entry] = header["compactions"]
        #: How often each command and handler ran. A tool is listed with 0.
        self.counts: dict[str, int] = header["counts"]
        self.events_by_line: dict[int, list[Entry]] = {int(line): events for line, events in header["told"].items()}
        #: The worker's resident memory after the conversation.
        self.memory_bytes: int = header["memory"]
        self._executed_count: int = header["played"]

    @cached_property
    def executed_steps(self) -> History:
        """Return the serialized steps that were executed, with every reply resolved."""
        return self.records.reply.get_entries(self._entry_indexes[1 : 1 + self._executed_count])

    @cached_property
    def stops(self) -> list[Entry]:
        """Return the turns that ended without a request.

        An extension may report an overflow to make the host compact. That is no stop, since the host tries again.
        """
        retried_steps = {request.step for request in self.requests if request.role != "side"}
        return [stop for stop in self._stops if "error" not in stop or stop["step"] not in retried_steps]

    def iter_extension_calls(self) -> Iterator[tuple[int, Entry]]:
        """Yield (script step index, event) for each call to one of the extension's tools."""
        return ((line, event) for line, events in self.events_by_line.items() for event in events if "tool" in event)

    def _iter_requests(self) -> Iterator[RecordedRequest]:
        index, get_entry, entry_indexes = 1 + self._executed_count, self.records.reply.get_entry, self._entry_indexes
        while index < len(entry_indexes):
            header, settings = get_entry(entry_indexes[index]), get_entry(entry_indexes[index + 1])
            lane, end = self.records.get_lane(header["url"]), index + 2 + header["entries"]
            history_indexes = entry_indexes[index + 2 : end] if header.get("key") == lane.history_key else None
            yield RecordedRequest(
                header["request"],
                header["line"],
                header["step"],
                lane,
                settings,
                history_indexes,
                header["appended"],
                header["isByHost"],
                header.get("stale", ()),
            )
            index = end

    @cached_property
    def requests(self) -> list[RecordedRequest]:
        return [*self._iter_requests()]
