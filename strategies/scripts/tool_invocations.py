"""An invocation of a candidate's own tool. It refers to everything by index, so it stays valid while shrinking."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

MAX_ATTEMPTS = 4


class ToolInvocation(NamedTuple):
    """The indexes that select a tool and its arguments. Each starts at 0 and wraps around."""

    #: The index of the tool.
    tool: int = 0
    #: The index of the first label in the arguments, and the number of labels after it.
    start: int = 0
    span: int = 0
    #: The index of the value for each enum.
    variant: int = 0
    #: The index of the first argument format to try, and the maximum number of formats to try.
    form: int = 0
    tries: int = 1

    @property
    def cost(self) -> tuple[int, ...]:
        return self.tries, self.form, self.span, self.start, self.variant, self.tool

    def iter_simplifications(self) -> Iterator["ToolInvocation"]:
        if self.tries > 1:
            yield from (self._replace(form=self.form + skipped, tries=1) for skipped in range(self.tries))
        for name in ("form", "span", "start", "variant", "tool"):
            value = getattr(self, name)
            for smaller_value in dict.fromkeys([*range(min(value, 4)), value // 2, value - 1]):
                yield from [self._replace(**{name: smaller_value})] if 0 <= smaller_value < value else []


def tool_invocations() -> "SearchStrategy[ToolInvocation]":
    from hypothesis import strategies as st

    small_integers = st.integers(0, 3)
    return st.builds(
        ToolInvocation,
        tool=st.integers(0, 11),
        start=small_integers | st.integers(0, 60),
        span=small_integers | st.integers(0, 60),
        variant=st.integers(0, 5),
        form=st.just(0) | st.integers(0, 11),
        tries=st.just(MAX_ATTEMPTS),
    )
