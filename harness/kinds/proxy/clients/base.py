"""The interface of a client: what it stores, and the headers and body fields that it sends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Entry, History, Part, Row

#: `compaction` asks the model for a summary, and `remote-compaction` asks the provider for a compaction item.
Purpose: TypeAlias = Literal["turn", "side-request", "token-count", "compaction", "remote-compaction"]
_FILLER_SENTENCE = "Work in small steps, and check each result before you go on. "


@cache
def build_filler_text(length: int) -> str:
    """Return about `length` characters of prose that contain no marker and no label."""
    return (_FILLER_SENTENCE * (length // len(_FILLER_SENTENCE) + 1)).rstrip()


def build_user_message(lane: Lane, text: str) -> Entry:
    return lane.serialize_history([Row("user", (Part("text", text),))])[0]


class ClientRequest(NamedTuple):
    history: History
    #: The body fields other than the history, the model and the stream options.
    fields: Entry
    headers: dict[str, str]
    #: Appended to the lane's path.
    path_suffix: str = ""
    may_stream: bool = True


class ClientConfig(NamedTuple):
    lane: Lane
    model: str
    #: Identifies the conversation's upstream requests. A client puts it in a tool description or its system prompt.
    tag: str
    #: The case's request settings, as body fields.
    fields: Entry
    #: The tools that the history calls.
    tool_names: Sequence[str]
    #: Whether the proxy converts between lanes.
    converts: bool = False


class ClientShape(ABC):
    """One session of a client program."""

    name: ClassVar[str]
    lanes: ClassVar[tuple[str, ...]]
    #: The model that the program uses by default, or an empty string.
    default_model: ClassVar[str] = ""
    #: The settings that the program always uses, which replace a case's. None means that a case's settings are sent.
    fixed_settings: ClassVar[Entry | None] = None
    #: Whether the client is a real program, which always streams and has its own session headers.
    is_program: ClassVar[bool] = True

    def __init__(self, config: ClientConfig) -> None:
        self.config = config

    @classmethod
    def supports_purpose(cls, purpose: Purpose, lane: str) -> bool:
        return purpose != "remote-compaction" or lane == "responses"

    def prepare_entry(self, entry: Entry) -> Entry:
        """Return `entry` in the form in which the client stores it."""
        return entry

    @abstractmethod
    def build_request(self, history: History, purpose: Purpose) -> ClientRequest:
        """Return the request for the stored `history`."""

    @abstractmethod
    def build_compacted_history(self, last_prompt: Entry, reply: History, purpose: Purpose) -> History:
        """Return the history that replaces the stored one, given the `reply` to a compaction request."""

    @abstractmethod
    def create_subagent(self) -> Self:
        """Return the client of a subagent within this session."""

    def _get_reply_text(self, reply: History) -> str:
        return "".join(row.text for row in self.config.lane.parse_history(reply))
