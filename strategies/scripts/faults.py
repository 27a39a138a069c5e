"""Injected faults: steps that make the model's next reply fail."""

from typing import TYPE_CHECKING, ClassVar

from turncheck.strategies.scripts.step import Step

if TYPE_CHECKING:
    from turncheck.strategies.scripts.session_builder import SessionBuilder


class InjectedFault(Step):
    #: True if the provider sends an HTTP error instead of the reply, and False if it sends part of the reply.
    replaces_reply: ClassVar[bool] = False
    #: Whether a host repeats the request by itself.
    is_retried: ClassVar[bool] = True
    weight = 2

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.add_reply(builder.generate_row("assistant"), fault=self)
        if not self.is_retried:
            builder.require_next_prompt()


class RateLimit(InjectedFault):
    name = "rate-limit"
    description = "the provider answers 429"
    replaces_reply = True


class ServerError(InjectedFault):
    name = "server-error"
    description = "the provider answers 500"
    replaces_reply = True


class ContextOverflow(InjectedFault):
    name = "overflow"
    description = "the provider reports a context overflow"
    replaces_reply = True


class BadRequest(InjectedFault):
    name = "bad-request"
    description = "the provider answers 400"
    replaces_reply = True
    is_retried = False


class ConnectionReset(InjectedFault):
    name = "reset"
    description = "the stream breaks off"


class EarlyEnd(InjectedFault):
    name = "early-end"
    description = "the stream ends without its final event"


class ErrorEvent(InjectedFault):
    name = "error-event"
    description = "the stream reports an error"


class TokenLimit(InjectedFault):
    name = "token-limit"
    description = "is cut off at the token limit"
    is_retried = False


class CancelReply(InjectedFault):
    name = "cancel"
    description = "the user aborts the reply"
    is_retried = False
