"""The interface between a script and a transport."""

from abc import ABC, abstractmethod
from typing import ClassVar

from turncheck.strategies.scripts.script import Script
from turncheck.strategies.scripts.step import Step

#: A step may restart the agent, so its timeout is this multiple of the timeout of a function call.
STEP_TIMEOUT_FACTOR = 4


class Driver(ABC):
    """Executes scripts over one transport: for each, it opens a session, applies the steps, and closes the session."""

    #: The step types that a script may schedule for this transport.
    supported_steps: ClassVar[frozenset[type[Step]]]

    @abstractmethod
    def expand_script(self, script: Script) -> list[Step]:
        """Return the steps to apply for `script`: its scheduled steps, and those that deliver its messages."""
