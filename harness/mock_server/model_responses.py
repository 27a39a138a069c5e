"""Lane-independent types for model responses."""

import hashlib
from itertools import pairwise
from random import Random
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from turncheck.harness.mock_server.quirks import Quirk
from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.rows import Entry, History

#: The reason why a reply ended, or an empty string if the reply gives none.
StopReason: TypeAlias = Literal["end", "calls", "limit", "other", ""]
#: The prefix of every signature that turncheck generates. Signatures are valid base64, as Gemini clients require.
SIGNATURE_PREFIX = "tcsg"
#: With fragments, the rest of a longer text is split into `_LONG_TEXT_FRAGMENT_COUNT` parts.
_LONG_TEXT_LENGTH, _LONG_TEXT_FRAGMENT_COUNT = 400, 4
_random = Random()


def generate_id(prefix: str) -> str:
    return f"{prefix}{_random.getrandbits(96):024x}"


def _compute_digest(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()


def compute_signature(text: str) -> str:
    """Return the signature for `text`: `SIGNATURE_PREFIX`, a digest of `text`, and a checksum of both."""
    payload = SIGNATURE_PREFIX + _compute_digest(text, 12)
    return payload + _compute_digest(payload, 4)


def has_valid_checksum(signature: str) -> bool:
    return signature[-8:] == _compute_digest(signature[:-8], 4)


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ToolCall(_StrictModel):
    name: str
    arguments: dict[str, Any] = {}
    id: str = Field(default_factory=lambda: generate_id("call_"))
    #: The namespace that defines the tool. Only the Responses API has namespaces.
    namespace: str = ""
    #: The free-form input of a call to a custom tool, or None for a function call.
    input: str | None = None

    @property
    def json_arguments(self) -> Entry:
        """The arguments on an API without custom tools."""
        return self.arguments if self.input is None else {"input": self.input}


class Usage(_StrictModel):
    #: All input tokens, including `cached`.
    input: int = 0
    output: int = 1
    #: The input tokens that were read from the prompt cache.
    cached: int = 0


class ModelResponse(_StrictModel):
    reasoning: str = ""
    #: The reasoning signature, generated if None. On Gemini it is attached to the first call, if there is one.
    signature: str | None = None
    text: str = ""
    calls: list[ToolCall] = []
    #: True if the model reached its output token limit.
    cut_off: bool = False
    usage: Usage | None = None
    quirks: list[Quirk] = []

    @property
    def has_reasoning(self) -> bool:
        return bool(self.reasoning or self.signature)

    @property
    def effective_signature(self) -> str:
        return compute_signature(self.reasoning) if self.signature is None else self.signature

    @property
    def stop_reason(self) -> StopReason:
        return "limit" if self.cut_off else "calls" if self.calls else "end"


class NativeResponse(ModelResponse):
    """A turn in the format of the API that sends it, so it can hold every type of part. `entries` is the content."""

    entries: History


class ApiError(NamedTuple):
    message: str
    status: int = 400
    code: str | None = None
    #: The request field that caused the error.
    param: str | None = None


class ResponseStyle(NamedTuple):
    """The variations in how real providers encode the same response."""

    #: Whether texts and arguments are split into several deltas.
    fragments: bool = False
    #: Whether the fragments of parallel calls are interleaved. Applies only to Chat Completions.
    interleaved: bool = False
    keep_alives: bool = False
    #: Responses: whether reasoning is sent as a summary, as OpenAI does, instead of as raw text.
    summary: bool = False
    #: Responses: whether a message has a `phase`, as those of OpenAI's current models do.
    phases: bool = False
    #: Chat Completions: whether usage is sent in a final chunk without choices, as `stream_options` requests.
    usage_chunk: bool = False
    quirks: frozenset[Quirk] = frozenset()
    #: Chat Completions: whether a stream has no usage, because `stream_options` does not request it.
    omits_usage: bool = False

    def split_text(self, text: str) -> list[str]:
        if not self.fragments:
            return [text] if text else []
        # A fragment may start or end with a space, which a proxy must not trim.
        first_end = min(2, len(text) // 2)
        second_end = space_index if (space_index := text.find(" ", first_end + 1)) > 0 else (first_end + len(text)) // 2
        step = len(text) // _LONG_TEXT_FRAGMENT_COUNT + 1 if len(text) > _LONG_TEXT_LENGTH else len(text) + 1
        offsets = [0, first_end, *range(second_end, len(text), step), len(text)]
        return [text[start:end] for start, end in pairwise(offsets) if start < end]

    def format_arguments(self, arguments: Entry) -> str:
        text = "" if not arguments and "empty-arguments" in self.quirks else dump_compact_json(arguments)
        return self.truncate_arguments(f"[{text}]" if "array-arguments" in self.quirks else text)

    def truncate_arguments(self, text: str) -> str:
        return text[: len(text) * 2 // 3] if "cut-off-arguments" in self.quirks else text


DEFAULT_STYLE = ResponseStyle()
