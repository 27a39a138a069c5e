"""Converters between Chat Completions, Responses and Anthropic Messages, and one that loses the images of results.

turncheck check examples/converter/convert.py:loses_images --kind rewrite --lane anthropic --to chat
turncheck check examples/converter/convert.py:anthropic_to_chat --kind rewrite --lane anthropic --to chat
"""

from collections.abc import Callable
from functools import partial

from readers import Conversation, Json, from_anthropic, from_chat, from_responses
from writers import to_anthropic, to_chat, to_responses


def convert(
    read: Callable[[list[Json], Json], Conversation], write: Callable[[Conversation], Json], history: Json, params: Json
) -> Json:
    """Return a complete request body, because the system prompt and the tools are outside the history."""
    return write(read(history, params["request"]))


chat_to_responses = partial(convert, from_chat, to_responses)
chat_to_anthropic = partial(convert, from_chat, to_anthropic)
responses_to_chat = partial(convert, from_responses, to_chat)
responses_to_anthropic = partial(convert, from_responses, to_anthropic)
anthropic_to_chat = partial(convert, from_anthropic, to_chat)
anthropic_to_responses = partial(convert, from_anthropic, to_responses)


def loses_images(history: list[Json], params: Json) -> Json:
    """Convert to Chat, dropping result images because a `tool` message accepts only text.

    A correct converter moves them to a following user message.
    """
    conversation = from_anthropic(history, params["request"])
    for call in (call for turn in conversation.turns for call in turn.calls):
        call.result = [block for block in call.result if block.kind != "image"]
    return to_chat(conversation)
