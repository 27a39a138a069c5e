"""The schema of each wire lane: the constraints of the vendor's types on an entry, beyond what parsing requires.

Unknown fields and unknown item types are never errors, because vendors add both frequently.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from turncheck.strategies.model.rows import Entry

#: The prefix of the flag on a row whose entry violates the schema. The field path and the error follow it.
SCHEMA_FLAG_PREFIX = "bad-schema:"


@cache
def load_validator(name: str) -> Callable[[Entry], str]:
    """Return a function that returns an entry's first error under schema `name`, or "" if the entry is valid.

    Schemas are imported lazily, because building their models is slow.
    """
    validator: Callable[[Entry], str] = import_module(f"{__name__}.{name}").ENTRY.find_error
    return validator
