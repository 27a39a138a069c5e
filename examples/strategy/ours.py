"""Custom inputs: the built-in strategy with custom tool names, and a strategy written from scratch.

turncheck check examples/projection/project.py:faulty --strategy examples/strategy/ours.py:background_jobs
"""

from typing import Any

from hypothesis import strategies as st

from turncheck import parse, transcripts

with_our_tools = transcripts(tools=st.sampled_from(["todo_write", "grep"]), without=["rare"])


@st.composite
def background_jobs(draw: st.DrawFn) -> list[dict[str, Any]]:
    """Generate transcripts with job notices at any position among a turn's results, since jobs finish at any time."""
    steps = ["U"]
    for ids in draw(st.lists(st.sampled_from(["ab", "c", "def"]), min_size=1, unique=True)):
        events = [f"O{name}" for name in ids] + ["N"] * draw(st.integers(0, 2))
        steps += [f"[{' '.join(f'C{name}' for name in ids)}]", *draw(st.permutations(events))]
    return parse(" ".join(steps))
