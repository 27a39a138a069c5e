"""The schema of Gemini contents, based on the REST reference.

The API accepts each field in camelCase and snake_case, and treats null as an absent field.
"""

from typing import Any

from turncheck.strategies.lanes.schemas.base import Model, OneOf


class FunctionCall(Model):
    name: str
    args: dict[str, Any] | None = None


class FunctionResponse(Model):
    name: str
    response: dict[str, Any] | None = None


class Part(Model):
    functionCall: FunctionCall | None = None
    function_call: FunctionCall | None = None
    functionResponse: FunctionResponse | None = None
    function_response: FunctionResponse | None = None


class Content(Model):
    parts: list[Part]


ENTRY = OneOf(dict.fromkeys(("user", "model", "function", "tool", None), Content), key="role")
