"""Base classes and validators for the lane schemas."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainValidator, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError

from turncheck.strategies.model.rows import Json

_ERROR_MESSAGES = {
    "missing": "is required",
    "string_type": "must be a string",
    "bool_type": "must be true or false",
    "list_type": "must be a list",
    "dict_type": "must be an object",
    "model_type": "must be an object",
}


class Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="ignore", defer_build=True)


def _build_validation_error(message: str) -> PydanticCustomError:
    return PydanticCustomError("refused", "{words}", {"words": message})


@dataclass(frozen=True)
class OneOf:
    """A tagged union whose model is selected by the field `key`. An object whose tag is not in `models` is valid."""

    models: Mapping[str | None, type[Model]]
    key: str = "type"
    #: Tags that exist on the lane but are invalid at this position.
    forbidden_tags: tuple[str, ...] = ()

    def validate_value(self, value: Json) -> Json:
        if not isinstance(value, dict):
            raise _build_validation_error("must be an object")
        tag = value.get(self.key)
        if not isinstance(tag, str | None):
            raise _build_validation_error(f"must have a string as its {self.key}")
        if model := self.models.get(tag):
            model.model_validate(value)
        elif tag in self.forbidden_tags:
            raise _build_validation_error(f"cannot be of type {tag} here")
        return value

    def find_error(self, value: Json) -> str:
        """Return the first validation error of `value`, or "". For privacy, the message omits field contents."""
        try:
            self.validate_value(value)
        except PydanticCustomError as error:
            return f"entry {error.message()}"
        except ValidationError as error:
            first_error = error.errors(include_url=False, include_input=False)[0]
            path = "".join(
                f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in first_error["loc"]
            )
            message = _ERROR_MESSAGES.get(first_error["type"]) or first_error["msg"].replace(
                "Input should", "must"
            ).replace("'", "`")
            return f"{path.removeprefix('.')} {message}"
        return ""


def build_content_validator(blocks: OneOf) -> PlainValidator:
    """Build a validator for content that is a string, or a list whose elements match `blocks`."""
    list_adapter: TypeAdapter[Any] = TypeAdapter(list[Annotated[Any, PlainValidator(blocks.validate_value)]])

    def validate_content(value: Json) -> Json:
        if isinstance(value, list):
            return list_adapter.validate_python(value)
        if not isinstance(value, str):
            raise _build_validation_error("must be a string or a list")
        return value

    return PlainValidator(validate_content)
